"""What holds for an image, whatever starts its containers."""

from __future__ import annotations

import os
import posixpath
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from dlmatrix.container_tests.credentials.rules import in_variable
from dlmatrix.matrix.model.check import Check
from dlmatrix.matrix.model.image_uri import platform_of, published_by_aws
from dlmatrix.matrix.model.processor import PROCESSORS
from dlmatrix.matrix.results.result import Tested
from dlmatrix.runners.hosts.detached import DetachedProcess
from dlmatrix.runners.hosts.workspace import HARNESS, Workspace
from dlmatrix.runners.images.engine import Healthcheck, StoredImage
from dlmatrix.runners.runtimes import failed_step, trace
from dlmatrix.runners.runtimes.base import (
    HEALTHCHECK_STARTED,
    SERVER_STARTED,
    UNBUFFERED,
    Command,
    Runtime,
    variable_lines,
)
from dlmatrix.runners.runtimes.entrypoint import (
    NO_ENTRYPOINT,
    judge_default_command,
    judge_entrypoint,
    needs_default_trial,
    none_starts_through_it,
    reports_on_entrypoint,
)
from dlmatrix.runners.runtimes.image_command import arguments_for, python_in
from dlmatrix.runners.runtimes.start_output import TRACEBACK
from dlmatrix.runners.runtimes.trial import Trial

SHARED = "/dlmatrix-job"  # a process's shared folder, seen from inside a container of its own
# An image may name a folder that its users mount. Python and most other programs then fall back on /tmp too.
_USABLE_TMPDIR = '[ -n "$TMPDIR" ] && mkdir -p "$TMPDIR" 2>/dev/null && [ -w "$TMPDIR" ] || export TMPDIR=/tmp'

# Starts the image with these arguments. Given a shell's script too, it starts that, with the image's own words as "$@".
TryIn = Callable[[DetachedProcess, Sequence[str], str], Trial]


