"""The verdict as a small SVG, for a README."""

from __future__ import annotations

from dlmatrix.matrix.report import templating
from dlmatrix.matrix.report.model import Report
from dlmatrix.matrix.report.verdict import Verdict
from dlmatrix.matrix.results.result import Status
from dlmatrix.matrix.results.text import day

_LABEL = "compatibility"
_COLOURS = {
    Status.FAILED: "#b3141f",
    Status.ERROR: "#6b2fba",
    Status.XFAILED: "#8a5a00",
    Status.NOT_RUN: "#085c6b",
    Status.PASSED: "#1a7f37",
}
_CHARACTER_WIDTH = 6.3  # on average, in pixels; the text is then fitted to its box


def render(report: Report) -> str:
    verdict = Verdict.of(report)
    message = _message(report, verdict)
    if report.results.checks_left_out:
        message += " (some checks)"
    if verdict.last:
        message += f", {day(verdict.last)}"
    return templating.markup("badge.svg").render(
        title=verdict.line(),
        label=_LABEL,
        label_width=round(len(_LABEL) * _CHARACTER_WIDTH),
        message=message,
        message_width=round(len(message) * _CHARACTER_WIDTH),
        colour=_COLOURS[verdict.status],
    )


def _message(report: Report, verdict: Verdict) -> str:
    if verdict.status is Status.FAILED:
        return f"{report.tally[Status.FAILED]} of {verdict.cells} failed"
    if Status.ERROR in report.tally:
        return f"{report.tally[Status.ERROR]} of {verdict.cells} with no verdict"
    if verdict.status is Status.ERROR:
        return "results unreadable"
    whole = [status for cell, status in report.statuses.items() if cell not in report.partial_cells]
    return f"{sum(status.works for status in whole)} of {verdict.cells} passed"
