"""Where a cell stands on one thing under test, once all of its results are taken together."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from functools import cached_property
from typing import Any

from dlmatrix.matrix.model.axis import LATEST
from dlmatrix.matrix.model.cell import MOVING_VERSIONS, Cell
from dlmatrix.matrix.model.processor import PROCESSORS
from dlmatrix.matrix.results.result import CellResult, CheckResult, Kind, Status, Tested
from dlmatrix.matrix.results.subject import Build, Subject

LONG_AGO = datetime.min.replace(tzinfo=timezone.utc)
# A place in the order of events. It is one date, behind any later dates that are known to have come first.
Position = tuple[datetime, ...]


def uses_accelerator(cell: Cell) -> bool:
    """Whether the cell's checks run on an accelerator. A processor from a later release is taken for one."""
    return cell.processor not in PROCESSORS or PROCESSORS[cell.processor].is_accelerator


@dataclass(frozen=True)
class ResultFile:
    """One result and where it was found. `in_order` adds what it learns of dates, and a `Request` the rest."""

    result: CellResult
    folder: str  # that holds it, and that its logs count from
    after: Position = ()  # the end of the runs that it follows
    in_the_future: bool = False  # by the reader's clock
    other: str | None = None  # why it is not what was asked about
    outdated: str | None = None  # why its image, or something on top, has changed since
    outdated_checks: Mapping[str, str] = field(default_factory=dict)  # the same for each check
    unchanged: frozenset[str] = frozenset()  # what went on top, and is known to be as it is now

    @cached_property
    def revisions(self) -> dict[str, str]:
        """What went on top, by where it came from. Files that a run never saw make no other revision."""
        pairs = zip(self.result.tested.added_from, self.result.tested.added, strict=False)
        return {origin: origin if origin in self.unchanged else label for origin, label in pairs}

    @cached_property
    def build(self) -> Build:
        return Build(self.result.tested.runtime, self.result.lock, frozenset(self.revisions.values()))

    @cached_property
    def meanings(self) -> dict[object, str]:
        """What the run found each name to mean: a file or a folder on top, and `latest` or `nightly` in its cell."""
        found: dict[object, str] = dict(self.revisions.items())
        versions = [self.result.packages.get(axis.name) for axis in self.cell.axes if axis.value == LATEST]
        if self.cell.version in MOVING_VERSIONS:
            versions.append(self.result.version)
        if versions and self.result.tested.confirmed:
            found[self.cell, self.line, self.sort] = ", ".join(map(str, versions))
        return found

    @property
    def sort(self) -> tuple[str | None, ...]:
        """A build for another platform or another Python is no successor."""
        return self.result.tested.platform, *(self.result.tested.python or "").split(".")[:2]

    @property
    def line(self) -> tuple[Kind, frozenset[str]]:
        """The same for builds that succeed each other: images, or wheels, with the same things on top."""
        return self.result.tested.kind, frozenset(self.result.tested.added_from)

    @cached_property
    def cell(self) -> Cell:
        return self.result.cell_parts or Cell.parse(self.result.cell)

    @cached_property
    def last_active(self) -> datetime:
        moments = [self.result.started, *(check.finished for check in self.result.checks)]
        return max(filter(None, moments), default=LONG_AGO)

    def with_tested(self, **changes: Any) -> ResultFile:
        """The same file, with more known of what it tested."""
        tested = replace(self.result.tested, **changes)
        return self if tested == self.result.tested else replace(self, result=replace(self.result, tested=tested))

    def position_of(self, moment: datetime) -> Position:
        """Where a moment of this run falls among the moments of all runs."""
        if not self.after:
            return (moment,)
        return (*(earlier for earlier in self.after if earlier >= moment), moment)

    @property
    def began(self) -> Position:
        return self.position_of(self.result.started or self.last_active)

    @property
    def ended(self) -> Position:
        return self.position_of(self.last_active)


