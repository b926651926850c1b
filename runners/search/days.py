"""The row of a search by days: the days on the good end's Python, and then the later Pythons on the bad day."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from datetime import date, timedelta
from functools import cache
from itertools import pairwise

from packaging.version import Version

from dlmatrix.matrix.analysis.search.halving import Row
from dlmatrix.matrix.analysis.search.outcome import BUILD_TOOL, PYTHON, Fault, Stack
from dlmatrix.matrix.analysis.search.suspects import chances_of_releases, names_python, suspects_among
from dlmatrix.runners.packages.index import Index, Unresolvable
from dlmatrix.runners.packages.pythons import minor_of
from dlmatrix.runners.search.stacks import ResolvedStacks
from dlmatrix.runners.support.errors import NoVerdict

# Shares of the chance of being the culprit.
_OF_EACH_SUSPECT, _OF_THE_OTHERS, _OF_ANY_DAY = (10.0, 3.0), 1, 0.25
_OF_PYTHON, _OF_PYTHON_IF_NAMED = 2, 40
_MOST_OTHERS = 8  # whose releases are listed, where the failure names no package


def row_of_days(first: date, last: date, python: str, stacks: ResolvedStacks) -> Row:
    """From the first day on this Python to the last day on the stacks' own."""
    days = [first + timedelta(count) for count in range((last - first).days + 1)]
    later = [f"3.{minor}" for minor in range(minor_of(python) + 1, minor_of(stacks.index.python) + 1)]
    places = [*((day, python) for day in days), *((last, one) for one in later)]
    by_name = {f"{day} on Python {one}" if later else str(day): (day, one) for day, one in places}

    @cache
    def stack_of(name: str) -> Stack | None:
        with suppress(Unresolvable):
            return stacks.on(*by_name[name])
        return None

    def chances(fault: Fault | None) -> list[float]:
        end = stack_of(list(by_name)[-1])
        assert end
        is_python = bool(later) and names_python(fault)
        of_python = _OF_PYTHON_IF_NAMED if is_python else _OF_PYTHON
        found = [*[_OF_ANY_DAY / len(days)] * len(days), *(of_python / len(later) for _ in later)]
        for name, share in _shares(end, fault, stacks, with_others=not is_python).items():
            with suppress(NoVerdict):  # a guess is not worth the search
                own = _chances_along(places, name.removeprefix(BUILD_TOOL), stacks.index)
                scale = share / max(sum(own), 1)
                found = [chance + more * scale for chance, more in zip(found, own, strict=True)]
        return found

    return Row(list(by_name), stack_of, chances=chances)


def _shares(end: Stack, fault: Fault | None, stacks: ResolvedStacks, with_others: bool) -> dict[str, float]:
    suspects = suspects_among(end.pins, fault)
    if suspects or not with_others:
        return dict(zip(suspects, _OF_EACH_SUSPECT, strict=False))
    others = sorted(end.packages.keys() - {PYTHON}, key=lambda name: (name not in stacks.declared, name))
    return dict.fromkeys(others[:_MOST_OTHERS], _OF_THE_OTHERS)


def _chances_along(places: Sequence[tuple[date, str]], name: str, usual: Index) -> list[float]:
    """For each place, the chance that a release of this package which is new there is the one to break something."""
    by_day = {}
    for python in dict.fromkeys(python for _, python in places):
        index = usual if python == usual.python_series else usual.for_python(f"{python}.99", None)
        by_day[python] = index.by_day(name)
    releases = sorted({release for days in by_day.values() for release in days.values()})
    of_releases = dict(zip(releases, chances_of_releases(list(map(str, releases))), strict=False))
    newest: list[Version] = []
    for day, python in places:
        if newest and day != places[-1][0]:
            newest.append(by_day[python].get(day, newest[-1]))
        else:
            newest.append(max((one for then, one in by_day[python].items() if then <= day), default=Version("0")))
    steps = [
        [of_releases[one] for one in releases if old < one <= new] if old != new else []
        for old, new in pairwise(newest)
    ]
    return [0.0, *map(sum, steps)]
