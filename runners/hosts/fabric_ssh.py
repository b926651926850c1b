"""A host that we launched ourselves, and so know the key of."""

from __future__ import annotations

import enum
import logging
import selectors
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import IO

import fabric
import paramiko
from paramiko.pkey import PublicBlob

from dlmatrix.runners.hosts.base import CHUNK, Disconnected, Sink, explain
from dlmatrix.runners.hosts.remote import RECONNECT_SECONDS, SILENCE_SECONDS, RemoteHost, shell_line
from dlmatrix.runners.hosts.terminal import run_on_terminal
from dlmatrix.runners.support.cancellation import NEVER, CancelToken
from dlmatrix.runners.support.errors import HostLost
from dlmatrix.runners.support.waiting import OUTAGE_SECONDS, polls

# paramiko logs a traceback for each failed try, and a booting host fails many.
logging.getLogger("paramiko").setLevel(logging.CRITICAL + 1)

_CONNECT_SECONDS = 3
_HANDSHAKE_SECONDS = 10
_QUIET_SECONDS = SILENCE_SECONDS / 3
_BROKEN = (paramiko.SSHException, OSError, EOFError)


@dataclass(frozen=True)
class Login:
    """All that it takes to get into a host, and to know that it is the right one."""

    address: str
    user: str
    key: paramiko.PKey
    host_key: str  # the public half, as in known_hosts
    proxy: str | None = None  # a command, as for ProxyCommand


class CloudState(enum.Enum):
    """What the cloud says of a host that does not answer."""

    RUNNING = enum.auto()  # or it will not say
    ENDED = enum.auto()
    UNREACHABLE = enum.auto()  # the cloud does not answer either, so it is we who are offline


class FabricHost(RemoteHost):
    """A rented host, over one connection that is made again when it drops."""

    # Its timer ends the whole host, and ending a job sooner would save nothing. So a job outlasts a sleeping laptop.
    orphan_seconds = None

    def __init__(self, name: str, login: Login, ask_cloud: Callable[[], CloudState]) -> None:
        self._ask_cloud = ask_cloud
        self.name = name
        self.login = login
        self._lock = threading.Lock()
        self._connection: fabric.Connection | None = None
        self._socket: socket.socket | None = None
        self._proxy: subprocess.Popen[bytes] | None = None
        self._lost: str | None = None

    def try_connect(self) -> str | None:
        """Says what stood in the way, or None once we are in."""
        self._disconnect()
        try:
            self._connection = self._open()
        except paramiko.BadHostKeyException:
            problem = "it answers with another host key than the one we gave it"
        except paramiko.AuthenticationException:
            problem = f"it refuses the login key for {self.login.user}"
        except _BROKEN as error:
            problem = self._proxy_complaint() or str(error) or "the connection closed"
        else:
            return None
        self._disconnect()
        return problem

    def interact(self, script: str, cancel: CancelToken = NEVER) -> int:
        transport = self._transport(cancel)
        # A NAT forgets a connection on which nobody types.
        transport.set_keepalive(SILENCE_SECONDS)
        with suppress(*_BROKEN), transport.open_session(timeout=SILENCE_SECONDS) as channel:
            if (code := run_on_terminal(channel, shell_line(script), cancel)) >= 0:
                return code
        cancel.check()
        raise HostLost(f"The connection to {self.name} dropped.")

    def _send(self, line: str, stdin: IO[bytes], output: Sink, errors: Sink, cancel: CancelToken) -> int:
        transport = self._transport(cancel)
        try:
            channel = transport.open_session(window_size=2**23, timeout=SILENCE_SECONDS)
            channel.settimeout(SILENCE_SECONDS)
            channel.exec_command(line)
        except _BROKEN:
            transport.close()
            raise Disconnected from None
        try:
            _feed(channel, stdin, cancel)
            return _receive(channel, output, errors, cancel)
        finally:
            with suppress(*_BROKEN):
                channel.close()

    def close(self) -> None:
        self._lost = self._lost or f"The connection to {self.name} was closed."
        self._disconnect()

    def _transport(self, cancel: CancelToken) -> paramiko.Transport:
        with self._lock:
            offline_until = 0.0
            for waited in polls(cancel=cancel, longest_pause=0.5):
                if self._lost:
                    break
                problem = None
                if not (self._connection and self._connection.is_connected):
                    problem = self.try_connect()
                if connection := self._connection:
                    transport: paramiko.Transport = connection.transport
                    return transport
                state = self._ask_cloud()
                if state is CloudState.UNREACHABLE and waited < OUTAGE_SECONDS:
                    offline_until = waited
                elif state is CloudState.ENDED or waited > offline_until + RECONNECT_SECONDS:
                    self._lost = f"{self.name} stopped answering: {problem}."
            raise HostLost(self._lost)

    def _open(self) -> fabric.Connection:
        login = self.login
        if login.proxy:
            self._socket = self._through_proxy(login.proxy)
        else:
            self._socket = _dial(login.address)
        connection = fabric.Connection(
            login.address,
            user=login.user,
            config=fabric.Config(lazy=True),  # reads none of the user's files
            connect_kwargs={
                "sock": self._socket,
                "pkey": login.key,
                "allow_agent": False,
                "look_for_keys": False,
                "banner_timeout": _HANDSHAKE_SECONDS,
                "auth_timeout": _HANDSHAKE_SECONDS,
            },
        )
        pinned = PublicBlob.from_string(login.host_key)
        key = paramiko.PKey.from_type_string(pinned.key_type, pinned.key_blob)
        connection.client.get_host_keys().add(login.address, pinned.key_type, key)
        connection.client.set_missing_host_key_policy(paramiko.RejectPolicy())
        connection.open()
        return connection

    def _through_proxy(self, command: str) -> socket.socket:
        # paramiko's own ProxyCommand spins when the command ends.
        ours, theirs = socket.socketpair()
        with theirs:
            self._proxy = subprocess.Popen(
                ["sh", "-c", f"exec {command}"],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        return ours

    def _proxy_complaint(self) -> str | None:
        if proxy := self._proxy:
            with suppress(subprocess.TimeoutExpired, ValueError):
                _, errors = proxy.communicate(timeout=1)
                return "--ssh-proxy said: " + explain(errors.decode(errors="replace")).removesuffix(".")
        return None

    def _disconnect(self) -> None:
        connection, sock, proxy = self._connection, self._socket, self._proxy
        self._connection = self._socket = self._proxy = None
        if sock:
            # Wakes whichever thread is waiting on it.
            with sock, suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)
        if connection:
            connection.close()
        if proxy:
            with proxy:
                proxy.kill()


