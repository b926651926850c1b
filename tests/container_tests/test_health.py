"""What `health` finds before it turns to the framework. tests/frameworks has the rest."""

import bz2
import gzip
import io
import json
import lzma
import os
import pwd
import py_compile
import random
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import packaging
import pytest

from container_tests.any_framework import misplaced, target_folders
from tests.container_tests.packages import EXTENSION, add_files, add_package, extension, library

ROOT = Path(__file__).parents[2]
STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
# root reads everything, unless it gives up those two capabilities.
AS_ANYONE = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.getuid() == 0 else []


@pytest.fixture
def site(tmp_path):
    """The packages of an environment that has nothing else."""
    folder = tmp_path / "site"
    folder.mkdir()
    (folder / "packaging").symlink_to(Path(packaging.__file__).parent)
    return folder


def bare_python(folder):
    """An interpreter that sees none of the packages of the one that runs the tests."""
    venv.create(folder / "bare", symlinks=True)
    return folder / "bare" / "bin" / "python"


def run_health(site, *wrapper, **variables):
    """Returns its last line and its warnings. It never passes, as there is no torch."""
    environment = {
        "PATH": os.environ["PATH"],
        "PYTHONPATH": os.pathsep.join([str(ROOT), str(site)]),
        "DLMATRIX_JOB_FRAMEWORK": "pytorch",
        "DLMATRIX_JOB_VERSION": "2.13",
        "DLMATRIX_JOB_PROCESSOR": "cpu",
        "DLMATRIX_JOB_BACKEND": "single",
        "DLMATRIX_JOB_OUTPUT": str(site.parent),
        **variables,
    }
    warnings = site.parent / "warnings.txt"
    warnings.touch()
    command = [*wrapper, bare_python(site.parent), ROOT / "container_tests/any_framework/health.py"]
    ended = subprocess.run(command, cwd=site.parent, env=environment, capture_output=True, text=True)
    assert ended.returncode == 1
    return ended.stderr.splitlines()[-1], warnings.read_text().splitlines()


def add_conflict(site, code):
    add_package(site, "cloudcore", "1.0", "OLD = 1")
    add_package(site, "cloudsdk", "2.0", code, requires=["cloudcore>=2"])


def test_a_python_built_without_sqlite_and_lzma_fails_and_names_them(site, tmp_path):
    compiled = STANDARD_LIBRARY / "lib-dynload"
    left_out = [*compiled.glob("_sqlite3.*"), *compiled.glob("_lzma.*")]
    if len(left_out) != 2:
        pytest.skip("this Python has them built in")
    library = tmp_path / "python" / STANDARD_LIBRARY.parent.name / STANDARD_LIBRARY.name
    (library / "lib-dynload").mkdir(parents=True)
    for path in {*STANDARD_LIBRARY.iterdir(), *compiled.iterdir()} - {compiled, *left_out}:
        (library / path.relative_to(STANDARD_LIBRARY)).symlink_to(path)

    failure, _ = run_health(site, PYTHONHOME=str(tmp_path / "python"))

    assert failure.startswith("FAILED: this Python cannot import _lzma, _sqlite3. Install SQLite, liblzma")


@pytest.mark.parametrize(
    ("code", "saying"),
    [
        ("from cloudcore import NEW", "ImportError: cannot import name 'NEW'"),
        ("import os, signal; os.kill(os.getpid(), signal.SIGSEGV)", "Python crashed with SIGSEGV"),
    ],
)
def test_a_conflict_that_breaks_an_import_fails_and_names_both_packages(site, code, saying):
    add_conflict(site, code)

    failure, warnings = run_health(site)

    assert failure.startswith("FAILED: cloudsdk 2.0 requires cloudcore>=2, but cloudcore 1.0 is installed. Install")
    assert f"`import cloudsdk` fails: {saying}" in failure
    assert warnings == []


def test_a_conflict_that_breaks_no_import_is_a_warning(site):
    add_conflict(site, "from cloudcore import OLD")

    last_line, warnings = run_health(site)

    assert warnings == ["cloudsdk 2.0 requires cloudcore>=2, but cloudcore 1.0 is installed."]
    assert last_line == "ModuleNotFoundError: No module named 'torch'"


def test_a_missing_requirement_is_found_even_where_versions_cannot_be_compared(site):
    (site / "packaging").unlink()
    add_package(site, "cloudsdk", "2.0", "import cloudcore", requires=["cloudcore>=2"])

    failure, [warning] = run_health(site)

    assert "cloudsdk 2.0 requires cloudcore>=2, which is not installed" in failure
    assert "versions were not compared" in warning


@pytest.mark.parametrize(
    ("code", "is_fault"),
    [
        ("def load():\n    import yaml", True),
        ("def load():\n    from yaml.loader import Loader", True),
        ("def load():\n    try: import yaml\n    except ImportError: raise RuntimeError('install it')", True),
        ("try: import yaml\nexcept ImportError: yaml = None\ndef load():\n    import yaml", False),
        ("def load(util):\n    if util.find_spec('yaml'):\n        import yaml", False),
        ("if False:\n    import yaml", False),
        ("def plot():\n    import matplotlib", False),
    ],
)
def test_a_missing_requirement_fails_if_a_function_cannot_do_without_it(site, code, is_fault):
    add_package(site, "settings", "2.0", code.replace("try: import", "try:\n     import"), requires=["PyYAML"])

    last_line, warnings = run_health(site)

    assert ("requires PyYAML, which is not installed. Its settings.py imports yaml" in last_line) == is_fault
    assert len(warnings) != is_fault


GOT_TO_THE_FRAMEWORK = "ModuleNotFoundError: No module named 'torch'"
OPERATOR = "int _ZN4absl6StatusEv(void); int run(void) { return _ZN4absl6StatusEv(); }"


def imports_of(site):
    return json.loads((site.parent / "imports.json").read_text())


def add_opencv(site, needs=None, requires=()):
    """Laid out as the real one: the module has another name than the package, and a folder holds its libraries."""
    files = {
        "cv2/__init__.py": "from . import native",
        f"cv2/native{EXTENSION}": extension("native", needs=needs),
        "opencv_python_headless.libs/libpng-1a2b.so": library(),
    }
    add_files(site, "opencv_python_headless", files, requires)


def test_a_healthy_opencv_passes_when_it_is_promised_and_when_its_range_is_missed(site):
    add_package(site, "arrays", "2.3", "")
    add_opencv(site, requires=["arrays<2.3"])

    last_line, warnings = run_health(site, DLMATRIX_JOB_UNCHECKED="opencv-python-headless")

    assert last_line == GOT_TO_THE_FRAMEWORK
    assert warnings == ["opencv_python_headless 1.0 requires arrays<2.3, but arrays 2.3 is installed."]
    assert imports_of(site)["cv2"] is True


def test_a_missing_library_is_named_once_with_the_package_that_needs_it(site):
    add_opencv(site, needs="libGL.so.9")
    add_package(site, "augment", "1.0", "import cv2")
    add_package(site, "bystander", "1.0", "")

    failure, _ = run_health(site)

    assert failure == (
        "FAILED: opencv_python_headless 1.0: `import cv2` fails: ImportError: libGL.so.9: cannot open shared object "
        "file: No such file or directory; the same goes for augment."
    )
    assert imports_of(site).items() >= {"cv2": False, "augment": False, "bystander": True, "_ssl": True}.items()


@pytest.mark.parametrize(("error", "fails"), [("numpy.dtype size changed", True), ("call masks.start() first", False)])
def test_a_compiled_module_that_nothing_imports_fails_only_if_it_is_for_another_numpy(site, error, fails):
    raising = (
        "extern void *PyExc_ValueError; void PyErr_SetString(void *, const char *);"
        f'PyErr_SetString(PyExc_ValueError, "{error}"); return 0'
    )
    add_files(site, "masks", {"masks/__init__.py": "", f"masks/_mask{EXTENSION}": extension("_mask", raising)})

    last_line, warnings = run_health(site)

    failure = f"FAILED: masks 1.0: masks/_mask{EXTENSION} does not load: ValueError: {error}."
    assert (last_line, warnings) == (failure if fails else GOT_TO_THE_FRAMEWORK, [])


def test_a_module_for_another_cpu_is_not_called_missing(site):
    own = extension("_rust")
    for_risc_v = own[:18] + (243).to_bytes(2, "little") + own[20:]  # the ELF header's machine
    add_files(site, "hasher", {"hasher/__init__.py": "from . import _rust", "hasher/_rust.abi3.so": for_risc_v})

    failure, _ = run_health(site)

    assert "hasher/_rust.abi3.so: cannot open shared object file: it is for another CPU" in failure


