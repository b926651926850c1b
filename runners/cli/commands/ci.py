"""The `ci` command. It needs no credentials, and its standard output is for a program."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace

from dlmatrix.matrix.catalog import CATALOG
from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.cell import Cell
from dlmatrix.matrix.planning.shards import Shard, fan_out
from dlmatrix.matrix.report.ci import Pipeline
from dlmatrix.matrix.results.text import count, some
from dlmatrix.runners.cli.invocation import Invocation
from dlmatrix.runners.cli.output import chosen_format, write_output
from dlmatrix.runners.cli.pipeline import local_paths, pipeline_of
from dlmatrix.runners.cli.select_runner import make_runner, planned_cells, planned_runner
from dlmatrix.runners.config.options import goes_to_ci_jobs, option_named
from dlmatrix.runners.config.runner_table import RUNNERS

_EXAMPLE_CELLS = "pytorch-2.13-*"


def main(invocation: Invocation) -> None:
    settings = invocation.settings
    style = chosen_format(settings, "ci")
    _refuse_what_jobs_cannot_get(invocation, style)
    pipeline = pipeline_of(settings, invocation.command, invocation.patterns or ["*"], invocation.folder)
    if style == "github-workflow":
        write_output(settings, _as_a_workflow(pipeline, invocation).github_workflow())
    elif style == "gitlab":
        write_output(settings, pipeline.gitlab(_shards(invocation)))
    else:
        write_output(settings, pipeline.fan_out(_shards(invocation)))


def _refuse_what_jobs_cannot_get(invocation: Invocation, style: str) -> None:
    settings, redactor = invocation.settings, invocation.redactor()
    typed = {flag for flag, *_ in invocation.command.flags}
    is_nightly = (settings.history and "--history" in typed) or (settings.publish and "--publish" in typed)
    if is_nightly and style != "github-workflow":
        raise UsageError("--history and --publish change only the GitHub workflow. Add --format github-workflow.")
    if settings.failed:
        raise UsageError("ci takes no --failed, as its jobs start without results. Give it to run.")
    if settings.pytest_args and style != "github":
        raise UsageError("Results with --pytest-args are partial, so the gate could never open. Use the check's args.")
    if style == "github-workflow" and not settings.runs_on and (paths := local_paths(invocation.command)):
        raise UsageError(
            f"{paths[0]} names a path that GitHub's machines lack. Give one inside the repository, relative to this "
            "folder, or name runners that have it with --runs-on."
        )
    for flag, *values in invocation.command.flags_for("ci"):
        if any(redactor.redact(value) != value for value in values):
            raise UsageError(f"{flag} holds a secret, which ci would print. Set {_variable(flag)} in the jobs instead.")


def _as_a_workflow(pipeline: Pipeline, invocation: Invocation) -> Pipeline:
    """The pipeline, with what a workflow has to know of the cells before it has fanned them out."""
    if not invocation.patterns and CATALOG.specs().keys() <= invocation.specs.keys():
        if invocation.settings.image:
            example = invocation.command.line("plan", "--image", invocation.settings.image)
            raise UsageError(f"Name the cells that the workflow is to test this image in. `{example}` finds them.")
        invocation = replace(invocation, patterns=[_EXAMPLE_CELLS])
        print(f"The workflow runs {_EXAMPLE_CELLS}. Name cells to have it run others.", file=sys.stderr)
    typed = {flag for flag, *_ in invocation.command.flags}
    from_variables = {flag for flag, *_ in invocation.command.from_variables if goes_to_ci_jobs(option_named(flag))}
    for flag in sorted(from_variables - typed):
        print(f"Warning: the workflow will not have your {_variable(flag)}. Give {flag} to carry it.", file=sys.stderr)
    checks = [check for spec in invocation.selected(default="*") for check in spec.checks]
    checks = [check for check in checks if invocation.settings.names(check.name)]
    return replace(
        pipeline,
        cells=invocation.patterns or ["*"],
        has_pytest=any(check.pytest and not check.is_built_in for check in checks),
        secrets=sorted({name for check in checks for name in check.secrets}),
    )


def _variable(flag: str) -> str:
    return "DLMATRIX_" + flag[2:].upper().replace("-", "_")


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
