"""What a search runs a check on, and what one such run shows."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from dlmatrix.matrix.analysis.failure_groups import Problem, problems_of
from dlmatrix.matrix.analysis.log_excerpt import tail_lines
from dlmatrix.matrix.results.result import CheckResult, Status

Packages = Mapping[str, str]  # versions, by name
NOTHING = "nothing"  # the base of an environment that is built from its pins alone
THE_CELL = "the cell"  # the base that an ordinary run of the cell has
# What differs between two stacks that fail alike: where their files are, and the last parts of versions.
_OF_THE_STACK = re.compile(r"(?<![\w.])/\S*/|(?<=#)(\.[\w#]+)+")
_STATEMENT_LINES = 3


@dataclass(frozen=True)
class Stack:
    """One thing to run the check on. Two that are equal are never both tried."""

    base: str  # NOTHING, THE_CELL, or what tells one image from another
    pins: frozenset[tuple[str, str]] = frozenset()  # the names and versions to install on that
    image: str | None = field(default=None, compare=False)  # the name to pull the base by
    packages: Packages = field(default_factory=dict, compare=False)  # all that it is known to hold
    python: str = ""  # the minor version that a stack on NOTHING is built on

    @classmethod
    def of(cls, packages: Packages) -> Stack:
        """An environment with exactly these packages."""
        return cls(NOTHING, frozenset(packages.items()), packages=packages)

    @property
    def requirements(self) -> list[str]:
        return [f"{name}=={version}" for name, version in sorted(self.pins)]


@dataclass(frozen=True)
class Fault:
    """One way in which a check failed. It is equal to the same fault on another stack."""

    case: str | None  # of a pytest check
    likeness: str
    error: str = field(default="", compare=False)  # for people


@dataclass(frozen=True)
class Outcome:
    """What came of running the check once."""

    status: Status
    reason: str = ""
    faults: tuple[Fault, ...] = ()
    passed_cases: frozenset[str] = frozenset()
    packages: dict[str, str] = field(default_factory=dict)  # as found
    log: str | None = None  # its path


def faults_of(check: CheckResult, log: str) -> Iterator[Fault]:
    """The ways in which a check failed, if it did."""
    if check.status is Status.FAILED:
        for problem in problems_of(check, log):
            yield Fault(problem.case.name if problem.case else None, _likeness(problem, check, log), problem.error)


def _likeness(problem: Problem, check: CheckResult, log: str) -> str:
    if problem.diagnosis:
        return problem.diagnosis.cause
    likeness = _OF_THE_STACK.sub("", problem.likeness)
    if not problem.case and check.failure and check.failure.error and check.failure.error.isidentifier():
        # An error with no message, as from a bare `assert`, is known by the statement that raised it.
        statements = [line.strip() for line in tail_lines(log, _STATEMENT_LINES) if line.startswith("    ")]
        return " ".join([likeness, *(statement for statement in statements if statement.strip("~^"))])
    return likeness
