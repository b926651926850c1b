"""A trained model behind a real endpoint: model, configuration, endpoint, and one invocation."""

from __future__ import annotations

import textwrap
import time
from collections.abc import Callable
from functools import partial

from botocore.exceptions import ClientError

from dlmatrix.container_tests.harness import proof
from dlmatrix.runners.aws.client import error_code, error_message, through_outage
from dlmatrix.runners.aws.quota_wait import NoCapacity
from dlmatrix.runners.aws.tracker import ResourceTracker
from dlmatrix.runners.executor.artifacts import AttemptArtifacts
from dlmatrix.runners.sagemaker.api import Api
from dlmatrix.runners.sagemaker.logs import Logs
from dlmatrix.runners.sagemaker.plan import endpoint_start_seconds
from dlmatrix.runners.sagemaker.requests import JobRequests
from dlmatrix.runners.sagemaker.resources import NamedResource
from dlmatrix.runners.sagemaker.training import verdict_of
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import NoVerdict
from dlmatrix.runners.support.waiting import polls
from dlmatrix.runners.verdict.judge import Verdict

_NO_TIMER = "An endpoint has no timer, and is billed until it is deleted."
_REPLY_SECONDS = 70  # SageMaker gives the container 60
_THE_IMAGES_FAULT = ("health check", "cannotstartcontainer", "model process exited")


class Endpoint:
    """Serves what a training job has trained, and judges its answer."""

    def __init__(
        self,
        api: Api,
        requests: JobRequests,
        tracker: ResourceTracker,
        artifacts: AttemptArtifacts,
        say: Callable[[str], None],
        cancel: CancelToken,
        cleanup_command: str,
    ) -> None:
        self._api = api
        self._requests = requests
        self._tracker = tracker
        self._artifacts = artifacts
        self._say = say
        self._cancel = cancel
        self._cleanup_command = cleanup_command
        self._created: float | None = None
        self.log = artifacts.folder / "endpoint.log"

    @property
    def billed_seconds(self) -> float:
        if self._created:
            return time.monotonic() - self._created
        return 0

    def run(self) -> Verdict:
        if problem := proof.missing_exchange(self._artifacts.files):
            return verdict_of(problem)
        self._create()
        with self._artifacts.open(self.log) as log:
            problem = self._wait_for_service() or self._invoke()
            logs = Logs(self._api, f"/aws/sagemaker/Endpoints/{self._requests.name}", "", [log.write])
            logs.finish(self._cancel)
        return verdict_of(problem)

    def _create(self) -> None:
        api, requests, name = self._api, self._requests, self._requests.name
        model = NamedResource(api, f"model {name}", partial(api.delete, "model", ModelName=name))
        model.create(self._tracker, "create_model", requests.model())

        delete = partial(api.delete, "endpoint_config", EndpointConfigName=name)
        configuration = NamedResource(api, f"endpoint configuration {name}", delete)
        configuration.create(self._tracker, "create_endpoint_config", requests.endpoint_config())

        delete = partial(api.delete_endpoint, name, requests.settings.boot_timeout, self._say_why_we_wait)
        endpoint = NamedResource(api, f"endpoint {name}", delete, _NO_TIMER)
        endpoint.create(self._tracker, "create_endpoint", requests.endpoint())
        self._created = time.monotonic()

    def _say_why_we_wait(self) -> None:
        self._say(
            "SageMaker will not delete an endpoint while it is creating it, so this waits. "
            f"If you leave now, it is billed until you run: {self._cleanup_command}"
        )

    def _wait_for_service(self) -> str | None:
        """Waits until the endpoint is in service, or says what the image did wrong."""
        name = self._requests.name
        patience = endpoint_start_seconds(self._requests.settings.boot_timeout)
        describe = partial(self._api.call, "describe_endpoint", self._cancel, EndpointName=name)
        for _ in polls(patience, self._cancel):
            endpoint = through_outage(describe, "follow the endpoint", self._say, self._cancel)
            if endpoint["EndpointStatus"] != "Creating":
                break
        else:
            raise NoVerdict(f"The endpoint {name} was not in service after {patience} s. Raise --boot-timeout.")
        if endpoint["EndpointStatus"] == "InService":
            return None
        reason = endpoint.get("FailureReason", endpoint["EndpointStatus"]).strip()
        if "capacity" in reason.lower():
            raise NoCapacity(reason)
        if any(sign in reason.lower() for sign in _THE_IMAGES_FAULT):
            return f"the endpoint failed: {reason}"
        raise NoVerdict(f"SageMaker could not start the endpoint {name}: {reason} Check what --role may read.")

    def _invoke(self) -> str | None:
        aws, json = self._api.aws, "application/json"
        runtime = aws.client("sagemaker-runtime", self._api.region, timeout=_REPLY_SECONDS)
        body = (self._artifacts.files / proof.REQUEST).read_bytes()
        invoke = partial(runtime.invoke_endpoint, EndpointName=self._requests.name, ContentType=json, Accept=json)
        try:
            answer = aws.with_retries(lambda: invoke(Body=body)["Body"].read(), cancel=self._cancel)
        except ClientError as error:
            if error_code(error) != "ModelError":
                raise
            return f"/invocations failed: {textwrap.shorten(error_message(error), 300)}"
        return proof.wrong_answer(self._artifacts.files, answer)
