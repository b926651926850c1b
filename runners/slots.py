"""Who has which of a host's devices, cores and ports."""

from __future__ import annotations

import random
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from matrix.hardware import Hardware
from matrix.plan import Job
from runners.errors import NoVerdict

MOST_AT_ONCE = 8  # sshd allows ten channels on a connection
_MOST_THREADS = 8
PORTS_EACH = 16
_PORTS = range(20000, 32000, PORTS_EACH)  # below the range that outgoing connections use


@dataclass(frozen=True, eq=False)
class Grant:
    chips: tuple[int, ...]  # positions among the machine's devices
    threads: int  # for each rank
    cores: int
    memory_gib: float
    alone: bool


class Slots:
    def __init__(self, hardware: Hardware, jobs: Sequence[Job], copies: int = 1) -> None:
        """`copies` is how many of a job's nodes share this one machine."""
        self._hardware = hardware
        self._copies = copies
        self._share = hardware.cores // max(1, copies * sum(job.needs.ranks for job in jobs))
        self._held: list[Grant] = []

    def take(self, job: Job) -> Grant | None:
        """None while the job has to wait. One that is too big for the idle machine runs by itself."""
        ranks, chips = self._copies * job.needs.ranks, self._copies * job.needs.chips
        # Habana's runtime shows every card to every container.
        alone = job.check.alone or job.cell.processor == "hpu"
        threads = max(1, min(_MOST_THREADS, self._hardware.cores // ranks if alone else self._share))
        busy = {chip for grant in self._held for chip in grant.chips}
        free = tuple(chip for chip in range(self._hardware.chips) if chip not in busy)
        grant = Grant(free[:chips], threads, ranks * threads, self._copies * job.needs.memory_gib, alone)
        if len(grant.chips) < chips or (self._held and not self._has_room_for(grant)):
            return None
        self._held.append(grant)
        return grant

    def give_back(self, grant: Grant) -> None:
        self._held.remove(grant)

    def _has_room_for(self, grant: Grant) -> bool:
        together = [*self._held, grant]
        return (
            len(together) * self._copies <= MOST_AT_ONCE
            and not any(it.alone for it in together)
            and sum(it.cores for it in together) <= self._hardware.cores
            and sum(it.memory_gib for it in together) <= self._hardware.memory_gib
        )


@contextmanager
def reserved_ports() -> Iterator[int]:
    """The first of a block of ports. Holding the last one keeps other dlmatrix processes out of the block."""
    for first in random.SystemRandom().sample(_PORTS, len(_PORTS)):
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
