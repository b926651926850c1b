"""Reading what `harness/cases.py` recorded of a pytest run, on each rank."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from dlmatrix.matrix.results.result import Case, Deprecation, Status
from dlmatrix.runners.hosts.detached import Exit
from dlmatrix.runners.verdict.check_output import CheckOutput

_LONGEST_REASON = 2000
_LONGEST_TRACEBACK = 8000
_LONGEST_DEPRECATION = 400
_MOST_TRACEBACKS = 200
# A case takes the first of these that it has in any phase, on any rank.
_WORST_FIRST = [Status.FAILED, Status.XFAILED, Status.FLAKY, Status.XPASSED, Status.PASSED, Status.SKIPPED]
# pytest's own exit codes for: a case failed, it was interrupted, it found no case.
_ORDINARY_CODES = (1, 2, 5)
# pytest-check lets a case fail several times, and its error tells only of the first.
_SOFT_FAILURE = re.compile(r"^FAILURE: (.*)", re.MULTILINE)


class CaseFailure(NamedTuple):
    """One failure of a case: in its set-up, its call or its teardown, on one rank."""

    case: str
    summary: str  # the error's first line
    error: str  # its whole message, with its causes'
    is_final: bool = True  # a subtest's is not, as a plugin may yet run its case again


@dataclass
class _Rank:
    collected: Counter[str] | None = None  # None until the collection has ended
    started: Counter[str] = field(default_factory=Counter)
    with_outcome: set[str] = field(default_factory=set)
    ended: Counter[str] = field(default_factory=Counter)  # after an outcome and a teardown
    cases: dict[str, Case] = field(default_factory=dict)
    failures: list[CaseFailure] = field(default_factory=list)
    failed_by_a_plugin: bool = False
    exit_code: int | None = None

    @property
    def unaccounted(self) -> Counter[str]:
        return (self.collected or Counter()) - self.ended

    def note(self, case: Case) -> None:
        self.cases[case.name] = _worse(self.cases.get(case.name, case), case)

    def note_rerun(self, case: Case) -> None:
        """Takes back the failed subtests of a case that is run again."""
        self.failures = [failure for failure in self.failures if failure.is_final or failure.case != case.name]
        if not any(failure.case == case.name for failure in self.failures):
            self.cases.pop(case.name, None)
        self.note(case)


@dataclass
class Suite:
    """What happened to each case of one pytest check."""

    ranks: list[_Rank] = field(default_factory=list)
    whole: _Rank | None = None  # what pytest collects without PYTEST_ADDOPTS, where that is set
    deprecations: dict[object, Deprecation] = field(default_factory=dict)  # by place

    @classmethod
    def read(cls, output: CheckOutput, ranks: int) -> Suite:
        """A line that cannot be read is passed over, which leaves its case unaccounted for."""
        suite = cls()
        for number in range(ranks):
            suite.ranks.append(rank := _Rank())
            suite._take_all(output, f"cases-{number}.jsonl", rank)
        if "whole-0.jsonl" in output.records:
            suite.whole = _Rank()
            suite._take_all(output, "whole-0.jsonl", suite.whole)
        return suite

    @property
    def left_out_by_addopts(self) -> list[str]:
        """The cases, and the modules that do not import, which only PYTEST_ADDOPTS kept from this run."""
        if not self.whole:
            return []
        if self.whole.collected is None:
            return ["whatever keeps pytest from collecting without it"]
        seen = {*(self.ranks[0].collected or ()), *self.ranks[0].cases}
        return [
            name for name in [*self.whole.collected, *(one.case for one in self.whole.failures)] if name not in seen
        ]

    @property
    def failures(self) -> list[CaseFailure]:
        return [failure for rank in self.ranks for failure in rank.failures]

    @property
    def failed_by_a_plugin(self) -> bool:
        """Whether something other than a case failed the run."""
        return any(rank.failed_by_a_plugin for rank in self.ranks)

    @property
    def cases(self) -> tuple[Case, ...]:
        """Every case, with `error` for one that has no outcome."""
        worst: dict[str, Case] = {}
        for rank in self.ranks:
            for name, case in rank.cases.items():
                worst[name] = _worse(worst.get(name, case), case)
        unfinished = [Case(name, Status.ERROR, "did not run") for name in self.unaccounted if name not in worst]
        running = set(self.running)
        unfinished = [replace(case, reason="did not finish") if case.name in running else case for case in unfinished]
        return (*worst.values(), *unfinished)

    @property
    def unaccounted(self) -> list[str]:
        """The cases that were collected and did not run to their end, on some rank."""
        return _names(rank.unaccounted for rank in self.ranks)

    @property
    def running(self) -> list[str]:
        return _names(rank.started - rank.ended for rank in self.ranks)

    @property
    def never_started(self) -> list[str]:
        return _names((rank.collected or Counter()) - rank.started for rank in self.ranks)

    @property
    def is_complete(self) -> bool:
        """Whether pytest ran every case that it collected and came to its end, on every rank."""
        finished = all(rank.collected is not None and rank.exit_code is not None for rank in self.ranks)
        return finished and not self.unaccounted

    @property
    def ranks_with_no_pass(self) -> list[int]:
        return [
            number
            for number, rank in enumerate(self.ranks)
            if not any(case.status.works for case in rank.cases.values())
        ]

    @property
    def ranks_that_skipped_all(self) -> list[int]:
        statuses = [{case.status for case in rank.cases.values()} for rank in self.ranks]
        return [number for number, own in enumerate(statuses) if own == {Status.SKIPPED}]

    @property
    def exit_codes(self) -> list[int | None]:
        return [rank.exit_code for rank in self.ranks]

    def explains(self, ending: Exit) -> bool:
        """Whether the job ended as pytest meant it to, and not by a crash, a timeout or an error outside the cases."""
        if ending.succeeded:
            return True
        if ending.why != "exited" or ending.code not in _ORDINARY_CODES:
            return False
        # A launcher gives 1 for any rank's failure.
        return any(rank.exit_code in _ORDINARY_CODES and (rank.failures or rank.exit_code != 1) for rank in self.ranks)

    def _take_all(self, output: CheckOutput, file: str, rank: _Rank) -> None:
        for line in output.text(file).split("\n"):
            with suppress(ValueError, TypeError, KeyError):
                self._take(json.loads(line), rank, output.redact)

    def _take(self, event: dict[str, Any], rank: _Rank, redact: Callable[[str], str]) -> None:
        kind = event["event"]
        if kind == "collected":
            rank.collected = Counter(map(str, event["names"]))
        elif kind == "started":
            # A rerun starts a case again before it has ended.
            rank.started[event["name"]] = rank.ended[event["name"]] + 1
        elif kind == "outcome":
            self._take_outcome(event, rank, redact)
        elif kind == "ended" and event["name"] in rank.with_outcome:
            rank.with_outcome.remove(event["name"])
            rank.ended[event["name"]] += 1
        elif kind == "retried":
            rank.note(Case(str(event["name"]), Status.FLAKY))
        elif kind == "deprecation":
            message = _shortened(redact(" ".join(str(event["message"]).split())), _LONGEST_DEPRECATION)
            deprecation = Deprecation(redact(str(event["file"])), int(event["line"]), str(event["category"]), message)
            self.deprecations.setdefault(deprecation.place, deprecation)
        elif kind == "failed by a plugin":
            rank.failed_by_a_plugin = True
        elif kind == "exited":
            rank.exit_code = int(event["code"])

    def _take_outcome(self, event: dict[str, Any], rank: _Rank, redact: Callable[[str], str]) -> None:
        name, status = str(event["name"]), Status(event["status"])
        if status not in _WORST_FIRST:
            return
        reason = _shortened(redact(str(event["reason"] or "")), _LONGEST_REASON)
        case = Case(name, status, reason or None, round(event["seconds"], 3))
        if status is Status.FAILED:
            rank.failures.append(CaseFailure(name, reason, str(event["error"]), bool(event["decides"])))
            for error in [*_SOFT_FAILURE.findall(event["traceback"])[1:], *map(str, event.get("masked", ()))]:
                rank.failures.append(CaseFailure(name, _shortened(redact(error), _LONGEST_REASON), error))
            if sum(len(each.failures) for each in self.ranks) <= _MOST_TRACEBACKS:
                case = replace(case, traceback=_shortened(redact(event["traceback"]), _LONGEST_TRACEBACK))
        if event["decides"]:
            rank.with_outcome.add(name)
        if status is Status.FLAKY:
            rank.note_rerun(case)
        else:
            rank.note(case)


def _worse(one: Case, other: Case) -> Case:
    return min(one, other, key=lambda case: _WORST_FIRST.index(case.status))


def _names(counts: Iterable[Counter[str]]) -> list[str]:
    return list(dict.fromkeys(name for each in counts for name in each))


def _shortened(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    return f"{text[: most // 2]} [... {len(text) - most:,} characters left out ...] {text[-most // 2 :]}"
