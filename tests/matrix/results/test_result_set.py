from dataclasses import replace

import pytest

from dlmatrix.matrix.results.result import Tested
from dlmatrix.matrix.results.result_set import ResultSet
from tests.matrix.samples import (
    OLD_IMAGE,
    TAG,
    WHEELS,
    minute,
    of_image,
    result_file,
    statuses_of,
    with_library,
)

OTHER_CELL = "toy-1.0-cpu-gloo"


def shown(results):
    return list(map(statuses_of, results.merged))


def test_the_newest_revision_is_the_verdict_on_its_own_results_alone():
    broken = result_file(a="failed", b="passed", tested=with_library("1e"))
    mended = result_file(a="passed", tested=with_library("2f"), at=1, fields={"left_out": ("b",)})
    results = ResultSet.of([broken, mended])
    assert shown(results) == [{"a": "passed", "b": "not run"}]
    assert len(results.files) == 2


def test_so_it_is_where_the_revision_changes_the_list_of_packages():
    rebuilt = with_library("2f", replace(WHEELS, wheels=("mylib==1.1.dev2",)))
    runs = [result_file(a="failed", tested=with_library("1e", WHEELS)), result_file(a="passed", tested=rebuilt, at=1)]
    assert shown(ResultSet.of(runs)) == [{"a": "passed"}]


@pytest.mark.parametrize("cells", [(), [OTHER_CELL]])
def test_a_cell_that_ran_only_with_an_older_revision_has_not_run(cells):
    old = result_file(a="passed", tested=with_library("1e"), cell=OTHER_CELL)
    results = ResultSet.of([old, result_file(a="passed", tested=with_library("2f"), at=1)], cells=cells)
    [stale] = results.merged[-1].checks
    assert (stale.status, stale.check.reason) == ("not run", "it ran only with an older revision than mylib (2f)")


def test_going_back_to_a_revision_brings_back_its_results():
    runs = [
        result_file(a="failed", tested=with_library("1e")),
        result_file(a="passed", b="passed", tested=with_library("2f"), at=1),
        result_file(b="passed", tested=with_library("1e"), at=2),
    ]
    assert shown(ResultSet.of(runs)) == [{"a": "failed", "b": "passed"}]


def test_a_revision_or_a_digest_that_is_dated_in_the_future_pushes_none_aside():
    for ahead, real in [(with_library("1e"), with_library("2f")), (OLD_IMAGE, replace(OLD_IMAGE, digest="sha256:c"))]:
        runs = [result_file(a="passed", tested=ahead, at=10), result_file(a="failed", tested=real, at=1)]
        results = ResultSet.of(runs, now=minute(2))
        for narrowed in (results, results.only_latest(), of_image(runs, TAG, minute(2))):
            assert {"a": "failed"} in shown(narrowed)


def test_the_date_of_a_clock_that_is_wrong_is_named():
    ahead = result_file(a="passed", at=10)
    [warning] = ResultSet.of([ahead], now=minute(0)).warnings
    assert "dated 2026-01-01 00:10 UTC, which is in the future" in warning
    later = result_file(a="failed", fields={"follows": (ahead.result.run_id,)})
    [warning] = ResultSet.of([ahead, later], now=minute(99)).warnings
    assert f"dated 2026-01-01 00:10 UTC, but counts as older than {later.result.run_id}" in warning


def test_latest_keeps_the_newest_image_the_newest_wheels_and_a_later_try_that_was_lost():
    runs = [
        result_file(old="failed", tested=OLD_IMAGE),
        result_file(wheels="passed", tested=WHEELS, at=1),
        result_file(new="passed", at=2),
        result_file(lost="error", tested=Tested(image=TAG), at=3),
    ]
    assert shown(ResultSet.of(runs).only_latest()) == [{"lost": "error"}, {"new": "passed"}, {"wheels": "passed"}]
