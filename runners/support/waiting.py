"""Waiting for something, with patience that a sleeping laptop does not use up."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator

from dlmatrix.runners.support.cancellation import NEVER, CancelToken

OUTAGE_SECONDS = 600  # how long we wait for our own network, or a cloud's API, to come back
_LONGEST_STEP_SECONDS = 30
_GROWTH = 1.3


class Stopwatch:
    """Counts the time for which this process has been awake. It has to be read at least twice a minute."""

    def __init__(self) -> None:
        self._read_at = time.monotonic()
        self._seconds = 0.0

    def read(self) -> float:
        before, self._read_at = self._read_at, time.monotonic()
        # A longer step means that we were suspended, which is no fault of what we are waiting for.
        self._seconds += min(self._read_at - before, _LONGEST_STEP_SECONDS)
        return self._seconds


def polls(
    seconds: float = math.inf, cancel: CancelToken = NEVER, *, first_pause: float = 0.2, longest_pause: float = 10
) -> Iterator[float]:
    """Yields the seconds waited so far, ever more slowly. The last round is the first to begin after `seconds`."""
    stopwatch = Stopwatch()
    pause = min(first_pause, longest_pause)
    while True:
        waited = stopwatch.read()
        yield waited
        if waited >= seconds:
            return
        cancel.sleep(pause)
        pause = min(longest_pause, _GROWTH * pause)
