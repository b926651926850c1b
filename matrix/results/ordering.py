"""Which run came first, when the machines' clocks disagree.

Dates decide, with two exceptions. A result that names a run in `follows` is newer than that run. And a result that is
dated in the reader's future may have been made at any time, so it is never taken to settle one whose date is credible.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from dlmatrix.matrix.model.cell import Cell
from dlmatrix.matrix.results.merged import Position, ResultFile
from dlmatrix.matrix.results.text import date_and_time, some

_CLOCKS_AGREE_WITHIN = timedelta(seconds=5)


def in_order(files: Iterable[ResultFile], now: datetime | None = None) -> list[ResultFile]:
    """The files, oldest first, each knowing what it follows and whether it is dated after `now`."""
    by_date = sorted(files, key=lambda file: (file.last_active, file.result.run_id, file.folder))
    followed = _Followed(by_date)
    placed = []
    for file in by_date:
        if file.result.follows:
            file = replace(file, after=followed.end_of(file))
        if now and file.last_active > now + _CLOCKS_AGREE_WITHIN:
            file = replace(file, in_the_future=True)
        placed.append(file)
    return sorted(placed, key=lambda file: file.ended)


def maybe_newest(
    files: Iterable[ResultFile], of_each: Callable[[ResultFile], object] = lambda _: None
) -> list[ResultFile]:
    """The file that began last, of each group. If its date is in the future, the last credible one may be newer."""
    newest: dict[object, ResultFile] = {}
    for file in sorted(files, key=lambda file: file.began):
        newest[of_each(file), "of all"] = file
        if not file.in_the_future:
            newest[of_each(file), "credible"] = file
    return list(newest.values())


def clock_warnings(files: Sequence[ResultFile]) -> Iterator[str]:
    """A sentence for each run whose date is known to be out of order. `files` are from `in_order`."""
    ahead = {file.result.run_id: file.last_active for file in files if file.in_the_future}
    for run_id, moment in ahead.items():
        yield (
            f"Run {run_id} is dated {date_and_time(moment)}, which is in the future, so its passes settle no failure. "
            "Check the clock of the machine that ran it, and this one's."
        )
    ends = {file.result.run_id: file.last_active for file in files}
    followers: dict[str, dict[str, None]] = {}
    for file in files:
        for run_id in file.result.follows:
            followers.setdefault(run_id, {})[file.result.run_id] = None
    for run_id, later_runs in followers.items():
        if run_id in ends:
            yield (
                f"Run {run_id} is dated {date_and_time(ends[run_id])}, but counts as older than "
                f"{some(list(later_runs), 3)}, which found its results already there. One of the clocks is wrong."
            )


class _Followed:
    """Works out where the runs end that each file follows."""

    def __init__(self, by_date: Sequence[ResultFile]) -> None:
        self._by_run: dict[str, list[ResultFile]] = {}
        for file in by_date:
            self._by_run.setdefault(file.result.run_id, []).append(file)
        self._ends: dict[int, Position] = {}

    def end_of(self, file: ResultFile) -> Position:
        if id(file) not in self._ends:
            self._ends[id(file)] = ()  # so that a circle, which reused run ids can make, ends here
            self._ends[id(file)] = max(map(self._own_end, self._predecessors(file)), default=())
        return self._ends[id(file)]

    def _own_end(self, file: ResultFile) -> Position:
        if not file.result.follows:
            return file.ended
        return replace(file, after=self.end_of(file)).ended

    def _predecessors(self, file: ResultFile) -> Iterator[ResultFile]:
        started = file.result.started or file.last_active
        for run_id in file.result.follows:
            # A run id may have been used again since, and only its first use can have been there already.
            first: dict[Cell, ResultFile] = {}
            for other in self._by_run.get(run_id, ()):
                is_mutual = file.result.run_id in other.result.follows
                if other.last_active > started and not is_mutual:
                    first.setdefault(other.cell, other)
            yield from first.values()
