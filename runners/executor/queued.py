"""The work of one lease on a cluster: look inside the runtime once, then queue every job at the same time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from dlmatrix.matrix.planning.plan import Allocation, Job
from dlmatrix.matrix.results.result import CheckResult, Status
from dlmatrix.runners.cluster.lease import ClusterLease, JobInputs, OpenNode
from dlmatrix.runners.executor.artifacts import AttemptArtifacts
from dlmatrix.runners.executor.install import Installed
from dlmatrix.runners.executor.job_command import Placement
from dlmatrix.runners.executor.lease_work import LeaseWork
from dlmatrix.runners.executor.node import PreparedHost, examine_host
from dlmatrix.runners.executor.retries import AttemptFunction
from dlmatrix.runners.executor.slots import Grant
from dlmatrix.runners.executor.verdict import failed_process
from dlmatrix.runners.hosts.detached import KILLED_FOR_MEMORY
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import NoVerdict, OutOfMemory


class _Ready(NamedTuple):
    """What the first job has found out, and installed, for one check."""

    first: PreparedHost
    environment: Installed
    folders: Sequence[str]


class ClusterScheduler:
    """Runs one allocation's jobs, each on the nodes that the cluster lends it."""

    def __init__(self, lease: ClusterLease, work: LeaseWork) -> None:
        self._lease = lease
        self._work = work

    def work(self, allocation: Allocation, cancel: CancelToken) -> None:
        """Gives each of the allocation's jobs its result."""
        ready = self._prepare(allocation.jobs, cancel)
        with ThreadPoolExecutor(self._work.settings.most_hosts) as pool:
            for future in as_completed([pool.submit(self._run, *pair, cancel) for pair in ready.items()]):
                if future.exception():
                    cancel.set()
                    future.result()

    def _prepare(self, jobs: Sequence[Job], cancel: CancelToken) -> dict[Job, _Ready]:
        work = self._work
        on_top = work.on_top(jobs, cancel)
        with self._lease.first_node(work.snapshot.files_for(jobs), cancel) as opened:
            machine, install = opened.node.machine, None
            if work.snapshot.additions:
                install = partial(on_top.add, work.snapshot.additions, machine)
            try:
                first = examine_host(jobs, work.log, cancel, machine, opened.runtime, install)
            except Exception:
                # What looks like a fault of the image may be the end of the job.
                opened.node.host.check_alive(cancel)
                raise
            remaining = work.still_to_run(jobs, [first], on_top, partial(_hosts_like, first))
            below = on_top.additions(first).folders
            ready = {
                job: _Ready(first, environments[first], [*below, *environments[first].folders])
                for job, environments in remaining.items()
            }
            self._lease.keep_installed(opened, {folder for one in ready.values() for folder in one.folders}, cancel)
        return ready

    def _run(self, job: Job, ready: _Ready, cancel: CancelToken) -> None:
        work = self._work
        recipe = work.recipe(job, ready.first.runtime)
        try:
            work.job_runner.run_in_turn(job, partial(self._turn, job, ready, cancel), recipe, cancel)
        except NoVerdict as cause:
            work.job_runner.give_up([job], cause)  # the other jobs have nodes of their own

    @contextmanager
    def _turn(self, job: Job, ready: _Ready, cancel: CancelToken) -> Iterator[AttemptFunction]:
        snapshot = self._work.snapshot
        inputs = JobInputs(snapshot.files_for([job]), set(ready.folders), snapshot.secrets_of(job.check))
        with self._lease.nodes_for(job, ready.first.runtime, inputs, cancel) as nodes:
            yield partial(self._attempt, job, ready, nodes, cancel)

    def _attempt(
        self, job: Job, ready: _Ready, nodes: Sequence[OpenNode], cancel: CancelToken, artifacts: AttemptArtifacts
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
        result = self._work.new_attempt(job, artifacts).run(placement, cancel)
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


def _hosts_like(first: PreparedHost, job: Job) -> list[PreparedHost]:
    """What the job's nodes would be, were they like the first one."""
    hardware = replace(first.machine.hardware, chips=job.needs.chips)
    return [replace(first, machine=replace(first.machine, hardware=hardware))] * job.check.hosts
