from hypothesis import given
from hypothesis import strategies as st

from dlmatrix.matrix.analysis.failure_groups import by_cause
from dlmatrix.matrix.results.result import Case, Failure, Status
from dlmatrix.matrix.results.result_set import ResultSet
from tests.matrix.samples import check, report_of, result_file

REASONS = ["MemoryError", "ModuleNotFoundError: No module named 'x'", "a", "b", None]


def grouped(*reasons, logs=None, failure=None):
    checks = [check(f"c{index}", "failed", reason=reason, failure=failure) for index, reason in enumerate(reasons)]
    causes = by_cause(ResultSet.of([result_file(*checks)]).checks(), lambda failed: (logs or {}).get(failed.name, ""))
    return [[failed.name for failed in cause.checks] for cause in causes]


def suite(*errors, failure=None):
    cases = tuple(Case(f"test_{number}", Status.FAILED, error) for number, error in enumerate(errors))
    return check("unit", "failed", reason="FAILED test_0 - Key...", cases=cases, failure=failure or Failure("cases"))


def test_failures_group_despite_incidental_numbers_and_the_commonest_comes_first():
    assert grouped("other", "refused at 0x7f01, port 40123", "refused at 0x7fe2, port 51000") == [["c1", "c2"], ["c0"]]


def test_a_bare_exit_code_groups_nothing_but_the_same_last_words_do():
    groups = grouped(*["exited with code 1"] * 4, logs={"c0": "a\nno", "c1": "b\nno"}, failure=Failure("exit", 1))
    assert groups == [["c0", "c1"], ["c2"], ["c3"]]


def test_headings_and_groups_come_from_the_cases_own_errors():
    older = result_file(suite("KeyError: 'lr'", "KeyError: 'lr'"), cell="toy-1.0-cpu-single")
    newer = result_file(suite("TypeError: no such argument", "KeyError: 'lr'"), cell="toy-2.0-cpu-single")
    causes = report_of(older, newer, log="SKIPPED [1] could not import 'x': No module named 'x'").causes
    assert [(cause.heading, cause.extent) for cause in causes] == [
        ("KeyError: 'lr'", "2 checks, 3 cases"),
        ("TypeError: no such argument", "1 check, 1 case"),
    ]


def test_a_suite_that_hangs_after_a_failed_case_has_both_problems():
    causes = report_of(result_file(suite("KeyError: 'lr'", failure=Failure("timeout")))).causes
    assert [cause.extent for cause in causes] == ["1 check", "1 check, 1 case"]


@given(st.lists(st.tuples(st.sampled_from(["failed", "error"]), st.sampled_from(REASONS))))
def test_grouping_keeps_every_check_once_and_never_mixes_failures_with_errors(outcomes):
    checks = [check(f"c{index}", status, reason=reason) for index, (status, reason) in enumerate(outcomes)]
    causes = report_of(result_file(*checks)).causes
    assert sorted(red.name for cause in causes for red in cause.checks) == sorted(red.name for red in checks)
    assert all(red.status is cause.status for cause in causes for red in cause.checks)
    assert len(causes) == len(set(outcomes))
