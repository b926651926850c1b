"""A job's node, from its main process to a machine with a workspace that the executor can use."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from dlmatrix.matrix.planning.request import Request
from dlmatrix.runners.cluster.node_host import NodeHost
from dlmatrix.runners.hosts.inventory import INVENTORY, Machine
from dlmatrix.runners.hosts.workspace import Workspace
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import NoVerdict

SILENCE_SECONDS = 120  # after which a job takes dlmatrix for dead
READY_SECONDS = 120  # for a main process to begin, where that is expected of it
_MAIN = Path(__file__).with_suffix(".sh").read_text(encoding="utf-8")
_NOT_READY = 75
# Left alone, these tools count the machine's cores and not the job's, and start more workers than its memory holds.
WORKER_COUNTS = ("MAX_JOBS", "TORCHINDUCTOR_COMPILE_THREADS", "PYTEST_XDIST_AUTO_NUM_WORKERS")


class NotReady(NoVerdict):
    """The job runs, but its main process has not begun."""


class ReadyNode(NamedTuple):
    """A node whose main process is waiting for work."""

    host: NodeHost
    machine: Machine
    folder: str
    driver: str | None


class NodeWorkspace(Workspace):
    """A job's own folder on its node, which `node.sh` makes and removes. The files may be a whole lease's."""

    def __init__(self, node: ReadyNode, files: str | None = None) -> None:
        super().__init__(node.host, node.folder)
        self.path = node.folder
        self.files = files or f"{node.folder}/files"


def main_script(folder: str, heartbeat: str, request: Request, first_lines: Sequence[str] = ()) -> str:
    """The text of a job's main process. `folder` is a word for the shell, and may hold variables."""
    lines = [
        "#!/bin/sh",
        f"dlmatrix_folder={folder} dlmatrix_heartbeat={shlex.quote(heartbeat)} dlmatrix_patience={SILENCE_SECONDS}",
        *(f'export {name}="${{{name}:-{request.cores}}}"' for name in WORKER_COUNTS),
        *first_lines,
        # Every poll of a Kubernetes run fetches this text once for each pod.
        *(line.strip() for line in _MAIN.splitlines() if line and not line.lstrip().startswith("#")),
    ]
    return "\n".join(lines) + "\n"


def wait_until_ready(host: NodeHost, folder: str, request: Request, seconds: int, cancel: CancelToken) -> ReadyNode:
    """Waits for the main process, and lists what the job has been given. `folder` is as for `main_script`."""
    script = f"""
        tries={5 * seconds}
        until [ -f {folder}/ready ]; do
            [ $((tries -= 1)) -gt 0 ] || exit {_NOT_READY}
            echo >&2  # a container runtime or a load balancer may close a stream that is silent
            sleep 0.2
        done
        {INVENTORY}
        echo "folder "{folder}
        echo "cores {request.cores}"
        echo "kib {request.memory_mib * 1024}"
        echo "driver $(nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null)"
    """
    reply = host.run(script, cancel=cancel)
    said = dict(re.findall(r"^(folder|driver) (.+)$", reply.output, re.MULTILINE))
    if "folder" not in said:
        raise NotReady(f"The job runs on {host.name}, but its main process did not begin within {seconds} s.")
    machine = replace(Machine.from_inventory(host, reply.output), address=host.node.address or host.name)
    return ReadyNode(host, machine, said["folder"], said.get("driver"))
