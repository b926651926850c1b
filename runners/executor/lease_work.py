"""What working through a lease takes, be it on hosts of ours or on a cluster's nodes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from dlmatrix.matrix.planning.plan import Job
from dlmatrix.matrix.results.result import CheckResult
from dlmatrix.runners.config.settings import Settings
from dlmatrix.runners.executor.artifacts import AttemptArtifacts
from dlmatrix.runners.executor.attempt import Attempt, is_partial, ran_on
from dlmatrix.runners.executor.node import PreparedHost
from dlmatrix.runners.executor.on_top import Environments, InstallLogs, OnTop, with_resolved_companions
from dlmatrix.runners.executor.retries import JobRunner
from dlmatrix.runners.executor.reuse import Reuse
from dlmatrix.runners.executor.snapshot import Snapshot
from dlmatrix.runners.runtimes.base import Runtime
from dlmatrix.runners.store.lease_log import LeaseLog
from dlmatrix.runners.support.cancellation import CancelToken


@dataclass(frozen=True)
class LeaseWork:
    """The parts of a run that every job goes through, on any runner."""

    log: LeaseLog
    snapshot: Snapshot
    job_runner: JobRunner
    reuse: Reuse
    settings: Settings
    install_logs: InstallLogs
    new_attempt: Callable[[Job, AttemptArtifacts], Attempt]

    def on_top(self, jobs: Sequence[Job], cancel: CancelToken) -> OnTop:
        return OnTop(jobs, self.settings, self.install_logs, self.log, cancel)

    def still_to_run(
        self,
        jobs: Sequence[Job],
        hosts: Sequence[PreparedHost],
        on_top: OnTop,
        nodes_of: Callable[[Job], Sequence[PreparedHost]],
    ) -> dict[Job, Environments]:
        """Settles the jobs that need not run now that the runtime is known. Gives the others, with their companions."""
        first = hosts[0]
        remaining = {}
        for planned in jobs:
            job = replace(planned, facts=first.probed.refine(planned.facts, first.runtime))
            outcome = first.result_without_running(job) or on_top.environments(job, hosts)
            if isinstance(outcome, CheckResult):
                self.job_runner.finish(job, outcome)
                continue
            job = with_resolved_companions(job, outcome[first])
            if is_partial(job, self.settings) or not self.reuse.take_over(job, first, ran_on(nodes_of(job))):
                remaining[job] = outcome
        return remaining

    def recipe(self, job: Job, runtime: Runtime) -> str | None:
        """What a later run has to match to reuse the job's pass."""
        return None if is_partial(job, self.settings) else self.reuse.fingerprint(job, runtime)
