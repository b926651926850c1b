"""Dividing cells among CI jobs, and a cost limit among those."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.cell import Cell
from dlmatrix.matrix.planning.plan import CellPlan

MOST_JOBS = 256  # GitHub's limit for one matrix


@dataclass(frozen=True)
class Shard:
    """One CI job."""

    id: str  # unique among the jobs, and fit for a run id
    cells: tuple[Cell, ...]
    max_cost: float

    @property
    def name(self) -> str:
        first, others = self.cells[0], len(self.cells) - 1
        if others and len({cell.stack for cell in self.cells}) == 1:
            return f"{first.name} +{'+'.join(cell.backend for cell in self.cells[1:])}"
        return f"{first.name} and {others} more" if others else first.name


def fan_out(
    cells: Sequence[CellPlan],
    per_host: bool,
    max_cost: float,
    worst_usd: Callable[[Sequence[Cell]], float],
    most: int = MOST_JOBS,
) -> list[Shard]:
    """Divides the cells among CI jobs. `worst_usd` prices one job that runs those cells together."""
    # Under --accelerator a cell has several plans, and its job runs them all.
    units: dict[object, dict[Cell, None]] = {}
    for plan in cells:
        units.setdefault(plan.image if per_host else plan.cell, {})[plan.cell] = None
    groups = _at_most(most, list(map(list, units.values())))
    shares = _shares(max_cost, [worst_usd(group) for group in groups])
    numbered = enumerate(zip(groups, shares, strict=True), 1)
    return [Shard(f"{number:03}", tuple(group), share) for number, (group, share) in numbered]


def _at_most(most: int, units: list[list[Cell]]) -> list[list[Cell]]:
    """Joins neighbours, as evenly as can be. In the grid's order they tend to share an image, and so a host."""
    if len(units) <= most:
        return units
    cuts = [len(units) * index // most for index in range(most + 1)]
    return [[cell for unit in units[start:end] for cell in unit] for start, end in pairwise(cuts)]


def _shares(max_cost: float, worst: Sequence[float]) -> list[float]:
    """In whole cents, each job's worst case and its part of what is spare, which pays for a dearer fallback."""
    needs = [math.ceil(usd * 100) for usd in worst]
    needed, allowed = sum(needs), math.floor(round(min(max_cost, 1e12) * 100, 6))
    if needed > allowed:
        raise UsageError(
            f"At worst these jobs cost ${needed / 100:.2f} together, and --max-cost is {max_cost:g}. "
            f"Name fewer cells, or give --max-cost {needed / 100:.2f}."
        )
    weights, total = (needs, needed) if needed else ([1] * len(needs), len(needs))
    return [allowed * weight // total / 100 for weight in weights]
