"""The `report` command."""

from __future__ import annotations

import gc
import hashlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from datetime import datetime, timezone
from functools import partial

from dlmatrix.matrix.analysis.gate import Gate
from dlmatrix.matrix.analysis.named_image import required_platforms
from dlmatrix.matrix.analysis.request import Request
from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.cell import Cell
from dlmatrix.matrix.model.image_uri import without_tag
from dlmatrix.matrix.model.selection import is_glob, matches, select_cells
from dlmatrix.matrix.report import attestation, badge, html, json_report, junit, markdown, terminal
from dlmatrix.matrix.report.headline import Headline
from dlmatrix.matrix.report.model import Report
from dlmatrix.matrix.results.result_set import ResultSet
from dlmatrix.matrix.results.text import some
from dlmatrix.runners.cli.invocation import Invocation
from dlmatrix.runners.cli.output import chosen_format, remove_output, wants_colour, write_output
from dlmatrix.runners.cli.request import gates_request, request_of
from dlmatrix.runners.cli.select_runner import planned_cells
from dlmatrix.runners.cli.system import own_version
from dlmatrix.runners.config.settings import Settings
from dlmatrix.runners.prepare.name_check import mismatches_of_a_later_name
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
    if style == "attestation":
        _attest(invocation)
        return None
    report = _report(invocation)
    if style == "table":
        write_output(settings, terminal.render(report, wants_colour(settings), settings.verbose))
    else:
        write_output(settings, _FORMATS[style](report))
    if report.gate and not report.gate.passed:
        return str(report.gate).rstrip(".")
    return None


def _attest(invocation: Invocation) -> None:
    """Writes the statement of an open gate. Otherwise it raises UsageError, and no earlier statement is left."""
    settings = replace(invocation.settings, strict=True)
    remove_output(settings)
    report = _open_gate(replace(invocation, settings=settings))
    if not settings.image:
        # Only a gate that is told the image asks which platforms its digest stands for.
        settings = replace(settings, image=attestation.subject_of(report))
        report = _open_gate(replace(invocation, settings=settings))
    noxfile = {}
    if name := invocation.command.noxfile:
        noxfile[name] = hashlib.sha256((invocation.root / name).read_bytes()).hexdigest()
    write_output(settings, attestation.render(report, own_version(), noxfile))
    print(terminal.wrapped(str(report.gate), indent=0), file=sys.stderr)


def _open_gate(invocation: Invocation) -> Report:
    report = _report(invocation)
    assert report.gate
    if not report.gate.passed:
        headline = Headline.of(report)
        failures = f" {headline.outcome}." if headline.status.is_red else ""
        raise UsageError(f"No attestation was written. {report.gate}{failures}")
    return report


def _report(invocation: Invocation) -> Report:
    settings, now = invocation.settings, datetime.now(timezone.utc)
    folder = ResultFolder.read(settings.results, invocation.folder)
    doubts: list[str] = []
    request = gates_request(invocation, now, doubts) if settings.strict else _plain_request(folder, invocation, now)
    with redirect_stdout(sys.stderr):  # a registry's login may have something to say
        results = in_scope(folder, invocation, request, now)
    declared = {spec.cell for spec in invocation.specs.values()}
    unasked = 0 if invocation.patterns else len(_cells_to_count(invocation, results) - results.cells.keys())
    if settings.check or settings.skip_check:
        cells = results.cells
        results = results.only_checks(lambda name: settings.names(name) or name in settings.expect)
        if emptied := [cell.name for cell in cells if cell not in results.cells]:
            doubts.append(f"It left out {some(emptied, 5)}, for want of any check that it was asked about.")
    if not invocation.command.noxfile and any(file.result.noxfile for file in results.files):
        unasked = 0
        doubts.append("There is no noxfile here, so it held no result against a declaration or a check's files.")
    if dropped := sorted(cell.name for cell in _dropped_cells(folder, invocation)):
        doubts.append(f"It left out {some(dropped, 5)}, which the noxfile no longer has.")
    gate = None
    if settings.strict:
        mismatches = mismatches_of_a_later_name(settings.image, results, invocation.specs) if settings.image else []
        doubts += [mismatch.sentence for mismatch in mismatches if not mismatch.is_certain]
        gate = Gate.of(results, unasked, [mismatch.sentence for mismatch in mismatches if mismatch.is_certain])
        gate = replace(gate, images=request.images.references(results.merged), doubts=doubts)
        gate = replace(gate, unused_flags=_unused_flags(settings, results))
    return Report(results, folder.log_tail, gate, now, declared, unasked)


