"""What a bisection has found, as a short text to paste and as JSON."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from packaging.version import InvalidVersion, Version

from dlmatrix.matrix.analysis.packages import PackageChange
from dlmatrix.matrix.analysis.search.bisection import Answer
from dlmatrix.matrix.analysis.search.culprits import Finding
from dlmatrix.matrix.analysis.search.trials import Trials
from dlmatrix.matrix.report.json_report import as_json
from dlmatrix.matrix.results.text import count, dollars, one_line, printable, shortened, some

_MOST_NAMES = 12
_LONGEST_ERROR = 300


@dataclass(frozen=True)
class Effort:
    """What a search ran, and what that took."""

    cell: str
    check: str
    trials: Trials
    resumed: int  # of the runs, those that an interrupted command had made
    cost_usd: float
    logs: str  # the folder of the trials' results

    def __str__(self) -> str:
        text = f"{count(len(self.trials.history), 'run')}, {self.trials.repeats} of them to confirm"
        if self.resumed:
            text += f", {self.resumed} from before an interrupt"
        if self.cost_usd:
            text += f", for {dollars(self.cost_usd)}"
        return f"{text}. Their logs are in {self.logs}"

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
            "confirmations": self.trials.repeats,
            "resumed": self.resumed,
            "cost_usd": self.cost_usd,
            "trials": trials,
        }


@dataclass(frozen=True)
class BisectReport:
    """An answer, with all that is needed to tell it."""

    answer: Answer
    unit: str  # what was searched first: day, tag, release or run
    effort: Effort
    reproduce: str | None

    @property
    def verdict(self) -> str:
        """The answer in one sentence."""
        answer, job = self.answer, f"{self.effort.cell}/{self.effort.check}"
        if answer.inconclusive:
            return f"Inconclusive. {answer.inconclusive}"
        if answer.findings:
            leads = [_new_state(finding.changes[0]) for finding in answer.findings]
            return f"{' together with '.join(leads)} broke {job}."
        image = f"The image of run {answer.first_bad}" if self.unit == "run" else answer.first_bad
        if answer.is_outside_packages:
            return f"{image} broke {job}, and the difference is not in the image's Python packages."
        return f"{image} broke {job}. No one package could be shown to be the cause."

    @property
    def pins(self) -> list[str]:
        """Requirements that avoid the failure. Of changes that break only together, undoing the first is enough."""
        for finding in self.answer.findings:
            if pins := list(filter(None, (_pin(change, finding) for change in finding.changes))):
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
            case = f"{followed.case}: " if followed.case else ""
            yield "Failure", shortened(one_line(case + followed.error), _LONGEST_ERROR)
        if answer.first_bad and self.unit != "release":
            yield self.unit.capitalize(), f"last good {answer.last_good}, first bad {answer.first_bad}"
        if answer.left_open:
            yield "Left open", f"{_span(answer.left_open)} could not be judged, and may be the first bad"
        for finding in answer.findings:
            lead, *others = finding.changes
            yield "Culprit", f"{lead.name}: last good {lead.before or 'absent'}, first bad {lead.after or 'absent'}"
            if others:
                yield "With it", f"{some(list(map(str, others)), _MOST_NAMES)}, which could not be tried apart"
            if finding.open_releases:
                releases = f"{finding.lead} {_span(finding.open_releases)}"
                yield "Left open", f"{releases} could not be judged, and may be the first bad"
        if answer.suspects:
            yield "Suspects", f"{some(list(map(str, answer.suspects)), _MOST_NAMES)}, or the rest of the image"
        if self.pins:
            yield "Pin", " ".join(self.pins)
        elif answer.last_good and self.unit == "tag":
            yield "Pin", f"the tag {answer.last_good}"
        if self.reproduce:
            yield "Reproduce", self.reproduce
        yield from (("Warning", warning) for warning in self._warnings())
        yield "Took", str(self.effort)

    def _warnings(self) -> list[str]:
        warnings = list(self.answer.notes)
        if self.answer.pin_was_enough is False:
            warnings.append("With the pin, the bad end still fails in this way. Add the pin, and bisect again.")
        return warnings


def _new_state(change: PackageChange) -> str:
    if change.after is None:
        return f"The removal of {change.name}"
    return f"{change.name} {change.after}"


def _pin(change: PackageChange, finding: Finding) -> str | None:
    """A requirement that undoes the change. None undoes the arrival of a package."""
    name, good, bad = change
    if good is None:
        return None
    if bad is None:
        return name
    with suppress(InvalidVersion):
        last, first = Version(Version(good).public), Version(Version(bad).public)
        is_exact = name == finding.lead and not finding.open_releases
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
    return {"package": change.name, "good": change.before, "bad": change.after}
