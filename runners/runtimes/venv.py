"""A Python environment on the host itself."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from dlmatrix.matrix.model.processor import PROCESSORS
from dlmatrix.matrix.results.result import Tested
from dlmatrix.runners.hosts.base import explain
from dlmatrix.runners.hosts.detached import DetachedProcess, Scripts
from dlmatrix.runners.hosts.inventory import Machine
from dlmatrix.runners.hosts.workspace import HARNESS, Workspace
from dlmatrix.runners.packages.uv_host import UvHost
from dlmatrix.runners.packages.uv_program import own_uv
from dlmatrix.runners.runtimes.base import Command, Runtime
from dlmatrix.runners.support.cache_dir import cache_folder
from dlmatrix.runners.support.cancellation import CancelToken


class Venv(Runtime):
    """An interpreter on a host. `builder` made its environment from a cell's wheels, unless it is the user's own."""

    kind = "wheels"

    def __init__(self, workspace: Workspace, python: Path, *, builder: UvHost | None = None) -> None:
        super().__init__(workspace)
        # The user's own would turn off every `assert`.
        self._variables = {"PYTHONOPTIMIZE": ""}
        if builder:
            # Without stored bytecode, every rank of every check would compile the framework again.
            self._variables["PYTHONDONTWRITEBYTECODE"] = ""
        self._builder = builder
        self.name = str(python)
        self.use(self.name)

    @property
    def files(self) -> str:
        return self.workspace.files

    def uv_candidates(self, machine: Machine, package_index: str | None, cancel: CancelToken) -> Iterator[str]:
        yield self._builder.program if self._builder else own_uv()

    @property
    def layers(self) -> str:
        return self._builder.cache("layers") if self._builder else str(cache_folder("layers"))

    def scripts(self, process: DetachedProcess, command: Command) -> Scripts:
        variables = {"DLMATRIX_JOB_ID": process.name, "TMPDIR": f"{process.folder}/tmp"}
        variables |= PROCESSORS[command.processor].device_variables(command.devices)
        sweep = shlex.join(["sh", f"{self.files}/{HARNESS}/sweep.sh", process.name])
        return Scripts(
            run=shlex.join([".", f"{process.shared}/inside.sh"]),
            end=f'[ "$1" = last ] || {sweep}',
            inside=self._inside(process.shared, command, self._variables | variables),
        )

    def tested(self, python_version: str | None, packages: Mapping[str, str]) -> Tested:
        return Tested(wheels=tuple(f"{name}=={packages[name]}" for name in sorted(packages)), python=python_version)

    def why_not_started(self, output: str) -> str:
        return f"{self.name} did not start: {explain(output)}"

    def reproduction(self, process: DetachedProcess, command: Command) -> str:
        return shlex.join(["sh", f"{process.shared}/inside.sh"])
