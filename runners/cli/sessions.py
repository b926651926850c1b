"""Turning a matrix into nox sessions. Listing them must stay quick, so all that runs them is imported late."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import nox
from nox.logger import logger

from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.matrix import CellSpec, Matrix
from dlmatrix.runners.cli import nox_patch

if TYPE_CHECKING:
    from nox._options import NoxConfig

    from dlmatrix.runners.cli.invocation import Invocation
    from dlmatrix.runners.cli.planned_run import PlannedRun

_BAD_USAGE = 2
# Before a command's name, this always means ours, although the noxfile may have a session of that name.
PREFIX = "dlmatrix-"
# Each is `main` in the module of that name in runners.cli.commands.
COMMANDS = {
    "plan": "Show what would run, on which hosts and at what cost. Launches nothing.",
    "run": "Run many cells at once, sharing hosts: nox -s run -- 'pytorch-2.*-cpu-*'",
    "shell": "Open a shell where a check runs, with all that it would have: nox -s shell -- CELL",
    "bisect": "Find the release or the image that broke a check: nox -s bisect -- CELL --check NAME",
    "supported": "Find the releases that work: nox -s supported -- CELL --check NAME --package NAME",
    "report": "Print the compatibility report from --results.",
    "compare": "Show what broke, was fixed or slowed: nox -s compare -- BEFORE AFTER",
    "baseline": "Write what passing runs measured, for --baseline: nox -s baseline -- --output FILE",
    "ci": "Print the fan-out for a CI system: nox -s ci -- --format github",
    "cleanup": "End what earlier runs left behind: whatever has expired, or all of --run-id.",
    "doctor": "Check credentials, permissions, quotas, network and engine. Launches nothing.",
}


def register(matrix: Matrix, *, options: Mapping[str, object] | None = None) -> None:
    """Adds a session for each cell of the matrix, and the sessions that work on many cells.

    Call it once, from a noxfile. Script paths count from the noxfile's folder. `options` are defaults, written as
    under [tool.dlmatrix]: `{"with": [".[test]"], "on": "local"}`.
    """
    with _refusing():
        if not isinstance(matrix, Matrix):
            raise UsageError(f"register() takes a Matrix, not {matrix!r}. Write Matrix(images=[...], checks=[...]).")
        if not isinstance(options or {}, Mapping):
            raise UsageError(f'register() takes options like {{"with": ["."]}}, not {options!r}.')
        if nox_patch.is_waiting():
            raise UsageError("register() was called twice. Call it once, with both: register(one + other).")
        # nox has changed to the noxfile's folder.
        matrix = matrix.rooted(Path.cwd())
        matrix.validate()
        nox_patch.install(_Sessions(matrix, options or {}))


class _Started(NamedTuple):
    invocation: Invocation
    approved: dict[str, PlannedRun]  # by session


class _Sessions:
    """The sessions of one matrix, and the hooks through which nox selects and starts them."""

    def __init__(self, matrix: Matrix, options: Mapping[str, object]) -> None:
        self._matrix = matrix
        self._options = options
        self._specs = matrix.specs()
        self._commands: dict[str, str] = {}  # by session name
        self._started: _Started | None = None

    def is_ours(self, session: str) -> bool:
        return session in self._specs or session in self._commands

    def registered_as(self, session: str) -> str:
        command = session.removeprefix(PREFIX)
        return command if self._commands.get(command) == command else session

    def selected_by(self, name: str) -> list[str]:
        if self.is_ours(name):
            return [name]
        if name in nox.registry.get():
            return []
        return [own for own, spec in self._specs.items() if name in spec.cell.names]

    def runs_last(self, session: str) -> bool:
        return self._commands.get(session) == "report"

    def before_selecting(self, config: NoxConfig) -> None:
        all_theirs = config.sessions and set(config.sessions) <= set(nox.registry.get())
        if {"--help", "-h"} & set(config.posargs) and not all_theirs:
            from dlmatrix.runners.config.load import help_text

            print(help_text())
            sys.exit(0)
        with _refusing():
            if config.sessions and (config.tags or config.keywords):
                raise UsageError("nox would ignore -s beside -t or -k, and run every match. Give one or the other.")
            if config.sessions or config.posargs:
                # --expect can bring cells into being. A bad option is reported once it is known to be ours.
                with suppress(UsageError, ImportError):
                    self._specs = self._matrix.specs(self._read(config).settings.expect)
            self._add_sessions()

    def before_running(self, config: NoxConfig, sessions: list[str]) -> None:
        if not config.install_only and any(map(self.is_ours, sessions)):
            self._started = self._start(config, sessions)

    def _start(self, config: NoxConfig, sessions: list[str]) -> _Started:
        from dlmatrix.runners.cli.bootstrap import ensure_dependencies

        with _refusing():
            ensure_dependencies(Path(config.invoked_from))
            from dlmatrix.runners.cli.preflight import preflight

            commands = [self._commands[name] for name in sessions if name in self._commands]
            invocation = preflight(self._read(config), [name for name in sessions if name in self._specs], commands)
            if running := [name for name in sessions if self._runs_cells(name)]:
                from dlmatrix.runners.cli.approval import approved_runs

                return _Started(invocation, approved_runs(invocation, running))
        return _Started(invocation, {})

    def _runs_cells(self, session: str) -> bool:
        return session in self._specs or self._commands.get(session) == "run"

    def _read(self, config: NoxConfig) -> Invocation:
        from dlmatrix.runners.cli.invocation import Invocation

        invocation = Invocation.read(config, self._specs, self._options)
        expected = self._matrix.expected(invocation.settings.expect)
        command = invocation.command
        if any(name.startswith(PREFIX) for name in self._commands):
            command = replace(command, prefix=PREFIX)
        return replace(invocation, settings=replace(invocation.settings, expect=expected), command=command)

    def _add_sessions(self) -> None:
        taken = nox.registry.get()
        for command, description in COMMANDS.items():
            # The user's own sessions keep their names.
            name = PREFIX + command if command in taken else command
            self._commands[name] = command
            self._add(name, description)
        for name, spec in self._specs.items():
            if name in taken:
                raise UsageError(f"Your session {name} has the name of a cell. Rename it.")
            cell = spec.cell
            tags = ["cell", spec.image.framework, cell.framework, cell.processor, cell.backend, *cell.labels]
            self._add(name, _describe(spec), list(dict.fromkeys(tags)))

    def _add(self, name: str, description: str, tags: Sequence[str] = ()) -> None:
        def session_function(session: nox.Session) -> None:
            if problem := self._run_session(name, session):
                session.error(problem.removesuffix("."))  # nox adds its own

        session_function.__doc__ = description
        # Only cells have tags. The other sessions wait for them under -j, and so `report` comes last.
        add = nox.session(name=name, venv_backend="none", default=False, tags=tags, allow_parallel=bool(tags))
        add(session_function)

    def _run_session(self, name: str, session: nox.Session) -> str | None:
        """Runs one of our sessions, and says what went wrong."""
        from dlmatrix.runners.support.errors import CannotExist, NoVerdict

        config = nox_patch.config_of(session)
        if config.install_only:
            session.skip("--install-only runs nothing")
        # Unless the command line selected one of ours, a user's own session has queued this one, by `notify`.
        invocation, approved = self._started or self._start(config, [name])
        command = importlib.import_module(f"dlmatrix.runners.cli.commands.{self._commands.get(name, 'run')}")
        arguments = (name, approved.get(name)) if self._runs_cells(name) else ()
        try:
            problem: str | None = command.main(invocation, *arguments)
        except CannotExist as reason:
            session.skip(str(reason))
        except (UsageError, NoVerdict) as error:
            return str(error)
        return problem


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
        logger.error(error)
        sys.exit(_BAD_USAGE)
