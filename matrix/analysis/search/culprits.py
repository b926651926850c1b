"""From a good stack and a bad one to the fewest package changes that make the difference.

Nothing is blamed by inference. Each finding is two stacks that were both run, and differ in nothing but its changes.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import chain
from typing import NamedTuple, Protocol

from packaging.version import InvalidVersion, Version

from dlmatrix.matrix.analysis.packages import PackageChange, changes_between
from dlmatrix.matrix.analysis.search.halving import Row, halve, halvings
from dlmatrix.matrix.analysis.search.outcome import BUILD_TOOL, PYTHON, Packages, Stack, is_installed, named
from dlmatrix.matrix.analysis.search.suspects import chances_of_releases, suspects_among
from dlmatrix.matrix.analysis.search.trials import Side, Trials
from dlmatrix.matrix.results.text import count

USUAL_RELEASES = 4  # between two versions of a package, for the estimate of the runs left
_MOST_FRUITLESS_RUNS = 12  # to split one set of changes
_MOST_LEADS = 3  # of packages that move together, those whose releases are searched


class Stacks(Protocol):
    """Makes stacks out of package versions."""

    @property
    def named(self) -> Collection[str]:
        """The packages that the user or the cell asks for by name."""

    def resolve(self, wanted: Mapping[str, str | None], preferred: Packages) -> Stack | None:
        """A stack with these packages, or None. Where no version is given, it keeps the preferred one if it can."""

    def releases(self, name: str) -> Sequence[Version]:
        """Every release of a package that could be installed, oldest first."""


@dataclass(frozen=True)
class Finding:
    """Two stacks, of which the first is good and the second bad."""

    good: Stack
    bad: Stack
    open_releases: Sequence[str] = ()  # between the two, which could not be judged
    lead: str | None = None  # the package whose releases were searched
    other_failure: str | None = None  # a sentence, if one of the open releases fails in another way

    @cached_property
    def changes(self) -> list[PackageChange]:
        """The lead's first. There are several only if they could not be tried apart."""
        changes = changes_between(self.good.packages, self.bad.packages)
        return sorted(changes, key=lambda change: (change.name != self.lead, change.name.startswith(BUILD_TOOL)))


class Culprits(NamedTuple):
    """The failure takes all of these findings together."""

    findings: Sequence[Finding]
    are_enough: bool  # they were seen to cause it with no other change


class _Mix(NamedTuple):
    """The good stack, with some packages as the bad one has them."""

    moved: frozenset[str]
    stack: Stack


def find_culprits(good: Stack, bad: Stack, stacks: Stacks, trials: Trials) -> Culprits:
    """Both stacks have been judged already."""
    mixer = _Mixer(good, bad, stacks, trials)
    low, high = mixer.none, mixer.all
    turns: list[tuple[_Mix, _Mix]] = []
    trials.later = halvings(USUAL_RELEASES) + 2 * trials.confirmations + 2
    while True:
        passing, high = mixer.isolate(low, high)
        turns.append((passing, high))
        alone = mixer.mix(low.moved | (high.moved - passing.moved))
        verdict = mixer.verdict(alone)
        if alone is None or verdict is not Side.GOOD or not low.moved < alone.moved < high.moved:
            break
        low = alone  # it takes another change too
    findings = [Finding(passing.stack, failing.stack) for passing, failing in turns]
    are_enough = verdict is Side.BAD
    if alone and are_enough:
        findings = [mixer.without_the_rest(alone, *turn) for turn in turns]
    return Culprits([to_releases(finding, stacks, trials) for finding in findings], are_enough)


def to_releases(finding: Finding, stacks: Stacks, trials: Trials, done: Collection[str] = ()) -> Finding:
    """Narrows a finding to a last good and a first bad release. The releases of `done` were searched already."""
    trials.later = 2 * trials.confirmations + 2
    searched = set(done)
    if searched:
        finding = _separated(finding, stacks, trials)
    while len(searched) < _MOST_LEADS:
        movers = [change for change in finding.changes if change.before and change.after]
        movers = [change for change in movers if change.name not in searched]
        if not movers:
            break
        change = min(movers, key=lambda change: (not is_installed(change.name), change.name not in stacks.named))
        searched.add(change.name)
        narrower = _by_release(finding, change, stacks, trials)
        has_moved = (narrower.good, narrower.bad) != (finding.good, finding.bad)
        if has_moved:
            finding = _separated(narrower, stacks, trials)
        elif finding.lead is None:
            finding = narrower
    return finding


def releases_between(releases: Sequence[Version], good: str, bad: str) -> list[str]:
    """From `good` to `bad`, both included. Pre-releases count only if an end is one."""
    with suppress(InvalidVersion):
        start, end = Version(good), Version(bad)
        between = [release for release in releases if min(start, end) < release < max(start, end)]
        if not (start.is_prerelease or end.is_prerelease):
            between = [release for release in between if not release.is_prerelease]
        return [good, *map(str, sorted(between, reverse=start > end)), bad]
    return [good, bad]


def row_of_releases(package: str, names: Sequence[str], stack_of: Callable[[str], Stack | None]) -> Row:
    return Row(names, stack_of, partial(named, package), lambda _: chances_of_releases(names))


