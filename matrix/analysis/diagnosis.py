"""From the error that ended a check or a case to a likely cause, and its remedy."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dlmatrix.matrix.results.result import Failure

COMMAND_NOT_FOUND = 127
_FROM_THE_LOADER = re.compile("error while loading shared libraries|symbol lookup error")
_FROM_EXEC = re.compile("No such file|not found")
# An assertion may quote any error at all, as a test of error handling does.
_ASSERTION = re.compile(r"(E +)?(assert |AssertionError\b|Failed: |\[XPASS)")


class Diagnosis(NamedTuple):
    """A likely cause, and what to do about it."""

    cause: str
    remedy: str

    def __str__(self) -> str:
        return f"Likely cause: {self.cause}. {self.remedy}"


@dataclass(frozen=True)
class Signature:
    """How one cause shows. Its patterns ignore case, and a group called `name` joins the cause."""

    cause: str
    remedy: str
    error: str  # within the error itself
    # Some errors only say that a step failed. With one of those, the evidence elsewhere in the output says why.
    vague_error: str | None = None
    evidence: str | None = None

    def diagnose(self, error: str, output: str) -> Diagnosis | None:
        found = re.search(self.error, error, re.IGNORECASE)
        if not found and self.vague_error and re.search(self.vague_error, error, re.IGNORECASE):
            found = re.search(self.evidence or self.error, output, re.IGNORECASE)
        if not found:
            return None
        if name := found.groupdict().get("name"):
            return Diagnosis(f"{self.cause}: {name}", self.remedy)
        return Diagnosis(self.cause, self.remedy)


_NO_GPU = r"finds no GPU|no CUDA GPUs are available|CUDA unknown error"
_BUILD_FAILED = r"CppCompileError|C\+\+ compile error|CalledProcessError|Error building extension|Could not install"

NO_CUDA = Signature(
    "the framework was built without CUDA",
    "This is a CPU build, whatever the host has. Install a CUDA build, or test it in a cpu cell.",
    r"built without CUDA|Torch not compiled with CUDA enabled",
)
OUT_OF_MEMORY = Signature(
    "out of memory",
    "Raise the check's memory_gib, or use a larger machine.",
    r"out of memory|for want of memory|MemoryError|std::bad_alloc|can(not|'t) allocate memory|OOM when allocating",
)
DISK_FULL = Signature(
    "out of disk space",
    "Free some space. On EC2, raise --volume-size.",
    r"No space left on device",
)
NO_SYMBOL = Signature(
    "a symbol is missing",
    "A compiled extension was built against another version of its library. Install matching builds.",
    r"(undefined symbol|Symbol not found): (?P<name>[\w.@$]*[\w$])",
)
NO_LIBRARY = Signature(
    "a shared library is missing",
    "Install it in the image, or add its folder to LD_LIBRARY_PATH.",
    r"(?P<name>[\w.+-]{1,100})(?<!\.dll)(?<!\.dylib): cannot open shared object file(?!: it is for)",
)
NO_PROGRAM = Signature(
    "a program is missing",
    "Install it in the image, or put its folder on PATH. The shell's exit code for this is 127.",
    r"(?P<name>[\w.+/-]{1,200})'?: (command )?not found$",
)

# The first that fits wins, so a cause comes before the symptoms that it brings on.
SIGNATURES = (
    Signature(
        "too little shared memory",
        "Give the container more of /dev/shm, or use fewer data loader workers.",
        r"(insufficient|out of|unable to allocate) shared memory|unable to write to file </torch_"
        r"|error while creating shared memory segment|failed to extend /dev/shm",
        vague_error=r"DataLoader worker .* exited unexpectedly|ncclSystemError|NCCL error",
    ),
    NO_CUDA,
    Signature(
        "the parts of cuDNN do not fit together",
        "Another cuDNN is probably being loaded beside the framework's own. Take its folder off LD_LIBRARY_PATH.",
        r"CUDNN_STATUS_SUBLIBRARY_(LOADING_FAILED|VERSION_MISMATCH)",
    ),
    Signature(
        "no kernel for this GPU",
        "The build lacks this GPU's architecture. Choose another GPU with --instance-type, or another CUDA build.",
        r"no kernel image is available|is not compatible with the current PyTorch installation"
        r"|CUDA_ERROR_NO_BINARY_FOR_GPU",
        vague_error=r"CUDA error: (?!out of memory)|CUDNN_STATUS_",
    ),
    Signature(
        "the GPU driver is too old",
        "The image's CUDA needs a newer driver. Upgrade the host's, or boot a newer --ami.",
        r"driver version is insufficient|driver on your system is too old|unsatisfied condition: cuda>="
        r"|PTX was compiled with an unsupported toolchain",
        vague_error=_NO_GPU,
    ),
    Signature(
        "no GPU driver",
        "Install NVIDIA's driver on the host, and its container toolkit for an image. On EC2, check --ami.",
        r"Found no NVIDIA driver",
    ),
    Signature(
        "out of GPU memory",
        "Use a smaller batch, or a larger GPU with --instance-type.",
        r"CUDA out of memory|CUDA error: out of memory|CUDA_ERROR_OUT_OF_MEMORY|by allocator GPU_",
        vague_error=r"ResourceExhaustedError",
    ),
    OUT_OF_MEMORY,
    DISK_FULL,
    Signature(
        "a package was built for another NumPy",
        "Pin NumPy to the major version that the package was built for, often numpy<2, or upgrade the package.",
        r"compiled using NumPy 1\.x|numpy\.(dtype|ndarray) size changed|multiarray failed to import"
        r"|_ARRAY_API not found|module compiled against API version|Numpy is not available",
    ),
    Signature(
        "a package was built for an older protobuf",
        "Pin protobuf<3.21, or upgrade the package whose _pb2 files are named in the traceback.",
        r"Descriptors cannot (not )?be created directly",
    ),
    Signature(
        "torchvision was built for another torch",
        "Install the torchvision that was released with this torch, from the same index.",
        r"operator torchvision::\w+ does not exist|Couldn't load custom C\+\+ ops"
        r"|PyTorch and torchvision were compiled with different|module 'torchvision' has no attribute 'extension'",
    ),
    Signature(
        "Python.h is missing",
        "Install Python's headers, such as Debian's python3-dev. Compiling an extension or a kernel needs them.",
        r"Python\.h(: No such file|' file not found)",
        vague_error=_BUILD_FAILED,
    ),
    Signature(
        "no C++ compiler",
        "Install g++, or name a compiler in CXX. torch.compile and extensions need one at run time.",
        r"No working C\+\+ compiler|Failed to find C compiler|Compiler: \S+ is not found"
        r"|(No such file or directory: '|command ')(g\+\+|c\+\+|gcc|cc)'( failed: No such file|$)"
        r"|\b(g\+\+|c\+\+): (command )?not found|'which', '(g|c)\+\+'",
        vague_error=_BUILD_FAILED,
    ),
    NO_SYMBOL,
    NO_LIBRARY,
    Signature(
        "the image's user may not read a package",
        "Python then takes its modules for missing. Let all users read it, as with `chmod -R a+rX`.",
        r"\buser \d+ may not read ",
    ),
    Signature(
        "a package has lost a file",
        "Look for a step of the build that deletes files to make the image smaller.",
        r" has been deleted\. Install ",
    ),
    Signature(
        "a module is missing",
        "If its package is installed, this version or build of it lacks the module. If not, install it with --with, "
        "or add it to the project's dependencies, the image or the check's companions.",
        r"No module named '?(?P<name>\w+(\.\w+)*)'?(\)?\.?$|;)",
    ),
    NO_PROGRAM,
    Signature(
        "the ranks did not find each other",
        "Look for a rank that died early in the log, then at the firewall between the hosts.",
        r"Rendezvous(Timeout|Connection)Error|Timed out initializing process group|client socket has timed out"
        r"|seconds waiting for clients|connectFullMesh failed|Socket Timeout",
    ),
)
_BY_KIND = {"memory": OUT_OF_MEMORY, "disk": DISK_FULL}


def diagnose(error: str, output: str = "") -> Diagnosis | None:
    """Recognises the error that ended a check or a case. `output` only ever explains an error that is vague."""
    if _ASSERTION.match(error):
        if error == "AssertionError: Torch not compiled with CUDA enabled":
            return NO_CUDA.diagnose(error, output)
        return None
    for signature in SIGNATURES:
        if diagnosis := signature.diagnose(error, output):
            return diagnosis
    return None


def diagnose_kind(failure: Failure) -> Diagnosis | None:
    """Recognises a failure by how its process ended, for when its words say nothing."""
    signature = _BY_KIND.get(failure.kind)
    if signature is None:
        return None
    return Diagnosis(signature.cause, signature.remedy)


def diagnose_not_found(last_lines: Sequence[str]) -> Diagnosis | None:
    """Says what exit code 127 is about. A shell gives it for a program, and the loader for a library or a symbol."""
    for line in reversed(last_lines):
        signatures = [NO_PROGRAM]
        if _FROM_THE_LOADER.search(line):
            signatures = [NO_SYMBOL, NO_LIBRARY]
        for signature in signatures:
            if diagnosis := signature.diagnose(line, ""):
                return diagnosis
    if last_lines and not _FROM_EXEC.search(last_lines[-1]):
        return None  # a script may choose that code itself
    return Diagnosis(NO_PROGRAM.cause, NO_PROGRAM.remedy)
