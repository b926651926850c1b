"""`register`, which a noxfile calls, be it loaded by nox or by the `dlmatrix` command."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.matrix import Matrix
from dlmatrix.runners.cli.registration import CALLED_TWICE, Registration

_collected: ContextVar[list[Registration] | None] = ContextVar("collected", default=None)


def register(matrix: Matrix, *, options: Mapping[str, object] | None = None) -> None:
    """Adds a session for each cell of the matrix, and the sessions that work on many cells.

    Call it once, from a noxfile. Script paths count from the noxfile's folder. `options` are defaults, written as
    under [tool.dlmatrix]: `{"with": [".[test]"], "on": "local"}`.
    """
    collected = _collected.get()
    if collected is None:
        from dlmatrix.runners.cli.sessions import add_sessions

        add_sessions(matrix, options)
    elif collected:
        raise UsageError(CALLED_TWICE)
    else:
        collected.append(Registration.of(matrix, options))


@contextmanager
def collecting() -> Iterator[list[Registration]]:
    """Within this block, `register` tells nox nothing, and puts what it is given in the list."""
    collected: list[Registration] = []
    token = _collected.set(collected)
    try:
        yield collected
    finally:
        _collected.reset(token)
