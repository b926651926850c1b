"""Asking before money is spent that the command line did not plainly ask to spend."""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Sequence
from contextlib import suppress

from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.planning.plan import Plan
from dlmatrix.runners.cli.invocation import Invocation
from dlmatrix.runners.cli.planned_run import PlannedRun, plan_session
from dlmatrix.runners.cli.select_runner import select_runner
from dlmatrix.runners.config.runner_table import RUNNERS

# Under -j, each session is a process of its own that has to make its plan again.
_APPROVED = "_DLMATRIX_APPROVED"


def approved_runs(invocation: Invocation, sessions: Sequence[str]) -> dict[str, PlannedRun]:
    """The plans that the user has agreed to, by session. None are made where there is no need to ask."""
    if invocation.parent:
        return _approved_in_parent(invocation, sessions)
    os.environ.pop(_APPROVED, None)
    if invocation.settings.dry_run:
        return {}
    choice = select_runner(invocation.settings)
    if invocation.settings.on != "auto" or not RUNNERS[choice.runner].costs_money or not _is_a_terminal():
        return {}
    runs = {session: plan_session(invocation, session) for session in sessions}
    if any(run.plan.allocations for run in runs.values()):
        print(f"Running on {choice}.", file=sys.stderr)
        _ask(list(runs.values()))
    os.environ[_APPROVED] = " ".join(_outline(run.plan) for run in runs.values())
    return runs


def _approved_in_parent(invocation: Invocation, sessions: Sequence[str]) -> dict[str, PlannedRun]:
    if _APPROVED not in os.environ:
        return {}
    runs = {session: plan_session(invocation, session) for session in sessions}
    if any(_outline(run.plan) not in os.environ[_APPROVED] for run in runs.values()):
        raise UsageError("The plan has changed since you approved it, so nothing was launched. Run the command again.")
    return runs


def _outline(plan: Plan) -> str:
    """A hash of what a plan rents, and for which checks."""
    hosts = [
        (allocation.count, allocation.candidates, [(job.name, job.check.timeout) for job in allocation.jobs])
        for allocation in plan.allocations
    ]
    return hashlib.sha256(repr(hosts).encode()).hexdigest()[:12]


def _is_a_terminal() -> bool:
    return all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr))


def _ask(runs: Sequence[PlannedRun]) -> None:
    # One runner prices them all, so that each price is asked for once.
    runner = runs[0].runner
    reports = [runner.report(run.plan) for run in runs]
    hosts = sum(allocation.count for run in runs for allocation in run.plan.allocations)
    expected = sum(report.expected_usd for report in reports)
    worst = sum(report.worst_usd for report in reports)
    question = (
        f"This launches {hosts} instance(s) in {runner.account()}, for about ${expected:.2f} "
        f"and at worst ${worst:.2f}. --on {runner.name} skips this question. Go ahead? [y/N] "
    )
    print(question, end="", file=sys.stderr, flush=True)
    with suppress(KeyboardInterrupt):
        if sys.stdin.readline().strip().lower() in ("y", "yes"):
            return
    raise UsageError("Nothing was launched. Add the option --on local to run on this machine.")
