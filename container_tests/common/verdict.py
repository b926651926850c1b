"""How a check says no. `assert` will not do, as an image may set PYTHONOPTIMIZE.

Every comparison is written so that a NaN fails it.
"""

import contextlib
import sys
import traceback
from typing import Any, Callable, Iterator, Optional, Sequence

import numpy as np

from container_tests.common import job
from container_tests.common.tolerances import SINGLE, Tolerance


def failure(message: str) -> SystemExit:
    """The exception that fails the check with this message."""
    where = f" on rank {job.RANK}" if job.WORLD_SIZE > 1 else ""
    # With its own newline, or two ranks that fail together share one line.
    return SystemExit(f"FAILED{where}: {message}\n")


@contextlib.contextmanager
def explained(explain: Callable[[Exception], Optional[str]]) -> Iterator[None]:
    """Follow an exception's traceback with its cause and remedy, if `explain` knows them."""
    try:
        yield
    except Exception as error:
        explanation = explain(error)
        if explanation is None:
            raise
        traceback.print_exc()
        # In Python's own words, so that the two count as one error when a known issue is looked for.
        print("\nThe above exception was the direct cause of the following exception:\n", file=sys.stderr)
        raise failure(explanation) from None


def require(condition: object, message: str) -> None:
    """Fail the check unless the condition holds."""
    if not condition:
        raise failure(message)


def require_equal(what: str, actual: Any, expected: Any) -> None:
    """Exactly the same shape and values. Takes numbers, strings, lists, arrays and tensors."""
    actual, expected = _comparable(what, actual, expected)
    if not np.array_equal(actual, expected):
        raise failure(f"{what}: got {_brief(actual)}, expected {_brief(expected)}")


def is_close(actual: Any, expected: Any, tolerance: Tolerance) -> bool:
    """Whether the error is at most the tolerance's share of the size (2-norm) of `expected`."""
    actual, expected = (_array(value).astype(np.float64) for value in (actual, expected))
    return bool(np.linalg.norm(actual - expected) <= tolerance.share * np.linalg.norm(expected))


def require_close(what: str, actual: Any, expected: Any, tolerance: Tolerance = SINGLE) -> None:
    """The same shape, and values that are close."""
    actual, expected = (array.astype(np.float64) for array in _comparable(what, actual, expected))
    if not is_close(actual, expected, tolerance):
        raise failure(f"{what}: got {_brief(actual)}, expected {_brief(expected)} to within {tolerance.share:g}")


def require_learning(losses: Sequence[float]) -> None:
    """The loss has at least halved, which neither noise nor an idle optimizer brings about."""
    first, last = float(losses[0]), float(losses[-1])
    require(last < first / 2, f"the loss did not fall: it went from {first:.4g} to {last:.4g}")
    job.record(first_loss=first, last_loss=last)


def require_version(found: str) -> None:
    """The framework that was imported has the cell's major and minor version."""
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
    if hasattr(value, "tolist"):
        value = value.tolist()
    return np.asarray(value)


def _brief(array: Any) -> str:
    return str(np.array2string(array.ravel(), threshold=12, max_line_width=sys.maxsize, separator=", "))
