"""What the executor asks of a runner: get hosts, and give them back."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Protocol

from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.model.matrix import CellSpec
from dlmatrix.matrix.planning.plan import Allocation, Plan, PlanOptions, make_plan
from dlmatrix.matrix.report.plan import PlanReport
from dlmatrix.matrix.results.result import CheckResult, Tested
from dlmatrix.runners.cluster.lease import ClusterLease
from dlmatrix.runners.config.command_line import CommandLine
from dlmatrix.runners.config.runner_table import RUNNERS
from dlmatrix.runners.config.settings import Settings
from dlmatrix.runners.executor.artifacts import AttemptArtifacts
from dlmatrix.runners.executor.snapshot import Snapshot
from dlmatrix.runners.hosts.inventory import Machine
from dlmatrix.runners.hosts.workspace import Workspace
from dlmatrix.runners.images.names import image_uri
from dlmatrix.runners.images.resolver import ImageResolver
from dlmatrix.runners.runtimes.base import Runtime
from dlmatrix.runners.store.lease_log import LeaseLog
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.progress import Progress
from dlmatrix.runners.support.redaction import Redactor


@dataclass(frozen=True)
class Lease:
    """The machines that serve one allocation. With fewer than a job has hosts, its nodes share the first."""

    machines: Sequence[Machine]
    open_runtime: Callable[[Machine, Workspace, CancelToken], Runtime]
    # Leaves the machines up for --keep. It is given, by host name, the lines that run their checks again.
    keep: Callable[[Mapping[str, Sequence[str]]], None]
    temp_folder: str = "/tmp"
    is_held: bool = False  # the machines go on to serve later leases


class JobService(Protocol):
    """In place of hosts: something that starts, follows, stops and collects a job by itself."""

    def attempt(self, snapshot: Snapshot, artifacts: AttemptArtifacts, cancel: CancelToken) -> CheckResult: ...


@dataclass(frozen=True)
class DoctorCheck:
    """One thing that `doctor` looks at. `run` says what it found, or raises NoVerdict with the remedy."""

    subject: str
    run: Callable[[], str]
    required: bool = True
    vital: bool = False  # without it, the later ones could only repeat the complaint


@dataclass(frozen=True)
class ReuseKey:
    """What a lease would run on, as far as that is known without paying for it."""

    digest: str
    machine_image: str
    instance_types: Collection[str]


class Runner(ABC):
    """One place where cells run. `runner_table.py` lists them, with what each can do."""

    name: str

    def __init__(
        self, settings: Settings, command: CommandLine, progress: Progress, redactor: Redactor, cancel: CancelToken
    ) -> None:
        self.settings = settings
        self.command = command
        self.progress = progress
        self.redactor = redactor
        self.cancel = cancel

    @abstractmethod
    def lease(
        self, allocation: Allocation, lease_log: LeaseLog
    ) -> AbstractContextManager[Lease | ClusterLease | JobService]:
        """Gets hosts. Whatever way the block ends, nothing is left running that it did not ask to keep."""

    @abstractmethod
    def clean_up(self) -> list[str]:
        """Ends what earlier runs left behind, and says what it could not."""

    @abstractmethod
    def doctor_checks(self, plan: Plan, every_cell: bool) -> Iterable[DoctorCheck]:
        """What `doctor` should look at. Unless `every_cell` is set, a few cells may stand for the rest."""

    def holding_hosts(self, seconds: int) -> AbstractContextManager[object]:
        """Within this block, one lease after another gets the same rented hosts. They should last about that long."""
        return nullcontext()

    def with_settings(self, settings: Settings) -> Runner:
        """The same runner, with its hosts and its budget, for a run that tests another image or other packages."""
        other = copy.copy(self)
        other.settings = settings
        return other

    def registry(self) -> ImageResolver:
        """What answers questions about images, with the credentials that its hosts would pull by."""
        return ImageResolver(self.progress, self.redactor, self.cancel)

    @property
    def at_once(self) -> int:
        """How many leases it can serve at a time."""
        return self.settings.most_hosts

    @property
    def plan_options(self) -> PlanOptions:
        return self.settings.plan_options(RUNNERS[self.name].capabilities)

    def plan(self, specs: Sequence[CellSpec]) -> Plan:
        return make_plan(specs, self.plan_options, ())

    def estimate(self, plan: Plan) -> PlanReport:
        """The plan with its cost, worked out without contacting anything."""
        return PlanReport(plan, self.name, self._describe, None)

    def report(self, plan: Plan) -> PlanReport:
        """The plan with its cost, at today's prices where those can be had."""
        return self.estimate(plan)

    def plan_heading(self) -> str:
        return f"Plan for --on {self.name}."

    def account(self) -> str:
        """Who pays and where, for the question before a launch."""
        return RUNNERS[self.name].place

    def reuse_key(self, allocation: Allocation) -> ReuseKey | None:
        return None

    def asked_for(self, image: Image) -> Tested:
        """What we mean to test, for results that never get as far as seeing it."""
        if self.builds_wheels(image):
            return Tested(wheels=tuple(image.wheels))
        return Tested(image=image_uri(image, self.settings))

    def builds_wheels(self, image: Image) -> bool:
        """Whether a host gets the image's wheels, as there is no container image to pull or --python asks for them."""
        return bool(self.settings.python) or (image.is_wheels_only and not self.settings.image)

    def _describe(self, image: Image) -> str | None:
        tested = self.asked_for(image)
        return tested.image or " ".join(tested.wheels) or None
