"""The report as one HTML file that needs nothing else."""

from __future__ import annotations

import base64
import hashlib
import json

from dlmatrix.matrix.report import grid, templating
from dlmatrix.matrix.report.headline import Headline
from dlmatrix.matrix.report.html_panel import panels
from dlmatrix.matrix.report.model import Report
from dlmatrix.matrix.report.sections import OLD_AFTER, sections
from dlmatrix.matrix.results.merged import LONG_AGO
from dlmatrix.matrix.results.result import Status
from dlmatrix.matrix.results.text import age, and_more, shortened

_SCRIPTS = ("elements.js", "views.js", "panel.js", "filter.js", "grid.js")
_WORDS = {status.value: word.lower() for status, word in grid.WORDS.items()}
_SYMBOLS = {status.value: symbol for status, symbol in grid.SYMBOLS.items()}


def render(report: Report) -> str:
    script = "\n".join(map(templating.read, _SCRIPTS))
    made = report.now and report.now.isoformat()
    details = json.dumps({"words": _WORDS, "symbols": _SYMBOLS, "made": made, **panels(report)}, separators=(",", ":"))
    headline = Headline.of(report)
    return templating.markup("page.html").render(
        report=report,
        headline=headline,
        sections=sections(report),
        grids=sorted(grid.grids(report.results), key=lambda one: not one.is_red),
        leaking={cell for cells in report.left_behind.values() for cell in cells},
        age_of=lambda mark: _age_if_old(mark, report),
        and_more=and_more,
        shortened=shortened,
        Status=Status,
        WORDS=_WORDS,
        SYMBOLS=_SYMBOLS,
        MEANINGS=grid.MEANINGS,
        PARTIAL_SYMBOL=grid.PARTIAL_SYMBOL,
        # Without a `<`, nothing in it can end its element.
        details=details.replace("<", "\\u003c"),
        style=templating.read("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _age_if_old(mark: grid.Mark, report: Report) -> str | None:
    if report.now is None or mark.oldest_verdict == LONG_AGO:
        return None
    span = report.now - mark.oldest_verdict
    if span <= OLD_AFTER:
        return None
    return age(span)
