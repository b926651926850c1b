"""The `ci` command. It needs no credentials, and its standard output is for a program."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace

from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.cell import Cell
from dlmatrix.matrix.planning.shards import Shard, fan_out
from dlmatrix.matrix.report.ci import Pipeline, github_workflow
from dlmatrix.matrix.results.text import count, some
from dlmatrix.runners.cli.invocation import Invocation
from dlmatrix.runners.cli.output import chosen_format, write_output
from dlmatrix.runners.cli.select_runner import make_runner, planned_cells, planned_runner
from dlmatrix.runners.config.options import goes_to_ci_jobs, option_named
from dlmatrix.runners.config.runner_table import RUNNERS


def main(invocation: Invocation) -> None:
    settings = invocation.settings
    style = chosen_format(settings, "ci")
    if style == "github-workflow":
        write_output(settings, _workflow(invocation))
        return
    typed = {flag for flag, *_ in invocation.command.flags}
    if (settings.history and "--history" in typed) or (settings.publish and "--publish" in typed):
        raise UsageError("--history and --publish change only the GitHub workflow. Add --format github-workflow.")
    if settings.failed:
        raise UsageError("ci takes no --failed, as its jobs start without results. Give it to run.")
    command = invocation.command
    if "-f" in command.program:  # each job has its own checkout
        *program, noxfile = command.program
        command = replace(command, program=[*program, os.path.relpath(noxfile, invocation.folder)])
    options = {name: _options_for(name, invocation) for name in ("run", "cleanup", "report")}
    pipeline = Pipeline(
        _shards(invocation),
        planned_runner(settings),
        options,
        selection=invocation.patterns or ["*"],
        at_once=settings.most_hosts,
        line=command.line,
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


def _options_for(command: str, invocation: Invocation) -> list[str]:
    """The typed flags that a job gives to this command."""
    redactor = invocation.redactor()
    words = []
    for flag, *values in invocation.command.flags_for(command):
        if any(redactor.redact(value) != value for value in values):
            variable = "DLMATRIX_" + flag[2:].upper().replace("-", "_")
            raise UsageError(f"{flag} holds a secret, which ci would print. Set {variable} in the jobs instead.")
        if goes_to_ci_jobs(option_named(flag)):
            # With an equals sign, a switch can have a value too.
            words.append("=".join([flag, *values]))
    return words
