"""--reuse: taking over an earlier pass, when all that it rested on can be shown to be the same."""

from __future__ import annotations

import re
import shutil
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from dlmatrix.matrix.analysis.reusable import PastTries
from dlmatrix.matrix.planning.plan import Allocation, Job
from dlmatrix.matrix.results.merged import MergedCheck, ResultFile
from dlmatrix.matrix.results.result import CellResult, CheckResult, HostResult, RanOn, Status
from dlmatrix.runners.config.runner_table import RUNNERS
from dlmatrix.runners.config.settings import RunSettings
from dlmatrix.runners.executor.fingerprint import Fingerprints
from dlmatrix.runners.hosts.local import LocalHost
from dlmatrix.runners.packages.changes import last_change
from dlmatrix.runners.prepare.host import PreparedHost
from dlmatrix.runners.runtimes.base import Runtime
from dlmatrix.runners.snapshot import Snapshot
from dlmatrix.runners.store.lease_log import LeaseLog
from dlmatrix.runners.store.reader import ResultFolder
from dlmatrix.runners.store.writer import ResultWriter, now
from dlmatrix.runners.support.memo import Memo


@dataclass(frozen=True)
class ReuseKey:
    """What a lease would run on, as far as that is known without paying for it."""

    digest: str
    machine_image: str
    instance_types: Collection[str]


class _Earlier(NamedTuple):
    result: CellResult
    check: CheckResult
    folder: Path


