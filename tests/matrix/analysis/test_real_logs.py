"""Logs of real stacks that were broken on purpose get the right cause or none, whatever harmless lines they gain.

Each file in `logs/` is the whole output of a script of a few lines, with only its paths shortened. The causes are
model-labelled, from how each stack was broken.
"""

from itertools import product
from pathlib import Path

import pytest

from dlmatrix.matrix.analysis.failure_groups import problems_of
from dlmatrix.matrix.analysis.log_excerpt import last_error
from dlmatrix.matrix.results.result import Failure
from tests.matrix.samples import check

LOGS = Path(__file__).with_name("logs")
NUMPY = "a package was built for another NumPy"
# For each log: the start of the error that ended it, and its cause.
EXPECTED = {
    "allocation-too-large": ("RuntimeError: [enforce fail", "out of memory"),
    "cpu-build-on-cuda": ("AssertionError: Torch not compiled", "the framework was built without CUDA"),
    "cuda-build-without-driver": ("RuntimeError: Found no NVIDIA driver", "no GPU driver"),
    "dataloader-worker-error": ("KeyError: 'label'", None),
    "exception-group": ("ModuleNotFoundError: No module", "a module is missing: scipy"),
    "extension-for-another-cuda": ("OSError: libcudart", "a shared library is missing: libcudart.so.12"),
    "inductor-without-compiler": ("torch._inductor.exc.InductorError: InvalidCxxCompiler", "no C++ compiler"),
    "inductor-without-headers": ("torch._inductor.exc.InductorError: CppCompileError", "Python.h is missing"),
    "mpirun-missing-module": ("ModuleNotFoundError: No module", "a module is missing: horovod"),
    "no-horovodrun": (None, "a program is missing: horovodrun"),
    "no-mpi-backend": ("RuntimeError: Distributed package doesn't have MPI", None),
    "no-pkg-resources": ("ModuleNotFoundError: No module", "a module is missing: pkg_resources"),
    "optional-import-then-exit": (None, None),
    "pandas-1.5-numpy-2": ("ValueError: numpy.dtype size changed", NUMPY),
    "rank-never-comes": ("torch.distributed.DistStoreError", "the ranks did not find each other"),
    "tensorflow-1.15-protobuf-4": ("TypeError: Descriptors", "a package was built for an older protobuf"),
    "torch-2.0-numpy-2": ("RuntimeError: Numpy is not available", NUMPY),
    "torch-2.0-numpy-2-wrong-sum": ("AssertionError: wrong sum", None),
    "torchrun-missing-module": ("ModuleNotFoundError: No module", "a module is missing: flash_attn"),
    "torchrun-segfault": (None, None),
    "torchvision-0.21-torch-2.13": ("RuntimeError: operator", "torchvision was built for another torch"),
    "unittest-numpy-2": ("AttributeError: `np.float_` was removed", None),
}
LOOK_ALIKES = [
    "",
    "No module named 'triton', continuing\n",
    "CUDA out of memory, retrying with a smaller batch\n",
    "SKIPPED [1] test_a.py:3: could not import 'apex': No module named 'apex'\n",
    "2026-01-01 10:00:00.1: W dso_loader.cc:64] libnvinfer.so.7: cannot open shared object file\n",
    "/venv/image.py:13: UserWarning: Failed to load image Python extension: undefined symbol: _ZN3c10\n  warn(\n",
    "sh: 1: nvcc: not found\n",
    "ImportError: libibverbs.so.1: cannot open shared object file\nusing sockets\n",
    'Traceback (most recent call last):\n  File "lib.py", line 3, in probe\n    import xla\n'
    "ModuleNotFoundError: No module named 'xla'\nusing the default device\n",
    "Exception ignored in: <function Loader.__del__>\nTraceback (most recent call last):\n"
    '  File "loader.py", line 9, in __del__\nOSError: [Errno 28] No space left on device\n',
]


def log_of(name):
    return (LOGS / f"{name}.txt").read_text()


def cause_of(name, log):
    code = 127 if name == "no-horovodrun" else 1
    [problem] = problems_of(check("a", "failed", failure=Failure("exit", code, last_error(log, code))), log)
    return problem.diagnosis and problem.diagnosis.cause


def test_every_log_is_labelled():
    assert {path.stem for path in LOGS.iterdir()} == set(EXPECTED)


@pytest.mark.parametrize("name", EXPECTED)
def test_the_error_that_ended_it_and_its_cause(name):
    error, cause = EXPECTED[name]
    found = last_error(log_of(name))
    assert (found and found[: len(error or "")]) == error
    assert cause_of(name, log_of(name)) == cause


@pytest.mark.parametrize("name", EXPECTED)
def test_look_alikes_before_it_change_nothing(name):
    for lines in LOOK_ALIKES:
        assert cause_of(name, lines + log_of(name)) == EXPECTED[name][1], lines


@pytest.mark.parametrize("name", EXPECTED)
def test_look_alikes_on_both_sides_never_give_a_wrong_cause(name):
    right = EXPECTED[name][1]
    for before, after in product(LOOK_ALIKES, repeat=2):
        cause = cause_of(name, before + log_of(name) + after)
        # Of a shell's two complaints, nothing tells which one it exited on.
        if name == "no-horovodrun":
            assert cause.startswith("a program is missing"), (before, after)
        else:
            assert cause in (right, None), (before, after)


def test_only_an_abort_has_an_error_before_a_signal():
    assert last_error("ImportError: No module named 'x'\n", 139) is None
    abort = "terminate called after throwing an instance of 'std::bad_alloc'\n  what():  std::bad_alloc\n"
    assert last_error(abort, 134).endswith("what():  std::bad_alloc")
