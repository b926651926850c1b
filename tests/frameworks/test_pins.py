"""Every cell's wheels resolve together with its companions, on the oldest and the newest Python that it names."""

import subprocess

import pytest
from packaging.specifiers import SpecifierSet
from uv import find_uv_bin

from container_tests.harness.pip_config import uv_variables
from dlmatrix.matrix.catalog import CATALOG
from tests.frameworks.product import environment
from tests.frameworks.stacks import Stack

PYTHONS = [f"3.{minor}" for minor in range(6, 16)]
SPECS = [spec for spec in CATALOG.specs().values() if spec.cell.processor in ("cpu", "gpu")]
SPECS = [spec for spec in SPECS if not spec.image.is_moving]  # those have no pins


def has_known_issue(check, spec):
    return any(issue.holds(spec.facts) for issue in check.known_issues)


def requirement_sets():
    sets = {}
    for spec in SPECS:
        sound = (check for check in spec.applicable() if not has_known_issue(check, spec))
        companions = [companion for check in sound for companion in check.companions]
        name = spec.cell.name.rpartition("-")[0]
        if spec.image.wheels:
            sets.setdefault(name, (spec.image.python, set(spec.image.wheels)))[1].update(companions)
    for name, (python_range, requirements) in sets.items():
        oldest, *_, newest = list(SpecifierSet(python_range).filter(PYTHONS)) * 2
        for python in sorted({oldest, newest}):
            yield pytest.param(python, sorted(requirements), id=f"{name} on {python}")


def test_every_cell_of_an_upstream_framework_has_wheels_and_a_python_range():
    lacking = {spec.cell.framework for spec in SPECS if not (spec.image.wheels and spec.image.python)}

    assert lacking == {"pytorch_trcomp", "sglang", "vllm"}  # these are only images


@pytest.mark.frameworks
@pytest.mark.parametrize(("python", "requirements"), list(requirement_sets()))
def test_the_pins_resolve(python, requirements):
    # Chainer is published as source, and only an old Python can read its metadata.
    builder = Stack(">=3.6,<3.8", ()).python()
    command = [find_uv_bin(), "pip", "compile", "-", "--python", builder, "--python-version", python]
    command += [
        "--python-platform",
        "x86_64-manylinux_2_34",
        "--only-binary",
        "torch,tensorflow,tensorflow-cpu,opencv-python-headless",
    ]
    variables = environment()
    variables |= uv_variables(variables)

    resolved = subprocess.run(command, input="\n".join(requirements), env=variables, capture_output=True, text=True)

    assert resolved.returncode == 0, resolved.stderr
