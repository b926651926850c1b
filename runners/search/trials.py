"""Carrying out the steps of a search, be it of a cell's check or of a command."""

from __future__ import annotations

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from packaging.version import InvalidVersion, Version

from dlmatrix.matrix.analysis.search.faults import build_fault
from dlmatrix.matrix.analysis.search.outcome import Outcome, Stack
from dlmatrix.matrix.analysis.search.trials import Step
from dlmatrix.matrix.results.result import CellResult, Status
from dlmatrix.matrix.results.text import count, duration, one_line, shortened
from dlmatrix.runners.config.context import Context
from dlmatrix.runners.executor.fingerprint import variables_hash
from dlmatrix.runners.hosts.base import disk_is_full
from dlmatrix.runners.packages.uv_errors import build_error_in, failed_build
from dlmatrix.runners.packages.with_packages import WithPackage
from dlmatrix.runners.search.commits import Checkout
from dlmatrix.runners.search.journal import Journal

_LONGEST_REASON = 160


class TrialExecutor(ABC):
    """Runs one step after another, tells the user of each, and keeps a journal of them."""

    cell: str | None  # the names that a report gives
    check: str

    def __init__(self, context: Context, with_packages: Sequence[WithPackage], subject: object) -> None:
        """`subject` is all else that an outcome rests on, apart from its stack and the options of any search."""
        self.context = context
        self.with_packages = with_packages
        self.checkout = Checkout(context.root)
        self.runs = 0  # by this command
        self.recalled = 0  # outcomes that an interrupted command had left
        self.freed: set[str] = set()  # the packages that stacks may hold outside the ranges which the user declares
        self._lines: dict[Stack, Callable[[], Outcome]] = {}
        settings = context.settings
        labels = [with_package.label for with_package in with_packages]
        options = [settings.python, settings.package_index, settings.good, settings.bad, settings.package]
        self.journal = Journal([subject, labels, options, variables_hash(os.environ)])

    def run(self, step: Step) -> Outcome:
        """Runs the check on the step's stack, unless an interrupted command has done so."""
        say, number = self.context.progress.say, self.runs + self.recalled + 1
        if outcome := self.journal.recall(step):
            self.recalled += 1
            say(f"[{number}] {step.label}: {_told(outcome)}, before the interrupt")
            return outcome
        left = f"about {count(step.left, 'more run')}" if step.left > 0 else "likely the last run"
        say(f"[{number}] {step.label} ({left})")
        started = time.monotonic()
        outcome = self._lines[step.stack]() if step.stack in self._lines else self._try(step.stack, step.case)
        self.runs += 1
        self.journal.record(step, outcome)
        say(f"[{number}] {step.label}: {_told(outcome)}, after {duration(time.monotonic() - started)}")
        return outcome

    def stack_for(self, line: str, run: Callable[[], Outcome]) -> Stack:
        """What stands for a line to paste among the trials, given how to carry that line out."""
        self._lines[Stack(line)] = run
        return Stack(line)

    def results(self) -> list[CellResult]:
        """Those of all its runs on hosts."""
        return []

    @abstractmethod
    def _try(self, stack: Stack, case: str | None) -> Outcome:
        """Runs the check, or only one case of it."""


def failed_install(said: str, reason: str, log: str | None) -> Outcome:
    """A package that does not build is a failure like any other. Any other trouble is no verdict."""
    if (build := failed_build(said)) and not disk_is_full(said):
        fault = build_fault(build[0], build_error_in(said))
        return Outcome(Status.FAILED, fault.error, (fault,), log=log)
    return Outcome(Status.ERROR, reason, log=log)


def unless_replaced(outcome: Outcome, pins: Mapping[str, str]) -> Outcome:
    """The outcome, if its run really held these versions."""
    for package, version in pins.items():
        if not _is_release(outcome.packages.get(package, ""), version):
            reason = f"it held {package} {outcome.packages.get(package, 'none')}, and not {version}"
            return replace(outcome, status=Status.SKIPPED, reason=reason, faults=())
    return outcome


def _is_release(found: str, pinned: str) -> bool:
    with suppress(InvalidVersion):
        return Version(pinned) in (Version(found), Version(Version(found).public))
    return found == pinned


def _told(outcome: Outcome) -> str:
    if outcome.status.works:
        return outcome.status.value
    return f"{outcome.status.value} ({shortened(one_line(outcome.reason), _LONGEST_REASON)})"
