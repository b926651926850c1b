"""What a report is about: the results in scope, and what should have been among them."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.axis import ACCELERATOR, value_on
from dlmatrix.matrix.model.cell import Cell
from dlmatrix.matrix.model.image_uri import same_name
from dlmatrix.matrix.model.matrix import CellSpec
from dlmatrix.matrix.model.processor import processor_of
from dlmatrix.matrix.planning.plan import CellPlan, Job
from dlmatrix.matrix.results.builds import Revisions, newest_builds, newest_revisions, of_newest_revisions
from dlmatrix.matrix.results.merge import in_grid_order, merge_in_order
from dlmatrix.matrix.results.merged import MergedCell, MergedCheck, ResultFile
from dlmatrix.matrix.results.ordering import clock_warnings, in_order, maybe_newest
from dlmatrix.matrix.results.result import BY_ACCELERATOR, BY_AXES, CheckResult, Status
from dlmatrix.matrix.results.skips import is_outdated
from dlmatrix.matrix.results.text import some

_DIGEST = re.compile(r"(?:^|@)(sha256:[0-9a-f]+)$")
NO_RESULT = "no result holds it"
NOT_EXPECTED_THEN = "it was skipped by a run without this --expect"
OUTDATED = "it was skipped or excused under an earlier declaration"


class Unreadable(NamedTuple):
    """A file or a folder that may hold a result, and why it was passed over."""

    path: str
    why: str


@dataclass(frozen=True)
class ResultSet:
    """Merged results. Each `only_` method narrows them, and `expecting` adds what is missing."""

    merged: Sequence[MergedCell]  # those that count, in the grid's order
    files: Sequence[ResultFile] = ()  # oldest first; superseded ones too, which are history and cost money
    unreadable: Sequence[Unreadable] = ()
    warnings: Sequence[str] = ()  # about the results as a whole
    image: str | None = None  # the one image that counts
    checks_left_out: Sequence[str] = ()  # by `only_checks`
    _every_revision: Sequence[MergedCell] = ()
    _revisions: Revisions = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        files: Iterable[ResultFile],
        unreadable: Sequence[Unreadable] = (),
        now: datetime | None = None,
        cells: Collection[str] = (),
    ) -> ResultSet:
        """Merges the results of these cells, or of all. Of each --with, only the newest revision counts."""
        ordered = in_order(files, now)
        revisions = newest_revisions(ordered)
        warnings = list(clock_warnings(ordered))
        if cells:
            ordered = [file for file in ordered if file.result.cell in cells]
        merged = merge_in_order(ordered)
        everything = cls(merged, ordered, unreadable, warnings, _every_revision=merged, _revisions=revisions)
        return everything._only_newest_revisions()

    @cached_property
    def cells(self) -> dict[Cell, list[MergedCell]]:
        """Each cell's builds, the newest first."""
        return _by_cell(self.merged)

    def checks(self, *statuses: Status) -> list[MergedCheck]:
        """The checks that have one of these statuses, or all of them."""
        wanted = statuses or tuple(Status)
        return [check for merged in self.merged for check in merged.checks if check.check.status in wanted]

    def outcomes(self, *statuses: Status) -> list[MergedCheck]:
        """As `checks`, but a check that ran on several accelerator models is there once for each."""
        wanted = statuses or tuple(Status)
        return [
            outcome
            for merged in self.merged
            for check in merged.checks
            for outcome in check.on_each_model
            if outcome.check.status in wanted
        ]

    def accounts_for(self, spec: CellSpec) -> bool:
        """Whether the results speak of all the cell's checks. If so, there is no need to work out which apply."""
        builds = self.cells.get(spec.cell, [])
        for merged in builds:
            held = {check.name: check.check for check in merged.checks}
            for declared in spec.checks:
                if declared.name not in held or held[declared.name].skipped_by == BY_ACCELERATOR:
                    return False
                if is_outdated(held[declared.name], declared, spec.image):
                    return False
        return bool(builds)

    def expecting(self, plans: Iterable[CellPlan]) -> ResultSet:
        """The same, with whatever these cells should have run and did not."""
        cells = dict(self.cells)
        for plan in plans:
            builds = cells.get(plan.cell) or [MergedCell(plan.cell, ())]
            cells[plan.cell] = [_completed(merged, plan) for merged in builds]
        return self._holding(merged for builds in cells.values() for merged in builds)

    def requiring(self, models: Sequence[str], plans: Iterable[CellPlan]) -> ResultSet:
        """The same, with each check that has not run on one of these models. `plans` are the cells' on each model."""
        by_title = {plan.title: plan for plan in plans}

        def required(model: str, merged: MergedCell) -> MergedCell:
            if not _is_for(model, merged.cell) or (merged.status.is_red and not merged.tested.confirmed):
                return merged
            plan = by_title.get(merged.cell.on(model))
            # Whoever requires a model is not content to hear that the build has no code for it.
            reason = (plan and plan.impossible) or NO_RESULT
            bound = {check.name for check in plan.declared if check.accelerator not in (None, model)} if plan else ()
            checks = (check if check.name in bound else _required_on(model, check, reason) for check in merged.checks)
            return replace(merged, checks=tuple(checks))

        builds = self.merged
        for model in models:
            if not any(_is_for(model, cell) for cell in self.cells):
                raise UsageError(f"None of these cells runs on {model}. Name cells that do, or drop --accelerator.")
            builds = [required(model, merged) for merged in builds]
        return self._holding(builds)

    def voiding(self, is_void: Callable[[MergedCheck], bool], reason: str) -> ResultSet:
        """The same, with the checks that have such an outcome as not run."""

        def kept(check: MergedCheck) -> MergedCheck:
            if not check.status.is_red and any(map(is_void, check.on_each_model)):
                return MergedCheck.absent(check.cell, check.name, reason)
            return check

        return self._holding(replace(merged, checks=tuple(map(kept, merged.checks))) for merged in self.merged)

    def only_latest(self) -> ResultSet:
        """Keeps each cell's newest image, and its newest wheels."""
        return self._holding(merged for builds in self.cells.values() for merged in newest_builds(builds))

    def only_checks(self, is_wanted: Callable[[str], bool]) -> ResultSet:
        """Keeps the checks whose names are wanted, and notes which others apply."""
        names = dict.fromkeys(check.name for check in self.checks())
        wanted = set(filter(is_wanted, names))
        applying = {check.name for check in self.checks() if check.status is not Status.SKIPPED}
        narrowed = []
        for merged in self.merged:
            if checks := tuple(check for check in merged.checks if check.name in wanted):
                narrowed.append(replace(merged, checks=checks))
        left_out = [name for name in names if name in applying and name not in wanted]
        return replace(self, merged=narrowed, checks_left_out=left_out)

    def only_image(self, image: str) -> ResultSet:
        """Keeps one digest. A tag stands for the digest that it had when it was last tested."""
        pinned = _DIGEST.search(image)
        digests = {pinned[1]} if pinned else self._digests_of(image)
        tested = [file.result.tested for file in self.files]
        names = {image} | {one.image for one in tested if one.image and one.digest in digests}
        kept = []
        for builds in _by_cell(self._every_revision).values():
            aimed = [merged for merged in builds if any(_is_named(file, names) for file in merged.files)]
            counted = [merged for merged in builds if merged.tested.digest in digests]
            if not pinned:
                # A later try at a tag that never saw the image leaves open what the tag holds now.
                counted += [merged for merged in aimed if not merged.tested.confirmed]
            if aimed and not counted:
                counted = [aimed[0].as_not_run("no result of this digest holds it")]
            kept += counted
        shown = image
        if digests and not pinned:
            shown += f" ({', '.join(sorted(digests))})"
        return replace(self._holding(kept)._only_newest_revisions(), image=shown)

    def require_the_image(self) -> None:
        """Raises UsageError if `only_image` has left nothing."""
        if self.merged or not self.image:
            return
        tested = [file.result.tested for file in self.files]
        known = list(dict.fromkeys(f"{one.image} ({one.digest})" for one in tested if one.digest))
        held = f"They hold {some(known, 5)}." if known else "None of them tested an image."
        raise UsageError(f"No result is of {self.image}. {held} Run cells with that --image first.")

    def _holding(self, merged: Iterable[MergedCell]) -> ResultSet:
        return replace(self, merged=in_grid_order(merged))

    def _only_newest_revisions(self) -> ResultSet:
        if not self._revisions:
            return self
        cells = self.cells.values()
        return self._holding(merged for builds in cells for merged in of_newest_revisions(builds, self._revisions))

    def _digests_of(self, tag: str) -> set[str]:
        seen = [file for file in self.files if file.result.tested.digest and _is_named(file, [tag])]
        # The run that began last pulled last, however long an earlier one took.
        return {file.result.tested.digest or "" for file in maybe_newest(seen)}


