"""A check for a GPU, a NeuronCore or a Gaudi never passes without one.

dlmatrix refuses such a cell here, so the scripts are started by hand, as on a host whose device is dead.
"""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from dlmatrix.matrix.catalog import FRAMEWORKS
from tests.frameworks import stacks
from tests.frameworks.product import HERE, ROOT, environment, run_cell
from tests.frameworks.stacks import Stack

slow = pytest.mark.frameworks

NO_DEVICE = {"health", "entrypoint", "credentials"}
# The scripts that import something of their own before they can look for the device.
OWN_PACKAGE = {"torchvision", "torchaudio", "dgl", "horovod", "horovod-inductor", "transformers", "deepspeed"}
KERAS_HOROVOD = {"horovod", "keras-horovod-fp32", "keras-horovod-amp"}


def scripts(framework, processor, only=None, without=()):
    """One check for each script."""
    by_script = {}
    for check in FRAMEWORKS[framework].checks:
        if check.script.parent.name == "packages":
            continue  # it needs neither the framework nor its device
        chosen = only is None or check.name in only
        if chosen and processor in check.processors and check.name not in {*without, *NO_DEVICE}:
            by_script[check.script] = check.rooted(ROOT / "container_tests")
    return list(by_script.values())


def start_by_hand(check, python, version, processor, folder):
    folder = folder / check.name
    folder.mkdir()
    ranks = check.hosts * check.ranks_on(check.backends[0])
    job = {"FRAMEWORK": check.framework, "VERSION": version, "PROCESSOR": processor, "OUTPUT": str(folder)}
    variables = environment(
        **{f"DLMATRIX_JOB_{name}": value for name, value in job.items()},
        **check.env,
        DLMATRIX_JOB_BACKEND=check.backends[0],
        PYTHONPATH=os.pathsep.join([str(ROOT), str(HERE / "stand_ins")]),
        CUDA_VISIBLE_DEVICES="",
        **dict.fromkeys(["RANK", "LOCAL_RANK", "OMPI_COMM_WORLD_RANK"], "0"),
        **dict.fromkeys(["WORLD_SIZE", "OMPI_COMM_WORLD_SIZE"], str(ranks)),
    )
    command = [python, check.script, *check.args]
    return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, timeout=check.timeout)


def assert_all_refuse(checks, stack, version, processor, saying, folder):
    python = stack.python()
    with ThreadPoolExecutor(2) as pool:
        ends = list(pool.map(lambda check: start_by_hand(check, python, version, processor, folder), checks))

    assert checks
    for check, end in zip(checks, ends, strict=True):
        assert end.returncode != 0, check.name
        assert saying in end.stderr, f"{check.name}: {end.stderr}"


def gpu_refusal(python):
    """Whether the stack's torch is a CUDA build depends on the machine's index."""
    ask = [python, "-c", "import torch; print(torch.version.cuda)"]
    if subprocess.check_output(ask, text=True).strip() == "None":
        return "was built without CUDA"
    return "finds no GPU"


@pytest.mark.lab
@pytest.mark.parametrize(
    ("processor", "saying"),
    [
        ("gpu", None),
        ("hpu", "No module named 'habana_frameworks'"),
        ("neuronx", "No module named 'torch_xla'"),
    ],
)
def test_pytorch_scripts_fail_without_their_device(processor, saying, tmp_path):
    checks = scripts("pytorch", processor, without=OWN_PACKAGE)
    saying = saying or gpu_refusal(stacks.TORCH_AND_FRIENDS.python())

    assert_all_refuse(checks, stacks.TORCH_AND_FRIENDS, "2.13", processor, saying, tmp_path)


@slow
@pytest.mark.parametrize(
    ("framework", "version", "stack", "which"),
    [
        # A CUDA build, which says that NCCL is available.
        (
            "pytorch",
            "2.0",
            Stack.of("pytorch-2.0-cpu-single"),
            {"without": {"horovod", "horovod-inductor", "lightning", "s3-plugin", "transformers", "deepspeed", "fsdp"}},
        ),
        ("pytorch", "2.0", stacks.WITH_HOROVOD, {"only": {"horovod"}}),
        ("tensorflow", "1.15", Stack.of("tensorflow-1.15-gpu-single"), {"only": {"health", "standalone", "mnist"}}),
        (
            "tensorflow",
            "2.12",
            stacks.FULL_TENSORFLOW.plus("tensorflow-addons==0.20.0"),
            {"without": KERAS_HOROVOD},
        ),
        ("tensorflow", "2.12", stacks.WITH_HOROVOD, {"only": KERAS_HOROVOD}),
        ("chainer", "5.0", Stack.of("chainer-5.0-cpu-single"), {"only": {"health", "mnist", "serve"}}),
    ],
)
def test_the_other_scripts_fail_without_a_gpu(framework, version, stack, which, tmp_path):
    assert_all_refuse(scripts(framework, "gpu", **which), stack, version, "gpu", "finds no GPU", tmp_path)


@slow
def test_tensorflow_cpu_in_a_gpu_cell_is_blamed_on_the_build(tmp_path):
    checks, stack = scripts("tensorflow", "gpu", only={"health", "standalone"}), Stack.of("tensorflow-2.21-cpu-single")

    assert_all_refuse(checks, stack, "2.21", "gpu", "was built without CUDA. Install a CUDA build", tmp_path)


@slow
def test_tensorflow_scripts_fail_without_a_gaudi(tmp_path):
    stack, saying = Stack.of("tensorflow-2.12-cpu-single"), "No module named 'habana_frameworks'"

    assert_all_refuse(scripts("tensorflow", "hpu"), stack, "2.12", "hpu", saying, tmp_path)


@pytest.mark.lab
@pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="this machine may have a GPU")
def test_a_gpu_cell_is_an_error_here(tmp_path):
    outcome = run_cell(tmp_path, "pytorch-2.13-gpu-nccl", python=stacks.TORCH.python())

    assert set(outcome.statuses.values()) == {"error"}
    assert outcome.exit_code != 0


@slow
def test_loader_workers_share_memory_under_a_long_tmpdir(tmp_path):
    (long := tmp_path / ("long" * 20)).mkdir()
    outcome = run_cell(tmp_path, "pytorch-2.13-cpu-single", "--check", "dataloader", env={"TMPDIR": str(long)})

    assert outcome.statuses == {"dataloader": "passed"}, outcome.explain()
