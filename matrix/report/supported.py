"""Which releases of a package work, for a terminal and as JSON."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from packaging.specifiers import SpecifierSet
from packaging.version import Version
from tabulate import tabulate

from dlmatrix.matrix.analysis.search.supported import Support
from dlmatrix.matrix.report.bisection import Effort
from dlmatrix.matrix.report.json_report import as_json
from dlmatrix.matrix.results.result import Status
from dlmatrix.matrix.results.text import count, one_line, printable, shortened, some

_MOST_NAMES = 6
_LONGEST_REASON = 100


@dataclass(frozen=True)
class SupportReport:
    """The releases that work, beside the range that the project declares, if it has one."""

    package: str
    support: Support
    declared: SpecifierSet | None
    effort: Effort

    @property
    def verdict(self) -> str:
        if self.support.inconclusive:
            return f"Inconclusive. {self.support.inconclusive}"
        return f"{self.effort.subject} works with {self.package}{self.support.range}"

    @property
    def objection(self) -> str | None:
        """Why the declared range cannot be relied on, if it cannot."""
        if self.declared is None or self.support.inconclusive:
            return None
        declared = f"The declared range, {self.package}{self.declared or ' with no bound'}, takes in"
        if failing := self.support.failing_within(self.declared):
            return f"{declared} what does not work: {some(failing, _MOST_NAMES)}."
        errors = [release for release, outcome in self.support.tried.items() if outcome.status is Status.ERROR]
        if errors := list(self.declared.filter(errors, prereleases=True)):
            return f"{declared} what could not be judged: {some(errors, _MOST_NAMES)}."
        if left_out := list(self.declared.filter(self.support.left_out)):
            return f"{declared} what --package left out: {some(left_out, _MOST_NAMES)}."
        if not any(self.declared.filter(self.support.working, prereleases=True)):
            return f"{declared} no release that was seen to work."
        return None

    @property
    def on_the_declared_range(self) -> str | None:
        """What the runs have shown of the declared range, and no more."""
        if self.declared is None or self.support.inconclusive or self.objection:
            return self.objection
        declared = f"The declared range, {self.package}{self.declared or ' with no bound'},"
        if untried := self.support.untried_within(self.declared):
            return f"{declared} passed where it was tried. --strict also runs {some(untried, _MOST_NAMES)}."
        skipped = [release for release, outcome in self.support.tried.items() if outcome.status is Status.SKIPPED]
        sentences = [f"{declared} holds."]
        if assumed := list(self.declared.filter(self.support.assumed(self.support.working), prereleases=True)):
            sentences = [
                f"{declared} holds at its floor and at the newest patch of each minor version.",
                f"These patches were assumed to pass, and did not run: {some(assumed, _MOST_NAMES)}.",
            ]
        if unrun := sorted(self.declared.filter({*skipped, *self.support.elsewhere}, prereleases=True), key=Version):
            sentences.append(
                "These did not run, as they have no wheel for this Python or do not install beside the other "
                f"requirements: {some(unrun, _MOST_NAMES)}."
            )
        return " ".join(sentences)

    def text(self) -> str:
        lines = [self.verdict, "", tabulate(self._rows(), [self.package, "status", ""], disable_numparse=True), ""]
        lines += filter(None, [self.on_the_declared_range])
        lines += [f"Warning: {note}" for note in self.support.notes]
        return printable("\n".join([*lines, f"It took {self.effort}"]))

    def json(self) -> str:
        return as_json({**self.fields, **self.effort.fields})

    @property
    def fields(self) -> dict[str, object]:
        support = self.support
        return {
            "verdict": self.verdict,
            "inconclusive": support.inconclusive,
            "package": self.package,
            "range": support.range,
            "oldest": next(iter(support.working), None),
            "newest": next(reversed(support.working), None),
            "versions": {release: outcome.status for release, outcome in support.tried.items()},
            "assumed": {"passed": support.assumed(support.working), "failed": support.assumed(support.failing)},
            "declared": None if self.declared is None else str(self.declared),
            "declared_but_failing": [] if self.declared is None else support.failing_within(self.declared),
            "warnings": support.notes,
        }

    def _rows(self) -> Iterator[tuple[str, str, str]]:
        """A row for each release that was tried, and one for each stretch of the others."""
        support = self.support

        def state(release: str) -> str:
            if release in support.tried:
                return release
            if release in support.working:
                return "assumed to pass"
            return "assumed to fail" if release in support.failing else "not tried"

        for key, group in groupby(support.releases, state):
            first, *others = group
            if outcome := support.tried.get(key):
                reason = "" if outcome.status.works else shortened(one_line(outcome.reason), _LONGEST_REASON)
                yield first, outcome.status.value, reason
            elif others:
                yield f"{first} to {others[-1]}", key, count(1 + len(others), "release")
            else:
                yield first, key, ""