def test_compiled_files_that_cannot_work_fail_even_where_no_import_reaches_them(site):
    add_files(site, "crasher", {f"crasher{EXTENSION}": extension("crasher", "*(volatile int *)0 = 1")})
    add_files(site, "stale", {"stale/__init__.py": "", f"stale/_C{EXTENSION}": extension("_C", "helper()")})
    add_files(site, "cut", {"cut/__init__.py": "", f"cut/_C{EXTENSION}": b"\x7fELF"})
    add_files(site, "boost", {"boost/__init__.py": "", "boost/lib/libboost.so": library(needs="libgomp.so.9")})
    imaging = {
        f"PIL/_imaging{EXTENSION}": extension("_imaging", needs="libjpeg.so.9"),
        f"PIL/_math{EXTENSION}": library(),
    }
    add_files(site, "pillow", {"PIL/__init__.py": "", "PIL/Image.py": "from . import _imaging", **imaging})
    add_files(site, "addons", {"addons/__init__.py": "", "addons/_image_ops.so": library(OPERATOR)})
    alpine = {"Crypto/_aes.abi3.so": extension("_aes", needs="libc.musl-x86_64.so.1"), "Crypto/_ecb.abi3.so": library()}
    add_files(site, "Crypto", {"Crypto/__init__.py": "", **alpine})
    below = {"science/__init__.py": "", "science/fft/__init__.py": "from . import _fft"}
    add_files(site, "science", {**below, f"science/fft/_fft{EXTENSION}": extension("_fft", needs="libfftw.so.9")})

    failure, _ = run_health(site)

    assert "crasher 1.0: `import crasher` fails: Python crashed with SIGSEGV" in failure
    assert f"stale 1.0: stale/_C{EXTENSION} does not load" in failure
    assert "undefined symbol: helper" in failure
    assert "pillow 1.0: `import PIL.Image` fails: ImportError: libjpeg.so.9: cannot open" in failure
    assert "addons/_image_ops.so: undefined symbol: _ZN4absl" in failure
    assert "file too short" in failure
    assert "Crypto/_aes.abi3.so does not load: libc.musl" in failure
    assert "boost 1.0: boost/lib/libboost.so does not load: libgomp.so.9: cannot open" in failure
    assert "science 1.0: `import science.fft` fails: ImportError: libfftw.so.9: cannot open" in failure


# The errors are those of real packages.
BROKEN = {
    "raise ValueError('numpy.dtype size changed, may indicate binary incompatibility')": "dtype size changed",
    "print('A module that was compiled using NumPy 1.x cannot be run in\\nNumPy 2.2.6 as')": "in NumPy 2.2.6",
    "raise TypeError('Descriptors cannot be created directly.')": "Descriptors cannot",
    "raise RuntimeError('operator torchvision::nms does not exist')": "torchvision::nms",
    "raise OSError('PortAudio library not found')": "PortAudio",
    "raise ImportError('Unable to find zbar shared library')": "zbar",
    "raise ImportError('failed to find libmagic.  Check your installation')": "libmagic",
    "raise ImportError('Error loading shared library libgomp.so.1: No such file or directory')": "libgomp.so.1",
    "raise ImportError('core>=2.0 is required for a normal functioning of this module')": "core>=2.0",
    'raise ImportError("libstdc++.so.6: version `GLIBCXX_3.4.30\' not found")': "GLIBCXX_3.4.30",
    "from core import removed": "cannot import name 'removed'",
    "import core; core.tril": "no attribute 'tril'",
    "import core.functional_tensor": "No module named 'core.functional_tensor'",
    "issubclass(1, int)": "issubclass() arg 1 must be a class",
    "import os; os.abort()": "SIGABRT",
    "raise LookupError('http://json-schema.org/draft-03/schema#')": "draft-03",
}


def test_each_failure_that_is_never_innocent_is_named(site):
    add_package(site, "core", "1.0", "")
    for number, code in enumerate(BROKEN):
        add_package(site, f"broken{number}", "1.0", code)

    failure, warnings = run_health(site)

    said = {fault.split()[0]: fault for fault in failure.removeprefix("FAILED: ").split(" Also, ")}
    for number, cause in enumerate(BROKEN.values()):
        assert cause in said[f"broken{number}"]
    assert warnings == []


INNOCENT = [
    "import an_optional_package",
    "try: import absent\nexcept ImportError: raise ImportError('Install the extra: pip install this[plots]')",
    "absent = None\nclass Layer(absent.Module): pass",
    "raise RuntimeError('Found no NVIDIA driver on your system.')",
    "raise ImportError('Could not find libcuda.so.1')",
    "raise OSError('NVML Shared Library Not Found')",
    "import os; print('No Gaudi device found', flush=True); os.abort()",
    "import os; os.environ['SETTINGS_OF_AN_APPLICATION']",
    "raise ImportError('win32 only')",
    "import sys; sys.exit('usage: tool FILE')",
    "input()",
]


def test_a_module_that_wants_an_option_or_hardware_is_only_a_warning(site):
    for number, code in enumerate(INNOCENT):
        add_package(site, f"innocent{number}", "1.0", code)
    add_files(site, "kernels", {f"kernels{EXTENSION}": extension("kernels", needs="libnvidia-absent.so.1")})

    last_line, warnings = run_health(site)

    assert last_line == GOT_TO_THE_FRAMEWORK
    assert len(warnings) == len(INNOCENT) + 1
    assert imports_of(site)["kernels"] is False


def test_a_package_that_only_came_with_another_and_is_not_used_gets_no_warning(site):
    add_package(site, "converter", "1.0", "import its_optional_backend")
    add_package(site, "framework", "1.0", "", requires=["Converter>=1"])

    assert run_health(site) == (GOT_TO_THE_FRAMEWORK, [])
    assert imports_of(site)["converter"] is False


def test_what_is_promised_has_to_import_for_any_reason(site):
    add_package(site, "frames", "1.0", "import an_optional_package")

    failure, _ = run_health(site, DLMATRIX_JOB_UNCHECKED="frames")

    assert failure.startswith("FAILED: the image ships frames, but `import frames` fails: ModuleNotFoundError")


def test_plug_ins_strays_and_libraries_that_another_package_holds_are_no_fault(site):
    transport = {"runtime/lib/transport_fabric.so": library(needs="libfabric.so.9")}
    add_files(site, "runtime", {"runtime/lib/libheld.so.1": library(name="libheld.so.1"), **transport})
    files = {
        "jit/__init__.py": "",
        "jit/plugins/libcrash.so": library("__attribute__((constructor)) void start(void) { __builtin_trap(); }"),
        f"jit/_core{EXTENSION}": extension("_core", needs="libheld.so.1"),
        f"jit/tbbpool{EXTENSION}": extension("tbbpool", needs="libtbb.so.99"),
        "jit/plugins/libhosted.so": library("int helper(void); int run(void) { return helper(); }"),
        "jit/plugins/bootstrap_pmix.so": library("int PMIx_Init(void); int run(void) { return PMIx_Init(); }"),
        "jit/tf2_12/ops.so": library(OPERATOR),
        "jit/tf2_13/ops.so": library(),
        "jit_for_gdb.py": "import gdb",
        "examples/train.py": "import os; os.abort()",
    }
    add_files(site, "jit", files)

    last_line, [warning] = run_health(site)

    assert last_line == GOT_TO_THE_FRAMEWORK
    assert warning.startswith(f"jit 1.0 imports, but its jit/tbbpool{EXTENSION} does not load: libtbb.so.99")


@pytest.mark.parametrize("name", ["libc10.so", "libnvToolsExt.so.1"])
def test_an_extension_may_need_its_framework_imported_first(site, name):
    loads = f"import ctypes; ctypes.CDLL(__path__[0] + '/lib/{name}')"
    add_files(site, "torch", {"torch/__init__.py": loads, f"torch/lib/{name}": library(name=name)})
    add_files(site, "fused", {f"fused{EXTENSION}": extension("fused", "helper()", needs=name)})

    last_line, warnings = run_health(site)

    assert (last_line, warnings) == ("ModuleNotFoundError: No module named 'torch.fft'", [])
    assert imports_of(site)["fused"] is True


@pytest.mark.parametrize(("linked_to", "is_fault"), [(None, False), ("libtorch_cpu.so", True)])
def test_only_a_module_that_is_linked_to_torch_has_to_find_its_c_functions(site, linked_to, is_fault):
    bridge = extension("_bridge", "int aoti_torch_new(void); aoti_torch_new()", needs=linked_to)
    add_files(site, "held", {"held/libtorch_cpu.so": library(name="libtorch_cpu.so")})
    add_files(site, "core", {"core/__init__.py": "", f"core/_bridge{EXTENSION}": bridge})

    failure, _ = run_health(site)

    assert ("undefined symbol: aoti_torch_new" in failure) if is_fault else (failure == GOT_TO_THE_FRAMEWORK)


def test_a_module_that_asks_for_another_to_be_imported_first_is_tried_that_way(site):
    refusal = "raise ImportError('the driver package should be imported before driver_binary')"
    add_package(site, "driver", "1.0", "")
    add_package(site, "driver_binary", "1.0", f"import sys\nif 'driver' not in sys.modules: {refusal}")
    assert run_health(site) == (GOT_TO_THE_FRAMEWORK, [])

    (site / "driver_binary.py").write_text(refusal)
    assert run_health(site)[0].startswith("FAILED: driver_binary 1.0")


