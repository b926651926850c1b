"""The command that the user typed, and the lines to paste that follow from it."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from dlmatrix.runners.config.commands import COMMANDS
from dlmatrix.runners.config.options import OPTIONS, is_for, option_named, runners_of

# These chose what to run, or how much of it, and a rerun makes its own choice.
_NOT_FOR_A_RERUN = (
    *("--on", "--check", "--skip-check", "--accelerator"),
    *("--run-id", "--failed", "--reuse", "--fail-fast", "--dry-run"),
)

Flags = Sequence[Sequence[str]]  # each a flag, with its value if it takes one


@dataclass(frozen=True)
class CommandLine:
    """One command, which under -j spans several processes."""

    id: str  # new for each command
    run_id: str  # the same, unless --run-id is given
    flags: Flags = ()  # as typed
    program: Sequence[str] = ("nox",)  # with -f where a bare call would not find the noxfile
    prefix: str = ""  # that the names of our commands need as sessions of this noxfile
    is_nox_form: bool = True  # `-s NAME -- ARGUMENT...`, and not `NAME ARGUMENT...`
    from_variables: Flags = ()  # the same as flags, since another shell will lack the variables
    noxfile: str = ""  # as results name it

    def line(self, name: str, *arguments: str) -> str:
        """The line that runs a command or a cell with these arguments, in the form that the user typed."""
        if not self.is_nox_form:
            return shlex.join([*self.program, name, *arguments])
        words = [*self.program, "-s", self.prefix + name if name in COMMANDS else name]
        if arguments:
            words += ["--", *arguments]
        return shlex.join(words)

    @property
    def all_flags(self) -> Flags:
        """The typed flags, and those that stand for variables."""
        return _with_the_rest(self.flags, self.from_variables)

    def flags_for(self, command: str) -> list[Sequence[str]]:
        """Those of the typed flags that mean something to another command."""
        return [flag for flag in self.flags if is_for(option_named(flag[0]), command)]

    def cleanup(self, runner: str, location: Flags) -> str:
        """The command that ends whatever this run has left. `location` is the runner's own."""
        where = [flag for flag in self._all_for("cleanup", runner, location) if flag[0] not in _NOT_FOR_A_RERUN]
        return self.line("cleanup", "--run-id", self.run_id, "--on", runner, *_words(where))

    def rerun(
        self,
        cell: str,
        check: str,
        runner: str,
        location: Flags,
        pytest_args: Sequence[str] | None = None,
        model: str | None = None,
    ) -> str:
        """The command that runs one check again on its model, as this one ran it or with other --pytest-args."""
        return self.line(cell, *self.rerun_options(check, runner, location, pytest_args, model))

    def rerun_options(
        self,
        check: str,
        runner: str,
        location: Flags,
        pytest_args: Sequence[str] | None = None,
        model: str | None = None,
    ) -> list[str]:
        flags = [flag for flag in self._all_for("run", runner, location) if flag[0] not in _NOT_FOR_A_RERUN]
        chosen = ["--check", check]
        if model:
            chosen += ["--accelerator", model]
        if pytest_args:
            flags = [flag for flag in flags if flag[0] != "--pytest-args"]
            chosen += ["--pytest-args", shlex.join(pytest_args)]
        return ["--on", runner, *_words(flags), *chosen]

    def _all_for(self, command: str, runner: str, location: Flags) -> list[Sequence[str]]:
        """The flags with which another command, in any shell, has this one's options."""
        flags = _with_the_rest(self.all_flags, location)
        names = [option_named(flag[0]) for flag in flags]
        return [
            flag
            for flag, name in zip(flags, names, strict=True)
            if is_for(name, command) and runner in runners_of(name)
        ]


def _with_the_rest(flags: Flags, others: Flags) -> Flags:
    given = {flag[0] for flag in flags}
    return [*flags, *(flag for flag in others if flag[0] not in given)]


def _words(flags: Flags) -> list[str]:
    """The flags as they have to be typed. A switch takes its value only after an equals sign."""
    words: list[str] = []
    for flag in flags:
        words += flag if OPTIONS[option_named(flag[0])].metavar else ["=".join(flag)]
    return words
