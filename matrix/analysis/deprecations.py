"""Early warning: the deprecations that a project's code meets in a newer cell, and not in an older one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from dlmatrix.matrix.model.axis import ACCELERATOR, HIGHEST, RESOLUTION, Axis, value_on, version_order
from dlmatrix.matrix.model.cell import Cell
from dlmatrix.matrix.results.merged import MergedCheck
from dlmatrix.matrix.results.result import Deprecation


class NewDeprecation(NamedTuple):
    """A deprecation, the checks that meet it, and the newest older cell whose check passed without it."""

    deprecation: Deprecation
    checks: Sequence[MergedCheck]
    not_in: Cell


def new_deprecations(checks: Iterable[MergedCheck]) -> list[NewDeprecation]:
    """Compares only checks that ran the same files, since an edit moves the lines."""
    alike: dict[object, list[MergedCheck]] = {}
    for check in checks:
        if check.check.deprecations is not None:
            cell = check.cell
            key = cell.framework, cell.processor, cell.backend, check.name, check.check.scripts
            alike.setdefault(key, []).append(check)
    found: dict[tuple[str, int, str], NewDeprecation] = {}
    for own in alike.values():
        for deprecation, check, older in _new_among(sorted(own, key=lambda check: _age(check.cell))):
            first = found.get(deprecation.place, NewDeprecation(deprecation, [], older.cell))
            found[deprecation.place] = first._replace(checks=[*first.checks, check])
    return [found[place] for place in sorted(found)]


def _new_among(oldest_first: Sequence[MergedCheck]) -> Iterator[tuple[Deprecation, MergedCheck, MergedCheck]]:
    """Each deprecation with its check, and the newest older check that lacks it."""
    places = {check: {one.place for one in check.check.deprecations or ()} for check in oldest_first}
    for number, check in enumerate(oldest_first):
        # A check that failed, or ran only in part, may never have reached the line.
        older = [one for one in oldest_first[:number] if one.status.works and not one.check.partial]
        older = [one for one in older if _age(one.cell) < _age(check.cell)]
        for deprecation in check.check.deprecations or ():
            if lacking := [one for one in older if deprecation.place not in places[one]]:
                yield deprecation, check, lacking[-1]


def _age(cell: Cell) -> tuple[object, ...]:
    """Sorts cells from the oldest. A cell with no resolution of its own is at the highest."""
    resolution = Axis(RESOLUTION, value_on(RESOLUTION, cell.axes) or HIGHEST)
    others = sorted(axis.position for axis in cell.axes if axis.name not in (RESOLUTION, ACCELERATOR))
    return version_order(cell.version), cell.version, resolution.position, others