def test_a_library_that_only_the_framework_holds_does_not_mend_another_package(site):
    loads = "import ctypes; ctypes.CDLL(__path__[0] + '/lib/libomp99.so')"
    add_files(site, "torch", {"torch/__init__.py": loads, "torch/lib/libomp99.so": library(name="libomp99.so")})
    add_package(site, "boost", "1.0", "import ctypes; ctypes.CDLL('libomp99.so')")

    assert run_health(site)[0].startswith("FAILED: boost 1.0: `import boost` fails: OSError: libomp99.so: cannot open")


def test_a_package_on_the_path_is_examined_without_its_metadata_and_a_script_beside_it_is_not_run(site):
    (site / "web").mkdir()
    (site / "web/__init__.py").write_text("from json import url_quote")
    (site / "train.py").write_text("print('training')")

    assert "`import web` fails: ImportError: cannot import name 'url_quote'" in run_health(site)[0]
    assert "train" not in imports_of(site)


@pytest.mark.parametrize(
    "code",
    [
        "from ctypes.util import find_library\nraise Exception('Where is the Opus library?')",
        "open('/usr/lib/python3/dist-packages/codec/deleted.json')",
    ],
)
def test_a_package_that_has_lost_its_library_or_its_data_fails_whatever_it_says(site, code):
    add_package(site, "codec", "1.0", code)
    assert run_health(site)[0].startswith("FAILED: codec 1.0: `import codec` fails")


def test_a_package_whose_code_was_deleted_fails_although_its_folder_imports(site):
    add_files(site, "cli", {"cli/__init__.py": "", "cli/core.py": ""})
    add_files(site, "cloud_a", {"cloud/__init__.py": "", "cloud/a.py": ""})
    add_files(site, "cloud_b", {"cloud/b.py": ""})
    (site / "cloud/__init__.py").unlink()  # as when a third package of this namespace is uninstalled
    assert run_health(site)[0] == GOT_TO_THE_FRAMEWORK

    (site / "cli/__init__.py").unlink()
    assert run_health(site)[0].startswith("FAILED: cli 1.0 has lost cli/__init__.py")


def test_a_file_that_was_emptied_is_lost_and_one_that_came_empty_is_not(site):
    add_files(site, "words", {"words/__init__.py": "", "words/list.json": "[]"})
    (site / "words-1.0.dist-info/RECORD").write_text("words/__init__.py,,0\nwords/list.json,,2\n")
    assert run_health(site) == (GOT_TO_THE_FRAMEWORK, [])

    (site / "words/list.json").write_text("")

    assert run_health(site) == (GOT_TO_THE_FRAMEWORK, ["words 1.0 has lost words/list.json."])


@pytest.mark.parametrize(
    ("contents", "lost", "is_fault"),
    [
        ("version https://git-lfs.github.com/spec/v1\n", {"words": ["words/list.txt"]}, True),
        ("cut short", {"words": ["words/list.txt"]}, False),
        ("added to " * 200, {}, False),
    ],
)
def test_data_that_has_become_less_is_a_loss(site, contents, lost, is_fault):
    add_files(site, "words", {"words/__init__.py": "LIST = 'list.txt'", "words/list.txt": contents})
    (site / "words-1.0.dist-info/RECORD").write_text("words/__init__.py,,\nwords/list.txt,,1000\n")

    assert ("has lost words/list.txt" in run_health(site)[0]) == is_fault
    assert json.loads(site.with_name("deleted.json").read_text()) == lost


def test_a_subpackage_whose_compiled_module_was_deleted_fails(site):
    compiled = f"codec/frame/_frame{EXTENSION}"
    files = {"codec/__init__.py": "", "codec/frame/__init__.py": "from . import _frame", compiled: extension("_frame")}
    add_files(site, "codec", files)
    (site / compiled).unlink()

    assert f"`import codec.frame` fails: {compiled} has been deleted" in run_health(site)[0]
    assert imports_of(site)["codec.frame"] is False


def test_deleted_compiled_modules_are_found_although_no_import_needs_them(site):
    first, second = f"cipher/_aes{EXTENSION}", f"cipher/_des{EXTENSION}"
    add_files(site, "cipher", {"cipher/__init__.py": "", first: extension("_aes"), second: extension("_des")})
    (site / second).rename(site / "cipher/_des.abi3.so")
    (site / first).unlink()
    assert run_health(site) == (GOT_TO_THE_FRAMEWORK, [f"cipher 1.0 has lost {first}."])

    (site / "cipher/_des.abi3.so").rename(site / "cipher/_des.cpython-34m-x86_64-linux-gnu.so")
    assert run_health(site)[0] == "FAILED: cipher 1.0 has lost all of its compiled modules. Install it again."


def test_data_is_needed_if_a_package_that_requires_it_names_it(site):
    add_files(site, "dicts", {"dicts/__init__.py": "", "dicts/words.dawg": ""})
    add_files(site, "morph", {"morph/__init__.py": "def load(): open('words.dawg')"}, requires=["dicts"])
    (site / "dicts/words.dawg").unlink()

    assert "dicts 1.0 has lost dicts/words.dawg, which morph/__init__.py uses" in run_health(site)[0]


@pytest.mark.parametrize(
    "files", [{"web/_app.py": ""}, {"web/__init__.py": "try: from ._app import run\nexcept ImportError: run = None"}]
)
def test_a_package_does_without_compiled_modules_that_only_speed_it_up(site, files):
    add_files(site, "web", {"web/__init__.py": "", f"web/_app{EXTENSION}": extension("_app"), **files})
    (site / f"web/_app{EXTENSION}").unlink()

    assert run_health(site) == (GOT_TO_THE_FRAMEWORK, [f"web 1.0 has lost web/_app{EXTENSION}."])


@pytest.mark.parametrize(("own", "is_fault"), [("random.py", True), ("wave.py", False)])
def test_a_file_in_the_workdir_may_not_hide_a_standard_module_from_the_framework(site, tmp_path, own, is_fault):
    add_package(site, "torch", "2.13", "from random import Random")
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / own).touch()

    failure, _ = run_health(site, DLMATRIX_JOB_IMAGE_WORKDIR=str(tmp_path / "app"))

    assert ("`import torch` fails there: ImportError: cannot import name 'Random'" in failure) == is_fault


def test_a_package_for_windows_is_a_warning_whatever_it_tried_first(site):
    code = "try: from _ctypes import COMError\nexcept ImportError: raise ImportError('only supported on Windows')"
    add_package(site, "com", "1.0", code)
    failure, [warning] = run_health(site)

    assert failure == GOT_TO_THE_FRAMEWORK
    assert "only supported on Windows" in warning


def test_deleted_code_and_data_are_a_warning_and_are_recorded(site):
    needed = ["codec/data/a.json", "codec/frame/__init__.py", "codec/frame/inner/__init__.py", "codec/late.py"]
    spare = [
        "codec/tests/a.json",
        "codec/_tests/a.py",
        "codec/Tests/a.py",
        "codec/testsuite/a.py",
        "codec/examples/a.py",
        "codec/a.pyi",
        "codec/README.md",
        "codec/include/a.inc",
    ]
    add_files(site, "codec", dict.fromkeys(["codec/__init__.py", "codec/data/b.json", *needed, *spare], ""))
    for file in spare:
        (site / file).unlink()
    (site / "codec/late.py").rename(site / "codec/late.pyc")
    assert run_health(site) == (GOT_TO_THE_FRAMEWORK, [])

    shutil.rmtree(site / "codec/frame")
    (site / "codec/data/a.json").unlink()
    (site / "codec/late.pyc").unlink()

    lost = ["codec/data/a.json", "codec/frame", "codec/late.py"]
    assert run_health(site) == (GOT_TO_THE_FRAMEWORK, [f"codec 1.0 has lost {', '.join(lost)}."])
    assert json.loads(site.with_name("deleted.json").read_text()) == {"codec": lost}


@pytest.mark.parametrize("name", ["test", "testing"])
def test_a_deleted_library_for_testing_is_no_test(site, name):
    files = ["web/__init__.py", f"web/{name}/client.py", "web/db/test/test_rows.py", "web/db/test/rows.json"]
    add_files(site, "web", dict.fromkeys([*files, "web/cpp/test/atest", "web/cpp/test/half_test"], ""))
    shutil.rmtree(site / "web/cpp/test")
    shutil.rmtree(site / "web" / name)
    shutil.rmtree(site / "web/db/test")

    assert run_health(site) == (GOT_TO_THE_FRAMEWORK, [f"web 1.0 has lost web/{name}."])


def test_a_package_with_no_metadata_has_no_optional_imports(site):
    (site / "app").mkdir()
    (site / "app/__init__.py").write_text("import plugins")

    assert "`import app` fails: ModuleNotFoundError: No module named 'plugins'" in run_health(site)[0]


@pytest.mark.parametrize(("module", "fails"), [("pydoc.deleted", True), ("winreg", False), ("plugins", False)])
def test_no_part_of_python_is_an_optional_package(site, module, fails):
    add_package(site, "hints", "1.0", f"import {module}")

    assert ("`import hints` fails" in run_health(site)[0]) == fails


