"""The report as one HTML file that needs nothing else. Without its script it lacks only the filter and the keys."""

from __future__ import annotations

import base64
import hashlib
from pathlib import Path

import jinja2

from matrix.boundary import describe_packages
from matrix.report import grid
from matrix.report.contents import Report
from matrix.report.text import count, dollars, duration, printable, what_was_tested
from matrix.report.timeline import Timeline
from matrix.standing import LONG_AGO, Finding, State

_FOLDER = Path(__file__).with_name("templates")
_LOG_LINES, _QUIET_LOG_LINES = 40, 6
_MOST_METRICS = 50


def render(report: Report) -> str:
    script = (_FOLDER / "page.js").read_text(encoding="utf-8")
    newest = max((record.last_active for record in report.survey.records), default=LONG_AGO)

    def tail(finding: Finding) -> str:
        return "\n".join(report.tail(finding, _QUIET_LOG_LINES if finding.state.works else _LOG_LINES))

    return _template().render(
        report=report,
        survey=report.survey,
        grids=grid.grids(report.survey),
        as_of=None if newest == LONG_AGO else newest,
        tail=tail,
        style=(_FOLDER / "page.css").read_text(encoding="utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER),
        autoescape=True,
        finalize=_text_only,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(duration=duration, dollars=dollars, counted=count, metric=_metric, pinned=_pinned)
    environment.globals.update(
        State=State,
        Timeline=Timeline,
        MOST_METRICS=_MOST_METRICS,
        MEANINGS=grid.MEANINGS,
        SYMBOLS=grid.SYMBOLS,
        WORDS={state: word.lower() for state, word in grid.WORDS.items()},
        CLASSES={state: state.value.replace(" ", "-") for state in State},
        describe_packages=describe_packages,
        what_was_tested=what_was_tested,
    )
    return environment.get_template("page.html")


def _text_only(value: object) -> object:
    """Every value passes through here before it is escaped. A subclass of str is our own finished markup."""
    return printable(value) if type(value) is str and not value.isprintable() else value


def _pinned(packages: dict[str, str]) -> str:
    return "\n".join(f"{name}=={version}" for name, version in sorted(packages.items()))


def _metric(value: float | str) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)[:200]
