"""The GPU checks on a real GPU: nox -s gpu -- --gpu-python PYTHON

That interpreter has torch and JAX for CUDA, and the packages whose checks are named here. One GPU is enough, as
the two ranks of a distributed check are made to share it. That shows nothing of the links between GPUs.
"""

import os
import shutil
import subprocess
import textwrap
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest

from dlmatrix.matrix.model.cell import Cell
from dlmatrix.matrix.model.image import series_of
from tests.frameworks import test_jax_sabotage, test_pytorch_sabotage
from tests.frameworks.faults import Fault
from tests.frameworks.product import Patch, assert_failed, assert_passed, run_cell
from tests.frameworks.test_tolerances import TEN_TIMES_STRICTER

pytestmark = pytest.mark.gpu

MODULES = {"pytorch": "torch", "jax": "jax"}
ON_ONE_RANK = {
    "pytorch": "health standalone torchvision mnist linear-regression dataloader attention transformers bert-inductor "
    "amp amp-inductor torchaudio opencv",
    "jax": "health standalone mnist opencv",
}
_OVER_EITHER = "collectives ddp ddp-inductor bandwidth uneven-gather collect-states lightning multinode-mnist"
ON_TWO_RANKS = {
    ("pytorch", "nccl"): f"{_OVER_EITHER} multinode-bandwidth fsdp",
    ("pytorch", "gloo"): f"{_OVER_EITHER} multinode-bandwidth ddp-amp",
    ("jax", "nccl"): "collectives data-parallel",
}
CHECKS = [(framework, "single", check) for framework, checks in ON_ONE_RANK.items() for check in checks.split()]
CHECKS += [(*where, check) for where, checks in ON_TWO_RANKS.items() for check in checks.split()]

LISTS_TWO_GPUS = """#!/bin/sh
[ "$1" = -L ] || exec {real} "$@"
{real} -L | sed -n '1 {{ p; s/^GPU 0/GPU 1/p; }}'
"""
# NCCL refuses two ranks on one GPU of one host. So each rank poses as a host, and NCCL joins them by sockets.
SHARE_THE_GPU = """
import os, sys
from container_tests.common import job
job.LOCAL_RANK = 0
os.environ.update(CUDA_VISIBLE_DEVICES="0", LOCAL_RANK="0", LOCAL_WORLD_SIZE="1", GROUP_RANK=str(RANK))
os.environ.update(NCCL_HOSTID=f"host-{RANK}", NCCL_SOCKET_IFNAME="lo")
if "pytorch_lightning" in sys.modules:
    Trainer = sys.modules["pytorch_lightning"].Trainer
    sys.modules["pytorch_lightning"].Trainer = lambda devices, **k: Trainer(devices=1, num_nodes=devices, **k)
"""