@pytest.mark.parametrize(
    ("own", "fails"),
    [(["sniff.py"], True), (["sniff/__init__.py"], True), (["sniff/__init__.py", "sniff/core.py"], False)],
)
def test_other_code_may_not_take_a_packages_name(site, tmp_path, own, fails):
    add_files(site, "sniff", {"sniff/__init__.py": "", "sniff/core.py": ""})
    for file in own:
        (tmp_path / "app" / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "app" / file).touch()

    failure, _ = run_health(site, PYTHONPATH=f"{ROOT}:{tmp_path}/app:{site}")

    assert (f"`import sniff` gives {tmp_path}/app/{own[0]}" in failure) == fails


def test_a_standard_module_may_take_the_place_of_its_backport(site, tmp_path):
    add_files(site, "statistics", {"statistics/__init__.py": "", "statistics/core.py": ""})
    (tmp_path / "first").mkdir()
    (tmp_path / "first/sitecustomize.py").write_text(f"import sys; sys.path.append('{site}')")

    assert run_health(site, PYTHONPATH=f"{ROOT}:{tmp_path}/first") == (GOT_TO_THE_FRAMEWORK, [])


@pytest.mark.parametrize("has_its_python", [False, True])
def test_packages_that_no_python_looks_at_fail(tmp_path, monkeypatch, has_its_python):
    stranded = tmp_path / "lib/python3.5/site-packages"
    stranded.mkdir(parents=True)
    (tmp_path / "bin").mkdir()
    add_package(stranded, "sniff", "1.0", "")
    if has_its_python:
        (tmp_path / "bin/python3.5").touch(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin")
    monkeypatch.setenv("DLMATRIX_JOB_RUNTIME", "image")
    monkeypatch.setattr(misplaced, "PREFIXES", [sys.base_prefix])

    faults = [str(finding) for finding in misplaced.findings_of({}) if finding.is_fault]
    faults = [fault for fault in faults if fault.startswith(str(tmp_path))]  # and not this machine's own

    assert [fault.partition(",")[0] for fault in faults] == ([] if has_its_python else [f"{stranded} holds sniff"])


def test_a_package_that_is_linked_into_a_lost_cache_fails(site):
    add_package(site, "geo", "1.0", "")
    for file in (site / "geo.py", *(site / "geo-1.0.dist-info").iterdir()):
        file.unlink()
        file.symlink_to(site / "cache" / file.name)

    assert re.search(r"geo-1\.0 in \S+ are links that lead nowhere", run_health(site)[0])


def test_a_closed_folder_on_the_path_is_passed_over_as_python_does(site, tmp_path):
    (tmp_path / "home/tools").mkdir(parents=True)
    (tmp_path / "home").chmod(0)
    path = f"{ROOT}:{site}:{tmp_path}/home/tools"
    probe = [*AS_ANYONE, sys.executable, ROOT / "container_tests/harness/probe.py"]

    assert run_health(site, *AS_ANYONE, PYTHONPATH=path) == (GOT_TO_THE_FRAMEWORK, [])
    assert b'"pytest"' in subprocess.check_output(probe, env={"PYTHONPATH": path, "PATH": os.environ["PATH"]})


def test_a_closed_folder_of_packages_on_the_path_fails(site, tmp_path):
    (tmp_path / "home/site-packages").mkdir(parents=True)
    (tmp_path / "home").chmod(0)

    failure, _ = run_health(site, *AS_ANYONE, PYTHONPATH=f"{ROOT}:{site}:{tmp_path}/home/site-packages")

    assert f"may not enter {tmp_path}/home." in failure


def test_a_package_that_wants_a_display_is_a_warning(site):
    add_package(site, "tray", "1.0", "raise Exception('Bad display name')")
    failure, [warning] = run_health(site)

    assert failure == GOT_TO_THE_FRAMEWORK
    assert "Bad display name" in warning


def test_the_main_module_may_lack_the_py_of_its_packages_name(site):
    add_files(site, "pyjava", {"java/__init__.py": "raise Exception('Unable to find javac')", "java_config.py": ""})

    assert run_health(site)[0].startswith("FAILED: pyjava 1.0: `import java` fails")


def test_code_that_another_package_has_written_over_is_a_warning_and_is_recorded(site):
    namespace = "__path__ = __import__('pkgutil').extend_path(__path__, __name__)"
    add_files(site, "pyjwt", {"jwt/__init__.py": "encode = 1", "tests/a.py": "1", "cloud/__init__.py": "# ours"})
    add_files(site, "other", {"tests/a.py": "2", "cloud/__init__.py": namespace})
    assert run_health(site) == (GOT_TO_THE_FRAMEWORK, [])

    add_files(site, "jwt", {"jwt/__init__.py": "JWT = 1"})

    warning = "jwt 1.0 has replaced jwt/__init__.py of pyjwt 1.0. Keep only one of the two."
    assert run_health(site) == (GOT_TO_THE_FRAMEWORK, [warning])
    assert json.loads(site.with_name("deleted.json").read_text()) == {"pyjwt": ["jwt/__init__.py"]}


def add_programs(site, programs, tag="py3-none-linux_x86_64"):
    add_files(site, "tool", {"tool/__init__.py": "", **programs})
    (site / "tool-1.0.dist-info/WHEEL").write_text(f"Tag: {tag}\n")
    for file in programs:
        (site / file).chmod(0o755)


NATIVE = Path(shutil.which("true")).read_bytes()
FOR_S390 = NATIVE[:18] + b"\x16\x00" + NATIVE[20:]


@pytest.mark.parametrize(
    ("program", "damage", "reason"),
    [
        ("bin/a-tool", Path.unlink, "it is not there"),
        ("bin/a-tool", lambda path: path.write_text("#!/gone/python3\n"), "its first line names /gone/python3"),
        ("bin/a-tool", lambda path: path.write_bytes(b"#!/bin/sh\r\n"), "its lines end as on Windows"),
        ("bin/a-tool", lambda path: path.write_bytes(b""), "it is empty"),
        ("bin/a-tool", lambda path: path.chmod(0o644), "it is not executable"),
        ("bin/a-tool", lambda path: path.chmod(0), f"user {os.getuid()} may not read it"),
        ("tool/bin/helper", lambda path: path.chmod(0o644), "it is not executable"),
        ("tool/binaries/ffmpeg-v7.0.2", lambda path: path.chmod(0o644), "it is not executable"),
    ],
)
def test_a_program_that_cannot_start_is_a_warning_and_is_recorded(site, program, damage, reason):
    helpers = dict.fromkeys(["tool/bin/helper", "tool/binaries/ffmpeg-v7.0.2"], NATIVE)
    add_programs(site, {"../bin/a-tool": f"#!{sys.executable}\n", "tool/bin/module.py": "", **helpers})
    (site / "tool/bin/module.py").chmod(0o644)
    search_path = f"{site.parent}/bin:{os.environ['PATH']}"
    assert run_health(site, PATH=search_path) == (GOT_TO_THE_FRAMEWORK, [])

    damage((site.parent if program.startswith("bin/") else site) / program)
    failure, [warning] = run_health(site, *AS_ANYONE, PATH=search_path)

    assert failure == GOT_TO_THE_FRAMEWORK
    assert warning.startswith(f"tool 1.0: its program {program} cannot start: {reason}")
    assert json.loads(site.with_name("deleted.json").read_text()) == {"tool": [program]}


def test_a_command_that_is_installed_off_the_path_is_a_warning(site):
    no_commands = {"bin/__init__.py": "", "../share/tool/bin/r.js": "#!/usr/bin/env node\n"}
    add_programs(site, {"../bin/a-tool": f"#!{sys.executable}\n", **no_commands})

    assert run_health(site)[1] == ["tool 1.0: its program bin/a-tool cannot start: it is not on PATH."]
    assert json.loads(site.with_name("deleted.json").read_text()) == {"tool": ["bin/a-tool"]}


@pytest.mark.parametrize("program", [FOR_S390, b"\xcf\xfa\xed\xfe", b"MZ"], ids=["cpu", "macos", "windows"])
def test_a_wheel_whose_programs_are_for_another_platform_fails(site, program):
    add_programs(site, {"../bin/a-tool": program})

    assert "tool 1.0: its program bin/a-tool cannot start: it is for another platform" in run_health(site)[0]


@pytest.mark.parametrize(
    ("others", "tag"), [({"tool/bin/native": NATIVE}, "py3-none-linux_x86_64"), ({}, "py3-none-any")]
)
def test_a_wheel_may_bring_a_spare_program_for_another_platform(site, others, tag):
    add_programs(site, {"tool/bin/s390": FOR_S390, **others}, tag)

    assert run_health(site) == (GOT_TO_THE_FRAMEWORK, [])


@pytest.mark.parametrize("suffix", [".pyd", ".cp311-win_amd64.pyd", ".cpython-35m-darwin.so"])
def test_a_package_for_another_platform_fails_if_a_submodule_wants_its_compiled_module(site, suffix):
    files = {"salt/__init__.py": "", "salt/secret.py": "import salt._sodium", f"salt/_sodium{suffix}": "compiled"}
    add_files(site, "pysalt", files)

    failure, _ = run_health(site)

    assert f"`import salt.secret` fails: salt/_sodium{suffix} is for another Python or platform" in failure


@pytest.mark.parametrize(
    ("requirement", "code", "error"),
    [
        ("pysnake", "import snake", "No module named 'snake'"),
        ("Pillow", "import PIL.Image", "No module named 'PIL'"),
        ("cipher>=2", "from cipher import NEW", "cannot import name 'NEW' from 'cipher'"),
        ("cipher>=2", "import cipher; cipher.NEW", "module 'cipher' has no attribute 'NEW'"),
        ("cipher>=2", "import cipher.modes", "No module named 'cipher.modes'"),
        ("protobuf", "import google.protobuf", "No module named 'google'"),
        ("cipher-core", "import cipher.storage", None),
        ("cipher-core", "from cipher import storage", None),
        ("atpublic", "import public", "No module named 'public'"),
        ("pycryptodome", "import Crypto", "No module named 'Crypto'"),
        ("attrs", "import attr", "No module named 'attr'"),
        ("attrs", "import redis", None),
        ("cipher>=2", "import her", None),
        ("cipher>=2", "import optional", None),
        ("cipher>=2", "import os; os._exit(1)", None),
    ],
)
def test_any_public_module_that_wants_an_unmet_requirement_fails(site, requirement, code, error):
    add_package(site, "cipher", "1.0", "OLD = 1")
    files = dict.fromkeys(["rpc/__init__.py", "rpc/api.py", "rpc/errors.py", "rpc/net/__init__.py"], "")
    add_files(site, "rpc", {**files, "rpc/net/tls.py": code}, requires=[requirement])

    failure, warnings = run_health(site)

    if error:
        assert re.search(f"`import rpc.net.tls` fails: .*{error}", failure)
    else:
        assert (failure, len(warnings)) == (GOT_TO_THE_FRAMEWORK, 1)


@pytest.mark.parametrize(
    ("lost", "code"),
    [
        ("page/parser.py", "from . import parser"),
        ("page/parser.py", "from page.parser import parse"),
        ("page/tags/__init__.py", "from .tags import LOOP"),
        ("page/words.json", "open(__file__.replace('template.py', 'words.json'))"),
    ],
)
def test_any_public_module_that_wants_a_deleted_file_fails(site, lost, code):
    files = {"page/__init__.py": "", "page/template.py": code, "page/words.json": "{}", "page/tags/loop.py": ""}
    add_files(site, "page", {**files, "page/parser.py": "parse = 1", "page/tags/__init__.py": "LOOP = 1"})
    (site / lost).unlink()

    assert f"`import page.template` fails: {lost} has been deleted" in run_health(site)[0]


@pytest.mark.parametrize(("patch", "passes"), [("collections.Callable = print; import old", True), ("", False)])
def test_a_package_may_need_the_patch_of_the_one_that_brought_it(site, patch, passes):
    add_package(site, "old", "1.0", "from collections import Callable")
    add_package(site, "user", "1.0", f"import collections\n{patch}", requires=["old"])

    assert (run_health(site)[0] == GOT_TO_THE_FRAMEWORK) == passes


def test_a_deleted_file_counts_although_its_name_begins_with_a_dot(site):
    add_files(site, "tld", dict.fromkeys(["tld/__init__.py", "tld/.snapshot", "tld/.gitignore"], ""))
    for path in (site / "tld").glob(".*"):
        path.unlink()

    assert run_health(site)[1] == ["tld 1.0 has lost tld/.snapshot."]


def test_one_import_does_not_mend_or_break_another(site):
    add_package(site, "core", "1.0", "OLD = 1")
    add_package(site, "a_meddler", "1.0", "import core; core.NEW = core.OLD; del core.OLD")
    add_package(site, "new_user", "1.0", "from core import NEW")
    add_package(site, "old_user", "1.0", "from core import OLD")

    run_health(site)

    assert imports_of(site).items() >= {"a_meddler": True, "new_user": False, "old_user": True}.items()


def test_a_module_that_only_fails_in_use_is_tried_beside_its_framework(site):
    refusal = "raise ValueError('Your currently installed version of Keras is Keras 3, but this is not yet supported')"
    add_files(site, "transformers", {"transformers/__init__.py": "", "transformers/modeling_tf_utils.py": refusal})
    add_package(site, "keras", "3.8", "")
    assert run_health(site) == (GOT_TO_THE_FRAMEWORK, [])

    add_package(site, "tensorflow", "2.18", "")
    failure, _ = run_health(site)

    assert failure.startswith("FAILED: transformers 1.0: `import transformers.modeling_tf_utils` fails: ValueError")


@pytest.mark.parametrize(("folder", "fails"), [("python3/dist-packages", False), ("python3.11/site-packages", True)])
def test_a_package_for_another_python_fails_unless_it_is_the_systems(site, folder, fails):
    other = site.parent / folder
    files = {"gi/__init__.py": "from . import _gi", "gi/_gi.cpython-35m-x86_64-linux-gnu.so": extension("_gi")}
    add_files(other, "PyGObject", files)

    last_line, _ = run_health(site, PYTHONPATH=os.pathsep.join(map(str, [ROOT, site, other])))

    assert last_line.startswith("FAILED: PyGObject 1.0: `import gi` fails" if fails else GOT_TO_THE_FRAMEWORK)


def test_a_package_for_another_platform_that_does_not_import_fails_whatever_it_says(site):
    says = "raise ImportError('Please install me again')"
    add_files(site, "zmq", {"zmq/__init__.py": says, "zmq/_zmq.cpython-35m-darwin.so": "compiled"})
    add_package(site, "notebook", "1.0", "", requires=["zmq"])

    assert run_health(site)[0].startswith("FAILED: zmq 1.0: `import zmq` fails")


def test_a_package_for_another_python_is_named_although_its_first_import_works(site):
    add_files(site, "lxml", {"lxml/__init__.py": "", "lxml/etree.cpython-35m-darwin.so": "compiled"})
    add_files(site, "quick", {"quick/__init__.py": "", "quick/_speedups.cpython-35m-darwin.so": "compiled"})

    failure, warnings = run_health(site)

    assert "`import lxml.etree` fails: lxml/etree.cpython-35m-darwin.so is for another Python or platform" in failure
    assert any(warning.startswith("quick 1.0 has compiled modules, such as quick/_speedups") for warning in warnings)


def test_a_deleted_namespace_and_a_deleted_bundle_fail(site):
    add_package(site, "protobuf", "5.0", files=["google/protobuf/__init__.py"])
    add_package(site, "client", "1.0", "", requires=["protobuf"])
    add_files(site, "certifi", {"certifi/__init__.py": "", "certifi/core.py": "NAME = 'cacert.pem'"})

    failure, _ = run_health(site)

    assert "protobuf 5.0: `import google.protobuf` fails" in failure
    assert "certifi 1.0 has lost cacert.pem" in failure
    (site / "certifi/cacert.pem").touch()
    assert "certifi" not in run_health(site)[0]


def test_a_package_that_leaves_nothing_to_import_is_named(site):
    add_files(site, "ujson", {"ujson.cpython-35m-x86_64-linux-gnu.so": "compiled"})
    (site / "tools-1.0.egg-info").mkdir()
    (site / "tools-1.0.egg-info/PKG-INFO").write_text("Name: tools\nVersion: 1.0\n")
    (site / "tools-1.0.egg-info/top_level.txt").write_text("deleted\n")

    failure, _ = run_health(site)

    assert json.loads(site.with_name("imports.json").read_text())["deleted"] is False
    assert failure.startswith("FAILED: ujson 1.0 has only ujson.cpython-35m-x86_64-linux-gnu.so, which is for another")


@pytest.mark.parametrize(("above", "fails"), [("/gone", True), ("/dev/gone", False)])  # /dev is always a mount
def test_an_editable_install_needs_its_sources_unless_they_would_be_mounted(site, above, fails):
    add_files(site, "mine", {"__editable__.mine.pth": f"{above}/my src"})
    origin = {"url": f"file://{above}/my%20src", "dir_info": {"editable": True}}
    next(site.glob("mine-*.dist-info")).joinpath("direct_url.json").write_text(json.dumps(origin))

    failure, warnings = run_health(site)

    finding = f"mine 1.0 is an editable install of {above}/my src, and there is no such folder."
    assert (finding in failure, finding in warnings) == (fails, not fails)


def test_a_package_that_the_user_may_not_read_fails(site):
    add_package(site, "closed", "1.0", "x = 1")
    add_package(site, "open", "1.0", "x = 1")
    for path in site.glob("closed*"):
        path.chmod(0)

    failure, _ = run_health(site, *AS_ANYONE)

    assert re.match(r"FAILED: user \d+ may not read closed.*closed.* in ", failure)


@pytest.mark.parametrize(("path", "mode"), [("dates/data", 0o644), ("dates/data/de.dat", 0), ("dates/late.py", 0)])
def test_data_that_the_user_may_not_read_fails_although_the_package_imports(site, path, mode):
    files = ["dates/__init__.py", "dates/late.py", "dates/data/de.dat", "dates/tests/a.key"]
    add_files(site, "dates", dict.fromkeys(files, ""))
    (site / "dates/tests/a.key").chmod(0)
    assert run_health(site, *AS_ANYONE) == (GOT_TO_THE_FRAMEWORK, [])

    (site / path).chmod(mode)
    failure, warnings = run_health(site, *AS_ANYONE)

    assert re.match(rf"FAILED: user \d+ may not read {path} in ", failure)
    assert warnings == []


def test_a_module_with_no_metadata_is_examined(site):
    other = site.parent / "site-packages"
    other.mkdir()
    (other / f"cv2{EXTENSION}").write_bytes(extension("cv2", needs="libGL.so.9"))

    failure, _ = run_health(site, PYTHONPATH=os.pathsep.join(map(str, [ROOT, site, other])))

    assert failure.startswith("FAILED: cv2: `import cv2` fails: ImportError: libGL.so.9")


def test_a_requirement_that_is_out_of_range_is_known_by_its_modules_whatever_its_name(site):
    add_files(site, "fastwire", {"codec/__init__.py": ""})
    add_files(site, "rpc", {"rpc/__init__.py": "", "rpc/tls.py": "from codec import NEW"}, requires=["fastwire>=2"])

    failure, _ = run_health(site)

    assert "`import rpc.tls` fails: ImportError: cannot import name 'NEW'" in failure


def test_a_package_fails_without_its_compiled_module_whatever_that_is_called(site):
    helper = f"24eb__mypyc{EXTENSION_SUFFIXES[0]}"
    add_files(site, "tidy", {"tidy/__init__.py": "__import__('24eb__mypyc')", helper: "compiled"})
    (site / helper).unlink()

    assert f"`import tidy` fails: {helper} has been deleted" in run_health(site)[0]


@pytest.mark.parametrize(("listed", "is_fault"), [("", False), ("sniff-1.0.dist-info", True)])
def test_packages_that_only_root_can_reach_fail(monkeypatch, listed, is_fault):
    monkeypatch.setenv("DLMATRIX_JOB_ROOTS_PACKAGES", listed and f"/root/.local/lib/python3.9/site-packages/{listed}")

    finding = misplaced._of_a_closed_folder(Path("/root/.local/bin"), Path("/root"), {})

    assert (finding.is_fault, "sniff" in finding.what) == (is_fault, is_fault)


@pytest.mark.parametrize(
    ("variable", "value", "folder"),
    [
        ("PYTHONPATH", "deps/lib/python3.4/site-packages", "deps/lib/python3.5/site-packages"),
        ("PYTHONPATH", "deps", "deps/lib/python3.5/site-packages"),
        ("PYTHONPATH", "deps/lib/python3.5/site-packages", "deps/local/lib/python3.5/dist-packages"),
        ("HOME", "me", "me/.local/lib/python3.5/site-packages"),
    ],
)
def test_packages_are_stranded_wherever_the_image_points_beside_them(tmp_path, monkeypatch, variable, value, folder):
    (tmp_path / folder).mkdir(parents=True)
    add_package(tmp_path / folder, "sniff", "1.0", "")
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("DLMATRIX_JOB_RUNTIME", "image")
    monkeypatch.setattr(misplaced, "PREFIXES", [sys.base_prefix])

    def is_found():
        return any(f"{tmp_path / folder} holds sniff" in str(finding) for finding in misplaced.findings_of({}))

    assert not is_found()
    monkeypatch.setenv(variable, str(tmp_path / value))
    assert is_found()


@pytest.mark.parametrize("declared", ["tables", "tables\njson"])
def test_a_package_with_no_list_of_files_fails_if_none_of_its_modules_is_left(site, declared):
    add_package(site, "tables", "1.0")
    (site / "tables-1.0.dist-info/RECORD").unlink()
    (site / "tables-1.0.dist-info/top_level.txt").write_text(declared)

    assert ("tables-1.0 has lost all of its modules" in run_health(site)[0]) == (declared == "tables")


@pytest.mark.parametrize("holder", [None, "ray"])
def test_packages_that_lie_a_folder_too_deep_fail_unless_a_package_holds_them(site, holder):
    add_package(site, "other", "1.0", "")
    inner = site / "hashids"
    inner.mkdir()
    add_package(inner, "hashids", "1.0", "")
    if holder:
        add_files(site, holder, {"hashids/own.py": ""})

    assert (f"{inner} holds hashids" in run_health(site)[0]) == (holder is None)


def test_a_package_whose_folders_were_emptied_into_the_site_fails(site):
    (site / "METADATA").write_text("Metadata-Version: 2.1\nName: uritools\nVersion: 7.0\n")

    assert f"the files of uritools lie loose in {site}" in run_health(site)[0]

    add_package(site, "uritools", "7.0", "")
    assert run_health(site)[0] == GOT_TO_THE_FRAMEWORK


@pytest.mark.parametrize(("version", "is_first", "is_lost"), [(4, True, True), (7, True, False), (4, False, False)])
def test_a_copy_that_differs_and_comes_first_is_a_loss_for_compare(site, tmp_path, version, is_first, is_lost):
    add_files(site, "uris", {"uris/__init__.py": "VERSION = 7", "uris/core.py": ""})
    (tmp_path / "app/uris").mkdir(parents=True)
    (tmp_path / "app/uris/__init__.py").write_text(f"VERSION = {version}")
    (tmp_path / "app/uris/core.py").touch()
    folders = f"{tmp_path}/app:{site}" if is_first else f"{site}:{tmp_path}/app"

    failure, warnings = run_health(site, PYTHONPATH=f"{ROOT}:{folders}")

    assert (failure, len(warnings)) == (GOT_TO_THE_FRAMEWORK, is_lost)
    lost = json.loads(site.with_name("deleted.json").read_text())
    assert lost == ({"uris": ["uris/__init__.py"]} if is_lost else {})


@pytest.mark.parametrize(
    ("code", "is_fault"),
    [
        ("def encode():\n    from . import table", True),
        ("def encode(kind):\n    if kind:\n        from tex.table import ROWS", True),
        ("def encode():\n    import tex.table", True),
        ("def encode():\n    try:\n        from . import table\n    except ImportError:\n        pass", False),
        ("if False:\n    from . import table", False),
        ("def encode(table):\n    from os import path", False),
    ],
)
def test_a_deleted_module_that_a_function_imports_fails(site, code, is_fault):
    add_files(site, "tex", {"tex/__init__.py": code, "tex/table.py": "ROWS = 1"})
    (site / "tex/table.py").unlink()

    assert ("has lost tex/table.py, which its tex/__init__.py imports" in run_health(site)[0]) == is_fault


@pytest.mark.parametrize(
    ("folder", "others", "command", "is_unused"),
    [
        ("home/app/deps", {}, "python /app/a.py", True),
        ("opt/deps", {"app/Dockerfile": "ENV PYTHONPATH=/opt/deps", "opt/deps/requirements.txt": ""}, "", True),
        ("opt/deps", {"app/run": "PYTHONPATH=/opt/other python a.py  # with its deps"}, "", True),
        ("opt/deps", {}, "sh -c PYTHONPATH=/opt/deps python a.py", False),
        ("opt/deps", {"usr/local/bin/tool": "DEPS=/opt/deps\nPYTHONPATH=$DEPS python -m sniff"}, "", False),
        ("app/deps", {"app/a.py": "sys.path.insert(0, str(HERE / 'deps'))"}, "", False),
        ("var/task", {"var/task/handler.py": ""}, "", False),
        ("opt/tool", {"opt/tool/tool": "a program that brings its own Python"}, "", False),
        ("opt/env/deps", {"opt/env/pyvenv.cfg": ""}, "", False),
        ("a/b/c/d/deps", {}, "", False),
        ("opt/deps", {"etc/environment": "PYTHONPATH=/opt/deps"}, "bash -l", True),
        ("opt/deps", {"app/compose.yaml": "- PYTHONPATH=/opt/deps", "app/.env": "PYTHONPATH=/opt/deps"}, "", True),
        ("opt/deps", {"root/.bashrc": "export PYTHONPATH=/opt/deps"}, "python app.py", True),
        ("opt/deps", {"etc/profile.d/deps.sh": "export PYTHONPATH=/opt/deps"}, "/bin/sh -c python app.py", True),
        ("opt/deps", {"etc/profile.d/deps.sh": "export PYTHONPATH=/opt/deps"}, "bash -lc python app.py", False),
        ("opt/deps", {"root/.bashrc": "export PYTHONPATH=/opt/deps"}, "/bin/bash", False),
        ("opt/deps", {"opt/env.sh": "#!/bin/sh\nexport PYTHONPATH=/opt/deps\n\nA=1 # b"}, "python app.py", True),
        ("opt/deps", {"opt/env.sh": "export PYTHONPATH=/opt/deps", "bin/tool": ". /opt/env.sh; python"}, "", False),
        ("opt/deps", {"app/.env": "PYTHONPATH=/opt/deps"}, "sh -c set -a; . .env; python app.py", False),
        ("opt/deps", {"start": '#!/bin/sh\nPYTHONPATH=/opt/deps\nexec "$@"'}, "/start", True),
        ("opt/deps", {"start": "#!/bin/sh\nPYTHONPATH=/opt/deps\nexport PYTHONPATH\npython"}, "/start", False),
        ("opt/deps", {"start": "#!/bin/sh\nPYTHONPATH=/opt/deps \\\n  python"}, "/start", False),
        ("opt/deps", {"start": 'export PYTHONPATH=/opt/deps\nexec su - app -c "$*"'}, "/start", True),
        ("opt/deps", {"start": 'export PYTHONPATH=/opt/deps\nexec su app -c "$*"'}, "/start", False),
        ("opt/deps", {"start": 'exec su app -l \\\n -c "PYTHONPATH=/opt/deps $*"'}, "/start", False),
        ("opt/deps", {"run": "PYTHONPATH=$(cat /env/libs) python a.py", "env/libs": "/opt/deps\n"}, "/run", False),
        ("opt/deps", {"app/uwsgi.ini": "[uwsgi]\npythonpath=/opt/deps"}, "", False),
        ("opt/deps", {"root/.bashrc": "export PYTHONPATH=/opt/deps", "run.sh": ". ~/.bashrc"}, "/run.sh", False),
    ],
)
def test_a_folder_of_packages_is_unused_if_nothing_names_it(tmp_path, monkeypatch, folder, others, command, is_unused):
    (tmp_path / folder).mkdir(parents=True)
    add_package(tmp_path / folder, "sniff", "1.0", "")
    (tmp_path / folder / "sniff-1.0.dist-info/RECORD").write_text(
        "\n".join(path.name for path in (tmp_path / folder).iterdir())
    )
    for name, text in others.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    assert target_folders.unused_below(tmp_path, command) == ([tmp_path / folder] if is_unused else [])
    monkeypatch.syspath_prepend(tmp_path / folder)
    assert target_folders.unused_below(tmp_path, command) == []


@pytest.mark.parametrize(("folder", "is_fault"), [("deps/", True), ("", False)])
def test_zipped_packages_have_to_lie_at_the_top_of_their_archive(site, tmp_path, folder, is_fault):
    with zipfile.ZipFile(tmp_path / "deps.zip", "w") as archive:
        archive.writestr(f"{folder}sniff.py", "")
        archive.writestr(f"{folder}sniff-1.0.dist-info/METADATA", "Name: sniff")

    faults = run_health(site, PYTHONPATH=f"{ROOT}:{site}:{tmp_path}/deps.zip")[0]

    assert ("deps.zip holds sniff in deps, and not at its top" in faults) == is_fault


def test_a_package_with_no_metadata_has_no_plugins(site):
    folder = site.with_name("site-packages") / "migrate"
    folder.mkdir(parents=True)
    (folder / "__init__.py").write_text("def backends(): return entry_points(group='migrate')")

    [warning] = run_health(site, PYTHONPATH=f"{ROOT}:{site}:{folder.parent}")[1]

    assert warning.startswith("migrate has no metadata")


def test_a_package_with_no_metadata_needs_what_its_core_imports(site):
    (site / "schema").mkdir()
    (site / "schema/__init__.py").touch()
    (site / "schema/core.py").write_text("import ruamel")

    assert "`import schema.core` fails: ModuleNotFoundError" in run_health(site)[0]


@pytest.mark.parametrize(("wanted", "fails"), [("bracex bracex json", True), ("redis boto json", False)])
def test_a_package_with_no_metadata_needs_what_most_of_its_modules_import(site, wanted, fails):
    folder = site.with_name("site-packages") / "matcher"
    folder.mkdir(parents=True)
    (folder / "__init__.py").touch()
    for number, module in enumerate(wanted.split()):
        (folder / f"part{number}.py").write_text(f"import absent_{module}" if module != "json" else "")

    failure, _ = run_health(site, PYTHONPATH=f"{ROOT}:{site}:{folder.parent}")

    assert ("`import matcher.part0` fails: ModuleNotFoundError" in failure) == fails


@pytest.mark.parametrize(("installer", "lost"), [("pip", {"words": ["RECORD"]}), ("conda", {})])
def test_a_deleted_list_of_files_is_a_loss_for_compare(site, installer, lost):
    add_package(site, "words", "1.0", "")
    (site / "words-1.0.dist-info/RECORD").unlink()
    (site / "words-1.0.dist-info/INSTALLER").write_text(f"{installer}\n")

    assert run_health(site) == (GOT_TO_THE_FRAMEWORK, [])
    assert json.loads(site.with_name("deleted.json").read_text()) == lost


def test_a_file_that_conda_never_installed_is_no_loss(site, tmp_path):
    packages = tmp_path / "conda/lib/python3.11/site-packages"
    add_files(packages, "maps", dict.fromkeys(["maps/__init__.py", "maps/kept.db", "maps/left_out.db"], ""))
    (packages / "maps-1.0.dist-info/INSTALLER").write_text("conda")
    installed = [f"lib/python3.11/site-packages/maps/{name}" for name in ("__init__.py", "kept.db")]
    (tmp_path / "conda/conda-meta").mkdir()
    (tmp_path / "conda/conda-meta/maps.json").write_text(json.dumps({"files": installed}))
    for path in packages.glob("maps/*.db"):
        path.unlink()

    assert run_health(site, PYTHONPATH=f"{ROOT}:{site}:{packages}")[1] == ["maps 1.0 has lost maps/kept.db."]


def test_a_folder_of_packages_that_may_be_entered_and_not_read_fails(site, tmp_path):
    deps = tmp_path / "deps"
    deps.mkdir(0o111)
    variables = {"PYTHONPATH": f"{ROOT}:{site}:{deps}", "DLMATRIX_JOB_ROOTS_PACKAGES": f"{deps}/a-1.dist-info"}

    assert f"may not read {deps}, so Python finds no package" in run_health(site, *AS_ANYONE, **variables)[0]


@pytest.mark.parametrize("closed", ["home", "home/deps"])
@pytest.mark.parametrize("is_in_a_pth_file", [True, False])
def test_a_closed_folder_fails_if_it_is_known_to_hold_packages(site, tmp_path, closed, is_in_a_pth_file):
    deps, packages = tmp_path / "home/deps", tmp_path / "site-packages"
    deps.mkdir(parents=True)
    packages.mkdir()
    (tmp_path / closed).chmod(0)
    variables = {"PYTHONPATH": f"{ROOT}:{site}:{deps}", "DLMATRIX_JOB_ROOTS_PACKAGES": f"{deps}/a-1.dist-info"}
    if is_in_a_pth_file:
        (packages / "deps.pth").write_text(f"# ours\n{deps}\n")
        variables = {"PYTHONPATH": f"{ROOT}:{site}:{packages}"}

    assert f"may not enter {tmp_path / closed}." in run_health(site, *AS_ANYONE, **variables)[0]


@pytest.mark.parametrize("home", ["~", "$HOME"])
def test_packages_behind_a_home_that_nothing_expands_fail(tmp_path, monkeypatch, home):
    (tmp_path / ".cache/deps").mkdir(parents=True)
    add_package(tmp_path / ".cache/deps", "sniff", "1.0", "")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", f"{home}/.cache/deps")

    assert any(f"{tmp_path}/.cache/deps holds sniff" in str(finding) for finding in misplaced._off_pythons_path({}))


@pytest.mark.parametrize("sees_the_system", [True, False])
def test_only_an_environment_that_hides_the_systems_packages_is_isolated(tmp_path, sees_the_system):
    venv.create(tmp_path, symlinks=True, system_site_packages=sees_the_system)
    code = "from container_tests.any_framework import misplaced; print(misplaced._is_isolated())"

    assert subprocess.check_output([tmp_path / "bin/python", "-c", code], cwd=ROOT).strip() == b"%r" % (
        not sees_the_system
    )


@pytest.mark.parametrize(
    ("working", "path", "is_unused"), [("app", "vendor", False), ("app/vendor", "", False), ("app/src", "vendor", True)]
)
def test_a_folder_of_packages_may_be_found_from_the_workdir(tmp_path, monkeypatch, working, path, is_unused):
    (tmp_path / "app/vendor").mkdir(parents=True)
    add_files(tmp_path / "app/vendor", "sniff", {"sniff/__init__.py": ""})
    monkeypatch.setenv("DLMATRIX_JOB_IMAGE_WORKDIR", str(tmp_path / working))
    monkeypatch.setenv("PYTHONPATH", path)

    assert bool(target_folders.unused_below(tmp_path, "")) == is_unused


@pytest.mark.parametrize(("working", "path"), [("app", "vendor"), ("app/vendor", "")])
def test_packages_that_are_found_from_the_workdir_are_examined(site, tmp_path, working, path):
    (tmp_path / "app/vendor").mkdir(parents=True)
    add_package(tmp_path / "app/vendor", "sniff", "1.0", "import absent", requires=["absent"])
    variables = {"PYTHONPATH": f"{ROOT}:{site}:{path}", "DLMATRIX_JOB_IMAGE_WORKDIR": str(tmp_path / working)}

    assert "`import sniff` fails" in run_health(site, **variables)[0]


@pytest.mark.parametrize(("commands", "is_fault"), [("", True), ("../bin/sniff,,", False)])
def test_the_loss_of_entry_points_fails_unless_they_may_be_only_commands(site, commands, is_fault):
    add_files(site, "sniff", {"sniff/__init__.py": ""})
    (record,) = site.glob("sniff-*/RECORD")
    record.write_text(f"{record.read_text()}{record.parent.name}/entry_points.txt,,\n{commands}")

    failure, warnings = run_health(site)

    assert "entry_points.txt" in (failure if is_fault else warnings[0])
    assert (failure != GOT_TO_THE_FRAMEWORK) == is_fault


@pytest.mark.parametrize(
    ("deleted", "line", "is_fault"),
    [
        ("words.txt", "open(HERE / 'words.txt')", True),
        ("words.txt", "open(f'{HERE}/words.txt')", True),
        ("words.txt", "open('stopwords.txt')", False),
        ("words.txt", "'Reads words.txt'", False),
        ("words.txt", "try: open('words.txt')\n    except OSError: pass", False),
        ("words.txt", "try: open('words.txt')\n    except OSError: raise ValueError", True),
        ("data", "files('data')", True),
        ("data", "files('tex.data')", True),
        ("data/*.json", "open(f'{language}.json')", True),
        ("data/*", "HERE / 'data'", True),
        ("data/*.json", "HERE / 'data'", False),
        ("data/de.json", "open(f'{language}.json')", False),
        ("pdf.py", "READERS = ['pdf = tex.pdf:Reader']", True),
        ("pdf.py", "FORMATS = ['pdf']", False),
        ("data/s3", "client('s3')", False),
        ("cs", "LANGUAGES = ['cs', 'en']", False),
        ("locale", "translation('tex', HERE / 'locale')", False),
    ],
)
def test_deleted_data_fails_if_the_code_names_it(site, deleted, line, is_fault):
    data = ["pdf.py", "words.txt", "other.txt", "data/de.json", "data/en.json", "data/s3/api.gz", "locale/de/tex.mo"]
    data += ["cs/names.dat", "en/names.dat"]
    add_files(site, "tex", {"tex/__init__.py": f"def load():\n    {line}", **{f"tex/{name}": "" for name in data}})
    subprocess.run(f"rm -r {deleted}", shell=True, cwd=site / "tex", check=True)

    assert ("which tex/__init__.py uses" in run_health(site)[0]) == is_fault


@pytest.mark.parametrize(
    ("code", "is_fault"), [("RUN = 'bin/helper'", True), ("RUN = 'helper'  # after a chmod", False), ("", False)]
)
def test_a_program_that_cannot_start_fails_if_its_package_runs_it(site, code, is_fault):
    add_files(site, "tool", {"tool/__init__.py": code, "tool/bin/helper": NATIVE})

    assert ("which its tool/__init__.py uses, cannot start: it is not exec" in run_health(site)[0]) == is_fault


@pytest.mark.parametrize(("named", "is_unused"), [("opt/dpes", True), ("workspace/some/other/folder/of/theirs", False)])
def test_a_folder_that_also_holds_a_program_is_unused_if_pythonpath_misspells_it(
    tmp_path, monkeypatch, named, is_unused
):
    (tmp_path / "opt/deps").mkdir(parents=True)
    add_files(tmp_path / "opt/deps", "sniff", {"sniff/__init__.py": ""})
    (tmp_path / "opt/deps/helper.py").touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / named) if is_unused else f"/{named}")

    assert bool(target_folders.unused_below(tmp_path, "")) == is_unused


