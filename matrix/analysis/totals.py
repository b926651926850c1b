"""The time and the money that some results took."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from dlmatrix.matrix.results.merged import ResultFile
from dlmatrix.matrix.results.result import CellResult


@dataclass(frozen=True)
class Totals:
    """Sums over every run, whether or not a later one has replaced it."""

    runs: int
    check_seconds: float
    phase_seconds: dict[str, float]
    usd_by_type: dict[str, float]

    @classmethod
    def of(cls, files: Sequence[ResultFile]) -> Totals:
        results = [file.result for file in files]
        checks = sum(check.seconds for result in results for check in result.checks if not check.reused_from)
        return cls(len({result.run_id for result in results}), checks, _phase_seconds(results), _usd_by_type(results))

    @property
    def usd(self) -> float:
        return sum(self.usd_by_type.values())


def _phase_seconds(results: Sequence[CellResult]) -> dict[str, float]:
    seconds: dict[str, float] = {}
    # Cells that share a host each hold a copy of its phases.
    for _, phase in dict.fromkeys((result.run_id, phase) for result in results for phase in result.phases):
        seconds[phase.name] = seconds.get(phase.name, 0) + phase.seconds
    return seconds


def _usd_by_type(results: Sequence[CellResult]) -> dict[str, float]:
    usd: dict[str, float] = {}
    for result in results:
        for host in result.hosts:
            kind = host.instance_type or host.name
            if host.spot:
                kind += " spot"
            if host.cost_usd:
                usd[kind] = usd.get(kind, 0) + host.cost_usd
    return usd
