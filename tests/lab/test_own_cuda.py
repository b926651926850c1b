"""A cell's own wheels, on a host that has another CUDA."""

import hashlib
import json
import os
import subprocess
import sys
import zipfile

import pytest

from tests.lab import cuda
from tests.lab.test_own_hardware import add_server
from tests.lab.test_wheels import serving
from tests.libraries.toys import Wheelhouse
from tests.project import Project

GPU_CELL = "toy-1.0-gpu-single"
NAMES = ["libcudnn_graph.so.9", "libcudnn_engines.so.9", "libfabric.so.1", "libnccl-net.so", "libmpi.so.40"]
TELL = f"""
    import ctypes, json, nvidia
    ctypes.CDLL("libcuda.so.1")
    owner_of = ctypes.CDLL(list(nvidia.__path__)[0] + "/cudnn/lib/libcudnn.so.9").owner_of
    owner_of.restype = ctypes.c_char_p
    print(json.dumps([owner_of(name.encode()).decode() for name in {NAMES}]))
"""


def wheels_for_cuda_13(project):
    wheelhouse = Wheelhouse(project)
    cuda.add_cuda_wheel(wheelhouse.folder, "13.2.51")
    project.images = ['Image("toy", "1.0.0", "gpu", wheels=["toy==1.0.0", "nvidia-cuda-runtime"])']
    return wheelhouse


def publish_metadata(folder):
    """As the usual index does, so that uv resolves without the wheel."""
    [wheel] = folder.glob("*.whl")
    [metadata] = (part / "METADATA" for part in zipfile.Path(wheel).iterdir() if part.name.endswith(".dist-info"))
    wheel.with_suffix(".whl.metadata").write_bytes(metadata.read_bytes())
    link = f"{wheel.name}#sha256={hashlib.sha256(wheel.read_bytes()).hexdigest()}"
    (folder / "index.html").write_text(f'<a href="{link}" data-core-metadata="true">{wheel.name}</a>')


def test_the_wheels_use_their_own_cuda_and_the_hosts_driver_efa_and_mpi(lab, project):
    server = add_server(lab, "box")
    project.check("usual", TELL, ".py")
    project.check("declared", TELL, ".py", env={"LD_LIBRARY_PATH": cuda.SYSTEM_FOLDER})
    wheels = wheels_for_cuda_13(project).folder
    with serving(lab, wheels) as index:
        publish_metadata(wheels / "nvidia-cuda-runtime")
        cuda.set_up_like_the_deep_learning_ami(server, "12.9")
        project.run("--host", "box", *index, cell=GPU_CELL)
        assert set(project.statuses().values()) == {"error"}
        assert "need CUDA 13.2, and the driver offers only 12.9. Update the driver" in project.result()["reason"]
        assert server.run("find /home -name 'libcudnn*'") == ""

        cuda.set_up_like_the_deep_learning_ami(server, "13.0")
        run = project.run("--host", "box", *index, cell=GPU_CELL)

    assert run.returncode == 0, run.stdout
    assert json.loads(project.log("usual").read_text()) == ["wheel", "absent", "host", "host", "host"]
    assert json.loads(project.log("declared").read_text()) == ["host"] * len(NAMES)


@pytest.mark.slow
def test_an_environment_that_was_installed_elsewhere_is_held_to_the_driver_too(tmp_path):
    """As on Slurm, whose login node installs. The user's own environment keeps the user's library path."""
    project = Project(tmp_path / "project")
    wheelhouse = wheels_for_cuda_13(project)
    project.check("tell", TELL, ".py")
    python = tmp_path / "venv/bin/python"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    install = ["pip", "install", "--no-cache", "--python", python, "--no-index", "--find-links", wheelhouse.folder]
    subprocess.run([sys.executable, "-m", "uv", *install, "toy==1.0.0", "nvidia-cuda-runtime"], check=True)
    host = project.write("host/nvidia-smi", cuda.NVIDIA_SMI).parent
    (host / "nvidia-smi").chmod(0o755)
    (host / "libcudnn_graph.so.9").write_bytes(cuda.library("host"))

    def status_with(driver):
        (host / "libcuda.so.1").write_bytes(cuda.driver(driver))
        variables = {"PATH": f"{host}:{os.environ['PATH']}", "LD_LIBRARY_PATH": host}
        project.dlmatrix(GPU_CELL, "--python", python, env=variables)
        return project.statuses()["tell"]

    assert status_with("12.4") == "error"
    assert "need CUDA 13.2, and the driver offers only 12.4" in project.result()["reason"]
    assert status_with("13.0") == "passed"
    assert json.loads(project.log("tell").read_text())[0] == "host"
