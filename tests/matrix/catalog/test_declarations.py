"""Where the built-in checks apply, and what their known issues excuse."""

from dataclasses import replace

import pytest

from dlmatrix.matrix.catalog import CATALOG, FRAMEWORKS
from dlmatrix.matrix.catalog.serving import SERVERS

SPECS = CATALOG.specs()

SUBJECTS = {
    "AWS's image": {"runtime": "image", "from_aws": True},
    "its stand-in": {"runtime": "wheels", "from_aws": False},
    "--image": {"runtime": "image", "from_aws": False, "is_replaced": True},
    "--python": {"runtime": "wheels", "from_aws": False, "is_replaced": True},
}


def check_in(cell, name):
    [check] = (check for check in SPECS[cell].checks if check.name == name)
    return check


def facts_of(cell, subject, **more):
    return replace(SPECS[cell].facts, **SUBJECTS[subject], **more)


@pytest.mark.parametrize(
    ("cell", "name", "excused"),
    [
        ("pytorch-2.8-cpu-mpi", "collectives", ["AWS's image", "its stand-in", "--python"]),
        ("pytorch-2.1-gpu-mpi", "ddp", ["AWS's image", "its stand-in", "--python"]),
        ("pytorch-1.13-cpu-mpi", "ddp", ["its stand-in", "--python"]),
        ("pytorch-2.13-cpu-single", "bert-inductor", ["AWS's image"]),
        ("pytorch-2.13-cpu-gloo", "ddp-inductor", ["AWS's image"]),
        ("pytorch-2.6-cpu-single", "bert-inductor", ["AWS's image", "its stand-in"]),
        ("pytorch-2.10-cpu-single", "bert-inductor", []),
        ("tensorflow-2.12-cpu-single", "addons", ["AWS's image", "its stand-in"]),
        ("tensorflow-2.12-gpu-single", "addons", []),
        ("tensorflow-2.19-gpu-single", "tensorboard", ["AWS's image", "its stand-in"]),
        ("tensorflow-2.18-cpu-single", "tensorboard", []),
        ("tensorflow-1.15-gpu-single", "health", ["AWS's image"]),
        ("tensorflow-1.15-cpu-single", "health", []),
    ],
)
def test_whom_a_known_issue_excuses(cell, name, excused):
    issues = check_in(cell, name).known_issues

    assert [subject for subject in SUBJECTS if any(issue.holds(facts_of(cell, subject)) for issue in issues)] == excused


@pytest.mark.parametrize("cell", ["pytorch-2.0-gpu-single", "pytorch-2.13-cpu-single", "tensorflow-2.21-cpu-single"])
def test_telemetry_runs_on_awss_image_once_the_host_has_a_role(cell):
    telemetry = check_in(cell, "telemetry")

    assert telemetry.skip_reason(facts_of(cell, "AWS's image", inputs=frozenset())) == "needs --instance-profile"
    assert telemetry.skip_reason(facts_of(cell, "AWS's image", inputs={"instance-profile"})) is None
    assert "only AWS's images" in telemetry.skip_reason(facts_of(cell, "--image", inputs={"instance-profile"}))


def test_a_torch_from_before_torchrun_is_not_started_through_it():
    cell = "pytorch-1.7-hpu-hccl"
    facts = facts_of(cell, "AWS's image", packages={"torch": "1.7.1"})

    assert check_in(cell, "collectives").launcher_for(facts) == "processes"


def test_a_check_of_a_package_is_skipped_by_no_version_of_the_framework():
    """Whether the package is there is for the probe to find."""
    assert [check.name for check in CATALOG.checks if check.package and check.skips] == []


def test_health_runs_first_in_every_single_cell_of_every_framework():
    singles = [spec for spec in SPECS.values() if spec.cell.backend == "single"]
    singles = [spec for spec in singles if spec.image.framework not in SERVERS]

    assert {spec.image.framework for spec in singles} == FRAMEWORKS.keys()
    for spec in singles:
        assert spec.applicable()[0].name == "health"
        assert spec.applicable()[0].first
