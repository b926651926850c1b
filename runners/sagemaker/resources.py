"""What an attempt creates in SageMaker and S3. We choose every name, so nothing has to be searched for."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from botocore.exceptions import ClientError

from dlmatrix.runners.aws.client import error_code, explain
from dlmatrix.runners.aws.quota_wait import OverQuota
from dlmatrix.runners.aws.tracker import Resource, ResourceTracker
from dlmatrix.runners.sagemaker.api import Api, says


class NamedResource(Resource):
    """A job, a model, an endpoint, its configuration, or a folder, with the call that ends it."""

    def __init__(self, api: Api, name: str, end: Callable[[], object], if_left: str = "") -> None:
        super().__init__(api.region)
        self.if_left = if_left
        self._api = api
        self._name = name
        self._end = end

    @property
    def name(self) -> str:
        return self._name

    def create(self, tracker: ResourceTracker, action: str, request: Mapping[str, object]) -> None:
        def send() -> None:
            try:
                getattr(self._api.client, action)(**request)
            except ClientError as error:
                if error_code(error) == "ResourceLimitExceeded":
                    raise OverQuota(f"{explain(error)} Service Quotas can raise that.") from None
                # The name is ours alone, so if it is taken, an earlier send got through.
                if error_code(error) != "ResourceInUse" and not says(error, "already existing"):
                    raise

        tracker.create(self, send, _names_something_new)

    def end(self) -> None:
        self._end()


def _names_something_new(error: BaseException) -> bool:
    """Whether SageMaker may just not see yet what we made a moment ago."""
    return says(error, "could not find model", "could not find endpoint")
