"""Failures and errors, gathered by cause, so that one fault in forty cells is told once."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from dlmatrix.matrix.analysis.diagnosis import COMMAND_NOT_FOUND, Diagnosis, diagnose, diagnose_kind, diagnose_not_found
from dlmatrix.matrix.analysis.log_excerpt import last_words, tail_lines
from dlmatrix.matrix.results.merged import MergedCheck
from dlmatrix.matrix.results.result import Case, CheckResult, Failure, OwnLine, Status
from dlmatrix.matrix.results.text import count

NO_REASON = "no reason was recorded"
# What differs from one occurrence to the next: addresses, ids, ports, measurements and scratch folders.
_INCIDENTAL = re.compile(r"/tmp/\S+|\b0x[0-9a-f]+|\b(?=[a-f]*\d)[0-9a-f]{8,}\b|\d+\.\d+(e-?\d+)?|\d{4,}")
_ENDED_BY_ITSELF = ("exit", "cases")
_SAYS_LITTLE = ("exit", "signal", "timeout")


@dataclass(frozen=True)
class Problem:
    """One thing that went wrong: a pytest case, or a whole check."""

    case: Case | None
    error: str  # for people
    diagnosis: Diagnosis | None
    likeness: str  # equal for two problems that are the same fault, where there is no diagnosis to say so
    own_line: OwnLine | None = None


def problems_of(check: CheckResult, log: str) -> list[Problem]:
    """A red check's failed cases, and the check itself if they are not what ended it."""
    if check.status is not Status.FAILED:
        # An error's log is of a check that was cut short, and says nothing about why.
        return [_plain_problem(check.reason)]
    problems = [_case_problem(case) for case in check.cases if case.status is Status.FAILED]
    if problems and (check.failure is None or check.failure.kind in _ENDED_BY_ITSELF):
        return problems
    if check.failure is None:
        return [_plain_problem(check.reason, log)]
    return [_ending_problem(check, check.failure, log), *problems]


def _plain_problem(reason: str | None, output: str = "", case: Case | None = None) -> Problem:
    error = reason or NO_REASON
    return Problem(case, error, diagnose(error, output), _likeness(error))


def _case_problem(case: Case) -> Problem:
    return replace(_plain_problem(case.reason, case.traceback or "", case), own_line=case.own_line)


def _ending_problem(check: CheckResult, failure: Failure, log: str) -> Problem:
    shown = check.reason or failure.error or NO_REASON
    error = failure.error
    if error is None and failure.kind == "exit":
        error = last_words(log)
        if error:
            shown += f", after: {error}"
    elif error is None and failure.kind not in _SAYS_LITTLE:
        error = check.reason
    diagnosis = diagnose(error or "", log) or diagnose_kind(failure)
    if failure.exit_code == COMMAND_NOT_FOUND:
        diagnosis = diagnose_not_found(tail_lines(log))
    # An exit code alone does not make two failures alike. Their errors do, or else being the same check.
    return Problem(None, shown, diagnosis, _likeness(error or f"{check.name} {shown}"), failure.own_line)


def _likeness(error: str) -> str:
    # Python adds its suggestion only where it prints an error itself.
    return _INCIDENTAL.sub("#", error.partition(". Did you mean")[0])


@dataclass(frozen=True)
class Cause:
    """The problems that share a diagnosis, or else an error, each with the check that had it."""

    status: Status
    diagnosis: Diagnosis | None
    members: list[tuple[MergedCheck, Problem]]

    @property
    def checks(self) -> list[MergedCheck]:
        return list(dict.fromkeys(check for check, _ in self.members))

    @property
    def title(self) -> str:
        if self.diagnosis:
            return self.diagnosis.cause
        return self.members[0][1].error

    @property
    def heading(self) -> str:
        if self.diagnosis:
            return f"likely cause: {self.title}"
        if any(problem.error != self.title for _, problem in self.members):
            return f"{self.title} (and similar errors)"
        return self.title

    @property
    def extent(self) -> str:
        """How many checks and cases it covers."""
        checks = count(len(self.checks), "check")
        if cases := sum(problem.case is not None for _, problem in self.members):
            return f"{checks}, {count(cases, 'case')}"
        return checks


def by_cause(checks: Iterable[MergedCheck], log_of: Callable[[MergedCheck], str]) -> list[Cause]:
    """Groups the problems of red checks: failures before errors, and the commonest first."""
    causes: dict[object, Cause] = {}
    for check, problem in _all_problems(checks, log_of):
        key = check.status, problem.diagnosis or problem.likeness
        causes.setdefault(key, Cause(check.status, problem.diagnosis, [])).members.append((check, problem))
    return sorted(causes.values(), key=lambda cause: (cause.status.rank, -len(cause.members)))


def _all_problems(
    checks: Iterable[MergedCheck], log_of: Callable[[MergedCheck], str]
) -> Iterator[tuple[MergedCheck, Problem]]:
    for check in checks:
        for problem in problems_of(check.check, log_of(check)):
            yield check, problem
