"""Holding a default command that stays up to what its image declares: the ports in EXPOSE, and the HEALTHCHECK."""

from __future__ import annotations

import json
import math
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace

from dlmatrix.runners.hosts.base import explain
from dlmatrix.runners.images.engine import Healthcheck
from dlmatrix.runners.runtimes.trial import TRIAL_SECONDS, Trial
from dlmatrix.runners.support.likely_secrets import shown_command

_MOST_SECONDS = 300  # of waiting for a HEALTHCHECK to pass
# /proc/net/tcp has ADDRESS:PORT in hexadecimal, with the bytes of each 32-bit word in reverse. 0A is "listening",
# and the fourth column after that is the socket's user.
_LISTENER = re.compile(r"^ *\d+: (\w+):(\w+) \S+ 0A \S+ \S+ \S+ +(\d+)", re.MULTILINE)
_LOOPBACK = re.compile(r"(0{16}F{4}0{4})?\w{6}7F|0{24}01000000")  # 127.x.x.x, the same on an IPv6 socket, and ::1


def with_listeners(trial: Trial, table: str, ports: Sequence[str]) -> Trial:
    """Adds what the container's `table` of sockets shows. The `ports` are the image's, such as "8000/tcp"."""
    inside: set[int] = set()
    outside: dict[int, str] = {}  # each port's user
    for address, port, user in _LISTENER.findall(table):
        if _LOOPBACK.fullmatch(address):
            inside.add(int(port, 16))
        else:
            outside[int(port, 16)] = user
    exposed = {int(found.group(1)) for found in map(re.compile(r"(\d+)(/tcp)?").fullmatch, ports) if found}
    # One port is enough, as a server may keep those for its management to itself.
    users = [user for port, user in outside.items() if port in exposed or not exposed]
    if users:
        return replace(trial, listens=True, is_root="0" in users)
    trial = replace(trial, listens=False)
    unreachable = "of loopback alone, where `docker run -p` does not reach it"
    if exposed & inside:
        return replace(trial, flaw=f"it listens on port {min(exposed & inside)} {unreachable}. Have it use 0.0.0.0.")
    # A job may listen for its own workers, and may have its base image's EXPOSE.
    if outside:
        return replace(trial, doubt=f"it listens on port {min(outside)}, and on none that the image's EXPOSE names.")
    if inside:
        return replace(trial, doubt=f"it listens on port {min(inside)} {unreachable}.")
    if exposed:
        return replace(trial, doubt=f"after {TRIAL_SECONDS} s nothing listens on port {min(exposed)} of its EXPOSE.")
    return trial


def seconds_to_wait(healthcheck: Healthcheck) -> int:
    return min(math.ceil(healthcheck.patience) + TRIAL_SECONDS, _MOST_SECONDS)


def with_health(trial: Trial, watched: Trial, health: str, healthcheck: Healthcheck) -> Trial:
    """Adds how a second start went, which was `watched` until it was healthy. `health` is the engine's last report."""
    if watched.ending.succeeded:
        return trial
    if watched.ending.why != "timeout":
        return watched
    seconds = seconds_to_wait(healthcheck)
    finding = f"its HEALTHCHECK `{shlex.join(shown_command(healthcheck.command, ()))}` has not passed in {seconds} s"
    probes = (json.loads(health or "null") or {}).get("Log")
    if not probes:
        return replace(trial, flaw=f"{finding}. It gave no answer.")
    finding += f": {explain(probes[-1]['Output'])}"
    if seconds < healthcheck.patience:  # an engine would go on waiting
        return replace(trial, doubt=finding)
    return replace(trial, flaw=f"{finding} Mend that or the server. If it is only inherited, write HEALTHCHECK NONE.")
