"""What the error of an import says: that the stack is broken, or only that this host or this use is another."""

import re
import signal
import sys
from pathlib import Path
from typing import Collection, Mapping, Optional, Sequence

from container_tests.harness.distributions import canonical

# How a step's error begins when its process did not get to the end of it.
ENDED = "Python"
STOPPED = "Python was stopped"
CRASHED = "Python crashed"
CRASHES = (signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV, signal.SIGTRAP)

NO_SYMBOL = re.compile(r"undefined symbol: |[Ss]ymbol not found")
_OLD_LIBRARY = re.compile(r"version `[\w.]+' not found")
# As glibc, musl and macOS say it.
_NO_LIBRARY = re.compile(
    r"([\w.+-]+): cannot open shared object file|Error loading shared library ([\w.+-]+)|Library not loaded: (\S+)"
)
_NOT_THERE = re.compile(r"(/\S+): cannot open shared object file: No such file or directory")
# A module that looks for its library through ctypes says so in words of its own.
_LOOKED_IN_VAIN = re.compile(
    r"library (was )?not found|(unable to|failed to|could not|couldn't|cannot) (find|locate|load)\b.{0,40}"
    r"(shared library|dynamic library|\blib(?!rar)\w+)|no library called|cannot load library",
    re.IGNORECASE,
)
# The container engine brings these from the host.
_OF_THE_DRIVER = re.compile(r"lib(cuda|cudadebugger|nvcuvid|nvoptix|nvidia-[\w-]+|\w+_nvidia)\b")
_NO_HARDWARE = re.compile(
    r"\bno (\w+ ){0,2}(driver|gpu|device|accelerator|display)s?\b|\bno CUDA-capable|driver version is insufficient"
    r"|\b(driver|gpu|device)s? (\w+ ){0,2}not (found|loaded|available|detected)|0 active drivers"
    r"|NVML Shared Library Not Found|(connect to|open) (X )?display|Bad display name",
    re.IGNORECASE,
)
# Compiled or generated code has met another library than it was made for.
_BUILT_FOR_ANOTHER = re.compile(
    r"compiled using NumPy 1\.x|numpy\.\w+ (size changed|has the wrong size)|(multiarray|umath) failed to import"
    r"|_ARRAY_API not found|module compiled against (API|ABI) version|No module named 'numpy\._core"
    r"|Descriptors cannot (not )?be created directly|Protobuf Gencode/Runtime|name '\w+' from 'google\.protobuf"
    r"|operator \w+::\w+ does not exist|compiled with different CUDA"
    r"|invalid ELF header|file too short|wrong ELF class|libc\.musl-"
)
# NumPy says this, and the import goes on without NumPy. torch's does.
_SURVIVED = re.compile(
    r"A module that was compiled using NumPy 1\.x cannot be run in\s+NumPy \S+|module compiled against API.*"
)
# The module asks another for what this version of it does not have. None stands for an absent option.
_OTHER_INTERFACE = re.compile(
    r"ImportError: cannot import name |(AttributeError|TypeError): (?!.*NoneType)"
    r"|FileNotFoundError: .*/(site|dist)-packages/"  # a file of its own, which a clean-up step has deleted
    r"|SyntaxError: |ModuleNotFoundError: No module named '(pkg_resources|distutils|imp)'"
)
# A package can break in more ways than can be listed. These are the ways in which a sound one stops.
_WANTS_SOMETHING = re.compile(
    r"^(ModuleNotFound|Name)Error|NoneType|\b(pip|conda|please) install|(not|be|it) installed"  # an optional package
    r"|^(SystemExit|EOFError)|^KeyError: '[A-Z\d_]+'|environment variable|not configured|must be set"  # a setting
    r"|^(FileNotFound|Permission)Error|read-only file system"  # a home folder
    r"|^\w*(Connection|URL|gai|Timeout)\w*Error|credentials"  # a network
    r"|\b(win32|windows|mac ?os|darwin|cuda|gpu)\b",  # another host
    re.IGNORECASE,
)
_FOR_ANOTHER_SYSTEM = re.compile(r"(only (\w+ )?(on|for|supports)|requires) (windows|mac ?os)", re.IGNORECASE)
_NO_MODULE = re.compile(r"ModuleNotFoundError: No module named '([\w.]+)'")
# Each with the template for the dotted name of what is not there.
_LACKS = [
    (_NO_MODULE, r"\1"),
    (re.compile(r"ImportError: cannot import name '(\w+)' from '([\w.]+)'"), r"\2.\1"),
    (re.compile(r"AttributeError: module '([\w.]+)' has no attribute '(\w+)'"), r"\1.\2"),
]
# Common modules whose names are no part of their packages' names.
_PACKAGE_OF = {
    "PIL": "pillow",
    "bs4": "beautifulsoup4",
    "cv2": "opencv",
    "google.protobuf": "protobuf",
    "pkg_resources": "setuptools",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
}
# No user installs these. They have been deleted from the image, or dropped from a later Python.
_OF_PYTHON = {
    *getattr(sys, "stdlib_module_names", ()),  # since Python 3.10
    *("aifc", "asynchat", "asyncore", "audioop", "cgi", "crypt", "imghdr", "lib2to3", "pipes", "telnetlib"),
} - {"_winapi", "msvcrt", "nt", "winreg", "winsound", "_tkinter", "tkinter"}  # for Windows, or for a display
_REFUSAL = re.compile(r"requir|\bneeds?\b|compatib|support|upgrade|downgrade|at least|too old", re.IGNORECASE)
_NAME_AND_VERSION = re.compile(r"(?=\b([A-Za-z][\w-]*)['\"`]?(?:[ <>=!~:(]|version|is|of)+v?\d)")


