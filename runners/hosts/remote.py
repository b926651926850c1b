"""What every host behind SSH shares: a login shell that may print things, and a connection that may drop."""

from __future__ import annotations

import shlex
from abc import abstractmethod
from typing import IO

from dlmatrix.runners.hosts.base import Host, Sink, explain
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import NoVerdict

# A host that falls silent is given up within a minute: these two, and a few seconds to ask the cloud why.
SILENCE_SECONDS = 15
RECONNECT_SECONDS = 25
_MARK = "::dlmatrix-begins::"
_MOST_GREETING_BYTES = 4096


class RemoteHost(Host):
    """A host whose commands go through the user's login shell."""

    def stream(self, script: str, stdin: IO[bytes], output: Sink, errors: Sink, cancel: CancelToken) -> int:
        marked = f"printf {_MARK}; printf {_MARK} >&2\n{script}"
        own_output, own_errors = _AfterMark(output), _AfterMark(errors)
        code = self._send(shell_line(marked), stdin, own_output.write, own_errors.write, cancel)
        if not own_output.has_begun:
            said = explain((own_output.greeting + own_errors.greeting).decode(errors="replace"))
            raise NoVerdict(f"{self.name} let us in, but ran no command: {said} Log in as a user who has a shell.")
        return code

    @abstractmethod
    def _send(self, line: str, stdin: IO[bytes], output: Sink, errors: Sink, cancel: CancelToken) -> int:
        """Has the login shell run a line once, and gives its exit code."""


def shell_line(script: str) -> str:
    """A line for the login shell. `exec` leaves that no chance to print anything afterwards."""
    return shlex.join(["exec", "sh", "-c", script])


class _AfterMark:
    """Passes a stream on from our mark, without what a .bashrc printed before it."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self.greeting = b""
        self.has_begun = False

    def write(self, data: bytes) -> None:
        if not self.has_begun:
            greeting, mark, data = (self.greeting + data).partition(_MARK.encode())
            self.greeting = greeting[-_MOST_GREETING_BYTES:]
            self.has_begun = bool(mark)
        if data:
            self._sink(data)
