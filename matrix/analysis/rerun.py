"""What `run --failed` repeats: the checks whose latest try failed, or had no verdict."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from dlmatrix.matrix.model.matrix import CellSpec
from dlmatrix.matrix.planning.plan import CellPlan, Plan
from dlmatrix.matrix.results.merge import standing
from dlmatrix.matrix.results.merged import MergedCheck, Position, ResultFile
from dlmatrix.matrix.results.result import Kind, Status


def still_red(files: Iterable[ResultFile]) -> list[MergedCheck]:
    """The checks to repeat, once for each runner and model that one is red on. `files` are marked and in order.

    A pass on a rebuilt image settles a failure of the old one. A pass on wheels does not.
    """
    tries: dict[tuple[str, Kind], list[MergedCheck]] = {}
    last_pass: dict[str, Position] = {}
    for file in files:
        for outcome in (MergedCheck.of(check, file) for check in file.result.checks):
            tries.setdefault((outcome.label, file.result.tested.kind), []).append(outcome)
            if outcome.status.works and not (outcome.check.partial or file.other or file.in_the_future):
                last_pass[outcome.label] = outcome.position
    red = []
    for outcome in (outcome for own in tries.values() for outcome in standing(own) if outcome.status.is_red):
        # As when this machine had no GPU, or a package was missing that the noxfile now adds.
        is_beside_the_point = outcome.status is Status.ERROR or (outcome.file and outcome.file.other)
        if not (is_beside_the_point and last_pass.get(outcome.label, ()) > outcome.position):
            red.append(outcome)
    return red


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
