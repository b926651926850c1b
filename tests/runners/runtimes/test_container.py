"""The flags for hardware that no test here can reach."""

import shlex

import pytest

from dlmatrix.matrix.planning.hardware import Hardware
from dlmatrix.runners.hosts.detached import DetachedProcess
from dlmatrix.runners.hosts.inventory import Machine
from dlmatrix.runners.hosts.local import LocalHost
from dlmatrix.runners.hosts.workspace import Workspace
from dlmatrix.runners.images.engine import Engine, StoredImage
from dlmatrix.runners.runtimes.base import Command
from dlmatrix.runners.runtimes.container import Container


@pytest.mark.parametrize(
    ("program", "processor", "flags"),
    [
        ("docker", "gpu", ["--gpus", '"device=2,3"', "--cap-add=sys_nice"]),
        ("podman", "gpu", ["--device=nvidia.com/gpu=2", "--device=nvidia.com/gpu=3"]),
        ("docker", "neuronx", ["--device=/dev/neuron2", "--device=/dev/neuron3"]),
        ("docker", "hpu", ["--runtime=habana", "--cap-add=sys_nice", "--ipc=host", "--env=HABANA_VISIBLE_DEVICES=all"]),
    ],
)
def test_a_container_gets_its_own_devices(program, processor, flags):
    host = LocalHost()
    workspace, machine = Workspace(host, "/tmp"), Machine(host, Hardware(4, 4, "x86_64"))
    container = Container(workspace, machine, Engine(host, program), "toy:1", StoredImage("id", "digest"), "run")
    command = Command("launch.sh", processor=processor, devices=["2", "3"])

    words = shlex.split(container.scripts(DetachedProcess(workspace), command).run)
    assert {"--init", "--entrypoint=sh", "--shm-size=2048m", *flags} <= set(words)
