"""When a metric fails its check."""

import random
import statistics
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dlmatrix.matrix.analysis.metrics import measure
from dlmatrix.matrix.model.metric import Metric, metric_problems
from dlmatrix.matrix.results.result import CheckResult, Status

SPEED = Metric("speed", better="higher", unit="images/s")
TIME = Metric("time", better="lower")
PASSED = CheckResult("a", Status.PASSED, measured_on="box")


def judged(metrics, *runs, expected=None):
    """The result, and how many of the runs it took. A run is its metrics, or a whole result."""
    left = [run if isinstance(run, CheckResult) else replace(PASSED, metrics=run) for run in runs]
    baseline = expected and {("box", name): value for name, value in expected.items()}
    return measure(lambda: left.pop(0), metrics, baseline), len(runs) - len(left)


def test_a_slowdown_fails_with_both_values_and_the_baseline():
    result, runs = judged([SPEED], {"speed": 80}, {"speed": 82.5}, expected={"speed": 100})

    assert (result.status, result.failure.kind, runs) == (Status.FAILED, "metric", 2)
    assert result.reason == (
        "speed was 80 and then 82.5 images/s, below its baseline of 100 images/s by more than 10% (-17.5%)"
    )


@pytest.mark.parametrize(
    ("metric", "value", "expected", "status"),
    [
        (SPEED, 90, 100, "passed"),
        (SPEED, 89.9, 100, "failed"),
        (SPEED, 500, 100, "passed"),
        (TIME, 0.77, 0.7, "passed"),
        (TIME, 0.78, 0.7, "failed"),
        (TIME, 0.1, 0.7, "passed"),
        (SPEED, -105, -100, "passed"),
        (SPEED, -111, -100, "failed"),
        (TIME, 0, 0, "passed"),
        (TIME, 1, 0, "failed"),
        (replace(SPEED, limit=95), 94, 100, "failed"),
        (replace(SPEED, limit=0), -1, None, "failed"),
        (replace(TIME, limit=2), 2, None, "passed"),
        (replace(TIME, limit=2), 2.1, None, "failed"),
    ],
)
def test_where_the_bounds_lie(metric, value, expected, status):
    baseline = None if expected is None else {metric.name: expected}
    result, runs = judged([metric], *[{metric.name: value}] * 2, expected=baseline)

    assert (result.status, runs) == (status, 1 if status == "passed" else 2)


def test_the_figure_that_is_kept_is_not_the_one_that_counted_as_noise():
    runs = {"speed": 50, "time": 1}, {"speed": 100, "time": 9}
    result, _ = judged([SPEED, TIME], *runs, expected={"speed": 100, "time": 1})

    assert result.metrics == {"speed": 100, "time": 1}
    assert [measured.value for measured in result.measurements] == [100, 1]


def test_a_known_issue_does_not_turn_the_metrics_off_in_silence():
    result, _ = judged([SPEED], replace(PASSED, status=Status.XFAILED))

    assert result.warnings == ("No metric was judged, as the check met a known issue.",)


def test_two_metrics_that_are_each_off_once_are_noise():
    runs = {"speed": 50, "time": 1}, {"speed": 100, "time": 2}
    result, _ = judged([SPEED, TIME], *runs, expected={"speed": 100, "time": 1})

    assert result.status is Status.PASSED
    assert [warning.split(".")[0] for warning in result.warnings] == [
        "speed was 50 and then 100 images/s",
        "time was 1 and then 2",
    ]


@pytest.mark.parametrize("status", [Status.FAILED, Status.ERROR])
def test_a_second_run_that_does_not_pass_speaks_for_itself(status):
    second = CheckResult("a", status, "it broke")

    assert judged([SPEED], {"speed": 1}, second, expected={"speed": 100}) == (second, 2)


@pytest.mark.parametrize(
    ("metrics", "saying"), [({}, "no number named speed"), ({"speed": "nan"}, "speed is 'nan', which is not a finite")]
)
def test_a_metric_that_is_no_number_fails_at_once_unless_cases_were_left_out(metrics, saying):
    result, runs = judged([SPEED], metrics)
    partial, _ = judged([SPEED], replace(PASSED, metrics=metrics, partial=True))

    assert (result.status, runs, partial.status) == (Status.FAILED, 1, Status.PASSED)
    assert saying in result.reason
    assert saying in partial.warnings[0]


def test_other_hardware_is_a_warning_and_no_baseline_at_all_is_not():
    result = replace(PASSED, metrics={"speed": 1})
    elsewhere = measure(lambda: result, [SPEED], {("p5.48xlarge", "speed"): 100})

    assert elsewhere.status is Status.PASSED
    assert "on box, so a slowdown would pass. It has figures for: p5.48xlarge" in elsewhere.warnings[0]
    assert measure(lambda: result, [SPEED], None).warnings == ()


@given(st.floats(-1e9, 1e9), st.floats(-1e9, 1e9), st.floats(0, 0.99))
def test_higher_and_lower_mirror_each_other_and_better_never_fails(value, reference, tolerance):
    higher, lower = (replace(metric, tolerance=tolerance) for metric in (SPEED, TIME))

    assert higher.is_past_tolerance(value, reference) == lower.is_past_tolerance(-value, -reference)
    assert not higher.is_past_tolerance(max(value, reference), reference)


@pytest.mark.parametrize(
    ("metrics", "saying"),
    [
        ([Metric("a")], 'Add better="higher" or better="lower"'),
        ([Metric("a", better="hihger")], "Did you mean higher"),
        ([Metric("a", better="higher", tolerance=10)], "Give 0.1 for 10%"),
        ([Metric("a", better="lower", tolerance="10%")], "Give a fraction"),
        ([Metric("a", better="lower", tolerance=float("nan"))], "tolerance=nan"),
        ([Metric("a", better="lower", limit=float("inf"))], "Give a finite number"),
        ([SPEED, SPEED], "declared twice"),
    ],
)
def test_a_sloppy_declaration_is_named(metrics, saying):
    [problem] = metric_problems(metrics)

    assert saying in problem


def share_that_fails(metric, speed, baseline_runs, trials):
    """Simulates runs at this part of the baseline's speed, each with 3% of noise."""
    noise = random.Random(0)

    def figure(speed):
        return (speed if metric.better == "higher" else 1 / speed) * noise.gauss(1, 0.03)

    def run():
        return CheckResult("a", Status.PASSED, metrics={metric.name: figure(speed)})

    def fails():
        expected = statistics.median(figure(1) for _ in range(baseline_runs))
        return measure(run, [metric], {("", metric.name): expected}).status is Status.FAILED

    return sum(fails() for _ in range(trials)) / trials


@pytest.mark.parametrize(
    ("metric", "baseline_runs"),
    [
        (SPEED, 3),
        *(pytest.param(*case, marks=pytest.mark.slow) for case in [(SPEED, 1), (SPEED, 5), (TIME, 3), (TIME, 5)]),
    ],
)
def test_a_fifth_less_speed_is_caught_and_noise_is_not(metric, baseline_runs):
    assert share_that_fails(metric, 0.8, baseline_runs, 20_000) >= 0.99
    assert share_that_fails(metric, 1, baseline_runs, 20_000) <= 0.001
