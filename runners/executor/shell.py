"""A shell where a check would run: the same host, runtime, packages, files, variables and devices."""

from __future__ import annotations

import io
import os
import shlex
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

from dlmatrix.matrix.results.result import CheckResult, Failure, Status
from dlmatrix.runners.executor.attempt import Attempt
from dlmatrix.runners.executor.job_command import Placement
from dlmatrix.runners.executor.server import CheckServer
from dlmatrix.runners.executor.slots import reserved_ports
from dlmatrix.runners.hosts.detached import DetachedProcess
from dlmatrix.runners.hosts.workspace import HARNESS
from dlmatrix.runners.prepare.host import PreparedHost
from dlmatrix.runners.runtimes.base import Command
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import HostLost, NoVerdict
from dlmatrix.runners.support.own_output import redacted_output

_STAGING_SECONDS = 60
_LONGEST_SHELL_SECONDS = 24 * 3600  # for which a server waits on a shell


class ShellAttempt(Attempt):
    """Gives the user a shell in place of the job. Its result holds the shell's exit code, and is no verdict."""

    def __init__(self, line: str | None, *arguments: Any) -> None:
        """With a `line`, it runs that and asks nothing. The other arguments are an Attempt's."""
        super().__init__(*arguments)
        self._line = line

    def run(self, placement: Placement, cancel: CancelToken) -> CheckResult:
        [host] = placement.hosts
        with reserved_ports(set()) as port, ExitStack() as stack:
            [check] = self._commands(placement, port)
            run_check = shlex.join(["sh", f"{host.runtime.files}/{HARNESS}/launch.sh", *check.arguments])
            arguments = ["shell", run_check, self._line or ""]
            command = replace(check, arguments=arguments, interactive=True, terminal=os.isatty(0))
            if self._job.check.server:
                command = self._start_server(host, check, stack, cancel).client(command)
            code = self._interact(host, command, cancel)
        if code:
            return CheckResult(
                self._job.check.name, Status.FAILED, f"exited with code {code}", failure=Failure("exit", code)
            )
        return CheckResult(self._job.check.name, Status.PASSED)

    def _start_server(self, host: PreparedHost, check: Command, stack: ExitStack, cancel: CancelToken) -> CheckServer:
        """Starts the check's server, which runs until the stack is closed. Its output goes to the terminal."""
        server = CheckServer(self._job, self._snapshot, self._artifacts, host, check)
        if unprepared := server.prepare(cancel):
            raise NoVerdict(f"There is no shell, because {unprepared[0].reason}")
        echo = stack.enter_context(self._progress.echo("server", True))
        stack.enter_context(server.running(echo, _LONGEST_SHELL_SECONDS, cancel))
        return server

    def _interact(self, host: PreparedHost, command: Command, cancel: CancelToken) -> int:
        runtime, process = host.runtime, DetachedProcess(host.runtime.workspace)
        scripts = runtime.scripts(process, command)
        # A process that does nothing puts the job's files in place.
        process.run(replace(scripts, run="true", end=""), io.BytesIO().write, cancel, setup=_STAGING_SECONDS)
        if not self._line:
            self._progress.say(
                f"This is where {self._job.name} runs. `run-check` runs it, with any further arguments. "
                "Files here are a copy, and go when you leave with `exit`."
            )
        with redacted_output(self._artifacts.redactor):
            try:
                return host.machine.host.interact(runtime.reproduction(process, command), cancel)
            finally:
                with suppress(HostLost):  # ends whatever the user left running
                    host.machine.host.run(f"cd {shlex.quote(process.folder)} && set -- 0 && {{ :\n{scripts.end}\n}}")
