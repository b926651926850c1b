"""A lease of hosts: it prepares them, then runs its jobs side by side as devices and cores come free."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, as_completed, wait
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field

from dlmatrix.matrix.planning.hardware import Hardware
from dlmatrix.matrix.planning.plan import Allocation, Job
from dlmatrix.matrix.results.result import CheckResult
from dlmatrix.runners.executor.artifacts import AttemptArtifacts
from dlmatrix.runners.executor.attempt import Attempt
from dlmatrix.runners.executor.device_locks import DeviceLocks
from dlmatrix.runners.executor.job_command import Placement
from dlmatrix.runners.executor.jobs import JobExecutor
from dlmatrix.runners.executor.slots import MOST_AT_ONCE, Grant, Queue, Slots
from dlmatrix.runners.hosts.inventory import Machine
from dlmatrix.runners.hosts.workspace import Workspace
from dlmatrix.runners.prepare.host import PreparedHost, examine_host, open_with_files
from dlmatrix.runners.prepare.lease_installer import Environments, LeaseInstaller
from dlmatrix.runners.runtimes.base import Runtime
from dlmatrix.runners.store.lease_log import LeaseLog
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import CannotExist, HostLost, Incompatible, NoVerdict

_LOOK_AGAIN_SECONDS = 0.5  # for a device that another command holds


@dataclass
class HostLease:
    """The machines that serve one allocation. With fewer than a job has hosts, its nodes share the first."""

    allocation: Allocation
    lease_log: LeaseLog
    machines: Sequence[Machine]
    open_runtime: Callable[[Machine, Workspace, CancelToken], Runtime]
    # Leaves the machines up for --keep. It is given, by host name, the lines that run their checks again.
    keep: Callable[[Mapping[str, Sequence[str]]], None]
    temp_folder: str
    is_held: bool = False  # the machines go on to serve later leases
    _runtimes: dict[Workspace, Runtime] = field(default_factory=dict, init=False)
    _to_keep: dict[str, list[str]] = field(default_factory=dict, init=False)  # what `keep` is given

    def work(self, executor: JobExecutor, cancel: CancelToken) -> None:
        """Gives each of the allocation's jobs its result, and leaves the hosts as it found them."""
        allocation, machines = self.allocation, self.machines
        copies = allocation.count // len(machines)
        hardware = _least([machine.hardware for machine in machines])
        jobs = []
        for job in allocation.jobs:
            if lack := hardware.cannot_run(job.needs.times(copies)):
                advice = executor.context.hardware_advice(allocation)
                executor.give_up([job], f"{machines[0].host.name} {lack}. {advice}")
            else:
                jobs.append(job)
        if not jobs:
            return
        with ExitStack() as stack:
            workspaces = [Workspace(machine.host, self.temp_folder) for machine in machines]
            for machine, workspace in zip(machines, workspaces, strict=True):
                stack.callback(self._clear, machine, workspace)
            installer = executor.installer(jobs, self.lease_log, cancel)
            if hosts := self._prepare(executor, workspaces, jobs, installer, cancel):
                ready = executor.still_to_run(jobs, hosts, installer, lambda job: _nodes_of(job, hosts))
                with closing(DeviceLocks(machines)) as locks:
                    self._schedule(executor, ready, hosts, Slots(hardware, list(ready), copies, locks), cancel)
        if self._to_keep:
            self.keep(self._to_keep)

    def _prepare(
        self,
        executor: JobExecutor,
        workspaces: Sequence[Workspace],
        jobs: Sequence[Job],
        installer: LeaseInstaller,
        cancel: CancelToken,
    ) -> list[PreparedHost]:
        """Makes every machine ready, all at once. Gives none if that failed and the machines are to be kept."""

        def open_runtime(machine: Machine, workspace: Workspace) -> Runtime:
            self._runtimes[workspace] = self.open_runtime(machine, workspace, cancel)
            return self._runtimes[workspace]

        def prepare(machine: Machine, workspace: Workspace) -> PreparedHost:
            files = executor.snapshot.files_for(jobs)
            runtime = open_with_files(jobs[0].image, files, open_runtime, machine, workspace, cancel)
            return examine_host(jobs, self.lease_log, cancel, machine, runtime, installer.install_with_packages)

        try:
            with ThreadPoolExecutor(len(workspaces)) as pool:
                futures = [pool.submit(prepare, *pair) for pair in zip(self.machines, workspaces, strict=True)]
                for future in as_completed(futures):
                    _raise_if_failed(future, cancel)
        except (NoVerdict, Incompatible, CannotExist) as cause:
            if isinstance(cause, HostLost) or executor.context.settings.keep == "never":
                raise
            # A host on which the image will not even start is well worth a look.
            self._to_keep = {machine.host.name: [] for machine in self.machines}
            executor.give_up(jobs, cause)
            return []
        return [future.result() for future in futures]

    def _schedule(
        self,
        executor: JobExecutor,
        jobs: Mapping[Job, Environments],
        hosts: Sequence[PreparedHost],
        slots: Slots,
        cancel: CancelToken,
    ) -> None:
        """Starts each job as soon as there is room for it, in the plan's order."""
        queue = Queue(list(jobs))
        running: dict[Future[None], Grant] = {}
        said_so = False
        with ThreadPoolExecutor(MOST_AT_ONCE) as pool:
            while queue or running:
                for job, grant in queue.take_what_fits(slots):
                    placement = Placement(_nodes_of(job, hosts), jobs[job], grant)
                    running[pool.submit(self._run, executor, job, placement, cancel)] = grant
                if not running:
                    if not said_so:
                        self.lease_log.say("waiting for devices that another dlmatrix command is using")
                    said_so = True
                    cancel.sleep(_LOOK_AGAIN_SECONDS)
                    continue
                for future in wait(running, _LOOK_AGAIN_SECONDS, FIRST_COMPLETED).done:
                    slots.give_back(running.pop(future))
                    _raise_if_failed(future, cancel)

    def _run(self, executor: JobExecutor, job: Job, placement: Placement, cancel: CancelToken) -> None:
        attempts: list[Attempt] = []

        def attempt(artifacts: AttemptArtifacts) -> CheckResult:
            attempts.append(executor.new_attempt(job, artifacts))
            return attempts[-1].run(placement, cancel)

        result = executor.run(job, placement.hosts[0].runtime, attempt, cancel)
        keep = executor.context.settings.keep
        if keep == "always" or (keep == "failed" and result.status.is_red):
            for node in attempts[-1].nodes:
                line = node.host.runtime.reproduction(node.process, node.command)
                self._to_keep.setdefault(node.host.machine.host.name, []).append(f"{line}  # {job.name}")

    def _clear(self, machine: Machine, workspace: Workspace) -> None:
        if machine.dedicated and not self.is_held:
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