@pytest.mark.parametrize(("command", "is_fault"), [("python app.py", True), ("gosu app python app.py", False)])
def test_another_users_packages_are_stranded_unless_root_changes_to_that_user(tmp_path, monkeypatch, command, is_fault):
    (tmp_path / ".local/lib/python3.5/site-packages").mkdir(parents=True)
    add_package(tmp_path / ".local/lib/python3.5/site-packages", "sniff", "1.0", "")
    monkeypatch.setattr(pwd, "getpwall", lambda: [pwd.struct_passwd(("app", "x", 1000, 100, "", str(tmp_path), ""))])
    monkeypatch.setattr(os, "getuid", lambda: 0)
    monkeypatch.setattr(target_folders, "_walk", lambda top: ([], []))
    monkeypatch.setenv("DLMATRIX_JOB_IMAGE_COMMAND", command)

    assert any("holds sniff" in str(finding) for finding in misplaced._off_pythons_path({})) == is_fault


def test_a_prefix_that_was_copied_into_another_is_stranded(tmp_path, monkeypatch):
    inner = tmp_path / "lib/python3.5/site-packages/lib/python3.5/site-packages"
    inner.mkdir(parents=True)
    add_package(inner, "sniff", "1.0", "")
    monkeypatch.setenv("PYTHONUSERBASE", str(tmp_path))

    assert any(f"{inner} holds sniff" in str(finding) for finding in misplaced._off_pythons_path({}))


