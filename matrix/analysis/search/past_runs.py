"""The stored runs that a bisection starts from, and the command that starts it from them."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from dlmatrix.matrix.analysis.history import Streak
from dlmatrix.matrix.results.merged import MergedCheck, ResultFile
from dlmatrix.matrix.results.ordering import in_order
from dlmatrix.matrix.results.result import CellResult, Status

_COMMIT = 10  # characters of its hash


class Ends(NamedTuple):
    """A run in which a check passed, and one in which it failed. Either may not be known."""

    good: CellResult | None
    bad: CellResult | None


class PastRuns:
    """The verdicts that one check of one cell has had, oldest first."""

    def __init__(self, files: Iterable[ResultFile], cell: str, check: str) -> None:
        files = list(files)
        self.ids = {file.result.run_id for file in files}  # of every run, whatever it ran
        self._verdicts = [
            MergedCheck.of(outcome, file)
            for file in in_order(files)
            for outcome in file.result.checks
            if (file.result.cell, outcome.name) == (cell, check) and outcome.status.is_verdict
        ]

    def has_verdict(self, run_id: str) -> bool:
        return any(_result(verdict).run_id == run_id for verdict in self._verdicts)

    def ends(self, good: str | None, bad: str | None) -> Ends:
        """The runs with these ids. For one that is not given: the newest failure, or the last pass before that."""
        failures = [verdict for verdict in self._verdicts if verdict.status is Status.FAILED]
        failure = self._named(bad) if bad else next(reversed(failures), None)
        last_pass = self._named(good) if good else failure and self._pass_before(failure)
        return Ends(_result(last_pass) if last_pass else None, _result(failure) if failure else None)

    def _named(self, run_id: str) -> MergedCheck:
        return [verdict for verdict in self._verdicts if _result(verdict).run_id == run_id][-1]

    def _pass_before(self, failure: MergedCheck) -> MergedCheck | None:
        """On the same kind of thing and the same accelerator, as a pass on anything else says little."""
        for verdict in reversed(self._verdicts[: self._verdicts.index(failure)]):
            is_alike = _result(verdict).tested.kind == _result(failure).tested.kind
            is_alike = is_alike and verdict.accelerator == failure.accelerator
            if is_alike and verdict.status.works and not verdict.check.partial:
                return verdict
        return None


def other_differences(good: CellResult, bad: CellResult) -> Iterator[str]:
    """A sentence for each difference between two runs that a search does not go into."""
    if good.driver != bad.driver:
        yield f"The driver went from {good.driver} to {bad.driver}."


def bisect_command(streak: Streak, check: str) -> str | None:
    """The command that finds what began these failures. It has the options of the run that failed first."""
    failure = streak.first_failure.result
    rerun = next((outcome.rerun for outcome in failure.checks if outcome.name == check), None)
    if not (streak.last_pass and rerun and failure.tested.confirmed):
        return None
    try:
        words = shlex.split(rerun)
        at = words.index(failure.cell)
    except ValueError:
        return None
    good, bad = _commits_alone(streak) or (streak.last_pass.result.run_id, failure.run_id)
    ends = ["--good", good, "--bad", bad]
    program, options = words[:at], words[at + 1 :]
    if program[-1:] == ["-s"]:  # as nox takes it, with `--` before the options
        return shlex.join([*program, "bisect", "--", failure.cell, *options[1:], *ends])
    return shlex.join([*program, "bisect", failure.cell, *options, *ends])


def _commits_alone(streak: Streak) -> tuple[str, str] | None:
    """The commits of the last pass and of the first failure, if the two runs were on wheels and had the same ones."""
    assert streak.last_pass
    good, bad = streak.last_pass.result, streak.first_failure.result
    if not (good.git and bad.git) or good.git.dirty or bad.git.dirty or good.git == bad.git:
        return None
    if streak.packages != [] or good.python != bad.python or bad.tested.kind.is_image:
        return None
    return good.git.commit[:_COMMIT], bad.git.commit[:_COMMIT]


def _result(verdict: MergedCheck) -> CellResult:
    assert verdict.file
    return verdict.file.result
