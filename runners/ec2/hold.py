"""Keeping rented hosts from one run to the next, for a search that makes many runs in a row."""

from __future__ import annotations

import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import NamedTuple

from dlmatrix.matrix.planning.cost import setup_seconds
from dlmatrix.matrix.planning.plan import Allocation
from dlmatrix.matrix.results.result import HostResult
from dlmatrix.runners.ec2.launch_request import Candidate
from dlmatrix.runners.ec2.provisioner import Provisioner
from dlmatrix.runners.hosts.inventory import Machine
from dlmatrix.runners.images.engine import Engine
from dlmatrix.runners.store.lease_log import LeaseLog
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import Cancelled, HostLost, Preempted

_FULL_PERCENT = 60  # of the disk. Beyond it, the next image may not fit


class Rental(NamedTuple):
    """Hosts that are up, and what ends them."""

    provisioner: Provisioner
    candidate: Candidate
    machines: Sequence[Machine]


class Holder:
    """Lends the same hosts again and again. It rents others only if those are lost, or are about to end themselves."""

    def __init__(self, seconds: int, cancel: CancelToken) -> None:
        self.seconds = seconds  # that they should last, beyond what one run may take
        self._cancel = cancel
        self._renting = ExitStack()
        self._rental: Rental | None = None
        self._longest = 0.0  # of the runs so far, in seconds

    @contextmanager
    def lend(
        self, rent: Callable[[], AbstractContextManager[Rental]], allocation: Allocation, lease_log: LeaseLog
    ) -> Iterator[Rental]:
        """The cost of the hosts, and anything that is left of them, go to the run that rented them."""
        needed = self._longest + sum(setup_seconds(job.check) + job.check.timeout for job in allocation.jobs)
        if self._rental and self._rental.provisioner.seconds_left < needed:
            lease_log.say("the host's timer might end it during this run, so another takes its place")
            self.close()
        is_used = self._rental is not None
        rental = self._rental = self._rental or self._renting.enter_context(rent())
        started = time.monotonic()
        try:
            if is_used:
                self._prepare_again(rental, lease_log)
            yield rental
        except (HostLost, Preempted, Cancelled):
            self._rental = None
            with self._renting:  # which ends the hosts, and adds what EC2 knows of a loss
                raise
        finally:
            self._longest = max(self._longest, time.monotonic() - started)

    def close(self) -> None:
        self._rental = None
        self._renting.close()

    def _prepare_again(self, rental: Rental, lease_log: LeaseLog) -> None:
        kind = rental.candidate.type
        for machine in rental.machines:
            lease_log.host(HostResult(machine.host.name, str(kind.hardware), kind.name, rental.candidate.region))
            engine = Engine.on(machine.host, self._cancel, just_booted=True)
            used = shlex.quote(f"NR == 2 {{ exit $5 + 0 > {_FULL_PERCENT} }}")
            prune = engine.line("image", "prune", "--all", "--force")
            machine.host.run(f"df -P / | awk {used} || {prune}", cancel=self._cancel)
