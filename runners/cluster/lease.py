"""An allocation's share of a cluster: a first job that looks inside the image, and then a job for each attempt."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from dlmatrix.matrix.planning.cost import INSTALL_SECONDS, most_seconds
from dlmatrix.matrix.planning.plan import Allocation, Job
from dlmatrix.matrix.planning.request import Request, first_request, request_for
from dlmatrix.matrix.results.result import HostResult
from dlmatrix.runners.cluster.job import JobDescription
from dlmatrix.runners.cluster.names import job_name
from dlmatrix.runners.cluster.node import READY_SECONDS, ReadyNode, wait_until_ready
from dlmatrix.runners.cluster.node_host import NodeHost
from dlmatrix.runners.cluster.queue import JobQueue
from dlmatrix.runners.config.settings import Settings
from dlmatrix.runners.hosts.workspace import Files
from dlmatrix.runners.runtimes.base import Runtime
from dlmatrix.runners.store.lease_log import LeaseLog
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import NoVerdict

_TRANSFER_SECONDS = 300  # to send a job its files, and to fetch its output


def check_seconds(job: Job) -> int:
    """The time that a check's job asks for."""
    return most_seconds(job.check) + _TRANSFER_SECONDS


class OpenNode(NamedTuple):
    """A node, and the runtime on it."""

    node: ReadyNode
    runtime: Runtime


class JobInputs(NamedTuple):
    """All that a check needs on its nodes, besides the runtime."""

    files: Files
    installed: Collection[str]  # folders that the first job has made, as the runtime sees them
    secrets: Mapping[str, str]


@dataclass(frozen=True)
class LeaseTerms:
    """What every lease is made from."""

    id: str
    run_id: str
    allocation: Allocation
    queue: JobQueue
    settings: Settings
    log: LeaseLog


class ClusterLease(ABC):
    """Submits an allocation's jobs, and makes their nodes ready."""

    def __init__(self, terms: LeaseTerms) -> None:
        self.submitted: list[str] = []
        self._terms = terms
        self._queue = terms.queue
        self._settings = terms.settings
        self._log = terms.log
        self._numbers = itertools.count(1)
        self._named_nodes: set[str] = set()

    @abstractmethod
    def first_node(self, files: Files, cancel: CancelToken) -> AbstractContextManager[OpenNode]:
        """A node with these files, on which to probe the runtime and to install on top of it."""

    @abstractmethod
    def keep_installed(self, first: OpenNode, folders: Collection[str], cancel: CancelToken) -> None:
        """Sees to it that later jobs can have these folders of the first one."""

    @abstractmethod
    def nodes_for(
        self, job: Job, runtime: Runtime, inputs: JobInputs, cancel: CancelToken
    ) -> AbstractContextManager[Sequence[OpenNode]]:
        """The nodes for one attempt at a check, each with the first node's `runtime`."""

    @abstractmethod
    def close(self) -> None:
        """Removes what the lease has besides its jobs, once those are gone."""

    def _describe_first(self) -> JobDescription:
        jobs = self._terms.allocation.jobs
        installs = 1 + len({frozenset(job.check.companions) for job in jobs if job.check.companions})
        request = first_request(jobs, self._settings.extra_memory)
        return self._describe(
            f"looking inside {jobs[0].image}", request, _TRANSFER_SECONDS + installs * INSTALL_SECONDS
        )

    def _describe_check(self, job: Job) -> JobDescription:
        return self._describe(job.name, request_for(job, self._settings.extra_memory), check_seconds(job))

    def _describe(self, title: str, request: Request, seconds: int) -> JobDescription:
        name = job_name(self._terms.run_id, self._terms.id, next(self._numbers))
        return JobDescription(name, title, request, seconds)

    @contextmanager
    def _running(self, job: JobDescription, cancel: CancelToken) -> Iterator[list[NodeHost]]:
        self.submitted.append(job.name)
        with self._queue.running(job, cancel) as state:
            yield [NodeHost(self._queue, job.name, node) for node in state.nodes]

    def _ready(
        self, host: NodeHost, job: JobDescription, cancel: CancelToken, seconds: int = READY_SECONDS
    ) -> ReadyNode:
        node = wait_until_ready(host, self._queue.scheduler.node_folder(job.name), job.request, seconds, cancel)
        hardware = node.machine.hardware
        if host.name not in self._named_nodes:
            self._named_nodes.add(host.name)
            self._log.host(HostResult(host.name, str(hardware)))
        if lack := hardware.cannot_run(job.request.needs):
            scheduler = self._queue.scheduler
            raise NoVerdict(f"What {scheduler.name} gave the job on {host.name} {lack}. {scheduler.hardware_advice}")
        return node
