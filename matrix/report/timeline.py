"""One run of one cell as bars on a shared axis: launch, boot, pull, each check, and teardown."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from dlmatrix.matrix.results.result import CellResult


class Bar(NamedTuple):
    """One phase or one check."""

    name: str
    kind: str  # "phase", or a check's status
    start: float  # in seconds
    seconds: float


class Timeline(NamedTuple):
    """The bars of one result, the first of which starts at 0."""

    bars: list[Bar]
    seconds: float

    @classmethod
    def of(cls, result: CellResult) -> Timeline:
        bars = sorted(_bars(result), key=lambda bar: bar.start)
        bars = [Bar(name, kind, start - bars[0].start, seconds) for name, kind, start, seconds in bars]
        return cls(bars, max((bar.start + bar.seconds for bar in bars), default=0))

    def share(self, seconds: float) -> float:
        """How much of the axis that time takes, from 0 to 1."""
        return round(seconds / (self.seconds or 1), 4)


def _bars(result: CellResult) -> Iterator[Bar]:
    for phase in result.phases:
        yield Bar(phase.name, "phase", phase.started.timestamp(), phase.seconds)
    for check in result.checks:
        if check.finished and check.attempts and not check.reused_from:
            yield Bar(check.name, check.status.value, check.finished.timestamp() - check.seconds, check.seconds)
