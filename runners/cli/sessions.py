"""Turning a matrix into nox sessions. Listing them must stay quick, so all that runs them is imported late."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import nox
from nox.logger import logger

from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.matrix import CellSpec, Matrix
from dlmatrix.matrix.results.text import without_logins
from dlmatrix.runners.cli import nox_patch
from dlmatrix.runners.cli.registration import CALLED_TWICE, Registration, cells_named
from dlmatrix.runners.config.commands import COMMANDS, PREFIX

if TYPE_CHECKING:
    from nox._options import NoxConfig

    from dlmatrix.runners.cli.dispatch import Dispatcher
    from dlmatrix.runners.cli.invocation import Typed

_BAD_USAGE = 2


def add_sessions(matrix: Matrix, options: Mapping[str, object] | None) -> None:
    """Has nox add a session for each cell and each command, once it has read the noxfile."""
    with _refusing():
        if nox_patch.is_waiting():
            raise UsageError(CALLED_TWICE)
        nox_patch.install(_Sessions(Registration.of(matrix, options)))


class _Sessions:
    """The sessions of one matrix, and the hooks through which nox selects and starts them."""

    _config: NoxConfig

    def __init__(self, registration: Registration) -> None:
        self._registration = registration
        self._specs: Mapping[str, CellSpec] = {}
        self._commands: dict[str, str] = {}  # by session name
        self._dispatcher: Dispatcher | None = None

    def is_ours(self, session: str) -> bool:
        return session in self._specs or session in self._commands

    def sessions_for(self, name: str) -> list[str]:
        command = name.removeprefix(PREFIX)
        if self._commands.get(command) == command:
            return [command]
        if name in nox.registry.get():
            return [name]
        return cells_named(name, self._specs) or [name]

    def runs_last(self, session: str) -> bool:
        return self._commands.get(session) == "report"

    def before_selecting(self, config: NoxConfig) -> None:
        self._config = config
        theirs = set(nox.registry.get())
        # The user's own sessions keep their names.
        self._commands = {PREFIX + name if name in theirs else name: name for name in COMMANDS if name != "init"}
        with _refusing():
            if config.sessions and (config.tags or config.keywords):
                raise UsageError("nox would ignore -s beside -t or -k, and run every match. Give one or the other.")
            self._specs = self._specs_with_expected() or self._registration.matrix.specs()
            if clash := theirs.intersection(self._specs):
                raise UsageError(f"Your session {min(clash)} has the name of a cell. Rename it.")
            self._add_sessions()
            if {"--help", "-h"} & set(config.posargs) and not (config.sessions and set(config.sessions) <= theirs):
                self._print_help()
                sys.exit(0)

    def before_running(self, sessions: list[str]) -> None:
        ours = list(filter(self.is_ours, sessions))
        if ours and not self._config.install_only:
            self._dispatcher = self._start(ours)

    def _specs_with_expected(self) -> Mapping[str, CellSpec] | None:
        """--expect can bring cells into being. A bad option is reported later, once it is known to be ours."""
        if self._config.sessions or self._config.posargs:
            with suppress(UsageError, ImportError):
                from dlmatrix.runners.cli.invocation import Invocation

                return Invocation.read(self._typed(), self._registration).specs
        return None

    def _typed(self) -> Typed:
        from dlmatrix.runners.cli.invocation import PROGRAM_VARIABLE, Typed

        config = self._config
        return Typed(
            config.posargs,
            Path(config.invoked_from),
            Path(config.noxfile),
            os.environ.get(PROGRAM_VARIABLE, "nox"),
            prefix=PREFIX if any(name.startswith(PREFIX) for name in self._commands) else "",
            is_nox_form=True,
            is_child=config.parallel_worker,
        )

    def _print_help(self) -> None:
        from dlmatrix.runners.cli.help import command_help, every_option
        from dlmatrix.runners.cli.output import print_output

        named = [session for name in self._config.sessions or () for session in self.sessions_for(name)]
        commands = {self._commands.get(session, "run") for session in named if self.is_ours(session)}
        if len(commands) == 1:
            print_output(command_help(commands.pop(), self._typed().command_line().line))
        else:
            print_output(every_option())

    def _start(self, sessions: Sequence[str]) -> Dispatcher:
        from dlmatrix.runners.cli.bootstrap import ensure_dependencies
        from dlmatrix.runners.cli.system import require_unix

        with _refusing():
            require_unix()
            ensure_dependencies(Path(self._config.invoked_from))
            from dlmatrix.runners.cli.dispatch import Dispatcher
            from dlmatrix.runners.cli.invocation import Invocation

            names = [self._commands.get(session, session) for session in sessions]
            return Dispatcher(Invocation.read(self._typed(), self._registration), names)

    def _add_sessions(self) -> None:
        for name, command in self._commands.items():
            self._add(name, COMMANDS[command].summary)
        for name, spec in self._specs.items():
            cell = spec.cell
            tags = ["cell", spec.image.framework, cell.framework, cell.processor, cell.backend, *cell.labels]
            self._add(name, _describe(spec), list(dict.fromkeys(tags)))

    def _add(self, name: str, description: str, tags: Sequence[str] = ()) -> None:
        def session_function(session: nox.Session) -> None:
            self._run_session(name, session)

        session_function.__doc__ = description
        # Only cells have tags. The other sessions wait for them under -j, and so `report` comes last.
        add = nox.session(name=name, venv_backend="none", default=False, tags=tags, allow_parallel=bool(tags))
        add(session_function)

    def _run_session(self, name: str, session: nox.Session) -> None:
        from dlmatrix.runners.support.errors import Skipped

        if self._config.install_only:
            session.skip("--install-only runs nothing")
        # Unless the command line selected one of ours, a user's own session has queued this one, by `notify`.
        dispatcher = self._dispatcher or self._start([name])
        try:
            problem = dispatcher.carry_out(self._commands.get(name, name))
        except Skipped as reason:
            session.skip(str(reason))
        if problem:
            session.error(without_logins(problem).removesuffix("."))  # nox adds its own


def _describe(spec: CellSpec) -> str:
    cuda = f", CUDA {spec.image.cuda}" if spec.image.cuda else ""
    checks = ", ".join(check.name for check in spec.applicable()) or "checks forced by --expect"
    return f"{spec.image.version}{cuda}: {checks}"


@contextmanager
def _refusing() -> Iterator[None]:
    """Ends nox with the message of a UsageError, as it does for a bad option of its own."""
    try:
        yield
    except UsageError as error:
        logger.error(without_logins(str(error)))
        sys.exit(_BAD_USAGE)
