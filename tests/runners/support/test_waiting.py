from types import SimpleNamespace

import pytest

from dlmatrix.runners.support import waiting


@pytest.fixture
def clock(monkeypatch):
    """A clock that moves only when it is slept on."""

    def sleep(seconds):
        clock.time += seconds

    clock = SimpleNamespace(time=0, sleep=sleep)
    monkeypatch.setattr(waiting, "time", SimpleNamespace(monotonic=lambda: clock.time))
    return clock


def test_the_last_round_is_the_first_after_the_limit(clock):
    assert list(waiting.polls(2.5, clock, first_pause=1, longest_pause=1)) == [0, 1, 2, 3]


def test_a_night_asleep_uses_up_little_patience(clock):
    rounds = waiting.polls(600, clock)
    next(rounds)
    clock.sleep(8 * 3600)

    assert next(rounds) == 30
