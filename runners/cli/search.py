"""What `bisect` and `supported` share: one check of one cell or else a command, and an orderly end."""

from __future__ import annotations

import os
import re
import shlex
import sys
import tempfile
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeVar

from dlmatrix.container_tests.harness.cache import Cache
from dlmatrix.matrix.analysis.search.trials import Trials
from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.matrix import CellSpec
from dlmatrix.matrix.planning.cost import Lifetime
from dlmatrix.matrix.report.bisection import Effort
from dlmatrix.matrix.results.text import some
from dlmatrix.runners.cli.ending import run_to_its_end, teardown_failure
from dlmatrix.runners.cli.invocation import Invocation
from dlmatrix.runners.cli.output import chosen_format
from dlmatrix.runners.cli.planned_run import PlannedRun, one_cell_on_one_host, stop_dry_run
from dlmatrix.runners.cli.select_runner import make_runner, select_runner
from dlmatrix.runners.config.context import Context
from dlmatrix.runners.config.parsers import split_extras
from dlmatrix.runners.config.project import Project
from dlmatrix.runners.config.runner_table import RUNNERS
from dlmatrix.runners.config.settings import Settings
from dlmatrix.runners.executor.runner import Runner
from dlmatrix.runners.packages.metadata import Metadata
from dlmatrix.runners.packages.with_packages import origins_of
from dlmatrix.runners.search.cell_stacks import CellStacks
from dlmatrix.runners.search.cell_trials import CellTrials
from dlmatrix.runners.search.command_stacks import CommandStacks, pythons_of_the_project
from dlmatrix.runners.search.command_trials import CommandTrials
from dlmatrix.runners.search.stack_builder import StackBuilder
from dlmatrix.runners.search.trials import TrialExecutor
from dlmatrix.runners.support.cache_dir import cache_folder
from dlmatrix.runners.support.errors import Cancelled, NoVerdict
from dlmatrix.runners.support.files import FileStore

T = TypeVar("T")
_RUNS_ON_ONE_HOST = 40  # that a rented host's timer allows for, as far as --max-cost goes
_ONLY_FOR_A_CELL = ("--image", "--host", "--check", "--skip-check", "--pytest-args", "--baseline", "--accelerator")


class Search(NamedTuple):
    """What a search has to work with."""

    executor: TrialExecutor
    builder: StackBuilder
    trials: Trials
    scratch: Path


class Finished(NamedTuple):
    """What a search took, and what its teardown left."""

    effort: Effort
    problem: str | None


class _Subject(NamedTuple):
    """What is searched, and where."""

    runner: Runner
    context: Context
    host_seconds: int
    begin: Callable[[FileStore, Path], tuple[TrialExecutor, StackBuilder]]


def carry_out(invocation: Invocation, command: str, work: Callable[[Search], T]) -> tuple[T, Finished]:
    """Runs a search. All that it prints goes to standard error, as standard output is for the answer."""
    is_of_a_command = invocation.settings.command and not invocation.patterns
    runner, context, seconds, begin = (_of_a_command if is_of_a_command else _of_a_cell)(invocation, command)
    say = context.progress.say
    with redirect_stdout(sys.stderr), FileStore() as store, tempfile.TemporaryDirectory() as scratch:
        executor, builder = begin(store, Path(scratch).resolve())
        Cache(cache_folder(""), scratch).take(executor.journal.folder)
        trials = Trials(executor.run, context.settings.confirm)

        def search() -> T | Exception:
            try:
                with runner.holding_hosts(seconds):
                    return work(Search(executor, builder, trials, Path(scratch).resolve()))
            except (Cancelled, NoVerdict, UsageError) as stop:
                return stop

        found, signal_code = run_to_its_end(search, runner, context, invocation.parent)
        results = executor.results()
        problem = teardown_failure(results)
        resuming = "The same command goes on from here." if trials.history else None
        if signal_code:
            say(" ".join(filter(None, [problem, resuming])) or "Interrupted.")
            sys.exit(signal_code)
    if isinstance(found, Exception):
        raise NoVerdict(context.redactor.redact(" ".join(filter(None, [str(found), problem, resuming]))))
    executor.journal.end()
    cost = round(sum(result.cost_usd for result in results), 6)
    check = context.redactor.redact(executor.check)
    return found, Finished(
        Effort(executor.cell, check, trials, executor.recalled, cost, str(executor.journal.folder)), problem
    )


