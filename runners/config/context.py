"""What a run is given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from dlmatrix.matrix.planning.plan import Allocation
from dlmatrix.runners.config.command_line import CommandLine
from dlmatrix.runners.config.settings import Settings
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.progress import Progress
from dlmatrix.runners.support.redaction import Redactor


@dataclass(frozen=True)
class Context:
    """The options of one run, and the ways to talk to its user and to stop it."""

    settings: Settings
    command: CommandLine
    progress: Progress
    redactor: Redactor
    cancel: CancelToken  # ends the whole run
    root: Path  # the project's folder
    hardware_advice: Callable[[Allocation], str]  # what to do when a host lacks what an allocation needs
    build_constraints: Sequence[str] = ()  # with which a search holds build tools to a day
