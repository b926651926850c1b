"""Where a check or a pytest case works on one version and fails on the next that ran, or the other way round.

The version is the framework's, or a value on any further axis.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise
from typing import NamedTuple

from dlmatrix.matrix.analysis.packages import PackageChange, changed_packages
from dlmatrix.matrix.model.axis import ACCELERATOR, Axis, value_on, version_order
from dlmatrix.matrix.model.cell import Cell
from dlmatrix.matrix.results.merged import MergedCell, MergedCheck
from dlmatrix.matrix.results.result import Case, CellResult, Kind, Status
from dlmatrix.matrix.results.text import some

_MOST_NAMES = 8
VERSION = "version"  # the axis that every cell has: its framework's version


class CaseName(NamedTuple):
    """A pytest case, and the check that it belongs to."""

    check: str
    case: str


@dataclass(frozen=True)
class Boundary:
    """Two cells that differ along one axis, and the checks and cases whose verdicts differ between them."""

    older: Cell
    newer: Cell
    breaks: bool  # or else the newer version is the one that works
    recovers: Cell | None
    untested: Sequence[str]  # versions between the two that have no verdict
    accelerators: tuple[str | None, str | None]
    packages: list[PackageChange] | None  # None where a side did not record them
    scripts_differ: bool = False
    checks: list[str] = field(default_factory=list)
    cases: list[CaseName] = field(default_factory=list)
    axis: str = VERSION

    @property
    def names(self) -> list[str]:
        """What turned here. A check's cases say more than its name does."""
        with_cases = {case.check for case in self.cases}
        return [*(name for name in self.checks if name not in with_cases), *(case.case for case in self.cases)]

    def __str__(self) -> str:
        passes, fails = "pass", "fail"
        if len(self.names) == 1:
            passes, fails = "passes", "fails"
        first, then = fails, passes
        if self.breaks:
            first, then = passes, fails
        newer, axis = self.newer, self.axis
        older = _value(self.older, axis)
        shared = [newer.processor, newer.backend, *(str(other) for other in newer.axes if other.name != axis)]
        if axis == VERSION:
            older = f"{newer.framework} {older}"
        else:
            older = str(Axis(axis, older))
            shared.insert(0, f"{newer.framework} {newer.version}")
        text = f"{some(self.names, _MOST_NAMES)} {first} on {older} and {then} on {_value(newer, axis)}"
        if self.recovers:
            text += f", and {passes} again on {_value(self.recovers, axis)}"
        text += f" ({', '.join(shared)})"
        if self.untested:
            text += f"; no verdict on {some(self.untested, _MOST_NAMES)}"
        if axis != ACCELERATOR and len(set(self.accelerators) - {None}) > 1:
            text += "; the accelerators differ too: {} and {}".format(*self.accelerators)
        if self.scripts_differ:
            text += "; the check's own files differ too, so the version may not be the cause"
        return text


class _Verdict(NamedTuple):
    """What one check, or one of its cases, said on one version."""

    status: Status
    check: MergedCheck
    result: CellResult


class _Turn(NamedTuple):
    """Two neighbouring verdicts that disagree."""

    older: _Verdict
    newer: _Verdict
    recovers: Cell | None = None

    @property
    def scripts_differ(self) -> bool:
        return len({self.older.check.check.scripts, self.newer.check.check.scripts} - {None}) > 1


def boundaries(builds: Sequence[MergedCell], declared: Collection[Cell] = ()) -> list[Boundary]:
    """Finds every boundary among builds that are in the grid's order. `declared` has the matrix's other versions."""
    cells = sorted({*declared, *(merged.cell for merged in builds)}, key=lambda cell: cell.row)
    axes = dict.fromkeys([VERSION, *(axis.name for merged in builds for axis in merged.cell.axes)])
    found = []
    for axis in axes:
        found += _along(axis, [merged for merged in builds if _value(merged.cell, axis)], cells)
    return found


def _along(axis: str, builds: Sequence[MergedCell], cells: Iterable[Cell]) -> list[Boundary]:
    columns: dict[Cell, list[Cell]] = {}
    for cell in cells:
        columns.setdefault(_column_of(cell, axis), []).append(cell)
    found: dict[object, Boundary] = {}
    for (name, case), verdicts in _series(builds, axis):
        for turn in _turns(verdicts):
            sides = [(side.check.cell, side.check.accelerator, side.check.subject.build) for side in turn[:2]]
            companions = [tuple(side.check.check.companions.items()) for side in turn[:2]]
            key = *sides, *companions, turn.older.status.works, turn.recovers, turn.scripts_differ
            if key not in found:
                found[key] = _boundary(turn, columns[_column_of(turn.older.check.cell, axis)], axis)
            if case is None:
                found[key].checks.append(name)
            else:
                found[key].cases.append(CaseName(name, case))
    return list(found.values())


