"""Results to and from the text of `result.json`."""

from __future__ import annotations

import json
import math
import re
from dataclasses import fields, replace
from datetime import datetime, timezone
from typing import Any

import cattrs
from cattrs.preconf.json import make_converter

from dlmatrix.matrix.model.axis import Axis
from dlmatrix.matrix.model.cell import Cell
from dlmatrix.matrix.model.metric import Metric
from dlmatrix.matrix.results.result import FORMAT, CellResult, Measurement, Status
from dlmatrix.matrix.results.upgrade import upgrade

OPENING = '{\n "format": '  # of every file that dlmatrix writes
_converter = make_converter()
_encode = json.JSONEncoder(allow_nan=False).encode
_STORED_STATUSES = {status.value: status for status in Status if status is not Status.NOT_RUN}
# Reports use a cell's name as it is, in links and in commands to paste.
_SAFE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]*")
_VERSION = re.compile(r"[0-9]+(\.[0-9]+)*|latest|nightly")


class UnreadableResult(Exception):
    """This file is of no use to a report, which names it and goes on with the rest."""


@_converter.register_structure_hook
def _utc(text: str, _: object) -> datetime:
    moment = datetime.fromisoformat(text.replace("Z", "+00:00"))
    if moment.tzinfo is None:
        return moment.replace(tzinfo=timezone.utc)
    return moment.astimezone(timezone.utc)


def _stored_status(status: str, _: object = None) -> Status:
    """Refuses "not run": a result that says so of itself could hide a check that was cut short."""
    if status not in _STORED_STATUSES:
        raise ValueError(f"a result cannot hold the status {status!r}")
    return _STORED_STATUSES[status]


def _amount(number: float, _: object) -> float:
    """Reads seconds or dollars. Reports add them up and round them, which NaN and infinity would not survive."""
    if not abs(number) < 1e12:
        raise ValueError(number)
    return float(number)


def _measurement(stored: dict[str, Any], _: object) -> Measurement:
    """Reads a measurement, whose figures may be far larger than any amount."""
    metric = Metric(**{field.name: stored["metric"][field.name] for field in fields(Metric)})
    measured = Measurement(metric, stored["value"], stored["expected"])
    if any(metric.problems()) or not all(map(math.isfinite, [measured.value, measured.expected or 0])):
        raise ValueError(stored)
    return measured


def _versions(packages: dict[str, str], _: object) -> dict[str, str]:
    """Checks all the packages at once. They are most of a result, and cattrs would take them one at a time."""
    if not set(map(type, packages.values())) <= {str}:
        raise TypeError(packages)
    return packages


def _imports(modules: dict[str, bool], _: object) -> dict[str, bool]:
    if not set(map(type, modules.values())) <= {bool}:
        raise TypeError(modules)
    return modules


def _strings(texts: list[str], _: object) -> tuple[str, ...]:
    """Checks a list of names at once, for the same reason."""
    if type(texts) is not list or not set(map(type, texts)) <= {str}:
        raise TypeError(texts)
    return tuple(texts)


def _axes(values: dict[str, str], _: object) -> tuple[Axis, ...]:
    return tuple(Axis(*pair) for pair in _versions(values, _).items())


_converter.register_structure_hook_func(lambda hint: hint == tuple[Axis, ...], _axes)
_converter.register_unstructure_hook_func(lambda hint: hint == tuple[Axis, ...], dict)
_converter.register_structure_hook(Status, _stored_status)
_converter.register_unstructure_hook(Status, lambda status: _stored_status(status).value)
_converter.register_structure_hook(float, _amount)
_converter.register_structure_hook(Measurement, _measurement)
_converter.register_structure_hook_func(lambda hint: hint == dict[str, str], _versions)
_converter.register_structure_hook_func(lambda hint: hint == dict[str, bool], _imports)
_converter.register_structure_hook_func(lambda hint: hint == tuple[str, ...], _strings)


def dumps(result: CellResult) -> str:
    """The text of the result's file."""
    if result.cell_parts is None or result.cell_parts.name != result.cell:
        result = replace(result, cell_parts=Cell.parse(result.cell))
    head = {
        "format": FORMAT,
        "run_id": result.run_id,
        "cell": result.cell,
        "cell_parts": None,
        "status": result.status.value,
        "reason": result.reason,
        "partial": result.partial,
        "cost_usd": result.cost_usd,
    }
    stored = head | _converter.unstructure(result)
    return "{\n" + ",\n".join(f' "{name}": {_laid_out(value)}' for name, value in stored.items()) + "\n}\n"


def _laid_out(value: object) -> str:
    """Gives each item of a list a line. The file is rewritten for every check, and json's `indent` is slow."""
    if value and isinstance(value, list | tuple):
        return "[\n  " + ",\n  ".join(map(_encode, value)) + "\n ]"
    return _encode(value)


def loads(text: str | bytes) -> CellResult:
    """Reads a result of any release up to this one. Raises UnreadableResult for anything else."""
    try:
        data = json.loads(text)
        if data["format"] > FORMAT:
            raise UnreadableResult(f"it has format {data['format']}, from a newer dlmatrix; upgrade to read it")
        result = upgrade(_converter.structure(data, CellResult))
        _require_a_cell(result)
    except cattrs.BaseValidationError as error:
        raise UnreadableResult(f"it is damaged: {cattrs.transform_error(error)[0]}") from None
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise UnreadableResult(f"it is damaged, or not a result: {error}") from None
    return result


def _require_a_cell(result: CellResult) -> None:
    cell = result.cell_parts
    if cell is None or not _SAFE_NAME.fullmatch(cell.name):
        raise ValueError(f"{result.cell!r} is not the name of a cell")
    if cell.name != result.cell or not _VERSION.fullmatch(cell.version):
        raise ValueError(f"its cell_parts are not those of {result.cell!r}")