@pytest.mark.skipif(sys.version_info < (3, 11), reason="an older Python has no PYTHONSAFEPATH")
@pytest.mark.parametrize("is_safe", ["", "1"])
def test_a_safe_path_strands_the_packages_in_the_workdir(tmp_path, is_safe):
    add_package(tmp_path, "sniff", "1.0", "")
    code = "from container_tests.any_framework import misplaced, installed, target_folders as folders; import sys\n"
    code += "sys.path += map(str, folders.found_from_the_workdir())\n"
    code += "print(*misplaced._off_pythons_path(installed.packages()))"
    variables = {"PYTHONPATH": str(ROOT), "PYTHONSAFEPATH": is_safe, "DLMATRIX_JOB_IMAGE_WORKDIR": str(tmp_path)}

    said = subprocess.check_output([sys.executable, "-c", code], env=variables, text=True)

    assert (f"{tmp_path} holds sniff" in said) == bool(is_safe)


def test_a_semicolon_in_pythonpath_is_named(tmp_path, monkeypatch):
    add_package(tmp_path, "sniff", "1.0", "")
    monkeypatch.setenv("PYTHONPATH", f"/app;{tmp_path}")

    assert any("PYTHONPATH has a `;` beside it" in str(finding) for finding in misplaced._off_pythons_path({}))


