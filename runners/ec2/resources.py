"""What a lease creates in EC2: a security group, and the instances of a launch."""

from __future__ import annotations

import threading
from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any

from botocore.exceptions import ClientError

from dlmatrix.runners.aws.client import AWS_ERRORS, DENIED, error_code
from dlmatrix.runners.aws.tags import LEASE, Tags
from dlmatrix.runners.aws.tracker import Resource, ResourceTracker
from dlmatrix.runners.ec2.api import NEW_SECONDS, NO_SUCH_GROUP, NO_SUCH_INSTANCE, NO_SUCH_PLACEMENT_GROUP, Api
from dlmatrix.runners.support.errors import NoVerdict
from dlmatrix.runners.support.waiting import Stopwatch, polls

if TYPE_CHECKING:
    from types_boto3_ec2.type_defs import FilterTypeDef, InstanceTypeDef, IpPermissionTypeDef

_SEARCH_SECONDS = 10  # for something whose creation we never heard back about


class _Tagged(Resource):
    """Something that EC2 gives an id, and that carries its lease's tag in case we never hear that id."""

    def __init__(self, api: Api, tags: Tags) -> None:
        super().__init__(api.region)
        self.ids: list[str] = []
        self._api = api
        self._tags = tags
        self._ours: FilterTypeDef = {"Name": f"tag:{LEASE}", "Values": [tags.lease]}
        self._age = Stopwatch()

    @abstractmethod
    def _find_by_tag(self) -> list[str]: ...

    def _found(self, ids: list[str]) -> None:
        self._age = Stopwatch()
        self.ids = ids
        self.created = True

    def _settle_doubt(self) -> None:
        """Looks for it by tag, if a reply is lost or late. Such a search can be empty at first."""
        for _ in polls(_SEARCH_SECONDS, longest_pause=0.2):
            if self.in_doubt and (ids := self._find_by_tag()):
                self._found(ids)
            if not self.in_doubt:
                return

    def _is_denied_while_new(self, error: BaseException) -> bool:
        """Whether this may be IAM not seeing its tags yet. A policy that goes by tags then denies us."""
        return error_code(error) in DENIED and self._age.read() < NEW_SECONDS


class SecurityGroup(_Tagged):
    """A lease's own group in one VPC."""

    def __init__(self, api: Api, tags: Tags, vpc: str) -> None:
        super().__init__(api, tags)
        self.has_had_members = False
        self._vpc = vpc
        self._group_name = f"dlmatrix-{tags.lease}"

    @property
    def name(self) -> str:
        return f"security group {' '.join(self.ids) or self._group_name}"

    def create(self, tracker: ResourceTracker, deadline: datetime) -> None:
        def request() -> None:
            try:
                reply = self._api.client.create_security_group(
                    GroupName=self._group_name,
                    Description="Temporary, for one run of dlmatrix",
                    VpcId=self._vpc,
                    TagSpecifications=[{"ResourceType": "security-group", "Tags": self._tags.until(deadline)}],
                )
            except ClientError as error:
                if error_code(error) != "InvalidGroup.Duplicate":
                    raise
                self._settle_doubt()  # the name is ours alone, so an earlier send got through
                if not self.ids:
                    raise NoVerdict(f"AWS made a security group in {self.region} and did not list it. Rerun.") from None
            else:
                self._found([reply["GroupId"]])

        tracker.create(self, request)

    def open(self, ssh_source: str | None, to_peers: bool) -> None:
        """Admits SSH from a range of addresses, and everything from the group's own members."""
        [group] = self.ids
        rules: list[IpPermissionTypeDef] = []
        if ssh_source:
            rules.append({"IpProtocol": "tcp", "FromPort": 22, "ToPort": 22, "IpRanges": [{"CidrIp": ssh_source}]})
        if to_peers:
            rules.append({"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": group}]})
        if rules:
            self._authorize(partial(self._api.client.authorize_security_group_ingress, IpPermissions=rules))

    def open_for_efa(self) -> None:
        """Lets members send anything to one another. A new group's own rule for that covers only IP."""
        rule: IpPermissionTypeDef = {"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": self.ids[0]}]}
        self._authorize(partial(self._api.client.authorize_security_group_egress, IpPermissions=[rule]))

    def _authorize(self, request: Callable[..., object]) -> None:
        try:
            self._api.aws.with_retries(lambda: request(GroupId=self.ids[0]), retry_if=self._is_not_yet_visible)
        except ClientError as error:
            if error_code(error) != "InvalidPermission.Duplicate":
                raise

    def end(self, while_waiting: Callable[[], object] = lambda: None) -> None:
        self._settle_doubt()
        for group in self.ids:
            self._api.delete_group(group, self._is_not_yet_visible, while_waiting)
        self.ids = []

    def _is_not_yet_visible(self, error: BaseException) -> bool:
        if self.has_had_members:
            return False
        return error_code(error) == NO_SUCH_GROUP or self._is_denied_while_new(error)

    def _find_by_tag(self) -> list[str]:
        return [group["GroupId"] for group in self._api.find_groups(self._ours) if group["VpcId"] == self._vpc]


