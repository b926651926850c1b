"""Reading a job's state from squeue, which needs no accounting database."""

from __future__ import annotations

import math
import re
from datetime import timedelta
from typing import NamedTuple

from dlmatrix.runners.cluster.job import JobState, Stage
from dlmatrix.runners.cluster.names import origin_of

# The comment comes last, as it may hold anything.
SQUEUE_FORMAT = "%i|%j|%T|%N|%r|%k"
_FINISHED = (
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED"),
    *("REVOKED", "TIMEOUT"),
)
_RUNNING = ("RUNNING", "SUSPENDED", "STOPPED", "RESIZING", "SIGNALING")
_BOOT_SECONDS = 3600  # a cloud's node is started for the job
_HOPELESS_SECONDS = 10
# No other job's end would lift these. InvalidAccount is not among them: sbatch refuses a wrong account itself, and
# Slurm 23.11 without a database gives that reason to healthy jobs, until its backfill scheduler starts them.
_HOPELESS = re.compile(
    r"Partition(TimeLimit|NodeLimit|Config|Inactive)|BadConstraints|InvalidQOS|(Account|QOS)NotAllowed"
    r"|DependencyNeverSatisfied|\w*Max\w*Per(Job|Node)\w*|QOSMin\w*|MaxMemPerLimit|launch.failed.*"
)
_MEANINGS = {
    "Resources": "it is next, when nodes come free",
    "Priority": "other jobs are ahead of it",
    "InvalidAccount": "without an accounting database this passes by itself; with one, check --account",
    "PartitionDown": "its partition is down",
    "PartitionTimeLimit": "it asks for more time than its partition allows",
    "PartitionNodeLimit": "it asks for more nodes than its partition has or allows",
    "PartitionConfig": "it asks for more than its partition has or allows",
}
ADVICE = "Check what `plan` says it asks for, --partition, --account, --gpu-type and --sbatch-args."


class QueuedJob(NamedTuple):
    """One line of squeue's."""

    id: str
    name: str
    state: str
    node_list: str  # as in n[1-2]
    reason: str
    comment: str

    @property
    def has_finished(self) -> bool:
        return self.state in _FINISHED


def read_queue(output: str) -> list[QueuedJob]:
    """dlmatrix's jobs among the user's."""
    rows = [line.split("|", 5) for line in output.splitlines()]
    return [QueuedJob(*row) for row in rows if len(row) == 6 and origin_of(row[1])]


def seconds_in(limit: str) -> float:
    """A time limit as sinfo prints it, as in 1-12:00:00, 30:00 or infinite."""
    if not (match := re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", limit)):
        return math.inf
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds).total_seconds()


def state_of(job: QueuedJob) -> JobState:
    """A running job's state still lacks its nodes."""
    reason = "" if job.reason in ("None", "") else job.reason
    if job.has_finished or job.state in ("COMPLETING", "STAGE_OUT"):
        stage = Stage.GONE if job.has_finished else Stage.ENDED
        words = f"{job.state} ({reason})." if reason else f"{job.state}."
        return JobState(stage, words, out_of_memory=job.state == "OUT_OF_MEMORY")
    if job.state in _RUNNING and job.reason != "Prolog":
        return JobState(Stage.RUNNING)
    if job.state in ("CONFIGURING", *_RUNNING):
        return JobState(Stage.STARTING, "Its nodes are being made ready.", _BOOT_SECONDS)
    words = f"{reason} ({_MEANINGS[reason]})" if reason in _MEANINGS else reason
    if _HOPELESS.fullmatch(reason):
        return JobState(Stage.QUEUED, f"{words}. {ADVICE}", _HOPELESS_SECONDS)
    return JobState(Stage.QUEUED, words)
