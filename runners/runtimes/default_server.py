"""Holding a default command to what its image declares: the ports in EXPOSE, and the HEALTHCHECK."""

from __future__ import annotations

import json
import math
import re
import shlex
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from typing import Any, NamedTuple

from dlmatrix.runners.hosts.base import explain
from dlmatrix.runners.images.engine import Healthcheck, StoredImage
from dlmatrix.runners.runtimes.trial import TRIAL_SECONDS, Trial
from dlmatrix.runners.support.likely_secrets import shown_command
from dlmatrix.runners.support.waiting import Stopwatch

_SECONDS_TO_LISTEN = 60  # as a server may load its model first
_BESIDE_A_JOB = {22, 6006}  # sshd's port and TensorBoard's
_MOST_SECONDS = 300  # of waiting for a HEALTHCHECK to pass
# /proc/net/tcp has ADDRESS:PORT in hexadecimal, with the bytes of each 32-bit word in reverse. 0A is "listening",
# 07 is its like in the table for UDP, and the fourth column after that is the socket's user.
_LISTENER = re.compile(r"^ *\d+: (\w+):(\w+) \S+ (0A|07) \S+ \S+ \S+ +(\d+)", re.MULTILINE)
_LOOPBACK = re.compile(r"(0{16}F{4}0{4})?\w{6}7F|0{24}01000000")  # 127.x.x.x, the same on an IPv6 socket, and ::1


class Listener(NamedTuple):
    """A socket that waits for connections."""

    port: int
    is_on_loopback: bool
    is_roots: bool
    is_udp: bool

    @property
    def name(self) -> str:
        """As EXPOSE has it."""
        return f"{self.port}/{'udp' if self.is_udp else 'tcp'}"


class State(NamedTuple):
    """A running container, as `inspect_running` in container.sh prints it."""

    listeners: list[Listener]
    health: dict[str, Any]  # the engine's report

    @classmethod
    def parse(cls, printed: str) -> State:
        health, _, table = printed.partition("\n")
        listeners = [
            Listener(int(port, 16), bool(_LOOPBACK.fullmatch(address)), user == "0", state == "07")
            for address, port, state, user in _LISTENER.findall(table)
        ]
        return cls(listeners, json.loads(health or "null") or {})

    @property
    def is_healthy(self) -> bool:
        return self.health.get("Status") == "healthy"


def seconds_to_wait(image: StoredImage) -> int:
    """How long the default command may take to become what its image declares."""
    seconds = _SECONDS_TO_LISTEN if _exposed_ports(image) else TRIAL_SECONDS
    if image.healthcheck:
        seconds = max(seconds, math.ceil(image.healthcheck.patience) + TRIAL_SECONDS)
    return min(seconds, _MOST_SECONDS)


def watch(
    image: StoredImage, run: Callable[[int], Trial], inspect: Callable[[], State], stop: Callable[[], None]
) -> tuple[Trial, State]:
    """Runs a container until it has ended, is what `image` declares, or is out of time. Gives its last state too."""
    with ThreadPoolExecutor(1) as pool:
        # The limit is the host's own, in case we lose the connection.
        running = pool.submit(run, seconds_to_wait(image) + TRIAL_SECONDS)
        try:
            state = _last_state(image, running, inspect)
        finally:
            if not running.done():
                stop()
    return running.result(), state


def _last_state(image: StoredImage, running: Future[Trial], inspect: Callable[[], State]) -> State:
    stopwatch, state = Stopwatch(), State([], {})
    wait([running], TRIAL_SECONDS)
    while not running.done():
        state = inspect()
        if _is_ready(image, state) or stopwatch.read() >= seconds_to_wait(image):
            break
        wait([running], 1)
    return state


def _is_ready(image: StoredImage, state: State) -> bool:
    if image.healthcheck and not state.is_healthy:
        return False
    taken = {listener.port for listener in state.listeners if _is_exposed(listener, image)}
    # For every port, as `compare` would take one that was only slow for one that has been lost.
    return not _exposed_ports(image) or (bool(taken) and taken >= _exposed_ports(image) - _BESIDE_A_JOB)


