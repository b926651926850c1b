"""The runs of one search: each stack is tried once, and only an answer is tried again."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from enum import Enum
from typing import NamedTuple

from dlmatrix.matrix.analysis.search.outcome import Fault, Outcome, Packages, Stack
from dlmatrix.matrix.results.result import Status

_SPARE_TRIES = 2  # for a run that has to give a verdict, and gives an error
_WORTH_SAVING_SECONDS = 2  # in each trial, as it takes a run to see whether a case fails alone


class Side(Enum):
    """What a stack says about the failure that is followed."""

    GOOD = "good"
    BAD = "bad"
    UNKNOWN = "unknown"  # it fails in another way, gives an error, or does not exist


class Inconclusive(Exception):
    """The search can give no answer that is safe to act on. The message says why."""


class Step(NamedTuple):
    """One run that a search asks for."""

    stack: Stack
    label: str
    left: int  # about how many runs will follow
    case: str | None = None  # the only one to run


class Trial(NamedTuple):
    """One run that a search has had."""

    label: str
    outcome: Outcome


class Trials:
    """Judges stacks by running them. Until it is told which failure to `follow`, any failure is bad."""

    def __init__(self, run: Callable[[Step], Outcome], confirmations: int) -> None:
        self.confirmations = confirmations
        self.history: list[Trial] = []
        self.followed: Fault | None = None
        self.later = 0  # about how many runs the search will need after its present stage
        self._run = run
        self._case: str | None = None  # the followed one, if trials run it alone
        self._cases_then = 0  # that ran at the bad end
        self._whole: dict[Stack, Outcome] = {}  # of the runs that had every case
        self._checks = 0
        self._outcomes: dict[Stack, Outcome] = {}
        self._repeats: dict[Stack, int] = {}

    @property
    def repeats(self) -> int:
        """How many of the runs were of a stack that had run before."""
        return sum(self._repeats.values())

    @property
    def confirming(self) -> int:
        """How many of the runs came after an answer: its repeats, its pin and its Reproduce line."""
        return self.repeats + self._checks

    def outcome(self, stack: Stack, label: str, left: int = 0) -> Outcome:
        if stack not in self._outcomes:
            self._outcomes[stack] = self._try(Step(stack, label, left, self._case))
        return self._outcomes[stack]

    def found_in(self, stack: Stack) -> Packages:
        """The packages that a stack turned out to hold when it was tried."""
        return self._outcomes[stack].packages

    def first_fault(self, stack: Stack | None) -> Fault | None:
        """How a stack failed, if it was tried and did."""
        return next(iter(self._outcomes[stack].faults), None) if stack in self._outcomes else None

    def check(self, stack: Stack, label: str, left: int = 0) -> tuple[Side, Outcome]:
        """Runs the whole check on a stack that an answer recommends."""
        if stack not in self._whole:
            self._checks += 1
            self._try(Step(stack, label, left))
        return self._judge(self._whole[stack]), self._whole[stack]

    def verdict(self, stack: Stack | None, label: str, left: int = 0) -> Side:
        """None stands for a stack that does not exist."""
        if stack is None:
            return Side.UNKNOWN
        return self._judge(self.outcome(stack, label, left))

    def follow(self, stack: Stack, label: str) -> None:
        """Confirms the bad end. From here on, only its failure is bad."""
        outcome = self._insist(stack, label)
        if outcome.status.works:
            raise Inconclusive(
                f"The bad end, {label}, passes. The check is flaky, or what broke it is not in what was "
                "searched: it may be a commit, the host or the data."
            )
        if not outcome.faults:
            raise Inconclusive(f"The bad end, {label}, gives no verdict: {outcome.reason}")
        self.followed, self._cases_then = outcome.faults[0], outcome.cases_run

    def narrow(self, stack: Stack, label: str) -> None:
        """Has trials run only the followed case from here on, if that saves time and it fails alone at the bad end."""
        case = self.followed and self.followed.case
        if case and self._outcomes[stack].spare_seconds >= _WORTH_SAVING_SECONDS:
            alone = self._try(Step(stack, f"{label}, with {case} alone", 0, case))
            if self._judge(alone) is Side.BAD:
                self._case = case

    def insist(self, stack: Stack | None, label: str) -> Side:
        """As `verdict`, for an end: an error gets further tries."""
        return self._judge(self._insist(stack, label)) if stack else Side.UNKNOWN

    def confirm(self, labels: Mapping[Stack, str]) -> None:
        """Repeats the stacks that an answer rests on, in turns. Raises Inconclusive if one changes its verdict."""
        # As A B B A B A A B, where A is like the last run, so that no check fits by failing at regular turns.
        last = self._judge(self.history[-1].outcome)
        order = sorted(labels, key=lambda stack: self._judge(self._outcomes[stack]) is not last)
        due = [
            stack
            for number in range(self.confirmations)
            for stack in (order[::-1] if number.bit_count() % 2 else order)
            if number >= self._repeats.get(stack, 0)
        ]
        for done, stack in enumerate(due, 1):
            first, label = self._outcomes[stack], labels[stack]
            again = self._until_judged(stack, f"{label}, again", len(due) - done)
            self._repeats[stack] = self._repeats.get(stack, 0) + 1
            if not again.status.is_verdict:
                raise Inconclusive(f"{label} could not be confirmed: {again.reason}")
            if self._judge(again) is not self._judge(first):
                raise Inconclusive(
                    f"The check is flaky: with {label} it {_told(first)}, and then {_told(again)}. "
                    "Make it steady, or have it repeat its work until a failure is certain to show."
                )

    def _judge(self, outcome: Outcome) -> Side:
        if outcome.status.works:
            return Side.GOOD
        if outcome.status is not Status.FAILED:
            return Side.UNKNOWN
        if self.followed is None or self.followed in outcome.faults:
            return Side.BAD
        # Other cases may fail as they like.
        return Side.GOOD if outcome.got_past(self.followed, self._cases_then) else Side.UNKNOWN

    def _insist(self, stack: Stack, label: str) -> Outcome:
        if stack not in self._outcomes:
            self._outcomes[stack] = self._until_judged(stack, label, 0)
        return self._outcomes[stack]

    def _until_judged(self, stack: Stack, label: str, left: int) -> Outcome:
        step = Step(stack, label, left, self._case)
        outcome = self._try(step)
        for _ in range(_SPARE_TRIES):
            if outcome.status is Status.ERROR:
                outcome = self._try(step)
        return outcome

    def _try(self, step: Step) -> Outcome:
        outcome = self._run(step._replace(left=step.left + self.later))
        self.history.append(Trial(step.label, outcome))
        if not step.case:
            self._whole[step.stack] = outcome
        return outcome


def _told(outcome: Outcome) -> str:
    return f"failed ({outcome.faults[0].error})" if outcome.faults else outcome.status.value
