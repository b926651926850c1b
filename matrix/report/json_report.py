"""The report as JSON, for programs."""

from __future__ import annotations

import json
import math
from dataclasses import fields, is_dataclass
from datetime import datetime
from enum import Enum
from functools import cache
from typing import Any

from dlmatrix.matrix.analysis.deprecations import NewDeprecation
from dlmatrix.matrix.analysis.failure_groups import Cause
from dlmatrix.matrix.analysis.first_bad_version import Boundary
from dlmatrix.matrix.analysis.gate import Gate
from dlmatrix.matrix.analysis.history import History, Streak
from dlmatrix.matrix.analysis.log_excerpt import tail_lines
from dlmatrix.matrix.analysis.packages import with_companions
from dlmatrix.matrix.analysis.search.past_runs import bisect_command
from dlmatrix.matrix.report.headline import Headline
from dlmatrix.matrix.report.model import Report
from dlmatrix.matrix.results.merged import MergedCell, MergedCheck
from dlmatrix.matrix.results.result import CellResult
from dlmatrix.matrix.results.text import printable

FORMAT = 1
_LOG_LINES = 40


def render(report: Report) -> str:
    results, totals, headline = report.results, report.totals, Headline.of(report)
    return as_json(
        {
            "format": FORMAT,
            "verdict": headline.line(report.now),
            "coverage": {"ran": headline.ran, "partial": len(report.partial_cells), "cells": headline.cells},
            "dates": {"first": headline.first, "last": headline.last},
            "image": results.image,
            "summary": {status.value: number for status, number in report.tally.items()},
            "gate": report.gate and _gate(report.gate),
            "warnings": list(report.warnings),
            "cells": [_cell(merged, report) for merged in results.merged],
            "causes": list(map(_cause, report.causes)),
            "boundaries": [_break(boundary) for boundary in report.boundaries if boundary.breaks],
            "fixes": [_fix(boundary) for boundary in report.boundaries if not boundary.breaks],
            "deprecations": list(map(_deprecation, report.deprecations)),
            "history": list(map(_history, report.histories)),
            "leftovers": report.leftovers,
            "unreadable": results.unreadable,
            "seconds": {"checks": round(totals.check_seconds, 3), "phases": totals.phase_seconds},
            "cost_usd": round(totals.usd, 6),
        }
    )


def as_json(data: object) -> str:
    """Dataclasses and named tuples become objects. Whoever prints a value is as safe as any other format's reader."""
    return json.dumps(_plain(data), indent=1, allow_nan=False)


def _plain(data: Any) -> object:
    if data is None or isinstance(data, int):
        return data
    if isinstance(data, Enum):
        return data.value
    if isinstance(data, str):
        return printable(data)
    if isinstance(data, float):
        return data if math.isfinite(data) else str(data)
    if isinstance(data, dict):
        return {_plain(key): _plain(value) for key, value in data.items()}
    if isinstance(data, datetime):
        return data.isoformat()
    if is_dataclass(data):
        return _plain(_fields(data))
    if hasattr(data, "_asdict"):
        return _plain(data._asdict())
    return list(map(_plain, data))


def _fields(instance: Any) -> dict[str, object]:
    return {name: getattr(instance, name) for name in _field_names(instance.__class__)}


@cache
def _field_names(kind: Any) -> list[str]:
    return [field.name for field in fields(kind)]


def _cell(merged: MergedCell, report: Report) -> dict[str, object]:
    latest = merged.latest
    return {
        "cell": merged.cell.name,
        "cell_parts": {**_fields(merged.cell), "axes": dict(merged.cell.axes)},
        "status": merged.status,
        "impossible": merged.impossible,
        "partial": merged.partial,
        "tested": latest and {**_fields(latest.tested), "confirmed": latest.tested.confirmed},
        "git": latest and latest.git,
        "version": latest and latest.version,
        "python": latest and latest.python,
        "driver": latest and latest.driver,
        "cuda": latest and latest.cuda,
        "floors": latest and _floors(latest),
        "accelerators": merged.accelerators,
        "warnings": merged.warnings,
        "hosts": [host for file in merged.files for host in file.result.hosts],
        "checks": [_check(check, report) for check in merged.checks],
    }


def _floors(result: CellResult) -> dict[str, object]:
    packages = with_companions(result, [check.name for check in result.checks])
    return {name: {"declared": floor or None, "version": packages.get(name)} for name, floor in result.floors.items()}


def _check(check: MergedCheck, report: Report) -> dict[str, object]:
    log_tail = None
    if check.status.is_red:
        log_tail = tail_lines(report.log(check), _LOG_LINES)
    return {
        **_fields(check.check),
        "run_id": check.file and check.file.result.run_id,
        "log": check.log_path,
        "log_tail": log_tail,
        "runner": check.place[0],
        "accelerator": check.accelerator,
        "elsewhere": [_check(other, report) for other in check.elsewhere],
    }


def _cause(cause: Cause) -> dict[str, object]:
    return {
        "status": cause.status,
        "cause": cause.title,
        "remedy": cause.diagnosis and cause.diagnosis.remedy,
        "checks": list(map(_place, cause.checks)),
        "own_line": cause.members[0][1].own_line,
        "cases": [{**_place(check), "case": problem.case.name} for check, problem in cause.members if problem.case],
    }


def _break(boundary: Boundary) -> dict[str, object]:
    return {
        "last_good": boundary.older.name,
        "first_bad": boundary.newer.name,
        "recovers": boundary.recovers and boundary.recovers.name,
        **_what_turned(boundary),
    }


def _fix(boundary: Boundary) -> dict[str, object]:
    return {"last_bad": boundary.older.name, "first_good": boundary.newer.name, **_what_turned(boundary)}


def _what_turned(boundary: Boundary) -> dict[str, object]:
    return {
        "axis": boundary.axis,
        "checks": boundary.checks,
        "cases": boundary.cases,
        "untested": boundary.untested,
        "packages": boundary.packages,
    }


def _deprecation(new: NewDeprecation) -> dict[str, object]:
    return {**_fields(new.deprecation), "checks": list(map(_place, new.checks)), "not_in": new.not_in.name}


def _history(history: History) -> dict[str, object]:
    runs = [
        {"run_id": file.result.run_id, "finished": file.last_active, "status": history.status_of(file)}
        for file in history.recent
    ]
    return {
        "cell": history.cell.name,
        "kind": str(history.kind),
        "runs": runs,
        "failing": list(map(_streak, history.streaks)),
        "flaky": history.flaky,
    }


def _streak(streak: Streak) -> dict[str, object]:
    return {
        "checks": streak.checks,
        "accelerator": streak.accelerator,
        "since": streak.first_failure.last_active,
        "first_failure": streak.first_failure.result.run_id,
        "last_pass": streak.last_pass and streak.last_pass.result.run_id,
        "failures": streak.failures,
        "packages": streak.packages,
        "bisect": bisect_command(streak, streak.checks[0]),
    }


def _gate(gate: Gate) -> dict[str, object]:
    return {
        "passed": gate.passed,
        "obstacles": gate.obstacles,
        "let_through": [
            {**_place(check), "status": check.status, "reason": check.check.reason} for check in gate.let_through
        ],
        "checks_left_out": gate.checks_left_out,
        "images": list(gate.images) if gate.passed else [],
        "doubts": gate.doubts,
    }


def _place(check: MergedCheck) -> dict[str, str | None]:
    return {"cell": check.cell.name, "check": check.name, "accelerator": check.accelerator}
