"""One training job, from its creation to its verdict."""

from __future__ import annotations

import shutil
import tarfile
import tempfile
import textwrap
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from dlmatrix.container_tests.harness import proof
from dlmatrix.matrix.analysis.log_excerpt import last_error
from dlmatrix.matrix.results.result import Failure, Status
from dlmatrix.runners.aws.client import through_outage
from dlmatrix.runners.aws.quota_wait import NoCapacity
from dlmatrix.runners.aws.tracker import ResourceTracker
from dlmatrix.runners.executor.artifacts import AttemptArtifacts
from dlmatrix.runners.sagemaker.api import ENDED, Api
from dlmatrix.runners.sagemaker.logs import Logs
from dlmatrix.runners.sagemaker.requests import JobRequests
from dlmatrix.runners.sagemaker.resources import NamedResource
from dlmatrix.runners.support import logfile
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import NoVerdict
from dlmatrix.runners.support.waiting import polls
from dlmatrix.runners.verdict.judge import Verdict, timed_out

_WITHOUT_INSTANCES = ("Starting", "Pending", "LaunchingMLInstances")
_OUT_OF_MEMORY = "more memory"
# Any other reason is the service's or the account's, and says nothing of the image.
_THE_IMAGES_FAULT = ("AlgorithmError", _OUT_OF_MEMORY, "CannotStartContainerError")


def verdict_of(problem: str | None) -> Verdict:
    """A pass, unless the script's proof shows a problem. On a host of ours, the harness exits over the same."""
    if problem:
        return Verdict(Status.FAILED, problem, Failure("exit", error=problem))
    return Verdict(Status.PASSED)


class TrainingJob:
    """Creates a training job, follows it and its logs, and judges it."""

    def __init__(
        self,
        api: Api,
        requests: JobRequests,
        tracker: ResourceTracker,
        artifacts: AttemptArtifacts,
        say: Callable[[str], None],
        cancel: CancelToken,
    ) -> None:
        self._api = api
        self._requests = requests
        self._tracker = tracker
        self._artifacts = artifacts
        self._say = say
        self._cancel = cancel
        self._billed_since: float | None = None
        self._billed_seconds: float | None = None

    @property
    def billed_seconds(self) -> float:
        """What each instance is billed for: SageMaker's own figure, or for a job that we stopped, ours."""
        if self._billed_seconds is not None:
            return self._billed_seconds
        if self._billed_since:
            return time.monotonic() - self._billed_since
        return 0

    @property
    def telling_log(self) -> Path:
        """The first log that shows an error, as SageMaker does not say which host failed."""
        logs = self._artifacts.logs
        return next((log for log in logs if last_error(logfile.tail(log))), logs[0])

    def run(self) -> Verdict:
        name = self._requests.name
        stop = partial(self._api.stop_job, name)
        job = NamedResource(self._api, f"training job {name}", stop, "SageMaker stops a job at its time limit.")
        job.create(self._tracker, "create_training_job", self._requests.training_job())
        with ExitStack() as files:
            sinks = [files.enter_context(self._artifacts.open(path)).write for path in self._artifacts.logs]
            logs = Logs(self._api, "/aws/sagemaker/TrainingJobs", f"{name}/", sinks)
            if not (ended := self._follow(logs)):
                return timed_out(self._requests.job.check.timeout)
            self._tracker.forget(job)
            self._billed_seconds = ended.get("BillableTimeInSeconds")
            logs.finish(self._cancel)
        return self._judge(ended)

    def _follow(self, logs: Logs) -> Any:
        """The job's last description, or None if the check's time ran out first."""
        describe = partial(self._api.call, "describe_training_job", self._cancel, TrainingJobName=self._requests.name)
        began = None
        for waited in polls(cancel=self._cancel):
            job = through_outage(describe, "follow the job", self._say, self._cancel)
            if job["TrainingJobStatus"] in ENDED:
                return job
            if job["SecondaryStatus"] in _WITHOUT_INSTANCES:
                if waited > (patience := self._requests.settings.boot_timeout):
                    raise NoCapacity(f"SageMaker found no capacity within {patience} s (see --boot-timeout).")
                continue
            self._billed_since = self._billed_since or time.monotonic()
            if job["SecondaryStatus"] == "Training":
                logs.poll()
                if began is None:
                    began = waited
                if waited > began + self._requests.job.check.timeout:
                    break
        return None

    def _judge(self, job: Any) -> Verdict:
        reason = " ".join(job.get("FailureReason", "no reason was given").split())
        if job["TrainingJobStatus"] == "Completed":
            return verdict_of(through_outage(self._collect, "fetch the job's output", self._say, self._cancel))
        if job["TrainingJobStatus"] == "Stopped":
            why = "at its time limit" if job["SecondaryStatus"] == "MaxRuntimeExceeded" else "from outside this run"
            raise NoVerdict(f"The job {self._requests.name} was stopped {why}. Rerun it.")
        if reason.startswith("CapacityError"):
            raise NoCapacity(reason)
        if not any(sign in reason for sign in _THE_IMAGES_FAULT):
            raise NoVerdict(f"SageMaker could not run {self._requests.name}: {reason} Check what --role may read.")
        error = last_error(logfile.tail(self.telling_log))
        summary = f"the job failed: {textwrap.shorten(reason, 300)}"
        if error:
            summary += f" ({error})"
        kind = "memory" if _OUT_OF_MEMORY in reason else "exit"
        return Verdict(Status.FAILED, summary, Failure(kind, error=error))

    def _collect(self) -> str | None:
        """Fetches the model folder, and says if it lacks the proof that every rank passed."""
        job, artifacts = self._requests.job, self._artifacts
        shutil.rmtree(artifacts.files, ignore_errors=True)  # another region's job proves nothing for this one
        with tempfile.TemporaryFile() as file:
            if self._requests.folder.get(self._requests.model_path, file):
                if not tarfile.is_tarfile(file):
                    raise NoVerdict(f"The output of {self._requests.name} is no archive. Rerun it.")
                file.seek(0)
                artifacts.unpack(file)
        return proof.unfinished_ranks(artifacts.files, range(job.check.hosts * job.check.ranks_on(job.cell.backend)))
