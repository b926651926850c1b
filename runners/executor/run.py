"""A run: a plan goes in, and results come out. Nothing here prints a report, catches a signal or exits."""

from __future__ import annotations

import traceback
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.planning.plan import Allocation, CellPlan, Job, Plan
from dlmatrix.matrix.results.result import CellResult, CheckResult
from dlmatrix.matrix.results.subject import declaration_of, runtime_of
from dlmatrix.matrix.results.text import without_logins
from dlmatrix.runners.config.context import Context
from dlmatrix.runners.config.project import uv_settings_hash
from dlmatrix.runners.executor.attempt import Attempt, is_partial
from dlmatrix.runners.executor.jobs import AttemptType, JobExecutor
from dlmatrix.runners.executor.pytest_arguments import for_failed_cases
from dlmatrix.runners.executor.runner import Runner
from dlmatrix.runners.snapshot import Snapshot
from dlmatrix.runners.store.clock import runs_dated_after
from dlmatrix.runners.store.lease_log import LeaseLog
from dlmatrix.runners.store.overview import overview
from dlmatrix.runners.store.sources import sources_text
from dlmatrix.runners.store.writer import CheckHashes, ResultWriter, now
from dlmatrix.runners.support.errors import Cancelled, CannotExist, Incompatible, NoVerdict, Preempted


class RunOutcome(NamedTuple):
    """What a run gives back."""

    results: Sequence[tuple[CellResult, Path]]  # each with its folder
    write_error: str | None


def run_plan(
    plan: Plan, runner: Runner, context: Context, snapshot: Snapshot, attempt_type: AttemptType = Attempt
) -> RunOutcome:
    """Carries out exactly this plan on the runner, and stores the results. `attempt_type` runs a job on hosts."""
    jobs = plan.jobs
    for with_package in snapshot.with_packages:
        context.redactor.add_urls(" ".join([*with_package.requirements, *with_package.texts]))
    context.redactor.add_urls(snapshot.settings_text)
    if context.settings.pytest_args and not any(job.check.pytest for job in jobs):
        context.progress.say("--pytest-args changes nothing, as none of these checks runs under pytest.")
    writer = _begin_results(plan, runner, context, snapshot)
    run = _Run(runner, context, writer, JobExecutor(context, snapshot, writer, attempt_type))

    context.progress.overview = lambda: overview({cell.title: writer.statuses(cell.jobs) for cell in plan.cells})

    def give_up() -> None:
        writer.give_up(jobs, context.cancel.reason)

    try:
        # At once, as a kill may follow a signal before the teardown is over.
        with context.cancel.on_cancel(give_up):
            run.serve_all(plan.allocations)
    except Cancelled:
        pass
    finally:
        give_up()
    return RunOutcome(writer.results, writer.write_error)


def _begin_results(plan: Plan, runner: Runner, context: Context, snapshot: Snapshot) -> ResultWriter:
    command, results = context.command, context.settings.results

    def rerun(job: Job, result: CheckResult | None = None) -> str:
        cases = for_failed_cases(result, context.settings.pytest_args or (), snapshot.root)
        return command.rerun(job.cell.name, job.check.name, runner.name, runner.location, cases, job.model)

    writer = ResultWriter(results / command.run_id, rerun, context.progress, context.redactor)
    added = tuple(with_package.label for with_package in snapshot.with_packages)
    added_from = tuple(with_package.origin for with_package in snapshot.with_packages)
    uv_settings = uv_settings_hash(snapshot.root)
    started = now()
    ahead = runs_dated_after(started, results, {cell.cell.name for cell in plan.cells})
    # Worked out for every cell first, so that a refusal leaves no results.
    aims = [runner.asked_for(cell.image) for cell in plan.cells]
    for cell, aim in zip(plan.cells, aims, strict=True):
        is_replaced = any(job.facts.is_replaced for job in cell.jobs)
        declared = None if is_replaced else runtime_of(cell.image, snapshot.root)
        tested = replace(aim, wheels=tuple(map(without_logins, aim.wheels)), added=added, added_from=added_from)
        result = CellResult(
            command.run_id,
            cell.cell.name,
            checks=(),
            tested=replace(tested, declared=declared, uv_settings=uv_settings),
            started=started,
            runner=runner.name,
            left_out=cell.left_out,
            git=snapshot.git,
            follows=tuple(ahead.get(cell.cell.name, ())),
            warnings=cell.warnings,
            cell_parts=cell.cell,
            accelerator=cell.model,
            noxfile=command.noxfile,
            cleanup=runner.cleanup_command,
        )
        writer.begin(cell, result, _hashes(cell, snapshot), sources_text(snapshot.sources_for(cell.jobs)))
    return writer


def _hashes(cell: CellPlan, snapshot: Snapshot) -> dict[str, CheckHashes]:
    scripts = {job.check.name: snapshot.of(job).digest for job in cell.jobs}
    ships = tuple(cell.image.ships)
    return {
        check.name: CheckHashes(declaration_of(check, ships, snapshot.root), scripts.get(check.name))
        for check in cell.declared
    }


@dataclass
class _Run:
    """Takes a lease for each allocation, and turns whatever goes wrong with one into results."""

    runner: Runner
    context: Context
    writer: ResultWriter
    executor: JobExecutor

    def serve_all(self, allocations: Sequence[Allocation]) -> None:
        longest_first = sorted(allocations, key=lambda allocation: -sum(job.check.timeout for job in allocation.jobs))
        with ThreadPoolExecutor(self.runner.at_once) as pool:
            for future in [pool.submit(self._serve, allocation) for allocation in longest_first]:
                future.result()

    def _serve(self, allocation: Allocation) -> None:
        self._give_up_without_secrets(allocation.jobs)
        while jobs := self.writer.unfinished(allocation.jobs):
            allocation = replace(allocation, jobs=jobs)
            lease_log = LeaseLog(self.writer, self.context.progress, jobs)
            try:
                self._serve_once(allocation, lease_log)
            except Preempted as cause:
                lease_log.say(f"{cause} The unfinished checks move to an on-demand host.")
                allocation = replace(allocation, preempted=True)
            except Cancelled:
                return
            except (NoVerdict, Incompatible, CannotExist, UsageError) as cause:
                self.executor.give_up(jobs, cause)
            except OSError as cause:
                self.executor.give_up(jobs, f"This machine could not go on: {cause}.")
            except Exception as bug:
                # One host's trouble must not cost the others their verdicts, or their teardown.
                lease_log.say(traceback.format_exc())
                self.executor.give_up(jobs, f"dlmatrix itself failed, with {bug!r}. Please report this.")

    def _serve_once(self, allocation: Allocation, lease_log: LeaseLog) -> None:
        self.context.cancel.check()
        is_whole = not any(is_partial(job, self.context.settings) for job in allocation.jobs)
        if is_whole and self.executor.reuse.take_over_all(allocation, self.runner.reuse_key, lease_log):
            return
        with self.runner.lease(allocation, lease_log) as lease, self.context.cancel.child() as cancel:
            lease.work(self.executor, cancel)

    def _give_up_without_secrets(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            if unset := [name for name, value in self.executor.snapshot.secrets_of(job.check).items() if not value]:
                reason = f"It needs the secret {' and '.join(unset)}. Set that variable where dlmatrix runs."
                self.writer.give_up([job], reason)
