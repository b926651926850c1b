"""The command that the user typed, and the lines to paste that follow from it."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

_WHERE_IT_RAN = ("--on", "--region", "--host", "--ssh-config", "--kube-context", "--namespace", "--shared-folder")
_NOT_FOR_A_RERUN = (
    *("--on", "--check", "--skip-check", "--run-id", "--format", "--output"),
    *("--failed", "--reuse", "--fail-fast", "--accelerator"),
    *("--good", "--bad", "--package", "--confirm", "--strict"),
)


@dataclass(frozen=True)
class CommandLine:
    """One command, which under -j spans several processes."""

    id: str  # new for each command
    run_id: str  # the same, unless --run-id is given
    flags: Sequence[Sequence[str]] = ()  # as typed: each a flag, with its value if it takes one
    program: Sequence[str] = ("nox",)  # with -f where a bare call would not find the noxfile
    prefix: str = ""  # that the names of our commands need in this noxfile

    def line(self, session: str, *arguments: str) -> str:
        """The command that runs a session with these arguments."""
        words = [*self.program, "-s", session]
        if arguments:
            words += ["--", *arguments]
        return shlex.join(words)

    @property
    def cleanup(self) -> str:
        """The command that ends whatever this run has left."""
        where = [word for flag in self.flags if flag[0] in _WHERE_IT_RAN for word in flag]
        return self.line(f"{self.prefix}cleanup", "--run-id", self.run_id, *where)

    def rerun(
        self, cell: str, check: str, runner: str, pytest_args: Sequence[str] | None = None, model: str | None = None
    ) -> str:
        """The command that runs one check again on its model, as this one ran it or with other --pytest-args."""
        return self.line(cell, *self.rerun_options(check, runner, pytest_args, model))

    def rerun_options(
        self, check: str, runner: str, pytest_args: Sequence[str] | None = None, model: str | None = None
    ) -> list[str]:
        flags = [flag for flag in self.flags if flag[0] not in _NOT_FOR_A_RERUN]
        chosen = ["--check", check]
        if model:
            chosen += ["--accelerator", model]
        if pytest_args:
            flags = [flag for flag in flags if flag[0] != "--pytest-args"]
            chosen += ["--pytest-args", shlex.join(pytest_args)]
        return ["--on", runner, *(word for flag in flags for word in flag), *chosen]
