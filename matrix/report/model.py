"""What every format of the compatibility report says, worked out once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from dlmatrix.matrix.analysis.contents import compare_contents
from dlmatrix.matrix.analysis.deprecations import NewDeprecation, new_deprecations
from dlmatrix.matrix.analysis.difference import ContentsComparison
from dlmatrix.matrix.analysis.failure_groups import Cause, Problem, by_cause
from dlmatrix.matrix.analysis.first_bad_version import Boundary, boundaries
from dlmatrix.matrix.analysis.gate import Gate
from dlmatrix.matrix.analysis.history import History, histories
from dlmatrix.matrix.analysis.log_excerpt import excerpt, traceback_excerpt
from dlmatrix.matrix.analysis.totals import Totals
from dlmatrix.matrix.model.cell import Cell
from dlmatrix.matrix.results.merge import merge
from dlmatrix.matrix.results.merged import MergedCell, MergedCheck
from dlmatrix.matrix.results.result import Kind, Status
from dlmatrix.matrix.results.result_set import ResultSet
from dlmatrix.matrix.results.text import count, short_digest

LOG_BYTES = 16384
_QUIET_LOG_BYTES = 1024  # for a check that passed
_NEWEST_BUILDS = 3


class Warned(NamedTuple):
    """Where a warning comes from: a check, or the cell as a whole."""

    cell: Cell
    check: str | None


@dataclass(frozen=True)
class Report:
    """Merged results, and what the analyses make of them."""

    results: ResultSet
    read_log: Callable[[MergedCheck, int], str]  # at most that many bytes, from the end
    gate: Gate | None = None
    now: datetime | None = None  # without it, nothing has an age
    declared: Collection[Cell] = ()  # the whole matrix
    unasked: int = 0  # its cells that have no result, if the report was not narrowed to some
    _red_logs: dict[MergedCheck, str] = field(default_factory=dict)

    def log(self, check: MergedCheck) -> str:
        if check.status.works:
            return self.read_log(check, _QUIET_LOG_BYTES)
        if check not in self._red_logs:
            self._red_logs[check] = self.read_log(check, LOG_BYTES)
        return self._red_logs[check]

    def excerpt(self, check: MergedCheck, problem: Problem, lines: int) -> list[str]:
        """What shows a problem best: a case's traceback, or else the end of the log."""
        if problem.case and problem.case.traceback:
            return traceback_excerpt(problem.case.traceback, lines)
        return excerpt(self.log(check), lines)

    def log_excerpt(self, check: MergedCheck, lines: int) -> list[str]:
        """The end of a check's log, unless the tracebacks of its cases tell the whole story."""
        problems = self.problems.get(check)
        if problems and all(problem.case and problem.case.traceback for problem in problems):
            return []
        return excerpt(self.log(check), lines)

    @cached_property
    def causes(self) -> list[Cause]:
        return by_cause(self.results.outcomes(Status.FAILED, Status.ERROR), self.log)

    @cached_property
    def problems(self) -> dict[MergedCheck, list[Problem]]:
        """What went wrong in each red check."""
        problems: dict[MergedCheck, list[Problem]] = {}
        for cause in self.causes:
            for check, problem in cause.members:
                problems.setdefault(check, []).append(problem)
        return problems

    @cached_property
    def boundaries(self) -> list[Boundary]:
        return boundaries(self.results.merged, self.declared)

    @cached_property
    def deprecations(self) -> list[NewDeprecation]:
        return new_deprecations(check for merged in self.newest.values() for check in merged.checks)

    @cached_property
    def histories(self) -> list[History]:
        return histories(self.results)

    @cached_property
    def totals(self) -> Totals:
        return Totals.of(self.results.files)

    @cached_property
    def statuses(self) -> dict[Cell, Status]:
        """Each cell's status: the worst of all that was tested in it."""
        cells = self.results.cells
        return {cell: Status.overall(merged.status for merged in builds) for cell, builds in cells.items()}

    @cached_property
    def tally(self) -> dict[Status, int]:
        """How many cells have each status."""
        statuses = Counter(self.statuses.values())
        return {status: statuses[status] for status in Status if statuses[status]}

    @cached_property
    def partial_cells(self) -> set[Cell]:
        return {merged.cell for merged in self.results.merged if merged.partial}

    @property
    def headline(self) -> str:
        """The tally in words."""
        # As in the verdict, a cell to which nothing applies is not counted.
        tally = {status: number for status, number in self.tally.items() if status is not Status.SKIPPED}
        text = count(sum(tally.values()), "cell")
        if self.results.image:
            text += f" of {self.results.image}"
        if tally:
            text += ": " + ", ".join(f"{number:,} {status.value}" for status, number in tally.items())
        if self.partial_cells:
            text += f"; {len(self.partial_cells):,} partial"
        if skipped := self.tally.get(Status.SKIPPED):
            text += f"; nothing applies to {skipped:,} more"
        return text

    @cached_property
    def left_behind(self) -> dict[tuple[str, str | None], list[str]]:
        """The cells that have left each thing running, by that thing and the command that ends it."""
        left: dict[tuple[str, str | None], list[str]] = {}
        for file in self.results.files:
            for what in file.result.leftovers:
                left.setdefault((what, file.result.cleanup), []).append(file.result.cell)
        return left

    @property
    def leftovers(self) -> list[str]:
        return [f"{what} To end it: {cleanup}" for what, cleanup in self.left_behind]

    @cached_property
    def image_changes(self) -> list[ContentsComparison]:
        """What differs between each cell's newest image and the one that it ran before."""
        pairs = []
        for history in self.histories:
            files = [file for file in history.recent if file.result.contents]
            earlier = [file for file in files if file.result.tested.digest != files[-1].result.tested.digest]
            if earlier:
                pairs.append((merge(earlier[-1:])[0], merge(files[-1:])[0]))
        return [change for change in compare_contents(pairs) if change.differences]

    @cached_property
    def warnings(self) -> dict[str, list[Warned]]:
        """Each warning that the counted results hold, and where. One about the results as a whole is from nowhere."""
        places: dict[str, dict[Warned, None]] = {sentence: {} for sentence in self.results.warnings}
        for merged in self.results.merged:
            for sentence in merged.warnings:
                places.setdefault(sentence, {})[Warned(merged.cell, None)] = None
        for outcome in self.results.outcomes():
            for sentence in outcome.check.warnings:
                places.setdefault(sentence, {})[Warned(outcome.cell, outcome.name)] = None
        return {sentence: list(where) for sentence, where in places.items()}

    @cached_property
    def newest(self) -> dict[tuple[Cell, Kind], MergedCell]:
        """Each cell's newest build of each kind."""
        return {(merged.cell, merged.kind): merged for merged in reversed(self.results.merged)}

    def is_from_an_older_build(self, check: MergedCheck) -> bool:
        if check.file is None:
            return False
        return self.newest[check.cell, check.file.result.tested.kind].build != check.file.build

    @cached_property
    def featured(self) -> dict[Cell, list[MergedCell]]:
        """The builds to show in full: each cell's newest few, and the newest with each status. A year has hundreds."""
        featured = {}
        for cell, builds in self.results.cells.items():
            newest_alike = {(merged.kind, merged.status, merged.partial): merged for merged in reversed(builds)}
            shown = {*builds[:_NEWEST_BUILDS], *newest_alike.values()}
            featured[cell] = [merged for merged in builds if merged in shown]
        return featured

    @cached_property
    def titles(self) -> dict[MergedCell, str]:
        """For each build the cell's name, and where that is not enough, what tells it from the cell's others."""
        titles = {}
        for cell, builds in self.results.cells.items():
            of_kind = Counter(merged.kind for merged in builds)
            seen: Counter[Kind] = Counter()
            for merged in builds:
                seen[merged.kind] += 1
                if len(builds) == 1 or not merged.files:
                    titles[merged] = cell.name
                elif merged.tested.digest and not merged.tested.added:
                    titles[merged] = f"{cell.name} [{short_digest(merged.tested.digest)}]"
                elif of_kind[merged.kind] == 1:
                    titles[merged] = f"{cell.name} [{merged.kind}]"
                else:
                    titles[merged] = f"{cell.name} [{merged.kind} {seen[merged.kind]}]"
        return titles
