"""The work of one lease: prepare its hosts, then run its jobs side by side as devices and cores come free."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, as_completed, wait
from contextlib import ExitStack, closing, suppress
from functools import partial

from dlmatrix.matrix.planning.hardware import Hardware
from dlmatrix.matrix.planning.plan import Allocation, Job
from dlmatrix.matrix.results.result import CheckResult
from dlmatrix.runners.executor.artifacts import AttemptArtifacts
from dlmatrix.runners.executor.attempt import Attempt
from dlmatrix.runners.executor.device_locks import DeviceLocks
from dlmatrix.runners.executor.job_command import Placement
from dlmatrix.runners.executor.lease_work import LeaseWork
from dlmatrix.runners.executor.node import PreparedHost, prepare_host
from dlmatrix.runners.executor.on_top import Environments, OnTop
from dlmatrix.runners.executor.runner import Lease
from dlmatrix.runners.executor.slots import MOST_AT_ONCE, Grant, Queue, Slots
from dlmatrix.runners.hosts.inventory import Machine
from dlmatrix.runners.hosts.workspace import Workspace
from dlmatrix.runners.runtimes.base import Runtime
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import CannotExist, HostLost, Incompatible, NoVerdict

_LOOK_AGAIN_SECONDS = 0.5  # for a device that another command holds


class HostScheduler:
    """Runs one allocation's jobs on the machines of one lease."""

    def __init__(self, lease: Lease, work: LeaseWork) -> None:
        self._lease = lease
        self._work = work
        self._lease_log = work.log
        self._job_runner = work.job_runner
        self._settings = work.settings
        self._runtimes: dict[Workspace, Runtime] = {}
        self._to_keep: dict[str, list[str]] = {}  # by host name, the lines that run its checks again

    def work(self, allocation: Allocation, hardware_advice: Callable[[Allocation], str], cancel: CancelToken) -> None:
        """Gives each of the allocation's jobs its result, and leaves the hosts as it found them."""
        machines = self._lease.machines
        copies = allocation.count // len(machines)
        hardware = _least([machine.hardware for machine in machines])
        jobs = []
        for job in allocation.jobs:
            if lack := hardware.cannot_run(job.needs.times(copies)):
                self._job_runner.give_up([job], f"{machines[0].host.name} {lack}. {hardware_advice(allocation)}")
            else:
                jobs.append(job)
        if not jobs:
            return
        with ExitStack() as stack:
            workspaces = [Workspace(machine.host, self._lease.temp_folder) for machine in machines]
            for machine, workspace in zip(machines, workspaces, strict=True):
                stack.callback(self._clear, machine, workspace)
            on_top = self._work.on_top(jobs, cancel)
            if hosts := self._prepare(workspaces, jobs, on_top, cancel):
                ready = self._work.still_to_run(jobs, hosts, on_top, lambda job: _nodes_of(job, hosts))
                with closing(DeviceLocks(machines)) as locks:
                    self._schedule(ready, hosts, Slots(hardware, list(ready), copies, locks), cancel)
        if self._to_keep:
            self._lease.keep(self._to_keep)

    def _prepare(
        self, workspaces: Sequence[Workspace], jobs: Sequence[Job], on_top: OnTop, cancel: CancelToken
    ) -> list[PreparedHost]:
        """Makes every machine ready, all at once. Gives none if that failed and the machines are to be kept."""

        def open_runtime(machine: Machine, workspace: Workspace) -> Runtime:
            self._runtimes[workspace] = self._lease.open_runtime(machine, workspace, cancel)
            return self._runtimes[workspace]

        def prepare(machine: Machine, workspace: Workspace) -> PreparedHost:
            snapshot, install = self._work.snapshot, None
            if snapshot.additions:
                install = partial(on_top.add, snapshot.additions, machine)
            return prepare_host(jobs, snapshot, open_runtime, self._lease_log, cancel, machine, workspace, install)

        try:
            with ThreadPoolExecutor(len(workspaces)) as pool:
                futures = [pool.submit(prepare, *pair) for pair in zip(self._lease.machines, workspaces, strict=True)]
                for future in as_completed(futures):
                    _raise_if_failed(future, cancel)
        except (NoVerdict, Incompatible, CannotExist) as cause:
            if isinstance(cause, HostLost) or self._settings.keep == "never":
                raise
            # A host on which the image will not even start is well worth a look.
            self._to_keep = {machine.host.name: [] for machine in self._lease.machines}
            self._job_runner.give_up(jobs, cause)
            return []
        return [future.result() for future in futures]

    def _schedule(
        self, jobs: Mapping[Job, Environments], hosts: Sequence[PreparedHost], slots: Slots, cancel: CancelToken
    ) -> None:
        """Starts each job as soon as there is room for it, in the plan's order."""
        queue = Queue(list(jobs))
        running: dict[Future[None], Grant] = {}
        said_so = False
        with ThreadPoolExecutor(MOST_AT_ONCE) as pool:
            while queue or running:
                for job, grant in queue.take_what_fits(slots):
                    placement = Placement(_nodes_of(job, hosts), jobs[job], grant)
                    running[pool.submit(self._run, job, placement, cancel)] = grant
                if not running:
                    if not said_so:
                        self._lease_log.say("waiting for devices that another dlmatrix command is using")
                    said_so = True
                    cancel.sleep(_LOOK_AGAIN_SECONDS)
                    continue
                for future in wait(running, _LOOK_AGAIN_SECONDS, FIRST_COMPLETED).done:
                    slots.give_back(running.pop(future))
                    _raise_if_failed(future, cancel)

    def _run(self, job: Job, placement: Placement, cancel: CancelToken) -> None:
        attempts: list[Attempt] = []

        def attempt(artifacts: AttemptArtifacts) -> CheckResult:
            attempts.append(self._work.new_attempt(job, artifacts))
            return attempts[-1].run(placement, cancel)

        recipe = self._work.recipe(job, placement.hosts[0].runtime)
        result = self._job_runner.run(job, attempt, recipe, cancel)
        keep = self._settings.keep
        if keep == "always" or (keep == "failed" and result.status.is_red):
            for node in attempts[-1].nodes:
                line = node.host.runtime.reproduction(node.process, node.command)
                self._to_keep.setdefault(node.host.machine.host.name, []).append(f"{line}  # {job.name}")

    def _clear(self, machine: Machine, workspace: Workspace) -> None:
        if machine.dedicated and not self._lease.is_held:
            return  # it all goes with the machine, and every second here is billed
        with suppress(HostLost):
            if runtime := self._runtimes.get(workspace):
                runtime.close(keep_files=bool(self._to_keep))
            else:
                workspace.remove()


def _nodes_of(job: Job, hosts: Sequence[PreparedHost]) -> list[PreparedHost]:
    """A host for each of the job's nodes: the same one again where they share it."""
    return list(hosts) * (job.check.hosts // len(hosts))


def _raise_if_failed(future: Future[None] | Future[PreparedHost], cancel: CancelToken) -> None:
    if future.exception():
        cancel.set()
        future.result()


def _least(machines: Sequence[Hardware]) -> Hardware:
    """The poorest machine. A job's nodes are alike, so that sets what each may have."""
    return min(machines, key=lambda hardware: (hardware.chips, hardware.memory_gib, hardware.cores))
