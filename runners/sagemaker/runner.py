"""Running checks as SageMaker's own training jobs and endpoints."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial

from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.model.image_uri import EcrImage
from dlmatrix.matrix.model.matrix import CellSpec
from dlmatrix.matrix.planning.hardware import PRICES_AS_OF
from dlmatrix.matrix.planning.plan import Allocation, Plan
from dlmatrix.matrix.report.plan import PlanReport
from dlmatrix.matrix.results.result import Tested
from dlmatrix.runners.aws.budget import Budget
from dlmatrix.runners.aws.cleanup import Cleanup, CleanupFilter
from dlmatrix.runners.aws.client import AWS_ERRORS, DENIED, Aws, error_code, explain, is_unreachable
from dlmatrix.runners.aws.config import regions
from dlmatrix.runners.aws.quota_wait import QuotaWaiter
from dlmatrix.runners.config.command_line import Flags
from dlmatrix.runners.config.context import Context
from dlmatrix.runners.executor.runner import DoctorCheck, Runner
from dlmatrix.runners.images.names import image_uri
from dlmatrix.runners.sagemaker.api import Api
from dlmatrix.runners.sagemaker.cleanup import clean_region
from dlmatrix.runners.sagemaker.doctor import Doctor
from dlmatrix.runners.sagemaker.lease import SageMakerLease
from dlmatrix.runners.sagemaker.plan import PRICE_RATIO, lifetime, plan_jobs
from dlmatrix.runners.sagemaker.prerequisites import PrerequisiteFinder
from dlmatrix.runners.sagemaker.s3 import Bucket
from dlmatrix.runners.store.lease_log import LeaseLog

_TAG_TEXT = re.compile(r"[\w .:/=+@-]*")


class SageMakerRunner(Runner):
    """Hands each check to SageMaker, which finds the instances and ends them."""

    name = "sagemaker"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        settings = context.settings
        self._regions = regions(settings)
        self._aws = Aws(self._regions[0], context.redactor, context.cancel, settings.most_hosts)
        self._finder = PrerequisiteFinder(self._aws, settings, self._regions[0])
        self._budget = Budget(context.command.id, settings.max_cost)
        self._quota_waiter = QuotaWaiter()

    def plan(self, specs: Sequence[CellSpec]) -> Plan:
        if self._settings.image and not EcrImage.parse(self._settings.image):
            raise UsageError(
                f"SageMaker pulls only from ECR. Push {self._settings.image} there, or test it without SageMaker: "
                "--on local --expect sagemaker."
            )
        for key, value in self._settings.tag:
            if not _TAG_TEXT.fullmatch(key + value):
                raise UsageError(f"SageMaker refuses --tag {key}={value}. Keep to letters, digits, spaces and _.:/=+-@")
        return plan_jobs(specs, self.plan_options, self._settings.instance_type)

    def estimate(self, plan: Plan) -> PlanReport:
        return replace(super().estimate(plan), lifetime=partial(lifetime, boot_seconds=self._settings.boot_timeout))

    @property
    def location(self) -> Flags:
        return [["--region", region] for region in self._regions]

    def asked_for(self, image: Image) -> Tested:
        return Tested(image=image_uri(image, self._settings, self._regions[0]))

    def plan_heading(self) -> str:
        return f"Plan for SageMaker in {self._regions[0]}, at an estimate of {PRICE_RATIO} times EC2's {PRICES_AS_OF}."

    def lease(self, allocation: Allocation, lease_log: LeaseLog) -> AbstractContextManager[SageMakerLease]:
        lease_log.warn(
            "SageMaker runs the image without a look inside it, so nothing confirms its framework, version or "
            "packages. --on ec2 does."
        )
        [job] = allocation.jobs
        lease = SageMakerLease(
            job,
            allocation.candidates[0],
            self._regions,
            self._aws,
            self._settings,
            self._context.command,
            self._finder,
            self._budget,
            self._quota_waiter,
            lease_log,
        )
        return nullcontext(lease)

    def clean_up(self) -> list[str]:
        clean = partial(self._clean_region, CleanupFilter.of(self._settings, self._aws))
        with ThreadPoolExecutor() as pool:
            return [problem for problems in pool.map(clean, self._regions) for problem in problems]

    def doctor_checks(self, plan: Plan, every_cell: bool) -> Iterator[DoctorCheck]:
        return Doctor(self._aws, self._settings, self._finder).checks(self._regions, plan, every_cell)

    def _clean_region(self, cleanup_filter: CleanupFilter, region: str) -> list[str]:
        say = self._context.progress.say
        cleanup = Cleanup(region, cleanup_filter, self._settings.dry_run, say)
        try:
            clean_region(Api(self._aws, region), cleanup, self._buckets(region), self._settings.boot_timeout)
        except AWS_ERRORS as error:
            problem = f"SageMaker in {region} could not be searched. {explain(error)}"
            # An account or a network that is set up for EC2 alone has left nothing here.
            is_shut_out = error_code(error) in DENIED or is_unreachable(error)
            if is_shut_out and self._settings.on == "auto" and not cleanup.seen:
                say(f"note: {problem} --on ec2 leaves SageMaker out.")
                return []
            return [*cleanup.problems, problem]
        if not cleanup.seen:
            say(f"Nothing is left in SageMaker in {region}.")
        return cleanup.problems

    def _buckets(self, region: str) -> Iterator[Bucket]:
        """The buckets to search. They are looked up late, so that no trouble with one spares an endpoint."""
        yield (default := Bucket.default(self._aws, region))
        if (own := self._finder.bucket(region)).name != default.name:
            yield own
