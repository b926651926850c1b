"""How a command that has hosts comes to its end, after a signal too."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import TypeVar

from dlmatrix.matrix.results.result import CellResult
from dlmatrix.runners.config.context import Context
from dlmatrix.runners.executor.runner import Runner
from dlmatrix.runners.support.signals import run_interruptibly

T = TypeVar("T")


def run_to_its_end(
    work: Callable[[], T],
    runner: Runner,
    context: Context,
    parent: int | None,
    meanwhile: Callable[[], None] = lambda: None,
    *,
    live: bool = True,
) -> tuple[T, int]:
    """Gives what `work` returned, and the exit code for a signal if one came. A second signal ends the process."""
    with context.progress.live() if live else nullcontext():
        ending = run_interruptibly(work, context.cancel, context.progress.say, parent, meanwhile)
    meanwhile()
    if ending.value is None:
        context.progress.say(f"Left before the teardown had finished. To finish it: {runner.cleanup_command}")
        os._exit(ending.exit_code)
    return ending.value, ending.exit_code


def teardown_failure(results: Iterable[CellResult]) -> str | None:
    """What the runs have left behind, with the command that ends it."""
    with_leftovers = [result for result in results if result.leftovers]
    if not with_leftovers:
        return None
    leftovers = dict.fromkeys(what for result in with_leftovers for what in result.leftovers)
    return f"TEARDOWN FAILED: {' '.join(leftovers)} Run: {with_leftovers[0].cleanup}"
