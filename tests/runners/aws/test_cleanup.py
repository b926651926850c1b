from datetime import datetime, timedelta, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dlmatrix.runners.aws.cleanup import Cleanup, CleanupFilter
from dlmatrix.runners.aws.tags import DEADLINE, OWNER, RUN_ID, Tags, tags_of
from dlmatrix.runners.support.errors import NoVerdict

NOW = datetime(2026, 6, 1, tzinfo=timezone.utc)
# The long ones do not fit in a tag, and differ only at the end.
OWNERS = st.sampled_from(["arn:user/a", "arn:user/ab", f"arn:{'x' * 300}/a", f"arn:{'x' * 300}/b"])
RUNS = st.sampled_from(["1", "10", "nightly"])


def tags(run="1", owner="arn:user/a", seconds_left=-1, own=()):
    deadline = (NOW + timedelta(seconds=seconds_left)).astimezone(timezone(timedelta(hours=9)))
    return tags_of({"Tags": Tags.for_new_lease(run, owner, ["cell"], own).until(deadline)})


@given(RUNS, OWNERS, st.integers(-5, 5) | st.integers(-(10**6), 10**6), st.none() | OWNERS, st.none() | RUNS)
def test_only_what_is_ours_and_expired_or_named_may_be_ended(run, owner, seconds_left, caller, named_run):
    is_ours = caller in (None, owner)
    is_due = run == named_run if named_run else seconds_left <= 0

    reason = CleanupFilter(caller, named_run, NOW).reason_to_spare(tags(run, owner, seconds_left))

    assert (reason is None) == (is_ours and is_due)


@pytest.mark.parametrize("damage", [{DEADLINE: None}, {DEADLINE: "yesterday"}, {OWNER: None}, {RUN_ID: None}])
def test_what_has_damaged_tags_is_spared(damage):
    damaged = {key: value for key, value in (tags() | damage).items() if value}

    assert CleanupFilter("arn:user/a", None, NOW).reason_to_spare(damaged)


def test_the_users_own_tags_cannot_replace_ours():
    assert tags(own=[(OWNER, "someone"), (DEADLINE, "never")]).items() >= {(OWNER, "arn:user/a")}


@pytest.mark.parametrize(
    ("dry_run", "in_use", "seconds_left", "ended", "said"),
    [
        (False, False, -1, 1, "ended"),
        (True, False, -1, 0, "would end"),
        (False, True, -1, 0, "left alone"),
        (False, False, 1, 0, "left alone"),
    ],
)
def test_each_thing_is_dealt_with_once(dry_run, in_use, seconds_left, ended, said):
    lines, ends = [], []
    cleanup = Cleanup("us-west-2", CleanupFilter(None, None, NOW), dry_run, lines.append)
    for _ in range(2):
        cleanup.end("model", "name", tags(seconds_left=seconds_left), lambda: ends.append(1), in_use)

    assert len(ends) == ended
    assert [line.partition(":")[0] for line in lines] == [said]


def test_what_cannot_be_ended_is_a_problem():
    def refuse():
        raise NoVerdict("It is busy.")

    cleanup = Cleanup("us-west-2", CleanupFilter(None, None, NOW), False, pytest.fail)

    assert not cleanup.end("model", "name", tags(), refuse)
    assert cleanup.problems == ["Could not end model name in us-west-2, of run 1. It is busy."]
