"""What the user typed, once its options are read."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from dlmatrix.container_tests.harness.pip_config import pip_settings
from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.matrix import CellSpec
from dlmatrix.matrix.model.selection import select_cells
from dlmatrix.runners.cli.advice import hardware_advice
from dlmatrix.runners.cli.registration import Registration
from dlmatrix.runners.config.command_line import CommandLine
from dlmatrix.runners.config.context import Context
from dlmatrix.runners.config.load import read_settings, split_arguments, variables_as_flags
from dlmatrix.runners.config.settings import Settings
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.progress import Progress
from dlmatrix.runners.support.redaction import Redactor

BUILT_IN_NOXFILE = Path(__file__).with_name("templates") / "built_in_noxfile.py"
PROGRAM_VARIABLE = "_DLMATRIX_PROGRAM"
# What nox's own process hands on to its children under -j.
_SHARED_ID = "_DLMATRIX_INVOCATION"
_PARENT = "_DLMATRIX_PARENT"
_IS_IMPORTED = """
import os, runpy, sys
try:
    runpy.run_path(os.path.abspath(sys.argv[1]), run_name="user_nox_module")
finally:
    os._exit("dlmatrix" not in sys.modules)
"""


class Typed(NamedTuple):
    """A command line, as nox or the `dlmatrix` command has received it."""

    arguments: Sequence[str]  # after the command's name, or after nox's `--`
    folder: Path
    noxfile: Path
    program: str
    prefix: str  # that the names of our commands need as sessions of this noxfile
    is_nox_form: bool
    is_child: bool = False  # of nox, under -j

    @property
    def root(self) -> Path:
        """The project's folder: the noxfile's, unless that is the built-in one."""
        return self.folder.resolve() if self.noxfile == BUILT_IN_NOXFILE.resolve() else self.noxfile.parent

    def command_line(self, flags: Sequence[Sequence[str]] = (), run_id: str | None = None) -> CommandLine:
        program = [self.program]
        if self.noxfile not in (BUILT_IN_NOXFILE.resolve(), self.folder.resolve() / "noxfile.py"):
            program += ["-f", str(self.noxfile)]
        command_id = _command_id(self.is_child)
        noxfile = "" if self.noxfile == BUILT_IN_NOXFILE.resolve() else self.noxfile.name
        return CommandLine(
            command_id, run_id or command_id, flags, program, self.prefix, self.is_nox_form, noxfile=noxfile
        )


@dataclass(frozen=True)
class Invocation:
    """What a command is given. It stays in the command line's own modules, which hand on only its parts."""

    settings: Settings
    command: CommandLine
    patterns: Sequence[str]  # the arguments that are not options
    specs: Mapping[str, CellSpec]
    folder: Path  # where the user typed the command
    root: Path  # the project's: the noxfile's folder
    parent: int | None = None  # nox's own process, under -j
    lists_cell: Callable[[str], bool] = lambda _: True  # whether the noxfile has a cell of this name
    defaults: Mapping[str, object] | None = None  # the noxfile's options

    @classmethod
    def read(cls, typed: Typed, registration: Registration) -> Invocation:
        flags, patterns = split_arguments(typed.arguments)
        settings = read_settings(flags, os.environ, typed.root, typed.folder, registration.options)
        settings = replace(settings, expect=registration.matrix.expected(settings.expect))
        specs = registration.matrix.specs(settings.expect)  # --expect can bring cells into being
        command = replace(typed.command_line(flags, settings.run_id), from_variables=variables_as_flags(os.environ))
        parent = _parent_process(typed.is_child)
        lists, defaults = registration.matrix.lists, registration.options
        return cls(settings, command, patterns, specs, typed.folder, typed.root, parent, lists, defaults)

    def settings_for(self, arguments: Sequence[str]) -> Settings:
        """The settings that another command would have, if it were typed in the same place with these arguments."""
        settings = read_settings(split_arguments(arguments).flags, os.environ, self.root, self.folder, self.defaults)
        return replace(settings, expect=self.settings.expect, reuse=False, retries=0, fail_fast=False, keep="never")

    def selected(self, default: str | None = None) -> list[CellSpec]:
        """The cells that the arguments name."""
        if not (self.patterns or default):
            example = self.command.line("run", "pytorch-2.*-cpu-*")
            raise UsageError(f"Name the cells to run, as in: {example}")
        checks = {check.name for spec in self.specs.values() for check in spec.checks}
        for pattern in self.patterns:
            if pattern in checks and pattern not in self.specs:
                raise UsageError(f"{pattern!r} is a check, and not a cell. Give each its own flag: --check {pattern}")
        cells = [spec.cell for spec in self.specs.values()]
        return [self.specs[name] for name in select_cells(cells, self.patterns or [str(default)])]

    def new_context(self) -> Context:
        """What one run is given. Each has its own, so that cancelling one run leaves the next alone."""
        redactor = self.redactor()
        advice = partial(hardware_advice, self.command, self.specs.values())
        return Context(self.settings, self.command, Progress(redactor), redactor, CancelToken(), self.root, advice)

    def redactor(self) -> Redactor:
        """A redactor that knows the secrets of the environment, the options and the declarations."""
        redactor = Redactor(os.environ)
        specs = self.specs.values()
        redactor.add_urls(" ".join(pip_settings(os.environ).values()))
        settings, images = self.settings, {spec.image for spec in specs}
        texts = {settings.package_index, settings.s3_endpoint, *settings.with_, *(settings.pytest_args or ())}
        texts.update(text for image in images for text in (image.index, *image.wheels))
        for check in {id(check): check for spec in specs for check in spec.checks}.values():
            texts.update([*check.companions, *check.args, *check.variables.values()])
        redactor.add_urls(" ".join(map(str, texts)))
        for name in {name for spec in specs for check in spec.checks for name in check.secrets}:
            redactor.add(os.environ.get(name, ""))
        return redactor


def imports_dlmatrix(noxfile: Path) -> bool:
    """Unless it plainly does, only running it can tell: it may register its matrix through another module."""
    if not noxfile.is_file():
        return False
    if re.search(rb"(?m)^[^#'\"\n]*\b(from|import)\b[\w, ]* dlmatrix\b", noxfile.read_bytes()):
        return True
    command = [sys.executable, "-B", "-c", _IS_IMPORTED, noxfile.name]
    done = subprocess.run(command, cwd=noxfile.parent, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    return done.returncode == 0


def _command_id(is_child: bool) -> str:
    """An id that is new for each command that the user types, and the same in its -j children."""
    if not (is_child and _SHARED_ID in os.environ):
        os.environ[_SHARED_ID] = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(3).hex()}"
    return os.environ[_SHARED_ID]


def _parent_process(is_child: bool) -> int | None:
    """The id of nox's own process. It names itself, as a child that asked the system might ask after it has died."""
    if is_child:
        return int(os.environ.get(_PARENT) or os.getppid())
    os.environ[_PARENT] = str(os.getpid())
    return None