class Reuse:
    """Fingerprints a run's jobs, and under --reuse finishes those that have passed before."""

    def __init__(self, snapshot: Snapshot, writer: ResultWriter, settings: RunSettings) -> None:
        self._with_packages = snapshot.with_packages
        self._writer = writer
        self._settings = settings
        self._fingerprints = Fingerprints(snapshot, settings.baseline)
        self._memo = Memo()

    def fingerprint(self, job: Job, runtime: Runtime | None = None) -> str:
        return self._fingerprints.of(job, runtime)

    def take_over_all(
        self, allocation: Allocation, reuse_key: Callable[[Allocation], ReuseKey | None], lease_log: LeaseLog
    ) -> bool:
        """Finishes every job of the allocation, or none, since a host that is launched anyway can tell us more."""
        # What --with brings along is known only once it is installed.
        if not self._settings.reuse or self._with_packages or self._settings.pytest_args:
            return False
        if not (key := reuse_key(allocation)):
            return False

        def is_alike(file: ResultFile, check: CheckResult) -> bool:
            result = file.result
            hosts = _hosts_of(result, check)
            if not hosts or (result.tested.digest, result.tested.added) != (key.digest, ()):
                return False
            return all(host.ami == key.machine_image and host.instance_type in key.instance_types for host in hosts)

        found = {job: earlier for job in allocation.jobs if (earlier := self._pass_of(job, None, is_alike))}
        if not found:
            return False
        model = next(iter(found.values())).result
        if any(earlier.result.packages != model.packages for earlier in found.values()):
            return False
        if any(job.check.lacks_companions(model.packages) for job in found):
            return False
        skipped = {job: self._earlier_skip(job, model) for job in allocation.jobs if job not in found}
        if not all(skipped.values()):
            return False
        lease_log.found(
            model.tested, model.version, model.packages, model.driver, model.cuda, model.python, model.contents
        )
        for job, earlier in found.items():
            self._finish_as(job, earlier)
            for warning in earlier.result.warnings:
                self._writer.warn(job, warning)
        for job, reason in skipped.items():
            self._writer.finish(job, CheckResult(job.check.name, Status.SKIPPED, reason))
        return True

    def take_over(self, job: Job, host: PreparedHost, hardware: RanOn) -> bool:
        """Finishes a job whose runtime has been probed, if it has passed on the same."""
        if not self._settings.reuse:
            return False
        if doubt := self._doubt(job, host):
            self._writer.warn(job, f"--reuse ran checks again, as {doubt}.")
            return False
        current = self._writer.head(job)
        hosts = sorted(_kind(result) for result in current.hosts if result.name in hardware.hosts)

        build, changed = ResultFile(current, "").build, self._last_change(host)
        # On a cluster, any node with that hardware could have been chosen.
        is_on_cluster = bool(current.runner and RUNNERS[current.runner].is_cluster)

        def is_alike(file: ResultFile, check: CheckResult) -> bool:
            then = file.result
            return (
                (file.build, then.runner, then.packages) == (build, current.runner, current.packages)
                and check.ran_on is not None
                and replace(check.ran_on, hosts=()) == replace(hardware, hosts=())
                and (is_on_cluster or sorted(map(_kind, _hosts_of(then, check))) == hosts)
                and then.started is not None
                and then.started.timestamp() > changed
            )

        earlier = self._pass_of(job, host.runtime, is_alike)
        if earlier:
            self._finish_as(job, earlier)
        return bool(earlier)

    def _doubt(self, job: Job, host: PreparedHost) -> str | None:
        """What may have changed in a way that we cannot see."""
        for with_package in self._with_packages:
            if any(re.search(r"file://\S*(?<!\.whl)(\s|$)", line) for line in with_package.requirements):
                return f"--with {with_package.label} can mean other code from one run to the next"
        if self._last_change(host) == float("inf"):
            return f"{host.runtime.name} imports code from an editable install or a folder outside itself"
        return None

    def _last_change(self, host: PreparedHost) -> float:
        if host.runtime.kind != "wheels" or not isinstance(host.machine.host, LocalHost):
            return 0  # a digest or a lock says it all
        is_ours = not isinstance(self._settings.python, Path)
        return self._memo(host.runtime.name, lambda: last_change(Path(host.runtime.name), is_ours))

    def _earlier_skip(self, job: Job, model: CellResult) -> str | None:
        """Why a job does not apply. The same image holds the same things, so what was found in it then still holds."""
        facts = replace(job.facts, version=model.version, cuda=model.cuda or job.facts.cuda)
        return replace(job, facts=replace(facts, packages=model.packages or None)).skip_reason()

    def _pass_of(
        self, job: Job, runtime: Runtime | None, is_alike: Callable[[ResultFile, CheckResult], bool]
    ) -> _Earlier | None:
        fingerprint = self.fingerprint(job, runtime)

        def is_the_same(outcome: MergedCheck) -> bool:
            return outcome.check.recipe == fingerprint and bool(outcome.file and is_alike(outcome.file, outcome.check))

        passed = self._memo("stored", self._stored).reusable(job.cell.name, job.check.name, is_the_same)
        if not (passed and passed.file):
            return None
        return _Earlier(passed.file.result, passed.check, self._settings.results / passed.file.folder)

    def _finish_as(self, job: Job, earlier: _Earlier) -> None:
        log = None
        source = (earlier.folder / (earlier.check.log or "")).resolve()
        if source.is_file() and source.is_relative_to(earlier.folder.resolve()):
            log = f"checks/{job.check.name}/reused.log"
            copy = self._writer.folder(job) / log
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, copy)
        run = earlier.result.run_id
        reused = replace(earlier.check, reason=f"reused from run {run}", reused_from=run, log=log, finished=None)
        self._writer.finish(job, replace(reused, ran_at=earlier.check.finished))

    def _stored(self) -> PastTries:
        folder = self._settings.results
        # It finds one at least: this run's own.
        return PastTries(ResultFolder.read(folder, folder).files, now())


def _hosts_of(result: CellResult, check: CheckResult) -> list[HostResult]:
    """Those of a result's hosts that the check ran on."""
    names = check.ran_on.hosts if check.ran_on else ()
    return [host for host in result.hosts if host.name in names]


def _kind(host: HostResult) -> tuple[str, str]:
    """What makes two hosts as good as each other: being one machine, or rented alike."""
    return host.instance_type or host.name, host.ami or ""
