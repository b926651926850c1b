"""Finding the releases of one package with which a check passes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from dlmatrix.matrix.analysis.packages import changes_between
from dlmatrix.matrix.analysis.search.halving import Row, halve, halvings
from dlmatrix.matrix.analysis.search.outcome import Outcome, Packages, Stack
from dlmatrix.matrix.analysis.search.trials import Inconclusive, Side, Trials
from dlmatrix.matrix.results.result import Status
from dlmatrix.matrix.results.text import some

_MOST_TRIES_FOR_A_PASS = 12
_MOST_NAMES = 12
_OF_ITS_TIME = "beside the packages of its time"
_NOT_RESOLVED = Outcome(Status.SKIPPED, "it cannot be installed beside the other requirements")
# A stack with this release, and the other packages at these versions where they can be.
Beside = Callable[[str, Packages], Stack | None]


@dataclass(frozen=True)
class Support:
    """Which releases work. Each list has the oldest first."""

    releases: Sequence[str]
    tried: dict[str, Outcome]
    working: Sequence[str] = ()  # tried or assumed
    failing: Sequence[str] = ()  # likewise. Of a release in neither list, nothing is known
    inconclusive: str | None = None  # why, if it is
    notes: list[str] = field(default_factory=list)
    left_out: Sequence[str] = ()  # releases outside the range that the user gave
    elsewhere: Sequence[str] = ()  # releases that are only for other Pythons or platforms
    has_newer: bool = False  # there are later releases than these, which the user left out

    @property
    def range(self) -> str | None:
        """A specifier for those that work. It has no upper bound if the newest does."""
        if not self.working:
            return None
        start, end = self.releases.index(self.working[0]), self.releases.index(self.working[-1])
        parts = [f">={self.working[0]}"]
        parts += [f"!={release}" for release in self.releases[start:end] if release in self.failing]
        if later := self.releases[end + 1 :]:
            parts.append(f"<{later[0]}" if later[0] in self.failing else f"<={self.working[-1]}")
        elif self.has_newer:
            parts.append(f"<={self.working[-1]}")
        return ",".join(parts)

    def assumed(self, releases: Sequence[str]) -> list[str]:
        return [release for release in releases if release not in self.tried]

    def untried_within(self, declared: SpecifierSet) -> list[str]:
        """What would have to run before the declared range could be said to hold."""
        return self.assumed(_to_vouch_for(self.releases, declared))

    def failing_within(self, declared: SpecifierSet) -> list[str]:
        return [release for release in self.failing if declared.contains(release, prereleases=True)]


def _to_vouch_for(releases: Sequence[str], declared: SpecifierSet) -> list[str]:
    """The oldest release in a range, and the newest of each minor version in it."""
    within = list(declared.filter(releases, prereleases=True))
    newest = {Version(release).release[:2]: release for release in within}
    return list(dict.fromkeys([*within[:1], *newest.values()]))


def find_supported(
    package: str,
    releases: Sequence[str],
    ways_to_install: Callable[[str], Iterable[Stack]],
    trials: Trials,
    usual: str | None,
    declared: SpecifierSet | None,
    is_strict: bool = False,
    beside: Beside = lambda release, packages: None,
) -> Support:
    """Starts from the `usual` release, which is likely to work. The ends of the `declared` range are always tried,
    and if it `is_strict`, each of its minor versions.

    A release works if it does in any of its `ways_to_install`, so that it is not blamed for its neighbours. If even
    the first pass needed older neighbours, every release is also tried `beside` those.
    """
    search = _Search(package, releases, ways_to_install, beside, trials)
    try:
        search.run(usual, declared, is_strict)
    except Inconclusive as why:
        return Support(releases, search.tried(), inconclusive=str(why))
    working, failing = search.taken_as(Side.GOOD), search.taken_as(Side.BAD)
    return Support(releases, search.tried(), working, failing, notes=search.notes)


class _Search:
    """Knows a release by its place in the list."""

    def __init__(
        self,
        package: str,
        releases: Sequence[str],
        ways: Callable[[str], Iterable[Stack]],
        beside: Beside,
        trials: Trials,
    ) -> None:
        self.notes: list[str] = []
        self._package = package
        self._releases = releases
        self._ways = ways
        self._beside = beside
        self._older_neighbours: Packages = {}  # with which the first pass came, if today's gave none
        self._trials = trials
        self._noted: dict[Stack, str] = {}  # what the first note rests on, with labels
        self._asked: dict[str, Stack | None] = {}
        self._places = {release: at for at, release in enumerate(releases)}
        # The newest patch of each minor speaks for that minor.
        self._minors = list({Version(release).release[:2]: at for at, release in enumerate(releases)}.values())

    def run(self, usual: str | None, declared: SpecifierSet | None, is_strict: bool) -> None:
        trials, last = self._trials, len(self._releases) - 1
        afterwards = 2 * trials.confirmations + 3
        trials.later = afterwards + halvings(len(self._minors))
        start = self._first_pass(self._places.get(usual or "", last))
        if self.notes and (passing := self._asked[self._releases[start]]):
            # Another package is broken today, so the failures so far say nothing of this one.
            self._older_neighbours, self._asked = passing.pins, {self._releases[start]: passing}
            self.notes.append(f"So the other releases of {self._package} were tried beside those packages first.")
        self._verdict(last)
        if within := [at for at, release in enumerate(self._releases) if declared and release in declared]:
            self._verdict(within[-1])
            # A lower bound is often just right, and then the release below it saves a search.
            if self._verdict(within[0]) is Side.GOOD and within[0] > 0:
                self._verdict(within[0] - 1)
        if declared is not None and is_strict:
            for release in _to_vouch_for(self._releases, declared):
                self._verdict(self._places[release])
        trials.later = afterwards
        self._go_outwards([at for at in reversed(self._minors) if at < start] + [0] * (start > 0))
        if self._verdict(last) is not Side.GOOD:
            self._go_outwards([at for at in self._minors if at > start])
        trials.later = 2 * trials.confirmations
        self._go_up_to_what_cannot_be_judged()
        for good, bad in self._turns():
            self._halve(range(good, bad, 1 if good < bad else -1)[1:])
        trials.later = 0
        sides = [self._releases[at] for turn in self._turns() for at in turn]
        labels = {stack: self._label(release) for release in sides if (stack := self._asked[release])}
        trials.confirm(labels | self._noted)

    def tried(self) -> dict[str, Outcome]:
        """What came of each release that was asked about."""
        outcomes = {}
        for release in sorted(self._asked, key=self._places.__getitem__):
            stack = self._asked[release]
            outcomes[release] = self._trials.outcome(stack, self._label(release)) if stack else _NOT_RESOLVED
        return outcomes

    def taken_as(self, verdict: Side) -> list[str]:
        """Those that had this verdict, and the untried ones between two such. Beyond the last failure, all fail."""
        judged = self._judged()
        beyond = [(-1, Side.BAD), *judged.items(), (len(self._releases), Side.BAD)]
        places = {at for at in judged if judged[at] is verdict}
        for (start, first), (end, second) in pairwise(beyond):
            if first is second is verdict:
                places.update(at for at in range(start + 1, end) if self._releases[at] not in self._asked)
        return [self._releases[at] for at in sorted(places)]

    def _first_pass(self, usual: int) -> int:
        for tries, at in enumerate(dict.fromkeys(self._likely_to_pass(usual))):
            if tries == _MOST_TRIES_FOR_A_PASS:
                break
            if self._verdict(at) is Side.GOOD:
                return at
        raise Inconclusive(
            f"The check passed with none of the releases of {self._package} that were tried. "
            f"If you know of one that works, narrow the search to a range that ends in it: '{self._package}<=X'."
        )

    def _likely_to_pass(self, usual: int) -> Iterator[int]:
        """The usual release, then minors ever further from it, and then all the others, the nearest first."""
        yield usual
        older = [at for at in reversed(self._minors) if at < usual]
        newer = [at for at in self._minors if at > usual]
        for power in range(halvings(len(self._minors)) + 1):
            yield from (side[2**power - 1] for side in (older, newer) if 2**power <= len(side))
        for among in (self._minors, range(len(self._releases))):
            yield from sorted(among, key=lambda at: abs(at - usual))

    def _go_outwards(self, places: Sequence[int]) -> None:
        """Finds the first of these that fails. One broken minor is no end, so the next is tried as well."""
        places = list(dict.fromkeys(places))
        while places:
            judged = self._judged()
            passes = [number for number, at in enumerate(places) if judged.get(at) is Side.GOOD]
            places = places[max(passes, default=-1) + 1 :]
            failures = [number for number, at in enumerate(places) if judged.get(at) is Side.BAD]
            places = places[self._halve(places[: min(failures, default=len(places))]) + 1 :]
            if not places or self._verdict(places[0]) is not Side.GOOD:
                return

    def _go_up_to_what_cannot_be_judged(self) -> None:
        """Where the outermost verdict is a pass, finds the last release beyond it that can still be installed."""
        judged = self._judged()
        oldest, newest = min(judged), max(judged)
        if judged[oldest] is Side.GOOD:
            self._halve(range(oldest - 1, -1, -1))
        if judged[newest] is Side.GOOD:
            self._halve(range(newest + 1, len(self._releases)))

    def _halve(self, places: Sequence[int]) -> int:
        """The number of the first that fails, given a pass before them all and a failure after."""
        row = Row([self._releases[at] for at in places], self._stack, self._label)
        return halve(row, self._trials, -1, len(places)).bad

    def _turns(self) -> list[tuple[int, int]]:
        """Each pass that has a failure as its next verdict, on either side, with that failure."""
        judged = self._judged()
        unlike = [(one, other) for one, other in pairwise(judged) if judged[one] is not judged[other]]
        return [(one, other) if judged[one] is Side.GOOD else (other, one) for one, other in unlike]

    def _judged(self) -> dict[int, Side]:
        verdicts = {at: self._verdict(at) for at in sorted(map(self._places.__getitem__, self._asked))}
        return {at: verdict for at, verdict in verdicts.items() if verdict is not Side.UNKNOWN}

    def _verdict(self, at: int) -> Side:
        release = self._releases[at]
        return self._trials.verdict(self._stack(release), self._label(release))

    def _stack(self, release: str) -> Stack | None:
        if release not in self._asked:
            self._asked[release] = self._best_way(release)
        return self._asked[release]

    def _best_way(self, release: str) -> Stack | None:
        """The first stack with this release that passes, or else the first that fails, or else the first."""
        label, verdicts = self._label(release), dict[Stack, Side]()
        older = self._beside(release, self._older_neighbours) if self._older_neighbours else None
        if older and self._trials.verdict(older, f"{label}, beside the older packages") is Side.GOOD:
            return older
        for stack in self._ways(release):
            verdict = self._trials.verdict(stack, f"{label}, {_OF_ITS_TIME}" if verdicts else label)
            if verdict is Side.GOOD:
                if verdicts:
                    self._note_older_neighbours(label, next(iter(verdicts)), stack)
                return stack
            verdicts[stack] = verdict
        return min(verdicts, key=lambda stack: verdicts[stack] is not Side.BAD, default=None)

    def _note_older_neighbours(self, label: str, usual: Stack, passing: Stack) -> None:
        changes = list(map(str, changes_between(usual.pins, passing.pins)))
        changes = changes or ["with older build tools"]
        reason = self._trials.outcome(usual, label).reason.rstrip(".")
        if not self._noted and self._trials.verdict(usual, label) is Side.BAD:
            # Or a flaky check would pass for one that needs older packages.
            self._noted = {usual: label, passing: f"{label}, {_OF_ITS_TIME}"}
        self.notes.append(
            f"{label} works only {_OF_ITS_TIME} ({some(changes, _MOST_NAMES)}). Beside today's: {reason}."
        )

    def _label(self, release: str) -> str:
        return f"{self._package} {release}"
