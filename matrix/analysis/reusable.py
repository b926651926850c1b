"""The earlier passes that --reuse may take over."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from datetime import datetime

from dlmatrix.matrix.results.merged import MergedCheck, ResultFile
from dlmatrix.matrix.results.ordering import in_order
from dlmatrix.matrix.results.result import Status


class PastTries:
    """Every stored try, by its cell and check."""

    def __init__(self, files: Iterable[ResultFile], now: datetime) -> None:
        self._tries: dict[tuple[str, str], list[MergedCheck]] = {}
        for file in in_order(files, now):
            for check in file.result.checks:
                if check.status.was_tried:
                    self._tries.setdefault((file.result.cell, check.name), []).append(MergedCheck.of(check, file))

    def reusable(self, cell: str, check: str, is_alike: Callable[[MergedCheck], bool]) -> MergedCheck | None:
        """The last try among those that are alike, if it is a clean, whole pass and its date is credible.

        A reused pass is filed as new. So none is given where that would settle a later failure of its subject.
        """
        tries = self._tries.get((cell, check), [])
        alike = [outcome for outcome in tries if not outcome.check.reused_from and is_alike(outcome)]
        last = max(alike, key=lambda outcome: (outcome.position, -outcome.status.rank), default=None)
        if not last or last.status is not Status.PASSED or last.in_the_future or last.check.partial:
            return None
        subject = last.subject._replace(baseline=())  # a failure has no figures
        for other in tries:
            went_wrong = other.status.is_verdict and other.status is not Status.PASSED
            if went_wrong and other.position >= last.position and other.subject._replace(baseline=()) == subject:
                return None
        return last
