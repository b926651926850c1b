from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dlmatrix.matrix.analysis.reusable import PastTries
from dlmatrix.matrix.results.result import Case, RanOn, Status, Tested
from tests.matrix.samples import (
    CELL,
    DIGEST,
    IMAGE,
    OLD_IMAGE,
    STORED,
    TAG,
    WHEELS,
    check,
    merge,
    minute,
    on_gpu,
    result_file,
    statuses_of,
    with_library,
)

AIMED_AT_IMAGE, AIMED_AT_WHEELS = Tested(image=TAG), Tested(wheels=("Toy==1.0.0", "numpy"))


def test_the_newest_verdict_wins_for_each_check():
    [merged] = merge([result_file(a="failed", b="passed", at=1), result_file(a="passed", at=2)])
    assert statuses_of(merged) == {"a": "passed", "b": "passed"}


def test_a_check_is_as_new_as_its_own_end_not_its_runs():
    slow = result_file(check("a", "passed", at=1), check("b", "passed", at=9))
    [merged] = merge([slow, result_file(a="failed", at=5)])
    assert statuses_of(merged)["a"] == "failed"


def test_a_skip_never_replaces_a_verdict():
    [merged] = merge([result_file(a="failed", at=1), result_file(a="skipped", at=2)])
    assert merged.status is Status.FAILED


def test_a_killed_run_replaces_an_older_pass():
    [merged] = merge([result_file(a="passed", at=1), result_file(check("a", "error", finished=None), at=2)])
    assert merged.status is Status.ERROR


def test_a_pass_on_wheels_does_not_hide_a_failure_of_the_image():
    merged = merge([result_file(a="failed", at=1), result_file(a="passed", tested=WHEELS, at=2)])
    assert [(str(build.kind), build.status) for build in merged] == [
        ("wheels", Status.PASSED),
        ("image", Status.FAILED),
    ]


def test_one_digest_is_one_image_under_any_name_and_one_name_may_be_two():
    renamed = Tested(image="mirror.example.com/toy:latest", digest=DIGEST)
    assert len(merge([result_file(a="failed"), result_file(a="passed", tested=renamed, at=1)])) == 1
    assert len(merge([result_file(a="failed"), result_file(a="passed", tested=OLD_IMAGE, at=1)])) == 2


def test_a_library_on_top_makes_another_thing():
    on_top = with_library("2f")
    assert len(merge([result_file(a="failed", tested=on_top), result_file(a="passed", at=1)])) == 2
    lost = result_file(a="error", tested=with_library("1e", AIMED_AT_IMAGE))
    assert len(merge([lost, result_file(a="passed", at=1)])) == 2
    assert len(merge([lost, result_file(a="passed", tested=on_top, at=1)])) == 1


def test_a_check_that_was_left_out_is_not_run_until_the_same_thing_has_it():
    part = result_file(a="passed", at=2, fields={"left_out": ("b",)})
    [alone] = merge([part])
    assert (statuses_of(alone), alone.partial) == ({"a": "passed", "b": "not run"}, True)
    [whole] = merge([part, result_file(b="passed", at=1)])
    assert not whole.partial
    assert merge([part, result_file(b="passed", tested=WHEELS, at=1)])[0].partial


def test_a_result_that_never_saw_its_runtime_yields_only_to_a_later_one_with_its_aim():
    def shown(aim, found, at):
        return len(merge([result_file(a="error", tested=aim, at=5), result_file(a="passed", tested=found, at=at)])) == 2

    assert not shown(AIMED_AT_IMAGE, IMAGE, at=6)
    assert not shown(AIMED_AT_WHEELS, WHEELS, at=6)
    assert shown(AIMED_AT_IMAGE, IMAGE, at=4)
    assert shown(AIMED_AT_IMAGE, WHEELS, at=6)
    assert shown(AIMED_AT_WHEELS, IMAGE, at=6)
    assert shown(Tested(image="registry.example.com/other:1"), IMAGE, at=6)


def test_aws_serves_one_image_from_every_region():
    name = "763104351884.dkr.ecr.{}.amazonaws.com/pytorch-training:2.0.1-cpu".format
    lost = result_file(a="error", tested=Tested(image=name("us-west-2")))
    [merged] = merge([lost, result_file(a="passed", tested=Tested(name("us-east-1"), DIGEST), at=1)])
    assert merged.status is Status.PASSED


