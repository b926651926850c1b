"""This machine."""

from __future__ import annotations

import os
import selectors
import shutil
import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO

from dlmatrix.runners.hosts.base import CHUNK, Host, Sink
from dlmatrix.runners.support.cancellation import NEVER, CancelToken

_HANG_UP_SECONDS = 2


class LocalHost(Host):
    """This machine, with `variables` added to our own environment."""

    name = "this machine"

    def __init__(self, variables: Mapping[str, str] | None = None) -> None:
        self._environ = {**os.environ, **(variables or {})}

    def stream(self, script: str, stdin: IO[bytes], output: Sink, errors: Sink, cancel: CancelToken) -> int:
        return run_process(["sh", "-c", script], stdin, output, errors, cancel, self._environ)

    def interact(self, script: str, cancel: CancelToken = NEVER) -> int:
        return run_attached(["sh", "-c", script], cancel, self._environ)

    def close(self) -> None:
        pass


def run_attached(command: Sequence[str], cancel: CancelToken, environ: Mapping[str, str] | None = None) -> int:
    """Runs a command on our own three streams, and gives its exit code as a shell would."""
    with subprocess.Popen(command, env=environ) as process:
        try:
            while process.poll() is None:
                cancel.sleep(0.05)
        finally:
            # An interactive shell ignores SIGTERM, and on SIGHUP restores the terminal.
            process.send_signal(signal.SIGHUP)
            with suppress(subprocess.TimeoutExpired):
                process.wait(_HANG_UP_SECONDS)
            process.kill()
    if process.returncode < 0:
        return 128 - process.returncode
    return process.returncode


def run_process(
    command: Sequence[str],
    stdin: IO[bytes],
    output: Sink,
    errors: Sink,
    cancel: CancelToken,
    environ: Mapping[str, str] | None = None,
    pass_fds: Sequence[int] = (),
) -> int:
    """Runs a command, passes its two streams on as they come, and gives its exit code."""
    pipe = subprocess.PIPE
    # In its own session, so that Ctrl-C reaches us alone and does not look like a failure of the command.
    with subprocess.Popen(
        command,
        bufsize=-1,
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        env=environ,
        start_new_session=True,
        pass_fds=pass_fds,
    ) as process:
        assert process.stdout is not None
        assert process.stderr is not None
        feeder = threading.Thread(target=_feed, args=(stdin, process.stdin), daemon=True)
        feeder.start()
        try:
            _drain({process.stdout.fileno(): output, process.stderr.fileno(): errors}, cancel)
        except BaseException:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            raise
        finally:
            feeder.join()
    return process.returncode


def _feed(source: IO[bytes], pipe: IO[bytes]) -> None:
    # A command need not read its input.
    with suppress(BrokenPipeError), pipe:
        shutil.copyfileobj(source, pipe, CHUNK)


def _drain(sinks: Mapping[int, Sink], cancel: CancelToken) -> None:
    with selectors.DefaultSelector() as selector:
        for descriptor in sinks:
            selector.register(descriptor, selectors.EVENT_READ)
        while selector.get_map():
            cancel.check()
            for key, _ in selector.select(timeout=0.1):
                if data := os.read(key.fd, CHUNK):
                    sinks[key.fd](data)
                else:
                    selector.unregister(key.fd)
