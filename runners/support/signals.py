"""Turning every way of being cancelled into one orderly stop."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from dlmatrix.runners.support.cancellation import CancelToken

T = TypeVar("T")
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_ECHO_SECONDS = 1  # a terminal and a wrapper may each pass on the same key press
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Ending(Generic[T]):
    """How interruptible work ended."""

    value: T | None  # None if a second signal came, so that the work is still clearing up
    exit_code: int = 0  # as a shell would report the signal, if one came


class _Caught(NamedTuple):
    signal: signal.Signals
    when: float


def run_interruptibly(
    work: Callable[[], T],
    cancel: CancelToken,
    say: Callable[[str], None],
    parent: int | None,
    meanwhile: Callable[[], None],
) -> Ending[T]:
    """Runs `work` on another thread, and cancels it on a signal. The death of process `parent` counts as SIGHUP."""
    with _catching() as caught:
        future = ThreadPoolExecutor(1).submit(work)
        while not caught and not wait([future], _POLL_SECONDS).done:
            meanwhile()
            if parent and os.getppid() != parent:
                caught.append(_Caught(signal.SIGHUP, time.monotonic()))
        if not caught:
            return Ending(future.result())
        first = caught[0]
        cancel.set(f"interrupted by {first.signal.name}")
        say(f"{first.signal.name}: tearing down. Another signal stops the wait for that.")
        while not wait([future], _POLL_SECONDS).done:
            if caught[-1].when > first.when + _ECHO_SECONDS and not cancel.reacting:
                return Ending(None, 128 + first.signal)
        return Ending(future.result(), 128 + first.signal)


@contextmanager
def _catching() -> Iterator[list[_Caught]]:
    caught: list[_Caught] = []

    def note(number: int, _frame: object) -> None:
        caught.append(_Caught(signal.Signals(number), time.monotonic()))

    wanted = list(_SIGNALS)
    # Under nohup, a hang-up is meant to be survived.
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        wanted.remove(signal.SIGHUP)
    previous = {number: signal.signal(number, note) for number in wanted}
    try:
        yield caught
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
