"""Results to and from the text of `result.json`."""

from __future__ import annotations

import json
from datetime import datetime, timezone

import cattrs
from cattrs.preconf.json import make_converter

from matrix.cell import Cell
from matrix.result import FORMAT, CellResult

_converter = make_converter()


class UnreadableResult(Exception):
    """This file is of no use to a report, which names it and goes on with the rest."""


@_converter.register_structure_hook
def _utc(text: str, _: object) -> datetime:
    moment = datetime.fromisoformat(text.replace("Z", "+00:00"))
    return moment.astimezone(timezone.utc) if moment.tzinfo else moment.replace(tzinfo=timezone.utc)


def _amount(number: float, _: object) -> float:
    """Seconds and dollars. Reports add them up and round them, which NaN and infinity would not survive."""
    if not abs(number) < 1e12:
        raise ValueError(number)
    return float(number)


_converter.register_structure_hook(float, _amount)


def dumps(result: CellResult) -> str:
    derived = {
        "status": result.status.value,
        "reason": result.reason,
        "partial": result.partial,
        "cost_usd": result.cost_usd,
    }
    head = {"format": FORMAT, "run_id": result.run_id, "cell": result.cell}
    return json.dumps(head | derived | _converter.unstructure(result), indent=1, allow_nan=False) + "\n"


def loads(text: str | bytes) -> CellResult:
    try:
        data = json.loads(text)
        if data["format"] > FORMAT:
            raise UnreadableResult(f"it has format {data['format']}, from a newer dlmatrix; upgrade to read it")
        result = _converter.structure(data, CellResult)
        Cell.parse(result.cell)
    except cattrs.BaseValidationError as error:
        raise UnreadableResult(f"it is damaged: {cattrs.transform_error(error)[0]}") from None
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise UnreadableResult(f"it is damaged, or not a result: {error}") from None
    return result
