"""From a job to its recorded result: skips, reuse, metrics, retries and --fail-fast, the same on every runner."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from dlmatrix.matrix.analysis.metrics import measure
from dlmatrix.matrix.planning.plan import Job
from dlmatrix.matrix.results.result import BY_AXES, CheckResult, Failure, Status
from dlmatrix.runners.config.context import Context
from dlmatrix.runners.config.settings import RunSettings
from dlmatrix.runners.executor.artifacts import AttemptArtifacts
from dlmatrix.runners.executor.attempt import Attempt, is_partial, ran_on
from dlmatrix.runners.executor.reuse import Reuse
from dlmatrix.runners.prepare.host import PreparedHost
from dlmatrix.runners.prepare.lease_installer import Environments, LeaseInstaller, with_resolved_companions
from dlmatrix.runners.runtimes.base import Runtime
from dlmatrix.runners.snapshot import Snapshot
from dlmatrix.runners.store.lease_log import LeaseLog
from dlmatrix.runners.store.writer import ResultWriter
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import CannotExist, Incompatible
from dlmatrix.runners.support.progress import Progress

AttemptFunction = Callable[[AttemptArtifacts], CheckResult]
AttemptType = Callable[[Job, Snapshot, RunSettings, AttemptArtifacts, Progress], Attempt]


class JobExecutor:
    """Takes the jobs of one run to their results. A lease calls it, once it has somewhere to run them."""

    def __init__(self, context: Context, snapshot: Snapshot, writer: ResultWriter, attempt_type: AttemptType) -> None:
        self.context = context
        self.snapshot = snapshot
        self.reuse = Reuse(snapshot, writer, context.settings)
        self._settings = context.settings
        self._writer = writer
        self._attempt_type = attempt_type

    def installer(self, jobs: Sequence[Job], lease_log: LeaseLog, cancel: CancelToken) -> LeaseInstaller:
        with_packages, resolution = self.snapshot.with_packages, self.snapshot.resolution_of(jobs[0])
        return LeaseInstaller(jobs, with_packages, resolution, self.context, self._writer, lease_log, cancel)

    def still_to_run(
        self,
        jobs: Sequence[Job],
        hosts: Sequence[PreparedHost],
        installer: LeaseInstaller,
        nodes_of: Callable[[Job], Sequence[PreparedHost]],
    ) -> dict[Job, Environments]:
        """Settles the jobs that need not run now that the runtime is known. Gives the others, with their companions."""
        first = hosts[0]
        remaining = {}
        for planned in jobs:
            job = replace(planned, facts=first.probed.refine(planned.facts, first.runtime))
            outcome = first.result_without_running(job) or installer.environments(job, hosts)
            if isinstance(outcome, CheckResult):
                self.finish(job, outcome)
                continue
            job = with_resolved_companions(job, outcome[first])
            if is_partial(job, self._settings) or not self.reuse.take_over(job, first, ran_on(nodes_of(job))):
                remaining[job] = outcome
        return remaining

    def new_attempt(self, job: Job, artifacts: AttemptArtifacts) -> Attempt:
        """One try at the job, on hosts that the lease has prepared."""
        return self._attempt_type(job, self.snapshot, self._settings, artifacts, self.context.progress)

    def run(self, job: Job, runtime: Runtime | None, attempt: AttemptFunction, cancel: CancelToken) -> CheckResult:
        """Tries a job until it does not fail, or has had its retries. A service's own container has no `runtime`."""
        return self.run_in_turn(job, runtime, lambda: nullcontext(attempt), cancel)

    def run_in_turn(
        self,
        job: Job,
        runtime: Runtime | None,
        turn: Callable[[], AbstractContextManager[AttemptFunction]],
        cancel: CancelToken,
    ) -> CheckResult:
        """As `run`, for a job that has to wait for each attempt. The wait is no part of the check's time."""
        fingerprint = None if is_partial(job, self._settings) else self.reuse.fingerprint(job, runtime)
        found = job.facts.required if runtime else ()  # or the probe would have ended the job
        numbers = itertools.count(1)

        def run_once() -> CheckResult:
            cancel.check()
            number = next(numbers)
            doing = f"{job.name}: running again (try {number})" if number > 1 else f"{job.name}: running"
            with turn() as attempt, self.context.progress.doing(doing):
                artifacts = AttemptArtifacts(self._writer, job, number, self.context.redactor, self._settings.max_log)
                return replace(attempt(artifacts), recipe=fingerprint, found=found)

        baseline = self._settings.baseline
        expected = baseline.for_check(job.cell.name, job.check.name) if baseline else None
        failure: CheckResult | None = None
        for retries_left in reversed(range(job.attempts)):
            result = measure(run_once, job.check.metrics, expected)
            is_last = result.status is not Status.FAILED or not retries_left
            if failure:
                result = after_failure(failure, result)
            if is_last:
                break
            self._writer.finish(job, result)
            failure = result
        self.finish(job, result)
        return result

    def finish(self, job: Job, result: CheckResult) -> None:
        """Records a job's last word."""
        self._writer.finish(job, result)
        if self._settings.fail_fast and result.status is Status.FAILED:
            self.context.cancel.set(f"not run to its end: --fail-fast ended the run when {job.name} failed")

    def give_up(self, jobs: Sequence[Job], cause: Exception | str) -> None:
        """Ends those of the jobs that are unfinished, for a cause that they share."""
        if isinstance(cause, Incompatible):
            for job in self._writer.unfinished(jobs):
                self.finish(job, CheckResult(job.check.name, Status.FAILED, str(cause), failure=Failure(cause.kind)))
        elif isinstance(cause, CannotExist):
            for job in self._writer.unfinished(jobs):
                self.finish(job, CheckResult(job.check.name, Status.SKIPPED, str(cause), skipped_by=BY_AXES))
        # A signal closes connections, and it is the signal that should be named.
        elif not self.context.cancel.is_set:
            self._writer.give_up(jobs, str(cause))


def after_failure(failure: CheckResult, retry: CheckResult) -> CheckResult:
    """The result of a check that failed and was tried again. Only a pass lifts a failure, and then only to flaky."""
    if retry.status in (Status.PASSED, Status.XPASSED, Status.FLAKY):
        reason = f"passed on try {retry.attempts}; the try before {failure.reason} (see {failure.log})"
        return replace(retry, status=Status.FLAKY, reason=reason)
    if retry.status is Status.FAILED:
        return retry
    return replace(failure, attempts=retry.attempts)
