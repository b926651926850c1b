"""A session's plan, with the runner that made it. It is made once: what the user approves is what runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, NoReturn

from dlmatrix.matrix.analysis.baseline import Baseline
from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.matrix import CellSpec
from dlmatrix.matrix.planning.cost import cents_up
from dlmatrix.matrix.planning.plan import Plan
from dlmatrix.runners.cli import rerun_failed
from dlmatrix.runners.cli.invocation import Invocation
from dlmatrix.runners.cli.output import print_output
from dlmatrix.runners.cli.select_runner import make_runner, select_runner
from dlmatrix.runners.config.context import Context
from dlmatrix.runners.config.runner_table import RUNNERS
from dlmatrix.runners.executor.runner import Runner
from dlmatrix.runners.support.errors import NoVerdict, Skipped


class PlannedRun(NamedTuple):
    """A plan, and the runner to carry it out."""

    plan: Plan
    runner: Runner
    context: Context

    def text(self, style: str) -> str:
        """The plan with its cost, as a table or as JSON."""
        report = replace(self.runner.report(self.plan), is_verbose=self.context.settings.verbose)
        cap = self.context.settings.max_cost
        if style == "json":
            return report.json()
        lines = [f"{self.runner.plan_heading()} Nothing is launched.", "", report.table()]
        if report.worst_usd > cap:
            needed = cents_up(report.worst_usd)
            lines.append(f"\nThe worst case is over --max-cost {cap:g}: `run` needs --max-cost {needed}.")
        return "\n".join(lines)

    def stop_if_dry(self, style: str = "table") -> None:
        """Under --dry-run, prints the plan and raises. It leaves --output alone, which is for a real answer."""
        if self.context.settings.dry_run:
            stop_dry_run(self.context, self.text(style))


def stop_dry_run(context: Context, plan: str) -> NoReturn:
    """Prints what would have been run, and ends the command."""
    print_output(context.redactor.redact(plan))
    if any(flag[0] == "--dry-run" for flag in context.command.flags):
        raise Skipped("nothing was run, because of --dry-run")
    # A setting that someone has forgotten must not turn a pipeline green.
    raise NoVerdict("Nothing was run, because DLMATRIX_DRY_RUN or the setting dry-run is on. Turn that off.")


def plan_session(invocation: Invocation, session: str) -> PlannedRun:
    """Plans a cell's session, or `run`. Under --failed, the plan may have no cell."""
    settings = invocation.settings
    specs: Sequence[CellSpec]
    if session in invocation.specs:
        specs = [invocation.specs[session]]
    else:
        specs = invocation.selected(default="*" if settings.failed else None)
    context = invocation.new_context()
    runner = make_runner(select_runner(settings).runner, context)
    plan = rerun_failed.plan_repeat(invocation, runner, specs) if settings.failed else runner.plan(specs)
    if settings.baseline:
        _require_same_units(plan, settings.baseline)
    return PlannedRun(plan, runner, context)


def _require_same_units(plan: Plan, baseline: Baseline) -> None:
    for job in plan.jobs:
        for metric in job.check.metrics:
            if problem := baseline.other_unit(job.cell.name, job.check.name, metric):
                raise UsageError(f"{problem}. Convert that figure, or write the baseline anew.")


def one_cell_on_one_host(invocation: Invocation, command: str, *example: str) -> tuple[CellSpec, Runner, Context]:
    """What `shell` and the searches start from. They have to see each attempt, and never rent a host unasked."""
    specs = invocation.selected() if invocation.patterns else []
    if len(specs) != 1:
        line = invocation.command.line(command, next(iter(invocation.specs), "CELL"), *example)
        raise UsageError(f"{command} takes exactly one cell, as in: {line}")
    settings = replace(invocation.settings, reuse=False, retries=0, fail_fast=False, keep="never")
    choice = select_runner(settings)
    if RUNNERS[choice.runner].costs_money and settings.on == "auto" and not settings.dry_run:
        raise UsageError(f"This would rent a host on {choice}. To do that, add --on {choice.runner}.")
    context = replace(invocation.new_context(), settings=settings)
    return specs[0], make_runner(choice.runner, context), context
