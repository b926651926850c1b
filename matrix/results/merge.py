"""Many runs and shards as one. A try stands until a later verdict on the same subject takes its place."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from dlmatrix.matrix.model.cell import Cell
from dlmatrix.matrix.model.image_uri import common_name
from dlmatrix.matrix.results.merged import MergedCell, MergedCheck, ResultFile
from dlmatrix.matrix.results.ordering import maybe_newest
from dlmatrix.matrix.results.result import BY_ACCELERATOR, BY_AXES, CheckResult, Status
from dlmatrix.matrix.results.subject import Build

LEFT_OUT = "left out by --check, --skip-check or --failed"


def merge(files: Iterable[ResultFile]) -> list[MergedCell]:
    """Merges the results of each build in each cell. `files` come from `in_order`."""
    by_cell: dict[Cell, list[ResultFile]] = {}
    for file in files:
        by_cell.setdefault(file.cell, []).append(file)
    return in_grid_order(merged for own in by_cell.values() for merged in _merge_cell(own))


def in_grid_order(cells: Iterable[MergedCell]) -> list[MergedCell]:
    """Sorts by row and column, and within one cell the newest first."""
    newest_first = sorted(cells, key=lambda merged: merged.position, reverse=True)
    return sorted(newest_first, key=lambda merged: grid_position(merged.cell))


def grid_position(cell: Cell) -> tuple[object, ...]:
    return cell.row, cell.column, cell.name


def standing(outcomes: Iterable[MergedCheck]) -> list[MergedCheck]:
    """Those tries at one check that no later one has settled, the newest first."""
    tries: list[MergedCheck] = []
    # At the same instant, the worse one counts as the newer.
    for outcome in sorted(outcomes, key=lambda outcome: (outcome.position, -outcome.status.rank)):
        if outcome.status.was_tried:
            tries = [outcome, *(earlier for earlier in tries if not _settles(outcome, earlier))]
        elif outcome.check.is_ruled_out:
            tries = [earlier for earlier in tries if not _proves_futile(outcome, earlier)]
    return tries


def _merge_cell(files: Sequence[ResultFile]) -> Iterator[MergedCell]:
    """The builds that count. Where all the results of something are history, its checks have not run."""
    counted = [file for file in files if not (file.other or file.outdated)]
    lines = {file.line for file in counted}
    changed = {file.line: file for file in files if file.outdated and not file.other and file.line not in lines}
    yield from _merge_builds(counted)
    for file in changed.values():
        yield _not_run(file, str(file.outdated))
    if not (counted or changed):
        yield _not_run(files[-1], str(files[-1].other))


def _merge_builds(files: Sequence[ResultFile]) -> Iterator[MergedCell]:
    reached: dict[object, list[ResultFile]] = {}
    for file in files:
        if file.result.tested.confirmed:
            reached.setdefault(_aim(file), []).append(file)
    builds: dict[Build, list[ResultFile]] = {}
    for file in files:
        tries = reached.get(_aim(file), [])
        if file.result.tested.confirmed or not any(_takes_up(retry, file) for retry in tries):
            builds.setdefault(file.build, []).append(file)
        elif tries[-1].ended < file.ended and any(check.skipped_by == BY_AXES for check in file.result.checks):
            yield _not_run(tries[-1], f"it ran before, and now {file.result.impossible}")
    newest = {id(file) for own in reached.values() for file in maybe_newest(own, lambda file: file.sort)}
    for own in builds.values():
        is_superseded = own[0].result.tested.confirmed and newest.isdisjoint(map(id, own))
        merged = _merge_build(own, is_superseded)
        if merged.checks or not is_superseded:
            yield merged


def _aim(file: ResultFile) -> object:
    """What the run was asked to test, by name."""
    return file.result.runner, common_name(file.result.tested.image or ""), file.line


def _takes_up(retry: ResultFile, unreached: ResultFile) -> bool:
    """Whether a run that reached its runtime makes up for one that did not."""
    if unreached.result.status is Status.SKIPPED:
        return True
    if retry.ended <= unreached.ended or (retry.in_the_future and not unreached.in_the_future):
        return False
    models = [MergedCheck.of(check, retry).accelerator for check in retry.result.checks]
    return unreached.result.accelerator in (None, retry.result.accelerator, *models)


def _not_run(file: ResultFile, reason: str) -> MergedCell:
    """What is left of a result that does not count: the checks that it shows to apply."""
    names = [check.name for check in file.result.checks if check.status is not Status.SKIPPED]
    checks = (MergedCheck.absent(file.cell, name, reason) for name in [*names, *file.result.left_out])
    return MergedCell(file.cell, tuple(checks))


def _merge_build(files: Sequence[ResultFile], is_superseded: bool) -> MergedCell:
    cell = files[0].cell
    outcomes: dict[str, list[MergedCheck]] = {}
    for file in files:
        for check in file.result.checks:
            # Its successor has to be whole, so only what it has really shown still matters.
            if not is_superseded or (check.status.is_verdict and check.name not in file.outdated_checks):
                outcomes.setdefault(check.name, []).append(MergedCheck(cell, check, file))
    checks = {name: _last_word(own) for name, own in outcomes.items()}
    if is_superseded:
        shown = (check for check in checks.values() if check.status.is_red or not check.check.partial)
        return MergedCell(cell, tuple(shown), tuple(files), is_superseded)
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


def _last_word(outcomes: Sequence[MergedCheck]) -> MergedCheck:
    """The worst of the tries that stand, with those in other places. A skip yields to any try."""
    current = [outcome for outcome in outcomes if not _why_outdated(outcome)]
    if len(current) == len(outcomes) == 1:
        return current[0]
    tries = standing(current)
    for old in standing(filter(_why_outdated, outcomes)):
        # A change does not show that a failure has gone: that takes a new try in the same place.
        if (old.status.is_red or not tries) and not any(_stands_in_for(new, old) for new in current):
            tries.append(_lapsed(old))
    if not tries:
        # That one model is of no use says nothing about the others.
        skips = sorted(current, key=lambda skip: (skip.check.skipped_by != BY_ACCELERATOR, skip.position))
        return skips[-1] if skips else _lapsed(outcomes[-1])
    # A pass of only some cases says less than any other.
    tries.sort(key=lambda outcome: (outcome.check.partial and not outcome.status.is_red, outcome.status.rank))
    several_runners = len({outcome.place[0] for outcome in tries if outcome.file}) > 1
    by_place: dict[object, MergedCheck] = {}
    for outcome in tries:
        by_place.setdefault(
            outcome.place if outcome.file else outcome, replace(outcome, names_its_runner=several_runners)
        )
    worst, *others = by_place.values()
    return replace(worst, elsewhere=tuple(others))


def _why_outdated(outcome: MergedCheck) -> str | None:
    return outcome.file.outdated_checks.get(outcome.name) if outcome.file else None


def _lapsed(old: MergedCheck) -> MergedCheck:
    reason = str(_why_outdated(old))
    if old.status.is_red and old.place[0]:
        reason += f", and it has not passed with --on {old.place[0]} since it went wrong there"
    lapsed = CheckResult(old.name, Status.NOT_RUN, reason, skipped_by="plan" if old.check.skipped_by else None)
    return MergedCheck(old.cell, lapsed, required_on=old.accelerator)


def _stands_in_for(new: MergedCheck, old: MergedCheck) -> bool:
    if not new.status.was_tried:
        return new.place[0] == old.place[0] and new.check.skipped_by != BY_ACCELERATOR
    return _is_in_its_place(new, old) and (new.status.is_red or _meets_its_baseline(new.check, old.check))


def _settles(later: MergedCheck, earlier: MergedCheck) -> bool:
    """Whether a try takes the place of an earlier one. An error takes only an error's."""
    if earlier.status.is_red and later.in_the_future and not earlier.in_the_future:
        return False
    if not _is_in_its_place(later, earlier) or not _covers(later.check, earlier.check):
        return False
    if earlier.status is Status.ERROR:
        return True
    return later.status.is_verdict and _meets_its_baseline(later.check, earlier.check)