def zipped(contents):
    with io.BytesIO() as file:
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("weights", contents)
        return file.getvalue()


@pytest.mark.parametrize("pack", [gzip.compress, lzma.compress, bz2.compress, zipped])
@pytest.mark.parametrize("is_damaged", [True, False])
def test_compressed_data_that_has_shrunk_fails_if_it_no_longer_unpacks(site, pack, is_damaged):
    whole = pack(random.Random(0).randbytes(2000))
    left = whole[:900] + whole[901:] if is_damaged else pack(b"a smaller model")
    add_files(site, "guess", {"guess/__init__.py": "MODEL = 'model.bin'", "guess/model.bin": left})
    (site / "guess-1.0.dist-info/RECORD").write_text(f"guess/__init__.py,,\nguess/model.bin,,{len(whole)}\n")

    last_line, warnings = run_health(site)

    assert ("guess 1.0 has lost guess/model.bin" in last_line) == is_damaged
    assert len(warnings) != is_damaged


@pytest.mark.parametrize(("lost", "is_fault"), [("rules.json", True), ("notes.csv", False)])
def test_bytecode_alone_still_names_the_data_that_it_needs(site, lost, is_fault):
    code = "class Rules:\n    def load(self, names=('rules.json',)): return open(names[0])"
    add_files(site, "names", {"names/__init__.py": code, "names/rules.json": "{}", "names/notes.csv": "a"})
    py_compile.compile(site / "names/__init__.py", site / "names/__init__.pyc")
    for file in ("__init__.py", lost):
        (site / "names" / file).unlink()

    last_line, warnings = run_health(site)

    assert (f"has lost names/{lost}, which names/__init__.py uses" in last_line) == is_fault
    assert len(warnings) != is_fault


