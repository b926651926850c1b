"""What `run --failed` repeats: the checks whose latest try failed, or had no verdict."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from dlmatrix.matrix.model.matrix import CellSpec
from dlmatrix.matrix.planning.plan import CellPlan, Plan
from dlmatrix.matrix.results.merged import MergedCell, MergedCheck, Position
from dlmatrix.matrix.results.result import Kind, Status


def still_red(builds: Iterable[MergedCell]) -> list[MergedCheck]:
    """The checks to repeat, once for each accelerator model that one is red on: see `MergedCheck.accelerator`.

    A pass on a rebuilt image settles a failure of the old one. A pass on wheels does not.
    """
    tries: dict[tuple[str, Kind], list[MergedCheck]] = {}
    for merged in builds:
        for check in merged.checks:
            if check.status.is_red or (check.status.was_tried and not check.check.partial):
                tries.setdefault((check.label, merged.kind), []).append(check)
    red = []
    for (label, kind), own in tries.items():
        on_images = tries.get((label, kind._replace(is_image=True)), [])
        for outcome in _latest(own).on_each_model:
            if outcome.status.is_red and not _moved_on(outcome, on_images):
                red.append(outcome)
    return red


def _latest(tries: Sequence[MergedCheck]) -> MergedCheck:
    """The last try on any build. One that is dated in the future does not get to hide a red one."""
    credible = [check for check in tries if check.status.is_red or not check.in_the_future]
    return max(credible or tries, key=lambda check: (_last_tried(check), check.status.is_red))


def _last_tried(check: MergedCheck) -> Position:
    return max(outcome.position for outcome in check.on_each_model)


def _moved_on(outcome: MergedCheck, on_images: Sequence[MergedCheck]) -> bool:
    """Whether an error no longer matters, as when this machine had no GPU and the check then ran on EC2."""
    if outcome.status is not Status.ERROR:
        return False
    return any(check.position > outcome.position for check in on_images)


def narrowed(specs: Iterable[CellSpec], labels: Collection[str]) -> list[CellSpec]:
    """The cells that have any of these checks, with those checks alone. A label is `cell/check`."""
    kept = []
    for spec in specs:
        if checks := tuple(check for check in spec.checks if f"{spec.cell.name}/{check.name}" in labels):
            kept.append(replace(spec, checks=checks))
    return kept


def as_part_of(plan: Plan, whole: Sequence[CellPlan]) -> Plan:
    """The same plan, owning up to what it leaves out, so that its results read as partial."""
    cells = []
    for part, full in zip(plan.cells, whole, strict=True):
        applicable = [*(job.check.name for job in full.jobs), *full.left_out]
        running = {job.check.name for job in part.jobs}
        left_out = tuple(name for name in applicable if name not in running)
        cells.append(replace(part, skipped=full.skipped, left_out=left_out, declared=full.declared))
    return replace(plan, cells=tuple(cells))
