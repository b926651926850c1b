"""An allocation's share of a cluster: a first job that looks inside the image, and then a job for each attempt."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.planning.cost import INSTALL_SECONDS, most_seconds
from dlmatrix.matrix.planning.plan import Allocation, Job
from dlmatrix.matrix.planning.request import first_request, request_for
from dlmatrix.matrix.results.result import CheckResult, HostResult, Status
from dlmatrix.runners.cluster.job import INSTALL_SCRATCH_GIB, SCRATCH_GIB, JobDescription
from dlmatrix.runners.cluster.names import job_name
from dlmatrix.runners.cluster.node import READY_SECONDS, ReadyNode, wait_until_ready
from dlmatrix.runners.cluster.node_host import NodeHost
from dlmatrix.runners.cluster.queue import JobQueue
from dlmatrix.runners.config.settings import Settings
from dlmatrix.runners.executor.artifacts import AttemptArtifacts
from dlmatrix.runners.executor.job_command import Placement
from dlmatrix.runners.executor.jobs import AttemptFunction, JobExecutor
from dlmatrix.runners.executor.slots import Grant
from dlmatrix.runners.hosts.detached import KILLED_FOR_MEMORY
from dlmatrix.runners.hosts.workspace import Files
from dlmatrix.runners.prepare.host import PreparedHost, examine_host
from dlmatrix.runners.prepare.installer import Installed
from dlmatrix.runners.prepare.probe import Contents, look_inside
from dlmatrix.runners.runtimes.base import Runtime
from dlmatrix.runners.snapshot import built_in_files
from dlmatrix.runners.store.lease_log import LeaseLog
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import NoVerdict, OutOfMemory
from dlmatrix.runners.support.files import FileStore
from dlmatrix.runners.verdict.judge import failed_process

_TRANSFER_SECONDS = 300  # to send a job its files, and to fetch its output


def describe_first(name: str, jobs: Sequence[Job], settings: Settings) -> JobDescription:
    """The job that looks inside the image of these jobs, and installs what they need on top of it."""
    companions = {frozenset(job.check.companions) for job in jobs if job.check.companions}
    seconds = _TRANSFER_SECONDS + (1 + len(companions)) * INSTALL_SECONDS
    request = first_request(jobs, settings.extra_memory)
    scratch_gib = INSTALL_SCRATCH_GIB if companions or settings.has_with_packages else SCRATCH_GIB
    return JobDescription(name, f"looking inside {jobs[0].image}", request, seconds, scratch_gib=scratch_gib)


def describe_check(name: str, job: Job, settings: Settings) -> JobDescription:
    """The job for one attempt at a check."""
    seconds = most_seconds(job.check) + _TRANSFER_SECONDS
    return JobDescription(name, job.name, request_for(job, settings.extra_memory), seconds)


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


class _Ready(NamedTuple):
    """What the first job has found out, and installed, for one check."""

    first: PreparedHost
    environment: Installed
    folders: Sequence[str]


class ClusterLease(ABC):
    """Submits an allocation's jobs, and runs each on the nodes that the cluster lends it."""

    def __init__(self, terms: LeaseTerms) -> None:
        self.submitted: list[str] = []
        self._terms = terms
        self._queue = terms.queue
        self._settings = terms.settings
        self._log = terms.log
        self._numbers = itertools.count(1)
        self._named_nodes: set[str] = set()

    def work(self, executor: JobExecutor, cancel: CancelToken) -> None:
        """Looks inside the runtime once, and then queues all of the allocation's jobs at the same time."""
        ready = self._prepare(executor, cancel)
        with ThreadPoolExecutor(self._settings.most_hosts) as pool:
            for future in as_completed([pool.submit(self._run, executor, *pair, cancel) for pair in ready.items()]):
                if future.exception():
                    cancel.set()
                    future.result()

    def contents(self, images: Sequence[Image], cancel: CancelToken) -> Contents:
        """Looks for these images' frameworks in the runtime, and runs no check."""
        with FileStore() as store, self.first_node(built_in_files(store), cancel) as opened:
            opened.runtime.prepare("cpu", (), cancel)
            return look_inside(opened.runtime, images, cancel)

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

    def _prepare(self, executor: JobExecutor, cancel: CancelToken) -> dict[Job, _Ready]:
        jobs = self._terms.allocation.jobs
        installer = executor.installer(jobs, self._log, cancel)
        with self.first_node(executor.snapshot.files_for(jobs), cancel) as opened:
            machine, install = opened.node.machine, installer.install_with_packages
            try:
                first = examine_host(jobs, self._log, cancel, machine, opened.runtime, install)
            except Exception:
                # What looks like a fault of the image may be the end of the job.
                opened.node.host.check_alive(cancel)
                raise
            remaining = executor.still_to_run(jobs, [first], installer, partial(_hosts_like, first))
            below = installer.with_packages_on(first).folders
            ready = {
                job: _Ready(first, environments[first], [*below, *environments[first].folders])
                for job, environments in remaining.items()
            }
            self.keep_installed(opened, {folder for one in ready.values() for folder in one.folders}, cancel)
        return ready

    def _run(self, executor: JobExecutor, job: Job, ready: _Ready, cancel: CancelToken) -> None:
        turn = partial(self._next_attempt, executor, job, ready, cancel)
        try:
            executor.run_in_turn(job, ready.first.runtime, turn, cancel)
        except NoVerdict as cause:
            executor.give_up([job], cause)  # the other jobs have nodes of their own

    @contextmanager
    def _next_attempt(
        self, executor: JobExecutor, job: Job, ready: _Ready, cancel: CancelToken
    ) -> Iterator[AttemptFunction]:
        snapshot = executor.snapshot
        inputs = JobInputs(snapshot.files_for([job]), set(ready.folders), snapshot.secrets_of(job.check))
        with self.nodes_for(job, ready.first.runtime, inputs, cancel) as nodes:
            yield partial(self._attempt, executor, job, ready, nodes, cancel)

    def _attempt(
        self,
        executor: JobExecutor,
        job: Job,
        ready: _Ready,
        nodes: Sequence[OpenNode],
        cancel: CancelToken,
        artifacts: AttemptArtifacts,
    ) -> CheckResult:
        first = ready.first
        hosts = [
            PreparedHost(node.machine, runtime, replace(first.probed, driver=node.driver), first.processor)
            for node, runtime in nodes
        ]
        hardware = hosts[0].machine.hardware
        threads = max(1, hardware.cores // job.needs.ranks)
        grant = Grant(tuple(range(job.needs.chips)), (), threads, hardware.memory_gib)
        if len({host.machine.host.name for host in hosts}) < len(hosts):
            artifacts.output.warnings.append(
                "The scheduler put several of its hosts on one machine, so the network between them was not tested."
            )
        placement = Placement(hosts, dict.fromkeys(hosts, ready.environment), grant)
        result = executor.new_attempt(job, artifacts).run(placement, cancel)
        if result.status in (Status.PASSED, Status.XPASSED):
            return result
        try:
            # A check whose job is being ended dies of that, which is no verdict.
            nodes[0].node.host.check_alive(cancel)
        except OutOfMemory:
            if result.status is Status.FAILED:  # perhaps on another node, of losing its peer
                verdict = failed_process(KILLED_FOR_MEMORY, artifacts.logs[0], job.check.timeout)
                result = replace(result, reason=verdict.reason, failure=verdict.failure)
        if result.failure and result.failure.kind == "memory":
            advice = (
                f"Its job had {hardware.memory_gib:g} GiB. For more, raise the check's memory_gib or --extra-memory."
            )
            return replace(result, warnings=(*result.warnings, advice))
        return result

    def _describe_first(self) -> JobDescription:
        return describe_first(self._new_name(), self._terms.allocation.jobs, self._settings)

    def _describe_check(self, job: Job) -> JobDescription:
        return describe_check(self._new_name(), job, self._settings)

    def _new_name(self) -> str:
        return job_name(self._terms.run_id, self._terms.id, next(self._numbers))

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


def _hosts_like(first: PreparedHost, job: Job) -> list[PreparedHost]:
    """What the job's nodes would be, were they like the first one."""
    hardware = replace(first.machine.hardware, chips=job.needs.chips)
    return [replace(first, machine=replace(first.machine, hardware=hardware))] * job.check.hosts
