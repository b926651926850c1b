"""A plan, for people and for programs."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tabulate import tabulate

from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.planning.cost import Lifetime, usd
from dlmatrix.matrix.planning.plan import Allocation, CellPlan, Job, Plan
from dlmatrix.matrix.planning.request import Request
from dlmatrix.matrix.results.text import some

_LEFT_OUT = "left out by --check or --skip-check"
_NO_TIMER = "An endpoint has no timer of its own: if dlmatrix is killed, it is billed until `cleanup` deletes it."


@dataclass(frozen=True)
class PlanReport:
    """What a run would do, and what it would cost."""

    plan: Plan
    runner: str
    tested: Callable[[Image], str | None]
    lifetime: Callable[[Allocation], Lifetime] | None  # None where hosts are not rented
    request: Callable[[Job], Request] | None = None  # on a cluster
    manifest: Callable[[Job], str] | None = None  # what that cluster would be sent
    is_verbose: bool = False

    @property
    def expected_usd(self) -> float:
        return sum(self._cost(allocation)[0] for allocation in self.plan.allocations)

    @property
    def worst_usd(self) -> float:
        return sum(self._cost(allocation)[1] for allocation in self.plan.allocations)

    @property
    def caveats(self) -> list[str]:
        """What has to be said wherever the cost is."""
        jobs = (job for allocation in self.plan.allocations for job in allocation.jobs)
        return [_NO_TIMER] if any(job.check.launcher == "endpoint" for job in jobs) else []

    def json(self) -> str:
        cells = [
            {
                "cell": cell.cell.name,
                "axes": dict(cell.cell.axes),
                "accelerator": cell.model,
                "impossible": cell.impossible,
                "warnings": cell.warnings,
                "image": self.tested(cell.image),
                "checks": [{"name": name, "skipped": reason} for name, reason in _checks(cell).items()],
            }
            for cell in self.plan.cells
        ]
        hosts = [self._host_json(allocation) for allocation in self.plan.allocations]
        totals = {"expected_usd": round(self.expected_usd, 4), "worst_usd": round(self.worst_usd, 4)}
        return json.dumps(
            {"on": self.runner, "cells": cells, "hosts": hosts, **totals, "caveats": self.caveats}, indent=1
        )

    def table(self) -> str:
        lines = [line for cell in self.plan.cells for line in self._cell_lines(cell)]
        if self.lifetime:
            headers = ["hosts", "for", "checks", "$/hour", "expected", "worst"]
            rows = [self._host_row(allocation) for allocation in self.plan.allocations]
            rows.append(["total", "", "", "", f"${self.expected_usd:.2f}", f"${self.worst_usd:.2f}"])
            lines += ["", tabulate(rows, headers, disable_numparse=True), *self.caveats, *self._alternatives()]
        if self.request:
            asked = Counter(str(self.request(job)) for allocation in self.plan.allocations for job in allocation.jobs)
            rows = [[str(jobs), request] for request, jobs in asked.items()]
            lines += ["", tabulate(rows, ["jobs", "each asks for"], disable_numparse=True)]
        return "\n".join([*lines, *self._manifests()])

    def _manifests(self) -> Iterator[str]:
        """One for each image and size of job. The others differ only in their names and their time limits."""
        if not (self.is_verbose and self.request and self.manifest):
            return
        alike: dict[tuple[Image, Request], list[Job]] = {}
        for job in self.plan.jobs:
            alike.setdefault((job.image, self.request(job)), []).append(job)
        for first, *others in alike.values():
            more = f", and {len(others)} more of this size" if others else ""
            yield f"\n---\n# {first.name}{more}\n{self.manifest(first)}"

    def _cost(self, allocation: Allocation) -> tuple[float, float]:
        if not self.lifetime:
            return 0, 0
        life, price = self.lifetime(allocation), allocation.count * allocation.candidates[0].usd_per_hour
        return usd(price, life.expected_seconds), usd(price, life.timer_seconds)

    def _cell_lines(self, cell: CellPlan) -> Iterator[str]:
        yield f"{cell.title}  {self.tested(cell.image) or ''}".rstrip()
        if cell.impossible:
            yield f"  skipped, as it {cell.impossible}"
            return
        yield from (f"  warning: {sentence}" for sentence in cell.warnings)
        if cell.jobs:
            yield f"  runs {', '.join(job.check.name for job in cell.jobs)}"
        yield from (f"  skips {name}: {reason}" for name, reason in _checks(cell).items() if reason)

    def _host_row(self, allocation: Allocation) -> list[str]:
        chosen, (expected, worst) = allocation.candidates[0], self._cost(allocation)
        price = f"{allocation.count * chosen.usd_per_hour:.3f}"
        hosts = f"{allocation.count} x {chosen.name}"
        purpose = f"{allocation.image} on {model}" if (model := allocation.jobs[0].model) else str(allocation.image)
        return [hosts, purpose, str(len(allocation.jobs)), price, f"${expected:.2f}", f"${worst:.2f}"]

    def _host_json(self, allocation: Allocation) -> dict[str, object]:
        candidates = [candidate.name for candidate in allocation.candidates] if self.lifetime else []
        expected, worst = self._cost(allocation)
        return {
            "instance_type": next(iter(candidates), None),
            "count": allocation.count,
            "accelerator": allocation.jobs[0].accelerator,
            "jobs": [self._job_json(job) for job in allocation.jobs],
            "fallbacks": candidates[1:],
            "rejected": dict(allocation.rejected) if self.lifetime else {},
            "expected_usd": round(expected, 4),
            "worst_usd": round(worst, 4),
        }

    def _job_json(self, job: Job) -> dict[str, object]:
        named: dict[str, object] = {"cell": job.cell.name, "check": job.check.name}
        if not self.request:
            return named
        if self.is_verbose and self.manifest:
            named["manifest"] = self.manifest(job)
        request = self.request(job)
        asked = {"nodes": request.nodes, "cores": request.cores, "memory_gib": request.memory_gib}
        return {**named, "request": {**asked, "accelerators": request.chips}}

    def _alternatives(self) -> Iterator[str]:
        is_of_one_image = len({allocation.image for allocation in self.plan.allocations}) <= 1
        if is_of_one_image or self.is_verbose:
            for allocation in self.plan.allocations:
                chosen, *fallbacks = allocation.candidates
                yield f"\n{chosen.name} ({chosen.hardware}) is the cheapest that fits."
                if fallbacks:
                    yield f"  if there is no capacity: {', '.join(fallback.name for fallback in fallbacks)}"
                if self.is_verbose:
                    yield from _rejections(allocation)
        if not self.is_verbose:
            yield "\n--verbose shows why other types were passed over."


def _rejections(allocation: Allocation) -> Iterator[str]:
    by_reason: dict[str, list[str]] = {}
    for name, reason in allocation.rejected.items():
        by_reason.setdefault(reason, []).append(name)
    for reason, names in by_reason.items():
        yield f"  not {some(names, 4)}: {reason}"


def _checks(cell: CellPlan) -> dict[str, str | None]:
    return {**{job.check.name: None for job in cell.jobs}, **cell.skipped, **dict.fromkeys(cell.left_out, _LEFT_OUT)}
