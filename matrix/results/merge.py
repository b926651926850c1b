"""Many runs and shards as one: each check's newest verdict, on the same thing under test and the same accelerator."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from dlmatrix.matrix.model.cell import Cell
from dlmatrix.matrix.model.image_uri import same_name
from dlmatrix.matrix.results.merged import MergedCell, MergedCheck, ResultFile
from dlmatrix.matrix.results.ordering import in_order
from dlmatrix.matrix.results.result import BY_ACCELERATOR, BY_AXES, CellResult, CheckResult, Status, Tested

LEFT_OUT = "left out by --check, --skip-check or --failed"


def merge(files: Iterable[ResultFile], now: datetime | None = None) -> list[MergedCell]:
    """Merges the results that tested the same thing in the same cell. The order of `files` makes no difference."""
    return merge_in_order(in_order(files, now))


def merge_in_order(files: Iterable[ResultFile]) -> list[MergedCell]:
    """As `merge`, for files that come from `in_order`."""
    by_cell: dict[Cell, list[ResultFile]] = {}
    for file in files:
        by_cell.setdefault(file.cell, []).append(file)
    return in_grid_order(merged for own in by_cell.values() for merged in _merge_cell(own))


def in_grid_order(cells: Iterable[MergedCell]) -> list[MergedCell]:
    """Sorts by row and column, and within one cell the newest first."""
    by_cell: dict[Cell, list[MergedCell]] = {}
    for merged in sorted(cells, key=lambda merged: merged.position, reverse=True):
        by_cell.setdefault(merged.cell, []).append(merged)
    return [merged for cell in sorted(by_cell, key=grid_position) for merged in by_cell[cell]]


def grid_position(cell: Cell) -> tuple[object, ...]:
    return cell.row, cell.column, cell.name


def reusable_pass(
    files: Iterable[ResultFile], is_alike: Callable[[CellResult, CheckResult], bool], now: datetime
) -> MergedCheck | None:
    """The last try among those that are alike, if it is a clean, whole pass and its date is credible.

    A reused pass is filed as new. So none is given where that would settle a later failure, however that was run.
    """
    tries = [
        (MergedCheck.of(check, file), file.result)
        for file in in_order(files, now)
        for check in file.result.checks
        if check.status.was_tried
    ]
    alike = [(outcome, result) for outcome, result in tries if is_alike(result, outcome.check)]
    if not alike:
        return None
    last, its_result = max(alike, key=lambda pair: _oldest_first(pair[0]))
    if last.status is not Status.PASSED or last.in_the_future or last.check.partial:
        return None
    for other, result in tries:
        is_same_subject = (other.name, result.tested.identity) == (last.name, its_result.tested.identity)
        went_wrong = other.status.is_verdict and other.status is not Status.PASSED
        if is_same_subject and went_wrong and other.accelerator == last.accelerator and not _is_after(last, other):
            return None
    return last


def _merge_cell(files: Sequence[ResultFile]) -> Iterator[MergedCell]:
    confirmed = [file for file in files if file.result.tested.confirmed]
    alike: dict[Tested, list[ResultFile]] = {}
    for file in files:
        tested = file.result.tested
        if tested.confirmed:
            alike.setdefault(tested.identity, []).append(file)
        elif remnant := _not_retried(file, confirmed):
            alike.setdefault(tested.identity, []).append(remnant)
    return map(_merge_alike, alike.values())


def _merge_alike(files: Sequence[ResultFile]) -> MergedCell:
    cell = files[0].cell
    outcomes: dict[str, list[MergedCheck]] = {}
    for file in files:
        for check in file.result.checks:
            outcomes.setdefault(check.name, []).append(MergedCheck(cell, check, file))
    checks = {name: _last_word(own) for name, own in outcomes.items()}
    for file in files:
        for name in file.result.left_out:
            if name not in checks or _is_lifted(checks[name], file):
                checks[name] = MergedCheck.absent(cell, name, LEFT_OUT)
    return MergedCell(cell, tuple(checks.values()), tuple(files))


def _is_lifted(skip: MergedCheck, leaving_it_out: ResultFile) -> bool:
    """Whether a later run's plan found that a skipped check applies. No plan knows what a probe found."""
    if skip.status is not Status.SKIPPED or skip.check.skipped_by in ("probe", BY_AXES):
        return False
    return skip.in_the_future or leaving_it_out.ended >= skip.position


def _last_word(outcomes: list[MergedCheck]) -> MergedCheck:
    """The worst of the outcomes that nothing later has settled. A skip yields to any try."""
    if len(outcomes) == 1:
        return outcomes[0]
    outcomes.sort(key=_oldest_first)
    unsettled: list[MergedCheck] = []
    for outcome in outcomes:
        if outcome.status.was_tried:
            unsettled = [outcome, *(earlier for earlier in unsettled if not _settles(outcome, earlier))]
        elif outcome.check.is_ruled_out:
            unsettled = [earlier for earlier in unsettled if not _proves_futile(outcome, earlier)]
    if not unsettled:
        # That one model is of no use says nothing about the others.
        return max(reversed(outcomes), key=lambda outcome: outcome.check.skipped_by != BY_ACCELERATOR)
    worst, *others = sorted(unsettled, key=_worst_first)
    on_other_models: dict[str | None, MergedCheck] = {}
    for other in others:
        if other.accelerator and other.accelerator != worst.accelerator:
            on_other_models.setdefault(other.accelerator, other)
    return replace(worst, elsewhere=tuple(on_other_models.values()))


