"""What goes into a baseline, and reading its file."""

import json

import pytest

from dlmatrix.matrix.analysis.baseline import Baseline, doubts, samples_of
from dlmatrix.matrix.analysis.comparison import Comparison
from dlmatrix.matrix.model.metric import Metric
from dlmatrix.matrix.report import comparison as formats
from dlmatrix.matrix.results.merged import MergedCheck
from dlmatrix.matrix.results.result import Measurement
from dlmatrix.matrix.results.result_set import ResultSet
from dlmatrix.matrix.results.serialize import dumps, loads
from tests.matrix.samples import CELL, check, result_file

SPEED = Metric("speed", better="higher", unit="GB/s")
ENTRY = {"cell": CELL, "check": "a", "hardware": "box", "metric": "speed", "expected": 5}


def run(value, status="passed", on="box", **fields):
    return result_file(check("a", status, measurements=(Measurement(SPEED, value),), measured_on=on, **fields))


def samples(*files):
    return samples_of(MergedCheck.of(file.result.checks[0], file) for file in files)


def file_of(*entries):
    return json.dumps({"baseline": entries})


def test_it_is_the_median_of_real_passes_on_each_hardware():
    ignored = [run(1, "failed"), run(1, reused_from="earlier"), run(1, partial=True)]
    baseline = Baseline.of(samples(run(10), run(11), run(30), run(7, on="other"), *ignored))

    assert baseline.for_check(CELL, "a") == {("box", "speed"): 11, ("other", "speed"): 7}
    assert Baseline.parse(baseline.text().encode()) == baseline


def test_too_few_runs_and_scattered_runs_are_doubted():
    assert list(doubts(samples(run(10), run(10.5), run(9.5)))) == []
    assert "fewer than 3 runs" in next(doubts(samples(run(10))))
    assert "went from 5 to 10" in next(doubts(samples(run(10), run(10), run(5))))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_edited_file_may_have_globs_which_a_cells_own_line_beats(encoding):
    baseline = Baseline.parse(file_of(ENTRY, ENTRY | {"cell": "toy-*", "expected": 9}).encode(encoding))

    assert baseline.for_check(CELL, "a") == {("box", "speed"): 5}
    assert baseline.for_check("toy-2.0-cpu-single", "a") == {("box", "speed"): 9}
    assert baseline.for_check(CELL, "b") == baseline.for_check("other-1.0-cpu-single", "a") == {}


@pytest.mark.parametrize(
    ("text", "saying"),
    [
        ("", "not JSON"),
        ("[" * 100_000, "not JSON"),
        ('{"speed": 5}', 'no list named "baseline"'),
        ('{"format": 2, "baseline": []}', "newer dlmatrix"),
        (file_of(5), "entry 1 needs a string"),
        (file_of(ENTRY | {"expected": "5"}), "finite number"),
        (file_of(ENTRY | {"expected": True}), "finite number"),
        (file_of(ENTRY | {"expected": float("nan")}), "finite number"),
        (file_of(ENTRY, ENTRY), "twice"),
    ],
    ids=range(9),
)
def test_a_bad_file_is_refused(text, saying):
    with pytest.raises(ValueError, match=saying):
        Baseline.parse(text.encode())


def test_a_result_holds_a_figure_of_any_size():
    result = run(9.9e14).result

    assert loads(dumps(result)).checks == result.checks


@pytest.mark.parametrize(
    ("later", "listed", "slowed"), [(run(8), True, True), (run(9.5), True, False), (run(8, on="other"), False, False)]
)
def test_compare_sets_metrics_of_like_hardware_side_by_side(later, listed, slowed):
    comparison = Comparison.of(ResultSet.of([run(10)]), ResultSet.of([later]), strict=True)

    assert ("speed 10 -> " in formats.table(comparison, str)) == listed
    assert [metric["past_tolerance"] for metric in json.loads(formats.in_json(comparison, str))["metrics"]] == (
        [slowed] if listed else []
    )
    assert comparison.passed != slowed


def test_the_narrower_glob_wins_and_a_key_that_means_nothing_is_refused():
    line = {"check": "a", "hardware": "box", "metric": "speed"}
    entries = [line | {"cell": "toy-*", "expected": 4}, line | {"cell": "*", "expected": 1}]

    assert Baseline.parse(json.dumps({"baseline": entries}).encode()).for_check(CELL, "a") == {("box", "speed"): 4}
    with pytest.raises(ValueError, match='"tolerance" means nothing here'):
        Baseline.parse(json.dumps({"baseline": [entries[0] | {"tolerance": 0.9}]}).encode())