def test_lost_data_with_a_modules_name_is_not_taken_for_that_module(site):
    add_files(site, "maker", {"maker/__init__.py": "from . import table", "maker/table.py": "", "maker/table": "a"})
    (site / "maker/table").unlink()

    assert run_health(site) == (GOT_TO_THE_FRAMEWORK, ["maker 1.0 has lost maker/table."])


@pytest.mark.parametrize(("name", "is_fault"), [("libnose.so.0", True), ("libm.so.6", False)])
def test_a_package_needs_the_only_library_that_it_names_unless_the_system_has_it(site, name, is_fault):
    add_files(site, "sniff", {"sniff/__init__.py": f"def load(): return '{name}'", f"sniff/{name}": library()})
    (site / "sniff" / name).unlink()

    last_line, warnings = run_health(site)

    assert (f"has lost sniff/{name}, which sniff/__init__.py uses" in last_line) == is_fault
    assert len(warnings) != is_fault


@pytest.mark.parametrize(("inner", "is_fault"), [("words.xml", True), ("words.py", False)])
def test_a_lost_folder_of_data_counts_as_that_even_with_an_init_file(site, inner, is_fault):
    files = {"__init__.py": "FOLDER = 'resources'", "resources/__init__.py": "", f"resources/{inner}": "a"}
    add_files(site, "words", {f"words/{name}": text for name, text in {**files, "other/__init__.py": ""}.items()})
    shutil.rmtree(site / "words/resources")

    last_line, warnings = run_health(site)

    assert ("has lost words/resources, which words/__init__.py uses" in last_line) == is_fault
    assert len(warnings) != is_fault
