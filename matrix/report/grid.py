"""The compatibility grid: for each framework, versions down, and processor and backend across.

Further axes go down too, but for the last one, which goes across if there is room.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from typing import NamedTuple

from dlmatrix.matrix.model.axis import Axis
from dlmatrix.matrix.model.cell import MOVING_VERSIONS, Cell
from dlmatrix.matrix.results.merged import MergedCell
from dlmatrix.matrix.results.result import Status
from dlmatrix.matrix.results.result_set import ResultSet

# Each status differs in its letters, so that nothing depends on colour.
WORDS = {status: status.value for status in Status}
WORDS |= {Status.FAILED: "FAILED", Status.ERROR: "ERROR", Status.SKIPPED: "n/a"}
MEANINGS = {
    Status.FAILED: "a check said no, crashed or timed out",
    Status.ERROR: "no verdict",
    Status.XFAILED: "a known issue",
    Status.FLAKY: "passed on a retry",
    Status.XPASSED: "a known issue is gone",
    Status.PASSED: "works",
    Status.NOT_RUN: "applies, but has no result",
    Status.SKIPPED: "does not apply",
}
SYMBOLS = dict(zip(Status, "✗!△↻↑✓○–", strict=True))  # noqa: RUF001  # the dash is meant
PARTIAL = "*"
PARTIAL_SYMBOL = "◐"
_MOST_COLUMNS_WITH_AN_AXIS = 6


class Column(NamedTuple):
    """One column of a grid."""

    processor: str
    backend: str
    axis: Axis | None = None

    @property
    def heading(self) -> str:
        """What tells it from its processor's other columns."""
        return f"{self.backend} {self.axis.label}" if self.axis else self.backend


class Mark(NamedTuple):
    """What a square shows of one build."""

    status: Status
    partial: bool
    ran: int  # whole checks, of those that apply
    applying: int
    models: tuple[str, ...]  # the accelerators on which it has this status
    oldest_verdict: datetime

    @classmethod
    def of(cls, merged: MergedCell) -> Mark:
        applying = [check.check for check in merged.checks if check.status is not Status.SKIPPED]
        ran = sum(check.status.was_tried and not check.partial for check in applying)
        models = tuple(model for model, status in merged.accelerators.items() if status is merged.status)
        return cls(merged.status, merged.partial, ran, len(applying), models, merged.oldest_verdict)

    @property
    def symbol(self) -> str:
        """The status's symbol. A pass of only some checks does not get that of a whole one."""
        if self.partial and self.status.works:
            return PARTIAL_SYMBOL
        return SYMBOLS[self.status]

    def __str__(self) -> str:
        if self.partial:
            return WORDS[self.status] + PARTIAL
        return WORDS[self.status]


class Square(NamedTuple):
    """A cell's marks, the worst first. It has several where its builds disagree."""

    cell: Cell
    marks: list[Mark]


@dataclass(frozen=True)
class Grid:
    """One framework's squares, by the heading of their row and then their column."""

    framework: str
    columns: Sequence[Column]
    rows: Mapping[str, Mapping[Column, Square]]

    @property
    def processors(self) -> dict[str, list[Column]]:
        return {name: list(columns) for name, columns in groupby(self.columns, key=lambda column: column.processor)}

    @property
    def squares(self) -> list[Square]:
        return [square for row in self.rows.values() for square in row.values()]

    @property
    def is_red(self) -> bool:
        return any(square.marks[0].status.is_red for square in self.squares)


def grids(results: ResultSet) -> list[Grid]:
    by_framework = groupby(results.cells, key=lambda cell: cell.framework)
    return [_grid(framework, list(cells), results) for framework, cells in by_framework]


def legend(shown: Sequence[Grid]) -> dict[str, str]:
    """Explains what these grids show, and nothing else."""
    squares = [square for grid in shown for square in grid.squares]
    marks = [mark for square in squares for mark in square.marks]
    statuses = {mark.status for mark in marks} - {Status.PASSED}
    entries = {WORDS[status]: MEANINGS[status] for status in Status if status in statuses}
    if any(mark.partial for mark in marks):
        entries[PARTIAL] = "partial, some checks or cases did not run"
    if any(len(square.marks) > 1 for square in squares):
        entries["a/b"] = "results of different images, wheels or --with"
    return entries


def _grid(framework: str, cells: Sequence[Cell], results: ResultSet) -> Grid:
    across = _axis_across(cells)
    rows: dict[str, dict[Column, Square]] = {}
    by_row: dict[tuple[str, ...], list[Cell]] = {}
    for cell in cells:
        by_row.setdefault((cell.version, *(axis.label for axis in cell.axes if axis.name != across)), []).append(cell)
    for (version, *labels), row in by_row.items():
        heading = " ".join([_with_versions_found(version, row, results), *labels])
        rows[heading] = {_column(cell, across): Square(cell, _marks(results.cells[cell])) for cell in row}

    def place(cell: Cell) -> tuple[object, ...]:
        along = [axis.position for axis in cell.axes if axis.name == across]
        return cell.column[0], cell.processor, cell.column, along

    return Grid(framework, list(dict.fromkeys(_column(cell, across) for cell in sorted(cells, key=place))), rows)


def _column(cell: Cell, across: str | None) -> Column:
    return Column(cell.processor, cell.backend, next((axis for axis in cell.axes if axis.name == across), None))


def _axis_across(cells: Sequence[Cell]) -> str | None:
    """The name of the axis whose values get columns: the cells' last, if they agree on it and it makes few."""
    last = {cell.axes[-1].name for cell in cells if cell.axes}
    if len(last) != 1:
        return None
    [name] = last
    return name if len({_column(cell, name) for cell in cells}) <= _MOST_COLUMNS_WITH_AN_AXIS else None


def _with_versions_found(version: str, row: Sequence[Cell], results: ResultSet) -> str:
    """The version, and for latest or nightly what that was in each cell's newest result."""
    if version not in MOVING_VERSIONS:
        return version
    newest = (results.cells[cell][0].latest for cell in row)
    found = dict.fromkeys(result.version for result in newest if result and result.version)
    return f"{version} ({', '.join(found)})" if found else version


def _marks(builds: Sequence[MergedCell]) -> list[Mark]:
    """Marks the newest of the builds that look alike."""
    newest = {(merged.status.rank, not merged.partial): merged for merged in reversed(builds)}
    return [Mark.of(newest[look]) for look in sorted(newest)]
