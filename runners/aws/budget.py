"""--max-cost, held across every process of one nox command by a locked file."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from dlmatrix.matrix.planning.cost import cents_up
from dlmatrix.runners.support.cache_dir import cache_folder
from dlmatrix.runners.support.errors import NoVerdict
from dlmatrix.runners.support.files import write_atomically

_STALE_SECONDS = 30 * 86400


class OverBudget(NoVerdict):
    """This launch may not be made, though a cheaper one might."""


class Budget:
    """What each lease of one command has spent, or may at worst."""

    def __init__(self, invocation_id: str, cap: float) -> None:
        self._name = f"{invocation_id}.json"
        self._cap = cap

    def reserve(self, lease: str, amount: float) -> None:
        """Holds `amount` for this lease, in place of what it held before."""
        with self._ledger() as ledger:
            others = sum(held for name, held in ledger.items() if name != lease)
            if others + amount > self._cap:
                beside = f", beside ${others:.2f} spent or reserved by this command" if others else ""
                raise OverBudget(
                    f"At worst this host costs ${amount:.2f}{beside}, and --max-cost is {self._cap:g}. "
                    f"--max-cost {cents_up(others + amount)} would allow it."
                )
            ledger[lease] = amount

    def left_for(self, lease: str) -> float:
        """The most that this lease could reserve."""
        with self._ledger() as ledger:
            return self._cap - sum(held for name, held in ledger.items() if name != lease)

    def settle(self, lease: str, amount: float) -> None:
        """Replaces this lease's reservation with what it really cost."""
        with self._ledger() as ledger:
            ledger[lease] = amount

    @contextmanager
    def _ledger(self) -> Iterator[dict[str, float]]:
        folder = cache_folder("budgets")
        path = folder / self._name
        with FileLock(folder.with_suffix(".lock")):
            ledger = {}
            if path.exists():
                ledger = json.loads(path.read_text())
            else:
                _remove_stale_ledgers(folder)
            yield ledger
            write_atomically(path, json.dumps(ledger))


def _remove_stale_ledgers(folder: Path) -> None:
    for path in folder.iterdir():
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - _STALE_SECONDS:
                path.unlink()
