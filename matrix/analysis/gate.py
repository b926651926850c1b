"""The release gate: open only if every check that applies has run, and none has failed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from dlmatrix.matrix.results.merge import LEFT_OUT
from dlmatrix.matrix.results.merged import MergedCheck
from dlmatrix.matrix.results.result import Status
from dlmatrix.matrix.results.result_set import NO_RESULT, ResultSet
from dlmatrix.matrix.results.text import count, some

_IN_THE_WAY = {Status.FAILED: "failed", Status.ERROR: "had no verdict", Status.NOT_RUN: "did not run"}
_MOST_NAMES = 10
_MOST_REASONS = 3


@dataclass(frozen=True)
class Gate:
    """What stands in the way of a release, and what the gate did not look at."""

    obstacles: list[str]
    let_through: list[MergedCheck]  # known issues, and checks that needed a retry
    cells: int
    unasked: int  # cells of the matrix that have no result, and that no glob required
    checks_left_out: Sequence[str]  # by --check or --skip-check
    earlier_runs: Sequence[str] = ()  # that hold it closed, although their cells have run since
    reasons: Sequence[str] = ()  # why results that are there do not count
    images: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the platforms of each REPOSITORY@DIGEST
    doubts: Sequence[str] = ()  # sentences on what it could not ask
    unused_flags: Sequence[str] = ()  # with which it could have been told what it is for

    @classmethod
    def of(cls, results: ResultSet, unasked: int = 0, untruths: Sequence[str] = ()) -> Gate:
        """`untruths` are sentences on what the image's name says, and the image does not bear out."""
        statuses = Counter(check.status for check in results.checks())
        # A check that passed on one model may have been required on another.
        statuses[Status.NOT_RUN] = len(results.outcomes(Status.NOT_RUN))
        obstacles = []
        for status, did in _IN_THE_WAY.items():
            if statuses[status]:
                obstacles.append(f"{count(statuses[status], 'check')} {did}")
        if partial := sum(map(_ran_in_part, results.checks())):
            obstacles.append(f"{count(partial, 'check')} ran only some cases")
        if results.unreadable:
            # Any of them may have held a failure.
            obstacles.append(f"{count(len(results.unreadable), 'result file')} could not be read")
        obstacles += [untruth[0].lower() + untruth[1:].rstrip(".") for untruth in untruths]
        if not obstacles and not any(status.is_verdict for status in statuses):
            obstacles.append("no check ran")
        let_through = results.checks(Status.XFAILED, Status.FLAKY)
        reasons = dict.fromkeys(str(check.check.reason) for check in results.outcomes(Status.NOT_RUN))
        news = [reason for reason in reasons if reason not in (NO_RESULT, LEFT_OUT)]
        never_run = [one.name for one in results.outcomes(Status.NOT_RUN) if one.check.reason in (NO_RESULT, LEFT_OUT)]
        if never_run:
            news.append(f"no run has included {some(list(dict.fromkeys(never_run)), _MOST_REASONS)}")
        left_out, earlier = results.checks_left_out, _earlier_red_runs(results)
        cells = {merged.cell for merged in results.merged if merged.status is not Status.SKIPPED}
        return cls(obstacles, let_through, len(cells), unasked, left_out, earlier, news)

    @property
    def passed(self) -> bool:
        return not self.obstacles

    def __str__(self) -> str:
        if self.obstacles:
            sentences = [f"The release gate FAILED: {', '.join(self.obstacles)}."]
        else:
            sentences = [f"The release gate passed for {count(self.cells, 'cell')}."]
            for reference, platforms in self.images.items():
                sentences.append(f"It passed {reference} for {' and '.join(platforms) or 'its platform'}.")
                if reference.startswith("sha256:"):
                    sentences.append(
                        "That id is of an image that was not known to be pushed, so its tag may hold another."
                    )
        if self.reasons:
            sentences.append(f"Not run, because {'; '.join(self.reasons[:_MOST_REASONS])}.")
        if self.earlier_runs:
            sentences.append(f"Later runs have not settled what went wrong in {some(self.earlier_runs, 3)}.")
            sentences.append("Repeat it with `run --failed`.")
            if self.unused_flags:
                flags = " or ".join(self.unused_flags)
                sentences.append(f"If what it tested no longer matters, say what the gate is for with {flags}.")
        if self.checks_left_out:
            sentences.append(f"As asked, it left out {some(self.checks_left_out, _MOST_NAMES)}.")
        if self.unasked and self.passed:
            sentences.append(f"It did not look for {count(self.unasked, 'other cell')}; name cells to require them.")
        return " ".join([*sentences, *self.doubts])


def _earlier_red_runs(results: ResultSet) -> list[str]:
    runs = []
    for outcome in results.outcomes(Status.FAILED, Status.ERROR):
        newest = results.cells[outcome.cell][0].latest
        if outcome.file and newest and outcome.file.result.run_id != newest.run_id:
            runs.append(outcome.file.result.run_id)
    return list(dict.fromkeys(runs))


def _ran_in_part(check: MergedCheck) -> bool:
    if check.status.is_red:
        return False
    return any(outcome.check.partial for outcome in check.everywhere if outcome is check or outcome.asked_for)
