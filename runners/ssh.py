"""Running cells on the user's own servers."""

from __future__ import annotations

import shlex
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial

from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.planning.plan import Allocation, Plan
from dlmatrix.matrix.results.result import HostResult
from dlmatrix.runners.config.context import Context
from dlmatrix.runners.executor.host_lease import HostLease
from dlmatrix.runners.executor.runner import DoctorCheck, Runner
from dlmatrix.runners.hosts.inventory import TEMP_FOLDER, Machine, common_temp_folder
from dlmatrix.runners.hosts.openssh import OpenSshHost
from dlmatrix.runners.hosts.workspace import Workspace
from dlmatrix.runners.images.engine import Engine, NoEngine
from dlmatrix.runners.images.names import required_uri
from dlmatrix.runners.runtimes.base import Runtime
from dlmatrix.runners.runtimes.cleanup import clean_host
from dlmatrix.runners.runtimes.pull import pulled_container
from dlmatrix.runners.runtimes.wheels import built_wheels
from dlmatrix.runners.store.lease_log import LeaseLog
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import NoVerdict


class SshRunner(Runner):
    """Lends each allocation the servers that suit it best, one allocation to a server at a time."""

    name = "ssh"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._turns = threading.Condition()
        self._surveyed: list[Machine] = []
        self._busy: set[str] = set()

    @property
    def at_once(self) -> int:
        return min(len(self._settings.host), self._settings.most_hosts)

    @contextmanager
    def lease(self, allocation: Allocation, lease_log: LeaseLog) -> Iterator[HostLease]:
        image = allocation.image
        uri = None if self.builds_wheels(image) else required_uri(image, self._settings)
        with self._reserved(allocation, lease_log) as surveyed, ExitStack() as connections:
            servers = [connections.enter_context(self._connected(machine.host.name)) for machine in surveyed]
            for machine in surveyed:
                lease_log.host(HostResult(machine.host.name, str(machine.hardware)))
            machines = [replace(machine, host=server) for machine, server in zip(surveyed, servers, strict=True)]

            def keep(lines: Mapping[str, Sequence[str]]) -> None:
                for server in servers:
                    steps = "\n  ".join([shlex.join(server.login), *lines.get(server.name, [])])
                    lease_log.say(f"kept the files of these checks. To run one again:\n  {steps}")

            yield HostLease(
                allocation,
                lease_log,
                machines,
                partial(self._runtime, image, uri, lease_log),
                keep,
                common_temp_folder(machines),
            )

    def clean_up(self) -> list[str]:
        problems = []
        for address in self._settings.host:
            try:
                with self._connected(address) as server:
                    engine = None
                    with suppress(NoEngine):  # a server that runs only wheels needs none
                        engine = Engine.on(server, self._context.cancel)
                    problems += clean_host(server, engine, TEMP_FOLDER, self._settings, self._context.progress.say)
            except NoVerdict as problem:
                problems.append(str(problem))
        return problems

    def doctor_checks(self, plan: Plan, every_cell: bool) -> list[DoctorCheck]:
        needs_engine = not all(self.builds_wheels(allocation.image) for allocation in plan.allocations)

        def examine(address: str) -> str:
            with self._connected(address) as server:
                hardware = Machine.discover(server, self._context.cancel).hardware
                if not needs_engine:
                    return f"{hardware}; these cells run on wheels, and need no Docker"
                return f"{hardware}, with {Engine.on(server, self._context.cancel).program}"

        return [DoctorCheck(address, partial(examine, address)) for address in self._settings.host]

    def _runtime(
        self,
        image: Image,
        uri: str | None,
        lease_log: LeaseLog,
        machine: Machine,
        workspace: Workspace,
        cancel: CancelToken,
    ) -> Runtime:
        workspace.label(self._context.command.run_id, cancel)
        if uri is None:
            return built_wheels(image, self._uv_settings, lease_log, machine, workspace, cancel)
        with lease_log.phase("pull", f"pulling {uri} on {machine.host.name}"):
            return pulled_container(machine, workspace, uri, self._resolver, self._context.command.run_id, cancel)

    @contextmanager
    def _reserved(self, allocation: Allocation, lease_log: LeaseLog) -> Iterator[Sequence[Machine]]:
        with self._turns:
            self._surveyed = self._surveyed or self._survey(lease_log)
            suitable = _best_suited(self._surveyed, allocation)
            count = allocation.count if len(suitable) >= allocation.count else 1
            while len(self._free(suitable)) < count:
                self._turns.wait(0.2)
                self._context.cancel.check()
            taken = self._free(suitable)[:count]
            names = {machine.host.name for machine in taken}
            self._busy |= names
        try:
            yield taken
        finally:
            with self._turns:
                self._busy -= names
                self._turns.notify_all()

    def _free(self, machines: Sequence[Machine]) -> list[Machine]:
        return [machine for machine in machines if machine.host.name not in self._busy]

    def _survey(self, lease_log: LeaseLog) -> list[Machine]:
        """The servers that answer. One that is down is named, and costs the run nothing while others serve."""

        def look(address: str) -> Machine | NoVerdict:
            try:
                with self._connected(address) as server:
                    return Machine.discover(server, self._context.cancel)
            except NoVerdict as problem:
                return problem

        with (
            lease_log.phase("connect", f"connecting to {', '.join(self._settings.host)}"),
            ThreadPoolExecutor() as pool,
        ):
            answers = list(pool.map(look, self._settings.host))
        machines = [answer for answer in answers if isinstance(answer, Machine)]
        problems = " ".join(str(answer) for answer in answers if isinstance(answer, NoVerdict))
        if not machines:
            raise NoVerdict(problems)
        if problems:
            lease_log.say(problems)
        return machines

    @contextmanager
    def _connected(self, address: str) -> Iterator[OpenSshHost]:
        with closing(OpenSshHost(address, self._settings.ssh_config)) as server:
            server.connect(self._context.cancel)
            yield server


def _best_suited(machines: Sequence[Machine], allocation: Allocation) -> list[Machine]:
    """Those that can run the most of the jobs, with the fewest accelerators to waste first."""

    def runnable(machine: Machine) -> int:
        return sum(not machine.hardware.cannot_run(job.needs) for job in allocation.jobs)

    most = max(map(runnable, machines))
    best = [machine for machine in machines if runnable(machine) == most]
    return sorted(best, key=lambda machine: machine.hardware.chips)
