"""Our folder on a host: the scripts that we sent, and a folder for each process that we start."""

from __future__ import annotations

import itertools
import os
import shlex
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from dlmatrix.runners.hosts.base import Host, explain
from dlmatrix.runners.support.archive import Archive
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import NoVerdict
from dlmatrix.runners.support.files import StoredFile

Files = Mapping[str, StoredFile | None]  # by their names in the workspace; None is a folder
LIBRARY = "lib"  # is on every job's PYTHONPATH
HARNESS = f"{LIBRARY}/container_tests/harness"
JOB_SCRIPT = f"{HARNESS}/job.sh"
_SCRIPT = Path(__file__).with_suffix(".sh").read_text(encoding="utf-8")
_NOEXEC = 126


class Workspace:
    """One lease's folder on one host. Only our own user can enter it."""

    def __init__(self, host: Host, parent: str, key: str | None = None) -> None:
        """`key` is ten hexadecimal digits, and by default random."""
        self.host = host
        self.id = f"dlmatrix-{key or os.urandom(5).hex()}"
        self.path = f"{parent}/{self.id}"
        self.files = f"{self.path}/files"
        self._numbers = itertools.count(1)

    def create(self, files: Files, cancel: CancelToken) -> None:
        if ":" in self.path:
            raise NoVerdict(f"{self.path} has a colon, which cannot be put on PATH. Set TMPDIR to another folder.")
        with tempfile.TemporaryFile() as file:
            with Archive(file) as archive:
                archive.add_stored(files)
            reply = self.host.run(_script("create", self.path, JOB_SCRIPT), file, cancel)
        if reply.code == _NOEXEC:
            raise NoVerdict(
                f"{self.path} on {self.host.name} is on a file system that runs no programs (noexec). "
                "Set TMPDIR to a folder that does."
            )
        if reply.code:
            raise NoVerdict(f"Could not unpack the scripts on {self.host.name}: {explain(reply.errors)}")

    def label(self, run_id: str, cancel: CancelToken) -> None:
        """Lets `cleanup` find this folder, should the run be killed."""
        self.host.check_output("make a folder", _script("label", self.path, run_id), cancel=cancel)

    def new_process(self) -> tuple[str, str]:
        """A name that is unique on the host, and a folder."""
        number = next(self._numbers)
        return f"{self.id}-{number:04}", f"{self.path}/jobs/{number}"

    def remove(self) -> bool:
        """Removes the folder, and says whether all of it went."""
        return not self.host.run(_script("remove", self.path)).code


class FoundWorkspace(NamedTuple):
    """A workspace that some run has on a host."""

    path: str
    run_id: str
    abandoned: bool  # a job in it ended, and nobody came for the verdict


def find_workspaces(host: Host, *parents: str) -> list[FoundWorkspace]:
    """Our own user's labelled workspaces, in these folders and in the host's TMPDIR."""
    found = []
    for line in dict.fromkeys(host.check_output("list folders", _script("list", *parents)).splitlines()):
        run_id, state, path = line.split(" ", 2)
        found.append(FoundWorkspace(path, run_id, state == "abandoned"))
    return found


def stop_jobs(host: Host, workspace: FoundWorkspace) -> None:
    host.run(_script("stop", workspace.path, JOB_SCRIPT))


def _script(*arguments: str) -> str:
    return f"set -- {shlex.join(arguments)}\n{_SCRIPT}"
