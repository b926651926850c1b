"""Telling threads to stop."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dlmatrix.matrix.results.result import UNFINISHED
from dlmatrix.runners.support.errors import Cancelled


class CancelToken:
    """Set once, to make every thread that holds it raise Cancelled."""

    def __init__(self) -> None:
        self.reason = UNFINISHED  # what results say of the checks that it cut short
        self._event = threading.Event()
        self._lock = threading.Lock()
        self._reactions: list[Callable[[], object]] = []
        self._reacting: list[threading.Thread] = []

    def set(self, reason: str = UNFINISHED) -> None:
        with self._lock:
            if self._event.is_set():
                return
            self.reason = reason
            self._event.set()
            # Each on its own thread, so that one slow request holds up no other host's termination.
            self._reacting = [threading.Thread(target=react) for react in self._reactions]
            for thread in self._reacting:
                thread.start()

    @property
    def is_set(self) -> bool:
        return self._event.is_set()

    @property
    def reacting(self) -> bool:
        """Whether something that `on_cancel` called is still at work."""
        return any(thread.is_alive() for thread in self._reacting)

    def check(self) -> None:
        """Raises Cancelled if the token is set."""
        self.sleep(0)

    def sleep(self, seconds: float) -> None:
        """Waits, or raises Cancelled as soon as the token is set."""
        if self._event.wait(seconds):
            raise Cancelled

    @contextmanager
    def on_cancel(self, react: Callable[[], object]) -> Iterator[None]:
        """Calls `react` the moment that the token is set, whatever the block is waiting for then."""
        with self._lock:
            self.check()
            self._reactions.append(react)
        try:
            yield
        finally:
            with self._lock:
                self._reactions.remove(react)

    @contextmanager
    def child(self) -> Iterator[CancelToken]:
        """A token that is set when this one is, and can also be set alone."""
        child = CancelToken()
        with self.on_cancel(child.set):
            yield child


NEVER = CancelToken()
