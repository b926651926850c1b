"""Finding and ending instances and groups: what a teardown and `cleanup` share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from botocore.exceptions import ClientError

from dlmatrix.runners.aws.client import DENIED, Aws, ErrorTest, error_code
from dlmatrix.runners.support.cancellation import NEVER
from dlmatrix.runners.support.waiting import polls

if TYPE_CHECKING:
    from types_boto3_ec2 import EC2Client
    from types_boto3_ec2.type_defs import FilterTypeDef, InstanceTypeDef, PlacementGroupTypeDef, SecurityGroupTypeDef

NO_SUCH_INSTANCE = "InvalidInstanceID.NotFound"
NO_SUCH_GROUP = "InvalidGroup.NotFound"
NO_SUCH_PLACEMENT_GROUP = "InvalidPlacementGroup.Unknown"
NEW_SECONDS = 20  # for which parts of AWS may not know of what another part has just made
ENDING = ("shutting-down", "terminated")
_IN_USE = ("DependencyViolation", "InvalidPlacementGroup.InUse")
# Large GPU types take many minutes to let go of their group.
_GROUP_RELEASE_SECONDS = 900


@dataclass(frozen=True)
class Api:
    """EC2 in one region. No cancellation cuts these calls short."""

    aws: Aws
    region: str

    @property
    def client(self) -> EC2Client:
        return self.aws.ec2(self.region)

    def find_instances(self, wanted: FilterTypeDef) -> list[InstanceTypeDef]:
        pages = self.client.get_paginator("describe_instances").paginate(Filters=[wanted])
        return self.aws.with_retries(lambda: list(pages.search("Reservations[].Instances[]")), cancel=NEVER)

    def find_groups(self, wanted: FilterTypeDef) -> list[SecurityGroupTypeDef]:
        pages = self.client.get_paginator("describe_security_groups").paginate(Filters=[wanted])
        return self.aws.with_retries(lambda: list(pages.search("SecurityGroups[]")), cancel=NEVER)

    def find_placement_groups(self, wanted: FilterTypeDef) -> list[PlacementGroupTypeDef]:
        reply = self.aws.with_retries(lambda: self.client.describe_placement_groups(Filters=[wanted]), cancel=NEVER)
        return [group for group in reply["PlacementGroups"] if group["State"] not in ("deleting", "deleted")]

    def terminate(self, ids: Sequence[str], retry_if: ErrorTest | None = None) -> None:
        """Terminates instances. Soon after a launch, one that is not found is not gone."""
        self.aws.with_retries(
            lambda: self.client.terminate_instances(InstanceIds=ids),
            also=[NO_SUCH_INSTANCE],
            retry_if=retry_if,
            cancel=NEVER,
        )

    def delete_group(
        self, group: str, retry_if: ErrorTest | None = None, while_waiting: Callable[[], object] = lambda: None
    ) -> None:
        """Deletes a group, once terminated instances have let go of it."""
        find = partial(self.find_groups, {"Name": "group-id", "Values": [group]})
        self._delete(partial(self.client.delete_security_group, GroupId=group), find, retry_if, while_waiting)

    def delete_placement_group(
        self, name: str, retry_if: ErrorTest | None = None, while_waiting: Callable[[], object] = lambda: None
    ) -> None:
        """Deletes a placement group, once its instances have terminated."""
        find = partial(self.find_placement_groups, {"Name": "group-name", "Values": [name]})
        self._delete(partial(self.client.delete_placement_group, GroupName=name), find, retry_if, while_waiting)

    def _delete(
        self,
        delete: Callable[[], object],
        find: Callable[[], object],
        retry_if: ErrorTest | None,
        while_waiting: Callable[[], object],
    ) -> None:
        for waited in polls():
            try:
                self.aws.with_retries(delete, retry_if=retry_if, cancel=NEVER)
                return
            except ClientError as error:
                if _means_gone(error, find):
                    return
                if error_code(error) not in _IN_USE or waited > _GROUP_RELEASE_SECONDS:
                    raise
            retry_if = None  # EC2 has now seen it
            while_waiting()


def _means_gone(error: ClientError, find: Callable[[], object]) -> bool:
    if error_code(error) in DENIED:
        # A policy that goes by tags denies what no longer exists, as that has none.
        return not find()
    return error_code(error) in (NO_SUCH_GROUP, NO_SUCH_PLACEMENT_GROUP)
