"""What a cell's earlier runs add: since when a check has failed, and which checks cannot make up their minds."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from dlmatrix.matrix.analysis.packages import PackageChange, changed_packages
from dlmatrix.matrix.model.cell import Cell
from dlmatrix.matrix.results.merged import MergedCheck, ResultFile
from dlmatrix.matrix.results.result import Kind, Status
from dlmatrix.matrix.results.result_set import ResultSet

RECENT_RUNS = 30
_Verdicts = dict[tuple[str, tuple[str | None, str | None]], list[MergedCheck]]  # by check and place


@dataclass(frozen=True)
class Streak:
    """Checks that have failed in every try since one run."""

    checks: list[str]
    accelerator: str | None
    first_failure: ResultFile
    last_pass: ResultFile | None
    failures: int

    @property
    def names(self) -> str:
        if self.accelerator:
            return f"{', '.join(self.checks)} on {self.accelerator}"
        return ", ".join(self.checks)

    @property
    def packages(self) -> list[PackageChange] | None:
        """What changed between the last pass and the first failure."""
        if self.last_pass is None:
            return None
        return changed_packages(self.last_pass.result, self.first_failure.result, self.checks)


class Flaky(NamedTuple):
    """A check that failed, and then passed with nothing changed, in this many of its recent tries."""

    check: str
    times: int
    tries: int


class Series(NamedTuple):
    """A check's time, or one of its metrics, in each recent run that has it."""

    check: str
    metric: str | None  # None for the time, in seconds
    accelerator: str | None
    points: list[tuple[MergedCheck, float]]


@dataclass(frozen=True)
class History:
    """One cell's runs on one kind of thing, whichever image or wheels each night had."""

    cell: Cell
    kind: Kind
    files: Sequence[ResultFile]  # oldest first
    checks: Collection[str]  # those that the report covers
    working: Collection[str]  # those of them that work on all that it is about

    @property
    def recent(self) -> Sequence[ResultFile]:
        return self.files[-RECENT_RUNS:]

    def status_of(self, file: ResultFile) -> Status:
        """The run's status. One that found nothing wrong, but ran only a part, counts as not run."""
        checks = [check for check in file.result.checks if check.name in self.checks]
        status = Status.overall(check.status for check in checks)
        left_out = any(name in self.checks for name in file.result.left_out)
        if status.works and (left_out or any(check.partial for check in checks)):
            return Status.NOT_RUN
        return status

    @cached_property
    def streaks(self) -> list[Streak]:
        """The checks whose last verdict is a failure, gathered by when that began."""
        failing = {name for (name, _), tries in self._recent_verdicts.items() if tries[-1].status is Status.FAILED}
        streaks: dict[object, Streak] = {}
        failing.difference_update(self.working)  # their last failure was of something else, such as another image
        for (name, (_, accelerator)), tries in _verdicts(self.files, failing).items():
            if streak := _streak(tries, accelerator):
                key = accelerator, id(streak.first_failure), id(streak.last_pass), streak.failures
                streaks.setdefault(key, streak).checks.append(name)
        return list(streaks.values())

    @cached_property
    def flaky(self) -> list[Flaky]:
        by_name: dict[str, list[MergedCheck]] = {}
        for (name, _), tries in self._recent_verdicts.items():
            by_name.setdefault(name, []).extend(tries)
        found = [Flaky(name, _flips(tries), len(tries)) for name, tries in by_name.items()]
        return [flaky for flaky in found if flaky.times]

    def series(self) -> Iterator[Series]:
        """What can be plotted. A failed try is left out, as it stopped early, unless it failed by a metric."""
        for (name, (_, accelerator)), tries in self._recent_verdicts.items():
            values: dict[str | None, list[tuple[MergedCheck, float]]] = {}
            for outcome in tries:
                if outcome.status.works or (outcome.check.failure and outcome.check.failure.kind == "metric"):
                    for metric, value in [(None, outcome.check.seconds), *outcome.check.metrics.items()]:
                        if not isinstance(value, str) and math.isfinite(value):
                            values.setdefault(metric, []).append((outcome, value))
            yield from (Series(name, metric, accelerator, own) for metric, own in values.items() if len(own) > 1)

    @cached_property
    def _recent_verdicts(self) -> _Verdicts:
        return _verdicts(self.recent, self.checks)


def histories(results: ResultSet) -> list[History]:
    """The history of each cell and kind in the report that has had more than one run, in the grid's order."""
    files: dict[tuple[Cell, Kind], list[ResultFile]] = {}
    for file in results.files:
        if file.result.status is not Status.SKIPPED:
            files.setdefault((file.cell, file.result.tested.kind), []).append(file)
    found = []
    for cell, builds in results.cells.items():
        names = {check.name for merged in builds for check in merged.checks}
        working = names - {check.name for merged in builds for check in merged.checks if not check.status.works}
        for kind in dict.fromkeys(merged.kind for merged in builds if merged.files):
            if len(files.get((cell, kind), ())) > 1:
                found.append(History(cell, kind, files[cell, kind], names, working))
    return found


def _verdicts(files: Iterable[ResultFile], names: Collection[str]) -> _Verdicts:
    """The verdicts that these checks really earned, oldest first, for each check, runner and model."""
    verdicts: _Verdicts = {}
    for file in files:
        for check in file.result.checks:
            if check.reused_from or check.partial:
                continue
            if check.name in names and check.status.is_verdict:
                outcome = MergedCheck.of(check, file)
                verdicts.setdefault((check.name, outcome.place), []).append(outcome)
    return verdicts


def _streak(tries: Sequence[MergedCheck], accelerator: str | None) -> Streak | None:
    """The failures that end these tries, with no checks yet. A first try that failed is no history."""
    start = len(tries)
    while start and tries[start - 1].status is Status.FAILED:
        start -= 1
    if start == len(tries) or len(tries) == 1:
        return None
    first_failure = tries[start].file
    assert first_failure
    last_pass = None
    if start and tries[start - 1].status.works:
        last_pass = tries[start - 1].file
    return Streak([], accelerator, first_failure, last_pass, len(tries) - start)


def _flips(tries: Iterable[MergedCheck]) -> int:
    """Counts the passes that needed a retry, or that followed a failure on the very same things."""
    flips = 0
    last: dict[object, Status] = {}
    for outcome in tries:
        same_things = outcome.subject, outcome.check.recipe
        had_failed = last.get(same_things) is Status.FAILED
        if outcome.status is Status.FLAKY or (outcome.status.works and had_failed):
            flips += 1
        last[same_things] = outcome.status
    return flips