def _proves_futile(impossible: MergedCheck, earlier: MergedCheck) -> bool:
    """Whether an earlier error only failed to find out that the cell cannot exist."""
    if earlier.status is not Status.ERROR:
        return False
    if impossible.file and impossible.check.skipped_by == BY_ACCELERATOR:
        return earlier.asked_for == impossible.file.result.accelerator
    return True


def _oldest_first(outcome: MergedCheck) -> tuple[object, ...]:
    """Sorts outcomes by time. At the same instant, the worse one counts as the newer."""
    return outcome.position, -outcome.status.rank


def _worst_first(outcome: MergedCheck) -> tuple[bool, int]:
    """Sorts outcomes by status. A pass of only some cases says less than any other."""
    return outcome.check.partial and not outcome.status.is_red, outcome.status.rank


def _settles(later: MergedCheck, earlier: MergedCheck) -> bool:
    """Whether a try takes the place of an earlier one."""
    if earlier.status.is_red and not later.status.is_red and not _is_after(later, earlier):
        return False
    if earlier.status.is_red and later.in_the_future and not earlier.in_the_future:
        return False
    if later.check.partial and not _covers(later.check, earlier.check):
        return False
    if later.status.works and _repeats_a_slowdown(later.check, earlier.check):
        return False
    if earlier.status is Status.ERROR:
        return earlier.asked_for in (None, later.accelerator)
    if later.status is Status.ERROR:
        # An error shows in place of a pass, since it is the worse. A failure on some model waits for that model.
        return earlier.accelerator is None
    return earlier.accelerator in (None, later.accelerator)


def _repeats_a_slowdown(later: CheckResult, earlier: CheckResult) -> bool:
    """Whether a pass had no baseline, and would have failed the one that an earlier try failed."""
    missed = {measured.metric.name: measured.expected for measured in earlier.measurements if measured.is_off}
    unjudged = [measured for measured in later.measurements if measured.expected is None]
    return any(replace(measured, expected=missed.get(measured.metric.name)).is_off for measured in unjudged)


def _is_after(one: MergedCheck, other: MergedCheck) -> bool:
    """Whether a try ended after another, and read its scripts no sooner. A slow run may be of older code."""
    if one.position < other.position:
        return False
    return not (one.file and other.file) or one.file.began >= other.file.began


def _covers(partial: CheckResult, earlier: CheckResult) -> bool:
    """Whether a try at some of a check's cases answers for an earlier try. It never does for a whole one."""
    failed = {case.name for case in earlier.cases if case.status.is_red}
    return earlier.partial and failed <= {case.name for case in partial.cases if case.status.is_verdict}


def _not_retried(file: ResultFile, confirmed: Sequence[ResultFile]) -> ResultFile | None:
    """What still stands of a result that never saw its runtime: the checks that no later try at it took up."""
    result = file.result
    if result.status is Status.SKIPPED and any(_meets(other.result.tested, result.tested) for other in confirmed):
        return None
    remnant = file
    for retry in confirmed:
        may_be_older = retry.in_the_future and not file.in_the_future
        if may_be_older or retry.ended <= file.ended:
            continue
        if _meets(retry.result.tested, result.tested) and _ran_on(result.accelerator, retry):
            tried = (check for check in remnant.result.checks if check.status.was_tried)
            pending = tuple(check for check in tried if check.name in retry.result.left_out)
            if not pending:
                return None
            remnant = replace(file, result=replace(result, checks=pending, left_out=()))
    return remnant


def _ran_on(model: str | None, file: ResultFile) -> bool:
    if model in (None, file.result.accelerator):
        return True
    return any(MergedCheck.of(check, file).accelerator == model for check in file.result.checks)


def _meets(found: Tested, aim: Tested) -> bool:
    """Whether what one run found is what another was aiming at."""
    # Any revision of a file or a folder will do, since a fix will have changed it.
    if set(aim.sources) != set(found.sources):
        return False
    if aim.image or found.image:
        return same_name(aim.image or "", found.image or "")
    return _satisfies(found.wheels, aim.wheels)


def _satisfies(pins: Sequence[str], requirements: Sequence[str]) -> bool:
    installed = {}
    for pin in pins:
        name, _, version = pin.partition("==")
        installed[canonicalize_name(name)] = version
    try:
        wanted = [requirement for requirement in map(Requirement, requirements) if not requirement.marker]
    except InvalidRequirement:
        return False
    for requirement in wanted:
        found = installed.get(canonicalize_name(requirement.name))
        if not found or not requirement.specifier.contains(found, prereleases=True):
            return False
    return True
