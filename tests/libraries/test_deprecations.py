"""Reports name the deprecations that a project's own code meets in a newer cell, by the calling line."""

import json
import subprocess
from dataclasses import replace

import pytest

from dlmatrix.matrix.analysis.deprecations import new_deprecations
from dlmatrix.matrix.model.axis import Axis
from dlmatrix.matrix.model.cell import Cell
from dlmatrix.matrix.results.merged import MergedCheck
from dlmatrix.matrix.results.result import CheckResult, Deprecation, Status
from tests.libraries.toys import make_package

TOY = """
import warnings
def _warn(name, category, level):
    if version >= "2" or name == "always":
        warnings.warn(name + " is deprecated", category, stacklevel=level)
def careful(): _warn("careful", DeprecationWarning, 3)
def careless(): _warn("careless", UserWarning, 1)
def always(): _warn("always", FutureWarning, 3)
def expected(): _warn("expected", FutureWarning, 3)
def for_others(): _warn("for_others", FutureWarning, 1)
"""
LIBRARY = """import helper, toy
def work():
    toy.careful()
    toy.careless()
    toy.always()
    helper.use()
"""
TESTS = """
    import mylib, pytest, toy, warnings
    def test_work():
        mylib.work()
        with warnings.catch_warnings(record=True):
            toy.expected()
"""


def test_only_what_the_projects_own_lines_newly_trigger_is_listed(project, wheelhouse):
    for version in ("1.0.0", "2.0.0"):
        wheelhouse.add("toy", version, code=TOY)
    wheelhouse.add("helper", "1.0", code="import toy\ndef use(): toy.for_others()")
    wheelhouse.add_pytest()
    project.images = [f'Image("toy", "{version}", "cpu", wheels="toy=={version}")' for version in ("1.0.0", "2.0.0")]
    make_package(project.folder, "mylib", settings="dependencies = ['helper']", code=LIBRARY)
    project.write("tests/test_work.py", TESTS)
    project.checks.append('Check("tests", ".", pytest=True)')
    ran = project.dlmatrix("run", "*", "--with", ".", env=wheelhouse.env)
    assert ran.returncode == 0, ran.stdout

    report = json.loads(project.dlmatrix("report", "--format", "json", stderr=subprocess.PIPE).stdout)
    assert [(one["file"], one["line"], one["message"], one["not_in"]) for one in report["deprecations"]] == [
        ("src/mylib/__init__.py", 3, "careful is deprecated", "toy-1.0-cpu-single"),
        ("src/mylib/__init__.py", 4, "careless is deprecated", "toy-1.0-cpu-single"),
    ]
    table = " ".join(project.dlmatrix("report").stdout.split())
    assert "__init__.py:4: UserWarning: careless is deprecated. Not in toy-1.0-cpu-single. In: toy-2.0-cpu" in table


WARNING = Deprecation("a.py", 1, "FutureWarning", "going")
PASSED = CheckResult("tests", Status.PASSED, deprecations=(), scripts="same")


def cell(version, resolution=None):
    return Cell("toy", version, "cpu", "single", (Axis("resolution", resolution),) if resolution else ())


@pytest.mark.parametrize(
    ("other", "changes", "is_new"),
    [
        (cell("2.9"), {}, True),
        (cell("2.10", "lowest"), {}, True),
        (cell("latest"), {}, False),
        (cell("2.9"), {"deprecations": (replace(WARNING, message="in other words"),)}, False),
        (cell("2.9"), {"deprecations": None}, False),
        (cell("2.9"), {"status": Status.FAILED}, False),
        (cell("2.9"), {"partial": True}, False),
        (cell("2.9"), {"scripts": "edited"}, False),
    ],
)
def test_it_is_new_only_if_an_older_cell_ran_the_same_lines_without_it(other, changes, is_new):
    warned = MergedCheck(cell("2.10"), replace(PASSED, deprecations=(WARNING,)))

    assert bool(new_deprecations([warned, MergedCheck(other, replace(PASSED, **changes))])) == is_new
