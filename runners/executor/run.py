"""A run: a plan goes in, and results come out. Nothing here prints a report, catches a signal or exits."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.planning.plan import Allocation, Job, Plan
from dlmatrix.matrix.results.result import CellResult, CheckResult
from dlmatrix.runners.cluster.lease import ClusterLease
from dlmatrix.runners.config.settings import RunSettings
from dlmatrix.runners.executor.artifacts import AttemptArtifacts
from dlmatrix.runners.executor.attempt import Attempt, is_partial
from dlmatrix.runners.executor.lease_work import LeaseWork
from dlmatrix.runners.executor.on_top import InstallLogs
from dlmatrix.runners.executor.pytest_arguments import for_failed_cases
from dlmatrix.runners.executor.queued import ClusterScheduler
from dlmatrix.runners.executor.retries import JobRunner
from dlmatrix.runners.executor.reuse import Reuse
from dlmatrix.runners.executor.runner import Lease, Runner
from dlmatrix.runners.executor.scheduler import HostScheduler
from dlmatrix.runners.executor.snapshot import Snapshot
from dlmatrix.runners.store.clock import runs_dated_after
from dlmatrix.runners.store.lease_log import LeaseLog
from dlmatrix.runners.store.writer import ResultWriter, now
from dlmatrix.runners.support.errors import Cancelled, CannotExist, Incompatible, NoVerdict, Preempted
from dlmatrix.runners.support.files import FileStore
from dlmatrix.runners.support.progress import Progress


class RunOutcome(NamedTuple):
    """What a run gives back."""

    results: Sequence[tuple[CellResult, Path]]  # each with its folder
    write_error: str | None


def run_plan(
    plan: Plan,
    runner: Runner,
    root: Path,
    hardware_advice: Callable[[Allocation], str] | None = None,
    attempt_type: Callable[[Job, Snapshot, RunSettings, AttemptArtifacts, Progress], Attempt] = Attempt,
    results: Path | None = None,
) -> RunOutcome:
    """Carries out exactly this plan on the runner, and stores the results. The runner's token cancels it.

    `root` is the project's folder. `hardware_advice` says what to do when a host lacks what an allocation needs.
    `attempt_type` runs a job on hosts, and `results` is a folder to write to in place of --results.
    """
    jobs = [job for cell in plan.cells for job in cell.jobs]
    with FileStore() as store:
        snapshot = Snapshot.take(jobs, root, runner.settings, store)
        return run_snapshot(plan, runner, snapshot, hardware_advice, attempt_type, results)


def run_snapshot(
    plan: Plan,
    runner: Runner,
    snapshot: Snapshot,
    hardware_advice: Callable[[Allocation], str] | None = None,
    attempt_type: Callable[[Job, Snapshot, RunSettings, AttemptArtifacts, Progress], Attempt] = Attempt,
    results: Path | None = None,
) -> RunOutcome:
    """As `run_plan`, on files that were read earlier. So many runs can have the very same."""
    jobs = [job for cell in plan.cells for job in cell.jobs]
    for addition in snapshot.additions:
        runner.redactor.add_urls(" ".join(addition.listed))
    if runner.settings.pytest_args and not any(job.check.pytest for job in jobs):
        runner.progress.say("--pytest-args changes nothing, as none of these checks runs under pytest.")
    writer = _begin_results(plan, runner, snapshot, results or runner.settings.results)
    reuse = Reuse(snapshot, writer, runner.settings)
    job_runner = JobRunner(writer, runner.settings, runner.progress, runner.redactor, runner.cancel)
    run = _Run(runner, snapshot, writer, reuse, job_runner, hardware_advice or _general_advice, attempt_type)

    def give_up() -> None:
        writer.give_up(jobs, runner.cancel.reason)

    try:
        # At once, as a kill may follow a signal before the teardown is over.
        with runner.cancel.on_cancel(give_up):
            run.serve_all(plan.allocations)
    except Cancelled:
        pass
    finally:
        give_up()
    return RunOutcome(writer.results, writer.write_error)


def _begin_results(plan: Plan, runner: Runner, snapshot: Snapshot, results: Path) -> ResultWriter:
    command = runner.command

    def rerun(job: Job, result: CheckResult | None = None) -> str:
        cases = for_failed_cases(result, runner.settings.pytest_args or (), snapshot.root)
        return command.rerun(job.cell.name, job.check.name, runner.name, cases, job.model)

    writer = ResultWriter(results / command.run_id, rerun, runner.progress, runner.redactor)
    added = tuple(runner.redactor.redact(addition.label) for addition in snapshot.additions)
    added_from = tuple(runner.redactor.redact(addition.origin) for addition in snapshot.additions)
    started = now()
    ahead = runs_dated_after(started, results, {cell.cell.name for cell in plan.cells})
    # Worked out for every cell first, so that a refusal leaves no results.
    aims = [runner.asked_for(cell.image) for cell in plan.cells]
    for cell, aim in zip(plan.cells, aims, strict=True):
        result = CellResult(
            command.run_id,
            cell.cell.name,
            checks=(),
            tested=replace(aim, added=added, added_from=added_from),
            started=started,
            runner=runner.name,
            left_out=cell.left_out,
            git=snapshot.git,
            follows=tuple(ahead.get(cell.cell.name, ())),
            warnings=cell.warnings,
            cell_parts=cell.cell,
            accelerator=cell.model,
        )
        writer.begin(cell, result)
    return writer


def _general_advice(allocation: Allocation) -> str:
    return "Run it on a machine that has that, or with --on ec2."


@dataclass
class _Run:
    """Takes a lease for each allocation, and turns whatever goes wrong with one into results."""

    runner: Runner
    snapshot: Snapshot
    writer: ResultWriter
    reuse: Reuse
    job_runner: JobRunner
    hardware_advice: Callable[[Allocation], str]
    attempt_type: Callable[[Job, Snapshot, RunSettings, AttemptArtifacts, Progress], Attempt]

    def serve_all(self, allocations: Sequence[Allocation]) -> None:
        longest_first = sorted(allocations, key=lambda allocation: -sum(job.check.timeout for job in allocation.jobs))
        with ThreadPoolExecutor(self.runner.at_once) as pool:
            for future in [pool.submit(self._serve, allocation) for allocation in longest_first]:
                future.result()

    def _serve(self, allocation: Allocation) -> None:
        self._give_up_without_secrets(allocation.jobs)
        while jobs := self.writer.unfinished(allocation.jobs):
            allocation = replace(allocation, jobs=jobs)
            lease_log = LeaseLog(self.writer, self.runner.progress, jobs)
            try:
                self._serve_once(allocation, lease_log)
            except Preempted as cause:
                lease_log.say(f"{cause} The unfinished checks move to an on-demand host.")
                allocation = replace(allocation, preempted=True)
            except Cancelled:
                return
            except (NoVerdict, Incompatible, CannotExist, UsageError) as cause:
                self.job_runner.give_up(jobs, cause)
            except OSError as cause:
                self.job_runner.give_up(jobs, f"This machine could not go on: {cause}.")
            except Exception as bug:
                # One host's trouble must not cost the others their verdicts, or their teardown.
                lease_log.say(traceback.format_exc())
                self.job_runner.give_up(jobs, f"dlmatrix itself failed, with {bug!r}. Please report this.")

    def _serve_once(self, allocation: Allocation, lease_log: LeaseLog) -> None:
        runner = self.runner
        runner.cancel.check()
        is_whole = not any(is_partial(job, runner.settings) for job in allocation.jobs)
        if is_whole and self.reuse.take_over_all(allocation, runner.reuse_key, lease_log):
            return
        with runner.lease(allocation, lease_log) as lease, runner.cancel.child() as cancel:
            logs = InstallLogs(self.writer, runner.redactor, runner.progress, runner.settings.live)
            work = LeaseWork(
                lease_log, self.snapshot, self.job_runner, self.reuse, runner.settings, logs, self._attempt
            )
            if isinstance(lease, Lease):
                HostScheduler(lease, work).work(allocation, self.hardware_advice, cancel)
            elif isinstance(lease, ClusterLease):
                ClusterScheduler(lease, work).work(allocation, cancel)
            else:
                [job] = allocation.jobs
                recipe = self.reuse.fingerprint(job)
                self.job_runner.run(job, lambda files: lease.attempt(self.snapshot, files, cancel), recipe, cancel)

    def _attempt(self, job: Job, artifacts: AttemptArtifacts) -> Attempt:
        return self.attempt_type(job, self.snapshot, self.runner.settings, artifacts, self.runner.progress)

    def _give_up_without_secrets(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            if unset := [name for name, value in self.snapshot.secrets_of(job.check).items() if not value]:
                reason = f"It needs the secret {' and '.join(unset)}. Set that variable where nox runs."
                self.writer.give_up([job], reason)
