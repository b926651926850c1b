"""What changed between two sets of results. Unlike merging, this sets one image against another."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property

from packaging.utils import canonicalize_name

from dlmatrix.matrix.analysis.contents import compare_contents
from dlmatrix.matrix.analysis.difference import ContentsComparison, Difference
from dlmatrix.matrix.model.cell import Cell
from dlmatrix.matrix.model.image_uri import same_name
from dlmatrix.matrix.model.metric import Metric
from dlmatrix.matrix.model.selection import matches
from dlmatrix.matrix.results.merge import grid_position
from dlmatrix.matrix.results.merged import MergedCell, MergedCheck
from dlmatrix.matrix.results.result import Status
from dlmatrix.matrix.results.result_set import ResultSet

# Less than both of these is within the noise of a shared machine.
SLOWER_BY_RATIO = 1.5
SLOWER_BY_SECONDS = 2

Pair = tuple[MergedCell | None, MergedCell | None]


class ChangeKind(str, Enum):
    """The ways in which a check can differ between the two sides, the worst first."""

    BROKE = "broke"
    LOST = "lost its verdict"
    FIXED = "fixed"
    APPEARED = "appeared"
    VANISHED = "vanished"
    SLOWED = "slowed"


@dataclass(frozen=True)
class Change:
    """One check that differs. It is absent from one side at most."""

    kind: ChangeKind
    before: MergedCheck | None
    after: MergedCheck | None

    @property
    def check(self) -> MergedCheck:
        check = self.after or self.before
        assert check
        return check

    @property
    def allow(self) -> str | None:
        """What --allow calls it, if only --strict takes it for a regression."""
        return f"check:{self.check.name}" if self.kind in (ChangeKind.VANISHED, ChangeKind.SLOWED) else None


@dataclass(frozen=True)
class MetricChange:
    """A declared metric that both sides measured on the same kind of hardware."""

    check: MergedCheck  # the later one
    metric: Metric
    before: float
    after: float

    @property
    def is_past_tolerance(self) -> bool:
        return self.metric.is_past_tolerance(self.after, self.before)


@dataclass(frozen=True)
class Comparison:
    """Two sets of results, their builds in pairs, and the changes within those pairs."""

    before: ResultSet
    after: ResultSet
    pairs: Sequence[Pair]
    changes: Sequence[Change]
    strict: bool
    allowed: Sequence[str] = ()  # the globs of --allow

    @classmethod
    def of(cls, before: ResultSet, after: ResultSet, strict: bool = False, allowed: Sequence[str] = ()) -> Comparison:
        earlier = _in_the_later_cells(before, after)
        pairs: list[Pair] = []
        for cell in sorted({*earlier, *after.cells}, key=grid_position):
            pairs += _pairs(earlier.get(cell, []), after.cells.get(cell, []))
        return cls(before, after, pairs, [change for pair in pairs for change in _changes(*pair)], strict, allowed)

    @cached_property
    def contents(self) -> list[ContentsComparison]:
        return compare_contents([(before, after) for before, after in self.pairs if before and after])

    @property
    def differences(self) -> list[Difference]:
        return [difference for contents in self.contents for difference in contents.differences]

    def needs_allowing(self, name: str | None) -> bool:
        """Whether a change for the worse, which --allow knows by this name, is a regression."""
        return self.strict and name is not None and not _is_allowed(name, self.allowed)

    @property
    def unused_globs(self) -> list[str]:
        """Those of --allow that allow nothing."""
        names = [change.allow for change in self.changes] + [difference.allow for difference in self.differences]
        return [glob for glob in self.allowed if not any(name and _is_allowed(name, [glob]) for name in names)]

    def is_regression(self, change: Change) -> bool:
        if change.allow:
            return self.needs_allowing(change.allow)
        if change.kind in (ChangeKind.APPEARED, ChangeKind.LOST):
            had_failed = change.before is not None and change.before.status is Status.FAILED
            return change.check.status.is_red and not had_failed
        return change.kind is ChangeKind.BROKE

    @property
    def regressions(self) -> list[Change | Difference]:
        in_contents = [difference for difference in self.differences if self.needs_allowing(difference.allow)]
        return [*filter(self.is_regression, self.changes), *dict.fromkeys(in_contents)]

    @property
    def passed(self) -> bool:
        # A later result that cannot be read may hold a regression.
        return not self.regressions and not self.after.unreadable

    def of_kind(self, kind: ChangeKind) -> list[Change]:
        return [change for change in self.changes if change.kind is kind]

    @property
    def metric_changes(self) -> list[MetricChange]:
        outcomes = (outcomes for pair in self.pairs for outcomes in _outcomes(*pair))
        return [change for before, after in outcomes if before and after for change in metric_changes_of(before, after)]

    @property
    def shared_cells(self) -> set[Cell]:
        """The cells in which something ran on each side."""
        return {after.cell for before, after in self.pairs if before and after and _has_run(before) and _has_run(after)}


def _has_run(merged: MergedCell) -> bool:
    return any(check.status.was_tried for check in merged.checks)


def _is_allowed(name: str, globs: Sequence[str]) -> bool:
    """PyYAML and ruamel.yaml are recorded as pyyaml and ruamel-yaml, and either spelling will do."""
    return matches(canonicalize_name(name), map(canonicalize_name, globs))


def _in_the_later_cells(before: ResultSet, after: ResultSet) -> dict[Cell, list[MergedCell]]:
    """The earlier builds by their cells. An image's next release may be in the cells of another version."""
    series = [{(cell.framework, cell.version) for cell in side.cells} for side in (before, after)]
    are_images = all(merged.kind.is_image for merged in [*before.merged, *after.merged])
    if not are_images or list(map(len, series)) != [1, 1]:
        return before.cells
    [(_, version)] = series[1]
    return {replace(cell, version=version): builds for cell, builds in before.cells.items()}