@dataclass(frozen=True, eq=False, slots=True)
class MergedCheck:
    """The last word on one check. A check that has no result has no file."""

    cell: Cell
    check: CheckResult
    file: ResultFile | None = None
    elsewhere: tuple[MergedCheck, ...] = ()  # its last word on each other runner and model, none worse than this
    required_on: str | None = None  # the model on which it should have run, and has not
    names_its_runner: bool = False  # as it ran on several

    @classmethod
    def of(cls, check: CheckResult, file: ResultFile) -> MergedCheck:
        return cls(file.cell, check, file)

    @classmethod
    def absent(cls, cell: Cell, name: str, reason: str, status: Status = Status.NOT_RUN) -> MergedCheck:
        return cls(cell, CheckResult(name, status, reason))

    @property
    def name(self) -> str:
        return self.check.name

    @property
    def status(self) -> Status:
        return self.check.status

    @property
    def label(self) -> str:
        return f"{self.cell.name}/{self.name}"

    @property
    def subject(self) -> Subject:
        assert self.file
        check = self.check
        baseline = tuple(measured.expected for measured in check.measurements)
        return Subject(self.file.build, check.name, check.declaration, check.scripts, *self.place, baseline)

    @property
    def place(self) -> tuple[str | None, str | None]:
        """The kind of runner, and the accelerator's model."""
        return self.file.result.runner if self.file else None, self.accelerator

    @property
    def accelerator(self) -> str | None:
        """The model that its verdict belongs to. A CPU cell has none, whatever else its host holds."""
        if not uses_accelerator(self.cell):
            return None
        return (self.check.ran_on and self.check.ran_on.model) or self.asked_for

    @property
    def asked_for(self) -> str | None:
        """The model that its run had to find. Only a try on that model makes up for one that found none."""
        if self.file is None or not self.status.was_tried:
            return self.required_on
        return self.file.result.accelerator

    @property
    def name_and_place(self) -> str:
        where = self.place if self.names_its_runner else [self.accelerator]
        return " on ".join([self.name, *filter(None, reversed(where))])

    @property
    def everywhere(self) -> tuple[MergedCheck, ...]:
        return self, *self.elsewhere

    @property
    def when(self) -> datetime:
        """When it ended. A check that did not finish was cut short after its run's last sign of life."""
        if not self.file:
            return LONG_AGO
        return self.check.finished or self.file.last_active

    @property
    def position(self) -> Position:
        if not self.file:
            return ()
        return self.file.position_of(self.when)

    @property
    def in_the_future(self) -> bool:
        return self.file is not None and self.file.in_the_future

    @property
    def log_path(self) -> str | None:
        if not (self.file and self.check.log):
            return None
        return f"{self.file.folder}/{self.check.log}"


@dataclass(frozen=True, eq=False)
class MergedCell:
    """One cell on one image or set of wheels, with the last word on each of its checks."""

    cell: Cell
    checks: tuple[MergedCheck, ...]
    files: tuple[ResultFile, ...] = ()  # oldest first; none for a cell that has no result
    is_superseded: bool = False  # its name has meant another build since, so it can never be completed

    @property
    def latest(self) -> CellResult | None:
        if not self.files:
            return None
        return self.files[-1].result

    @property
    def deciding_files(self) -> Sequence[ResultFile]:
        """The files that still have the last word on some check."""
        if len(self.files) == 1:
            return self.files
        deciding = {id(outcome.file) for check in self.checks for outcome in check.everywhere}
        return [file for file in self.files if id(file) in deciding]

    @property
    def tested(self) -> Tested:
        if not self.files:
            return Tested()
        return self.files[-1].result.tested

    @property
    def build(self) -> Build | None:
        return self.files[-1].build if self.files else None

    @property
    def kind(self) -> Kind:
        return self.tested.kind

    @property
    def last_active(self) -> datetime:
        if not self.files:
            return LONG_AGO
        return self.files[-1].last_active

    @property
    def oldest_verdict(self) -> datetime:
        """The date of the oldest try that it still rests on."""
        return min((check.when for check in self.checks if check.status.was_tried), default=LONG_AGO)

    @property
    def position(self) -> Position:
        if not self.files:
            return ()
        return self.files[-1].ended

    @cached_property
    def status(self) -> Status:
        return Status.overall(check.status for check in self.checks)

    @cached_property
    def partial(self) -> bool:
        """Whether some checks or cases that apply ran, and others did not."""
        if self.status is Status.NOT_RUN:
            return False
        outcomes = (outcome for check in self.checks for outcome in check.everywhere)
        return any(outcome.status is Status.NOT_RUN or outcome.check.partial for outcome in outcomes)

    @property
    def accelerators(self) -> dict[str, Status]:
        """The models that its checks ran on, and the worst status on each."""
        worst: dict[str, Status] = {}
        for check in self.checks:
            for outcome in check.everywhere:
                if model := outcome.accelerator:
                    worst[model] = Status.overall([outcome.status, worst.get(model, Status.SKIPPED)])
        return dict(sorted(worst.items()))

    @property
    def impossible(self) -> str | None:
        """Why the cell cannot exist, if that is all that came of it."""
        if self.status is not Status.SKIPPED:
            return None
        return next((check.check.reason for check in self.checks if check.check.is_ruled_out), None)

    @property
    def warnings(self) -> list[str]:
        """The warnings about the cell as a whole, from the results that still count."""
        return list(dict.fromkeys(sentence for file in self.deciding_files for sentence in file.result.warnings))
