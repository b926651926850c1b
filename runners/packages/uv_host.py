"""A machine on which uv resolves and installs wheels: this one, or one behind SSH."""

from __future__ import annotations

import json
import os
import re
import shlex
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from dlmatrix.container_tests.harness.index_settings import index_settings
from dlmatrix.matrix.model.check import BUILT_IN_SCRIPTS
from dlmatrix.matrix.planning.cost import PULL_SECONDS
from dlmatrix.runners.hosts.base import Reply, explain
from dlmatrix.runners.hosts.detached import DetachedProcess, Scripts
from dlmatrix.runners.hosts.inventory import Machine
from dlmatrix.runners.hosts.local import LocalHost
from dlmatrix.runners.hosts.workspace import LIBRARY, Workspace
from dlmatrix.runners.packages.mirror import MIRROR
from dlmatrix.runners.packages.uv_program import own_uv, sent_uvs
from dlmatrix.runners.packages.uv_settings import UvSettings
from dlmatrix.runners.support.cache_dir import cache_folder
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import NoVerdict
from dlmatrix.runners.support.waiting import Stopwatch

_SURVEY = """
cache=${XDG_CACHE_HOME:-$HOME/.cache}/dlmatrix
(umask 077 && mkdir -p "$cache") || exit
echo "dlmatrix cache $cache"
PYTHONPATH=$1 python3 -B -m container_tests.harness.index_settings
exit 0
"""
# uv sees only the pyenv version that is active.
_WITH_PYENV = """
for bin in "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.?.*/bin "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.??.*/bin; do
    [ ! -d "$bin" ] || newest_first=:$bin$newest_first
done
PATH=$PATH$newest_first
"""


@dataclass(frozen=True)
class IndexSettings:
    """What `harness/index_settings.py` finds on a machine. One that has no Python has no settings for pip either."""

    python: str | None = None  # the version that is at hand
    interpreter: str | None = None  # its path
    variables: Mapping[str, str] = field(default_factory=dict)  # pip's settings, as uv takes them
    sources: Mapping[str, str] = field(default_factory=dict)
    is_offline: bool = False


class UvHost(ABC):
    """Runs shell scripts in which $UV is uv, with the machine's own index settings."""

    name: str
    program: str
    cache: str  # dlmatrix's own, there
    library: str  # the folder that holds container_tests
    mirror = ""  # below which the user's own paths are
    is_linux = True

    def __init__(self, settings: IndexSettings, package_index: str | None, cancel: CancelToken) -> None:
        self.settings = settings
        self.chosen = {"UV_DEFAULT_INDEX": package_index} if package_index else {}
        self._cancel = cancel

    def _variables(self, own: Mapping[str, str]) -> dict[str, str]:
        plain = {"UV_NO_WRAP": "1", "NO_COLOR": "1"}
        return {**self.settings.variables, **self.chosen, **own, **plain, "UV": self.program}

    @abstractmethod
    def run(self, script: str, variables: Mapping[str, str]) -> Reply:
        """Runs the script with both of its streams as `output`."""


class LocalUv(UvHost):
    """uv on this machine. `root` is the project whose settings hold."""

    name = LocalHost.name
    library = str(BUILT_IN_SCRIPTS.parent)
    is_linux = sys.platform == "linux"

    def __init__(self, package_index: str | None, cancel: CancelToken, root: Path | None = None) -> None:
        super().__init__(IndexSettings(**index_settings(os.environ, {}, root)), package_index, cancel)
        self.program = own_uv()
        self.cache = str(cache_folder(""))

    def run(self, script: str, variables: Mapping[str, str]) -> Reply:
        return LocalHost(self._variables(variables)).run(f"exec 2>&1\n{_WITH_PYENV}\n{script}", cancel=self._cancel)


class RemoteUv(UvHost):
    """Our uv, sent to a host. Its scripts run as jobs do, so they outlast a dropped connection but not our death."""

    def __init__(self, machine: Machine, workspace: Workspace, own: UvSettings, cancel: CancelToken) -> None:
        self.name = machine.host.name
        self.library = f"{workspace.files}/{LIBRARY}"
        self.mirror = f"{workspace.files}/{MIRROR}"
        self._workspace = workspace
        survey, defaults = f"set -- {shlex.quote(self.library)}{_SURVEY}", json.dumps(own.variables).encode()
        said = machine.host.check_output("make dlmatrix's cache folder", survey, defaults, cancel)
        found = dict(re.findall(r"^dlmatrix (cache|settings) (.+)$", said, re.MULTILINE))
        settings = json.loads(found["settings"]) if "settings" in found else {"variables": own.variables}
        super().__init__(IndexSettings(**settings), own.options.package_index, cancel)
        self.cache = found["cache"]
        self.program = self._working_uv(machine, own.options.package_index)
        self._stopwatch = Stopwatch()

    def run(self, script: str, variables: Mapping[str, str]) -> Reply:
        process, output = DetachedProcess(self._workspace), bytearray()
        lines = [f"export {name}={shlex.quote(value)}" for name, value in self._variables(variables).items()]
        # As `inside`, which goes when a job is abandoned: an index's address may hold a password.
        inside = "\n".join([*lines, _WITH_PYENV, script])
        scripts = Scripts(run=shlex.join([".", f"{process.shared}/inside.sh"]), inside=inside)
        # Building takes the place of pulling in a rented host's lifetime.
        seconds = max(1, PULL_SECONDS - int(self._stopwatch.read()))
        ending = process.run(scripts, output.extend, self._cancel, setup=seconds)
        if ending.why == "timeout":
            raise NoVerdict(f"Installing on {self.name} took over {PULL_SECONDS // 60} minutes. Try a nearer index.")
        return Reply(ending.code, output.decode(errors="replace"), "")

    def _working_uv(self, machine: Machine, package_index: str | None) -> str:
        for name in sent_uvs(self._workspace, machine, package_index, self._cancel):
            program = f"{self._workspace.files}/{name}"
            reply = machine.host.run(shlex.join([program, "--version"]), cancel=self._cancel)
            if not reply.code:
                return program
        raise NoVerdict(f"uv does not run on {self.name}: {explain(reply.errors)} A host has to run Linux.")
