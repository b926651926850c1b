import subprocess
import sys

import pytest

from dlmatrix.matrix.analysis.diagnosis import SIGNATURES, diagnose
from dlmatrix.matrix.analysis.failure_groups import problems_of
from dlmatrix.matrix.analysis.log_excerpt import last_error
from dlmatrix.matrix.results.result import Failure
from tests.matrix.samples import check

ERRORS = {
    "RuntimeError: DataLoader worker (pid 7) is killed by signal: Bus error. It is possible that dataloader's workers "
    "are out of shared memory.": "too little shared memory",
    "torch.cuda.OutOfMemoryError: CUDA out of memory. Tried to allocate 20.00 MiB": "out of GPU memory",
    "was killed (exit code 137), most often for want of memory.": "out of memory",
    "OSError: [Errno 28] No space left on device": "out of disk space",
    "RuntimeError: CUDA error: no kernel image is available for execution on the device": "no kernel for this GPU",
    "RuntimeError: The NVIDIA driver on your system is too old (found version 11040).": "the GPU driver is too old",
    "RuntimeError: cuDNN error: CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED": "the parts of cuDNN do not fit together",
    "RuntimeError: Found no NVIDIA driver on your system.": "no GPU driver",
    "FAILED: torch 2.13.0+cpu was built without CUDA": "the framework was built without CUDA",
    "RuntimeError: Numpy is not available": "a package was built for another NumPy",
    "TypeError: Descriptors cannot be created directly.": "a package was built for an older protobuf",
    "RuntimeError: operator torchvision::nms does not exist": "torchvision was built for another torch",
    "main.c:1:10: fatal error: Python.h: No such file or directory": "Python.h is missing",
    "FileNotFoundError: [Errno 2] No such file or directory: 'g++'": "no C++ compiler",
    "NotFoundError: _ops.so: undefined symbol: _ZN3tsl6StatusC1E": "a symbol is missing: _ZN3tsl6StatusC1E",
    "ImportError: libGL.so.1: cannot open shared object file: No such file": "a shared library is missing: libGL.so.1",
    "user 65534 may not read a in /lib. Also, No module named 'a.b'.": "the image's user may not read a package",
    "a/b has been deleted. Install a again. Also, No module named 'a.b'.": "a package has lost a file",
    "ModuleNotFoundError: No module named 'pkg_resources'": "a module is missing: pkg_resources",
    "check.sh: line 2: mpirun: command not found": "a program is missing: mpirun",
    "DistStoreError: Timed out after 61 seconds waiting for clients. 1/2 joined.": "the ranks did not find each other",
}


def cause_of(log, exit_code=1):
    failure = Failure("exit", exit_code, last_error(log, exit_code))
    [problem] = problems_of(check("a", "failed", failure=failure), log)
    return problem.diagnosis and problem.diagnosis.cause


@pytest.mark.parametrize(("error", "cause"), ERRORS.items(), ids=ERRORS.values())
def test_a_signature_is_found_in_the_error_that_ended_the_output(error, cause):
    assert cause_of(f"starting\n{error}\n") == cause


@pytest.mark.parametrize("error", ERRORS, ids=ERRORS.values())
@pytest.mark.parametrize("ending", ["AssertionError: the loss did not fall", "KeyError: 'x'", "wrong sum"])
def test_it_is_not_blamed_once_the_program_has_gone_on(error, ending):
    assert cause_of(f"{error}\nfalling back to the slow path\n{ending}\n") is None


@pytest.mark.parametrize("error", ERRORS, ids=ERRORS.values())
def test_nor_when_an_assertion_quotes_it(error):
    assert diagnose(f"assert {error!r} == 'fine'") is None
    assert diagnose(f"AssertionError: expected {error}") is None


def test_every_signature_is_tried_above():
    assert {signature.cause for signature in SIGNATURES} == {cause.partition(":")[0] for cause in ERRORS.values()}


@pytest.mark.parametrize(
    ("code", "cause"),
    [("import no_such_thing", "a module is missing: no_such_thing"), ("bytearray(2**62)", "out of memory")],
)
def test_pythons_own_words(code, cause):
    assert cause_of(subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr) == cause


def test_a_harmless_warning_is_not_blamed():
    log = (
        "UserWarning: Failed to load image Python extension: image.so: undefined symbol: _ZN3c10\n"
        "2026-01-01 10:00:00.1: W dso_loader.cc:64] libcudart.so.11.0: cannot open shared object file\n"
    )
    assert cause_of(log) is None
    assert cause_of(log + "AssertionError: the loss did not fall\n") is None


def test_a_warning_explains_only_an_error_that_is_vague():
    warning = "UserWarning: CUDA initialization: The NVIDIA driver on your system is too old\n"
    assert cause_of(warning + "FAILED: torch finds no GPU\n") == "the GPU driver is too old"
    assert cause_of(warning + "ValueError: shapes differ\n") is None


def test_the_error_outranks_the_log():
    assert diagnose("No module named 'a'", "CUDA out of memory, retrying").cause == "a module is missing: a"


def test_exit_code_127_is_a_missing_program_even_in_silence():
    assert cause_of("", 127) == "a program is missing"
    loader = "mpirun: error while loading shared libraries: libhwloc.so.15: cannot open shared object file"
    assert cause_of(loader, 127) == "a shared library is missing: libhwloc.so.15"


def test_exit_code_127_is_not_blamed_on_a_program_when_the_script_says_otherwise():
    assert cause_of("127 comparisons differ", 127) is None
    assert cause_of("a.sh: 4: ffmpeg: not found\ncleaning up", 127) == "a program is missing: ffmpeg"


def test_the_reason_of_a_strict_xfail_that_passed_is_no_cause():
    assert diagnose("[XPASS(strict)] No module named 'bar'") is None


def test_an_engine_that_refuses_the_driver_gets_a_remedy_though_there_is_no_verdict():
    reason = "The engine could not start it: nvidia-container-cli: requirement error: unsatisfied condition: cuda>=12.6"
    [problem] = problems_of(check("a", "error", reason=reason), "No module named 'x'")
    assert problem.diagnosis.cause == "the GPU driver is too old"
    assert "--ami" in problem.diagnosis.remedy


@pytest.mark.parametrize("failure", [Failure("timeout"), Failure("signal", 139)])
def test_the_last_words_before_a_hang_or_a_crash_are_not_its_cause(failure):
    [problem] = problems_of(check("a", "failed", failure=failure), "ModuleNotFoundError: No module named 'x'\n")
    assert problem.diagnosis is None
