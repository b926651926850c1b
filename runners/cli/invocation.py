"""One nox command, once its options are read."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.matrix import CellSpec
from dlmatrix.matrix.model.selection import select_cells
from dlmatrix.runners.cli.advice import hardware_advice
from dlmatrix.runners.config.command_line import CommandLine
from dlmatrix.runners.config.context import Context
from dlmatrix.runners.config.load import read_settings, split_arguments
from dlmatrix.runners.config.settings import Settings
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.progress import Progress
from dlmatrix.runners.support.redaction import Redactor

if TYPE_CHECKING:
    from nox._options import NoxConfig

BUILT_IN_NOXFILE = Path(__file__).with_name("templates") / "built_in_noxfile.py"
PROGRAM_VARIABLE = "_DLMATRIX_PROGRAM"
# What nox's own process hands on to its children under -j.
_SHARED_ID = "_DLMATRIX_INVOCATION"
_PARENT = "_DLMATRIX_PARENT"


@dataclass(frozen=True)
class Invocation:
    """What a session is given. It stays in the command line's own modules, which hand on only its parts."""

    settings: Settings
    command: CommandLine
    patterns: Sequence[str]  # the arguments that are not options
    specs: Mapping[str, CellSpec]
    folder: Path  # where the user typed the command
    root: Path  # the project's: the noxfile's folder
    parent: int | None = None  # nox's own process, under -j

    @classmethod
    def read(cls, config: NoxConfig, specs: Mapping[str, CellSpec], defaults: Mapping[str, object]) -> Invocation:
        """Reads nox's command line. `defaults` are the options that the noxfile gives."""
        folder, noxfile = Path(config.invoked_from), Path(config.noxfile)
        program = [os.environ.get(PROGRAM_VARIABLE, "nox")]
        root = folder.resolve()
        if noxfile not in (BUILT_IN_NOXFILE.resolve(), root / "noxfile.py"):
            root = noxfile.parent
            program += ["-f", str(noxfile)]
        flags, patterns = split_arguments(config.posargs)
        settings = read_settings(flags, os.environ, root, folder, defaults)
        command_id = _command_id(config.parallel_worker)
        command = CommandLine(command_id, settings.run_id or command_id, flags, program)
        return cls(settings, command, patterns, specs, folder, root, _parent_process(config.parallel_worker))

    def selected(self, default: str | None = None) -> list[CellSpec]:
        """The cells that the arguments name."""
        if not (self.patterns or default):
            example = self.command.line("run", "pytorch-2.*-cpu-*")
            raise UsageError(f"Name the cells after `--`, as in: {example}")
        cells = [spec.cell for spec in self.specs.values()]
        return [self.specs[name] for name in select_cells(cells, self.patterns or [str(default)])]

    def new_context(self) -> Context:
        """What one run is given. Each has its own, so that cancelling one run leaves the next alone."""
        redactor = self.redactor()
        advice = partial(hardware_advice, self.command, self.specs.values())
        return Context(self.settings, self.command, Progress(redactor), redactor, CancelToken(), advice)

    def redactor(self) -> Redactor:
        """A redactor that knows the secrets of the environment, the options and the declarations."""
        redactor = Redactor(os.environ)
        specs = self.specs.values()
        for text in (self.settings.package_index, *self.settings.with_, *{spec.image.index for spec in specs}):
            redactor.add_urls(str(text or ""))
        for companion in {companion for spec in specs for check in spec.checks for companion in check.companions}:
            redactor.add_urls(companion)
        for name in {name for spec in specs for check in spec.checks for name in check.secrets}:
            redactor.add(os.environ.get(name, ""))
        return redactor


def imports_dlmatrix(noxfile: Path) -> bool:
    return noxfile.is_file() and bool(re.search(rb"(from|import) +dlmatrix\b", noxfile.read_bytes()))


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
