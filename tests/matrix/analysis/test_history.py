from dataclasses import replace

from dlmatrix.matrix.analysis.history import RECENT_RUNS, Flaky, histories
from dlmatrix.matrix.report.sections import describe_streak
from dlmatrix.matrix.results.result_set import ResultSet
from tests.matrix.samples import DAY, WHEELS, check, nightly, on_gpu, result_file


def history_of(*files):
    [history] = histories(ResultSet.of(files).only_latest())
    return history


def test_failing_since_names_the_night_the_commit_and_the_packages_that_changed_then():
    nights = [nightly(0, "failed"), nightly(1, "passed"), nightly(2, "passed")]
    nights += [nightly(3, "failed", numpy="2.0"), nightly(4, "error"), nightly(5, "failed", numpy="2.1")]
    [streak] = history_of(*nights).streaks
    assert describe_streak(streak) == (
        "Failing since 2026-01-04, in 2 runs; last passed on 2026-01-03. The commit went from 2222222 to 3333333. "
        "Packages that differ: numpy 1.26 -> 2.0."
    )


def test_it_reaches_back_beyond_the_recent_runs():
    history = history_of(nightly(0, "passed"), *(nightly(night, "failed") for night in range(1, 100)))
    assert len(history.recent) == RECENT_RUNS
    assert describe_streak(*history.streaks).startswith("Failing since 2026-01-02, in 99 runs")


def test_what_never_passed_says_so_and_what_was_mended_is_not_failing():
    [streak] = history_of(nightly(0, "failed"), nightly(1, "failed")).streaks
    assert describe_streak(streak) == "Failing since 2026-01-01, in 2 runs, with no pass just before."
    assert not history_of(nightly(0, "failed"), nightly(1, "passed")).streaks


def test_a_later_failure_of_something_else_is_no_streak():
    def mark(files):
        return [files[0], replace(files[1], other="it ran another image")]

    [history] = histories(ResultSet.of([nightly(0, "passed"), nightly(1, "failed")], mark=mark))

    assert not history.streaks


def test_a_pass_on_another_model_neither_ends_a_streak_nor_makes_a_check_flaky():
    history = history_of(on_gpu("T4", "passed"), on_gpu("T4", "failed", DAY), on_gpu("A100", "passed", 2 * DAY))
    assert [streak.names for streak in history.streaks] == ["a on T4"]
    assert not history.flaky


def test_flaky_is_a_pass_after_a_failure_with_nothing_changed():
    statuses = ["passed", "failed", "passed", "flaky", "passed"]
    assert history_of(*(result_file(a=one, at=at) for at, one in enumerate(statuses))).flaky == [Flaky("a", 2, 5)]


def test_a_fix_to_the_image_or_to_the_script_is_not_flakiness():
    assert not history_of(nightly(0, "failed"), nightly(1, "passed")).flaky
    edited = [result_file(check("a", "failed", recipe="1")), result_file(check("a", "passed", 1, recipe="2"), at=1)]
    assert not history_of(*edited).flaky


def test_only_what_really_ran_to_its_end_is_plotted():
    def run(at, status, speed, **fields):
        return result_file(check("a", status, at, seconds=at, metrics={"speed": speed, "gpu": "x"}, **fields), at=at)

    runs = [run(1, "passed", 9), run(2, "failed", 1), run(3, "passed", 7), run(4, "passed", 7, reused_from="3")]
    plotted = {one.metric: [value for _, value in one.points] for one in history_of(*runs).series()}
    assert plotted == {
        None: [1, 3],
        "speed": [9, 7],
    }


def test_one_run_is_no_history_and_wheels_are_not_the_history_of_an_image():
    assert not histories(ResultSet.of([result_file(a="failed"), result_file(a="passed", tested=WHEELS, at=1)]))


def test_a_pass_of_some_cases_is_no_pass_and_a_companion_can_be_what_changed():
    def run(at, status, cftime, **fields):
        outcome = check("a", status, at, companions={"cftime": cftime}, **fields)
        return result_file(outcome, at=at, fields={"packages": {"six": "1"}})

    history = history_of(run(0, "passed", "1.6.4"), run(1, "failed", "1.6.2"), run(2, "passed", "1.6.2", partial=True))
    assert [history.status_of(file).value for file in history.recent] == ["passed", "failed", "not run"]
    assert describe_streak(*history.streaks).endswith("Packages that differ: cftime 1.6.4 -> 1.6.2.")
