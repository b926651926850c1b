"""Who has which of a host's devices, cores and ports."""

from __future__ import annotations

import random
import re
import socket
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from dlmatrix.matrix.model.processor import PROCESSORS
from dlmatrix.matrix.planning.hardware import Hardware
from dlmatrix.matrix.planning.plan import Job
from dlmatrix.runners.executor.device_locks import DeviceLocks
from dlmatrix.runners.hosts.base import Host
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import NoVerdict

MOST_AT_ONCE = 8  # sshd allows ten channels on a connection
_MOST_THREADS = 8
PORTS_EACH = 16
_PORTS = range(20000, 32000, PORTS_EACH)  # below the range that outgoing connections use


@dataclass(frozen=True, eq=False)
class Grant:
    """One job's part of a machine."""

    chips: tuple[int, ...]  # positions among the machine's devices
    cores: tuple[int, ...]  # and among its cores
    threads: int  # for each rank
    memory_gib: float
    locked: tuple[int, ...] = ()  # its chips, or every chip for a job that runs alone
    shares_cores: bool = False


class Slots:
    """Hands out one machine's devices and cores."""

    def __init__(
        self, hardware: Hardware, jobs: Sequence[Job], copies: int = 1, locks: DeviceLocks | None = None
    ) -> None:
        """`copies` is how many of a job's nodes share this one machine."""
        self._hardware = hardware
        self._copies = copies
        self._locks = locks or DeviceLocks([])
        self._most_ranks = copies * sum(sorted(job.needs.ranks for job in jobs)[-MOST_AT_ONCE:])
        self._held: list[Grant] = []

    def take(self, job: Job) -> Grant | None:
        """The job's part of the machine, or None while it has to wait. One that is too big runs by itself."""
        needs = job.needs.times(self._copies)
        alone = job.check.runs_alone or not PROCESSORS[needs.processor].shares_host
        cores = self._hardware.cores if alone else self._fair_cores(needs.ranks, needs.chips)
        taken = [grant.cores for grant in self._held if alone or not grant.shares_cores]
        free_cores = _free(self._hardware.cores, taken)
        if len(free_cores) < cores:
            return None
        if self._held and not self._has_room_for(needs.memory_gib):
            return None
        locked = self._lock_chips(self._hardware.chips if alone and needs.chips else needs.chips)
        if locked is None:
            return None
        threads = max(1, min(_MOST_THREADS, cores // needs.ranks))
        shares_cores = job.check.shares_cores and not alone
        grant = Grant(locked[: needs.chips], free_cores[:cores], threads, needs.memory_gib, locked, shares_cores)
        self._held.append(grant)
        return grant

    def give_back(self, grant: Grant) -> None:
        self._held.remove(grant)
        for position in grant.locked:
            self._locks.release(position)

    def _lock_chips(self, count: int) -> tuple[int, ...] | None:
        """That many chips which neither we nor another command is using, or else none."""
        locked: list[int] = []
        for position in _free(self._hardware.chips, (grant.locked for grant in self._held)):
            if len(locked) < count and self._locks.acquire(position):
                locked.append(position)
        if len(locked) == count:
            return tuple(locked)
        for position in locked:
            self._locks.release(position)
        return None

    def _fair_cores(self, ranks: int, chips: int) -> int:
        """A job's share of the cores: that of its ranks, or of its devices where those limit what runs at once."""
        cores = self._hardware.cores
        by_ranks = ranks * max(1, cores // self._most_ranks)
        by_chips = cores * chips // self._hardware.chips if chips else 0
        return min(cores, max(by_ranks, by_chips))

    def _has_room_for(self, memory_gib: float) -> bool:
        if (len(self._held) + 1) * self._copies > MOST_AT_ONCE:
            return False
        return memory_gib + sum(grant.memory_gib for grant in self._held) <= self._hardware.memory_gib


class Queue:
    """Jobs waiting for room, in the order to start them."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        # Jobs that need the same fit or do not fit together, so that only the first of each kind has to be tried.
        self._by_needs: dict[object, deque[tuple[int, Job]]] = {}
        for place, job in enumerate(jobs):
            self._by_needs.setdefault((job.needs, job.check.runs_alone), deque()).append((place, job))

    def __bool__(self) -> bool:
        return any(self._by_needs.values())

    def take_what_fits(self, slots: Slots) -> Iterator[tuple[Job, Grant]]:
        """Removes and gives each job for which there is room now."""
        lines = [line for line in self._by_needs.values() if line]
        while lines:
            line = min(lines, key=lambda line: line[0][0])
            grant = slots.take(line[0][1])
            if grant:
                yield line.popleft()[1], grant
            if not (grant and line):
                lines = [other for other in lines if other is not line]


def _free(count: int, taken: Iterable[Sequence[int]]) -> tuple[int, ...]:
    return tuple(sorted(set(range(count)).difference(*taken)))


def ports_in_use(host: Host, cancel: CancelToken) -> set[int]:
    """The TCP ports that a Linux host's sockets are bound to."""
    tables = host.run("cat /proc/net/tcp /proc/net/tcp6", cancel=cancel).output
    return {int(port, 16) for port in re.findall(r"^ *\d+: [0-9A-F]+:([0-9A-F]{4}) ", tables, re.MULTILINE)}


@contextmanager
def reserved_ports(in_use: Collection[int] = ()) -> Iterator[int]:
    """Gives the first of a block of ports that is free here, and has none of those `in_use` on the job's hosts.

    Holding the block's last port keeps other dlmatrix processes out of it.
    """
    start = random.SystemRandom().randrange(len(_PORTS))
    for step in range(len(_PORTS)):
        first = _PORTS[(start + step) % len(_PORTS)]
        if any(port in in_use for port in range(first, first + PORTS_EACH)):
            continue
        with socket.socket() as claim, socket.socket() as trial:
            try:
                claim.bind(("127.0.0.1", first + PORTS_EACH - 1))
                trial.bind(("127.0.0.1", first))
            except OSError:
                continue
            trial.close()
            yield first
            return
    raise NoVerdict(f"No port from {_PORTS.start} to {_PORTS.stop} is free on loopback. Is the interface up?")
