"""One try at one job: a process on each of its hosts, and one verdict from them all."""

from __future__ import annotations

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from dlmatrix.matrix.planning.cost import most_seconds, setup_seconds
from dlmatrix.matrix.planning.plan import Job
from dlmatrix.matrix.results.result import CheckResult, RanOn, Status
from dlmatrix.runners.config.settings import RunSettings
from dlmatrix.runners.executor.artifacts import AttemptArtifacts
from dlmatrix.runners.executor.credentials import search_for_credentials
from dlmatrix.runners.executor.job_command import Placement, declaration_warnings, job_commands
from dlmatrix.runners.executor.script_mode.emulator import emulator_commands
from dlmatrix.runners.executor.server import CheckServer
from dlmatrix.runners.executor.slots import ports_in_use, reserved_ports
from dlmatrix.runners.hosts.detached import DetachedProcess, Exit
from dlmatrix.runners.prepare.host import PreparedHost
from dlmatrix.runners.runtimes.base import Command
from dlmatrix.runners.snapshot import Snapshot
from dlmatrix.runners.support import logfile
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import Cancelled, HostLost
from dlmatrix.runners.support.progress import Progress
from dlmatrix.runners.verdict.judge import Verdict, judge


@dataclass(frozen=True)
class _HostProcess:
    """One of a job's hosts, and what runs there."""

    host: PreparedHost
    process: DetachedProcess
    command: Command
    log: Path


class Attempt:
    """Runs a job once on hosts of ours."""

    def __init__(
        self, job: Job, snapshot: Snapshot, settings: RunSettings, artifacts: AttemptArtifacts, progress: Progress
    ) -> None:
        self._job = job
        self._snapshot = snapshot
        self._settings = settings
        self._artifacts = artifacts
        self._progress = progress
        self.nodes: list[_HostProcess] = []

    def run(self, placement: Placement, cancel: CancelToken) -> CheckResult:
        """Runs the job there, and judges it."""
        hosts = placement.hosts
        if self._job.check.reads_layers:
            verdict = search_for_credentials(self._job, hosts[0], self._artifacts, cancel)
            return self._result(verdict, self._artifacts.logs[0], placement)
        in_use: set[int] = set()
        # Only with several hosts does an engine's container use its host's own ports.
        if len(hosts) > 1 or hosts[0].machine.host.has_other_users:
            for host in set(hosts):
                in_use |= ports_in_use(host.machine.host, cancel)
        with reserved_ports(in_use) as port:
            commands = self._commands(placement, port)
            if self._job.check.server:
                return self._result(*self._run_as_client(hosts[0], commands[0], cancel), placement)
            for host, command, log in zip(hosts, commands, self._artifacts.logs, strict=True):
                self.nodes.append(_HostProcess(host, DetachedProcess(host.runtime.workspace), command, log))
            node, ending = self._run_together(cancel)
        return self._result(self._judge(node, ending), node.log, placement)

    def _judge(self, node: _HostProcess, ending: Exit) -> Verdict:
        return judge(self._job, ending, node.log, self._artifacts.output, node.host.runtime)

    def _result(self, verdict: Verdict, log: Path, placement: Placement) -> CheckResult:
        hosts = placement.hosts
        self._artifacts.output.warnings += declaration_warnings(self._job, self._snapshot)
        result = self._artifacts.result(verdict, log, describe(hosts), ran_on(hosts), kind_of(hosts))
        if result.status is Status.FAILED:
            result = self._snapshot.own_code(self._job).located(result, logfile.tail(log))
        companions = dict(placement.environments[hosts[0]].added)
        return replace(
            result, companions=companions, partial=verdict.is_partial or is_partial(self._job, self._settings)
        )

    def _run_as_client(self, host: PreparedHost, command: Command, cancel: CancelToken) -> tuple[Verdict, Path]:
        """Runs the check against its server. Gives the verdict, and the log of whichever of the two is to blame."""
        server = CheckServer(self._job, self._snapshot, self._artifacts, host, command)
        if unprepared := server.prepare(cancel):
            return unprepared
        client = _HostProcess(
            host, DetachedProcess(host.runtime.workspace), server.client(command), self._artifacts.logs[0]
        )
        self.nodes = [_HostProcess(host, server.process, server.command, server.log), client]
        ending = None
        with (
            self._progress.echo(f"{self._job.name} server", self._settings.live) as echo,
            server.running(echo, most_seconds(self._job.check), cancel) as alive,
            suppress(Cancelled),
        ):
            alive.check()
            ending = self._run_node(client, alive, cancel)
            server.allow_to_die(ending)
            if ending.succeeded:
                server.try_healthcheck(alive)
                server.try_stopping(cancel)
        cancel.check()
        if fault := server.fault(ending, client.log):
            return fault, server.log
        assert ending
        return self._judge(client, ending), client.log

    def _commands(self, placement: Placement, port: int) -> list[Command]:
        job, hosts, token = self._job, placement.hosts, os.urandom(16).hex()
        if job.check.uses_script_mode:
            name = f"dlmatrix-{token}"
            return emulator_commands(job, self._snapshot, hosts[0].machine, placement.grant, name)
        if len(hosts) > 1:
            self._artifacts.redactor.add(token)
        return job_commands(job, self._snapshot, self._settings, placement, port, token)

    def _run_together(self, cancel: CancelToken) -> tuple[_HostProcess, Exit]:
        """Runs every node, and gives the one that speaks for the job: the first to fail, which ends the others."""
        with cancel.child() as together, ThreadPoolExecutor(len(self.nodes)) as pool:
            running = {pool.submit(self._run_node, node, together, cancel): node for node in self.nodes}
            try:
                failed = next((future for future in as_completed(running) if not future.result().succeeded), None)
            finally:
                together.set()
        # A lost host is often first noticed by a rank on another, whose failure is then no verdict.
        for future in running:
            if isinstance(loss := future.exception(), HostLost):
                raise loss
        speaker = failed or next(iter(running))
        return running[speaker], speaker.result()

    def _run_node(self, node: _HostProcess, together: CancelToken, cancel: CancelToken) -> Exit:
        check = self._job.check
        source = self._job.name
        if check.hosts > 1:
            source += f" {node.log.stem}"
        scripts = node.host.runtime.scripts(node.process, node.command)
        setup = setup_seconds(check) + (check.server.timeout if check.server else 0)
        try:
            with self._artifacts.open(node.log) as log, self._progress.echo(source, self._settings.live) as echo:

                def take(data: bytes) -> None:
                    log.write(data)
                    echo(data)

                ending = node.process.run(scripts, take, together, setup=setup, timeout=check.timeout)
        except Cancelled:
            cancel.check()
            self._collect(node, cancel)  # another node has failed, and the logs of these ranks may say why
            raise
        if ending.has_files:
            self._collect(node, cancel)
        return ending

    def _collect(self, node: _HostProcess, cancel: CancelToken) -> None:
        artifacts = self._artifacts
        try:
            problem = node.process.collect(artifacts.unpack, artifacts.most_output_bytes, cancel)
        except Cancelled:
            if self._job.check.pytest or self._job.check.metrics or self._job.known_issues:
                raise  # the verdict rests on these files
            problem = "the run was stopped."
        if problem and "Permission denied" in problem:
            problem = f"they belong to the container's user, often root, and are closed to ours. {problem}"
        if problem:
            artifacts.output.warnings.append(f"Some output files were not fetched: {problem}")
            artifacts.output.is_whole = False


