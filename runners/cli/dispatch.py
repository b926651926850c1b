"""From a command line to the commands and cells that it names. nox's sessions and `dlmatrix` both come here."""

from __future__ import annotations

import importlib
from collections.abc import Sequence

from dlmatrix.matrix.errors import UsageError
from dlmatrix.runners.cli.invocation import Invocation
from dlmatrix.runners.cli.preflight import preflight
from dlmatrix.runners.config.commands import COMMANDS
from dlmatrix.runners.support.errors import NoVerdict


class Dispatcher:
    """Carries out the commands and the cells of one command line, one at a time."""

    def __init__(self, invocation: Invocation, names: Sequence[str]) -> None:
        """Settles all that holds for the whole line, such as the user's approval. Raises UsageError."""
        cells = [name for name in names if name not in COMMANDS]
        self._invocation = preflight(invocation, cells, [name for name in names if name in COMMANDS])
        self._approved = {}
        if running := [name for name in names if _runs_cells(name)]:
            from dlmatrix.runners.cli.approval import approved_runs  # with the whole executor, which is slow to import

            self._approved = approved_runs(self._invocation, running)

    def carry_out(self, name: str) -> str | None:
        """Says what went wrong, if anything did. Raises Skipped."""
        module = importlib.import_module(f"{__package__}.commands.{'run' if _runs_cells(name) else name}")
        arguments = (name, self._approved.get(name)) if _runs_cells(name) else ()
        try:
            problem: str | None = module.main(self._invocation, *arguments)
        except (UsageError, NoVerdict) as error:
            return str(error)
        return problem


def _runs_cells(name: str) -> bool:
    return name == "run" or name not in COMMANDS
