"""One lease's life on EC2: find a host, get in, and in the end give it back and settle the bill."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from botocore.exceptions import ClientError

from dlmatrix.matrix.planning.cost import usd
from dlmatrix.matrix.results.result import HostResult
from dlmatrix.runners.aws.budget import Budget, OverBudget
from dlmatrix.runners.aws.client import AWS_ERRORS, DENIED, Aws, error_code, error_message, explain
from dlmatrix.runners.aws.tags import Tags
from dlmatrix.runners.aws.tracker import ResourceTracker
from dlmatrix.runners.config.settings import Ec2Settings
from dlmatrix.runners.ec2 import efa
from dlmatrix.runners.ec2.api import Api
from dlmatrix.runners.ec2.boot import Boot, Died, living
from dlmatrix.runners.ec2.failover import Failover
from dlmatrix.runners.ec2.keep import keep_host
from dlmatrix.runners.ec2.launch_request import Candidate, launch_request
from dlmatrix.runners.ec2.network import ssh_source
from dlmatrix.runners.ec2.placement_group import PlacementGroup
from dlmatrix.runners.ec2.pricing import Pricing
from dlmatrix.runners.ec2.resources import Instances, SecurityGroup, is_about_the_profile
from dlmatrix.runners.ec2.userdata import Access, power_off_in, user_data
from dlmatrix.runners.hosts.fabric_ssh import CloudState, FabricHost
from dlmatrix.runners.hosts.inventory import Machine
from dlmatrix.runners.store.lease_log import LeaseLog
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import HostLost, NoVerdict, Preempted

if TYPE_CHECKING:
    from types_boto3_ec2.type_defs import InstanceTypeDef


@dataclass
class _Launch:
    """One launch request, and what has come of it. The times are by AWS's clock."""

    candidate: Candidate
    instances: Instances
    started: datetime
    deadline: datetime
    hosts: list[FabricHost] = field(default_factory=list)