@dataclass(frozen=True)
class Machine:
    """This machine's GPU, and the interpreter that can use it."""

    python: str
    folder: Path

    def cell(self, framework, backend):
        code = f"from importlib.metadata import version; print(version('{MODULES[framework]}'))"
        version = subprocess.check_output([self.python, "-c", code], text=True).strip()
        return Cell(framework, series_of(version), "gpu", backend).name

    def run(self, framework, backend, check, patch=None, kind=None):
        # With a cache of its own, a test does not wait for the other tests to give the GPU back.
        variables = {"XDG_CACHE_HOME": str(self.folder / "cache"), "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        if backend != "single":
            variables["PATH"] = os.pathsep.join([str(self._with_two_gpus()), os.environ["PATH"]])
            patch = patch or Patch("pytorch_lightning" if check == "lightning" else MODULES[framework], "")
            patch = Patch(patch.package, SHARE_THE_GPU + textwrap.dedent(patch.code))
            kind = kind or "stand-in"
        cell = self.cell(framework, backend)
        return run_cell(self.folder, cell, "--check", check, python=self.python, patch=patch, env=variables, kind=kind)

    def _with_two_gpus(self):
        program = self.folder / "bin" / "nvidia-smi"
        program.parent.mkdir()
        program.write_text(LISTS_TWO_GPUS.format(real=shutil.which("nvidia-smi")))
        program.chmod(0o755)
        return program.parent


@pytest.fixture
def machine(request, tmp_path):
    python = request.config.getoption("gpu_python")
    assert python, "Give --gpu-python, an interpreter that has torch and JAX for CUDA."
    return Machine(python, tmp_path)


@pytest.mark.parametrize(("framework", "backend", "check"), CHECKS)
def test_a_check_passes(machine, framework, backend, check):
    assert_passed(machine.run(framework, backend, check), check)


@pytest.mark.parametrize(
    ("framework", "backend", "check"),
    [
        ("pytorch", "single", "attention"),
        ("pytorch", "single", "mnist"),
        ("pytorch", "single", "bert-inductor"),
        ("pytorch", "nccl", "ddp"),
        ("pytorch", "nccl", "ddp-inductor"),
        ("pytorch", "nccl", "fsdp"),
        ("jax", "nccl", "data-parallel"),
    ],
)
def test_a_tenth_of_each_tolerance_for_rounding_is_enough(machine, framework, backend, check):
    assert_passed(machine.run(framework, backend, check, Patch(MODULES[framework], TEN_TIMES_STRICTER)), check)


in_torch = partial(Fault, cell="pytorch-2.11-gpu-single", package="torch")
in_jax = partial(Fault, cell="jax-0.11-gpu-single", package="jax")
HIDE_THE_GPU = "import os; os.environ['CUDA_VISIBLE_DEVICES'] = ''"
STAY_ON_THE_CPU = "torch.Tensor.to = torch.nn.Module.to = lambda self, *a, **k: self"
FAULTS_OF_GPUS = [
    in_torch("standalone", "CUDA finds no GPU", HIDE_THE_GPU, "finds no GPU"),
    in_jax("standalone", "CUDA finds no GPU", HIDE_THE_GPU, "JAX finds no gpu"),
    in_torch("standalone", "tensors stay on the CPU", STAY_ON_THE_CPU, "a result is on cpu"),
    in_torch("mnist", "tensors stay on the CPU", STAY_ON_THE_CPU, "a result is on cpu"),
    in_torch("standalone", "cuDNN is off", "torch.backends.cudnn.enabled = False", "torch does not use cuDNN"),
    in_torch(
        "attention",
        "only the half-precision kernel is wrong",
        """
        real = torch.nn.functional.scaled_dot_product_attention
        torch.nn.functional.scaled_dot_product_attention = lambda query, *a, **k: real(query, *a, **k) * (
            1.05 if query.dtype == torch.float16 else 1)
        """,
        "(torch.float16, causal=False): got",
    ),
]


def faults_on_a_gpu():
    """Each fault of a check that runs here, over NCCL where the check can use that."""
    for fault in [*FAULTS_OF_GPUS, *test_pytorch_sabotage.FAULTS, *test_jax_sabotage.FAULTS]:
        cell = Cell.parse(fault.cell)
        backends = [
            backend for framework, backend, check in CHECKS if (framework, check) == (cell.framework, fault.check)
        ]
        if backends and fault.story not in ONLY_ELSEWHERE:
            yield pytest.param(fault, cell.framework, backends[0], id=f"{cell.framework} {fault.check}: {fault.story}")


# These need a machine without a GPU, or a certain version of a package.
ONLY_ELSEWHERE = {"another version", "JAX would fall back from a GPU to the CPU", "its collection drops other ranks"}


@pytest.mark.parametrize(("fault", "framework", "backend"), list(faults_on_a_gpu()))
def test_a_fault_is_caught(machine, fault, framework, backend):
    outcome = machine.run(framework, backend, fault.check, Patch(fault.package, fault.code), kind="sabotaged")

    assert_failed(outcome, fault.check, fault.saying)
