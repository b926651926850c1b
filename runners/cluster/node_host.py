"""A node that a job has been lent, as a host: scripts reach it through `kubectl exec` or `srun`."""

from __future__ import annotations

import os
import shlex
from pathlib import Path
from typing import IO

from dlmatrix.runners.cluster.job import JobState, Node
from dlmatrix.runners.cluster.queue import JobQueue
from dlmatrix.runners.hosts.base import Disconnected, Host, Sink, explain
from dlmatrix.runners.support.cancellation import NEVER, CancelToken
from dlmatrix.runners.support.errors import HostLost, OutOfMemory
from dlmatrix.runners.support.waiting import polls

_MARK = b"\x1e"
_ENDING_SECONDS = 10
_FAILURES_IN_A_ROW = 4


class NodeHost(Host):
    """One node of a running job."""

    orphan_seconds = None  # `node.sh` ends the whole job when we are gone
    has_other_users = True
    after_each_job = Path(__file__).with_name("out_of_memory.sh").read_text(encoding="utf-8")

    def __init__(self, queue: JobQueue, job: str, node: Node) -> None:
        self.name = node.name
        self.node = node
        self._queue = queue
        self._scheduler = queue.scheduler
        self._job = job
        self._failures = 0
        self.end: JobState | None = None  # once the job is known to be over

    def stream(self, script: str, stdin: IO[bytes], output: Sink, errors: Sink, cancel: CancelToken) -> int:
        self._raise_if_ended()
        ending, said = _Ending(output), b""

        def hear(data: bytes) -> None:
            nonlocal said
            said = (said + data).lstrip()[-4096:]
            errors(data)

        on_node = self._scheduler.script_on(self._job, self.node, ending.add_to(script))
        self._scheduler.gateway.stream(on_node, stdin, ending.receive, hear, cancel)
        if ending.code is not None and ending.code <= 128:
            self._failures = 0
            return ending.code
        self.check_alive(cancel)
        if ending.code is not None:
            return ending.code
        self._failures += 1
        if self._failures >= _FAILURES_IN_A_ROW:
            raise HostLost(
                f"Could not run a command in the job on {self.name}: {explain(said.decode(errors='replace'))}"
            )
        cancel.sleep(2**self._failures)
        raise Disconnected

    def interact(self, script: str, cancel: CancelToken = NEVER) -> int:
        on_node = self._scheduler.script_on(self._job, self.node, script, terminal=os.isatty(0))
        return self._scheduler.gateway.interact(on_node, cancel)

    def close(self) -> None:
        pass

    def raise_if_going(self, cancel: CancelToken) -> None:
        # node.sh stops the checks as soon as it gets a signal, and the scheduler says why only once that has ended.
        for _ in polls(_ENDING_SECONDS, cancel, longest_pause=1):
            self.check_alive(cancel)

    def check_alive(self, cancel: CancelToken) -> None:
        """Asks the scheduler, and raises HostLost with its reason if the job is over."""
        if self.end is None and (state := self._queue.fresh_state(self._job, cancel)).is_over:
            self.end = self._scheduler.explain_end(self._job, state)
        self._raise_if_ended()

    def _raise_if_ended(self) -> None:
        if self.end is None:
            return
        kind = OutOfMemory if self.end.out_of_memory else HostLost
        raise kind(f"{self._scheduler.name} ended the job while it ran on {self.name}: {self.end.reason}")


class _Ending:
    """A script's exit code, sent after its output.

    kubectl and srun exit with the script's code or with one of their own, and with 0 on some broken connections. So
    only this tells that the script ended, and that all its output came.
    """

    def __init__(self, output: Sink) -> None:
        self._output = output
        self._token = os.urandom(8).hex()
        self._prefix = _MARK + self._token.encode()
        self._held = b""

    def add_to(self, script: str) -> str:
        return f"sh -c {shlex.quote(script)}; printf '\\036%s%03d' {self._token} $?"

    def receive(self, data: bytes) -> None:
        data = self._held + data
        start = data.rfind(_MARK, max(0, len(data) - len(self._prefix) - 3))
        if start < 0 or not self._prefix.startswith(data[start : start + len(self._prefix)]):
            start = len(data)
        self._held = data[start:]
        if start:
            self._output(data[:start])

    @property
    def code(self) -> int | None:
        digits = self._held.removeprefix(self._prefix)
        return int(digits) if len(digits) == 3 and digits.isdigit() else None
