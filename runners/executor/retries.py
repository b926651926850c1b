"""From a job's attempts to its recorded result: metrics, retries and --fail-fast. It is the same on every runner."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from dlmatrix.matrix.analysis.metrics import measure
from dlmatrix.matrix.planning.plan import Job
from dlmatrix.matrix.results.result import BY_AXES, CheckResult, Failure, Status
from dlmatrix.runners.config.settings import RunSettings
from dlmatrix.runners.executor.artifacts import AttemptArtifacts
from dlmatrix.runners.store.writer import ResultWriter
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import CannotExist, Incompatible
from dlmatrix.runners.support.progress import Progress
from dlmatrix.runners.support.redaction import Redactor

AttemptFunction = Callable[[AttemptArtifacts], CheckResult]


class JobRunner:
    """Tries jobs, and records how each ended."""

    def __init__(
        self, writer: ResultWriter, settings: RunSettings, progress: Progress, redactor: Redactor, run: CancelToken
    ) -> None:
        """`run` cancels the whole run."""
        self._writer = writer
        self._settings = settings
        self._progress = progress
        self._redactor = redactor
        self._run = run

    def run(self, job: Job, attempt: AttemptFunction, recipe: str | None, cancel: CancelToken) -> CheckResult:
        """Tries a job until it does not fail, or has had its retries."""
        return self.run_in_turn(job, lambda: nullcontext(attempt), recipe, cancel)

    def run_in_turn(
        self,
        job: Job,
        turn: Callable[[], AbstractContextManager[AttemptFunction]],
        recipe: str | None,
        cancel: CancelToken,
    ) -> CheckResult:
        """As `run`, for a job that has to wait for each attempt. The wait is no part of the check's time."""
        numbers = itertools.count(1)

        def run_once() -> CheckResult:
            cancel.check()
            number = next(numbers)
            doing = f"{job.name}: running again (try {number})" if number > 1 else f"{job.name}: running"
            with turn() as attempt, self._progress.doing(doing):
                artifacts = AttemptArtifacts(self._writer, job, number, self._redactor, self._settings.max_log)
                return replace(attempt(artifacts), recipe=recipe)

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
            self._run.set(f"not run to its end: --fail-fast ended the run when {job.name} failed")

    def give_up(self, jobs: Sequence[Job], cause: Exception | str) -> None:
        """Ends those of the jobs that are unfinished, for a cause that they share."""
        if isinstance(cause, Incompatible):
            for job in self._writer.unfinished(jobs):
                self.finish(job, CheckResult(job.check.name, Status.FAILED, str(cause), failure=Failure(cause.kind)))
        elif isinstance(cause, CannotExist):
            for job in self._writer.unfinished(jobs):
                self.finish(job, CheckResult(job.check.name, Status.SKIPPED, str(cause), skipped_by=BY_AXES))
        # A signal closes connections, and it is the signal that should be named.
        elif not self._run.is_set:
            self._writer.give_up(jobs, str(cause))


def after_failure(failure: CheckResult, retry: CheckResult) -> CheckResult:
    """The result of a check that failed and was tried again. Only a pass lifts a failure, and then only to flaky."""
    if retry.status in (Status.PASSED, Status.XPASSED, Status.FLAKY):
        reason = f"passed on try {retry.attempts}; the try before {failure.reason} (see {failure.log})"
        return replace(retry, status=Status.FLAKY, reason=reason)
    if retry.status is Status.FAILED:
        return retry
    return replace(failure, attempts=retry.attempts)