def _dial(address: str) -> socket.socket:
    sock = socket.create_connection((address, 22), _CONNECT_SECONDS)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return sock


def _feed(channel: paramiko.Channel, stdin: IO[bytes], cancel: CancelToken) -> None:
    # A command need not read its input, and a broken connection shows when we read.
    with suppress(*_BROKEN):
        while data := memoryview(stdin.read(CHUNK)):
            while data:
                cancel.check()
                try:
                    sent = channel.send(bytes(data))
                except TimeoutError:
                    _require_life(channel)
                    continue
                if not sent:
                    return
                data = data[sent:]
        channel.shutdown_write()


def _receive(channel: paramiko.Channel, output: Sink, errors: Sink, cancel: CancelToken) -> int:
    heard = time.monotonic()
    with selectors.DefaultSelector() as selector:
        selector.register(channel, selectors.EVENT_READ)
        while True:
            cancel.check()
            # Read first, so that all that came before the end is drained below.
            ended = channel.eof_received or channel.closed
            if channel.recv_ready():
                output(channel.recv(CHUNK))
            elif channel.recv_stderr_ready():
                errors(channel.recv_stderr(CHUNK))
            elif ended and channel.status_event.wait(0.1):
                break
            elif time.monotonic() > heard + _QUIET_SECONDS:
                _require_life(channel)
            else:
                selector.select(timeout=0.1)
                continue
            heard = time.monotonic()
    if (code := channel.recv_exit_status()) < 0:
        raise Disconnected
    return code


def _require_life(channel: paramiko.Channel) -> None:
    """Tells a quiet command from a silent host, by asking for a channel. Even a refusal is an answer."""
    transport = channel.get_transport()
    try:
        transport.open_session(timeout=SILENCE_SECONDS - _QUIET_SECONDS).close()
    except paramiko.ChannelException:
        pass
    except _BROKEN:
        transport.close()
        raise Disconnected from None
