"""Copying a job's streams from CloudWatch to its log files, as they grow."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

from dlmatrix.runners.aws.client import AWS_ERRORS, DENIED, error_code, explain
from dlmatrix.runners.hosts.base import Sink
from dlmatrix.runners.sagemaker.api import Api
from dlmatrix.runners.support.cancellation import CancelToken

_LAG_SECONDS = 2
_MOST_LATE_ROUNDS = 10


class Logs:
    """The streams of one log group whose names have a prefix."""

    def __init__(self, api: Api, group: str, prefix: str, sinks: Sequence[Sink]) -> None:
        """`sinks` has one for each host."""
        self._client = api.aws.client("logs", api.region)
        self._group = group
        self._prefix = {"logStreamNamePrefix": prefix} if prefix else {}
        self._sinks = sinks
        self._tokens: dict[str, dict[str, str]] = {}
        self._trouble: str | None = None

    def poll(self) -> bool:
        """Copies what is new, and says whether to ask again. No verdict hangs on logs, so trouble is only noted."""
        try:
            pages = self._client.get_paginator("describe_log_streams").paginate(
                logGroupName=self._group, **self._prefix
            )
            copied = [self._copy(stream) for stream in pages.search("logStreams[].logStreamName")]
        except AWS_ERRORS as error:
            absent = error_code(error) == "ResourceNotFoundException"
            self._trouble = None if absent else explain(error)
            return not absent and error_code(error) not in DENIED
        self._trouble = None
        return any(copied)

    def finish(self, cancel: CancelToken) -> None:
        """Waits for the last lines, which say what went wrong and arrive after the job has ended."""
        self.poll()
        for _ in range(_MOST_LATE_ROUNDS):
            cancel.sleep(_LAG_SECONDS)
            if not self.poll():
                break
        if self._trouble:
            self._sinks[0](f"[dlmatrix could not read {self._group}: {self._trouble}]\n".encode())

    def _copy(self, stream: str) -> bool:
        host = re.search(r"/algo-(\d+)-", stream)
        sink = self._sinks[0]
        if host:
            sink = self._sinks[(int(host[1]) - 1) % len(self._sinks)]
        copied = False
        for event in self._events(stream):
            sink(event["message"].encode(errors="replace") + b"\n")
            copied = True
        return copied

    def _events(self, stream: str) -> Iterator[Any]:
        """A stream's new events. boto3 has no paginator for them: the end is where the same token comes back."""
        while True:
            token = self._tokens.get(stream, {})
            page = self._client.get_log_events(
                logGroupName=self._group, logStreamName=stream, startFromHead=True, **token
            )
            yield from page["events"]
            self._tokens[stream] = {"nextToken": page["nextForwardToken"]}
            if self._tokens[stream] == token:
                return
