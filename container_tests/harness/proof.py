"""What a SageMaker check must leave behind to pass, whether the service ran it or a host did.

Each function says what is wrong, or gives None.
"""

import json
import math
from pathlib import Path
from typing import Any, Iterable, Optional

REQUEST = "request.json"
EXPECTED = "expected.json"
# A server may compute on another kind of device than training did, in TF32, which moves a product by 3e-4.
_TOLERANCE = 1e-3


def unfinished_ranks(model: Path, ranks: Iterable[int]) -> Optional[str]:
    missing = [str(rank) for rank in ranks if not (model / f"rank-{rank}.passed").exists()]
    if missing:
        return f"`train` reported success, but the script did not run to its end on rank {', '.join(missing)}"
    return None


def missing_exchange(model: Path) -> Optional[str]:
    for name in (REQUEST, EXPECTED):
        try:
            json.loads((model / name).read_text(encoding="utf-8"))
        except (OSError, ValueError):
            return f"the script must write {name}, as JSON, to $DLMATRIX_JOB_OUTPUT"
    return None


def wrong_answer(model: Path, body: bytes) -> Optional[str]:
    try:
        answer = json.loads(body.decode())
    except ValueError:
        return f"the answer is not JSON: {body[:200]!r}"
    return _difference("the answer", answer, json.loads((model / EXPECTED).read_text(encoding="utf-8")))


def _difference(where: str, actual: Any, expected: Any) -> Optional[str]:
    if isinstance(actual, list) and isinstance(expected, list):
        if len(actual) != len(expected):
            return f"{where} has {len(actual)} items, not {len(expected)}"
        keys: Iterable[Any] = range(len(expected))
    elif isinstance(actual, dict) and isinstance(expected, dict) and actual.keys() == expected.keys():
        keys = expected
    elif _agree(actual, expected):
        return None
    else:
        return f"{where} is {actual!r:.100}, not {expected!r:.100}"
    return next(filter(None, (_difference(f"{where}[{key!r}]", actual[key], expected[key]) for key in keys)), None)


def _agree(actual: Any, expected: Any) -> bool:
    if isinstance(actual, (int, float)) and isinstance(expected, float):
        return math.isclose(actual, expected, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE)
    return bool(actual == expected)
