"""A whole bisection: confirm the ends, find the day, tag or release, go on to the packages, and confirm the answer."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from dlmatrix.matrix.analysis.packages import PackageChange, changes_between
from dlmatrix.matrix.analysis.search.culprits import USUAL_RELEASES, Finding, Stacks, find_culprits, to_releases
from dlmatrix.matrix.analysis.search.halving import Row, Turn, halve, halvings, step_back
from dlmatrix.matrix.analysis.search.outcome import BUILD_TOOL, NOTHING, PYTHON, Packages, Stack, named
from dlmatrix.matrix.analysis.search.trials import Inconclusive, Side, Trials
from dlmatrix.matrix.results.text import some

_USUAL_CHANGES = 4  # between two days or tags, for the estimate of the runs left


@dataclass(frozen=True)
class Question:
    """What to search. The row ends in the bad end, and begins with the good one if that `is_known`."""

    row: Row
    is_known: bool
    # Makes stacks on the same base as this one, which was found to hold these packages.
    stacks_like: Callable[[Stack, Packages], Stacks]
    unit: str  # of the row: day, tag, release, run, lock file or commit
    package: str | None = None  # if the row is of its releases
    on_older_pythons: Iterable[Row] = ()  # to the same bad end, in case the row's good end does not pass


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
    commits: tuple[str, str] | None = None  # the last good and the first bad, if a commit is at fault
    pin_was_enough: bool | None = None  # whether the bad end passes once the first finding is undone
    second_fault: str | None = None  # a sentence on how else the bad end fails then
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
        start, turn = self._find_turn()
        row, trials, answer = self._row, self._trials, self._answer
        answer.last_good, answer.first_bad = row.names[turn.good], row.names[turn.bad]
        answer.left_open = row.names[turn.good + 1 : turn.bad]
        good, bad = self._end(turn.good), self._end(turn.bad)
        if good.stack.commit != bad.stack.commit:
            answer.commits = good.stack.commit, bad.stack.commit
        elif good.stack.base == bad.stack.base:
            self._blame_packages(good, bad, turn)
        else:
            self._blame_image(good, bad)
        if answer.left_open and turn.other_failure and not answer.findings:
            answer.notes.append(f"{turn.other_failure} To follow that failure, give it as --bad.")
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
                {finding.good: named(change.name, change.before), finding.bad: named(change.name, change.after)}
            )
        trials.later = 0
        self._try_the_pin()
        self._note_other_failures()
        return answer

    def _find_turn(self) -> tuple[int, Turn]:
        """The good end's place, and the turn."""
        trials, last = self._trials, len(self._row.names) - 1
        afterwards = halvings(_USUAL_CHANGES) + halvings(USUAL_RELEASES) + 2 * trials.confirmations + 2
        trials.later = afterwards + halvings(last) + 1
        end, label = self._row.stack(last), self._row.label(last)
        if end is None:
            raise Inconclusive(f"The bad end, {label}, cannot be installed. Give another --bad.")
        trials.follow(end, label)
        trials.later -= 1
        verdict = self._try_the_good_end() if self._question.is_known else None
        row, last, trials.later = self._row, len(self._row.names) - 1, afterwards
        # Another commit need not have the case.
        if verdict is None or (row.stack(0) or end).commit == end.commit:
            trials.narrow(end, label)
        if verdict is None:
            start, bad, _ = step_back(row, trials)
            turn = halve(row, trials, start, bad)
        elif verdict is Side.GOOD:
            start, turn = 0, halve(row, trials, 0, last)
        else:
            start, turn = -1, halve(row, trials, -1, last, unjudged=[0])
            self._answer.notes.append(f"{self._why_not_good()} So a pass was looked for after it.")
        if turn.good < 0:
            raise Inconclusive(self._no_pass(turn, verdict is None))
        return turn.good if start < 0 else start, turn

    def _try_the_good_end(self) -> Side:
        """Goes on with the first row whose good end passes, or else with the question's own."""
        row, trials = self._row, self._trials
        verdict = trials.insist(row.stack(0), row.label(0))
        if verdict is Side.GOOD:
            return verdict
        for other in self._question.on_older_pythons:
            if trials.insist(other.stack(0), other.label(0)) is Side.GOOD:
                self._row = other
                return Side.GOOD
        if verdict is Side.BAD:
            raise Inconclusive(
                f"The good end, {row.label(0)}, fails in the same way. Give an earlier --good, or none. If it did pass "
                "once, the check is flaky, or what broke it is not in what was searched."
            )
        return verdict

    def _why_not_good(self) -> str:
        stack, label = self._row.stack(0), self._row.label(0)
        if stack is None:
            return f"The requirements do not resolve on {label}."
        outcome = self._trials.outcome(stack, label)
        how = "fails in another way" if outcome.faults else "gives no verdict"
        return f"The good end, {label}, {how}: {outcome.reason.rstrip('.')}."

    def _no_pass(self, turn: Turn, has_stepped_back: bool) -> str:
        before = ", and nothing before that could be judged" if turn.bad else ""
        found = f"It found no pass: the check fails in this way as far back as {self._row.label(turn.bad)}{before}."
        if has_stepped_back:
            return f"{found} If you know of a pass, give it as --good."
        return f"{self._why_not_good()} {found} Give another --good."

    def _end(self, at: int) -> _End:
        stack = self._row.stack(at)
        assert stack
        return _End(stack, self._row.label(at), self._trials.found_in(stack))

    def _blame_packages(self, good: _End, bad: _End, turn: Turn) -> None:
        stacks = self._question.stacks_like(bad.stack, bad.packages)
        if package := self._question.package:
            finding = Finding(good.stack, bad.stack, self._answer.left_open, package, turn.other_failure)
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
        # Old tools would seldom build anything on a newer Python.
        names.update(name for name in failing.packages if PYTHON in names and name.startswith(BUILD_TOOL))
        early = {
            name: version for name, version in (start.stack.packages or start.packages).items() if name not in names
        }
        pins = {name: version for name, version in failing.packages.items() if name in names}
        stack = self._stacks.resolve({**dict.fromkeys(early), **pins}, {**failing.packages, **early})
        label = f"the packages of {start.label}, with {some([named(*pin) for pin in pins.items()], 2)}"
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
        good, bad = (
            replace(side, packages={**dict(side.chosen), **self._trials.found_in(side)})
            for side in (finding.good, finding.bad)
        )
        return replace(finding, good=good, bad=bad, lead=finding.changes[0].name)

    def _try_the_pin(self) -> None:
        """Undoes the first finding at the bad end, where a second cause of the same failure would show."""
        end, finding = self._end(len(self._row.names) - 1), self._answer.findings[0]
        pins = {change.name: change.before for change in finding.changes if change.before}
        if not pins:
            return
        held = end.stack.packages or end.packages
        if PYTHON in pins:
            held = {name: version for name, version in held.items() if not name.startswith(BUILD_TOOL)}
        stacks = self._question.stacks_like(end.stack, end.packages)
        stack = stacks.resolve({**dict.fromkeys(held), **pins}, held)
        label = f"{end.label}, but with {some([named(*pin) for pin in pins.items()], 1)}"
        if stack is None:
            self._answer.notes.append(
                f"The pin passed where the culprit was found, but it cannot be installed at {end.label}."
            )
            return
        verdict, outcome = self._trials.check(stack, label, 1)
        reason = outcome.reason.rstrip(".")
        if verdict is not Side.UNKNOWN:
            self._answer.pin_was_enough = verdict is Side.GOOD
        if verdict is not Side.BAD and outcome.faults:
            self._answer.second_fault = f"The pin alone does not make it pass. {label} gives: {reason}."
        elif verdict is Side.UNKNOWN:
            self._answer.notes.append(f"The pin passed where the culprit was found. {label} has no verdict: {reason}.")

    def _note_other_failures(self) -> None:
        for finding in self._answer.findings:
            if finding.open_releases and finding.other_failure:
                self._answer.notes.append(f"{finding.other_failure} That is a second fault, which the pin avoids too.")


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
