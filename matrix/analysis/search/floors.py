"""From each dependency's oldest working release to floors that work together."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from dlmatrix.matrix.analysis.search.halving import Row, halve
from dlmatrix.matrix.analysis.search.outcome import Packages, Stack, named
from dlmatrix.matrix.analysis.search.trials import Inconclusive, Side, Trials
from dlmatrix.matrix.results.text import some

_MOST_NAMES = 6


@dataclass(frozen=True)
class Floors:
    """Releases that passed side by side, in one run and in its repeats."""

    versions: Packages = field(default_factory=dict)
    inconclusive: str | None = None  # why there are none


def find_floors(
    working: Mapping[str, Sequence[str]], ways_to_install: Callable[[Packages], Iterable[Stack]], trials: Trials
) -> Floors:
    """`working` has each package's releases that work beside the others' usual ones, the oldest first.

    Where the oldest do not work together, the packages are lowered one after another, each as far as it then goes.
    """

    @cache
    def best_way(pins: frozenset[tuple[str, str]]) -> Stack | None:
        tried = None
        for tried in ways_to_install(dict(pins)):
            if trials.verdict(tried, _label(dict(pins))) is Side.GOOD:
                break
        return tried

    def works(pins: Packages) -> bool:
        return trials.verdict(best_way(frozenset(pins.items())), _label(pins)) is Side.GOOD

    def lowered(name: str, others: Packages) -> str:
        releases = working[name][::-1]
        if works({**others, name: releases[-1]}):
            return releases[-1]
        row = Row(releases, lambda release: best_way(frozenset({**others, name: release}.items())))
        oldest = halve(row, trials, -1, len(releases) - 1).good
        if oldest < 0:
            raise Inconclusive(f"No release of {name} that was tried works beside {_label(others)}.")
        return releases[oldest]

    floors = {name: releases[0] for name, releases in working.items()}
    try:
        if not works(floors):
            floors = {}
            for name in working:
                floors[name] = lowered(name, floors)
        stack = best_way(frozenset(floors.items()))
        assert stack
        trials.confirm({stack: _label(floors)})
    except Inconclusive as why:
        return Floors(inconclusive=str(why))
    return Floors(floors)


def _label(pins: Packages) -> str:
    return some([named(*pin) for pin in sorted(pins.items())], _MOST_NAMES)
