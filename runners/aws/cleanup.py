"""What `cleanup` does in every AWS service: decide by a thing's tags whether to end it, and say so."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime

from dlmatrix.runners.aws.client import AWS_ERRORS, Aws, explain
from dlmatrix.runners.aws.tags import DEADLINE, OWNER, RUN_ID, deadline_of, owner_value
from dlmatrix.runners.config.settings import CleanupSettings
from dlmatrix.runners.support.errors import NoVerdict


@dataclass(frozen=True)
class CleanupFilter:
    """Which resources a cleanup may end."""

    owner: str | None  # None for anyone's
    run_id: str | None  # None for whatever has expired
    now: datetime

    @classmethod
    def of(cls, settings: CleanupSettings, aws: Aws) -> CleanupFilter:
        """The filter that the options ask for. It goes by AWS's clock, as ours could make a live run look expired."""
        owner = None if settings.any_owner else aws.caller.owner
        return cls(owner, settings.run_id, aws.now())

    def reason_to_spare(self, tags: Mapping[str, str]) -> str | None:
        """Why a resource with these tags must stay, or None if it may be ended."""
        if RUN_ID not in tags:
            return "dlmatrix did not make it"
        if self.owner and tags.get(OWNER) != owner_value(self.owner):
            return f"it belongs to {tags.get(OWNER, 'someone else')} (see --any-owner)"
        if self.run_id:
            return None if tags[RUN_ID] == self.run_id else "it is another run's"
        deadline = deadline_of(tags)
        if deadline is None:
            return f"it has no deadline (--run-id {tags[RUN_ID]} ends it)"
        if deadline > self.now:
            return f"its run may be live until {tags[DEADLINE]} (--run-id {tags[RUN_ID]} ends it now)"
        return None


class Cleanup:
    """Ends, in one region, what a service's search finds and the filter allows. It deals with each thing once."""

    def __init__(self, region: str, cleanup_filter: CleanupFilter, dry_run: bool, say: Callable[[str], None]) -> None:
        self.region = region
        self.filter = cleanup_filter
        self.dry_run = dry_run
        self.say = say
        self.problems: list[str] = []
        self.seen: dict[tuple[str, str], bool] = {}  # by kind and name, whether it was ended

    def end(self, kind: str, name: str, tags: Mapping[str, str], end: Callable[[], None], in_use: bool = False) -> bool:
        """Calls `end` unless the thing must stay, and says whether it is gone, or in a dry run would be."""
        if (kind, name) not in self.seen:
            what = f"{kind} {name} in {self.region}, of run {tags.get(RUN_ID)}"
            self.seen[kind, name] = self._end(what, tags, end, in_use)
        return self.seen[kind, name]

    def _end(self, what: str, tags: Mapping[str, str], end: Callable[[], None], in_use: bool) -> bool:
        reason = self.filter.reason_to_spare(tags)
        if reason or in_use:
            self.say(f"left alone: {what}: {reason or 'it is still in use'}")
            return False
        if self.dry_run:
            self.say(f"would end: {what}")
            return True
        try:
            end()
        except (*AWS_ERRORS, NoVerdict) as error:
            self.problems.append(f"Could not end {what}. {explain(error)}")
            return False
        self.say(f"ended: {what}")
        return True
