"""What a bisection has found, as a short text to paste and as JSON."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from packaging.version import InvalidVersion, Version

from dlmatrix.matrix.analysis.packages import PackageChange
from dlmatrix.matrix.analysis.search.bisection import Answer
from dlmatrix.matrix.analysis.search.culprits import Finding
from dlmatrix.matrix.analysis.search.outcome import BUILD_TOOL, COLLECTION, PYTHON, named
from dlmatrix.matrix.analysis.search.trials import Trials
from dlmatrix.matrix.report.json_report import as_json
from dlmatrix.matrix.results.text import count, dollars, one_line, printable, shortened, some

_MOST_NAMES = 12
_LONGEST_ERROR = 300
_LONGEST_COMMAND = 60


class Commit(NamedTuple):
    """The commit that is at fault."""

    good: str
    bad: str | None  # None for the changes that are not committed
    subject: str


@dataclass(frozen=True)
class Effort:
    """What a search ran, and what that took."""

    cell: str | None  # None for a command
    check: str  # or that command
    trials: Trials
    resumed: int  # of the runs, those that an interrupted command had made
    cost_usd: float
    logs: str  # the folder of the trials' results

    def __str__(self) -> str:
        text = f"{count(len(self.trials.history), 'run')}, {self.trials.confirming} of them to confirm"
        if self.resumed:
            text += f", {self.resumed} from before an interrupt"
        if self.cost_usd:
            text += f", for {dollars(self.cost_usd)}"
        return f"{text}. Their logs are in {self.logs}"

    @property
    def subject(self) -> str:
        return f"{self.cell}/{self.check}" if self.cell else f"`{shortened(one_line(self.check), _LONGEST_COMMAND)}`"

    @property
    def fields(self) -> dict[str, object]:
        trials = [
            {"tried": label, "status": outcome.status, "reason": outcome.reason or None, "log": outcome.log}
            for label, outcome in self.trials.history
        ]
        return {
            "cell": self.cell,
            "check": self.check,
            "runs": len(trials),
            "confirmations": self.trials.confirming,
            "resumed": self.resumed,
            "cost_usd": self.cost_usd,
            "trials": trials,
        }


@dataclass(frozen=True)
class BisectReport:
    """An answer, with all that is needed to tell it."""

    answer: Answer
    unit: str  # what was searched first: day, tag, release, run, lock file or commit
    effort: Effort
    reproduce: str | None
    commit: Commit | None = None

    @property
    def verdict(self) -> str:
        """The answer in one sentence."""
        answer, job = self.answer, self.effort.subject
        if answer.inconclusive:
            return f"Inconclusive. {answer.inconclusive}"
        if self.commit and self.commit.bad:
            return f"Commit {self.commit.bad[:7]} broke {job}: {self.commit.subject}"
        if self.commit:
            return f"The changes that are not committed yet broke {job}."
        if answer.findings:
            leads = [_new_state(finding) for finding in answer.findings]
            return f"{' together with '.join(leads)} broke {job}."
        image = f"The image of run {answer.first_bad}" if self.unit == "run" else answer.first_bad
        if answer.is_outside_packages:
            return f"{image} broke {job}, and the difference is not in the image's Python packages."
        return f"{image} broke {job}. No one package could be shown to be the cause."

    @property
    def pins(self) -> list[str]:
        """Requirements that avoid the failure. Of changes that break only together, undoing the first is enough."""
        for finding in self.answer.findings:
            if finding.changes[0].name == PYTHON:
                break
            changes = [change for change in finding.changes if change.name != PYTHON]
            if pins := list(filter(None, (_pin(change, finding) for change in changes))):
                return pins
        return []

    def text(self) -> str:
        lines = [self.verdict, ""]
        rows = list(self._rows())
        width = max(len(name) for name, _ in rows) + 1
        lines += [f"{name + ':':{width}} {value}" for name, value in rows]
        return printable("\n".join(lines))

    def json(self) -> str:
        answer, followed = self.answer, self.effort.trials.followed
        culprits = [
            {**_as_fields(change), "left_open": finding.open_releases if change.name == finding.lead else []}
            for finding in answer.findings
            for change in finding.changes
        ]
        return as_json(
            {
                "verdict": self.verdict,
                "inconclusive": answer.inconclusive,
                "failure": followed and followed.error,
                "last_good": answer.last_good,
                "first_bad": answer.first_bad,
                "left_open": answer.left_open,
                "culprits": culprits,
                "build_tools": [_name(change) for change in answer.culprits if change.name.startswith(BUILD_TOOL)],
                "commit": self.commit and self.commit._asdict(),
                "suspects": list(map(_as_fields, answer.suspects)),
                "outside_packages": answer.is_outside_packages,
                "pins": self.pins,
                "reproduce": self.reproduce,
                "warnings": self._warnings(),
                **self.effort.fields,
            }
        )

    def _rows(self) -> Iterator[tuple[str, str]]:
        answer = self.answer
        if followed := self.effort.trials.followed:
            case = f"{followed.case}: " if followed.case not in (None, COLLECTION) else ""
            yield "Failure", shortened(one_line(case + followed.error), _LONGEST_ERROR)
        if self.commit:
            yield "Commit", f"last good {self.commit.good[:7]}, first bad {(self.commit.bad or 'not yet')[:7]}"
        elif answer.first_bad and self.unit != "release":
            yield self.unit.capitalize(), f"last good {answer.last_good}, first bad {answer.first_bad}"
        if answer.left_open:
            yield "Left open", f"{_span(answer.left_open)} could not be judged, and may be the first bad"
        for finding in answer.findings:
            lead, *others = finding.changes
            yield "Culprit", f"{_name(lead)}: last good {lead.before or 'absent'}, first bad {lead.after or 'absent'}"
            if others:
                yield "With it", f"{some(list(map(_told, others)), _MOST_NAMES)}, which could not be tried apart"
            if finding.open_releases:
                releases = named(lead.name, _span(finding.open_releases))
                yield "Left open", f"{releases} could not be judged, and may be the first bad"
        if answer.suspects:
            yield "Suspects", f"{some(list(map(str, answer.suspects)), _MOST_NAMES)}, or the rest of the image"
        if self._pin_in_words:
            yield "Pin", self._pin_in_words
        elif answer.last_good and self.unit == "tag":
            yield "Pin", f"the tag {answer.last_good}"
        if self.reproduce:
            yield "Reproduce", self.reproduce
        yield from (("Warning", warning) for warning in self._warnings())
        yield "Took", str(self.effort)

    @property
    def _lead(self) -> PackageChange | None:
        return next(iter(self.answer.culprits), None)

    @property
    def _pin_in_words(self) -> str:
        if self._lead and self._lead.name == PYTHON:
            return named(PYTHON, self._lead.before)
        is_for_builds = self.pins and self._lead and self._lead.name.startswith(BUILD_TOOL)
        return " ".join(self.pins) + (", as a constraint on builds (UV_BUILD_CONSTRAINT)" if is_for_builds else "")

    @property
    def _way_on(self) -> str:
        """How to search again with the first fault out of the way."""
        if self._lead and self._lead.name == PYTHON:
            return f"bisect again with --python {self._lead.before}"
        if self.unit in ("day", "release") and self._lead and not self._lead.name.startswith(BUILD_TOOL):
            return "bisect again with " + " ".join(f"--with '{pin}'" for pin in self.pins)
        if self.unit == "lock file":
            return "put the pin in a copy of the bad lock file, and bisect again with that as --bad"
        return "add the pin, and bisect again"

    def _warnings(self) -> list[str]:
        warnings = list(self.answer.notes)
        if self.answer.second_fault:
            warnings.append(f"{self.answer.second_fault} That is a second fault. To find its cause, {self._way_on}.")
        if self.answer.pin_was_enough is False:
            warnings.append(
                f"With the pin, the bad end still fails in this way. To find the other cause, {self._way_on}."
            )
        return warnings


def _new_state(finding: Finding) -> str:
    change = finding.changes[0]
    if change.after is None:
        return f"The removal of {_name(change)}"
    release = (
        f"{finding.open_releases[0]} or a later release up to {change.after}" if finding.open_releases else change.after
    )
    if change.name.startswith(BUILD_TOOL):
        return f"{_name(change)} {release}, as a build tool,"
    return named(change.name, release)


def _name(change: PackageChange) -> str:
    return change.name.removeprefix(BUILD_TOOL)


def _told(change: PackageChange) -> str:
    return str(change._replace(name=_name(change)))


def _pin(change: PackageChange, finding: Finding) -> str | None:
    """A requirement that undoes the change. None undoes the arrival of a package."""
    name, good, bad = _name(change), change.before, change.after
    if good is None:
        return None
    if bad is None:
        return name
    with suppress(InvalidVersion):
        last, first = Version(Version(good).public), Version(Version(bad).public)
        is_exact = change.name == finding.lead and not finding.open_releases
        if last < first:
            return f"{name}<{first}" if is_exact else f"{name}<={last}"
        if last > first:
            return f"{name}>={last}"
    return f"{name}=={good}"


def _span(names: Sequence[str]) -> str:
    if len(names) <= 3:
        return ", ".join(names)
    return f"{names[0]} to {names[-1]}"


def _as_fields(change: PackageChange) -> dict[str, str | None]:
    return {"package": _name(change), "good": change.before, "bad": change.after}
