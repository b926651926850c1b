"""What a report is about: the results in scope, and what should have been among them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.axis import ACCELERATOR, value_on
from dlmatrix.matrix.model.cell import Cell
from dlmatrix.matrix.model.contents import has_package
from dlmatrix.matrix.model.matrix import CellSpec
from dlmatrix.matrix.model.processor import processor_of
from dlmatrix.matrix.planning.plan import CellPlan, Job
from dlmatrix.matrix.results.merge import in_grid_order, merge
from dlmatrix.matrix.results.merged import MergedCell, MergedCheck, ResultFile
from dlmatrix.matrix.results.ordering import clock_warnings, in_order, maybe_newest
from dlmatrix.matrix.results.result import BY_ACCELERATOR, BY_AXES, CheckResult, Status

NO_RESULT = "it has no result"
NOT_EXPECTED_THEN = "it was skipped by a run without this --expect"


class Unreadable(NamedTuple):
    """A file or a folder that may hold a result, and why it was passed over."""

    path: str
    why: str


@dataclass(frozen=True)
class ResultSet:
    """Merged results. Each `only_` method narrows them, and `expecting` and `requiring` add what is missing."""

    merged: Sequence[MergedCell]  # those that count, in the grid's order
    files: Sequence[ResultFile] = ()  # oldest first; superseded ones too, which are history and cost money
    unreadable: Sequence[Unreadable] = ()
    warnings: Sequence[str] = ()  # about the results as a whole
    image: str | None = None  # the one image that counts
    checks_left_out: Sequence[str] = ()  # by `only_checks`

    @classmethod
    def of(
        cls,
        files: Iterable[ResultFile],
        unreadable: Sequence[Unreadable] = (),
        now: datetime | None = None,
        cells: Collection[str] = (),
        mark: Callable[[list[ResultFile]], list[ResultFile]] = list,
    ) -> ResultSet:
        """Merges the results of these cells, or of all. `mark` says which of them are history: see `Request`."""
        ordered = list(_with_image_ids(in_order(files, now)))
        chosen = [file for file in ordered if not cells or file.result.cell in cells]
        merged = merge(_against_newest(mark(chosen), ordered))
        return cls(merged, chosen, unreadable, list(clock_warnings(ordered)))

    @cached_property
    def cells(self) -> dict[Cell, list[MergedCell]]:
        """Each cell's builds, the newest first."""
        by_cell: dict[Cell, list[MergedCell]] = {}
        for merged in self.merged:
            by_cell.setdefault(merged.cell, []).append(merged)
        return by_cell

    def checks(self, *statuses: Status) -> list[MergedCheck]:
        """The checks that have one of these statuses, or all of them."""
        wanted = statuses or tuple(Status)
        return [check for merged in self.merged for check in merged.checks if check.check.status in wanted]

    def outcomes(self, *statuses: Status) -> list[MergedCheck]:
        """As `checks`, but a check that ran on several runners or models is there once for each."""
        wanted = statuses or tuple(Status)
        return [outcome for check in self.checks() for outcome in check.everywhere if outcome.check.status in wanted]

    def accounts_for(self, spec: CellSpec) -> bool:
        """Whether the results speak of all the cell's checks. If so, there is no need to work out which apply."""
        builds = self.cells.get(spec.cell, [])
        for merged in builds:
            held = {check.name for check in merged.checks if check.file and check.check.skipped_by != BY_ACCELERATOR}
            if not merged.is_superseded and any(check.name not in held for check in spec.checks):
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
            if not _is_for(model, merged.cell) or not _has_to_be_whole(merged):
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

    def requiring_platforms(self, platforms: Mapping[Cell, Iterable[str]]) -> ResultSet:
        """The same, with each platform of the image that a cell has not run on."""
        missing = []
        for cell, builds in self.cells.items():
            tested = {merged.tested.platform for merged in builds if merged.tested.confirmed}
            names = [check.name for check in builds[0].checks if check.status is not Status.SKIPPED]
            for platform in platforms[cell]:
                if tested and platform not in tested:
                    reason = f"the image is also for {platform}, on which it has not run"
                    missing.append(MergedCell(cell, tuple(MergedCheck.absent(cell, name, reason) for name in names)))
        return self._holding([*self.merged, *missing])

    def voiding(self, why_void: Callable[[MergedCheck], str | None]) -> ResultSet:
        """The same, with the checks that have such an outcome as not run."""

        def kept(check: MergedCheck) -> MergedCheck:
            reason = next(filter(None, map(why_void, check.everywhere)), None)
            return MergedCheck.absent(check.cell, check.name, reason) if reason and not check.status.is_red else check

        return self._holding(replace(merged, checks=tuple(map(kept, merged.checks))) for merged in self.merged)

    def only_latest(self) -> ResultSet:
        """Keeps each cell's newest image and newest wheels, with any later try that never got as far as them."""

        def line_of(file: ResultFile) -> object:
            return file.cell, file.line, file.result.runner, file.result.tested.platform

        files = [file for merged in self.merged for file in merged.files]
        confirmed = [file for file in files if file.result.tested.confirmed]
        newest = set(map(id, [*maybe_newest(files, line_of), *maybe_newest(confirmed, line_of)]))
        return self._holding(one for one in self.merged if not (one.files and newest.isdisjoint(map(id, one.files))))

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

    def _holding(self, merged: Iterable[MergedCell]) -> ResultSet:
        return replace(self, merged=in_grid_order(merged))


