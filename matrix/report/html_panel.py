"""What a click on a cell shows, as text for the page's script to lay out.

Thousands of panels as markup would be slow to write and slower to open.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from dlmatrix.matrix.analysis.failure_groups import Problem
from dlmatrix.matrix.analysis.first_bad_version import Boundary
from dlmatrix.matrix.analysis.history import History, Series
from dlmatrix.matrix.analysis.log_excerpt import traceback_excerpt
from dlmatrix.matrix.analysis.metrics import describe
from dlmatrix.matrix.analysis.packages import changed_packages, describe_packages
from dlmatrix.matrix.model.axis import PYTHON
from dlmatrix.matrix.model.cell import Cell
from dlmatrix.matrix.report.grid import Mark
from dlmatrix.matrix.report.model import Report
from dlmatrix.matrix.report.sections import describe_flaky, describe_streak
from dlmatrix.matrix.report.timeline import Timeline
from dlmatrix.matrix.results import text
from dlmatrix.matrix.results.merged import LONG_AGO, MergedCell, MergedCheck, ResultFile, uses_accelerator
from dlmatrix.matrix.results.result import Case, CellResult
from dlmatrix.matrix.results.text import printable

Fact = tuple[str, str | None]
Fields = dict[str, object]

_LOG_LINES = 40
_QUIET_LOG_LINES = 6
_TRACEBACK_LINES = 200
_MOST_METRICS = 50
_LONGEST_METRIC = 200
_MOST_PLOTS = 40


def panels(report: Report) -> Fields:
    """Each cell's panel, and the lists of packages that they refer to by number, since cells share them."""
    package_lists: dict[str, int] = {}
    boundaries: dict[Cell, list[Boundary]] = {}
    for boundary in report.boundaries:
        boundaries.setdefault(boundary.newer if boundary.breaks else boundary.older, []).append(boundary)
    histories: dict[Cell, list[History]] = {}
    for history in report.histories:
        histories.setdefault(history.cell, []).append(history)
    cells = {}
    for cell, builds in report.featured.items():
        shown = [_build(merged, builds, report) for merged in builds]
        for fields, merged in zip(shown, builds, strict=True):
            fields["packages"] = package_lists.setdefault(_pins(merged.latest), len(package_lists))
        cells[cell.name] = {
            "parts": [cell.framework, cell.version, cell.processor, cell.backend, *cell.labels],
            "axes": _axes(builds, cell),
            "flaky": any(history.flaky for history in histories.get(cell, ())),
            "builds": shown,
            "unshown": len(report.results.cells[cell]) - len(builds),
            "boundaries": list(map(_boundary, boundaries.get(cell, ()))),
            "histories": list(map(_history, histories.get(cell, ()))),
        }
    return {"cells": cells, "packages": list(map(printable, package_lists))}


def _axes(builds: Sequence[MergedCell], cell: Cell) -> list[tuple[str, str]]:
    """The cell's own axes, and the Python that each build had, for the filter."""
    found = [(PYTHON, merged.latest.python) for merged in builds if merged.latest]
    return _known([*cell.axes, *found])


def _pins(result: CellResult | None) -> str:
    if result is None:
        return ""
    return "\n".join(map("==".join, sorted(result.packages.items())))


def _without_blanks(fields: Fields) -> Fields:
    return {name: value for name, value in fields.items() if value}


def _known(facts: Iterable[Fact]) -> list[tuple[str, str]]:
    return [(printable(name), printable(value)) for name, value in facts if value]


def _build(merged: MergedCell, rivals: Sequence[MergedCell], report: Report) -> Fields:
    mark = Mark.of(merged)
    outcomes = [outcome for check in merged.checks for outcome in check.everywhere]
    outcomes.sort(key=lambda outcome: outcome.status.rank)
    fields: Fields = {
        "status": merged.status.value,
        "symbol": mark.symbol,
        "partial": merged.partial and f"{mark.ran}/{mark.applying}",
        "tested": "No result.",
        "models": list(map(printable, merged.accelerators)),
        "warnings": list(map(printable, merged.warnings)),
        "checks": [_check(outcome, report) for outcome in outcomes],
        "timelines": [_timeline(file.result) for file in merged.deciding_files],
    }
    if result := merged.latest:
        fields["tested"] = printable(text.what_was_tested(result))
        fields["version"] = result.version and printable(result.version)
        fields["facts"] = _known(_result_facts(merged, result, report))
        fields["comparison"] = printable(_among_rivals(merged, result, rivals))
    return _without_blanks(fields)


def _among_rivals(merged: MergedCell, result: CellResult, rivals: Sequence[MergedCell]) -> str:
    """Says whether a build is its cell's newest, and if not, how the newest differs."""
    newest = rivals[0]
    if len(rivals) == 1 or not newest.latest:
        return ""
    if merged is newest:
        return "This is the newest result."
    packages = describe_packages(changed_packages(result, newest.latest))
    return f"This result is older. The newest, on {newest.kind}, is {newest.status.value}. {packages}"