def _is_in_its_place(later: MergedCheck, earlier: MergedCheck) -> bool:
    """An error says nothing of the model that it happened to be on."""
    model = earlier.asked_for if earlier.status is Status.ERROR else earlier.accelerator
    return later.place[0] == earlier.place[0] and model in (None, later.accelerator)


def _covers(later: CheckResult, earlier: CheckResult) -> bool:
    """Whether a try ran the cases that it takes to answer for another. Only a whole one answers for a whole one."""
    if not later.partial:
        return True
    failed = {case.name for case in earlier.cases if case.status.is_red}
    return earlier.partial and failed <= {case.name for case in later.cases if case.status.is_verdict}


def _meets_its_baseline(later: CheckResult, earlier: CheckResult) -> bool:
    """Whether a try answers for each figure by which an earlier one missed its baseline."""
    now = {(measured.metric.name, measured.metric.unit): measured for measured in later.measurements}
    for missed in earlier.measurements:
        if not missed.is_off or missed.expected is None:
            continue
        measured = now.get((missed.metric.name, missed.metric.unit))
        if measured is None or later.measured_on != earlier.measured_on:
            is_answered = later.declaration != earlier.declaration or bool(measured and measured.expected is not None)
        else:
            is_answered = measured.expected == missed.expected or not replace(measured, expected=missed.expected).is_off
        if not is_answered:
            return False
    return True


def _proves_futile(impossible: MergedCheck, earlier: MergedCheck) -> bool:
    """Whether an earlier error only failed to find out that the cell cannot exist."""
    if impossible.file and impossible.check.skipped_by == BY_ACCELERATOR:
        return earlier.status is Status.ERROR and earlier.asked_for == impossible.file.result.accelerator
    return earlier.status is Status.ERROR
