"""All that one lease creates in AWS. Each thing is noted, for the teardown and in the results, before it is made."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Protocol, TypeVar

from dlmatrix.runners.aws.client import AWS_ERRORS, Aws, ErrorTest, error_code, explain, outcome_unknown, through_outage
from dlmatrix.runners.support.cancellation import NEVER, CancelToken
from dlmatrix.runners.support.errors import NoVerdict

T = TypeVar("T")


class Resource(ABC):
    """One thing in AWS that has to be ended, however often the request for it is sent."""

    if_left = ""  # a sentence on what becomes of it if it cannot be ended

    def __init__(self, region: str) -> None:
        self.region = region
        self.created = False
        self.in_flight = False
        self.unheard = False  # a reply was lost, so it may exist although AWS never said so

    @property
    @abstractmethod
    def name(self) -> str:
        """What messages call it."""

    @abstractmethod
    def end(self) -> None:
        """Ends it, and is safe to repeat. Raises what AWS does, or NoVerdict."""

    @property
    def in_doubt(self) -> bool:
        """Whether we do not know if it exists."""
        return not self.created and (self.in_flight or self.unheard)


class LeftoverLog(Protocol):
    """The part of a lease's log that a teardown needs."""

    def say(self, text: str) -> None: ...
    def note_leftover(self, what: str) -> None: ...
    def forget_leftover(self, what: str) -> None: ...
    def left_behind(self, what: str) -> None: ...


class ResourceTracker:
    """Creates resources, and sees to it that each is either ended or named in the results."""

    def __init__(self, aws: Aws, log: LeftoverLog, cancel: CancelToken) -> None:
        self._aws = aws
        self._log = log
        self._cancel = cancel
        self._notes: dict[Resource, str] = {}

    @property
    def is_empty(self) -> bool:
        return not self._notes

    def add(self, resource: Resource) -> None:
        """Takes charge of a resource. The results list it from now on, in case we never get to end it."""
        note = f"Not ended when this result was written: {resource.name} in {resource.region}. {resource.if_left}"
        self._notes[resource] = note.strip()
        self._log.note_leftover(self._notes[resource])

    def forget(self, resource: Resource) -> None:
        """Lets go of a resource that has ended by itself, or never came to be."""
        self._log.forget_leftover(self._notes.pop(resource))

    def keep_all(self) -> None:
        """Lets go of everything, because the user wants it left."""
        for resource in list(self._notes):
            self.forget(resource)

    def create(self, resource: Resource, request: Callable[[], T], retry_if: ErrorTest | None = None) -> T:
        """Sends the request for a resource until AWS answers. The request must be safe to repeat."""

        def send() -> T:
            # In this order, so that whoever reacts to a cancellation knows of every request that may follow.
            resource.in_flight = True
            try:
                self._cancel.check()
                reply = request()
                resource.created = True
            except AWS_ERRORS as error:
                if outcome_unknown(error):
                    resource.unheard = True
                elif "Capacity" in error_code(error):
                    # Had an earlier send of this request made anything, that would have been the reply.
                    resource.unheard = False
                raise
            finally:
                resource.in_flight = False
            return reply

        self.add(resource)
        try:
            return self._aws.with_retries(send, retry_if=retry_if, cancel=self._cancel)
        finally:
            if not resource.created and not resource.in_doubt:
                self.forget(resource)

    def end(self, resource: Resource) -> None:
        """Ends one resource, waiting out an outage if need be."""
        through_outage(resource.end, f"end {resource.name}", self._log.say, NEVER)
        self.forget(resource)

    def release(self) -> list[Resource]:
        """Ends everything, newest first, and reports and gives what is left.

        What cannot be ended keeps the older things in its region, which it uses, for `cleanup` to find.
        """
        left: list[Resource] = []
        for region in dict.fromkeys(resource.region for resource in reversed(self._notes)):
            remaining = [resource for resource in reversed(self._notes) if resource.region == region]
            try:
                while remaining:
                    self.end(remaining[0])
                    remaining.pop(0)
            except (*AWS_ERRORS, NoVerdict) as error:
                names = ", ".join(resource.name for resource in remaining)
                self._log.left_behind(f"Left in {region}: {names}. {explain(error)} {remaining[0].if_left}".strip())
                left += remaining
        for resource in left:
            self.forget(resource)
        return left
