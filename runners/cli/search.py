"""What `bisect` and `supported` share: one check of one cell, hosts that last, and an orderly end."""

from __future__ import annotations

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
from dlmatrix.runners.cli.planned_run import PlannedRun, one_cell_on_one_host
from dlmatrix.runners.cli.select_runner import select_runner
from dlmatrix.runners.config.context import Context
from dlmatrix.runners.config.runner_table import RUNNERS
from dlmatrix.runners.executor.runner import Runner
from dlmatrix.runners.packages.requirement_lines import as_lines
from dlmatrix.runners.search.trials import TrialExecutor
from dlmatrix.runners.snapshot import Snapshot
from dlmatrix.runners.support.cache_dir import cache_folder
from dlmatrix.runners.support.errors import Cancelled, NoVerdict
from dlmatrix.runners.support.files import FileStore

T = TypeVar("T")
_RUNS_ON_ONE_HOST = 40  # that a rented host's timer allows for, as far as --max-cost goes


class Search(NamedTuple):
    """What a search has to work with."""

    executor: TrialExecutor
    trials: Trials
    scratch: Path


class Finished(NamedTuple):
    """What a search took, and what its teardown left."""

    effort: Effort
    problem: str | None


def carry_out(invocation: Invocation, command: str, work: Callable[[Search], T]) -> tuple[T, Finished]:
    """Runs a search. All that it prints goes to standard error, as standard output is for the answer."""
    spec, runner, context = _one_check(invocation, command)
    plan, say = runner.plan([spec]), context.progress.say
    PlannedRun(plan, runner, context).stop_if_dry(chosen_format(context.settings, command))
    with redirect_stdout(sys.stderr), FileStore() as store, tempfile.TemporaryDirectory() as scratch:
        [job] = plan.cells[0].jobs
        snapshot = Snapshot.take([job], invocation.root, context.settings, store)
        lines = as_lines(snapshot.with_packages, invocation.root, context.settings.results, store)
        executor = TrialExecutor(runner, context, spec, job, replace(snapshot, with_packages=lines))
        Cache(cache_folder(""), scratch).take(executor.journal.folder)
        trials = Trials(executor.run, context.settings.confirm)
        seconds = int(_RUNS_ON_ONE_HOST * Lifetime.of([job], boot_seconds=0).expected_seconds)

        def search() -> T | Exception:
            try:
                with runner.holding_hosts(seconds):
                    return work(Search(executor, trials, Path(scratch)))
            except (Cancelled, NoVerdict, UsageError) as stop:
                return stop

        say(f"Running on {select_runner(context.settings)}.")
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
    effort = Effort(spec.cell.name, job.check.name, trials, executor.recalled, cost, str(executor.journal.folder))
    return found, Finished(effort, problem)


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
