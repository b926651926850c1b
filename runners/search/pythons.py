"""The Pythons that a search's stacks may have, each with the index as it sees it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date

from dlmatrix.runners.packages.index import Index, Unresolvable
from dlmatrix.runners.packages.pythons import find_python, first_day_of

_MOST_OLDER = 3  # than the newest of a day


class Pythons:
    """`usual` is the index for the Python that an ordinary run has. Unless trials run here, any Python may exist."""

    def __init__(self, usual: Index, *, run_here: bool) -> None:
        self.usual = usual
        self._run_here = run_here
        self._indexes: dict[str, Index | None] = {"": usual, usual.python_series: usual}

    def index_for(self, python: str) -> Index:
        """For a minor version, or with none for the usual one. Raises Unresolvable if there is no such Python."""
        if python not in self._indexes:
            self._indexes[python] = self._make(python)
        if not (index := self._indexes[python]):
            raise Unresolvable(f"uv can neither find nor download Python {python}.")
        return index

    def on(self, day: date, allowed: Sequence[str]) -> Iterator[str]:
        """Those that a pass on this day may have had, the likeliest first. `allowed` ends in the usual one."""
        then = [python for python in allowed if first_day_of(python) <= day]
        later = [python for python in allowed if python not in then]
        older = filter(self._exists, then[::-1][: 1 + _MOST_OLDER])
        yield next(older, None) or next(filter(self._exists, later), allowed[-1])
        yield from older

    def index_on(self, day: date, allowed: Sequence[str]) -> Index:
        return self.index_for(next(self.on(day, allowed)))

    def _exists(self, python: str) -> bool:
        with suppress(Unresolvable):
            return bool(self.index_for(python))
        return False

    def _make(self, python: str) -> Index | None:
        if not self._run_here:
            return self.usual.for_python(f"{python}.99", None)
        found = find_python(self.usual.resolver.host, python)
        return self.usual.for_python(*found) if found else None
