import pytest
from hypothesis import given
from hypothesis import strategies as st

from dlmatrix.matrix.catalog import CATALOG
from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.check import Check
from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.model.matrix import Matrix
from dlmatrix.matrix.planning.hardware import bundled_types
from dlmatrix.matrix.planning.plan import PlanOptions, make_plan
from dlmatrix.runners.config.runner_table import RUNNERS

SPECS = CATALOG.specs()


def plan(*cells, **request):
    return make_plan(
        [SPECS[cell] for cell in cells], PlanOptions(runner=RUNNERS["ec2"].capabilities, **request), bundled_types()
    )


@pytest.mark.parametrize(
    ("cell", "types"),
    [
        ("pytorch-2.0-gpu-nccl", ["g4dn.12xlarge"]),
        ("pytorch-2.0-gpu-single", ["g4dn.xlarge"]),
        ("pytorch-2.13-cpu-gloo", ["m6i.large"]),
        ("pytorch-1.13-neuronx-xla", ["inf2.xlarge", "trn1.2xlarge"]),
        ("pytorch-1.11-hpu-hccl", ["dl1.24xlarge"]),
    ],
)
def test_the_cheapest_type_that_fits(cell, types):
    assert sorted(hosts.candidates[0].name for hosts in plan(cell).allocations if hosts.count == 1) == types


def test_every_built_in_cell_has_a_type():
    assert all(allocation.candidates for allocation in plan(*SPECS).allocations)


def test_no_plan_picks_a_gpu_that_the_amis_driver_does_not_support():
    candidates = {kind for allocation in plan(*SPECS).allocations for kind in allocation.candidates}
    on_offer = {kind.hardware.accelerator for kind in bundled_types() if not kind.retired_for}

    assert "V100" not in on_offer | {kind.hardware.accelerator for kind in candidates}


def test_each_rejection_says_why():
    rejected = plan("tensorflow-2.1-gpu-horovod").allocations[0].rejected

    assert rejected["c5.large"] == "has no GPU"
    assert rejected["g4dn.xlarge"] == "has 1 of the 2 GPUs needed"
    assert rejected["g5g.16xlarge"] == "is arm64 and the image is x86_64"
    assert rejected["p4d.24xlarge"] == "has A100, which runs CUDA >=11.0 and not 10.1"
    assert rejected["p3.8xlarge"] == "is retired; its successor is g5.12xlarge"


@pytest.mark.parametrize(
    ("name", "message"),
    [("p3.2xlarge", "retired.*g5.2xlarge"), ("g4dn.xlarge", "1 of the 2 GPUs"), ("g4dn.12xlarg", "mean g4dn.12xlarge")],
)
def test_an_unusable_instance_type_is_refused(name, message):
    with pytest.raises(UsageError, match=message):
        plan("pytorch-2.0-gpu-nccl", instance_type=name).require_instance_types()


def test_another_image_forgets_the_declared_patch():
    def skips(**request):
        return plan("pytorch-2.0-gpu-nccl", expected=["nccl-version"], **request).cells[0].skipped

    assert "nccl-version" in skips()
    assert "nccl-version" not in skips(image="registry.example.com/own:1")


checks = st.lists(st.tuples(st.integers(1, 9), st.integers(1, 64), st.integers(1, 900)), min_size=1, max_size=6)


@given(checks, st.sampled_from(["cpu", "gpu", "neuronx", "hpu"]), st.sampled_from(["x86_64", "arm64"]))
def test_every_job_is_placed_once_on_the_cheapest_type_that_fits_all(needs, processor, arch):
    declared = [
        Check(f"c{n}", "c.py", ranks=ranks, memory_gib=memory, timeout=timeout)
        for n, (ranks, memory, timeout) in enumerate(needs)
    ]
    specs = Matrix([Image("toy", "1.0", processor, arch=arch)], declared).specs().values()
    [allocation] = make_plan(specs, PlanOptions(), bundled_types()).allocations

    def fits(kind):
        has, per_chip = kind.hardware, 2 if processor == "neuronx" else 1
        return (
            not kind.retired_for
            and has.arch == arch
            and all(
                has.cores >= ranks
                and has.memory_gib >= ranks * memory + 1
                and (processor == "cpu" or (has.processor == processor and has.chips * per_chip >= ranks))
                for ranks, memory, _ in needs
            )
        )

    fitting = sorted(filter(fits, bundled_types()), key=lambda kind: kind.usd_per_hour)
    assert [job.check for job in allocation.jobs] == sorted(declared, key=lambda check: -check.timeout)
    assert allocation.candidates[:1] == tuple(fitting[:1])
    assert set(allocation.rejected) == {kind.name for kind in bundled_types() if not fits(kind)}