def _by_release(finding: Finding, change: PackageChange, stacks: Stacks, trials: Trials) -> Finding:
    assert change.before
    assert change.after
    ends = {change.before: finding.good, change.after: finding.bad}
    others = finding.bad.packages

    @cache
    def stack_of(version: str) -> Stack | None:
        if version in ends:
            return ends[version]
        return stacks.resolve({**dict.fromkeys(others), change.name: version}, {**finding.good.packages, **others})

    names = releases_between(stacks.releases(change.name), change.before, change.after)
    row = row_of_releases(change.name, names, stack_of)
    turn = halve(row, trials, 0, len(row.names) - 1)
    good, bad = row.stack(turn.good), row.stack(turn.bad)
    assert good
    assert bad
    return Finding(good, bad, row.names[turn.good + 1 : turn.bad], change.name, turn.other_failure)


def _separated(finding: Finding, stacks: Stacks, trials: Trials) -> Finding:
    """The finding without those changes that a release has only dragged along."""
    mixer = _Mixer(finding.good, finding.bad, stacks, trials)
    good, bad = mixer.isolate(mixer.none, mixer.all)
    if finding.lead in bad.moved - good.moved:
        return replace(finding, good=good.stack, bad=bad.stack)
    return Finding(good.stack, bad.stack)


class _Mixer:
    """Makes and judges the stacks that lie between two."""

    def __init__(self, good: Stack, bad: Stack, stacks: Stacks, trials: Trials) -> None:
        self._good, self._bad = good.packages, bad.packages
        self._stacks = stacks
        self._trials = trials
        self._changes = {change.name: change for change in changes_between(good.packages, bad.packages)}
        self.none = _Mix(frozenset(), good)
        self.all = _Mix(frozenset(self._changes), bad)
        self._mixes: dict[frozenset[str], _Mix | None] = {mix.moved: mix for mix in (self.none, self.all)}

    def mix(self, moved: frozenset[str]) -> _Mix | None:
        """The good stack with these changes, and with any others that they force."""
        if moved not in self._mixes:
            self._mixes[moved] = self._resolve(moved)
        return self._mixes[moved]

    def verdict(self, mix: _Mix | None, left: int = 0) -> Side:
        if mix is None:
            return Side.UNKNOWN
        label = f"{len(mix.moved)} of {count(len(self._changes), 'change')}"
        if len(mix.moved) <= 2:
            label = "only " + " and ".join(named(name, self._changes[name].after) for name in sorted(mix.moved))
        return self._trials.verdict(mix.stack, label, left)

    def isolate(self, good: _Mix, bad: _Mix) -> tuple[_Mix, _Mix]:
        """Brings a good mix and a bad one as close together as they will come."""
        while between := self._judged_between(good, bad):
            if self.verdict(between) is Side.GOOD:
                good = between
            else:
                bad = between
        return good, bad

    def without_the_rest(self, needed: _Mix, good: _Mix, bad: _Mix) -> Finding:
        """The turn from `good` to `bad`, shown on a stack that has no change but those `needed`, if it can be."""
        turning = bad.moved - good.moved
        lacking = self.mix(needed.moved - turning)
        if lacking and needed.moved - lacking.moved == turning and self.verdict(lacking) is Side.GOOD:
            return Finding(lacking.stack, needed.stack)
        return Finding(good.stack, bad.stack)

    def _judged_between(self, good: _Mix, bad: _Mix) -> _Mix | None:
        undecided = [name for name in self._changes if name in bad.moved - good.moved]
        tried: set[frozenset[str]] = set()
        for part in chain(self._likely_parts(undecided), _parts(undecided)):
            mix = self.mix(good.moved | part)
            if mix is None or not good.moved < mix.moved < bad.moved:
                continue
            if self.verdict(mix, halvings(len(undecided))) is not Side.UNKNOWN:
                return mix
            tried.add(mix.moved)
            if len(tried) == _MOST_FRUITLESS_RUNS:
                break
        return None

    def _likely_parts(self, undecided: Sequence[str]) -> Iterator[frozenset[str]]:
        """What the failure names, each alone. Then Python, and the build tools, which are all or nothing at first."""
        for name in suspects_among(undecided, self._trials.followed):
            yield frozenset([name])
        if PYTHON in undecided:
            yield frozenset([PYTHON])
        if tools := frozenset(name for name in undecided if name.startswith(BUILD_TOOL)):
            yield frozenset(undecided) - tools

    def _resolve(self, moved: frozenset[str]) -> _Mix | None:
        wanted: dict[str, str | None] = dict(self._good)
        for name, change in self._changes.items():
            if name in moved and change.after:
                wanted[name] = change.after
            elif name in moved:
                del wanted[name]
            elif change.before:
                wanted[name] = None
        stack = self._stacks.resolve(wanted, {**self._bad, **self._good})
        if stack is None:
            # A newer release may need the newer Python.
            return self.mix(moved | {PYTHON}) if PYTHON in self._changes and PYTHON not in moved else None
        held = stack.packages
        forced = frozenset(name for name in self._changes if held.get(name) != self._good.get(name))
        if all(held.get(name) == self._bad.get(name) for name in forced):
            return _Mix(forced, stack)
        # The resolver chose a third version for some package. That has to be the bad one.
        return self.mix(moved | forced) if forced - moved else None


def _parts(names: Sequence[str]) -> Iterator[frozenset[str]]:
    """Ways to take some of the names: a half, then a quarter or all but a quarter, and so on down to one."""
    size = len(names)
    while size > 1:
        size = (size + 1) // 2
        for start in range(0, len(names), size):
            part = frozenset(names[start : start + size])
            yield part
            yield frozenset(names) - part
