"""The parts of GPU checks that need no device, called on a CPU: the real cuDNN and NCCL, and NCCL's log."""

import json
import subprocess
import sys

import pytest
from platformdirs import user_cache_path

from tests.frameworks import stacks
from tests.frameworks.product import ROOT, environment
from tests.frameworks.stacks import Stack, stack
from tests.project import Project

pytestmark = pytest.mark.frameworks

BUILT_FOR_CUDA = Stack.of("pytorch-2.0-cpu-single")  # with cuDNN 8.5.0 and NCCL 2.14.3
LIBRARIES = "from container_tests.pytorch.support.cuda_libraries import *; check_cudnn(); check_nccl()"
TRANSPORT = "from container_tests.pytorch.bandwidth import check_transport; check_transport()"


def call(code, on, folder, **more):
    job = {"FRAMEWORK": "pytorch", "VERSION": "2.0", "PROCESSOR": "gpu", "BACKEND": "nccl", "OUTPUT": str(folder)}
    variables = environment(**{f"DLMATRIX_JOB_{name}": value for name, value in job.items()}, **more)
    return subprocess.run([on.python(), "-c", code], cwd=ROOT, env=variables, capture_output=True, text=True)


def test_the_libraries_that_torch_brings_pass(tmp_path):
    done = call(LIBRARIES, BUILT_FOR_CUDA, tmp_path)

    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "metrics.json").read_text()) == {"cudnn_loaded": "8.5.0", "nccl_loaded": "2.14.3"}
    assert "WARNING" not in done.stdout


@pytest.mark.parametrize(
    ("wheel", "library", "code", "saying"),
    [
        ("nvidia-nccl-cu11==2.19.3", "libnccl.so.2", 0, "NCCL 2.14.3, but has loaded 2.19.3, which should be"),
        ("nvidia-cudnn-cu116==8.4.0.27", "libcudnn.so.8", 1, "cuDNN 8.5.0, but has loaded 8.4.0. Install"),
    ],
)
def test_a_newer_library_is_a_warning_and_an_older_one_fails(tmp_path, wheel, library, code, saying):
    [other] = stack(">=3.10", wheel).python().parents[1].rglob(library)
    done = call(LIBRARIES, BUILT_FOR_CUDA, tmp_path, LD_PRELOAD=str(other))

    assert done.returncode == code, done.stderr
    assert saying in done.stdout + done.stderr


@pytest.mark.parametrize(("link", "efa", "code"), [("Socket", "4", 1), ("Socket", "", 0), ("Libfabric", "4", 0)])
def test_sockets_fail_bandwidth_only_where_there_is_efa(tmp_path, link, efa, code):
    lines = ["NET/OFI Selected provider is efa", f"Channel 00/0 : 0[0] -> 1[0] [send] via NET/{link}/0"]
    (tmp_path / "nccl-0.log").write_text("".join(f"host:1:2 [0] NCCL INFO {line}\n" for line in lines))
    done = call(TRANSPORT, stacks.TORCH, tmp_path, DLMATRIX_JOB_EFA=efa)

    assert done.returncode == code, done.stderr
    assert f"transport: NET/{link}" in done.stdout
    assert ("these hosts have EFA, but NCCL used NET/Socket" in done.stderr) == bool(code)


def test_tf32_is_off_before_cuda_starts_whatever_the_image_sets(tmp_path):
    code = """
import os, torch
from container_tests.pytorch.support import devices
torch.cuda.is_available = lambda: print(os.environ["NVIDIA_TF32_OVERRIDE"])
devices.acquire()
"""
    assert call(code, BUILT_FOR_CUDA, tmp_path, NVIDIA_TF32_OVERRIDE="1").stdout == "0\n"


def test_flash_attn_4_is_left_out_with_a_warning_and_a_broken_flash_attn_fails(tmp_path):
    install = [sys.executable, "-m", "uv", "pip", "install", "--no-deps", "--python", sys.executable]
    subprocess.run([*install, "--target", tmp_path / "site", "flash-attn-4==4.0.0b43"], check=True)
    code = "from container_tests.pytorch.attention import *; check_flash_attention(torch.device('cpu'))"
    done = call(code, stacks.TORCH, tmp_path, PYTHONPATH=str(tmp_path / "site"))
    assert done.returncode == 0, done.stderr
    assert "flash-attn was not tested" in (tmp_path / "warnings.txt").read_text()

    (tmp_path / "site/flash_attn/__init__.py").write_text("raise ImportError('undefined symbol: _ZN3c105Error')")
    done = call(code, stacks.TORCH, tmp_path, PYTHONPATH=str(tmp_path / "site"))
    assert (done.returncode, "flash-attn does not load beside torch" in done.stderr) == (1, True)


# All that DeepSpeed's import asks of a GPU.
BESIDE_A_GPU = """
import types, torch
torch.cuda.is_available = lambda: True
torch.cuda.get_device_properties = lambda device: types.SimpleNamespace(major=7, minor=5)
torch.cuda.get_device_capability = lambda device=None: (7, 5)
import container_tests.pytorch.deepspeed_training
"""


@pytest.mark.parametrize(
    ("own_wheels", "code", "saying"),
    [("", 1, "deepspeed does not import without nvcc"), ("yes", 0, "WARNING: This host has no nvcc")],
)
def test_a_missing_nvcc_is_an_images_fault_and_not_that_of_wheels(tmp_path, own_wheels, code, saying):
    variables = {"DS_ACCELERATOR": "cuda", "TRITON_CACHE_DIR": str(tmp_path), "DLMATRIX_JOB_OWN_CUDA": own_wheels}
    done = call(BESIDE_A_GPU, stacks.WITH_TRANSFORMERS, tmp_path, **variables)

    assert (done.returncode, saying in done.stdout + done.stderr) == (code, True), done.stderr


# cuDNN opens each of its parts at the first call that needs it.
COUNT_CUDNNS = """
    import ctypes, re, torch
    ctypes.CDLL("libcudnn.so.9").cudnnOpsVersionCheck()
    print(len(set(re.findall(r"(/.*)/libcudnn", open("/proc/self/maps").read()))))
"""


def test_real_torch_loads_its_own_cudnn_on_a_host_that_has_another(tmp_path):
    [other] = stack(">=3.10", "nvidia-cudnn-cu13==9.13.0.50").python().parents[1].rglob("libcudnn.so.9")
    project = Project(tmp_path / "project")
    project.images = ['Image("toy", "1.0.0", "cpu", wheels="torch==2.14.1")']
    project.check("usual", COUNT_CUDNNS, ".py", env={"PYTHONWARNINGS": "ignore"})
    project.check(
        "declared", COUNT_CUDNNS, ".py", env={"PYTHONWARNINGS": "ignore", "LD_LIBRARY_PATH": str(other.parent)}
    )
    # With a source of packages named, a cpu cell does not take PyTorch's build without CUDA.
    run = project.dlmatrix(
        "toy-1.0-cpu-single",
        env=environment(
            LD_LIBRARY_PATH=str(other.parent), UV_FIND_LINKS=str(tmp_path), XDG_CACHE_HOME=str(user_cache_path())
        ),
    )

    assert run.returncode == 0, run.stdout
    assert [project.log(name).read_text() for name in ("usual", "declared")] == ["1\n", "2\n"]
