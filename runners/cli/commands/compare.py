"""The `compare` command."""

from __future__ import annotations

from datetime import datetime, timezone
from functools import partial

from dlmatrix.matrix.analysis.comparison import Comparison
from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.selection import select_cells
from dlmatrix.matrix.report import comparison as formats
from dlmatrix.matrix.report.model import LOG_BYTES
from dlmatrix.matrix.results.result_set import ResultSet
from dlmatrix.runners.cli.invocation import Invocation
from dlmatrix.runners.cli.output import chosen_format, write_output
from dlmatrix.runners.store.reader import ResultFolder

_FORMATS = {"table": formats.table, "markdown": formats.in_markdown, "json": formats.in_json}


def main(invocation: Invocation) -> str | None:
    """Prints what changed between two folders, and returns the conclusion if that holds a regression."""
    settings = invocation.settings
    style = chosen_format(settings, "compare")
    if len(invocation.patterns) < 2:
        example = invocation.command.line("compare", "results/last-week", "results/today")
        raise UsageError(f"Name two result folders, the earlier first, and then any cell globs: {example}")
    folders, globs = invocation.patterns[:2], invocation.patterns[2:]
    before, after = (ResultFolder.read(invocation.folder / folder, invocation.folder) for folder in folders)
    named = set(select_cells((), globs or ["*"], [file.cell for file in [*before.files, *after.files]]))
    now = datetime.now(timezone.utc)
    earlier, later = (ResultSet.of(side.files, side.unreadable, now, cells=named) for side in (before, after))
    comparison = Comparison.of(earlier, later, settings.strict, settings.allow)
    if not comparison.shared_cells:
        raise UsageError(f"{folders[0]} and {folders[1]} have none of these cells in common. Check both names.")
    write_output(settings, _FORMATS[style](comparison, partial(after.log_tail, size=LOG_BYTES)))
    if comparison.passed:
        return None
    return formats.conclusion(comparison).rstrip(".")