def _by_cell(cells: Iterable[MergedCell]) -> dict[Cell, list[MergedCell]]:
    by_cell: dict[Cell, list[MergedCell]] = {}
    for merged in cells:
        by_cell.setdefault(merged.cell, []).append(merged)
    return by_cell


def _is_named(file: ResultFile, names: Iterable[str]) -> bool:
    return any(same_name(file.result.tested.image or "", name) for name in names)


def _completed(merged: MergedCell, plan: CellPlan) -> MergedCell:
    """The same build, with each check of the plan that its results do not answer for."""
    # A result that never saw its runtime is red already, and may be the remnant of one that was partly retried.
    if not merged.tested.confirmed and merged.status.is_red:
        return merged
    checks = {check.name: check for check in merged.checks if check.check.skipped_by != BY_ACCELERATOR}
    for job in plan.jobs:
        name = job.check.name
        if name not in checks:
            checks[name] = MergedCheck.absent(plan.cell, name, NO_RESULT)
        elif is_outdated(checks[name].check, job.check, job.image):
            checks[name] = MergedCheck.absent(plan.cell, name, OUTDATED)
        elif checks[name].status is Status.SKIPPED and not checks[name].check.is_ruled_out and _is_expected(job):
            checks[name] = MergedCheck.absent(plan.cell, name, NOT_EXPECTED_THEN)
    for name in plan.left_out:
        checks.setdefault(name, MergedCheck.absent(plan.cell, name, NO_RESULT))
    for name in plan.ruled_out:
        skip = CheckResult(name, Status.SKIPPED, plan.impossible, skipped_by=BY_AXES)
        checks.setdefault(name, MergedCheck(plan.cell, skip))
    for name, reason in plan.skipped.items():
        checks.setdefault(name, MergedCheck.absent(plan.cell, name, reason, Status.SKIPPED))
    return replace(merged, checks=tuple(checks.values()))


def _is_expected(job: Job) -> bool:
    return any(name in job.expected for name in (job.check.name, *job.check.prerequisites(job.cell.backend)))


def _required_on(model: str, check: MergedCheck, reason: str) -> MergedCheck:
    """The check, marked as not run on this model unless it has been tried there, or does not apply."""
    if check.status is Status.SKIPPED or any(outcome.accelerator == model for outcome in check.on_each_model):
        return check
    missing = replace(MergedCheck.absent(check.cell, check.name, reason), required_on=model)
    if check.status is Status.NOT_RUN and not check.required_on:
        return missing
    return replace(check, elsewhere=(*check.elsewhere, missing))


def _is_for(model: str, cell: Cell) -> bool:
    """Whether --accelerator would run the cell on this model."""
    return processor_of(model) == cell.processor and value_on(ACCELERATOR, cell.axes) in (None, model)
