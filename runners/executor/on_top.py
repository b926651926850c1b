"""What one lease installs on top of its hosts' runtimes, and what it tells the user of that."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace

from packaging.requirements import Requirement

from dlmatrix.matrix.planning.plan import Job
from dlmatrix.matrix.results.result import CheckResult, Failure, Status
from dlmatrix.runners.config.settings import RunSettings
from dlmatrix.runners.executor.install import Installed, Installer
from dlmatrix.runners.executor.node import PreparedHost
from dlmatrix.runners.executor.probe import ProbeResult
from dlmatrix.runners.executor.verdict import Verdict, against_known_issues
from dlmatrix.runners.executor.with_packages import WithPackage
from dlmatrix.runners.hosts.base import Sink
from dlmatrix.runners.hosts.inventory import Machine
from dlmatrix.runners.runtimes.base import Runtime
from dlmatrix.runners.store.lease_log import LeaseLog
from dlmatrix.runners.store.writer import ResultWriter
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import HostLost, Incompatible, NoVerdict
from dlmatrix.runners.support.progress import Progress
from dlmatrix.runners.support.redaction import Redactor

LOG = "install.log"  # in each cell's folder
_APPENDING = threading.Lock()

Environments = Mapping[PreparedHost, Installed]


@dataclass
class InstallLogs:
    """Where the output of installs goes: whole into the results, and under --live to the terminal."""

    writer: ResultWriter
    redactor: Redactor
    progress: Progress
    live: bool

    @contextmanager
    def open(self, jobs: Sequence[Job], heading: str) -> Iterator[Sink]:
        output = bytearray(f"--- {heading}\n".encode(errors="replace"))
        try:
            with self.progress.echo("install", self.live) as echo:

                def take(data: bytes) -> None:
                    output.extend(data)
                    echo(data)

                yield take
        finally:
            for folder in set(map(self.writer.folder, jobs)):
                with _APPENDING, (folder / LOG).open("ab") as file:
                    file.write(self.redactor.redact_bytes(bytes(output)))


class OnTop:
    """Installs --with once on each host, and each set of companions once."""

    def __init__(
        self, jobs: Sequence[Job], settings: RunSettings, logs: InstallLogs, lease_log: LeaseLog, cancel: CancelToken
    ) -> None:
        self._jobs = jobs
        self._settings = settings
        self._logs = logs
        self._lease_log = lease_log
        self._cancel = cancel
        self._installers: dict[Runtime, Installer] = {}
        self._by_companions: dict[frozenset[str], Environments | Incompatible | NoVerdict] = {}

    def add(self, additions: Sequence[WithPackage], machine: Machine, runtime: Runtime, probed: ProbeResult) -> None:
        """Installs --with, for every job."""
        for addition in additions:
            if addition.warning:
                self._lease_log.warn(addition.warning)
        try:
            with self._lease_log.phase("install", f"installing {' '.join(addition.label for addition in additions)}"):
                installed = self._installer(machine, runtime, probed).add(additions)
        except HostLost:
            raise
        except (Incompatible, NoVerdict) as cause:
            for job in self._jobs:
                self._logs.writer.note_log(job, LOG)
            cause.args = (f"{cause} The whole output is in {LOG}, beside the result.",)
            raise
        if installed.changes:
            self._lease_log.warn(f"What was installed on top replaced {', '.join(installed.changes)}.")
        for extra in installed.unknown_extras:
            self._lease_log.warn(f"--with asks for {extra}, but the package has no such extra.")

    def additions(self, host: PreparedHost) -> Installed:
        """What --with has installed on the host."""
        installer = self._installers.get(host.runtime)
        return installer.additions if installer else Installed()

    def environments(self, job: Job, hosts: Sequence[PreparedHost]) -> Environments | CheckResult:
        """What the job runs in on each host, or its result if its companions cannot be installed."""
        companions = job.check.companions
        if not job.check.lacks_companions(hosts[0].probed.packages):
            return {host: Installed(wheels=self.additions(host).wheels) for host in hosts}
        key = frozenset(companions)
        if key not in self._by_companions:
            self._by_companions[key] = self._install_companions(companions, hosts)
        outcome = self._by_companions[key]
        if isinstance(outcome, Incompatible):
            failed = Verdict(Status.FAILED, str(outcome), Failure(outcome.kind))
            verdict = against_known_issues(job, failed, [str(outcome)])
            return CheckResult(job.check.name, verdict.status, verdict.reason, log=LOG, failure=verdict.failure)
        if isinstance(outcome, NoVerdict):
            return CheckResult(job.check.name, Status.ERROR, str(outcome), log=LOG)
        if changes := outcome[hosts[0]].changes:
            self._lease_log.warn(f"For {job.check.name} alone, its companions replaced {', '.join(changes)}.")
        return outcome

    def _install_companions(
        self, companions: Sequence[str], hosts: Sequence[PreparedHost]
    ) -> Environments | Incompatible | NoVerdict:
        def install(host: PreparedHost) -> Installed:
            return self._installer(host.machine, host.runtime, host.probed).companions(companions)

        try:
            with (
                self._lease_log.phase("install", f"installing {' '.join(companions)}"),
                ThreadPoolExecutor(len(hosts)) as pool,
            ):
                return dict(zip(hosts, pool.map(install, hosts), strict=True))
        except HostLost:
            raise
        except (Incompatible, NoVerdict) as cause:
            return cause

    def _installer(self, machine: Machine, runtime: Runtime, probed: ProbeResult) -> Installer:
        if runtime not in self._installers:
            self._installers[runtime] = Installer(
                machine,
                runtime,
                self._jobs[0].image,
                probed,
                self._settings,
                lambda what: self._logs.open(self._jobs, f"Installing {what} on {machine.host.name}"),
                self._cancel,
            )
        return self._installers[runtime]


def with_resolved_companions(job: Job, installed: Installed) -> Job:
    """The job with exactly what was installed for it as its companions, so that its fingerprint holds that."""
    if not installed.commands:
        return job
    pins = [f"{name}=={version}" for name, version in sorted(installed.added.items())]
    by_url = [companion for companion in job.check.companions if Requirement(companion).url]
    return replace(job, check=replace(job.check, companions=[*pins, *by_url]))
