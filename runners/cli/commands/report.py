"""The `report` command."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, timezone

from dlmatrix.matrix.analysis.gate import Gate
from dlmatrix.matrix.model.selection import select_cells
from dlmatrix.matrix.report import badge, html, json_report, junit, markdown, terminal
from dlmatrix.matrix.report.model import Report
from dlmatrix.matrix.results.result_set import ResultSet
from dlmatrix.runners.cli.invocation import Invocation
from dlmatrix.runners.cli.output import chosen_format, wants_colour, write_output
from dlmatrix.runners.cli.select_runner import planned_cells
from dlmatrix.runners.store.reader import ResultFolder

_FORMATS = {
    "markdown": markdown.render,
    "html": html.render,
    "junit": junit.render,
    "json": json_report.render,
    "grid": markdown.render_grid,
    "badge": badge.render,
}


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Turns off the search for garbage. A report keeps nearly all that it allocates, so that only costs time."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@_collector_paused()
def main(invocation: Invocation) -> str | None:
    """Prints the report. Under --strict, returns why the gate is closed, if it is."""
    settings = invocation.settings
    style = chosen_format(settings, "report")
    report = _report(invocation)
    if style == "table":
        write_output(settings, terminal.render(report, wants_colour(settings)))
    else:
        write_output(settings, _FORMATS[style](report))
    if report.gate and not report.gate.passed:
        return str(report.gate).rstrip(".")
    return None


def _report(invocation: Invocation) -> Report:
    folder = ResultFolder.read(invocation.settings.results, invocation.folder)
    now = datetime.now(timezone.utc)
    results = _in_scope(folder, invocation, now)
    declared = {spec.cell for spec in invocation.specs.values()}
    unasked = 0 if invocation.patterns else len(declared - results.cells.keys())
    if invocation.settings.check or invocation.settings.skip_check:
        results = results.only_checks(invocation.settings.names)
    gate = Gate.of(results, unasked) if invocation.settings.strict else None
    return Report(results, folder.log_tail, gate, now, declared, unasked)


def _in_scope(folder: ResultFolder, invocation: Invocation, now: datetime) -> ResultSet:
    """The results that the arguments ask about, with whatever is missing from them."""
    settings, specs = invocation.settings, invocation.specs
    # Results may be of cells that this noxfile has never had.
    declared, stored = [spec.cell for spec in specs.values()], {file.cell for file in folder.files}
    required = set(select_cells(declared, invocation.patterns, stored)) if invocation.patterns else set()
    results = ResultSet.of(folder.files, folder.unreadable, now, cells=required)
    if settings.image:
        results = results.only_image(settings.image)
    if settings.latest:
        results = results.only_latest()
    if not required:
        required = {cell.name for cell in results.cells}
    covered = [spec for name, spec in specs.items() if name in required]
    if in_doubt := [spec for spec in covered if settings.expect or not results.accounts_for(spec)]:
        results = results.expecting(planned_cells(in_doubt, replace(settings, accelerator=())))
    if settings.accelerator and settings.strict:
        results = results.requiring(settings.accelerator, planned_cells(covered, settings))
    if settings.baseline:
        reason = "it passed without this --baseline, which its figures fall short of"
        results = results.voiding(settings.baseline.would_fail, reason)
    results.require_the_image()
    return results
