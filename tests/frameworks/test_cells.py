"""Sound stacks are green: whole cells from the catalog's own wheels, and device checks moved to the CPU."""

import pytest

from tests.frameworks import stacks
from tests.frameworks.product import Patch, assert_passed, run_cell

slow = pytest.mark.frameworks

TORCH_SINGLE = "health standalone mnist linear-regression dataloader"
TORCH_DOMAINS = "torchvision torchaudio torchdata dgl"
TORCH_GLOO = "collectives ddp uneven-gather collect-states lightning mpi-launch bandwidth multinode-bandwidth"
TF_SINGLE = "health standalone mnist opencv dataservice dataservice-distribute"

CELLS = [
    ("pytorch-2.13-cpu-gloo", f"{TORCH_GLOO} fsdp ddp-inductor multinode-mnist"),
    ("pytorch-2.0-cpu-single", f"{TORCH_SINGLE} {TORCH_DOMAINS} attention bert-inductor"),
    ("pytorch-2.0-cpu-gloo", f"{TORCH_GLOO} ddp-inductor multinode-mnist"),
    ("pytorch-1.13-cpu-single", f"{TORCH_SINGLE} {TORCH_DOMAINS}"),
    ("pytorch-1.13-cpu-gloo", f"{TORCH_GLOO} multinode-mnist"),
    ("tensorflow-2.21-cpu-single", TF_SINGLE),
    ("tensorflow-2.21-cpu-ring", "multiworker"),
    ("tensorflow-2.12-cpu-ring", "multiworker"),
    ("tensorflow-1.15-cpu-single", "health standalone mnist"),
    ("chainer-5.0-cpu-single", "health mnist"),
    ("pytorch-latest-cpu-gloo", f"{TORCH_GLOO} fsdp ddp-inductor multinode-mnist"),
    ("tensorflow-2.22-cpu-single", f"{TF_SINGLE} tensorboard"),
    *((f"jax-{version}-cpu-single", "health standalone mnist") for version in ("0.4", "0.9", "latest")),
    *((f"jax-{version}-cpu-gloo", "collectives data-parallel") for version in ("0.6", "0.9", "latest")),
]


@pytest.mark.lab
def test_the_newest_torch_passes_alone(tmp_path):
    outcome = run_cell(tmp_path, "pytorch-2.13-cpu-single")

    assert_passed(outcome, *TORCH_SINGLE.split(), "attention", "bert-inductor")
    assert outcome.check("mnist")["metrics"]["digits"] == "generated"


@pytest.mark.lab
def test_the_newest_torch_passes_on_two_ranks(tmp_path):
    """Less the minute that compiling for DDP takes, which the whole cell below pays."""
    python = stacks.TORCH_AND_FRIENDS.python()
    outcome = run_cell(tmp_path, "pytorch-2.13-cpu-gloo", "--skip-check", "ddp-inductor", python=python)

    assert_passed(outcome, *TORCH_GLOO.split(), "fsdp", "multinode-mnist")
    assert outcome.check("ddp")["metrics"]["samples_per_second"] > 0


@slow
@pytest.mark.parametrize(("cell", "checks"), CELLS, ids=[cell for cell, _ in CELLS])
def test_a_cell_passes_on_its_own_wheels(cell, checks, tmp_path):
    assert_passed(run_cell(tmp_path, cell), *checks.split())


@slow
def test_the_wheels_of_tensorflow_share_the_known_issue_of_their_image(tmp_path):
    outcome = run_cell(tmp_path, "tensorflow-2.12-cpu-single")

    passed = dict.fromkeys([*TF_SINGLE.split(), "tensorboard"], "passed")
    assert outcome.statuses == passed | {"addons": "xfailed"}, outcome.explain()


@slow
def test_addons_passes_on_a_tensorflow_that_was_built_with_cuda(tmp_path):
    outcome = run_cell(
        tmp_path, "tensorflow-2.12-cpu-single", "--check", "addons", python=stacks.FULL_TENSORFLOW.python()
    )

    assert_passed(outcome, "addons")


@slow
def test_tensorboard_is_checked_wherever_it_is_found(tmp_path):
    python = stacks.WITH_TENSORBOARD.python()

    assert_passed(
        run_cell(tmp_path, "tensorflow-2.21-cpu-single", "--check", "tensorboard", python=python), "tensorboard"
    )


