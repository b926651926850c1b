"""A run's jobs on a cluster. One thread asks about all of them, and cancels those that are done with."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from dlmatrix.runners.cluster.job import JobDescription, JobState, Stage
from dlmatrix.runners.cluster.scheduler import QueueFull, Scheduler, Unreachable
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import NoVerdict
from dlmatrix.runners.support.waiting import OUTAGE_SECONDS, Stopwatch, polls


@dataclass(frozen=True)
class Timing:
    """How often the queue does things, and for how long it waits, in seconds."""

    queue_timeout: float
    poll: float = 1
    renewal: float = 30  # a quarter of the time after which `node.sh` takes us for dead
    outage: float = OUTAGE_SECONDS
    teardown: float = 120
    resubmission: float = 15
    quiet_wait: float = 5  # a wait that is shorter is not worth a line
    reminder: float = 300


class NotStarted(NoVerdict):
    """A job ended before it ran, or was given up as it never would."""

    def __init__(self, message: str, state: JobState) -> None:
        super().__init__(message)
        self.state = state


@dataclass(eq=False)
class _Entry:
    job: JobDescription
    state: JobState
    submitted_at: float | None = None  # None until the scheduler may have it
    hopeless_since: float | None = None
    renewed_at: float | None = None
    asked_at: float = -1  # when the poll began that `state` is from
    unwanted: bool = False
    cancelled_at: float | None = None
    changed: threading.Event = field(default_factory=threading.Event)


class JobQueue:
    """Submits jobs, at most `most_nodes` nodes' worth at a time, and sees each of them out."""

    def __init__(self, scheduler: Scheduler, most_nodes: int, timing: Timing, say: Callable[[str], None]) -> None:
        self.scheduler = scheduler
        self._most_nodes = most_nodes
        self._timing = timing
        self._say = say
        self._lock = threading.Condition()
        self._entries: dict[str, _Entry] = {}
        self._stopwatch = Stopwatch()
        self._poller: threading.Thread | None = None
        self._renewer: threading.Thread | None = None
        self._failure = ""  # why the last poll failed
        self._answered_at = 0.0
        self._full_until = 0.0
        self._said_at: dict[str, float] = {}

    @contextmanager
    def running(self, job: JobDescription, cancel: CancelToken) -> Iterator[JobState]:
        """Submits the job and waits until all its nodes run. It is cancelled however the block is left."""
        entry = self._admit(job, cancel)
        try:
            self._submit(entry, cancel)
            yield self._wait_for_start(entry, cancel)
        finally:
            with self._lock:
                entry.unwanted = True
                if entry.submitted_at is None:
                    self._forget(entry)

    def fresh_state(self, name: str, cancel: CancelToken) -> JobState:
        """The job's state, from a poll that begins after this call."""
        entry, now = self._entries[name], self._now()
        while entry.asked_at <= now and not entry.state.is_over:
            self._wait_for_news(entry, cancel)
        return entry.state

    def still_there(self, names: Iterable[str]) -> list[str]:
        """Waits for jobs that are done with to be gone, and gives those that would not go."""
        left = list(names)
        for _ in polls(self._timing.teardown, first_pause=0.05, longest_pause=0.2):
            if not (left := [name for name in left if name in self._entries]):
                break
        return left

    def close(self) -> None:
        """Stops asking about whatever is left."""
        with self._lock:
            self._entries.clear()
        self.scheduler.close()

    def _now(self) -> float:
        with self._lock:
            return self._stopwatch.read()

    def _admit(self, job: JobDescription, cancel: CancelToken) -> _Entry:
        with self._lock:
            while not self._has_room_for(job):
                cancel.check()
                self._check_outage()
                self._lock.wait(1)
            cancel.check()
            if not self._entries:
                self._answered_at = self._now()
            entry = self._entries[job.name] = _Entry(job, JobState(Stage.QUEUED))
            if self._poller is None:
                self._poller = threading.Thread(target=self._keep_polling, daemon=True)
                self._poller.start()
            return entry

    def _has_room_for(self, job: JobDescription) -> bool:
        taken = sum(entry.job.request.nodes for entry in self._entries.values())
        return not taken or taken + job.request.nodes <= self._most_nodes

    def _forget(self, entry: _Entry) -> None:
        self._entries.pop(entry.job.name, None)
        self._full_until = 0
        self._lock.notify(entry.job.request.nodes)

    def _submit(self, entry: _Entry, cancel: CancelToken) -> None:
        began = self._now()
        while True:
            self._wait_while_full(cancel)
            try:
                self.scheduler.submit(entry.job, cancel)
                return
            except QueueFull as error:
                self._say_once(f"{self.scheduler.name} takes no more jobs for now: {error}")
                self._full_until = self._now() + self._timing.resubmission
                if self._now() - began > self._timing.queue_timeout:
                    raise self._waited_too_long(str(error)) from None
            except Unreachable:
                if self._now() - began > self._timing.outage:
                    raise
                cancel.sleep(self._timing.resubmission)
            finally:
                # Even a request that failed may have made the job, which then has to be cancelled.
                entry.submitted_at = self._now()
                entry.state = JobState(Stage.QUEUED)

    def _wait_while_full(self, cancel: CancelToken) -> None:
        while self._now() < self._full_until:
            cancel.sleep(self._timing.poll)

    def _wait_for_start(self, entry: _Entry, cancel: CancelToken) -> JobState:
        began = self._now()
        while True:
            self._wait_for_news(entry, cancel)
            with self._lock:
                state, hopeless_since, is_current = entry.state, entry.hopeless_since, entry.asked_at >= began
            if not is_current:
                continue
            if state.stage is Stage.RUNNING:
                return state
            if state.is_over:
                state = self.scheduler.explain_end(entry.job.name, state)
                raise NotStarted(f"{self.scheduler.name} ended the job before its check began: {state.reason}", state)
            if hopeless_since is not None and self._now() - hopeless_since >= (state.patience or 0):
                raise NotStarted(f"{self.scheduler.name} cannot start the job: {state.reason}", state)
            if state.stage is Stage.QUEUED and self._now() - began > self._timing.queue_timeout:
                raise self._waited_too_long(state.reason)

    def _waited_too_long(self, reason: str) -> NoVerdict:
        return NoVerdict(
            f"The job was still waiting in the queue of {self.scheduler.name} at --queue-timeout: "
            f"{reason.rstrip('.') or 'it gave no reason'}. Raise that, or try again when the cluster is less busy."
        )

    def _wait_for_news(self, entry: _Entry, cancel: CancelToken) -> None:
        entry.changed.wait(1)
        entry.changed.clear()
        cancel.check()
        self._check_outage()

    def _check_outage(self) -> None:
        if self._failure and self._now() - self._answered_at > self._timing.outage:
            raise NoVerdict(f"{self.scheduler.name} has stopped answering. {self._failure}")

    def _keep_polling(self) -> None:
        while True:
            with self._lock:
                if not self._entries:
                    self._poller = None
                    return
                entries = [entry for entry in self._entries.values() if entry.submitted_at is not None]
            try:
                if entries:
                    self._cancel_unwanted(entries)
                    self._poll(entries)
                self._failure, self._answered_at = "", self._now()
            except Exception as error:
                self._failure = str(error)
                self._say_once(f"Could not ask {self.scheduler.name} about the jobs, and will try again. {error}")
            self._renew(entries)
            time.sleep(self._timing.poll)

    def _cancel_unwanted(self, entries: list[_Entry]) -> None:
        now = self._now()
        due = [
            entry
            for entry in entries
            if entry.unwanted and (entry.cancelled_at is None or now - entry.cancelled_at > self._timing.renewal)
        ]
        if due:
            self.scheduler.cancel([entry.job.name for entry in due])
            for entry in due:
                entry.cancelled_at = self._now()

    def _poll(self, entries: list[_Entry]) -> None:
        asked_at = self._now()
        states = self.scheduler.poll([entry.job for entry in entries])
        with self._lock:
            for entry in entries:
                self._record(entry, states[entry.job.name], asked_at)
        self._say_why_jobs_wait(entries)

    def _record(self, entry: _Entry, state: JobState, asked_at: float) -> None:
        assert entry.submitted_at is not None
        if asked_at < entry.submitted_at:
            return
        if state.stage is Stage.GONE and entry.cancelled_at is not None:
            self._forget(entry)
        if state.patience != entry.state.patience:
            entry.hopeless_since = None if state.patience is None else asked_at
        # The first word of a job's end says the most: what follows is the scheduler clearing up.
        if entry.state.stage is not Stage.ENDED:
            entry.state = state
        entry.asked_at = asked_at
        if state.nodes and entry.renewed_at is None:
            entry.renewed_at = asked_at
        entry.changed.set()

    def _say_why_jobs_wait(self, entries: list[_Entry]) -> None:
        long_ago = self._now() - self._timing.quiet_wait
        reasons = Counter(
            entry.state.reason
            for entry in entries
            if entry.state.stage in (Stage.QUEUED, Stage.STARTING)
            and entry.state.reason
            and not entry.unwanted
            and (entry.submitted_at or 0) <= long_ago
        )
        for reason, count in reasons.items():
            jobs = "1 job is" if count == 1 else f"{count} jobs are"
            self._say_once(f"{jobs} waiting on {self.scheduler.name}: {reason}", about=reason)

    def _say_once(self, line: str, about: str = "") -> None:
        now, subject = self._now(), about or line
        with self._lock:
            if subject in self._said_at and now - self._said_at[subject] < self._timing.reminder:
                return
            self._said_at[subject] = now
        self._say(line)

    def _renew(self, entries: list[_Entry]) -> None:
        if self._renewer and self._renewer.is_alive():
            return
        now = self._now()
        due = [
            entry
            for entry in entries
            if entry.renewed_at is not None
            and now - entry.renewed_at >= self._timing.renewal
            and not (entry.unwanted or entry.state.is_over)
        ]

        def renew() -> None:
            # A node that cannot be reached has the next three renewals to hear from us.
            with suppress(NoVerdict):
                self.scheduler.renew({entry.job.name: entry.state.nodes for entry in due})

        if due:
            for entry in due:
                entry.renewed_at = now
            self._renewer = threading.Thread(target=renew, daemon=True)
            self._renewer.start()