def _value(cell: Cell, axis: str) -> str:
    return cell.version if axis == VERSION else value_on(axis, cell.axes) or ""


def _column_of(cell: Cell, axis: str) -> Cell:
    """What the cells share that differ only along this axis."""
    if axis == VERSION:
        return replace(cell, version="")
    return replace(cell, axes=tuple(Axis(axis, "") if other.name == axis else other for other in cell.axes))


def _boundary(turn: _Turn, column: Sequence[Cell], axis: str) -> Boundary:
    older, newer = turn.older.check, turn.newer.check
    between = column[column.index(older.cell) + 1 : column.index(newer.cell)]
    return Boundary(
        older.cell,
        newer.cell,
        breaks=turn.older.status.works,
        recovers=turn.recovers,
        untested=[_value(cell, axis) for cell in between],
        accelerators=(older.accelerator, newer.accelerator),
        packages=changed_packages(turn.older.result, turn.newer.result, [older.name]),
        scripts_differ=turn.scripts_differ,
        axis=axis,
    )


def _series(builds: Iterable[MergedCell], axis: str) -> Iterator[tuple[tuple[str, str | None], list[_Verdict]]]:
    """Each check's and each case's verdicts down one column. Images are set against images, and wheels likewise."""
    series: dict[tuple[Cell, Kind], dict[tuple[str, str | None], dict[str, _Verdict]]] = {}
    for merged in builds:
        column = series.setdefault((_column_of(merged.cell, axis), merged.kind), {})
        version = _value(merged.cell, axis)
        for check in merged.checks:
            for case, verdict in _verdicts(check):
                verdicts = column.setdefault((check.name, case), {})
                # If any build of a version passes, the version is not to blame.
                if version not in verdicts or (verdict.status.works and not verdicts[version].status.works):
                    verdicts[version] = verdict
    for column in series.values():
        for name, verdicts in column.items():
            yield name, _by_version_held(list(verdicts.values()), axis)


def _by_version_held(verdicts: list[_Verdict], axis: str) -> list[_Verdict]:
    """Along a package's axis, "3" holds the newest 3.x, and so comes after "3.9"."""
    if all(axis in verdict.result.packages for verdict in verdicts):
        return sorted(verdicts, key=lambda verdict: version_order(verdict.result.packages[axis]))
    return verdicts


def _verdicts(check: MergedCheck) -> Iterator[tuple[str | None, _Verdict]]:
    """The check's own verdict, and each case's under its name."""
    if not (check.file and check.status.is_verdict):
        return
    if not check.check.partial or check.status is Status.FAILED:
        yield None, _Verdict(check.status, check, check.file.result)
    for case in check.check.cases:
        status = case.status
        if status is Status.FAILED and check.status is Status.XFAILED:
            status = Status.XFAILED
        if status.is_verdict:
            yield case.name, _Verdict(status, check, check.file.result)
    if not check.check.partial:
        for module in _passing_modules(check.check.cases):
            yield module, _Verdict(Status.PASSED, check, check.file.result)


def _passing_modules(cases: Sequence[Case]) -> list[str]:
    """The files in which cases passed and none failed. One that does not import is a failed case of that name."""
    statuses: dict[str, list[Status]] = {}
    for case in cases:
        module, _, test = case.name.partition("::")
        if test:
            statuses.setdefault(module, []).append(case.status)
    return [module for module, own in statuses.items() if Status.overall(own).works]


def _turns(verdicts: Sequence[_Verdict]) -> Iterator[_Turn]:
    """Finds each break, and a failure that the first working version ends. A known issue is explained already."""
    stretches = [list(alike) for _, alike in groupby(verdicts, key=lambda verdict: verdict.status.works)]
    for index, (before, after) in enumerate(pairwise(stretches)):
        if after[0].status is Status.FAILED:
            later = stretches[index + 2 :]
            yield _Turn(before[-1], after[0], later[0][0].check.cell if later else None)
        elif index == 0 and before[-1].status is Status.FAILED:
            yield _Turn(before[-1], after[0])
