"""Installing --with packages and companions on the hosts of one lease, and telling the user of that."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

from packaging.utils import canonicalize_name

from dlmatrix.container_tests.harness.lock import Lock, contents_of, parse_lock
from dlmatrix.matrix.planning.plan import Job
from dlmatrix.matrix.results.result import CheckResult, Failure, Status
from dlmatrix.matrix.results.text import some
from dlmatrix.runners.config.context import Context
from dlmatrix.runners.config.project import Project
from dlmatrix.runners.hosts.base import Sink
from dlmatrix.runners.hosts.inventory import Machine
from dlmatrix.runners.packages.requirements import name_in
from dlmatrix.runners.packages.resolution import Resolution
from dlmatrix.runners.packages.uv_settings import UvSettings
from dlmatrix.runners.packages.with_packages import WithPackage
from dlmatrix.runners.prepare.host import PreparedHost
from dlmatrix.runners.prepare.installer import Installed, Installer
from dlmatrix.runners.prepare.probe import ProbeResult
from dlmatrix.runners.runtimes.base import Runtime
from dlmatrix.runners.store.lease_log import LeaseLog
from dlmatrix.runners.store.writer import ResultWriter
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import HostLost, Incompatible, NoVerdict
from dlmatrix.runners.verdict.judge import Verdict, against_known_issues

INSTALL_LOG = "install.log"  # in each cell's folder
_APPENDING = threading.Lock()

Environments = Mapping[PreparedHost, Installed]


class LeaseInstaller:
    """Installs the --with packages once on each host, and each set of companions once."""

    def __init__(
        self,
        jobs: Sequence[Job],
        with_packages: Sequence[WithPackage],
        resolution: Resolution | None,
        context: Context,
        writer: ResultWriter,
        lease_log: LeaseLog,
        cancel: CancelToken,
    ) -> None:
        self._jobs = jobs
        self._with_packages = with_packages
        self._resolution = resolution
        self._context = context
        self._writer = writer
        self._lease_log = lease_log
        self._cancel = cancel
        self._installers: dict[Runtime, Installer] = {}
        self._by_companions: dict[frozenset[str], Environments | Incompatible | NoVerdict] = {}

    def install_with_packages(self, machine: Machine, runtime: Runtime, probed: ProbeResult) -> bool:
        """Installs them for every job, and says whether there were any."""
        if not self._with_packages:
            self._store_lock(runtime)
            return False
        for with_package in self._with_packages:
            for warning in with_package.warnings:
                self._lease_log.warn(warning)
        names = ", ".join(package.name for package in self._with_packages)
        try:
            with self._lease_log.phase("install", f"installing {names}"):
                installer = self._installer(machine, runtime, probed)
                installed = installer.install_with_packages(self._with_packages, self._resolution, self._is_as_by_hand)
        except HostLost:
            raise
        except (Incompatible, NoVerdict) as cause:
            for job in self._jobs:
                self._writer.note_log(job, INSTALL_LOG)
            cause.args = (f"{cause} The whole output is in {INSTALL_LOG}, beside the result.",)
            raise
        self._store_lock(runtime, installed)
        self._lease_log.built(self._projects(installed))
        self._lease_log.declared_floors(installed.floors)
        for warning in installed.warnings:
            self._lease_log.warn(warning)
        if self._resolution and self._resolution.locked:
            unlocked = sorted(installed.added.keys() - self._resolution.names - set(installed.wheels))
            is_the_project_alone = all(package.path or package.group for package in self._with_packages)
            # A package that has had to move for the cell's framework may bring others, and has left a warning.
            if unlocked and is_the_project_alone and not installed.warnings:
                raise NoVerdict(f"The lock file lacks {some(unlocked, 10)}, which the project needs. Lock again.")
            if unlocked:
                self._lease_log.warn(f"The lock file lacks {some(unlocked, 10)}, so the newest release was taken.")
        # What a cell's own wheels merely bring along is the resolver's to choose, as it is by hand.
        named = set(map(name_in, runtime.built.wheels)) if runtime.built else set(installed.replaced)
        if changes := installed.changes(named - (self._resolution.names if self._resolution else set())):
            self._lease_log.warn(f"What was installed on top replaced {', '.join(changes)}.")
        for package, extra in installed.unknown_extras:
            if self._asks_for(extra):
                self._lease_log.warn(f"--with asks for {package}[{extra}], but the package has no such extra.")
        return True

    @property
    def _is_as_by_hand(self) -> bool:
        """Whether a project's own tests are all that runs here, so that they get only what the project declares."""
        is_a_project = any(package.is_a_project for package in self._with_packages)
        return is_a_project and self._jobs[0].has_only_own_tests

    def _projects(self, installed: Installed) -> dict[str, str]:
        """The name and version of what each source folder was built into, by the folder's label."""
        names = {one.local_path: one.name for one in parse_lock(installed.lock).values() if one.is_a_folder}
        projects = {}
        for with_package in self._with_packages:
            name = names.get(with_package.path, "")
            if name in installed.added:
                projects[with_package.label] = f"{name}{with_package.extras} {installed.added[name]}"
        return projects

    def _asks_for(self, extra: str) -> bool:
        """Whether --with itself names this extra, and not some package that it brings."""
        return any(canonicalize_name(extra) in with_package.named_extras for with_package in self._with_packages)

    def _store_lock(self, runtime: Runtime, *installed: Installed, job: Job | None = None) -> None:
        """Puts all that dlmatrix has installed beside the result, or with a `job` beside that check's logs."""
        packages: Lock = {}
        for text in [runtime.built.lock if runtime.built else "", *(one.lock for one in installed)]:
            packages |= parse_lock(text)
        for name in installed[-1].hidden if installed else ():
            packages.pop(name, None)
        if not packages:
            return
        for one in [job] if job else {one.title: one for one in self._jobs}.values():
            self._writer.store_lock(one, list(packages.values()), is_for_the_check=job is not None)

    def with_packages_on(self, host: PreparedHost) -> Installed:
        """What --with has installed on the host."""
        installer = self._installers.get(host.runtime)
        return installer.with_packages if installer else Installed()

    def environments(self, job: Job, hosts: Sequence[PreparedHost]) -> Environments | CheckResult:
        """What the job runs in on each host, or its result if its companions cannot be installed."""
        companions = job.check.companions
        if not job.check.lacks_companions(hosts[0].probed.packages):
            return {host: Installed(wheels=self.with_packages_on(host).wheels) for host in hosts}
        key = frozenset(companions)
        if key not in self._by_companions:
            self._by_companions[key] = self._install_companions(companions, hosts)
        outcome = self._by_companions[key]
        if isinstance(outcome, Incompatible):
            failed = Verdict(Status.FAILED, str(outcome), Failure(outcome.kind))
            verdict = against_known_issues(job, failed, [str(outcome)])
            return CheckResult(job.check.name, verdict.status, verdict.reason, log=INSTALL_LOG, failure=verdict.failure)
        if isinstance(outcome, NoVerdict):
            return CheckResult(job.check.name, Status.ERROR, str(outcome), log=INSTALL_LOG)
        first = hosts[0]
        self._store_lock(first.runtime, self.with_packages_on(first), outcome[first], job=job)
        for warning in outcome[first].warnings:
            self._lease_log.warn(warning)
        if changes := outcome[first].changes():
            self._lease_log.warn(f"For {job.check.name} alone, its companions replaced {', '.join(changes)}.")
        return outcome

    def _install_companions(
        self, companions: Sequence[str], hosts: Sequence[PreparedHost]
    ) -> Environments | Incompatible | NoVerdict:
        def install(host: PreparedHost) -> Installed:
            self._require_own_build(companions, host)
            return self._installer(host.machine, host.runtime, host.probed).install_companions(companions)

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

    def _require_own_build(self, companions: Sequence[str], host: PreparedHost) -> None:
        """An extra of the project itself must not bring the release from the index in place of the project."""
        for companion in companions:
            name = name_in(companion)
            is_an_extra = "[" in companion and name == canonicalize_name(Project(self._context.root).name)
            if is_an_extra and name not in self.with_packages_on(host).wheels:
                raise NoVerdict(f"The companion {companion} is an extra of this project. Add --with . to install that.")

    def _installer(self, machine: Machine, runtime: Runtime, probed: ProbeResult) -> Installer:
        if runtime not in self._installers:
            self._installers[runtime] = Installer(
                machine,
                runtime,
                self._jobs[0].image,
                probed,
                UvSettings(self._context.settings, self._context.root, self._context.build_constraints),
                lambda what: self._open_log(f"Installing {what} on {machine.host.name}"),
                self._cancel,
            )
        return self._installers[runtime]

    @contextmanager
    def _open_log(self, heading: str) -> Iterator[Sink]:
        """Takes the output of an install: whole into the results, and under --live to the terminal."""
        context = self._context
        output = bytearray(f"--- {heading}\n".encode(errors="replace"))
        try:
            with context.progress.echo("install", context.settings.live) as echo:

                def take(data: bytes) -> None:
                    output.extend(data)
                    echo(data)

                yield take
        finally:
            for folder in set(map(self._writer.folder, self._jobs)):
                with _APPENDING, (folder / INSTALL_LOG).open("ab") as file:
                    file.write(context.redactor.redact_bytes(bytes(output)))


def with_resolved_companions(job: Job, installed: Installed) -> Job:
    """The job with exactly what was installed for it as its companions, so that its fingerprint holds that."""
    if not installed.commands:
        return job
    pins = [f"{name}=={version}" for name, version in sorted(installed.added.items())]
    # A source folder has no hash, so such a companion never looks the same twice.
    return replace(job, check=replace(job.check, companions=[*pins, contents_of(parse_lock(installed.lock).values())]))
