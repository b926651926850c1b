"""Running cells on instances rented for the purpose."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial

from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.model.matrix import CellSpec
from dlmatrix.matrix.planning.cost import Lifetime
from dlmatrix.matrix.planning.hardware import PRICES_AS_OF, InstanceType, bundled_types
from dlmatrix.matrix.planning.plan import Allocation, Plan, make_plan
from dlmatrix.matrix.report.plan import PlanReport
from dlmatrix.matrix.results.result import Tested
from dlmatrix.runners.aws.budget import Budget
from dlmatrix.runners.aws.cleanup import Cleanup, CleanupFilter
from dlmatrix.runners.aws.client import Aws, translate_errors
from dlmatrix.runners.aws.config import aws_credentials_source, regions
from dlmatrix.runners.aws.quota_wait import NoCapacity, QuotaWaiter
from dlmatrix.runners.aws.tags import Tags
from dlmatrix.runners.config.command_line import Flags
from dlmatrix.runners.config.context import Context
from dlmatrix.runners.ec2.api import Api
from dlmatrix.runners.ec2.candidates import CandidateFinder
from dlmatrix.runners.ec2.cleanup import clean_region
from dlmatrix.runners.ec2.doctor import Doctor
from dlmatrix.runners.ec2.failover import Failover
from dlmatrix.runners.ec2.hold import Holder, Rental
from dlmatrix.runners.ec2.keep import keys_folder
from dlmatrix.runners.ec2.launch_request import Candidate
from dlmatrix.runners.ec2.pricing import Pricing
from dlmatrix.runners.ec2.provisioner import Provisioner
from dlmatrix.runners.executor.host_lease import HostLease
from dlmatrix.runners.executor.reuse import ReuseKey
from dlmatrix.runners.executor.runner import DoctorCheck, Runner
from dlmatrix.runners.hosts.inventory import Machine, common_temp_folder
from dlmatrix.runners.hosts.workspace import Workspace
from dlmatrix.runners.images.names import image_uri, required_uri
from dlmatrix.runners.images.resolver import ImageResolver
from dlmatrix.runners.runtimes.base import Runtime
from dlmatrix.runners.runtimes.pull import pulled_container
from dlmatrix.runners.runtimes.wheels import built_wheels, require_possible
from dlmatrix.runners.store.lease_log import LeaseLog
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import HostLost, NoVerdict


class Ec2Runner(Runner):
    """Launches instances for each allocation, and terminates them when it is done."""

    name = "ec2"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        settings = context.settings
        self._regions = regions(settings)
        self._aws = Aws(self._regions[0], context.redactor, context.cancel, settings.most_hosts)
        self._resolver = ImageResolver(context.progress, context.redactor, context.cancel, self._aws)
        self._pricing = Pricing(self._aws)
        self._budget = Budget(context.command.id, settings.max_cost)
        self._finder = CandidateFinder(self._aws, settings, self._resolver, self._pricing)
        self._live_prices: set[bool] = set()
        self._quota_waiter = QuotaWaiter()
        self._holder: Holder | None = None

    def plan(self, specs: Sequence[CellSpec]) -> Plan:
        request = replace(self.plan_options, instance_type=self._settings.instance_type)
        plan = make_plan(specs, request, self._types())
        plan.require_instance_types()
        return plan

    def estimate(self, plan: Plan) -> PlanReport:
        return replace(super().estimate(plan), lifetime=self.lifetime)

    def report(self, plan: Plan) -> PlanReport:
        return self.estimate(replace(plan, allocations=tuple(map(self._at_todays_prices, plan.allocations))))

    def account(self) -> str:
        try:
            return f"account {self._aws.caller.account}, {self._regions[0]}"
        except NoVerdict:
            return f"{self._regions[0]}, in an account that AWS would not name just now"

    @property
    def location(self) -> Flags:
        return [["--region", region] for region in self._regions]

    def asked_for(self, image: Image) -> Tested:
        if self.builds_wheels(image):
            return super().asked_for(image)
        return Tested(image=image_uri(image, self._settings, self._regions[0]))

    def plan_heading(self) -> str:
        prices = "today's prices" if self._live_prices == {True} else PRICES_AS_OF
        partly = ", or today's where AWS gave them" if len(self._live_prices) > 1 else ""
        return f"Plan for EC2 in {self._regions[0]}, at {prices}{partly}."

    def lifetime(self, allocation: Allocation) -> Lifetime:
        return Lifetime.of(allocation.jobs, self._settings.boot_timeout, self._settings.keep_seconds)

    @contextmanager
    def lease(self, allocation: Allocation, lease_log: LeaseLog) -> Iterator[HostLease]:
        image = allocation.image
        if self.builds_wheels(image):
            require_possible(image, self._settings, lease_log, self._context.cancel)
        rent = partial(self._rent, allocation, lease_log)
        with self._holder.lend(rent, allocation, lease_log) if self._holder else rent() as rental:
            provisioner, candidate, machines = rental
            runtime: Callable[[Machine, Workspace, CancelToken], Runtime]
            runtime = partial(built_wheels, image, self._uv_settings, lease_log)
            if not self.builds_wheels(image):
                uri = required_uri(image, self._settings, candidate.region)
                lease_log.aiming_at(Tested(image=uri))
                runtime = partial(self._container, uri, lease_log)
            keep = partial(provisioner.keep, self.cleanup_command)
            yield HostLease(
                allocation, lease_log, machines, runtime, keep, common_temp_folder(machines), is_held=bool(self._holder)
            )

    @contextmanager
    def holding_hosts(self, seconds: int) -> Iterator[None]:
        with closing(Holder(seconds, self._context.cancel)) as self._holder:
            try:
                yield
            finally:
                self._holder = None

    @contextmanager
    def _rent(self, allocation: Allocation, lease_log: LeaseLog) -> Iterator[Rental]:
        provisioner = self._provisioner(allocation, lease_log)
        if warning := self._aws.clock_warning:
            lease_log.warn(f"{warning} Hosts' deadlines go by AWS's, and the times in this result by this machine's.")
        with translate_errors(), self._context.cancel.on_cancel(provisioner.interrupt):
            try:
                acquire = partial(self._acquire, provisioner, allocation)
                yield Rental(provisioner, *self._quota_waiter.retry(acquire, lease_log.say, self._context.cancel))
            except HostLost as loss:
                self._context.cancel.check()
                raise provisioner.explain_loss(loss) from None
            finally:
                try:
                    provisioner.release()
                finally:
                    self._quota_waiter.holding_none(provisioner.tags.lease, had_hosts=provisioner.had_hosts)

    def reuse_key(self, allocation: Allocation) -> ReuseKey | None:
        region, image = self._regions[0], allocation.image
        names = {instance_type.name for instance_type in allocation.candidates}
        with suppress(NoVerdict, UsageError), translate_errors():
            if digest := self._resolver.digest(required_uri(image, self._settings, region)):
                return ReuseKey(digest, self._finder.ami(region, image).id, names)
        return None

    def clean_up(self) -> list[str]:
        settings, say = self._settings, self._context.progress.say
        cleanup_filter = CleanupFilter.of(settings, self._aws)
        cleanups = [Cleanup(region, cleanup_filter, settings.dry_run, say) for region in self._regions]
        with ThreadPoolExecutor() as pool:
            list(pool.map(clean_region, [Api(self._aws, region) for region in self._regions], cleanups))
        if not any(cleanup.seen or cleanup.problems for cleanup in cleanups):
            say(f"Nothing is left in EC2 in {', '.join(self._regions)}.")
        if settings.run_id and not settings.dry_run:
            shutil.rmtree(keys_folder(settings.run_id), ignore_errors=True)
        return [problem for cleanup in cleanups for problem in cleanup.problems]

    def doctor_checks(self, plan: Plan, every_cell: bool) -> Iterable[DoctorCheck]:
        doctor = Doctor(self._aws, self._settings, self._finder, self._context.command.run_id)
        return doctor.checks(self._regions, plan, every_cell)

    def _provisioner(self, allocation: Allocation, lease_log: LeaseLog) -> Provisioner:
        cells = [job.cell.name for job in allocation.jobs]
        return Provisioner(
            self._aws,
            self._settings,
            self._budget,
            self._pricing,
            lease_log,
            self._context.cancel,
            Tags.for_new_lease(self._context.command.run_id, self._aws.caller.owner, cells, self._settings.tag),
            allocation.count,
            self.lifetime(allocation).timer_seconds,
            self._holder.seconds if self._holder else 0,
        )

    def _acquire(self, provisioner: Provisioner, allocation: Allocation) -> tuple[Candidate, list[Machine]]:
        failover = Failover()
        self._quota_waiter.holding(provisioner.tags.lease)
        try:
            return provisioner.acquire(self._finder.in_regions(self._regions, allocation, failover), failover)
        except NoCapacity:
            self._quota_waiter.holding_none(provisioner.tags.lease, had_hosts=False)
            raise

    def _container(
        self, uri: str, lease_log: LeaseLog, machine: Machine, workspace: Workspace, cancel: CancelToken
    ) -> Runtime:
        with lease_log.phase("pull", f"pulling {uri}"):
            return pulled_container(machine, workspace, uri, self._resolver, self._context.command.run_id, cancel)

    def _types(self) -> list[InstanceType]:
        types, name = list(bundled_types()), self._settings.instance_type
        is_bundled = any(bundled.name == name for bundled in types)
        if name and not is_bundled and self._has_credentials:
            types += filter(None, [self._pricing.describe(self._regions[0], name)])
        return types

    def _at_todays_prices(self, allocation: Allocation) -> Allocation:
        offers = []
        if self._has_credentials:
            offers = self._pricing.offers(self._regions[0], allocation.candidates)
        self._live_prices.add(bool(offers) and offers[0].live_price)
        return replace(allocation, candidates=tuple(offer.type for offer in offers) or allocation.candidates)

    @cached_property
    def _has_credentials(self) -> bool:
        """Whether AWS can be asked. A plan needs no credentials, and looks for an instance role only under --on ec2."""
        with suppress(NoVerdict):
            return bool((aws_credentials_source() or self._settings.on == "ec2") and self._aws.caller)
        return False