def missing_library(error: str) -> Optional[str]:
    found = _NO_LIBRARY.search(error)
    return "".join(found.groups("")) if found else None


def lacks_library(error: str) -> bool:
    """Whether a library is missing, or is too old."""
    return bool(missing_library(error) or _OLD_LIBRARY.search(error))


def corrected(error: str) -> str:
    """glibc passes over a file that is for another CPU, and then says that there is none."""
    found = _NOT_THERE.search(error)
    if not (found and Path(found.group(1)).is_file()):
        return error
    return error.replace("No such file or directory", "it is for another CPU")


def is_built_for_another(error: str) -> bool:
    return bool(_BUILT_FOR_ANOTHER.search(error))


def ended_python(errors: Sequence[str]) -> bool:
    return any(error.startswith(f"{ENDED} ") for error in errors)


def wants_hardware(errors: Sequence[str], output: str = "") -> bool:
    """Whether a step failed for want of a device or its driver. One that ended Python says so only in its output."""
    libraries = [library for library in map(missing_library, errors) if library]
    if libraries:
        return any(map(_OF_THE_DRIVER.match, libraries))
    if ended_python(errors):
        last_words = output.partition("Fatal Python error")[0].strip().rpartition("\n")[2]
        return bool(_NO_HARDWARE.search(last_words))
    return any(_NO_HARDWARE.search(error) or _looked_for_the_driver(error) for error in errors)


def wants_something(errors: Sequence[str]) -> bool:
    """Whether an import has stopped for want of something that its users may give it."""
    absent = _NO_MODULE.match(errors[0])
    if absent and absent.group(1).partition(".")[0] in _OF_PYTHON:
        return False
    return ended_python(errors) or any(map(_WANTS_SOMETHING.search, errors))


def wants_one_of(packages: Collection[str], errors: Sequence[str], owners: Mapping[str, str]) -> Optional[str]:
    """The error, if any, in which an import lacks a module of one of these packages, or a name in such a module.

    `owners` has the package of each module that is installed.
    """
    theirs = tuple(f"{module}." for module, package in owners.items() if package in packages)
    absent = set(packages) - set(owners.values())
    # An earlier error may have been handled, so the last one that lacks anything decides.
    for error in errors:
        for pattern, template in _LACKS:
            found = pattern.match(error)
            if found:
                name = found.expand(template)
                is_theirs = name.startswith(theirs) or any(is_named_after(package, name) for package in absent)
                return error if is_theirs else None
    return None


