"""A whole bisection: confirm the ends, find the day, tag or release, go on to the packages, and confirm the answer."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from dlmatrix.matrix.analysis.packages import PackageChange, changes_between
from dlmatrix.matrix.analysis.search.culprits import USUAL_RELEASES, Finding, Stacks, find_culprits, to_releases
from dlmatrix.matrix.analysis.search.halving import Row, Turn, halve, halvings, step_back
from dlmatrix.matrix.analysis.search.outcome import NOTHING, THE_CELL, Packages, Stack
from dlmatrix.matrix.analysis.search.trials import Inconclusive, Side, Trials
from dlmatrix.matrix.results.text import some

_USUAL_CHANGES = 4  # between two days or tags, for the estimate of the runs left
_MOST_NAMES = 8


@dataclass(frozen=True)
class Question:
    """What to search. The row ends in the bad end, and begins with the good one if that `is_known`."""

    row: Row
    is_known: bool
    # Makes stacks on the same base as this one, which was found to hold these packages.
    stacks_like: Callable[[Stack, Packages], Stacks]
    unit: str  # of the row: day, tag, release or run
    package: str | None = None  # if the row is of its releases


@dataclass
class Answer:
    """What a bisection has found. If it is `inconclusive`, it blames nothing."""

    inconclusive: str | None = None  # why
    last_good: str | None = None
    first_bad: str | None = None
    left_open: Sequence[str] = ()  # between those two
    findings: Sequence[Finding] = ()
    suspects: Sequence[PackageChange] = ()  # changes that could not be tried
    is_outside_packages: bool = False
    failing: Stack | None = None  # the stack to reproduce it on
    is_reproduced_on_the_cell: bool = False  # the culprits' bad versions are enough, on top of an ordinary run
    pin_was_enough: bool | None = None  # whether the bad end passes once the first finding is undone
    notes: list[str] = field(default_factory=list)

    @property
    def culprits(self) -> list[PackageChange]:
        return [change for finding in self.findings for change in finding.changes]


class _End(NamedTuple):
    stack: Stack
    label: str
    packages: Packages  # as its run found them


def bisect(question: Question, trials: Trials) -> Answer:
    try:
        return _Bisection(question, trials).run()
    except Inconclusive as why:
        return Answer(inconclusive=str(why))


class _Bisection:
    def __init__(self, question: Question, trials: Trials) -> None:
        self._question = question
        self._row = question.row
        self._trials = trials
        self._answer = Answer()
        self._stacks: Stacks | None = None  # among which the culprits were found

    def run(self) -> Answer:
        row, trials, answer = self._row, self._trials, self._answer
        start, turn = self._find_turn()
        answer.last_good, answer.first_bad = row.names[turn.good], row.names[turn.bad]
        answer.left_open = row.names[turn.good + 1 : turn.bad]
        good, bad = self._end(turn.good), self._end(turn.bad)
        if good.stack.base == bad.stack.base:
            self._blame_packages(good, bad)
        else:
            self._blame_image(good, bad)
        if not answer.findings:
            answer.failing, trials.later = bad.stack, 0
            trials.confirm({good.stack: good.label, bad.stack: bad.label})
            return answer
        if start < turn.good and not self._question.package:
            self._add_earlier_changes(self._end(start))
        answer.findings = list(map(self._as_found, answer.findings))
        answer.failing = answer.findings[-1].bad
        for done, finding in enumerate(answer.findings, 1):
            change = finding.changes[0]
            trials.later = 2 * trials.confirmations * (len(answer.findings) - done) + 2
            trials.confirm(
                {finding.good: _named(change.name, change.before), finding.bad: _named(change.name, change.after)}
            )
        trials.later = 0
        self._try_the_pin()
        self._try_on_the_cell()
        return answer

    def _find_turn(self) -> tuple[int, Turn]:
        """The good end's place, and the turn."""
        row, trials, last = self._row, self._trials, len(self._row.names) - 1
        afterwards = halvings(_USUAL_CHANGES) + halvings(USUAL_RELEASES) + 2 * trials.confirmations + 2
        trials.later = afterwards + halvings(last) + 1
        trials.follow(self._existing(last, "bad"), row.label(last))
        trials.later -= 1
        if self._question.is_known:
            trials.require_good(self._existing(0, "good"), row.label(0))
        trials.later = afterwards
        ends = Turn(0, last) if self._question.is_known else step_back(row, trials)
        turn = halve(row, trials, *ends)
        if turn.good < 0:
            before = ", and nothing before that could be judged" if turn.bad else ""
            raise Inconclusive(
                f"It found no pass: the check fails in this way as far back as {row.label(turn.bad)}{before}. "
                "If you know of a pass, give it as --good."
            )
        return turn.good if ends.good < 0 else ends.good, turn

    def _existing(self, at: int, end: str) -> Stack:
        stack = self._row.stack(at)
        if stack is None:
            raise Inconclusive(f"The {end} end, {self._row.label(at)}, cannot be installed. Give another --{end}.")
        return stack

    def _end(self, at: int) -> _End:
        stack = self._row.stack(at)
        assert stack
        return _End(stack, self._row.label(at), self._trials.found_in(stack))

    def _blame_packages(self, good: _End, bad: _End) -> None:
        stacks = self._question.stacks_like(bad.stack, bad.packages)
        if package := self._question.package:
            finding = Finding(good.stack, bad.stack, self._answer.left_open, package)
            self._answer.findings = [to_releases(finding, stacks, self._trials, done=[package])]
            self._answer.left_open = ()  # the finding has them
        else:
            self._find_culprits(good.stack, bad.stack, stacks)

    def _find_culprits(self, good: Stack, bad: Stack, stacks: Stacks) -> None:
        self._stacks = stacks
        findings, are_enough = find_culprits(good, bad, stacks, self._trials)
        self._answer.findings = [*self._answer.findings, *findings]
        if not are_enough:
            self._answer.notes.append(
                "This could not be judged without the other changes, so the failure may need one of those too."
            )
        for change in (finding.changes[0] for finding in findings):
            if change.before and change.after and not stacks.releases(change.name):
                self._answer.notes.append(
                    f"No index listed the releases of {change.name}, so none between "
                    f"{change.before} and {change.after} was tried."
                )

    def _add_earlier_changes(self, start: _End) -> None:
        """Tries the culprits at the good end. If they do no harm there, a change that came before is needed too."""
        assert self._stacks
        failing, names = self._answer.findings[-1].bad, {change.name for change in self._answer.culprits}
        early = {
            name: version for name, version in (start.stack.packages or start.packages).items() if name not in names
        }
        pins = {name: version for name, version in failing.packages.items() if name in names}
        stack = self._stacks.resolve({**dict.fromkeys(early), **pins}, {**failing.packages, **early})
        label = f"the packages of {start.label}, with {some([_named(*pin) for pin in pins.items()], 2)}"
        if stack and self._trials.verdict(stack, label, 1) is Side.GOOD:
            self._find_culprits(stack, failing, self._stacks)

    def _blame_image(self, good: _End, bad: _End) -> None:
        """Puts each image's packages on the other, to see whether the failure goes with them."""
        answer = self._answer
        suspects = changes_between(good.stack.packages or good.packages, bad.stack.packages or bad.packages)
        for base, other, sought in ((bad, good, Side.GOOD), (good, bad, Side.BAD)):
            if not suspects:
                break
            stacks = self._question.stacks_like(base.stack, base.packages)
            own = replace(base.stack, packages=base.stack.packages or base.packages)
            for swapped in _with_packages_of(other, own, suspects, stacks):
                verdict = self._trials.verdict(swapped, f"{base.label} with the packages of {other.label}")
                if verdict is sought:
                    self._find_culprits(*((swapped, own) if sought is Side.GOOD else (own, swapped)), stacks)
                    return
                if verdict is not Side.UNKNOWN:
                    # What was swapped to no effect is cleared, once that is confirmed.
                    self._trials.confirm({swapped: f"{base.label} with the packages of {other.label}"})
                    cleared = {change.name for change in changes_between(own.packages, swapped.packages)}
                    suspects = [change for change in suspects if change.name not in cleared]
                    break
        answer.suspects = suspects
        answer.is_outside_packages = not suspects

    def _as_found(self, finding: Finding) -> Finding:
        """The finding with all that really differed, as installing one package on top can replace another."""
        if finding.bad.base == NOTHING:
            return finding
        good, bad = (replace(side, packages=self._trials.found_in(side)) for side in (finding.good, finding.bad))
        return replace(finding, good=good, bad=bad, lead=finding.changes[0].name)

    def _try_the_pin(self) -> None:
        """Undoes the first finding at the bad end, where a second cause of the same failure would show."""
        end, finding = self._end(len(self._row.names) - 1), self._answer.findings[0]
        pins = {change.name: change.before for change in finding.changes if change.before}
        if not pins:
            return
        held = end.stack.packages or end.packages
        stacks = self._question.stacks_like(end.stack, end.packages)
        stack = stacks.resolve({**dict.fromkeys(held), **pins}, held)
        label = f"{end.label} with {some([_named(*pin) for pin in pins.items()], 1)}"
        verdict = self._trials.verdict(stack, label, 1)
        if verdict is not Side.UNKNOWN:
            self._answer.pin_was_enough = verdict is Side.GOOD
        elif stack is None:
            self._answer.notes.append(f"The pin could not be tried, as it cannot be installed at {end.label}.")
        else:
            reason = self._trials.outcome(stack, label).reason.rstrip(".")
            self._answer.notes.append(f"The pin alone does not make it pass. {label} gives: {reason}.")

    def _try_on_the_cell(self) -> None:
        """Sees whether a short command reproduces the failure. That of an image is short anyway."""
        answer = self._answer
        pins = {change.name: change.after for change in answer.culprits if change.after}
        if not (pins and answer.failing and answer.failing.base == NOTHING):
            return
        stack = Stack(THE_CELL, frozenset(pins.items()), packages=pins)
        label = f"the cell as it is today, with {some([_named(*pin) for pin in pins.items()], _MOST_NAMES)}"
        if self._trials.verdict(stack, label) is Side.BAD:
            answer.failing, answer.is_reproduced_on_the_cell = stack, True


def _with_packages_of(other: _End, own: Stack, suspects: Sequence[PackageChange], stacks: Stacks) -> Iterator[Stack]:
    """`own` with the other end's versions of the suspects, and then with only those that the index has."""
    theirs = other.stack.packages or other.packages
    wanted = {change.name: theirs[change.name] for change in suspects if change.name in theirs}
    stack = stacks.resolve({**own.packages, **wanted}, own.packages)
    if stack is None or stack == own:
        return
    yield stack
    published = {name: version for name, version in wanted.items() if version in map(str, stacks.releases(name))}
    stack = stacks.resolve({**own.packages, **published}, own.packages)
    if stack and stack != own:
        yield stack


def _named(package: str, version: str | None) -> str:
    return f"{package} {version}" if version else f"no {package}"