class ImageRuntime(Runtime):
    """An image on one host. Jobs start through its entrypoint wherever that hands on their output and verdict."""

    kind = "image"

    def __init__(self, workspace: Workspace, uri: str, image: StoredImage) -> None:
        super().__init__(workspace)
        self.name = uri
        self.from_aws = published_by_aws(uri)
        self.configuration = image.configuration
        self.configured = image.contents
        self._image = image
        self._entrypoint = NO_ENTRYPOINT
        self._entrypoint_variables = ""  # a script that exports them
        self._roots_packages = ""  # their metadata folders, one a line, if the image's user is another

    def tested(self, python_version: str | None, packages: Mapping[str, str]) -> Tested:
        image = self._image
        return Tested(self.name, image.digest, image_id=image.image_id, platform=platform_of(image.arch))

    @property
    def secrets(self) -> list[str]:
        variables = [variable.partition("=") for variable in self._image.variables]
        return [value for name, _, value in variables if any(not match.doubt for match in in_variable(name, value))]

    @property
    def healthcheck(self) -> Healthcheck | None:
        return self._image.healthcheck

    def _try_entrypoint(self, try_in: TryIn, where: str, checks: Sequence[Check]) -> list[str]:
        """Learns how the image starts, from containers that `try_in` starts as its users would. Gives warnings."""

        def try_with(arguments: Sequence[str]) -> Trial:
            trial = try_in(DetachedProcess(self.workspace), arguments, "")
            if arguments or not any(map(reports_on_entrypoint, checks)):
                return trial
            trial = self._with_failed_step(trial, try_in)
            if trial.is_root is not None:  # some entrypoints leave root only for the image's own work
                self.configured = replace(self._image.contents, is_root=trial.is_root)
            self.configured = replace(self.configured or self._image.contents, open_ports=trial.open_ports)
            return trial

        if self._image.entrypoint:
            process = DetachedProcess(self.workspace)
            command = ["sh", f"{self.files}/{HARNESS}/entrypoint.sh", SHARED]
            # Only a CMD with a space in one of its words can be harmed by an unquoted `$@`.
            has_a_phrase = any(" " in word for word in self._image.command)
            if has_a_phrase:
                command.append("two words")
            trial = try_in(process, arguments_for(self._image.entrypoint, command), "")
            if trial.ending.started:
                self._learn_from(process)
            if trial.ending.started or not none_starts_through_it(checks):
                self._entrypoint = judge_entrypoint(self._image, trial, try_with, where)
            if trial.ending.started and has_a_phrase and self._read(process, "arguments").strip() == "3":
                self._entrypoint = self._entrypoint._replace(splits_words=True)
        if needs_default_trial(self._image, self._entrypoint, checks):
            self._entrypoint = judge_default_command(self._image, self._entrypoint, try_with([]), where)
        return self._conclude_trials(checks)

    def _with_failed_step(self, default: Trial, try_in: TryIn) -> Trial:
        """Starts the image once more, traced, if a script of its own may have hidden a failure or got over one."""
        may_have_retried = default.hides_a_failure and TRACEBACK in default.output
        if not ((default.has_worked or may_have_retried) and failed_step.may_have_one(self._image)):
            return default
        process, tracer = DetachedProcess(self.workspace), f"{self.files}/{HARNESS}/trace_programs.py"
        wrapper = trace.wrapper(tracer, f"{SHARED}/out", self._image.command, self._entrypoint_variables)
        traced = try_in(process, [], wrapper)
        record = self.workspace.host.run(shlex.join(["cat", f"{process.shared}/out/trace"])).output
        return failed_step.with_failed_step(default, traced, record)

    def _conclude_trials(self, checks: Sequence[Check]) -> list[str]:
        """Records what the image does by itself, and gives the trials' warnings."""
        self.configured = replace(self.configured or self._image.contents, start=self._entrypoint.start)
        return self._entrypoint.warnings_for(checks)

    def _learn_from(self, trial: DetachedProcess) -> None:
        """Keeps what the entrypoint gave `harness/entrypoint.sh`, for commands that cannot start through it."""
        self._entrypoint_variables = self._read(trial, "variables")

    def _read(self, trial: DetachedProcess, name: str) -> str:
        # As hexadecimal, since a value need not be text.
        script = shlex.join(["od", "-An", "-v", "-tx1", f"{trial.shared}/out/{name}"])
        printed = self.workspace.host.check_output(f"read the entrypoint's {name}", script)
        return os.fsdecode(bytes.fromhex(printed))

    def _script_for(self, shared: str, command: Command) -> str:
        """What starts the command inside."""
        if command.healthcheck_of:
            return self._healthcheck_script(command)
        if command.is_server:
            return self._server_script(shared, command)
        finding = "DLMATRIX_JOB_ENTRYPOINT_FAULT" if self._entrypoint.is_broken else "DLMATRIX_JOB_ENTRYPOINT_NOTE"
        variables = {finding: self._entrypoint.note}
        if self._entrypoint.default_warning:
            variables["DLMATRIX_JOB_ENTRYPOINT_WARNING"] = self._entrypoint.default_warning
        if python := python_in(self._image.entrypoint):
            variables["DLMATRIX_JOB_ENTRYPOINT_PYTHON"] = python
        if self._roots_packages:
            variables["DLMATRIX_JOB_ROOTS_PACKAGES"] = self._roots_packages
        shown = self._image.contents
        variables["DLMATRIX_JOB_IMAGE_WORKDIR"] = self._image.working_folder
        variables["DLMATRIX_JOB_IMAGE_COMMAND"] = " ".join([*(shown.entrypoint or ()), *(shown.command or ())])
        inside = self._inside(shared, command, variables, _USABLE_TMPDIR)
        if self._borrows_from_entrypoint(command):
            return self._entrypoint_variables + inside
        return inside

    def _server_script(self, shared: str, command: Command) -> str:
        """Becomes the image's entrypoint."""
        lines = [
            *self._server_variables(command),
            f": >{shared}/started",
            shlex.join(["echo", SERVER_STARTED]),
            shlex.join(["set", "--", *self._image.entrypoint, *(command.arguments or self._image.command)]),
            f". {self.files}/{HARNESS}/interruptible.sh",
            'exec "$@"',
        ]
        return "\n".join(lines) + "\n"

    def _healthcheck_script(self, command: Command) -> str:
        """Becomes the image's HEALTHCHECK. Its first line of output tells that command's failure from the engine's."""
        lines = [
            *self._server_variables(command),
            shlex.join(["echo", HEALTHCHECK_STARTED]),
            shlex.join(["exec", *command.arguments]) + " </dev/null",
        ]
        return "\n".join(lines) + "\n"

    def _server_variables(self, command: Command) -> list[str]:
        """Lines that set what `docker run -e` would. A command line is no place for the secrets."""
        variables = {**PROCESSORS[command.processor].variables, **command.variables}
        defaults = self._default_lines({**UNBUFFERED, **command.defaults})
        return ["exec 2>&1", *defaults, *variable_lines(variables, command.unset)]

    def _default_lines(self, defaults: Mapping[str, str]) -> list[str]:
        """The image's own value holds, whether its ENV or its entrypoint has set it."""
        lines = []
        for name, value in defaults.items():
            lines.append(f'[ -n "${{{name}+set}}" ] || export {name}={shlex.quote(value)}')
        return lines

    def _path_line(self, python: str) -> str:
        """The image's PATH keeps its order where it leads to this interpreter already."""
        name = shlex.quote(posixpath.basename(python))
        return f'[ "$(command -v {name})" = {shlex.quote(python)} ] || {super()._path_line(python)}'

    def _borrows_from_entrypoint(self, command: Command) -> bool:
        """Whether the command bypasses the entrypoint, and so gets the variables and the user of its trial."""
        return self._entrypoint.runs_commands and not command.layout and not self._is_wrapped(command)

    def _is_wrapped(self, command: Command) -> bool:
        """Whether the entrypoint itself starts the command.

        Script mode runs the entrypoint later. On a shared network, what it starts would take another's ports.
        """
        if command.avoids_entrypoint:
            return False
        shares_network = command.host_network or command.network_of
        return self._entrypoint.wraps_checks and not command.layout and not shares_network
