"""How a check says no. `assert` will not do, as an image may set PYTHONOPTIMIZE.

Every comparison is written so that a NaN fails it.
"""

import sys
from typing import Any, Sequence

import numpy as np

from container_tests.common import job


def failure(message: str) -> SystemExit:
    where = f" on rank {job.RANK}" if job.WORLD_SIZE > 1 else ""
    # With its own newline, or two ranks that fail together share one line.
    return SystemExit(f"FAILED{where}: {message}\n")


def require(condition: object, message: str) -> None:
    if not condition:
        raise failure(message)


def require_equal(what: str, actual: Any, expected: Any) -> None:
    """Exactly the same shape and values. Takes numbers, strings, lists, arrays and tensors."""
    actual, expected = _comparable(what, actual, expected)
    if not np.array_equal(actual, expected):
        raise failure(f"{what}: got {_brief(actual)}, expected {_brief(expected)}")


def require_close(what: str, actual: Any, expected: Any, tolerance: float = 1e-4) -> None:
    """The same shape, and an error of at most `tolerance` times the size (2-norm) of `expected`."""
    actual, expected = (array.astype(np.float64) for array in _comparable(what, actual, expected))
    if not np.linalg.norm(actual - expected) <= tolerance * np.linalg.norm(expected):
        raise failure(f"{what}: got {_brief(actual)}, expected {_brief(expected)} to within {tolerance:g}")


def require_learning(losses: Sequence[float]) -> None:
    """The loss has at least halved, which neither noise nor an idle optimizer brings about."""
    first, last = float(losses[0]), float(losses[-1])
    require(last < first / 2, f"the loss did not fall: it went from {first:.4g} to {last:.4g}")
    job.record(first_loss=first, last_loss=last)


def require_version(found: str) -> None:
    job.record(version=str(found))
    require(
        found.split(".")[:2] == job.VERSION.split(".")[:2],
        f"the framework's version is {found}, but the cell's is {job.VERSION}",
    )


def _comparable(what: str, actual: Any, expected: Any) -> Sequence[Any]:
    actual, expected = _array(actual), _array(expected)
    if actual.shape != expected.shape:
        raise failure(
            f"{what}: got {_brief(actual)} of shape {actual.shape}, "
            f"expected {_brief(expected)} of shape {expected.shape}"
        )
    return actual, expected


def _array(value: Any) -> Any:
    # tolist() is the one way off a device that every framework's tensors share.
    return np.asarray(value.tolist() if hasattr(value, "tolist") else value)


def _brief(array: Any) -> str:
    return str(np.array2string(array.ravel(), threshold=12, max_line_width=sys.maxsize, separator=", "))
