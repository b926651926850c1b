"""Joining the user's terminal to an SSH channel."""

from __future__ import annotations

import os
import select
import shutil
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager

import paramiko

from dlmatrix.runners.hosts.base import CHUNK
from dlmatrix.runners.support.cancellation import CancelToken

_STDIN, _STDOUT, _STDERR = 0, 1, 2
_POLL_SECONDS = 0.1
_INPUT_BYTES = 4096


def run_on_terminal(channel: paramiko.Channel, line: str, cancel: CancelToken) -> int:
    """Runs a line on our own three streams, with a pty if stdin is a terminal. Gives -1 if the connection drops."""
    if not os.isatty(_STDIN):
        channel.exec_command(line)
        return _relay(channel, None, cancel)
    size = shutil.get_terminal_size()
    channel.get_pty(os.environ.get("TERM", "xterm"), size.columns, size.lines)
    channel.exec_command(line)
    with _raw_mode():
        return _relay(channel, size, cancel)


@contextmanager
def _raw_mode() -> Iterator[None]:
    """Lets every key, Ctrl-C too, through to the other end."""
    before = termios.tcgetattr(_STDIN)
    tty.setraw(_STDIN, termios.TCSADRAIN)
    try:
        yield
    finally:
        termios.tcsetattr(_STDIN, termios.TCSADRAIN, before)


def _relay(channel: paramiko.Channel, size: os.terminal_size | None, cancel: CancelToken) -> int:
    unsent = b""
    stdin_is_open = True
    while True:
        cancel.check()
        # Read first, so that all that came before the end is drained below.
        ended = channel.exit_status_ready() and (channel.eof_received or channel.closed)
        while channel.recv_ready():
            _write(_STDOUT, channel.recv(CHUNK))
        while channel.recv_stderr_ready():
            _write(_STDERR, channel.recv_stderr(CHUNK))
        if ended:
            return channel.recv_exit_status()
        if size and size != shutil.get_terminal_size():
            size = shutil.get_terminal_size()
            channel.resize_pty(size.columns, size.lines)
        if unsent and channel.send_ready() and not channel.closed:
            unsent = unsent[channel.send(unsent) :]
        sources = [channel.fileno()]
        if stdin_is_open and not unsent:
            sources.append(_STDIN)
        if _STDIN in select.select(sources, [], [], _POLL_SECONDS)[0]:
            unsent = os.read(_STDIN, _INPUT_BYTES)
            if not unsent:
                stdin_is_open = False
                channel.shutdown_write()


def _write(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]
