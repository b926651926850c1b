"""What the queue needs of Kubernetes or Slurm."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dlmatrix.runners.cluster.job import JobDescription, JobState, Node
from dlmatrix.runners.hosts.base import Host
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import NoVerdict


class Unreachable(NoVerdict):
    """The scheduler did not answer. What it was asked may have been done all the same."""


class QueueFull(NoVerdict):
    """The scheduler takes no more of this user's jobs until some have ended."""


class FoundJob(NamedTuple):
    """A job that some run has on the cluster."""

    name: str
    run_id: str
    has_finished: bool = False

    def __str__(self) -> str:
        return f"job {self.name} of run {self.run_id}"


class Scheduler(ABC):
    """A cluster's scheduler, with the jobs of one run. Each method may raise Unreachable, or another NoVerdict."""

    name: str  # as in "Slurm"
    place: str  # as in "namespace checks of lab"
    hardware_advice: str  # for when a node lacks what was asked for
    poll_seconds = 1
    gateway: Host  # where its command-line programs run

    @abstractmethod
    def submit(self, job: JobDescription, cancel: CancelToken) -> None:
        """Queues the job, whose main process is `node.sh` on each node. It is safe to repeat.

        `cancel` only keeps a request from being sent: one that was cut short could still make a job behind our back.
        """

    @abstractmethod
    def poll(self, jobs: Sequence[JobDescription]) -> dict[str, JobState]:
        """Each job's state by its name, at the cost of about one request however many there are."""

    @abstractmethod
    def cancel(self, names: Sequence[str]) -> None:
        """Asks for the end of these jobs. It is no error if one is gone already, or never was."""

    @abstractmethod
    def renew(self, nodes: Mapping[str, Sequence[Node]]) -> None:
        """Tells `node.sh` on the nodes of these jobs that they are still wanted."""

    @abstractmethod
    def script_on(self, job: str, node: Node, script: str, *, terminal: bool = False) -> str:
        """A script for the gateway that runs `script` on the node, as part of the job."""

    @abstractmethod
    def node_folder(self, job: str) -> str:
        """A word for a node's shell, that names the job's own folder there."""

    @abstractmethod
    def explain_end(self, job: str, state: JobState) -> JobState:
        """Adds what is worth a request of its own, about a job that ended before we were done with it."""

    @abstractmethod
    def find_jobs(self) -> list[FoundJob]:
        """The jobs of every run, ours or not, for as long as the cluster holds anything for them."""

    def close(self) -> None:
        self.gateway.close()