def _unused_flags(settings: Settings, results: ResultSet) -> list[str]:
    """Those that could set some of these results aside."""
    runs = [file.result for file in results.files]
    figures = [measured for run in runs for check in run.checks for measured in check.measurements]
    has_no_use = {
        "--latest": settings.latest,
        "--image": settings.image,
        "--with": settings.with_ or not any(run.tested.added for run in runs),
        "--on": settings.on != "auto",
        "--baseline": settings.baseline or all(measured.expected is None for measured in figures),
    }
    return [flag for flag in has_no_use if not has_no_use[flag]]


def _dropped_cells(folder: ResultFolder, invocation: Invocation) -> set[Cell]:
    """The cells that this noxfile once had, and that only a glob for its present cells would select."""
    noxfile, patterns = invocation.command.noxfile, invocation.patterns
    once_had = {file.cell for file in folder.files if noxfile and file.result.noxfile == noxfile}
    dropped = {cell for cell in once_had if cell.name not in invocation.specs and not invocation.lists_cell(cell.name)}
    if not dropped:
        return dropped
    present = [name for spec in invocation.specs.values() for name in spec.cell.names]
    globs = [pattern for pattern in patterns if is_glob(pattern) and any(matches(name, [pattern]) for name in present)]
    others = [pattern for pattern in patterns if pattern not in globs]
    selected = {cell for cell in dropped if any(matches(name, globs) for name in cell.names)}
    return {cell for cell in selected if not any(matches(name, others) for name in cell.names)}


def _cells_to_count(invocation: Invocation, results: ResultSet) -> set[Cell]:
    """The whole matrix. For a report of one image, only the cells of the declared images that it has run as."""
    specs = list(invocation.specs.values())
    if invocation.settings.image or _is_of_one_image(results):
        images = {spec.image for spec in specs if spec.cell in results.cells}
        specs = [spec for spec in specs if spec.image in images]
    return {spec.cell for spec in specs}


def _is_of_one_image(results: ResultSet) -> bool:
    """Whether every run had an --image, all from one repository. A cell's own image is a part of the matrix."""
    repositories = set()
    for file in results.files:
        tested = file.result.tested
        if not file.result.status.was_tried:
            continue  # a cell with nothing to run is stored as it was declared
        if not tested.image or tested.declared:
            return False
        repositories.add(without_tag(tested.image))
    return len(repositories) == 1


def _plain_request(folder: ResultFolder, invocation: Invocation, now: datetime) -> Request:
    """A report that is no gate shows what there is. Only typed flags narrow it, and additions that some result has."""
    request, typed = request_of(invocation, now), {flag[0] for flag in invocation.command.flags}
    if "--python" not in typed:
        request = replace(request, python=None)
    is_there = any(file.revisions.keys() == (request.added or {}).keys() for file in folder.files)
    if is_there or typed & {"--with", "--with-requirements", "--group"}:
        return request
    return replace(request, added=None)


def in_scope(folder: ResultFolder, invocation: Invocation, request: Request, now: datetime) -> ResultSet:
    """The results that the arguments ask about, with whatever is missing from them."""
    settings, specs = invocation.settings, invocation.specs
    # Results may be of cells that this noxfile has never had.
    declared, stored = [spec.cell for spec in specs.values()], {file.cell for file in folder.files}
    stored -= _dropped_cells(folder, invocation)
    named = set(select_cells(declared, invocation.patterns, stored)) if invocation.patterns else set()
    if not invocation.command.noxfile:
        # With no noxfile at hand, the built-in matrix says nothing of what a project's own has asked for.
        foreign = {file.result.cell for file in folder.files if file.result.noxfile}
        specs = {name: spec for name, spec in specs.items() if name not in foreign}
    results = ResultSet.of(folder.files, folder.unreadable, now, named, replace(request, specs=specs).mark)
    results = replace(results, image=request.images.title)
    if settings.latest:
        results = results.only_latest()
    required = named or {cell.name for cell in results.cells}
    covered = [spec for name, spec in specs.items() if name in required]
    for image in request.images.meant:
        results = results.requiring_platforms(required_platforms(image, results.cells, specs.values(), bool(named)))
    if in_doubt := [spec for spec in covered if settings.expect or not results.accounts_for(spec)]:
        results = results.expecting(planned_cells(in_doubt, replace(settings, accelerator=())))
    if settings.accelerator and settings.strict:
        results = results.requiring(settings.accelerator, planned_cells(covered, settings))
    if settings.baseline:
        results = results.voiding(partial(settings.baseline.why_void, needs_figures=settings.strict))
    return results