def _with_image_ids(files: list[ResultFile]) -> Iterator[ResultFile]:
    """A cluster knows an image by its digest alone. Another result of that digest may tell its id."""
    ids = {(one.digest, one.platform): one.image_id for one in (file.result.tested for file in files) if one.image_id}
    for file in files:
        image_id = ids.get((file.result.tested.digest, file.result.tested.platform))
        yield file.with_tested(image_id=image_id) if image_id else file


def _against_newest(files: Iterable[ResultFile], everything: Iterable[ResultFile]) -> Iterator[ResultFile]:
    """A name that no checkout has answered for means what it did in the newest run, even if that run is history."""
    by_name: dict[object, list[ResultFile]] = {}
    for file in everything:
        if file.meanings and file.result.status is not Status.SKIPPED:
            for name in file.meanings:
                by_name.setdefault(name, []).append(file)
    newest = {name: {file.meanings[name] for file in maybe_newest(own)} for name, own in by_name.items()}
    for file in files:
        for name, meaning in file.meanings.items():
            if not file.outdated and name not in file.unchanged and meaning not in newest.get(name, [meaning]):
                file = replace(file, outdated=f"it ran only with an older revision than {min(newest[name])}")
        yield file


def _has_to_be_whole(merged: MergedCell) -> bool:
    """One that never saw its runtime is red already."""
    return not merged.is_superseded and (merged.tested.confirmed or not merged.status.is_red)


def _completed(merged: MergedCell, plan: CellPlan) -> MergedCell:
    """The same build, with each check of the plan that its results do not answer for."""
    if not _has_to_be_whole(merged):
        return merged
    checks = {check.name: check for check in merged.checks if check.check.skipped_by != BY_ACCELERATOR}
    for job in plan.jobs:
        check = checks.setdefault(job.check.name, MergedCheck.absent(plan.cell, job.check.name, NO_RESULT))
        if check.status is Status.SKIPPED and not check.check.is_ruled_out and _is_expected(job):
            checks[check.name] = MergedCheck.absent(plan.cell, check.name, NOT_EXPECTED_THEN)
        elif check.status.works and (names := _not_found(job.facts.required, merged)):
            reason = f"no result shows that {names[0]} is there: the cell has to pass with --expect {names[0]}"
            checks[check.name] = MergedCheck.absent(plan.cell, check.name, reason)
    for name in plan.left_out:
        checks.setdefault(name, MergedCheck.absent(plan.cell, name, NO_RESULT))
    for name in plan.ruled_out:
        skip = CheckResult(name, Status.SKIPPED, plan.impossible, skipped_by=BY_AXES)
        checks.setdefault(name, MergedCheck(plan.cell, skip))
    for name, reason in plan.skipped.items():
        if name not in checks or (name not in plan.ruled_out and _no_longer_applies(checks[name], plan)):
            checks[name] = MergedCheck.absent(plan.cell, name, reason, Status.SKIPPED)
    return replace(merged, checks=tuple(checks.values()))


def _no_longer_applies(check: MergedCheck, plan: CellPlan) -> bool:
    """Whether a check that has not run is skipped wherever it runs, and not only with the options of this plan."""
    declared = next(one for one in plan.declared if one.name == check.name)
    facts = CellSpec(plan.cell, plan.image, plan.declared).facts
    return check.status is Status.NOT_RUN and (bool(check.check.skipped_by) or bool(declared.skip_reason(facts)))


def _is_expected(job: Job) -> bool:
    return any(name in job.expected for name in (job.check.name, *job.check.prerequisites(job.cell.backend)))


def _not_found(required: Sequence[str], merged: MergedCell) -> list[str]:
    """Those of these packages and programs that no result of the build shows to be in it."""
    for file in merged.files:
        found = {name for check in file.result.checks for name in check.found}
        required = [name for name in required if name not in found and not has_package(file.result.packages, name)]
    return list(required)


def _required_on(model: str, check: MergedCheck, reason: str) -> MergedCheck:
    """The check, marked as not run on this model unless it has been tried there, or does not apply."""
    if check.status is Status.SKIPPED or any(outcome.accelerator == model for outcome in check.everywhere):
        return check
    missing = replace(MergedCheck.absent(check.cell, check.name, reason), required_on=model)
    if check.status is Status.NOT_RUN and not check.required_on:
        return missing
    return replace(check, elsewhere=(*check.elsewhere, missing))


def _is_for(model: str, cell: Cell) -> bool:
    """Whether --accelerator would run the cell on this model."""
    return processor_of(model) == cell.processor and value_on(ACCELERATOR, cell.axes) in (None, model)
