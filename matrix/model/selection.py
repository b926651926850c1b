"""Choosing cells and checks by globs."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase

from dlmatrix.matrix.errors import UsageError, did_you_mean
from dlmatrix.matrix.model.cell import Cell


def matches(name: str, globs: Iterable[str]) -> bool:
    return any(fnmatchcase(name, glob) for glob in globs)


def is_glob(pattern: str) -> bool:
    return any(character in pattern for character in "*?[")


def select(names: Collection[str], patterns: Sequence[str], kind: str) -> list[str]:
    """The names that match any of the globs, in their own order. A glob that matches nothing is an error."""
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise _no_match(pattern, names, kind)
    return [name for name in names if matches(name, patterns)]


def select_cells(declared: Iterable[Cell], patterns: Sequence[str], others: Iterable[Cell] = ()) -> list[str]:
    """The names of the cells that the globs select, in their own order. A glob that selects nothing is an error.

    A name that leaves out axes selects every cell along them, unless it is a declared cell's own.
    """
    exact = {cell.name: cell for cell in declared}
    cells = exact | {cell.name: cell for cell in others}
    by_name: dict[str, list[str]] = {}
    for own, cell in cells.items():
        for name in cell.names:
            by_name.setdefault(name, []).append(own)
    chosen = set()
    for pattern in patterns:
        if pattern in exact:
            found = [pattern]
        elif is_glob(pattern):
            found = [own for name, selected in by_name.items() if fnmatchcase(name, pattern) for own in selected]
        else:
            found = by_name.get(pattern, [])
        if not found:
            raise _no_match(pattern, by_name, "cell")
        chosen.update(found)
    return [name for name in cells if name in chosen]


def _no_match(pattern: str, names: Collection[str], kind: str) -> UsageError:
    listing = "list" if kind == "cell" else "-l"
    hint = did_you_mean(pattern, names) or f" `dlmatrix {listing}` or `nox -l` lists the {kind}s."
    return UsageError(f"No {kind} matches {pattern!r}.{hint}")
