"""What `bisect` and `supported` share: one check of one cell, hosts that last, and an orderly end."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from dlmatrix.matrix.analysis.search.trials import Trials
from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.matrix import CellSpec
from dlmatrix.matrix.planning.cost import Lifetime
from dlmatrix.matrix.report.bisection import Effort
from dlmatrix.matrix.results.text import some
from dlmatrix.runners.cli.advice import hardware_advice
from dlmatrix.runners.cli.invocation import Invocation
from dlmatrix.runners.cli.select_runner import make_runner, select_runner
from dlmatrix.runners.config.runner_table import RUNNERS
from dlmatrix.runners.executor.runner import Runner
from dlmatrix.runners.executor.search.bench import Bench
from dlmatrix.runners.executor.snapshot import Snapshot
from dlmatrix.runners.support.errors import Cancelled, NoVerdict
from dlmatrix.runners.support.files import FileStore
from dlmatrix.runners.support.signals import run_interruptibly

T = TypeVar("T")
_RUNS_ON_ONE_HOST = 40  # that a rented host's timer allows for, as far as --max-cost goes


class Search(NamedTuple):
    """What a search has to work with."""

    bench: Bench
    trials: Trials
    scratch: Path


class Finished(NamedTuple):
    """What a search took, and what its teardown left."""

    effort: Effort
    problem: str | None


def carry_out(invocation: Invocation, session: str, work: Callable[[Search], T]) -> tuple[T, Finished]:
    """Runs a search. All that it prints goes to standard error, as standard output is for the answer."""
    runner, spec = _runner_and_cell(invocation, session)
    say, cleanup = runner.progress.say, invocation.command.cleanup
    with redirect_stdout(sys.stderr), FileStore() as store, tempfile.TemporaryDirectory() as scratch:
        [job] = runner.plan([spec]).cells[0].jobs
        advice = partial(hardware_advice, invocation.command, invocation.specs.values())
        bench = Bench(runner, spec, job, Snapshot.take([job], invocation.root, runner.settings, store), advice)
        trials = Trials(bench.run, runner.settings.confirm)
        seconds = int(_RUNS_ON_ONE_HOST * Lifetime.of([job], boot_seconds=0).expected_seconds)

        def search() -> T | Exception:
            try:
                with runner.holding_hosts(seconds):
                    return work(Search(bench, trials, Path(scratch)))
            except (Cancelled, NoVerdict, UsageError) as stop:
                return stop

        say(f"Running on {select_runner(runner.settings)}.")
        with runner.progress.live():
            ending = run_interruptibly(search, runner.cancel, say, invocation.parent, lambda: None)
        if ending.value is None:
            say(f"Left before the teardown had finished. To finish it: {cleanup}")
            os._exit(ending.exit_code)
        results, problem = bench.results(), None
        if leftovers := dict.fromkeys(what for result in results for what in result.leftovers):
            problem = f"TEARDOWN FAILED: {' '.join(leftovers)} Run: {cleanup}"
        resuming = "The same command goes on from here." if trials.history else None
        if ending.exit_code:
            say(" ".join(filter(None, [problem, resuming])) or "Interrupted.")
            sys.exit(ending.exit_code)
    if isinstance(ending.value, Exception):
        raise NoVerdict(runner.redactor.redact(" ".join(filter(None, [str(ending.value), problem, resuming]))))
    bench.journal.end()
    cost = round(sum(result.cost_usd for result in results), 6)
    effort = Effort(spec.cell.name, job.check.name, trials, bench.recalled, cost, str(bench.journal.folder))
    return ending.value, Finished(effort, problem)


def _runner_and_cell(invocation: Invocation, session: str) -> tuple[Runner, CellSpec]:
    """The cell has the one check, which is neither tried again nor excused: a search has to see each failure."""
    specs = invocation.selected() if invocation.patterns else []
    if len(specs) != 1:
        example = invocation.command.line(session, next(iter(invocation.specs), "CELL"), "--check", "NAME")
        raise UsageError(f"{session} takes exactly one cell, as in: {example}")
    settings = replace(invocation.settings, reuse=False, retries=0, fail_fast=False, keep="never")
    choice = select_runner(settings)
    if RUNNERS[choice.runner].capabilities.refuses_additions:
        raise UsageError(f"{session} needs a host, and {RUNNERS[choice.runner].place} gives none. Use --on ec2.")
    if RUNNERS[choice.runner].costs_money and settings.on == "auto":
        raise UsageError(f"This would rent a host on {choice}. To do that, add --on {choice.runner}.")
    runner = make_runner(choice.runner, replace(invocation, settings=settings))
    [planned] = runner.plan(specs).cells
    checks = [job.check for job in planned.jobs]
    if len(checks) > 1:
        names = some([check.name for check in checks], 12)
        raise UsageError(f"{session} follows one check. Name one of these with --check: {names}.")
    if not checks:
        wanted = [check.name for check in planned.declared if runner.plan_options.wants(check)]
        why = "".join(f" {name} is skipped: {planned.skipped[name]}." for name in wanted[:3] if name in planned.skipped)
        raise UsageError(f"With these options, {planned.cell.name} has no check to run.{why}")
    return runner, replace(specs[0], checks=(replace(checks[0], retries=0, known_issue=()),))
