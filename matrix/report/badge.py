"""The verdict as a small SVG, for a README."""

from __future__ import annotations

from dlmatrix.matrix.report import templating
from dlmatrix.matrix.report.headline import Headline
from dlmatrix.matrix.report.model import Report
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
    headline = Headline.of(report)
    message = _message(report, headline)
    if report.results.checks_left_out:
        message += " (some checks)"
    if headline.last:
        message += f", {day(headline.last)}"
    return templating.markup("badge.svg").render(
        title=headline.line(),
        label=_LABEL,
        label_width=round(len(_LABEL) * _CHARACTER_WIDTH),
        message=message,
        message_width=round(len(message) * _CHARACTER_WIDTH),
        colour=_COLOURS[headline.status],
    )


def _message(report: Report, headline: Headline) -> str:
    if headline.status is Status.FAILED:
        return f"{report.tally[Status.FAILED]} of {headline.cells} failed"
    if Status.ERROR in report.tally:
        return f"{report.tally[Status.ERROR]} of {headline.cells} with no verdict"
    if headline.status is Status.ERROR:
        return "results unreadable"
    whole = [status for cell, status in report.statuses.items() if cell not in report.partial_cells]
    return f"{sum(status.works for status in whole)} of {headline.cells} passed"
