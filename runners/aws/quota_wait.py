"""Waiting for a quota that this run's own hosts have filled."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TypeVar

from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import NoVerdict

T = TypeVar("T")


class NoCapacity(NoVerdict):
    """AWS has no instances for us here. Another region might."""


class OverQuota(NoCapacity):
    """The account may not have more instances of this kind here."""


class QuotaWaiter:
    """Knows which of a run's leases have hosts, so that another can wait for one of them to end."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._holders: set[str] = set()
        self._returned = 0  # how many leases have given hosts back so far

    def holding(self, lease: str) -> None:
        """Notes that a lease is about to ask for hosts, which may count against the quota before we hear of them."""
        with self._changed:
            self._holders.add(lease)

    def holding_none(self, lease: str, *, had_hosts: bool) -> None:
        """Notes that a lease has given its hosts back, or never got any."""
        with self._changed:
            self._holders.discard(lease)
            self._returned += had_hosts
            self._changed.notify_all()

    def retry(self, attempt: Callable[[], T], say: Callable[[str], None], cancel: CancelToken) -> T:
        """Repeats an attempt that raises OverQuota each time that one of our hosts ends, for as long as we have any."""
        while True:
            returned = self._returned
            try:
                return attempt()
            except OverQuota:
                if not self._wait_for_a_return(returned, cancel):
                    raise
            say("one of this run's own hosts has ended, which may have freed the quota")

    def _wait_for_a_return(self, since: int, cancel: CancelToken) -> bool:
        with self._changed:
            while self._returned == since and self._holders:
                self._changed.wait(0.2)
                cancel.check()
            return self._returned != since