def is_partial(job: Job, settings: RunSettings) -> bool:
    """Whether --pytest-args may keep some of the job's cases from running."""
    return bool(job.check.pytest and settings.pytest_args)


def describe(hosts: Sequence[PreparedHost]) -> str:
    """A job's hardware, for people."""
    label = hosts[0].machine.label
    if len(hosts) == 1:
        return label
    if _count_machines(hosts) == 1:
        return f"{label}, {len(hosts)} nodes side by side on one machine"
    return f"{_count_machines(hosts)} hosts: " + ", ".join(dict.fromkeys(host.machine.label for host in hosts))


def kind_of(hosts: Sequence[PreparedHost]) -> str:
    """A job's hardware, in words that are the same for any other hosts that should be as fast."""
    kinds = " and ".join(sorted({host.machine.kind for host in hosts}))
    if (machines := _count_machines(hosts)) == 1:
        return kinds
    return f"{machines} hosts of {kinds}"


def _count_machines(hosts: Sequence[PreparedHost]) -> int:
    return len({host.machine.host.name for host in hosts})


def ran_on(hosts: Sequence[PreparedHost]) -> RanOn:
    """A job's hardware, as data. A job on the CPU does not run on the accelerators that its host may have."""
    first = hosts[0]
    names = tuple(dict.fromkeys(host.machine.host.name for host in hosts))
    hardware = first.machine.hardware
    if first.processor != hardware.processor:
        return RanOn(first.processor, architecture=hardware.arch, hosts=names)
    models = sorted({host.machine.hardware.accelerator or "" for host in hosts})
    model = "+".join(filter(None, models)) or None
    return RanOn(hardware.processor, model, hardware.chips, hardware.arch, first.probed.driver, names)