def _pairs(before: Sequence[MergedCell], after: Sequence[MergedCell]) -> Iterator[Pair]:
    """Sets each later build beside the earlier one most like it. Both lists have the newest first."""
    baselines = [_most_like(later, before) for later in after]
    yield from zip(baselines, after, strict=True)
    covered = {merged.kind for merged in [*after, *filter(None, baselines)]}
    for earlier in before:
        if earlier.kind not in covered:
            covered.add(earlier.kind)
            yield earlier, None


def _most_like(later: MergedCell, among: Sequence[MergedCell]) -> MergedCell | None:
    def likeness(earlier: MergedCell) -> tuple[bool, ...]:
        one, other = earlier.tested, later.tested
        named_alike = same_name(one.image or "", other.image or "")
        return (
            earlier.kind == later.kind,
            one.confirmed,
            one.platform == other.platform,
            earlier.build == later.build,
            named_alike,
        )

    return max(among, key=likeness, default=None)


def _changes(before: MergedCell | None, after: MergedCell | None) -> Iterator[Change]:
    for earlier, later in _outcomes(before, after):
        if kind := _kind_of_change(earlier, later):
            yield Change(kind, earlier, later)


def _outcomes(
    before: MergedCell | None, after: MergedCell | None
) -> Iterator[tuple[MergedCheck | None, MergedCheck | None]]:
    old, new = _by_name(before), _by_name(after)
    for name in {**new, **old}:
        yield from _by_place(old.get(name), new.get(name))


def metric_changes_of(before: MergedCheck, after: MergedCheck) -> Iterator[MetricChange]:
    if before.check.measured_on != after.check.measured_on:
        return
    earlier = {(one.metric.name, one.metric.unit): one.value for one in before.check.measurements}
    for measured in after.check.measurements:
        if (key := (measured.metric.name, measured.metric.unit)) in earlier:
            yield MetricChange(after, measured.metric, earlier[key], measured.value)


def _by_name(merged: MergedCell | None) -> dict[str, MergedCheck]:
    if merged is None:
        return {}
    return {check.name: check for check in merged.checks}


def _by_place(
    before: MergedCheck | None, after: MergedCheck | None
) -> Iterator[tuple[MergedCheck | None, MergedCheck | None]]:
    """Sets each of a check's outcomes beside the earlier one in the same place, or else on the same accelerator."""
    if before is None or after is None:
        yield before, after
        return
    in_place = {outcome.place: outcome for outcome in before.everywhere}
    on_model = {outcome.accelerator: outcome for outcome in reversed(before.everywhere)}
    for later in after.everywhere:
        yield in_place.get(later.place) or on_model.get(later.accelerator, before), later


def _kind_of_change(before: MergedCheck | None, after: MergedCheck | None) -> ChangeKind | None:
    if before is None or not before.status.was_tried:
        return ChangeKind.APPEARED if after and after.status.was_tried else None
    if after is None or not after.status.was_tried:
        return ChangeKind.VANISHED
    if after.check.partial and not after.status.is_red:
        # Whatever it left out has no later verdict.
        return None if before.check.partial else ChangeKind.VANISHED
    if after.status is Status.ERROR:
        return ChangeKind.LOST if before.status.is_verdict else None
    if before.status is Status.ERROR:
        return ChangeKind.FIXED if after.status.works else ChangeKind.APPEARED
    if before.status.works and after.status.works:
        return ChangeKind.SLOWED if _is_slower(before, after) else None
    if after.status.works:
        # A pass on one runner or accelerator does not mend a failure on another.
        is_there = before.place[0] == after.place[0] and before.accelerator in (None, after.accelerator)
        return ChangeKind.FIXED if is_there else ChangeKind.APPEARED
    # Calling a failure a known issue fixes nothing, but a known issue that fails in a new way has broken.
    return ChangeKind.BROKE if after.status.rank < before.status.rank else None


def _is_slower(before: MergedCheck, after: MergedCheck) -> bool:
    if any(change.is_past_tolerance for change in metric_changes_of(before, after)):
        return True
    if after.check.name in ("health", "credentials"):  # which take longer the more an image holds
        return False
    old, new = before.check.seconds, after.check.seconds
    if new < max(old * SLOWER_BY_RATIO, old + SLOWER_BY_SECONDS):
        return False
    return _hardware(before) == _hardware(after)


def _hardware(check: MergedCheck) -> object:
    """Equal for checks whose times can be compared."""
    ran_on = check.check.ran_on
    if not (ran_on and check.file):
        return None
    hosts = [host for host in check.file.result.hosts if host.name in ran_on.hosts]
    return replace(ran_on, hosts=(), driver=None), {host.instance_type or host.name for host in hosts}
