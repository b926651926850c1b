"""Running cells on this machine."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.planning.plan import Allocation, Plan
from dlmatrix.matrix.results.result import HostResult, Tested
from dlmatrix.runners.executor.host_lease import HostLease
from dlmatrix.runners.executor.runner import DoctorCheck, Runner
from dlmatrix.runners.hosts.inventory import Machine
from dlmatrix.runners.hosts.local import LocalHost
from dlmatrix.runners.hosts.workspace import Workspace
from dlmatrix.runners.images.engine import Engine
from dlmatrix.runners.images.names import image_uri
from dlmatrix.runners.packages.changes import environment_hash
from dlmatrix.runners.runtimes.base import Runtime
from dlmatrix.runners.runtimes.cleanup import clean_host
from dlmatrix.runners.runtimes.pull import pulled_container
from dlmatrix.runners.runtimes.venv import Venv
from dlmatrix.runners.runtimes.wheels import built_wheels
from dlmatrix.runners.store.lease_log import LeaseLog
from dlmatrix.runners.support.cache_dir import cache_folder
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import NoVerdict


class LocalRunner(Runner):
    """Runs cells here: in the interpreter that was given, in an image that is here, or on the cell's wheels."""

    name = "local"

    @property
    def at_once(self) -> int:
        return 1

    @contextmanager
    def lease(self, allocation: Allocation, lease_log: LeaseLog) -> Iterator[HostLease]:
        machine = Machine.discover(LocalHost(), self._context.cancel)
        lease_log.host(HostResult(machine.host.name, str(machine.hardware)))

        def keep(lines: Mapping[str, Sequence[str]]) -> None:
            lease_log.say(
                "kept the files of these checks. To run one again:\n  " + "\n  ".join(lines[machine.host.name])
            )

        yield HostLease(
            allocation,
            lease_log,
            [machine],
            partial(self._runtime, allocation.image, lease_log),
            keep,
            tempfile.gettempdir(),
        )

    def clean_up(self) -> list[str]:
        engine = self._resolver.local_engine
        return clean_host(LocalHost(), engine, tempfile.gettempdir(), self._settings, self._context.progress.say)

    def doctor_checks(self, plan: Plan, every_cell: bool) -> Iterator[DoctorCheck]:
        cancel = self._context.cancel
        yield DoctorCheck("this machine", lambda: str(Machine.discover(LocalHost(), cancel).hardware))
        yield DoctorCheck("cache", lambda: str(cache_folder("")))
        yield DoctorCheck(
            "container engine", lambda: Engine.on(LocalHost(), cancel).program, required=bool(self._settings.image)
        )

    def asked_for(self, image: Image) -> Tested:
        if isinstance(self._settings.python, Path):
            return Tested(environment=environment_hash(self._settings.python))
        if image.wheels and not self._settings.image:
            return Tested(wheels=tuple(image.wheels))
        return super().asked_for(image)

    def _runtime(
        self, image: Image, lease_log: LeaseLog, machine: Machine, workspace: Workspace, cancel: CancelToken
    ) -> Runtime:
        workspace.label(self._context.command.run_id, cancel)
        if isinstance(self._settings.python, Path):
            return Venv(workspace, self._settings.python)
        uri = self._settings.image
        if not self._settings.python and self._resolver.local_engine:
            uri = image_uri(image, self._settings)
        if uri and (self._settings.image or self._resolver.on_this_machine(uri)):
            lease_log.aiming_at(Tested(image=uri))
            with lease_log.phase("pull", f"getting {uri}"):
                return pulled_container(
                    machine, workspace, uri, self._resolver, self._context.command.run_id, cancel, prefer_present=True
                )
        if not image.wheels:
            remedy = f"`--image {declared}`, " if (declared := image_uri(image, self._settings)) else "--image, "
            raise NoVerdict(f"{image} has no wheels to stand in for its image. Use {remedy}--python or --on ec2.")
        return built_wheels(image, self._uv_settings, lease_log, machine, workspace, cancel)
