"""Which packages differ between two results."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from dlmatrix.matrix.results.result import CellResult
from dlmatrix.matrix.results.text import some


class PackageChange(NamedTuple):
    """One package's version on each side. None means that it is not installed there."""

    name: str
    before: str | None
    after: str | None

    def __str__(self) -> str:
        if self.before and self.after:
            return f"{self.name} {self.before} -> {self.after}"
        if self.after:
            return f"{self.name} {self.after} added"
        return f"{self.name} {self.before} removed"


def changed_packages(before: CellResult, after: CellResult, checks: Collection[str] = ()) -> list[PackageChange] | None:
    """New versions first, and then what was added or removed. None if a side did not record its packages.

    The companions of these `checks` count too.
    """
    if not (before.packages and after.packages):
        return None
    return changes_between(with_companions(before, checks), with_companions(after, checks))


def changes_between(old: Mapping[str, str], new: Mapping[str, str]) -> list[PackageChange]:
    """New versions first, and then what was added or removed."""
    names = sorted({name for name, _ in old.items() ^ new.items()})
    changes = [PackageChange(name, old.get(name), new.get(name)) for name in names]
    return sorted(changes, key=lambda change: not (change.before and change.after))


def with_companions(result: CellResult, checks: Collection[str]) -> dict[str, str]:
    packages = dict(result.packages)
    for check in result.checks:
        if check.name in checks:
            packages.update(check.companions)
    return packages


def describe_floors(result: CellResult) -> list[str]:
    """Says at which version each direct dependency was found, in a cell at the lowest resolution."""
    packages = with_companions(result, [check.name for check in result.checks])
    floors = {name: declared for name, declared in result.floors.items() if name in packages}
    sentences = []
    if lowered := [f"{name} {packages[name]} for {declared}" for name, declared in floors.items() if declared]:
        sentences.append(f"At their floors: {'; '.join(lowered)}.")
    if others := [f"{name} {packages[name]}" for name, declared in floors.items() if not declared]:
        sentences.append(f"With no floor to go to: {', '.join(others)}.")
    return sentences


def describe_packages(changes: Sequence[PackageChange] | None, most: int | None = None) -> str:
    if changes is None:
        return "The packages were not recorded."
    if not changes:
        return "No package differs."
    return f"Packages that differ: {some(list(map(str, changes)), most or len(changes))}."