def test_a_retry_of_some_checks_leaves_the_others_not_run():
    lost = result_file(a="error", b="error", tested=AIMED_AT_IMAGE)
    merged = merge([lost, result_file(a="passed", at=1, fields={"left_out": ("b",)})])
    assert list(map(statuses_of, merged)) == [{"a": "passed", "b": "not run"}]


def test_of_a_build_that_can_never_be_completed_only_the_verdicts_count():
    old = result_file(a="failed", b="error", c="passed", tested=OLD_IMAGE, fields={"left_out": ("d",)})
    assert statuses_of(merge([old, result_file(a="passed", at=1)])[1]) == {"a": "failed", "c": "passed"}


@pytest.mark.parametrize(
    "other",
    [
        replace(OLD_IMAGE, image="127.0.0.1:9/other:1"),
        replace(IMAGE, platform="linux/arm64"),
        replace(WHEELS, python="3.9.1"),
    ],
)
def test_another_name_platform_or_python_is_no_successor(other):
    later = [result_file(a="passed", tested=tested, at=1) for tested in (IMAGE, WHEELS)]
    assert merge([result_file(a="error", tested=other), *later])[-1].status is Status.ERROR


def test_a_run_that_had_nothing_to_do_adds_nothing():
    idle = result_file(a="skipped", tested=AIMED_AT_IMAGE, at=2, fields={"left_out": ("b",)})
    assert list(map(statuses_of, merge([result_file(b="passed"), idle]))) == [{"b": "passed"}]


def test_versions_are_ordered_as_numbers():
    merged = merge([result_file(a="passed", cell=f"toy-{version}-cpu-single") for version in ("2.10", "2.9", "2.1")])
    assert [build.cell.version for build in merged] == ["2.1", "2.9", "2.10"]


def last_word(*files, now=None):
    [merged] = merge(files, now)
    [outcome] = merged.checks
    return [(one.status.value, one.accelerator) for one in outcome.everywhere]


def test_a_failure_stands_until_the_check_passes_on_that_model():
    history = [on_gpu("T4", "failed", 1), on_gpu("A100", "passed", 2)]
    assert last_word(*history) == [("failed", "T4"), ("passed", "A100")]
    assert last_word(*history, on_gpu("T4", "passed", 3)) == [("passed", "T4"), ("passed", "A100")]


@pytest.mark.parametrize("between", [on_gpu("T4", "error", 2), on_gpu(None, "error", 2), on_gpu(None, "passed", 2)])
def test_nothing_in_between_makes_it_forget_the_model(between):
    assert last_word(on_gpu("T4", "failed", 1), between, on_gpu("A100", "passed", 3))[0] == ("failed", "T4")


@pytest.mark.parametrize("earlier", [on_gpu("T4", "error"), on_gpu(None, "failed")])
def test_what_says_nothing_about_a_model_is_settled_on_any(earlier):
    assert last_word(earlier, on_gpu("A100", "passed", 1)) == [("passed", "A100")]


def test_a_cpu_cell_has_no_model_whatever_its_host_holds():
    failed = result_file(check("a", "failed", ran_on=RanOn("gpu", "T4", 1)))
    assert last_word(failed, result_file(a="passed", at=1)) == [("passed", None)]


@pytest.mark.parametrize(("skipped_by", "status"), [("plan", "not run"), ("probe", "skipped")])
def test_an_old_skip_answers_nothing_once_a_plan_finds_that_the_check_applies(skipped_by, status):
    old = result_file(check("b", "skipped", skipped_by=skipped_by), a="passed")
    [merged] = merge([old, result_file(a="passed", at=1, fields={"left_out": ("b",)})])
    assert statuses_of(merged)["b"] == status


def test_a_skip_that_is_newer_than_the_filter_stands():
    [merged] = merge([result_file(a="passed", fields={"left_out": ("b",)}), result_file(b="skipped", at=1)])
    assert statuses_of(merged)["b"] == "skipped"


def some_cases(at, **statuses):
    cases = tuple(Case(name, Status(status)) for name, status in statuses.items())
    return result_file(check("a", Status.overall(case.status for case in cases), at, cases=cases, partial=True))


@pytest.mark.parametrize(
    ("runs", "status", "partial"),
    [
        ([some_cases(1, x="passed")], "passed", True),
        ([result_file(a="passed"), some_cases(1, x="passed")], "passed", False),
        ([result_file(a="failed"), some_cases(1, x="failed"), some_cases(2, x="passed")], "failed", False),
        ([result_file(a="passed"), some_cases(1, x="failed"), some_cases(2, y="passed")], "failed", True),
        ([result_file(a="passed"), some_cases(1, x="failed"), some_cases(2, x="passed")], "passed", False),
        ([some_cases(1, x="failed"), result_file(a="passed", at=2)], "passed", False),
    ],
)
def test_a_run_of_some_cases_answers_for_those_alone(runs, status, partial):
    [merged] = merge(runs)
    assert (merged.status, merged.partial) == (status, partial)