@dataclass
class Provisioner:
    """Gets `count` hosts for one lease, each of which ends itself after `timer_seconds`."""

    aws: Aws
    settings: Ec2Settings
    budget: Budget
    pricing: Pricing
    lease_log: LeaseLog
    cancel: CancelToken
    tags: Tags
    count: int
    timer_seconds: int
    spare_seconds: int = 0  # added to the timer, as far as the budget goes

    def __post_init__(self) -> None:
        self._access = Access.new(self.settings)
        self._tracker = ResourceTracker(self.aws, self.lease_log, self.cancel)
        self._groups: dict[str, SecurityGroup] = {}  # by VPC
        self._placement_groups: dict[str, PlacementGroup] = {}  # by zone
        self._launch: _Launch | None = None
        self._earlier_ids: list[str] = []
        self._spent = 0.0
        self._kept_until: datetime | None = None

    @property
    def had_hosts(self) -> bool:
        return bool(self._earlier_ids or (self._launch and self._launch.instances.created))

    @property
    def seconds_left(self) -> float:
        """Until the hosts end themselves."""
        assert self._launch
        return (self._launch.deadline - self.aws.now()).total_seconds()

    def acquire(self, candidates: Iterable[Candidate], failover: Failover) -> tuple[Candidate, list[Machine]]:
        """The first candidate that launches and boots. `failover` learns why each of the others did not."""
        for candidate in filter(failover.worth_trying, candidates):
            try:
                return candidate, self._try(candidate)
            except OverBudget as refusal:
                failover.over_budget(candidate, str(refusal))
            except ClientError as error:
                # While a launch is in doubt, another could be a second one.
                if self._launch or not failover.refused(candidate, error_code(error), error_message(error)):
                    raise NoVerdict(_with_remedy(error)) from None
                self.lease_log.say(f"no {candidate}: {error_code(error)}")
            except Died as death:
                if not failover.refused(candidate, death.code, str(death)):
                    raise NoVerdict(f"{death}. {death.remedy}") from None
                self.lease_log.say(str(death))
                self._discard_launch()
        raise failover.error()

    def interrupt(self) -> None:
        """Terminates the hosts at once, from whichever thread. `release` deals with any failure."""
        if launch := self._launch:
            with suppress(*AWS_ERRORS):
                launch.instances.terminate()
        self._disconnect()

    def explain_loss(self, loss: HostLost) -> NoVerdict:
        """Adds what EC2 knows to the news that a host stopped answering."""
        assert self._launch
        try:
            living(self._launch.instances.describe())
        except Died as death:
            if death.code.startswith("Server.Spot"):
                return Preempted(f"{death}.")
            if death.powered_itself_off:
                return HostLost(f"{death}: it powered itself off, by its timer or by a check's doing.")
            return HostLost(f"{death}. Rerun to get another.")
        except AWS_ERRORS:
            return loss
        return HostLost(f"{loss} EC2 lists it as running, so it has hung or the network has failed. Rerun.")

    def keep(self, cleanup_command: str, lines: Mapping[str, Sequence[str]]) -> None:
        """Leaves the hosts up for --keep-minutes. `lines` run each host's checks again."""
        assert self._launch
        until = min(self._launch.deadline, self.aws.now() + timedelta(seconds=self.settings.keep_seconds))
        for host in self._launch.hosts:
            login = keep_host(host, self.settings, self._access, self.tags.run_id)
            steps = "\n  ".join([login, *lines.get(host.name, [])])
            self.lease_log.say(f"keeping {host.name} until {until:%H:%M} UTC. To run a check there again:\n  {steps}")
        self.lease_log.say(f"to end it sooner, and to remove its security group: {cleanup_command}")
        self._kept_until = until

    def release(self) -> None:
        """Ends all that was made, unless it is to be kept, and settles the bill."""
        self._disconnect()
        if self._kept_until and not self.cancel.is_set:
            self._tracker.keep_all()
            self._bill(kept_until=self._kept_until)
        elif self._tracker.is_empty:
            self._bill()
        else:
            with self.lease_log.phase("teardown", "tearing down"):
                self._tracker.release()
            self._bill()

    def _try(self, candidate: Candidate) -> list[Machine]:
        # A spot price can rise, though not past the on-demand one.
        price = candidate.type.usd_per_hour
        seconds = self._affordable_seconds(self.count * price)
        self.budget.reserve(self.tags.lease, self._spent + self.count * usd(price, seconds))
        what = f"{self.count} x {candidate}" if self.count > 1 else candidate
        with self.lease_log.phase("launch", f"launching {what} (${price:.3g} an hour)"):
            launch, described = self._send_request(candidate, seconds)
        self._record(launch, 0)
        self.lease_log.spending.begin(launch.instances, self.count * candidate.type.usd_per_hour)
        with self.lease_log.phase("boot", f"waiting for {', '.join(launch.instances.ids)} to boot"):
            boot = Boot(launch.instances, launch.candidate, self._access, self.settings, self.cancel)
            described = boot.wait_for_addresses(described, self.lease_log.say)
            launch.hosts = [boot.host(instance) for instance in described]
            addresses = [instance["PrivateIpAddress"] for instance in described]
            machines = list(map(boot.enter, launch.hosts, addresses))
        if self.count > 1:
            for warning in efa.warnings_about(launch.candidate, machines):
                self.lease_log.warn(warning)
        return machines

    def _affordable_seconds(self, usd_per_hour: float) -> int:
        if not (self.spare_seconds and usd_per_hour):
            return self.timer_seconds + self.spare_seconds
        # A second less, so that no rounding takes it past the cap.
        affordable = int(3600 * (self.budget.left_for(self.tags.lease) - self._spent) / usd_per_hour) - 1
        return max(self.timer_seconds, min(self.timer_seconds + self.spare_seconds, affordable))

    def _send_request(self, candidate: Candidate, seconds: int) -> tuple[_Launch, list[InstanceTypeDef]]:
        settings, api = self.settings, Api(self.aws, candidate.region)
        started = self.aws.now()
        deadline = started + timedelta(seconds=seconds)
        groups = candidate.subnet.groups or self._own_group(api, candidate, deadline).ids
        if candidate.efa:
            candidate = self._ready_for_efa(api, candidate, deadline)
        login_key = None if settings.key_name else self._access.public_login_key
        data = user_data(deadline, self._access.host_key, login_key, settings.ssh_user)
        request = launch_request(candidate, self.count, groups, data, self.tags, deadline, settings)
        own_group = self._groups.get(candidate.subnet.vpc)
        instances = Instances(api, self.tags, self._earlier_ids, self._power_off, own_group)
        self._launch = launch = _Launch(candidate, instances, started, deadline)
        try:
            described = instances.launch(self._tracker, request)
        finally:
            if not instances.created and not instances.in_doubt:
                self._launch = None
        if own_group:
            own_group.has_had_members = True
        return launch, described

    def _own_group(self, api: Api, candidate: Candidate, deadline: datetime) -> SecurityGroup:
        vpc = candidate.subnet.vpc
        if vpc not in self._groups:
            source = ssh_source(candidate.subnet, self.settings)
            group = SecurityGroup(api, self.tags, vpc)
            group.create(self._tracker, deadline)
            group.open(source, to_peers=self.count > 1)
            self._groups[vpc] = group
        return self._groups[vpc]

    def _ready_for_efa(self, api: Api, candidate: Candidate, deadline: datetime) -> Candidate:
        """The candidate in a placement group. Where IAM denies a part of this, the launch does without that."""
        try:
            if not candidate.subnet.groups:
                self._groups[candidate.subnet.vpc].open_for_efa()
        except ClientError as error:
            if error_code(error) not in DENIED:
                raise
            self.lease_log.warn(efa.denied_warning(explain(error)))
            return replace(candidate, efa=0)
        zone = candidate.subnet.zone
        if zone not in self._placement_groups:
            group = PlacementGroup(api, self.tags, zone)
            try:
                group.create(self._tracker, deadline)
            except ClientError as error:
                if error_code(error) not in (*DENIED, "PlacementGroupLimitExceeded"):
                    raise
                self.lease_log.warn(f"The hosts are in no placement group, so may be far apart. {explain(error)}")
                return candidate
            self._placement_groups[zone] = group
        return replace(candidate, placement_group=self._placement_groups[zone].group_name)

    def _discard_launch(self) -> None:
        """Ends a launch of which an instance has died, to make way for another."""
        assert self._launch
        self._disconnect()
        self._tracker.end(self._launch.instances)
        self._bill()
        self._earlier_ids += self._launch.instances.ids
        self._launch = None

    def _power_off(self) -> bool:
        """Tells each host over SSH to end itself, and says whether all of them heard."""

        def tell(host: FabricHost) -> bool:
            with suppress(NoVerdict), closing(FabricHost(host.name, host.login, lambda: CloudState.RUNNING)) as again:
                return not again.run(power_off_in(0)).code
            return False

        if not (self._launch and self._launch.hosts):
            return False
        with ThreadPoolExecutor() as pool:
            return all(pool.map(tell, self._launch.hosts))

    def _bill(self, kept_until: datetime | None = None) -> None:
        """Replaces the reservation with what the hosts cost. What we could not end is billed until its deadline."""
        if launch := self._launch:
            candidate = launch.candidate
            spot_price = None
            if candidate.spot:
                spot_price = self.pricing.spot_price(candidate.region, candidate.subnet.zone, candidate.type.name)
            until = kept_until or launch.instances.ended_at or launch.deadline
            seconds = (min(until, launch.deadline) - launch.started).total_seconds()
            cost_each = usd(spot_price or candidate.type.usd_per_hour, seconds)
            self._spent += self.count * cost_each
            self._record(launch, cost_each)
            self.lease_log.spending.end(launch.instances)
        with suppress(OSError):
            self.budget.settle(self.tags.lease, self._spent)

    def _record(self, launch: _Launch, cost_each: float) -> None:
        candidate = launch.candidate
        hardware, type_name = str(candidate.type.hardware), candidate.type.name
        for name in launch.instances.ids:
            self.lease_log.host(
                HostResult(name, hardware, type_name, candidate.region, candidate.ami.id, candidate.spot, cost_each)
            )

    def _disconnect(self) -> None:
        if launch := self._launch:
            for host in launch.hosts:
                host.close()


def _with_remedy(error: ClientError) -> str:
    if error_code(error) in DENIED and "SecurityGroup" in error.operation_name:
        return f"{explain(error)} With your own --security-group, none is created."
    if error_code(error).startswith("InvalidKeyPair"):
        return f"{explain(error)} A key pair holds in one region: check --key-name."
    if is_about_the_profile(error):
        return f"{explain(error)} Check --instance-profile."
    return explain(error)
