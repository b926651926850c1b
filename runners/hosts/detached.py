"""A command that runs detached on a host, and that we follow by offset. `harness/job.sh` is the other end."""

from __future__ import annotations

import io
import os
import re
import shlex
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import IO

from dlmatrix.runners.hosts.base import Disconnected, Sink, explain
from dlmatrix.runners.hosts.workspace import JOB_SCRIPT, Workspace
from dlmatrix.runners.support.archive import Archive
from dlmatrix.runners.support.cancellation import NEVER, CancelToken
from dlmatrix.runners.support.errors import HostLost, NoVerdict, OutOfMemory
from dlmatrix.runners.support.waiting import Stopwatch

KILLED = 137  # the code of a process that SIGKILL has ended
_ENDED = re.compile(rb"ended code=(\d+) why=(\w+) started=(\w+) files=(\w+) free=(\d*)")
_GRACE_SECONDS = 60
_TRIES = 3
_LOW_DISK_KIB = 1024


@dataclass(frozen=True)
class Scripts:
    """What a detached process is made of."""

    run: str  # on the host
    end: str = ""  # on the host, with $1 the exit code; what it prints is `Exit.why`. Then again with `last`
    inside: str = ""  # stored as shared/inside.sh, for `run` to start in the runtime
    files: Mapping[str, bytes] = field(default_factory=dict)  # stored below shared/
    folders: Sequence[str] = ()  # made below shared/, for any user to write to


@dataclass(frozen=True)
class Exit:
    """How a detached process ended."""

    code: int
    why: str  # exited, timeout, oom, orphaned, stopped or lost
    started: bool  # the check itself began, so the code is its own
    has_files: bool
    disk_full: bool

    @property
    def succeeded(self) -> bool:
        return self.code == 0 and self.why == "exited"


KILLED_FOR_MEMORY = Exit(KILLED, "oom", started=True, has_files=False, disk_full=False)


class DetachedProcess:
    """One command on a host, with a folder of its own in the workspace."""

    def __init__(self, workspace: Workspace) -> None:
        self.name, self.folder = workspace.new_process()
        self.shared = f"{self.folder}/shared"
        self.host = workspace.host
        self._job_script = f"{workspace.files}/{JOB_SCRIPT}"
        self._was_told_to_stop = False

    def run(self, scripts: Scripts, log: Sink, cancel: CancelToken, *, setup: int, timeout: int = 0) -> Exit:
        """Runs once, however often the connection drops. `timeout` counts from the check's own start."""
        scripts = replace(scripts, end=f"{scripts.end}\n{self.host.after_each_job}")
        payload = partial(_payload, scripts, f"{setup} {timeout} {self.host.orphan_seconds or 0}\n")
        try:
            ending = self._follow(payload, log, cancel, setup + timeout + _GRACE_SECONDS)
            if ending.why in ("stopped", "lost") and not self._was_told_to_stop:
                self.host.raise_if_going(cancel)
            elif ending.why == "stopped" and ending.code != KILLED:  # it ended by itself, just before we came to it
                return replace(ending, why="exited")
            return ending
        except OutOfMemory:
            return KILLED_FOR_MEMORY
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        """Ends it, from any thread. If the host is out of reach, the limits that it was started with do."""
        self._was_told_to_stop = True
        with suppress(NoVerdict):
            self.host.run(shlex.join(["sh", self._job_script, "stop", self.folder]), cancel=NEVER)

    def collect(self, unpack: Callable[[IO[bytes]], None], most_bytes: int, cancel: CancelToken) -> str | None:
        """Fetches the output folder as a tar for `unpack`, and says what could not be fetched."""
        script = shlex.join(["sh", self._job_script, "pack", self.folder])
        for _ in range(_TRIES):
            errors = bytearray()
            with tempfile.TemporaryFile() as file, suppress(Disconnected):

                def keep(data: bytes) -> None:
                    file.write(data)
                    if file.tell() > most_bytes:
                        raise OSError("they come to more than four times --max-log")

                problem = None
                try:
                    if self.host.stream(script, io.BytesIO(), keep, errors.extend, cancel):
                        problem = explain(errors.decode(errors="replace"))
                except OSError as error:
                    problem = f"{error}."
                file.seek(0)
                unpack(file)
                return problem
        return "the connection kept dropping."

    def _follow(self, payload: Callable[[str], bytes], log: Sink, cancel: CancelToken, patience: int) -> Exit:
        stopwatch = Stopwatch()
        offset, said = 0, b""

        def output(data: bytes) -> None:
            nonlocal offset
            log(data)
            offset += len(data)

        def errors(data: bytes) -> None:
            nonlocal said
            said = (said + data).lstrip()[-4096:]
            if stopwatch.read() > patience and not _ENDED.search(said):
                raise HostLost(f"{self.host.name} did not end a job at its timeout. Check the host's load.")

        # Each connection gets its say, as the job may have ended in good time while we were away.
        drops_past_patience = 0
        while drops_past_patience < _TRIES:
            draft = f"draft-{os.urandom(6).hex()}"
            with suppress(Disconnected):
                script = shlex.join(["exec", "sh", self._job_script, "follow", self.folder, str(offset), draft])
                self.host.stream(script, io.BytesIO(payload(draft)), output, errors, cancel)
                return self._exit(said)
            drops_past_patience += stopwatch.read() > patience
        raise HostLost(f"The connection to {self.host.name} kept dropping. Check the network.")

    def _exit(self, said: bytes) -> Exit:
        if not (match := _ENDED.search(said)):
            raise NoVerdict(f"Could not run a job on {self.host.name}: {explain(said.decode(errors='replace'))}")
        code, why, started, files, free = (group.decode() for group in match.groups())
        disk_full = bool(free) and int(free) < _LOW_DISK_KIB
        return Exit(int(code), why, started == "yes", files == "yes", disk_full)


def _payload(scripts: Scripts, limits: str, draft: str) -> bytes:
    """The tar that `job.sh follow` starts a job from."""
    file = io.BytesIO()
    with Archive(file) as archive:
        for folder in ("out", *scripts.folders):
            archive.add_folder(f"{draft}/shared/{folder}")
        archive.add_bytes(f"{draft}/shared/inside.sh", os.fsencode(scripts.inside))
        for name, data in scripts.files.items():
            archive.add_bytes(f"{draft}/shared/{name}", data)
        archive.add_bytes(f"{draft}/run", os.fsencode(scripts.run))
        archive.add_bytes(f"{draft}/end", os.fsencode(scripts.end))
        archive.add_bytes(f"{draft}/limits", limits.encode())
    return file.getvalue()
