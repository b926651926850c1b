"""Finding and ending jobs, endpoints and models: what a teardown and `cleanup` share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from botocore.exceptions import ClientError

from dlmatrix.runners.aws.client import Aws, error_code
from dlmatrix.runners.sagemaker.plan import STOP_SECONDS
from dlmatrix.runners.support.cancellation import NEVER, CancelToken
from dlmatrix.runners.support.errors import NoVerdict
from dlmatrix.runners.support.waiting import polls

PREFIX = "dlmatrix-"
ENDED = ("Completed", "Failed", "Stopped")


def says(error: BaseException, *phrases: str) -> bool:
    """Whether a refusal has one of these phrases. Most are a ValidationException, told apart only by their words."""
    return isinstance(error, ClientError) and any(phrase in str(error).lower() for phrase in phrases)


@dataclass(frozen=True)
class Api:
    """SageMaker in one region."""

    aws: Aws
    region: str

    @property
    def client(self) -> Any:
        return self.aws.client("sagemaker", self.region)

    def call(self, action: str, cancel: CancelToken = NEVER, /, **request: object) -> Any:
        """Makes one request, with the usual retries."""
        return self.aws.with_retries(lambda: getattr(self.client, action)(**request), cancel=cancel)

    def find(self, action: str, key: str, /, **request: object) -> list[Any]:
        """What every page of a listing has under `key`."""
        pages = self.client.get_paginator(action).paginate(**request)
        return self.aws.with_retries(lambda: [item for page in pages for item in page[key]], cancel=NEVER)

    def stop_job(self, name: str) -> None:
        """Stops a job and waits for its end, since one that is stopping still writes to S3."""
        with unless_absent():
            try:
                self.call("stop_training_job", TrainingJobName=name)
            except ClientError as error:
                if error_code(error) != "ValidationException":  # which means that it has ended, or is ending
                    raise
            for _ in polls(3 * STOP_SECONDS):
                status = self.call("describe_training_job", TrainingJobName=name)["TrainingJobStatus"]
                if status in ENDED:
                    return
            raise NoVerdict(f"It was told to stop, and is still {status}.")

    def delete_endpoint(self, name: str, patience: int, on_wait: Callable[[], object]) -> None:
        """Deletes an endpoint. If SageMaker is still creating it, this calls `on_wait` and has to wait."""
        for tries, _ in enumerate(polls(patience)):
            try:
                self.delete("endpoint", EndpointName=name)
                return
            except ClientError as error:
                if not says(error, "in-progress"):
                    raise
            if not tries:
                on_wait()
        raise NoVerdict("SageMaker is still creating it.")

    def delete(self, kind: str, **name: str) -> None:
        with unless_absent():
            self.call(f"delete_{kind}", **name)


@contextmanager
def unless_absent() -> Iterator[None]:
    """Ends the block quietly if what it names does not exist."""
    try:
        yield
    except ClientError as error:
        if error_code(error) != "ResourceNotFound" and not says(error, "could not find", "not found", "does not exist"):
            raise
