"""JSON output only gains keys: each released key is still there, with a type that it had."""

from functools import cache

import pytest

from tests.release.outputs import COMMANDS, bisections, new_results, printed_json, supported_ranges
from tests.release.recorded import FIRST, RELEASES, SECOND, each
from tests.release.shapes import departures


def released_shape(release, kind):
    shape = {row["path"]: set(row["types"].split()) for row in release.table("json.tsv") if row["output"] == kind}
    assert shape
    return shape


@pytest.fixture(scope="module")
def documents_of(new_user):
    return cache(lambda release: printed_json(new_user(), release))


@pytest.mark.parametrize(("release", "kind"), each(COMMANDS.get), ids=str)
def test_what_a_command_prints(documents_of, release, kind):
    assert departures(documents_of(release)[kind], released_shape(release, kind)) == []


def test_a_new_result_is_format_1_with_every_released_key(terminal, index):
    plain, on_top = results = new_results(terminal, index)

    assert [result["format"] for result in results] == [1, 1]
    assert departures([plain], released_shape(FIRST, "result")) == []
    for release in RELEASES:
        assert departures(results, released_shape(release, "result")) == [], release
    statuses = {check["name"]: check["status"] for check in plain["checks"]}
    assert statuses == {"measures": "passed", "test_cases": "failed", "too-new": "skipped"}
    assert (terminal.folder / "results/plain/toy-1.0-cpu-single/result.json").exists()
    assert on_top["cell_parts"]["axes"] == {"left": "1"}


def test_what_bisect_prints(terminal, index):
    found, inconclusive = answers = bisections(terminal, index)

    assert departures(answers, released_shape(SECOND, "bisect")) == []
    assert (found["last_good"], found["first_bad"], found["pins"]) == ("2024-06-15", "2024-06-16", ["left<2.0"])
    assert [(one["package"], one["good"], one["bad"]) for one in found["culprits"]] == [("left", "1.0", "2.0")]
    assert (found["inconclusive"], bool(inconclusive["inconclusive"])) == (None, True)


def test_what_supported_prints(terminal, index):
    _, too_wide = answers = supported_ranges(terminal, index)

    assert departures(answers, released_shape(SECOND, "supported")) == []
    assert (too_wide["range"], too_wide["versions"]) == (">=1.0,<2.0", {"1.0": "passed", "2.0": "failed"})
    assert (too_wide["declared"], too_wide["declared_but_failing"]) == (">=1", ["2.0"])
