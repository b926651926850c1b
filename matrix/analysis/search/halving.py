"""Finding where a row of candidates turns from good to bad, when some of them say neither."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

from dlmatrix.matrix.analysis.search.outcome import Fault, Stack
from dlmatrix.matrix.analysis.search.trials import Side, Trials

# Between two candidates that say nothing, the others most likely say nothing either.
_MOST_LONG_SHOTS = 8
_MOST_LONG_SHOTS_IN_ONE_FAILURE = 1  # where those two fail alike


@dataclass(frozen=True)
class Row:
    """Days, tags, commits or releases, from the good side to the bad."""

    names: Sequence[str]
    stack_of: Callable[[str], Stack | None]  # None if there is no such stack. It is asked more than once
    label_of: Callable[[str], str] = str  # for messages
    # For each place, how likely it is to be the first bad one, given the failure. By default, all are alike.
    chances: Callable[[Fault | None], Sequence[float]] | None = None

    def label(self, at: int) -> str:
        return self.label_of(self.names[at])

    def stack(self, at: int) -> Stack | None:
        return self.stack_of(self.names[at])

    def verdict(self, at: int, trials: Trials, left: int = 0) -> Side:
        return trials.verdict(self.stack(at), self.label(at), left)


class Turn(NamedTuple):
    """The last good place and the first bad. None between them could be judged."""

    good: int
    bad: int
    other_failure: str | None = None  # a sentence on the first place between them that failed in another way


def halvings(candidates: int) -> int:
    """How many runs it takes to single out one of this many."""
    return math.ceil(math.log2(max(candidates, 1)))


def halve(row: Row, trials: Trials, good: int, bad: int, unjudged: Collection[int] = ()) -> Turn:
    """Narrows a turn. Either place may lie just outside the row, and is then taken on trust.

    With `unjudged` places, no pass is known yet, and one is looked for between those and the failure.
    """
    chances = row.chances(trials.followed) if row.chances and bad - good > 2 else [1.0] * len(row.names)
    up_to = [*accumulate([*chances, 1.0]), 0.0]  # with the two places outside the row
    unknown, long_shots = set(unjudged), 0
    while True:
        gaps = _gaps(good, bad, unknown)
        at = _middle_of_likeliest([gaps[-1]] if unjudged and good < 0 else [gaps[0], gaps[-1]], up_to)
        if at is None and long_shots < _most_long_shots(row, trials, gaps):
            at = _middle_of_likeliest(gaps, up_to)
            long_shots += 1
        if at is None:
            return Turn(good, bad, _other_failure(row, trials, gaps))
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


def _other_failure(row: Row, trials: Trials, gaps: Sequence[tuple[int, int]]) -> str | None:
    for _, at in gaps[:-1]:
        if fault := trials.first_fault(row.stack(at)):
            return f"{row.label(at)} fails in another way: {fault.error.rstrip('.')}."
    return None


def _most_long_shots(row: Row, trials: Trials, gaps: Sequence[tuple[int, int]]) -> int:
    faults = {trials.first_fault(row.stack(end)) for _, end in gaps[:-1]}
    return _MOST_LONG_SHOTS_IN_ONE_FAILURE if len(faults) == 1 and None not in faults else _MOST_LONG_SHOTS


def _middle_of_likeliest(gaps: Sequence[tuple[int, int]], up_to: Sequence[float]) -> int | None:
    """The place that parts a gap's chances most evenly. `up_to` has their sum as far as each place."""
    if not (wide := [(start, end) for start, end in gaps if end - start > 1]):
        return None
    start, end = max(wide, key=lambda gap: up_to[gap[1]] - up_to[gap[0]])
    half = (up_to[start] + up_to[end]) / 2
    return min(range(start + 1, end), key=lambda at: abs(up_to[at] - half))
