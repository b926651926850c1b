from dlmatrix.matrix.report.cell_summary import cell_report
from dlmatrix.matrix.results.result import Case, Failure, Source, Status
from tests.matrix.samples import check, result_file


def summary(*checks, log="", verbose=False, **fields):
    return cell_report(result_file(*checks, fields=fields).result, lambda check: ("the/log", log), verbose)


def test_failures_come_first_then_passes_and_what_does_not_apply_is_one_line():
    skips = [check(f"aws-{number}", "skipped", reason="AWS's images have none") for number in range(5)]
    failed = check("bad", "failed", reason="exited with code 127", failure=Failure("exit", 127), log="x", rerun="again")
    text = summary(*skips, check("good", "passed"), failed, log="sh: 1: mpirun: not found")
    landmarks = ["bad failed:", "  | sh: 1", "a program is missing: mpirun", "Rerun: again", "\nbad  ", "\ngood  "]
    places = [text.index(landmark) for landmark in landmarks]
    assert places == sorted(places)
    assert "Skipped, as they do not apply here: aws-0, aws-1, aws-2, aws-3, aws-4" in text.splitlines()
    assert "AWS's images" not in text


def test_when_nothing_applies_the_reasons_are_given():
    assert "a skipped: needs --bucket" in summary(check("a", "skipped", reason="needs --bucket"))


def test_a_failed_case_is_shown_by_its_own_name_and_traceback_and_not_by_the_end_of_the_log():
    case = Case("tests/test_a.py::test_sum", Status.FAILED, "assert 2 == 3", traceback=">  assert total == 3\nE  no")
    text = summary(check("unit", "failed", cases=(case,), failure=Failure("cases"), log="x"), log="UserWarning: old")
    assert "- tests/test_a.py::test_sum: assert 2 == 3\n  | >  assert total == 3\n  | E  no\nLog: the/log" in text
    assert "UserWarning" not in text


def test_it_names_the_commit_the_warnings_and_what_was_left_out():
    checks = [check(name, "passed", warnings=("Few ranks.",), partial=name == "b") for name in "ab"]
    lines = summary(*checks, warnings=("Old driver.",), git=Source("abcdef012", True), left_out=("c",)).splitlines()
    assert lines[-1] == "toy-1.0-cpu-single: passed (partial: c left out; only some cases of b)"
    assert "Commit: abcdef0 with uncommitted changes" in lines
    assert {"Warning: Old driver.", "Warning in a, b: Few ranks."} <= set(lines)


def test_cases_are_counted_and_only_verbose_lists_them():
    unit = check("unit", "passed", cases=(Case("test_a", Status.PASSED), Case("test_b", Status.SKIPPED)))
    assert "1 passed, 1 skipped" in summary(unit)
    assert ("test_a" in summary(unit), "test_a" in summary(unit, verbose=True)) == (False, True)
