"""docs/checks.md says what the catalog and the record say."""

from dlmatrix.matrix.catalog import CATALOG
from dlmatrix.matrix.model.cell import Cell
from tools import page, record


def test_the_page_is_up_to_date():
    assert page.PAGE.read_text() == page.render(), "run: python -m tools.page"


def test_every_check_says_what_it_asserts():
    assert [check.name for check in CATALOG.checks if not check.description] == []


def test_every_check_that_has_passed_has_also_been_seen_to_fail():
    def checks(*outcomes):
        return {(Cell.parse(run.cell).framework, run.check) for run in record.read() if run.outcome in outcomes}

    assert checks(*record.REAL)
    assert checks(*record.REAL, *record.STAGED) <= checks("sabotaged")


def test_only_a_plain_pass_is_recorded_as_one():
    def outcomes(kind):
        checks = [{"name": status, "status": status} for status in ("passed", "failed", "error", "skipped")]
        return [run[1:] for run in record.runs_in({"run_id": kind, "cell": "a-1.0-cpu-single", "checks": checks})]

    assert outcomes("nightly") == [("passed", "passed")]
    assert outcomes("replica") == [("passed", "replica")]
    assert outcomes("stand-in") == [("passed", "stand-in")]
    assert outcomes("sabotaged") == [("failed", "sabotaged")]
