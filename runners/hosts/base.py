"""What every host can do: run a POSIX shell script, with bytes in and bytes out."""

from __future__ import annotations

import io
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import IO, NamedTuple

from dlmatrix.runners.support.cancellation import NEVER, CancelToken
from dlmatrix.runners.support.errors import HostLost, NoVerdict

Sink = Callable[[bytes], object]
CHUNK = 2**18
_POINTS_TO_HELP = re.compile(r"\W*(See|Try|Run|Use|Pass|For) .*--help")  # as in "See 'docker run --help'."
DISK_FULL = "The disk is full: free some space, or on EC2 raise --volume-size."
_TRIES = 5


class Disconnected(Exception):
    """The connection dropped, so the script may have run, or still be running. The next call reconnects."""


class Reply(NamedTuple):
    """How a script ended, and what it printed."""

    code: int
    output: str
    errors: str


class Host(ABC):
    """A machine that runs our scripts."""

    name: str
    # How long a job goes on while nobody follows it. With the time to notice, a killed run's job ends in two minutes.
    orphan_seconds: int | None = 90
    has_other_users = False  # whose jobs take ports that no lock of ours knows of
    after_each_job = ""  # a script that is added to `Scripts.end`

    @abstractmethod
    def stream(self, script: str, stdin: IO[bytes], output: Sink, errors: Sink, cancel: CancelToken) -> int:
        """Runs the script once and gives its exit code. Raises Disconnected, HostLost or Cancelled."""

    @abstractmethod
    def interact(self, script: str, cancel: CancelToken = NEVER) -> int:
        """Runs the script once on the user's own stdin, stdout and stderr, and gives its exit code.

        It has a terminal if stdin is one. Raises HostLost or Cancelled.
        """

    @abstractmethod
    def close(self) -> None:
        """Ends the connection. What runs detached on the host goes on."""

    def raise_if_going(self, cancel: CancelToken) -> None:  # noqa: B027
        """After something else has stopped a job: raises HostLost with the reason, if this host is being taken away."""

    def run(self, script: str, stdin: bytes | IO[bytes] = b"", cancel: CancelToken = NEVER) -> Reply:
        """Runs a script that is safe to repeat, so that a dropped connection does not matter."""
        source = io.BytesIO(stdin) if isinstance(stdin, bytes) else stdin
        for _ in range(_TRIES):
            output, errors = bytearray(), bytearray()
            source.seek(0)
            try:
                code = self.stream(script, source, output.extend, errors.extend, cancel)
            except Disconnected:
                continue
            return Reply(code, output.decode(errors="replace"), errors.decode(errors="replace"))
        raise HostLost(f"The connection to {self.name} dropped {_TRIES} times in a row. Check the network.")

    def check_output(
        self, purpose: str, script: str, stdin: bytes | IO[bytes] = b"", cancel: CancelToken = NEVER
    ) -> str:
        """As `run`, but gives the output, and raises NoVerdict with "Could not `purpose`" if the script fails."""
        reply = self.run(script, stdin, cancel)
        if reply.code:
            raise NoVerdict(f"Could not {purpose} on {self.name}: {explain(reply.errors or reply.output)}")
        return reply.output


def explain(output: str) -> str:
    """A failed command's last words, on one line."""
    lines = [line.strip() for line in output.splitlines() if line.strip() and not _POINTS_TO_HELP.match(line)]
    words = " ".join(lines[-3:])[-600:].rstrip(".") or "it printed nothing"
    sentence = words if words.endswith(("?", "!")) else f"{words}."
    return f"{sentence} {DISK_FULL}" if disk_is_full(output) else sentence


def disk_is_full(output: str) -> bool:
    return "no space left on device" in output.lower()
