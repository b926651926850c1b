"""A sloppy declaration works or gets a clear error, and none is dropped in silence."""

import json
from dataclasses import fields, replace
from pathlib import Path

import pytest

from dlmatrix import CATALOG, Check, Image, KnownIssue, Matrix
from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.check_problems import check_problems
from dlmatrix.matrix.planning.hardware import bundled_types
from dlmatrix.matrix.planning.plan import PlanOptions, make_plan

SLOPPY = [
    None,
    True,
    3,
    -1,
    2.5,
    float("nan"),
    "3",
    "",
    b"x",
    ["A=1"],
    [1],
    [["a"]],
    {"a": 1},
    {1, "a"},
    object(),
    print,
]
SOUND = {
    Check: {"name": "own", "script": __file__},
    Image: {"framework": "toy", "version": "1.0", "processor": "gpu"},
    KnownIssue: {"signature": "bug 12"},
}


def declare(kind, **wrong):
    def made(wanted, **more):
        return wanted(**{**SOUND.get(wanted, {}), **more, **(wrong if wanted is kind else {})})

    return made(Matrix, images=[made(Image)], checks=[made(Check, known_issue=made(KnownIssue))])


def use(matrix):
    """All that happens to declarations before a launch."""
    matrix = (Matrix() + matrix.only("*")).rooted(Path.cwd())
    matrix.validate()
    matrix.warnings()
    for allocation in make_plan(matrix.specs().values(), PlanOptions(), bundled_types()).allocations:
        for job in allocation.jobs:
            json.dumps([hash(job), job.needs.memory_gib, [issue.reason for issue in job.known_issues]], allow_nan=False)


@pytest.mark.parametrize("kind", [Check, Image, KnownIssue, Matrix])
def test_no_value_of_any_field_ends_in_a_traceback(kind):
    refusals = []
    for field in fields(kind):
        for value in SLOPPY:
            try:
                use(declare(kind, **{field.name: value}))
            except (UsageError, SystemExit) as refusal:
                refusals.append((field.name, str(refusal)))
    assert {name for name, message in refusals if message} == {field.name for field in fields(kind)}


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"memory_gib": "3"}, "memory_gib='3' is not usable. Give a number"),
        ({"env": ["A=1"]}, r"env=\['A=1'\] is not usable. Give a dict"),
        ({"known_issue": True}, "True in known_issue is not usable. Give the text of the error"),
    ],
)
def test_the_error_names_the_field_and_the_remedy(wrong, message):
    with pytest.raises(UsageError, match=f"Check own: {message}"):
        declare(Check, **wrong).rooted(Path.cwd()).validate()


def test_any_iterable_is_a_list():
    assert Check("c", "c.py", backends=(name for name in ["gloo"]), args=range(2)).args == (0, 1)


def test_the_catalogs_own_images_are_sound():
    assert [problem for image in CATALOG.images for problem in image.problems()] == []
    assert [problem for check in CATALOG.checks for problem in check_problems(check)] == []
    assert CATALOG.warnings() == []


def test_a_changed_copy_of_a_built_in_check_is_validated():
    with pytest.raises(UsageError, match="timeout=0 is not usable"):
        Matrix(CATALOG.images, [replace(CATALOG.checks[0], timeout=0)]).validate()


def test_a_mistyped_framework_is_refused_with_a_suggestion():
    with pytest.raises(UsageError, match=r"no image is of the framework 'torch'\. Did you mean pytorch\?"):
        (CATALOG + Matrix(checks=[Check("own", __file__, framework="torch")])).validate()


@pytest.mark.parametrize(
    "where", [{"framework": "jax"}, {"versions": ">=9"}, {"backends": "nccl", "processors": "cpu"}, {"backends": []}]
)
def test_a_check_that_applies_to_no_cell_is_warned_of(where):
    matrix = CATALOG.only("pytorch-2.13-*") + Matrix(checks=[Check("own", __file__, **where)])
    matrix.validate()

    [warning] = matrix.warnings()
    assert warning.startswith("The check own applies to no cell")


def test_an_image_that_no_check_applies_to_is_warned_of():
    matrix = CATALOG + Matrix([Image("torch", "2.13.0", "cpu")])

    assert matrix.warnings() == ["No check applies to the image torch 2.13.0 (cpu), so it has no cell."]


@pytest.mark.parametrize(
    ("narrowed", "cells"),
    [
        (CATALOG.only("pytorch-2.13-*"), ["pytorch-2.13-cpu-own", "pytorch-2.13-gpu-own"]),
        (CATALOG.only("pytorch-2.13-*").only("*-cpu-*"), ["pytorch-2.13-cpu-own"]),
        (CATALOG.only("pytorch-2.13-*-gloo").only("*-cpu-*"), []),
    ],
)
def test_a_new_backend_makes_its_cells_wherever_the_narrowing_leaves_backends_open(narrowed, cells):
    matrix = narrowed + Matrix(checks=[Check("own", __file__, backends="own")])

    assert [name for name in matrix.specs() if name not in narrowed.specs()] == cells
    assert bool(matrix.warnings()) == (not cells)
