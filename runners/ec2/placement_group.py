"""The cluster placement group that keeps a lease's hosts close together on the network."""

from __future__ import annotations

from datetime import datetime

from botocore.exceptions import ClientError

from dlmatrix.runners.aws.client import DENIED, error_code
from dlmatrix.runners.aws.tags import Tags
from dlmatrix.runners.aws.tracker import Resource, ResourceTracker
from dlmatrix.runners.ec2.api import NEW_SECONDS, NO_SUCH_PLACEMENT_GROUP, Api
from dlmatrix.runners.support.waiting import Stopwatch


class PlacementGroup(Resource):
    """A lease's own group for one zone, since its first instance ties a group to that zone."""

    def __init__(self, api: Api, tags: Tags, zone: str) -> None:
        super().__init__(api.region)
        self.group_name = f"dlmatrix-{tags.lease}-{zone}"
        self._api = api
        self._tags = tags
        self._age = Stopwatch()

    @property
    def name(self) -> str:
        return f"placement group {self.group_name}"

    def create(self, tracker: ResourceTracker, deadline: datetime) -> None:
        def request() -> None:
            try:
                self._api.client.create_placement_group(
                    GroupName=self.group_name,
                    Strategy="cluster",
                    TagSpecifications=[{"ResourceType": "placement-group", "Tags": self._tags.until(deadline)}],
                )
            except ClientError as error:
                # The name is ours alone, so a duplicate shows that an earlier send got through.
                if error_code(error) != "InvalidPlacementGroup.Duplicate":
                    raise
            self._age = Stopwatch()

        tracker.create(self, request)

    def end(self) -> None:
        self._api.delete_placement_group(self.group_name, self._is_not_yet_visible)

    def _is_not_yet_visible(self, error: BaseException) -> bool:
        return error_code(error) in (NO_SUCH_PLACEMENT_GROUP, *DENIED) and self._age.read() < NEW_SECONDS