def _is_exposed(listener: Listener, image: StoredImage) -> bool:
    if listener.is_udp:
        return listener.name in (image.contents.ports or ())
    return listener.port in _exposed_ports(image)


def _exposed_ports(image: StoredImage) -> set[int]:
    ports = [port.removesuffix("/tcp") for port in image.contents.ports or ()]
    return {int(port) for port in ports if port.isdecimal()}


def with_state(trial: Trial, image: StoredImage, state: State) -> Trial:
    """Adds what was seen of a container that was still running."""
    if trial.ending.why != "timeout":
        return trial
    trial = _with_listeners(replace(trial, is_healthy=state.is_healthy), image, state.listeners)
    if image.healthcheck and not (state.is_healthy or trial.flaw):
        trial = _with_failed_healthcheck(trial, image.healthcheck, state, seconds_to_wait(image))
    return trial


def _with_listeners(trial: Trial, image: StoredImage, listeners: list[Listener]) -> Trial:
    exposed = _exposed_ports(image)
    # Any program may have a UDP socket, as for asking a name server.
    listeners = [listener for listener in listeners if not listener.is_udp or _is_exposed(listener, image)]
    inside = {listener.port for listener in listeners if listener.is_on_loopback}
    outside = [listener for listener in listeners if not listener.is_on_loopback]
    # One port is enough, as a server may keep those for its management to itself.
    reached = [listener for listener in outside if _is_exposed(listener, image) or not exposed]
    if exposed:
        trial = replace(trial, open_ports=tuple(sorted({listener.name for listener in reached})))
    if reached:
        return replace(trial, listens=True, is_root=any(listener.is_roots for listener in reached))
    trial = replace(trial, listens=False)
    unreachable = "of loopback alone, where `docker run -p` does not reach it"
    if promised := [listener for listener in listeners if _is_exposed(listener, image)]:
        return replace(trial, flaw=f"it listens on port {min(promised).name} {unreachable}. Have it use 0.0.0.0.")
    # A job may listen for its own workers, and may have its base image's EXPOSE.
    if outside:
        port = min(outside).port
        return replace(trial, doubt=f"it listens on port {port}, and on none that the image's EXPOSE names.")
    if exposed:
        seconds = seconds_to_wait(image)
        return replace(trial, doubt=f"after {seconds} s nothing listens on port {min(exposed)} of its EXPOSE.")
    if inside:
        return replace(trial, doubt=f"it listens on port {min(inside)} {unreachable}.")
    return trial


def _with_failed_healthcheck(trial: Trial, healthcheck: Healthcheck, state: State, seconds: int) -> Trial:
    finding = f"its HEALTHCHECK `{shlex.join(shown_command(healthcheck.command, ()))}` has not passed in {seconds} s"
    probes = state.health.get("Log")
    if not probes:
        return replace(trial, flaw=f"{finding}. It gave no answer.")
    finding += f": {explain(probes[-1]['Output'])}"
    if seconds < healthcheck.patience:  # an engine would go on waiting
        return replace(trial, doubt=finding)
    return replace(trial, flaw=f"{finding} Mend that or the server. If it is only inherited, write HEALTHCHECK NONE.")


def may_have_left_a_server(image: StoredImage, trial: Trial) -> bool:
    """A command that puts its server in the background ends as well as a job does."""
    return trial.ending.succeeded and trial.has_worked and bool(_exposed_ports(image) - _BESIDE_A_JOB)


def with_survivors(trial: Trial, image: StoredImage, afterwards: State) -> Trial:
    """Adds what was seen of a container that was kept up after its command had ended."""
    ports = {listener.port for listener in afterwards.listeners if _is_exposed(listener, image)} - _BESIDE_A_JOB
    if not ports:
        return trial
    flaw = f"its server for port {min(ports)} is in the background, and so is killed. Keep that in the foreground."
    return replace(trial, flaw=flaw)
