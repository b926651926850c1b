"""What a job asks of a cluster's scheduler."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from dlmatrix.matrix.model.processor import PROCESSORS
from dlmatrix.matrix.planning.hardware import Needs
from dlmatrix.matrix.planning.plan import Job

_GIB_FOR_EACH_CHIP = 4  # a process that uses a GPU loads that much of its maker's libraries
_GIB_TO_INSTALL = 3


@dataclass(frozen=True)
class Request:
    """How many nodes a job takes, and what it takes of each."""

    nodes: int
    ranks: int
    memory_gib: float  # shared memory included
    processor: str = "cpu"
    chips: int = 0
    accelerator: str | None = None  # the model, if it matters
    arch: str | None = None
    exclusive: bool = False  # it would rather have its nodes to itself

    @property
    def cores(self) -> int:
        """One more than its ranks, for their launcher and their threads."""
        return self.ranks + 1

    @property
    def memory_mib(self) -> int:
        return math.ceil(self.memory_gib * 1024)

    @property
    def needs(self) -> Needs:
        """What each node has to have."""
        ranks = self.chips * PROCESSORS[self.processor].ranks_per_chip
        return Needs(self.processor, ranks, self.memory_gib, accelerator=self.accelerator)

    def __str__(self) -> str:
        parts = [f"{self.cores} cores", f"{self.memory_gib:g} GiB"]
        if self.chips:
            parts.append(f"{self.chips} x {self.accelerator or PROCESSORS[self.processor].noun}")
        each = ", ".join(parts)
        return each if self.nodes == 1 else f"{self.nodes} nodes of {each}"


def request_for(job: Job, extra_gib: float) -> Request:
    """What one attempt at a check takes."""
    needs = job.needs
    memory_gib = needs.memory_gib + needs.chips * _GIB_FOR_EACH_CHIP + extra_gib
    model = needs.accelerator if needs.chips else None
    return Request(
        job.machines, needs.ranks, memory_gib, needs.processor, needs.chips, model, needs.arch, job.check.runs_alone
    )


def first_request(jobs: Sequence[Job], extra_gib: float) -> Request:
    """What it takes to look inside the image of these jobs, and to install what they need on top of it."""
    needs = jobs[0].needs
    chips = min(1, needs.chips)
    model = needs.accelerator if chips else None
    return Request(1, 1, _GIB_TO_INSTALL + extra_gib, needs.processor, chips, model, needs.arch)
