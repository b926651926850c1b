"""One run of one cell as bars on a shared axis: launch, boot, pull, each check, and teardown."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from matrix.result import CellResult


class Bar(NamedTuple):
    name: str
    kind: str  # "phase", or a check's status
    start: float  # in seconds
    seconds: float


class Timeline(NamedTuple):
    bars: list[Bar]  # the first starts at 0
    seconds: float

    @classmethod
    def of(cls, result: CellResult) -> Timeline:
        bars = sorted(_bars(result), key=lambda it: it.start)
        bars = [bar._replace(start=bar.start - bars[0].start) for bar in bars]
        return cls(bars, max((bar.start + bar.seconds for bar in bars), default=0))

    def percent(self, seconds: float) -> str:
        return f"{100 * seconds / (self.seconds or 1):.2f}%"


def _bars(result: CellResult) -> Iterator[Bar]:
    for phase in result.phases:
        yield Bar(phase.name, "phase", phase.started.timestamp(), phase.seconds)
    for check in result.checks:
        if check.finished and check.attempts:
            yield Bar(check.name, check.status.value, check.finished.timestamp() - check.seconds, check.seconds)
