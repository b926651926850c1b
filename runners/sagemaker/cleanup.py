"""Finding by tag what earlier runs left in one region of SageMaker."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

from botocore.exceptions import ClientError

from dlmatrix.runners.aws.cleanup import Cleanup
from dlmatrix.runners.aws.tags import RUN_ID, tags_of
from dlmatrix.runners.sagemaker.api import ENDED, PREFIX, Api, unless_absent
from dlmatrix.runners.sagemaker.s3 import Bucket


def clean_region(api: Api, cleanup: Cleanup, buckets: Iterable[Bucket], patience: int) -> None:
    """Ends what is billed first. Raises what AWS does, if it will not say what there is.

    `patience` is how many seconds to wait for an endpoint that is still being created.
    """
    still_there: set[str] = set()  # an attempt's things share a name, and need one another
    refusals: list[ClientError] = []

    def end(kind: str, name: str, tags: Mapping[str, str], action: Callable[[], None]) -> None:
        if RUN_ID not in tags or cleanup.filter.run_id not in (None, tags[RUN_ID]):
            return
        if not cleanup.end(kind, name, tags, action, in_use=name in still_there):
            still_there.add(name)

    def ours(kind: str, action: str, key: str) -> Iterator[tuple[str, dict[str, str]]]:
        """One search that AWS refuses must not spare what the others find."""
        try:
            yield from _ours(api, kind, action, key)
        except ClientError as error:
            refusals.append(error)

    for name, tags in ours("TrainingJob", "list_training_jobs", "TrainingJobSummaries"):
        end("training job", name, tags, partial(api.stop_job, name))
    for name, tags in ours("Endpoint", "list_endpoints", "Endpoints"):
        on_wait = partial(cleanup.say, f"waiting up to {patience} s for SageMaker to finish creating endpoint {name}")
        end("endpoint", name, tags, partial(api.delete_endpoint, name, patience, on_wait))
    for name, tags in ours("EndpointConfig", "list_endpoint_configs", "EndpointConfigs"):
        end("endpoint configuration", name, tags, partial(api.delete, "endpoint_config", EndpointConfigName=name))
    for name, tags in ours("Model", "list_models", "Models"):
        end("model", name, tags, partial(api.delete, "model", ModelName=name))
    for bucket in filter(Bucket.exists, buckets):
        for folder in bucket.folders():
            end(f"folder in s3://{bucket.name} of", folder.name, folder.tags(), folder.remove)
    if refusals:
        raise refusals[0]


def _ours(api: Api, kind: str, action: str, key: str) -> Iterator[tuple[str, dict[str, str]]]:
    """The name and the tags of each thing of a kind that is named like ours and has not ended."""
    for item in api.find(action, key, NameContains=PREFIX):
        # SageMaker lists a job for ever.
        if item.get("TrainingJobStatus") in ENDED or item.get("EndpointStatus") == "Deleting":
            continue
        with unless_absent():
            tags = api.find("list_tags", "Tags", ResourceArn=item[f"{kind}Arn"])
            yield item[f"{kind}Name"], tags_of({"Tags": tags})