@pytest.mark.parametrize(
    "version",
    [pytest.param("2.13", marks=pytest.mark.lab), pytest.param("2.0", marks=slow), pytest.param("1.13", marks=slow)],
)
def test_wheels_lack_the_mpi_backend_as_a_known_issue(version, tmp_path):
    outcome = run_cell(tmp_path, f"pytorch-{version}-cpu-mpi", "--check", "collectives")

    assert outcome.statuses == {"collectives": "xfailed"}, outcome.explain()
    assert outcome.result["status"] == "xfailed"


@slow
@pytest.mark.parametrize("distribution", ["tensorflow", "tensorflow-gpu"])
def test_addons_is_a_known_issue_of_tensorflow_2_0(distribution, tmp_path):
    python = stacks.stack("==3.7.*", f"{distribution}==2.0.4 protobuf<3.21 h5py<3 numpy<1.19").python()
    outcome = run_cell(tmp_path, "tensorflow-2.0-cpu-single", "--check", "addons", python=python)

    assert outcome.statuses == {"addons": "xfailed"}, outcome.explain()


@slow
def test_mpirun_starts_ranks_that_train_together(tmp_path):
    outcome = run_cell(tmp_path, "pytorch-2.0-cpu-gloo", "--check", "mpi-launch")

    assert_passed(outcome, "mpi-launch")


@slow
def test_chainermn_trains_on_two_nodes(tmp_path):
    outcome = run_cell(tmp_path, "chainer-5.0-cpu-mpi", python=stacks.CHAINER_AND_FRIENDS.python())

    assert_passed(outcome, "multinode-mnist")


@slow
def test_both_of_lightnings_helpers_are_checked_where_it_has_them(tmp_path):
    python = stacks.OLD_LIGHTNING.python()
    outcome = run_cell(tmp_path, "pytorch-1.13-cpu-gloo", "--check", "lightning", python=python)

    assert_passed(outcome, "lightning")
    assert outcome.check("lightning")["metrics"]["helpers"] == "_gather_all_tensors, _collect_states_on_rank_zero"


@slow
def test_torchdata_checks_its_newer_apis(tmp_path):
    python = stacks.TORCH.plus("torchdata==0.11.0").python()
    outcome = run_cell(tmp_path, "pytorch-2.13-cpu-single", "--check", "torchdata", python=python)

    assert_passed(outcome, "torchdata")
    assert outcome.check("torchdata")["metrics"]["apis"] == "nodes, stateful_dataloader"


@slow
def test_horovod_passes_on_two_ranks_of_tensorflow(tmp_path):
    outcome = run_cell(tmp_path, "tensorflow-2.12-cpu-horovod", python=stacks.WITH_HOROVOD.python())

    assert_passed(outcome, "horovod")


@slow
@pytest.mark.parametrize(
    ("cell", "check", "stack"),
    [
        ("pytorch-2.13-cpu-single", "amp", stacks.TORCH),
        ("pytorch-2.13-cpu-single", "amp-inductor", stacks.TORCH),
        ("pytorch-2.13-cpu-gloo", "ddp-amp", stacks.TORCH),
        ("pytorch-2.0-cpu-horovod", "horovod", stacks.WITH_HOROVOD),
        ("tensorflow-2.12-cpu-horovod", "keras-horovod-fp32", stacks.WITH_HOROVOD),
        ("tensorflow-2.12-cpu-horovod", "keras-horovod-amp", stacks.WITH_HOROVOD),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_gpu_check_passes_when_moved_to_the_cpu(cell, check, stack, tmp_path):
    assert_passed(run_cell(tmp_path, cell, "--check", check, python=stack.python(), lifted=True), check)


@slow
def test_horovod_trains_a_compiled_model_on_the_cpu(tmp_path):
    # With Triton loaded after Horovod, these wheels crash as the process exits. The CPU has no use for it.
    without_triton = Patch("horovod", "import sys; sys.modules['triton'] = None")
    outcome = run_cell(
        tmp_path,
        "pytorch-2.0-cpu-horovod",
        *("--check", "horovod-inductor"),
        python=stacks.WITH_HOROVOD.python(),
        lifted=True,
        patch=without_triton,
    )

    assert_passed(outcome, "horovod-inductor")