def _result_facts(merged: MergedCell, result: CellResult, report: Report) -> Iterator[Fact]:
    if merged.last_active != LONG_AGO:
        when = text.date_and_time(merged.last_active)
        if report.now and (report.now - merged.last_active).days > 0:
            when += f", {text.age(report.now - merged.last_active)} before this report"
        yield "Ran", when
    if result.git:
        yield "Commit", text.commit(result.git)
    yield "Digest", result.tested.digest
    yield "Version", result.version
    yield "Python", result.python
    for host in result.hosts:
        parts = [host.instance_type or host.name, host.hardware, host.region, host.ami, "spot" if host.spot else None]
        yield "Host", ", ".join(filter(None, parts))
    if uses_accelerator(merged.cell):
        # In a CPU cell these would only describe the machine.
        yield "Driver", result.driver
        yield "CUDA", result.cuda
    if result.cost_usd:
        yield "Cost", f"{text.dollars(result.cost_usd)}, estimated"
    yield "Run", result.run_id


def _check(outcome: MergedCheck, report: Report) -> Fields:
    check = outcome.check
    problems = {problem.case: problem for problem in report.problems.get(outcome, ())}
    own = problems.get(None)
    lines = _QUIET_LOG_LINES if check.status.works else _LOG_LINES
    fields: Fields = {
        "name": printable(check.name),
        "model": outcome.accelerator and printable(outcome.accelerator),
        "status": check.status.value,
        "time": "reused" if check.reused_from else check.attempts and text.duration(check.seconds),
        "reason": check.reason and printable(check.reason),
        "at": own and own.own_line and printable(str(own.own_line)),
        "advice": own and own.diagnosis and str(own.diagnosis),
        "rerun": not check.status.works and check.rerun and printable(check.rerun),
        "warnings": list(map(printable, check.warnings)),
        "cases": [_case(case, problems.get(case)) for case in text.worst_first(check.cases)],
        "log": "\n".join(report.log_excerpt(outcome, lines)),
        "facts": _known(_check_facts(outcome)),
    }
    return _without_blanks(fields)


def _case(case: Case, problem: Problem | None) -> Fields:
    fields: Fields = {
        "name": printable(case.name),
        "status": case.status.value,
        "reason": case.reason and printable(case.reason),
        "at": case.own_line and printable(str(case.own_line)),
        "advice": problem and problem.diagnosis and str(problem.diagnosis),
        "traceback": case.traceback and "\n".join(traceback_excerpt(case.traceback, _TRACEBACK_LINES)),
    }
    return _without_blanks(fields)


def _check_facts(outcome: MergedCheck) -> Iterator[Fact]:
    check = outcome.check
    if check.measurements:
        yield "Judged", "; ".join(map(describe, check.measurements))
    for name, value in islice(check.metrics.items(), _MOST_METRICS):
        if isinstance(value, float):
            yield name, f"{value:.6g}"
        else:
            yield name, text.shortened(str(value), _LONGEST_METRIC)
    if len(check.metrics) > _MOST_METRICS:
        yield "Metrics", f"{text.and_more(len(check.metrics) - _MOST_METRICS)}, in result.json"
    yield "Hardware", check.hardware
    if check.attempts > 1:
        yield "Attempts", str(check.attempts)
    if not check.status.works:
        yield "Log", outcome.log_path


def _timeline(result: CellResult) -> Fields:
    line = Timeline.of(result)
    bars = [
        (printable(bar.name), bar.kind, line.share(bar.start), line.share(bar.seconds), text.duration(bar.seconds))
        for bar in line.bars
    ]
    return {"caption": f"{text.duration(line.seconds)}, run {printable(result.run_id)}", "bars": bars}


def _boundary(boundary: Boundary) -> Fields:
    return {"text": printable(str(boundary)), "packages": printable(describe_packages(boundary.packages))}


def _history(history: History) -> Fields:
    runs = []
    for file in history.recent:
        title = f"{text.date_and_time(file.last_active)}, run {file.result.run_id}"
        if file.result.cost_usd:
            title += f", {text.dollars(file.result.cost_usd)}"
        runs.append((history.status_of(file).value, printable(title)))
    notes = [f"{streak.names}: {describe_streak(streak)}" for streak in history.streaks]
    notes += [f"{flaky.check} is flaky. {describe_flaky(flaky)}." for flaky in history.flaky]
    return {
        "caption": f"{text.count(len(history.files), 'run')} on {history.kind}",
        "runs": runs,
        "notes": list(map(printable, notes)),
        "axis": [_moment(file) for file in history.recent],
        "plots": [_plot(series, history) for series in islice(history.series(), _MOST_PLOTS)],
    }


def _moment(file: ResultFile) -> tuple[float, str]:
    """A run's place on the time axis that all of a history's plots share, and its name there."""
    name = text.date_and_time(file.last_active)
    if file.result.git:
        name += f", commit {text.commit(file.result.git)}"
    return round(file.last_active.timestamp()), printable(name)


def _plot(series: Series, history: History) -> Fields:
    """Each point is the number of its run on the axis, and its value."""
    numbers = {id(file): number for number, file in enumerate(history.recent)}
    name = f"{series.check}: {series.metric or 'seconds'}"
    if series.accelerator:
        name += f" on {series.accelerator}"
    points = [(numbers[id(outcome.file)], float(f"{value:.5g}")) for outcome, value in series.points]
    return {"name": printable(name), "points": points}
