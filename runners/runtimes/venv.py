"""A Python environment on the host itself."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from dlmatrix.matrix.model.processor import PROCESSORS
from dlmatrix.matrix.results.result import Tested
from dlmatrix.runners.hosts.base import explain
from dlmatrix.runners.hosts.detached import DetachedProcess, Scripts
from dlmatrix.runners.hosts.inventory import Machine
from dlmatrix.runners.hosts.workspace import HARNESS, Workspace
from dlmatrix.runners.packages.uv_host import LocalUv
from dlmatrix.runners.packages.uv_program import own_uv
from dlmatrix.runners.packages.venv_cache import CellEnvironment
from dlmatrix.runners.runtimes.base import Command, Runtime
from dlmatrix.runners.support.cache_dir import cache_folder
from dlmatrix.runners.support.cancellation import CancelToken

# A socket's path may have 104 bytes, and Python's multiprocessing puts its own some 35 below TMPDIR.
_LONGEST_TMPDIR = 50


class Venv(Runtime):
    """An interpreter on a host: the user's own, or that of an environment which was `built` from a cell's wheels."""

    kind = "wheels"

    def __init__(self, workspace: Workspace, python: Path, built: CellEnvironment | None = None) -> None:
        super().__init__(workspace)
        self.built = built
        self.name = str(python)
        self.use(self.name)
        # The user's own would turn off every `assert`.
        self._variables = {"PYTHONOPTIMIZE": ""}
        if built:
            # Without stored bytecode, every rank of every check would compile the framework again.
            self._variables["PYTHONDONTWRITEBYTECODE"] = ""
            self.use(built.overlay_python)

    @property
    def files(self) -> str:
        return self.workspace.files

    @property
    def is_users_machine(self) -> bool:
        return not self.built or isinstance(self.built.host, LocalUv)

    def uv_candidates(self, machine: Machine, package_index: str | None, cancel: CancelToken) -> Iterator[str]:
        yield self.built.host.program if self.built else own_uv()

    @property
    def cache(self) -> str:
        return self.built.host.cache if self.built else str(cache_folder(""))

    def scripts(self, process: DetachedProcess, command: Command) -> Scripts:
        scratch = f"{process.folder}/tmp"
        start = ""
        end = f'[ "$1" = last ] || {shlex.join(["sh", f"{self.files}/{HARNESS}/sweep.sh", process.name])}'
        if len(os.fsencode(scratch)) > _LONGEST_TMPDIR and "TMPDIR" not in command.variables:
            # The files stay on the disk that the user chose. A host with no /tmp to write to keeps the long path.
            link = f"/tmp/{process.name}"
            start = f'mkdir -p "$TMPDIR" && ln -sn "$TMPDIR" {link} 2>/dev/null && TMPDIR={link}'
            end += f"\nrm -f {link}"
        variables = {"DLMATRIX_JOB_ID": process.name, "TMPDIR": scratch}
        # A library path that a check declares is meant as it is, unlike one that the host happens to have.
        if self.built and "LD_LIBRARY_PATH" not in command.variables:
            variables["DLMATRIX_JOB_OWN_CUDA"] = "yes"
        variables |= PROCESSORS[command.processor].device_variables(command.devices)
        return Scripts(
            run=shlex.join([".", f"{process.shared}/inside.sh"]),
            end=end,
            inside=self._inside(process.shared, command, self._variables | variables, start),
        )

    def tested(self, python_version: str | None, packages: Mapping[str, str]) -> Tested:
        return Tested(wheels=tuple(f"{name}=={packages[name]}" for name in sorted(packages)), python=python_version)

    def why_not_started(self, output: str) -> str:
        return f"{self.name} did not start: {explain(output)}"

    def reproduction(self, process: DetachedProcess, command: Command) -> str:
        return shlex.join(["sh", f"{process.shared}/inside.sh"])