def following(*earlier):
    return {"follows": tuple(file.result.run_id for file in earlier)}


def test_a_pass_that_is_dated_in_the_future_settles_no_failure():
    ahead, failure = result_file(a="passed", at=10), result_file(a="failed", at=1)
    assert last_word(ahead, failure, now=minute(2)) == [("failed", None)]
    assert last_word(ahead, failure, now=minute(11)) == [("passed", None)]
    lost = result_file(a="error", tested=AIMED_AT_IMAGE, at=1)
    assert len(merge([ahead, lost], minute(2))) == 2


def test_a_run_is_newer_than_those_that_it_follows_whatever_the_dates():
    ahead = result_file(a="passed", at=10)
    failure = result_file(a="failed", at=1, fields=following(ahead))
    assert last_word(ahead, failure, now=minute(99)) == [("failed", None)]
    mended = result_file(a="passed", at=2, fields=following(ahead))
    assert last_word(ahead, failure, mended, now=minute(3)) == [("passed", None)]


def test_runs_that_claim_to_follow_each_other_in_a_circle_are_still_merged():
    runs = [result_file(check("a", "failed", at=9), at=at) for at in range(3)]
    circle = [replace(file, result=replace(file.result, **following(runs[at - 1]))) for at, file in enumerate(runs)]
    assert last_word(*circle) == [("failed", None)]


def test_only_the_last_try_can_be_reused_and_only_if_its_date_is_credible():
    def reused(*files, now):
        found = PastTries(files, minute(now)).reusable(CELL, "a", lambda outcome: True)
        return found and found.file.result

    passed = result_file(a="passed", b="failed", at=10)
    assert reused(result_file(a="failed"), passed, result_file(a="skipped", at=11), now=20) == passed.result
    assert reused(passed, now=1) is None
    assert reused(some_cases(1, x="passed"), now=20) is None
    assert reused(passed, result_file(a="failed", at=1, fields=following(passed)), now=20) is None
    assert reused(passed, result_file(a="flaky", at=11), now=20) is None


@st.composite
def files(draw, tested=(IMAGE, OLD_IMAGE, WHEELS, AIMED_AT_IMAGE, AIMED_AT_WHEELS)):
    at = draw(st.integers(0, 4))
    statuses = draw(st.dictionaries(st.sampled_from("abc"), st.sampled_from(STORED), min_size=1))
    checks = [check(name, status, at + draw(st.integers(0, 2))) for name, status in statuses.items()]
    cell = draw(st.sampled_from([CELL, "toy-1.1-cpu-single"]))
    left_out = tuple(name for name in "abc" if name not in statuses)
    return result_file(*checks, cell=cell, tested=draw(st.sampled_from(tested)), at=at, fields={"left_out": left_out})


def outline(builds):
    return [(build.cell, build.build, statuses_of(build)) for build in builds]


@given(st.lists(files(), max_size=8), st.randoms())
def test_neither_order_nor_copies_matter(shards, random):
    shuffled = random.sample(shards * 2, 2 * len(shards))
    assert outline(merge(shuffled)) == outline(merge(shards))


@given(st.lists(files(tested=(IMAGE, replace(OLD_IMAGE, image="127.0.0.1:9/other:1"), WHEELS)), max_size=8))
def test_nothing_is_lost_and_nothing_newer_or_as_new_and_worse_is_hidden(shards):
    shown = {(build.cell, build.tested, outcome.name): outcome for build in merge(shards) for outcome in build.checks}
    for shard in shards:
        for tried in shard.result.checks:
            outcome = shown[shard.cell, shard.result.tested, tried.name]
            if outcome.status is Status.NOT_RUN:
                assert tried.status is Status.SKIPPED
                assert any(tried.name in other.result.left_out for other in shards)
                continue
            assert outcome.file.result.tested == shard.result.tested
            if tried.status is not Status.SKIPPED:
                assert outcome.status is not Status.SKIPPED
                is_a_failure_behind_an_error = outcome.status is Status.FAILED and tried.status is Status.ERROR
                is_newer = (outcome.when, -outcome.status.rank) >= (tried.finished, -tried.status.rank)
                assert is_newer or is_a_failure_behind_an_error
