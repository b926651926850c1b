"""What the executor asks of a runner: get hosts, and give them back."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Protocol

from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.model.matrix import CellSpec
from dlmatrix.matrix.planning.plan import Allocation, Plan, PlanOptions, make_plan
from dlmatrix.matrix.report.plan import PlanReport
from dlmatrix.matrix.results.result import Tested
from dlmatrix.runners.config.command_line import Flags
from dlmatrix.runners.config.context import Context
from dlmatrix.runners.config.runner_table import RUNNERS
from dlmatrix.runners.config.settings import Settings
from dlmatrix.runners.executor.jobs import JobExecutor
from dlmatrix.runners.executor.reuse import ReuseKey
from dlmatrix.runners.images.names import image_uri
from dlmatrix.runners.images.resolver import ImageResolver
from dlmatrix.runners.packages.uv_settings import UvSettings
from dlmatrix.runners.store.lease_log import LeaseLog
from dlmatrix.runners.support.cancellation import CancelToken


class Lease(Protocol):
    """What a runner lends to one allocation: hosts, a share of a cluster's queue, or a service that runs jobs."""

    def work(self, executor: JobExecutor, cancel: CancelToken) -> None:
        """Gives each of the allocation's jobs its result."""


class NotChecked(Exception):
    """`doctor` cannot tell whether something is in order. The message says why."""


@dataclass(frozen=True)
class DoctorCheck:
    """One thing that `doctor` looks at. `run` says what it found, or raises NotChecked, or NoVerdict with a remedy."""

    subject: str
    run: Callable[[], str]
    required: bool = True
    vital: bool = False  # without it, the later ones could only repeat the complaint


class Runner(ABC):
    """One place where cells run. `runner_table.py` lists them, with what each can do."""

    name: str

    def __init__(self, context: Context) -> None:
        self._context = context
        self._resolver = ImageResolver(context.progress, context.redactor, context.cancel)

    @abstractmethod
    def lease(self, allocation: Allocation, lease_log: LeaseLog) -> AbstractContextManager[Lease]:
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

    def with_context(self, context: Context) -> Runner:
        """The same runner, with its hosts and its budget, for a run that tests another image or other packages."""
        other = copy.copy(self)
        other._context = context
        return other

    def registry(self) -> ImageResolver:
        """What answers questions about images, with the credentials that its hosts would pull by."""
        return self._resolver

    @property
    def at_once(self) -> int:
        """How many leases it can serve at a time."""
        return self._settings.most_hosts

    @property
    def plan_options(self) -> PlanOptions:
        return self._settings.plan_options(RUNNERS[self.name].capabilities)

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

    @property
    def location(self) -> Flags:
        """The flags that lead another command to the same place, where this one found that by its surroundings."""
        return ()

    @property
    def cleanup_command(self) -> str:
        return self._context.command.cleanup(self.name, self.location)

    def reuse_key(self, allocation: Allocation) -> ReuseKey | None:
        return None

    def asked_for(self, image: Image) -> Tested:
        """What we mean to test, for results that never get as far as seeing it."""
        if self.builds_wheels(image):
            return Tested(wheels=tuple(image.wheels))
        return Tested(image=image_uri(image, self._settings))

    def builds_wheels(self, image: Image) -> bool:
        """Whether a host gets the image's wheels, as there is no container image to pull or --python asks for them."""
        return bool(self._settings.python) or (image.is_wheels_only and not self._settings.image)

    @property
    def _uv_settings(self) -> UvSettings:
        return UvSettings(self._settings, self._context.root, self._context.build_constraints)

    @property
    def _settings(self) -> Settings:
        return self._context.settings

    def _describe(self, image: Image) -> str | None:
        tested = self.asked_for(image)
        return tested.image or " ".join(tested.wheels) or None
