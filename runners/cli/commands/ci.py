"""The `ci` session. It needs no credentials, and its standard output is for a program."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence

from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.cell import Cell
from dlmatrix.matrix.planning.shards import Shard, fan_out
from dlmatrix.matrix.report.ci import Pipeline, github_workflow
from dlmatrix.matrix.results.text import count, some
from dlmatrix.runners.cli.invocation import Invocation
from dlmatrix.runners.cli.output import chosen_format, write_output
from dlmatrix.runners.cli.select_runner import make_runner, planned_cells, planned_runner
from dlmatrix.runners.config.runner_table import RUNNERS

# Each job has its own of these, or they are about this command alone.
_NOT_FOR_JOBS = (
    *("--on", "--format", "--output", "--job-per", "--max-cost", "--run-id", "--results"),
    *("--strict", "--latest", "--history", "--publish"),
)


def main(invocation: Invocation) -> None:
    settings = invocation.settings
    style = chosen_format(settings, "ci", ["github", "gitlab", "github-workflow"])
    if style == "github-workflow":
        write_output(settings, _workflow(invocation))
        return
    if any(flag in ("--history", "--publish") for flag, *_ in invocation.command.flags):
        raise UsageError("--history and --publish change only the GitHub workflow. Add --format github-workflow.")
    if settings.failed:
        raise UsageError("ci takes no --failed, as its jobs start without results. Use `run -- --failed`.")
    options = _options_for_jobs(invocation)
    nox = list(invocation.command.program)
    if "-f" in nox:
        nox[-1] = os.path.relpath(nox[-1], invocation.folder)  # each job has its own checkout
    pipeline = Pipeline(
        _shards(invocation),
        planned_runner(settings),
        options,
        selection=invocation.patterns or ["*"],
        at_once=settings.most_hosts,
        nox=nox,
        prefix=invocation.command.prefix,
    )
    write_output(settings, pipeline.github() if style == "github" else pipeline.gitlab())


def _workflow(invocation: Invocation) -> str:
    settings = invocation.settings
    invocation.selected(default="*")  # refuses a glob that matches no cell
    return github_workflow(settings.history, settings.publish, invocation.patterns, invocation.command.prefix)


def _shards(invocation: Invocation) -> list[Shard]:
    settings = invocation.settings
    cells = planned_cells(invocation.selected(default="*"), settings)
    # A job in which no check runs would fail.
    if idle := [plan.title for plan in cells if not plan.jobs]:
        print(f"No job for {some(idle, 5)}: with these options, no check would run there.", file=sys.stderr)
    busy = [plan for plan in cells if plan.jobs]
    shards = fan_out(busy, settings.job_per == "host", settings.max_cost, _pricer(invocation))
    print(f"{count(len(shards), 'job')} for {count(len({plan.cell for plan in busy}), 'cell')}.", file=sys.stderr)
    return shards


def _pricer(invocation: Invocation) -> Callable[[Sequence[Cell]], float]:
    """A function that gives the worst case of one job that runs these cells."""
    name = planned_runner(invocation.settings)
    if not RUNNERS[name].costs_money:
        return lambda cells: 0
    runner = make_runner(name, invocation.new_context())
    return lambda cells: runner.estimate(runner.plan([invocation.specs[cell.name] for cell in cells])).worst_usd


def _options_for_jobs(invocation: Invocation) -> list[str]:
    redactor = invocation.redactor()
    words = []
    for flag, *values in invocation.command.flags:
        if any(redactor.redact(value) != value for value in values):
            variable = "DLMATRIX_" + flag[2:].upper().replace("-", "_")
            raise UsageError(f"{flag} holds a secret, which ci would print. Set {variable} in the jobs instead.")
        if flag not in _NOT_FOR_JOBS:
            # With an equals sign, a switch can have a value too.
            words.append("=".join([flag, *values]))
    return words
