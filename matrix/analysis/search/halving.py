"""Finding where a row of candidates turns from good to bad, when some of them say neither."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from dlmatrix.matrix.analysis.search.outcome import Stack
from dlmatrix.matrix.analysis.search.trials import Side, Trials

# Between two candidates that say nothing, the others most likely say nothing either.
_MOST_LONG_SHOTS = 8


@dataclass(frozen=True)
class Row:
    """Days, tags or releases, from the good side to the bad."""

    names: Sequence[str]
    stack_of: Callable[[str], Stack | None]  # None if there is no such stack. It is asked more than once
    prefix: str = ""  # before a name, in messages

    def label(self, at: int) -> str:
        return f"{self.prefix}{self.names[at]}"

    def stack(self, at: int) -> Stack | None:
        return self.stack_of(self.names[at])

    def verdict(self, at: int, trials: Trials, left: int = 0) -> Side:
        return trials.verdict(self.stack(at), self.label(at), left)


class Turn(NamedTuple):
    """The last good place and the first bad. None between them could be judged."""

    good: int
    bad: int


def halvings(candidates: int) -> int:
    """How many runs it takes to single out one of this many."""
    return math.ceil(math.log2(max(candidates, 1)))


def halve(row: Row, trials: Trials, good: int, bad: int) -> Turn:
    """Narrows a turn. Either place may lie just outside the row, and is then taken on trust."""
    unknown: set[int] = set()
    long_shots = 0
    while True:
        at = _middle_of_widest(_outer_gaps(good, bad, unknown))
        if at is None and long_shots < _MOST_LONG_SHOTS:
            at = _middle_of_widest(_gaps(good, bad, unknown))
            long_shots += 1
        if at is None:
            return Turn(good, bad)
        verdict = row.verdict(at, trials, halvings(bad - good) - 1)
        if verdict is Side.GOOD:
            good = at
        elif verdict is Side.BAD:
            bad = at
        else:
            unknown.add(at)


def step_back(row: Row, trials: Trials) -> Turn:
    """Goes back from the row's bad end in growing strides, to a good place. That is -1 if it finds none."""
    bad = at = len(row.names) - 1
    stride = 1
    while at > 0:
        at = max(at - stride, 0)
        stride *= 2
        verdict = row.verdict(at, trials, halvings(stride))
        if verdict is Side.GOOD:
            return Turn(at, bad)
        if verdict is Side.BAD:
            bad = at
    return Turn(-1, bad)


def _gaps(good: int, bad: int, unknown: Collection[int]) -> list[tuple[int, int]]:
    return list(pairwise([good, *sorted(at for at in unknown if good < at < bad), bad]))


def _outer_gaps(good: int, bad: int, unknown: Collection[int]) -> list[tuple[int, int]]:
    gaps = _gaps(good, bad, unknown)
    return [gaps[0], gaps[-1]]


def _middle_of_widest(gaps: Sequence[tuple[int, int]]) -> int | None:
    start, end = max(gaps, key=lambda gap: gap[1] - gap[0])
    return (start + end) // 2 if end - start > 1 else None
