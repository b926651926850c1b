"""`cleanup` on a cluster: the jobs of a run that was killed."""

from __future__ import annotations

from collections.abc import Callable

from dlmatrix.runners.cluster.names import origin_of, run_key
from dlmatrix.runners.cluster.owners import is_abandoned
from dlmatrix.runners.cluster.scheduler import FoundJob, Scheduler
from dlmatrix.runners.config.settings import CleanupSettings
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.waiting import polls

_PATIENCE_SECONDS = 180


def clean_cluster(
    scheduler: Scheduler, settings: CleanupSettings, say: Callable[[str], None], cancel: CancelToken
) -> list[str]:
    """Ends all of --run-id, or else the jobs whose runs are known to be gone. Says what it could not."""

    def is_to_end(job: FoundJob) -> bool:
        origin = origin_of(job.name)
        assert origin
        if settings.run_id:
            return origin.run == run_key(settings.run_id)
        return job.has_finished or is_abandoned(origin.lease)

    found = scheduler.find_jobs()
    if not settings.run_id:
        for run_id in dict.fromkeys(job.run_id for job in found if not is_to_end(job)):
            say(f"left alone: the jobs of run {run_id}: it may be live (--run-id {run_id} ends them now)")
    left = list(filter(is_to_end, found))
    if not left:
        say(f"No job to end on {scheduler.place}.")
    if settings.dry_run:
        for job in left:
            say(f"would end: {job} on {scheduler.place}")
        return []

    # A job may turn up late, from a request that was on its way when its run was killed.
    cancelled: dict[str, FoundJob] = {}
    for _ in polls(_PATIENCE_SECONDS, cancel, longest_pause=2):
        if not left:
            break
        scheduler.cancel([job.name for job in left if job.name not in cancelled])
        cancelled |= {job.name: job for job in left}
        left = list(filter(is_to_end, scheduler.find_jobs()))
    for name in cancelled.keys() - {job.name for job in left}:
        say(f"ended: {cancelled[name]} on {scheduler.place}")
    return [
        f"{scheduler.name} has not let go of {job} after {_PATIENCE_SECONDS} s: its node may be down." for job in left
    ]
