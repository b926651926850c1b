"""What `doctor` looks at in EC2. Every request here only reads, or is a dry run."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from botocore.exceptions import ClientError

from dlmatrix.matrix.planning.plan import Allocation, Plan
from dlmatrix.runners.aws.client import Aws, error_code, translate_errors
from dlmatrix.runners.aws.tags import Tags
from dlmatrix.runners.config.settings import Ec2Settings
from dlmatrix.runners.ec2.candidates import CandidateFinder
from dlmatrix.runners.ec2.failover import quota_for
from dlmatrix.runners.ec2.launch_request import launch_request
from dlmatrix.runners.ec2.network import ssh_source
from dlmatrix.runners.ec2.userdata import Access
from dlmatrix.runners.executor.runner import DoctorCheck
from dlmatrix.runners.support.errors import NoVerdict


@dataclass(frozen=True)
class Doctor:
    """Looks at what a run on EC2 would need."""

    aws: Aws
    settings: Ec2Settings
    finder: CandidateFinder
    run_id: str

    def checks(self, regions: Sequence[str], plan: Plan, every_cell: bool) -> Iterator[DoctorCheck]:
        yield DoctorCheck("credentials", lambda: self.aws.caller.owner, vital=True)
        yield DoctorCheck("login key", self._login_key)
        allocations = plan.allocations
        if not every_cell:
            # The newest image for each type stands for the rest, and only the CPU is a must.
            alone = [allocation for allocation in allocations if allocation.count == 1]
            alone.sort(key=lambda allocation: not allocation.image.is_wheels_only)  # wheels try no registry
            by_type = {allocation.candidates[0].name: allocation for allocation in alone}
            allocations = tuple(by_type.values())
        for region in regions:
            yield DoctorCheck(f"network in {region}", partial(self._network, region))
            for allocation in allocations:
                required = every_cell or allocation.image.processor == "cpu"
                subject = f"{allocation.count} x {allocation.candidates[0].name} in {region}"
                launch, quota = partial(self._launch, region, allocation), partial(self._quota, region, allocation)
                yield DoctorCheck(f"{subject} for {allocation.image}", launch, required)
                yield DoctorCheck(f"quota for {subject}", quota, required)

    def _login_key(self) -> str:
        if Access.new(self.settings).throw_away:
            return "made for each host"
        return "usable"

    def _network(self, region: str) -> str:
        with translate_errors():
            subnets = self.finder.subnets(region)
        zones = ", ".join(dict.fromkeys(subnet.zone for subnet in subnets))
        if subnets[0].groups:
            return f"{zones}; your own groups have to admit SSH"
        create = partial(
            self.aws.ec2(region).create_security_group,
            GroupName="dlmatrix-doctor",
            Description="A dry run",
            VpcId=subnets[0].vpc,
            TagSpecifications=[{"ResourceType": "security-group", "Tags": self._tags().until(self.aws.now())}],
            DryRun=True,
        )
        self._dry_run(create)
        source = ssh_source(subnets[0], self.settings) or "nobody but through the proxy"
        return f"{zones}; SSH would be open to {source}"

    def _launch(self, region: str, allocation: Allocation) -> str:
        candidate = replace(self.finder.in_region(region, allocation)[0], spot=self.settings.spot)
        groups = candidate.subnet.groups
        request = launch_request(candidate, allocation.count, groups, "", self._tags(), self.aws.now(), self.settings)
        self._dry_run(partial(self.aws.ec2(region).run_instances, **request, DryRun=True))
        return f"{candidate.type.name} may be launched, from {candidate.ami.id}"

    def _quota(self, region: str, allocation: Allocation) -> str:
        wanted = allocation.candidates[0]
        quota = quota_for(wanted.name, spot=False)
        needed = allocation.count * wanted.hardware.cores
        client = self.aws.client("service-quotas", region)
        try:
            with translate_errors():
                reply = self.aws.with_retries(lambda: client.get_service_quota(ServiceCode="ec2", QuotaCode=quota.code))
        except NoVerdict as problem:
            return f"not known, which does not stop a run. {problem}"
        allowed = reply["Quota"]["Value"]
        if allowed < needed:
            raise NoVerdict(
                f'"{quota.name}" ({quota.code}) allows {allowed:g} vCPUs and this takes {needed}. '
                "Ask for more in Service Quotas."
            )
        return f"{allowed:g} vCPUs, of which this takes {needed}"

    def _tags(self) -> Tags:
        return Tags.for_new_lease(self.run_id, self.aws.caller.owner, ["doctor"], self.settings.tag)

    def _dry_run(self, call: Callable[[], object]) -> None:
        with translate_errors():
            try:
                self.aws.with_retries(call)
            except ClientError as error:
                if error_code(error) != "DryRunOperation":
                    raise
