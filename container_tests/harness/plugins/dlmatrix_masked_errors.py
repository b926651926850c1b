"""A pytest plugin that adds to each failure's report the errors which that one took the place of.

It is loaded by name, since only then do pytest-xdist's workers load it too. So it has a folder to itself, and does
not import container_tests, which may be the name of one of the project's packages.
"""

import runpy
from pathlib import Path
from typing import Any

import pytest

masked_by = runpy.run_path(str(Path(__file__).parents[1] / "masked_errors.py"))["masked_by"]


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(call: Any) -> Any:
    outcome = yield
    if call.excinfo:
        outcome.get_result().dlmatrix_masked = masked_by(call.excinfo.value)


def pytest_exception_interact(call: Any, report: Any) -> None:
    """For a module that does not import. pytest calls this before it hands on the report of a collection."""
    if call.when == "collect":
        report.dlmatrix_masked = masked_by(call.excinfo.value)
