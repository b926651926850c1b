"""Where each cell of a run stands, for a terminal to show while the run goes on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from dlmatrix.matrix.results.result import Status
from dlmatrix.matrix.results.text import count

_MOST_CELLS = 10


def overview(cells: Mapping[str, Sequence[Status | None]]) -> list[str]:
    """A line for the whole run, and one for each cell. A check that has not ended has None for its status."""
    done = [name for name, statuses in cells.items() if None not in statuses]
    left = sum(statuses.count(None) for statuses in cells.values())
    lines = [f"{len(done):,} of {count(len(cells), 'cell')} done, {count(left, 'check')} left"]
    shown = sorted(cells, key=lambda name: _interest(cells[name]))[:_MOST_CELLS]
    width = max(map(len, shown), default=0)
    for name, statuses in cells.items():
        if name in shown:
            lines.append(f"  {name:{width}}  {_tally(statuses)}")
    if len(cells) > len(shown):
        lines.append(f"  and {count(len(cells) - len(shown), 'other cell')}")
    return lines


def _interest(statuses: Sequence[Status | None]) -> int:
    """Where there is no room for all, a red cell comes first, then one that has begun, then one that waits."""
    if any(status and status.is_red for status in statuses):
        return 0
    if None not in statuses:
        return 3
    return 1 if any(statuses) else 2


def _tally(statuses: Sequence[Status | None]) -> str:
    numbers = Counter(statuses)
    parts = [f"{numbers[status]} {status.value}" for status in Status if numbers[status]]
    if numbers[None]:
        parts.append(f"{numbers[None]} left")
    return ", ".join(parts) or "nothing applies"
