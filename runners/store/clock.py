"""Noticing results from a machine whose clock is ahead of ours, which would otherwise pass for newer than a new run."""

from __future__ import annotations

import os
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from dlmatrix.matrix.results.serialize import UnreadableResult, loads
from dlmatrix.runners.store.writer import RESULT_FILE, now

# An older file is not opened, so that a year of results does not slow every run. A clock that is further ahead than
# this is still seen by the report.
_RECENT_SECONDS = 2 * 86400


def runs_dated_after(moment: datetime, results: Path, cells: Collection[str]) -> dict[str, list[str]]:
    """For each of these cells, the runs in the results folder that claim to be active after `moment`, and even now."""
    ahead: dict[str, None] = {}
    for folder, subfolders, files in os.walk(results):
        if RESULT_FILE not in files:
            continue
        subfolders.clear()
        path = Path(folder, RESULT_FILE)
        with suppress(OSError, UnreadableResult):
            if not path.is_file() or path.stat().st_mtime < moment.timestamp() - _RECENT_SECONDS:
                continue
            result = loads(path.read_bytes())
            dates = [result.started, *(check.finished for check in result.checks)]
            # A run beside ours may have written a true date since `moment`.
            if any(date and date > now() for date in dates):
                ahead[result.run_id] = None
    return {cell: list(ahead) for cell in cells}
