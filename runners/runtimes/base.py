"""What the executor asks of a container or a Python environment."""

from __future__ import annotations

import copy
import posixpath
import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from dlmatrix.matrix.model.check import Check
from dlmatrix.matrix.model.facts import RuntimeKind
from dlmatrix.matrix.model.processor import PROCESSORS
from dlmatrix.matrix.results.result import ImageContents, Tested
from dlmatrix.runners.hosts.detached import DetachedProcess, Scripts
from dlmatrix.runners.hosts.inventory import Machine
from dlmatrix.runners.hosts.workspace import HARNESS, LIBRARY, Workspace
from dlmatrix.runners.images.engine import Healthcheck
from dlmatrix.runners.packages.uv_program import sent_uvs
from dlmatrix.runners.packages.venv_cache import CellEnvironment
from dlmatrix.runners.support.cancellation import CancelToken

MODEL_FOLDER = "/dlmatrix-model"
SERVER_STARTED = "[dlmatrix starts the server]"  # the first line of a server's own log
HEALTHCHECK_STARTED = "[dlmatrix starts the HEALTHCHECK]"
UNBUFFERED = {"PYTHONUNBUFFERED": "1"}  # so that the log of a process that hangs is whole


@dataclass(frozen=True)
class ScriptModeLayout:
    """What makes a container one host of a job in script mode."""

    job: str
    host: str
    files: Mapping[str, bytes]  # below /opt/ml


@dataclass(frozen=True)
class Command:
    """One of the harness's scripts, to run inside a runtime."""

    script: str
    arguments: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    processor: str = "cpu"
    devices: Sequence[str] = ()
    cores: Sequence[int] = ()  # none means any
    host_network: bool = False
    avoids_entrypoint: bool = False  # even one that starts the checks
    writes_files: bool = False  # the workspace's files are read-only to all else
    interactive: bool = False  # it reads the user's standard input
    terminal: bool = False  # which is a terminal
    layout: ScriptModeLayout | None = None  # with one, the image's entrypoint follows the arguments
    is_server: bool = False  # the image's entrypoint takes the arguments, in place of the script
    healthcheck_of: str | None = None  # the name of a server's process, beside which the arguments run
    network_of: str | None = None  # the name of a server's process, whose network it shares
    model: str | None = None  # a folder on the host, which it sees as MODEL_FOLDER
    efa_devices: Sequence[str] = ()
    unset: Sequence[str] = ()  # variables that it must not have, whoever has set them
    for_entrypoint: Mapping[str, str] = field(default_factory=dict)  # variables, as `docker run -e` gives. No secrets
    defaults: Mapping[str, str] = field(default_factory=dict)  # variables that an image's own value comes before


def variable_lines(variables: Mapping[str, str], unset: Sequence[str] = ()) -> list[str]:
    """Lines of a shell script that set these variables, and then remove those."""
    exports = [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
    return [*exports, *(f"unset {name}" for name in unset)]


class Runtime(ABC):
    """Where checks run on one host."""

    kind: RuntimeKind
    name: str  # what messages call it
    from_aws = False
    python: str | None = None  # until the probe has found one, a container's is not known
    built: CellEnvironment | None = None  # if it is a cell's own wheels
    configured: ImageContents | None = None  # if it is an image, what its configuration tells

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self._pythons: list[str] = []

    def prepare(
        self, processor: str, devices: Sequence[str], cancel: CancelToken, checks: Sequence[Check] = ()
    ) -> list[str]:
        """Finds out how commands have to be started, before the first of these checks. Gives warnings for the user."""
        return []

    def use(self, python: str) -> None:
        """Makes this the interpreter of all later commands, and puts it first on their PATH."""
        self.python = python
        self._pythons.append(python)

    def moved_to(self, workspace: Workspace) -> Runtime:
        """The same runtime, with all that is known of it, on another host that has the same files."""
        other = copy.copy(self)
        other.workspace = workspace
        return other

    def uv_candidates(self, machine: Machine, package_index: str | None, cancel: CancelToken) -> Iterator[str]:
        """Paths of uv, seen from inside. Ask for the next only if the last did not run there."""
        return (f"{self.files}/{name}" for name in sent_uvs(self.workspace, machine, package_index, cancel))

    @property
    def cache(self) -> str:
        """Where what is installed on top is kept, seen from inside. By default it goes with the workspace."""
        return f"{self.files}/cache"

    @property
    def is_users_machine(self) -> bool:
        """Whether it has the user's own variables and settings already."""
        return False

    @property
    def secrets(self) -> list[str]:
        """The values of its own variables that are credentials. An entrypoint with `set -x` prints them."""
        return []

    @property
    def healthcheck(self) -> Healthcheck | None:
        """The image's HEALTHCHECK, if it has one that can be run beside its server here."""
        return None

    def stop_server(self, server: DetachedProcess, cancel: CancelToken) -> bool:
        """Ends a server as `docker stop` does. False if it had ended already, or if there is no engine to ask."""
        return False

    @property
    @abstractmethod
    def files(self) -> str:
        """Where the workspace's files are, seen from inside."""

    @abstractmethod
    def scripts(self, process: DetachedProcess, command: Command) -> Scripts:
        """What the process has to run for this command."""

    @abstractmethod
    def tested(self, python_version: str | None, packages: Mapping[str, str]) -> Tested:
        """How results name this runtime, given what the probe found."""

    @abstractmethod
    def why_not_started(self, output: str) -> str:
        """The cause and the remedy, when a command never began."""

    @abstractmethod
    def reproduction(self, process: DetachedProcess, command: Command) -> str:
        """A line that runs the command again on a host that was kept."""

    def close(self, keep_files: bool) -> None:
        """Removes all that the runtime has on its host."""
        if not keep_files:
            self.workspace.remove()

    def _default_lines(self, defaults: Mapping[str, str]) -> list[str]:
        """Lines of a shell script that set the variables which are only our choice, and not the user's."""
        return variable_lines(defaults)

    def _path_line(self, python: str) -> str:
        """A line of a shell script after which this interpreter is the one that its name finds."""
        return f'export PATH={shlex.quote(posixpath.dirname(python))}:"$PATH"'

    def _inside(self, shared: str, command: Command, variables: Mapping[str, str], first: str = "") -> str:
        """The script that starts the command. Variables travel in it, as a command line is no place for a secret."""
        harness = f"{self.files}/{HARNESS}"
        exported = {
            **PROCESSORS[command.processor].variables,
            **variables,
            **command.variables,
            "DLMATRIX_JOB_HARNESS": harness,
            "DLMATRIX_JOB_OUTPUT": f"{shared}/out",
            "DLMATRIX_JOB_PROCESSOR": command.processor,
            "DLMATRIX_JOB_PYTHON": self.python or "",
        }
        library = shlex.quote(f"{self.files}/{LIBRARY}")
        lines = [
            "exec 2>&1",  # an engine passes two streams on in pieces, out of order
            *self._default_lines({**UNBUFFERED, **command.defaults}),
            *variable_lines(exported, command.unset),
            f'export PYTHONPATH={library}"${{PYTHONPATH:+:$PYTHONPATH}}"',
            *map(self._path_line, self._pythons),
            *filter(None, [first]),
            shlex.join(["exec", "sh", f"{harness}/{command.script}", *command.arguments]),
        ]
        return "\n".join(lines) + "\n"
