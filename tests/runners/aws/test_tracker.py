from contextlib import suppress

import pytest
from botocore.exceptions import ClientError, EndpointConnectionError, ReadTimeoutError
from hypothesis import given
from hypothesis import strategies as st

from dlmatrix.runners.aws.client import Aws
from dlmatrix.runners.aws.tracker import Resource, ResourceTracker
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import Cancelled
from dlmatrix.runners.support.redaction import Redactor

OFFLINE = EndpointConnectionError(endpoint_url="AWS")
LOST_REPLY = ReadTimeoutError(endpoint_url="AWS")
DENIED = ClientError({"Error": {"Code": "UnauthorizedOperation"}}, "Request")


class Impatient(CancelToken):
    def sleep(self, seconds):
        super().sleep(0)


class Log:
    def __init__(self):
        self.said, self.leftovers = [], []
        self.say, self.note_leftover, self.forget_leftover = (
            self.said.append,
            self.leftovers.append,
            self.leftovers.remove,
        )
        self.left_behind = self.note_leftover


class Thing(Resource):
    """Something in a cloud, where requests to make and to end it meet the given troubles in turn."""

    name = ""

    def __init__(self, name, cloud, making=(), ending=(), region="here"):
        super().__init__(region)
        self.name, self._cloud, self._making, self._ending = name, cloud, list(making), list(ending)

    def request(self):
        trouble = self._making.pop(0) if self._making else None
        if trouble in (None, LOST_REPLY):
            self._cloud.add(self.name)
        if trouble:
            raise trouble

    def end(self):
        if self._ending:
            raise self._ending.pop(0)
        self._cloud.discard(self.name)


def new_tracker():
    log, cancel = Log(), Impatient()
    return ResourceTracker(Aws("here", Redactor({}), cancel), log, cancel), log, cancel


TROUBLES = st.lists(st.sampled_from([OFFLINE, LOST_REPLY, DENIED]), max_size=3)


@given(st.lists(st.tuples(TROUBLES, st.sampled_from([[], [DENIED]]), st.sampled_from(["here", "there"])), max_size=4))
def test_at_every_moment_whatever_exists_is_named(things):
    tracker, log, _ = new_tracker()
    cloud = set()

    def require_named():
        assert all(name in " ".join(log.leftovers) for name in cloud)

    for number, (making, ending, region) in enumerate(things):
        thing = Thing(f"thing-{number}", cloud, making, ending, region)
        with suppress(ClientError):
            tracker.create(thing, lambda thing=thing: (thing.request(), require_named()))
        require_named()
    tracker.release()

    require_named()
    if not any(ending for _, ending, _ in things):
        assert (cloud, log.leftovers) == (set(), [])


def test_what_cannot_be_ended_keeps_only_what_it_uses():
    tracker, log, _ = new_tracker()
    cloud = set()
    things = [Thing("far", cloud, region="there"), Thing("group", cloud), Thing("host", cloud, ending=[DENIED])]
    for thing in things:
        tracker.create(thing, thing.request)

    assert [thing.name for thing in tracker.release()] == ["host", "group"]
    assert cloud == {"host", "group"}
    [leftover] = log.leftovers
    assert leftover.startswith("Left in here: host, group. IAM denies")


def test_an_outage_is_waited_out_and_mentioned_once():
    tracker, log, _ = new_tracker()
    cloud = set()
    thing = Thing("host", cloud, ending=[OFFLINE, LOST_REPLY])
    tracker.create(thing, thing.request)

    assert (tracker.release(), cloud, len(log.said)) == ([], set(), 1)


def test_nothing_is_created_after_a_signal():
    tracker, log, cancel = new_tracker()
    cancel.set()
    with pytest.raises(Cancelled):
        tracker.create(Thing("host", set()), pytest.fail)

    assert (tracker.is_empty, log.leftovers) == (True, [])
