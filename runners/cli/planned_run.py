"""A session's plan, with the runner that made it. It is made once: what the user approves is what runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from dlmatrix.matrix.model.matrix import CellSpec
from dlmatrix.matrix.planning.plan import Plan
from dlmatrix.runners.cli import rerun_failed
from dlmatrix.runners.cli.invocation import Invocation
from dlmatrix.runners.cli.select_runner import make_runner, select_runner
from dlmatrix.runners.executor.runner import Runner


class PlannedRun(NamedTuple):
    """A plan, and the runner to carry it out."""

    runner: Runner
    plan: Plan


def plan_session(invocation: Invocation, session: str) -> PlannedRun:
    """Plans a cell's session, or `run`. Under --failed, the plan may have no cell."""
    settings = invocation.settings
    specs: Sequence[CellSpec]
    if session in invocation.specs:
        specs = [invocation.specs[session]]
    else:
        specs = invocation.selected(default="*" if settings.failed else None)
    runner = make_runner(select_runner(settings).runner, invocation)
    if settings.failed:
        return PlannedRun(runner, rerun_failed.plan_repeat(invocation, runner, specs))
    return PlannedRun(runner, runner.plan(specs))
