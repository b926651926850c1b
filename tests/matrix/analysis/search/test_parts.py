"""Tags, faults and stored runs, as a search sees them."""

from dataclasses import replace

import pytest

from dlmatrix.matrix.analysis.search.outcome import Fault, Outcome, Stack
from dlmatrix.matrix.analysis.search.past_runs import PastRuns
from dlmatrix.matrix.analysis.search.tags import series
from dlmatrix.matrix.analysis.search.trials import Side, Trials
from dlmatrix.matrix.report import html, json_report, markdown, terminal
from dlmatrix.matrix.results.result import Source, Status
from tests.matrix.samples import CELL, GPU_CELL, WHEELS, check, on_gpu, report_of, result_file


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ("n-10 latest n-9 n-11 n-8 n-10-debug n-12", "n-9 n-10 n-11"),
        ("2.10-gpu 2.9-gpu 2.9.1-cpu 2.9.1-gpu", "2.9-gpu 2.9.1-gpu 2.10-gpu"),
        ("0601-py311 0602-py312 0603-py311 0604-py311", "0601-py311 0603-py311 0604-py311"),
        ("20240603-9f8e7d6 20240601-a1b2c3d 20240602-0000aaa", "20240601-a1b2c3d 20240602-0000aaa 20240603-9f8e7d6"),
        ("n-1 n-2 n-3", "n-3 n-2 n-1"),
    ],
)
def test_a_series_has_the_like_tags_in_their_natural_order(tags, expected):
    good, *_, bad = expected.split()

    assert series(tags.split(), good, bad) == expected.split()


def test_a_case_is_followed_whatever_the_other_cases_do():
    followed, other = Fault("test_a", "x"), Fault("test_b", "y")
    outcomes = {
        "end": Outcome(Status.FAILED, faults=(followed,)),
        Side.BAD: Outcome(Status.FAILED, faults=(other, followed)),
        Side.GOOD: Outcome(Status.FAILED, faults=(other,), passed_cases=frozenset({"test_a"})),
        Side.UNKNOWN: Outcome(Status.FAILED, faults=(other,)),
    }
    trials = Trials(lambda step: outcomes[step.stack.base], 1)
    trials.follow(Stack("end"), "")

    assert [trials.verdict(Stack(verdict), "") for verdict in Side] == list(Side)


def test_the_default_ends_are_the_newest_failure_and_the_last_like_pass():
    passed, failed = result_file(a="passed", at=1), result_file(a="failed", at=4)
    others = result_file(a="passed", at=0), result_file(a="passed", at=2, tested=WHEELS), result_file(a="error", at=5)
    assert PastRuns([failed, *others, passed], CELL, "a").ends(None, None) == (passed.result, failed.result)

    elsewhere, failed = on_gpu("T4", "passed", 1), on_gpu("A100", "failed", 2)
    assert PastRuns([elsewhere, failed], GPU_CELL, "a").ends(None, None) == (None, failed.result)


@pytest.mark.parametrize("style", [terminal, markdown, html, json_report])
def test_only_the_report_of_a_failure_that_once_passed_has_the_command(style):
    failure = check("a", "failed", 1, rerun=f"dlmatrix -s {CELL} -- --on local --with . --check a")
    passed, failed = result_file(a="passed"), result_file(failure, at=1)
    ends = f"--good {passed.result.run_id} --bad {failed.result.run_id}"

    assert f"-s bisect -- {CELL} --on local --with . --check a {ends}" in style.render(report_of(passed, failed))
    assert "-s bisect" not in style.render(report_of(failed))
    odd = result_file(replace(failure, rerun="it's"), at=1)
    assert "-s bisect" not in style.render(report_of(passed, odd))


def test_a_failure_that_began_with_a_commit_is_offered_a_search_of_the_commits():
    def at_commit(file, letter, **more):
        more = {"git": Source(letter * 40, dirty=False), "packages": {"left": "1.0"}} | more
        return replace(file, result=replace(file.result, **more))

    failure = check("a", "failed", 1, rerun=f"dlmatrix {CELL} --check a")
    passed, failed = result_file(a="passed", tested=WHEELS), result_file(failure, at=1, tested=WHEELS)

    commits_alone = report_of(at_commit(passed, "a"), at_commit(failed, "b"))
    assert "--good aaaaaaaaaa --bad bbbbbbbbbb" in terminal.render(commits_alone)
    both = report_of(at_commit(passed, "a"), at_commit(failed, "b", packages={"left": "2.0"}))
    assert f"--good {passed.result.run_id} --bad {failed.result.run_id}" in terminal.render(both)