class Instances(_Tagged):
    """The instances of one launch request."""

    if_left = "An instance powers itself off at its deadline."

    def __init__(
        self,
        api: Api,
        tags: Tags,
        earlier_ids: Collection[str],
        power_off: Callable[[], bool],
        own_group: SecurityGroup | None = None,
    ) -> None:
        """`earlier_ids` are the lease's other launches'. `power_off` is the way round an API that fails us."""
        super().__init__(api, tags)
        self._own_group = own_group
        self.ended_at: datetime | None = None  # when they were terminated, or told to power off
        self._earlier_ids = earlier_ids
        self._power_off = power_off
        self._terminated = False
        self._terminating = threading.Lock()

    @property
    def name(self) -> str:
        return " ".join(self.ids) or f"the instances tagged {LEASE}={self._tags.lease}"

    def launch(self, tracker: ResourceTracker, request: Mapping[str, Any]) -> list[InstanceTypeDef]:
        def run_instances() -> list[InstanceTypeDef]:
            instances = self._api.client.run_instances(**request)["Instances"]
            self._found([instance["InstanceId"] for instance in instances])
            return instances

        def names_something_new(error: BaseException) -> bool:
            if is_about_the_profile(error):
                return self._age.read() < NEW_SECONDS
            return error_code(error) in (NO_SUCH_GROUP, NO_SUCH_PLACEMENT_GROUP)

        return tracker.create(self, run_instances, names_something_new)

    def describe(self) -> list[InstanceTypeDef]:
        """The instances as they are now, in a fixed order."""
        reply = self._api.aws.with_retries(
            lambda: self._api.client.describe_instances(InstanceIds=self.ids), also=[NO_SUCH_INSTANCE]
        )
        instances = [instance for reservation in reply["Reservations"] for instance in reservation["Instances"]]
        return sorted(instances, key=lambda instance: instance["InstanceId"])

    def terminate(self) -> None:
        """Asks EC2 to end the instances. Safe from any thread, at any moment."""
        with self._terminating:
            self._settle_doubt()
            if self.ids and not self._terminated:
                self._api.terminate(self.ids, self._is_denied_while_new)
                self._terminated = True
                self.ended_at = self.ended_at or self._api.aws.now()

    def end(self) -> None:
        try:
            self.terminate()
        except AWS_ERRORS:
            if not self.ended_at and self._power_off():
                self.ended_at = self._api.aws.now()
                self.if_left = "Every host was told over SSH to power off now, which terminates it."
            raise
        if not self.in_doubt:
            return
        if self._own_group is None:
            raise NoVerdict("AWS never confirmed this launch, and does not list it.")
        # EC2 deletes no group that an instance uses, and launches nothing into one that is gone.
        self._own_group.end(while_waiting=self.terminate)
        self.terminate()

    def _find_by_tag(self) -> list[str]:
        tagged = [instance["InstanceId"] for instance in self._api.find_instances(self._ours)]
        return [name for name in tagged if name not in self._earlier_ids]


def is_about_the_profile(error: BaseException) -> bool:
    """Whether EC2 does not know the instance profile, as happens for some seconds after IAM has made one."""
    return error_code(error) == "InvalidParameterValue" and "iaminstanceprofile" in str(error).lower().replace(" ", "")