def is_named_after(package: str, module: str) -> bool:
    """An absent package cannot be asked for its modules. yaml is PyYAML's, and dns is dnspython's."""
    top = next((top for top in _PACKAGE_OF if f"{module}.".startswith(f"{top}.")), "")
    name = canonical(_PACKAGE_OF.get(top, module))
    known_as = re.sub(r"^py(thon-)?|(-?py(thon)?|\d+)$", "", package)
    is_below = f"{name}-".startswith((f"{package}-", f"{known_as}-"))
    return is_below or name in package or (module, package) == ("google", "protobuf")


def wants_file(path: str, errors: Sequence[str]) -> bool:
    """Whether an import lacks this file or folder, which is given from the folder that holds its package."""
    module = re.sub(r"(/__init__)?\.(py|([\w-]+\.)?so)$", "", path).replace("/", ".")
    parent, _, last = module.rpartition(".")
    signs = [
        rf"/{re.escape(path)}(?![\w.-])",
        rf"No module named '{re.escape(module)}['.]",
        rf"cannot import name '{re.escape(last)}' from [a-z ]*'{re.escape(parent)}'",
        rf"cannot import name '\w+' from '{re.escape(module)}'",  # of a folder that has lost its __init__.py
    ]
    return any(re.search("|".join(signs), error) for error in errors)


def never_innocent(errors: Sequence[str]) -> Optional[str]:
    """The error that no module of a healthy stack ends with, if there is one. The earliest is the cause."""
    for error in reversed(errors):
        if lacks_library(error) or NO_SYMBOL.search(error) or is_built_for_another(error):
            return error
        if error.startswith(CRASHED):
            return error
    return None


def wants_its_host(file: Path, error: str) -> bool:
    """Whether a file is a plug-in, which takes C functions from the program that loads it.

    A compiled module has Python's tag in its name, and what a framework's operators take from it is C++.
    But torch has a C interface too, which a module that is not linked to torch uses only once torch is loaded.
    """
    if re.search(r"undefined symbol: (aoti_)?torch_", error):
        return not re.search(rb"libtorch\w*\.so", file.read_bytes())
    is_bare = file.name.count(".") == 1
    return is_bare and bool(re.search(r"undefined symbol: (?!_Z|_?Py)", error))


def survived(output: str) -> Optional[str]:
    """What an import that went well has printed about being built for another NumPy."""
    found = _SURVIVED.search(output)
    return found.group() if found else None


def misfit(errors: Sequence[str], modules: Collection[str], others: Collection[str]) -> Optional[str]:
    """The error which shows that a module does not fit what is installed, if there is one.

    `modules` are the installed packages' modules, and `others` the canonical names of all packages but its own.
    """
    # An earlier error may have been handled, so the search ends at a package that is simply not there.
    for error in errors:
        if _FOR_ANOTHER_SYSTEM.search(error):
            return None
        if _OTHER_INTERFACE.match(error) or _LOOKED_IN_VAIN.search(error) or _refuses_a_version(error, others):
            return error
        absent = _NO_MODULE.match(error)
        if absent:
            name = f"{absent.group(1)}."
            # Or the namespace that holds one, as `google` does.
            is_part = any(name.startswith(f"{module}.") or module.startswith(name) for module in modules)
            return error if is_part else None
    return None


def _looked_for_the_driver(error: str) -> bool:
    return bool(_LOOKED_IN_VAIN.search(error) and _OF_THE_DRIVER.search(error))


def _refuses_a_version(error: str, others: Collection[str]) -> bool:
    named = map(canonical, _NAME_AND_VERSION.findall(error))
    return bool(_REFUSAL.search(error)) and any(name in others for name in named)
