"""The `shell` session: a shell where a check runs, with all that the check would have."""

from __future__ import annotations

import os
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
from dlmatrix.runners.cli.advice import hardware_advice
from dlmatrix.runners.cli.invocation import Invocation
from dlmatrix.runners.cli.planned_run import PlannedRun
from dlmatrix.runners.cli.select_runner import make_runner, select_runner
from dlmatrix.runners.config.runner_table import RUNNERS
from dlmatrix.runners.executor.on_top import LOG
from dlmatrix.runners.executor.run import run_plan
from dlmatrix.runners.executor.shell import ShellAttempt
from dlmatrix.runners.support import logfile
from dlmatrix.runners.support.signals import run_interruptibly


def main(invocation: Invocation) -> str | None:
    """Opens the shell. What happens in it is no verdict, so its results are thrown away."""
    with tempfile.TemporaryDirectory() as scratch:
        runner, plan = _plan(invocation)
        runner.progress.say(f"Running on {select_runner(invocation.settings)}.")
        advice = partial(hardware_advice, invocation.command, invocation.specs.values())
        shell = partial(ShellAttempt, invocation.settings.command)
        work = partial(run_plan, plan, runner, invocation.root, advice, shell, Path(scratch))
        ending = run_interruptibly(work, runner.cancel, runner.progress.say, invocation.parent, lambda: None)
        if ending.value is None:
            runner.progress.say(f"Left before the teardown had finished. To finish it: {invocation.command.cleanup}")
            os._exit(ending.exit_code)
        [(result, folder)] = ending.value.results
        if result.leftovers:
            return f"TEARDOWN FAILED: {' '.join(result.leftovers)} Run: {invocation.command.cleanup}"
        if ending.exit_code:
            sys.exit(ending.exit_code)
        if problem := _why_no_shell(result):
            runner.progress.say(logfile.tail(folder / LOG))
            return problem
    [check] = result.checks
    if invocation.settings.command and check.failure:
        sys.exit(check.failure.exit_code)
    return None


def _plan(invocation: Invocation) -> PlannedRun:
    """One job, whose timeout is how long its host may stay up."""
    spec = _the_cell(invocation)
    settings = replace(invocation.settings, reuse=False, retries=0, fail_fast=False, keep="never")
    choice = select_runner(settings)
    if RUNNERS[choice.runner].costs_money and settings.on == "auto":
        raise UsageError(f"This would rent a host on {choice}. To do that, add --on {choice.runner}.")
    runner = make_runner(choice.runner, replace(invocation, settings=settings))
    plans = runner.plan([spec]).cells
    if len(plans) != 1:
        raise UsageError("shell opens on one host. Give --accelerator one model that suits the cell.")
    [planned] = plans
    if planned.impossible:
        raise UsageError(f"{planned.title} {planned.impossible}.")
    checks = [job.check for job in planned.jobs]
    check = replace(_the_check(checks, spec, bool(settings.check)), timeout=60 * settings.keep_minutes, retries=0)
    return PlannedRun(runner, runner.plan([replace(spec, checks=(check,))]))


def _the_cell(invocation: Invocation) -> CellSpec:
    specs = invocation.selected() if invocation.patterns else []
    if len(specs) != 1:
        example = invocation.command.line("shell", next(iter(invocation.specs), "CELL"))
        raise UsageError(f"shell takes exactly one cell, as in: {example}")
    return specs[0]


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
