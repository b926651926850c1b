"""The line that opens every format: what is broken, how much of the matrix ran, when, and on what."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from dlmatrix.matrix.report.model import Report
from dlmatrix.matrix.results.merged import LONG_AGO, ResultFile
from dlmatrix.matrix.results.result import Status
from dlmatrix.matrix.results.text import age, commit, count, date_and_time, day, one_line, short_digest, some

_MOST_CELLS = 2
_MOST_CHECKS = 3
_WORTH_AN_AGE = timedelta(days=2)


@dataclass(frozen=True)
class Headline:
    """A report in a few sentences. It speaks only of the cells that ran."""

    status: Status  # failed, error, not run if there are gaps, xfailed, or passed
    outcome: str
    ran: int
    cells: int  # that something applies to
    coverage: str
    first: datetime | None  # the dates of the results that it rests on
    last: datetime | None
    subject: str

    @classmethod
    def of(cls, report: Report) -> Headline:
        ran = sum(status.was_tried for status in report.statuses.values())
        cells = sum(status is not Status.SKIPPED for status in report.statuses.values()) + report.unasked
        status = _status(report, is_complete=0 < ran == cells)
        files = [file for merged in report.results.merged for file in merged.deciding_files]
        dates = [file.last_active for file in files if file.last_active != LONG_AGO]
        first, last = min(dates, default=None), max(dates, default=None)
        outcome, coverage = _outcome(report, status, ran), _coverage(report, ran, cells)
        return cls(status, outcome, ran, cells, coverage, first, last, _subject(files))

    def line(self, now: datetime | None = None) -> str:
        """The verdict as one line. It gives the results' age at `now`, which text that is kept for long should not."""
        details = [self.coverage, self._when(now), self.subject]
        return one_line(f"{self.outcome}. {', '.join(filter(None, details))}.")

    def _when(self, now: datetime | None) -> str:
        if not (self.first and self.last):
            return ""
        is_one_day = day(self.first) == day(self.last)
        text = date_and_time(self.last) if is_one_day else f"{day(self.first)} to {day(self.last)}"
        if now is None or now - self.first < _WORTH_AN_AGE:
            return text
        if is_one_day:
            return f"{text} ({age(now - self.first)} ago)"
        return f"{text} (the oldest {age(now - self.first)} ago)"


def _status(report: Report, is_complete: bool) -> Status:
    worst = Status.overall(report.tally)
    if worst.is_red:
        return worst
    if report.results.unreadable:
        return Status.ERROR
    if not is_complete or report.partial_cells or Status.NOT_RUN in {merged.status for merged in report.results.merged}:
        return Status.NOT_RUN
    if report.gate and not report.gate.passed:
        return Status.NOT_RUN
    if worst is Status.XFAILED:
        return worst
    return Status.PASSED


def _outcome(report: Report, status: Status, ran: int) -> str:
    sentences = []
    if failed := _cells_with(report, Status.FAILED):
        sentences.append(f"FAILED: {failed}")
    if errors := _cells_with(report, Status.ERROR):
        sentences.append(f"No verdict: {errors}")
    if unreadable := report.results.unreadable:
        sentences.append(f"{count(len(unreadable), 'result file')} could not be read")
    if sentences:
        return ". ".join(sentences)
    if not ran:
        return "Nothing ran"
    opening = "No failure in what ran" if status is Status.NOT_RUN else "Passed"
    if known := report.tally.get(Status.XFAILED):
        return f"{opening}, but for known issues in {count(known, 'cell')}"
    return opening


def _cells_with(report: Report, status: Status) -> str:
    """Names the first few cells that have this status, each with its checks that do."""
    checks: dict[str, dict[str, None]] = {}
    for outcome in report.results.outcomes(status):
        if report.statuses[outcome.cell] is status:
            checks.setdefault(outcome.cell.name, {})[outcome.name_and_place] = None
    return some([f"{cell} ({some(list(names), _MOST_CHECKS)})" for cell, names in checks.items()], _MOST_CELLS)


def _coverage(report: Report, ran: int, cells: int) -> str:
    text = f"{ran:,} of {count(cells, 'cell')} ran"
    if report.partial_cells:
        text += f" ({len(report.partial_cells):,} only in part)"
    if left_out := report.results.checks_left_out:
        text += f", not counting {some(left_out, _MOST_CHECKS)}"
    return text


def _subject(files: Sequence[ResultFile]) -> str:
    """Names the digest and the commit, or counts them where there are several."""
    digests = list({file.result.tested.digest or "" for file in files} - {""})
    commits = list({file.result.git for file in files if file.result.git})
    parts = []
    if len(digests) == 1:
        parts.append(f"image {short_digest(digests[0])}")
    elif digests:
        parts.append(count(len(digests), "image"))
    if any(file.result.tested.python and not file.result.tested.digest for file in files):
        parts.append("wheels")
    subject = []
    if parts:
        subject.append("on " + " and ".join(parts))
    # It is counted and not named, since a name may be a local path.
    if added := {source for file in files if file.result.tested.digest for source in file.result.tested.added_from}:
        subject.append(f"with {count(len(added), 'addition')} installed on top")
    if len(commits) == 1:
        subject.append(f"at commit {commit(commits[0])}")
    elif commits:
        subject.append(f"at {count(len(commits), 'different checkout')}")
    return ", ".join(subject)