def _of_a_cell(invocation: Invocation, command: str) -> _Subject:
    if not invocation.patterns:
        example = invocation.command.line(command, "--command", "pytest -x")
        cell = invocation.command.line(command, next(iter(invocation.specs), "CELL"), "--check", "NAME")
        raise UsageError(f"{command} takes a command, as in: {example}\nOr it takes exactly one cell, as in: {cell}")
    if any(flag[0] == "--command" for flag in invocation.command.flags):
        print("Warning: --command has no effect beside a cell, whose check is followed.", file=sys.stderr)
    spec, runner, context = _one_check(invocation, command)
    plan = runner.plan([spec])
    PlannedRun(plan, runner, context).stop_if_dry(chosen_format(context.settings, command))
    [job] = plan.cells[0].jobs

    def begin(store: FileStore, scratch: Path) -> tuple[CellTrials, CellStacks]:
        executor = CellTrials(runner, context, spec, job, store, scratch)
        context.progress.say(f"Running on {select_runner(context.settings)}.")
        return executor, CellStacks(executor, scratch, _is_of_releases(context.settings, command))

    seconds = int(_RUNS_ON_ONE_HOST * Lifetime.of([job], boot_seconds=0).expected_seconds)
    return _Subject(runner, context, seconds, begin)


def _of_a_command(invocation: Invocation, command: str) -> _Subject:
    for flag, *value in invocation.command.flags:
        if flag in _ONLY_FOR_A_CELL or (flag == "--on" and value[0] not in ("auto", "local")):
            raise UsageError(
                f"--command runs on this machine and has no cell, so it cannot take {shlex.join([flag, *value])}. "
                "Drop that, or name a cell in place of --command."
            )
    os.chdir(invocation.root)  # where uv finds the project's own settings
    settings, left_out = _with_the_project(replace(invocation.settings, on="local"), Project(invocation.root))
    context = replace(invocation.new_context(), settings=settings)
    installed = f"Each trial installs {', '.join(origins_of(settings, invocation.root)) or 'nothing'}."
    if settings.dry_run:
        stop_dry_run(context, f"{installed} It then runs, in a copy of {invocation.root}: {settings.command}")

    def begin(store: FileStore, scratch: Path) -> tuple[CommandTrials, CommandStacks]:
        pythons = pythons_of_the_project(context)
        context.progress.say(f"Running on this machine, with Python {pythons.usual.python}. {installed}")
        if left_out:
            context.progress.say(f"Warning: It leaves out {'; '.join(left_out)}.")
        try:
            executor = CommandTrials(context, store, scratch, pythons)
        except OSError as error:
            raise UsageError(f"Could not read {error.filename}: {error.strerror}.") from None
        return executor, CommandStacks(executor, scratch, _is_of_releases(settings, command))

    return _Subject(make_runner("local", context), context, 0, begin)


def _with_the_project(settings: Settings, project: Project) -> tuple[Settings, list[str]]:
    """The options, with the project and what its tests need, as `init` finds them. Also gives what that leaves out."""
    from dlmatrix.runners.cli.init.needs import Needs

    runner = ["pytest"] if re.search(r"(?<![\w./-])py\.?test(?![\w./-])", str(settings.command)) else []
    folders = [Path(split_extras(str(given))[0]) for given in settings.with_ if isinstance(given, Path)]
    if project.folder in folders:  # the user has said how it is installed
        return replace(settings, with_=(*settings.with_, *runner)), []
    metadata = Metadata.of(project)
    needs = Needs.of(project, metadata)
    if metadata.problem and (project.folder / "requirements.txt").is_file():  # the next best word on what it needs
        needs.files.insert(0, "requirements.txt")
    found = needs.options(project)
    with_ = [Path(f"{project.folder}{line[1:]}") if line.startswith(".") else line for line in found.get("with", ())]
    files = [project.folder / name for name in found.get("with-requirements", ())]
    settings = replace(
        settings,
        with_=tuple(dict.fromkeys([*with_, *settings.with_, *runner])),
        with_requirements=tuple(dict.fromkeys([*files, *settings.with_requirements])),
        group=tuple(dict.fromkeys([*found.get("group", ()), *settings.group])),
    )
    return settings, [what for what in needs.left_out if not what.startswith("tox's")]


def _is_of_releases(settings: Settings, command: str) -> bool:
    return command == "supported" or bool(settings.package)


def _one_check(invocation: Invocation, command: str) -> tuple[CellSpec, Runner, Context]:
    """The cell has the one check, which is neither tried again nor excused: a search has to see each failure."""
    spec, runner, context = one_cell_on_one_host(invocation, command, "--check", "NAME")
    if RUNNERS[runner.name].capabilities.refuses_with_packages:
        raise UsageError(f"{command} needs a host, and {RUNNERS[runner.name].place} gives none. Use --on ec2.")
    [planned] = runner.plan([spec]).cells
    checks = [job.check for job in planned.jobs]
    if len(checks) > 1:
        names = some([check.name for check in checks], 12)
        raise UsageError(f"{command} follows one check. Name one of these with --check: {names}.")
    if not checks:
        wanted = [check.name for check in planned.declared if runner.plan_options.wants(check)]
        why = "".join(f" {name} is skipped: {planned.skipped[name]}." for name in wanted[:3] if name in planned.skipped)
        raise UsageError(f"With these options, {planned.cell.name} has no check to run.{why}")
    return replace(spec, checks=(replace(checks[0], retries=0, known_issue=()),)), runner, context
