"""The `shell` command: a shell where a check runs, with all that the check would have."""

from __future__ import annotations

import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.check import Check
from dlmatrix.matrix.model.matrix import CellSpec
from dlmatrix.matrix.results.result import CellResult, Status
from dlmatrix.matrix.results.text import some
from dlmatrix.runners.cli.ending import run_to_its_end, teardown_failure
from dlmatrix.runners.cli.invocation import Invocation
from dlmatrix.runners.cli.planned_run import PlannedRun, one_cell_on_one_host
from dlmatrix.runners.cli.select_runner import select_runner
from dlmatrix.runners.executor.run import run_plan
from dlmatrix.runners.executor.shell import ShellAttempt
from dlmatrix.runners.prepare.lease_installer import INSTALL_LOG
from dlmatrix.runners.snapshot import Snapshot
from dlmatrix.runners.support import logfile
from dlmatrix.runners.support.files import FileStore


def main(invocation: Invocation) -> str | None:
    """Opens the shell. What happens in it is no verdict, so its results are thrown away."""
    planned = _plan(invocation)
    planned.stop_if_dry()
    plan, runner, context = planned
    context.progress.say(f"Running on {select_runner(invocation.settings)}.")
    with tempfile.TemporaryDirectory() as scratch, FileStore() as store:
        snapshot = Snapshot.take(plan.jobs, invocation.root, context.settings, store)
        context = replace(context, settings=replace(context.settings, results=Path(scratch)))
        work = partial(run_plan, plan, runner, context, snapshot, partial(ShellAttempt, context.settings.command))
        outcome, signal_code = run_to_its_end(work, runner, context, invocation.parent, live=False)
        [(result, folder)] = outcome.results
        if problem := teardown_failure([result]):
            return problem
        if signal_code:
            sys.exit(signal_code)
        if problem := _why_no_shell(result):
            context.progress.say(logfile.tail(folder / INSTALL_LOG))
            return problem
    [check] = result.checks
    if invocation.settings.command and check.failure:
        sys.exit(check.failure.exit_code)
    return None


def _plan(invocation: Invocation) -> PlannedRun:
    """One job, whose timeout is how long its host may stay up."""
    spec, runner, context = one_cell_on_one_host(invocation, "shell")
    settings = context.settings
    plans = runner.plan([spec]).cells
    if len(plans) != 1:
        raise UsageError("shell opens on one host. Give --accelerator one model that suits the cell.")
    [planned] = plans
    if planned.impossible:
        raise UsageError(f"{planned.title} {planned.impossible}.")
    checks = [job.check for job in planned.jobs]
    check = replace(_the_check(checks, spec, bool(settings.check)), timeout=60 * settings.keep_minutes, retries=0)
    return PlannedRun(runner.plan([replace(spec, checks=(check,))]), runner, context)


def _the_check(checks: list[Check], spec: CellSpec, is_named: bool) -> Check:
    """The check that --check names. Without that, the cell's pytest check, or else its plainest."""
    if is_named and len(checks) > 1:
        raise UsageError(f"--check matches {some([check.name for check in checks], 5)}. Name one for the shell.")
    usable = [check for check in checks if check.hosts == 1 and not check.uses_script_mode]
    if not usable:
        raise UsageError(
            f"With these options, {spec.cell.name} has no check for a shell: one that applies, runs on one host, "
            "and is not started by the image's own `train` or `serve`. To look at the hosts of another, use --keep."
        )
    return min(usable, key=lambda check: (not check.pytest, bool(check.package or check.programs or check.companions)))


def _why_no_shell(result: CellResult) -> str | None:
    [check] = result.checks
    if check.status is Status.PASSED or (check.failure and check.failure.kind == "exit"):
        return None
    return f"There is no shell for {check.name}: {check.reason}"
