"""What differs between the contents of two images, or between the packages of two environments."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

from dlmatrix.matrix.analysis.difference import (
    BuildPair,
    ContentsComparison,
    Difference,
    Part,
    between,
    between_packages,
    contents_of,
    is_known,
)
from dlmatrix.matrix.analysis.health_changes import (
    compare_deleted_files,
    compare_imports,
    compare_python_packages,
)
from dlmatrix.matrix.results.merged import MergedCell
from dlmatrix.matrix.results.result import CellResult, ImageContents, Start

MOST_GROWTH_PERCENT = 20
_STARTS: tuple[Start, ...] = get_args(Start)
_ENDINGS: tuple[Start, ...] = ("ends silently", "ends")


def compare_contents(pairs: Sequence[BuildPair]) -> list[ContentsComparison]:
    """One comparison for each two images or environments, however many cells have run on them."""
    alike: dict[object, list[BuildPair]] = {}
    for before, after in pairs:
        # A candidate that has been built again under its name is not the one that will be released.
        if before.tested.confirmed and after.tested.confirmed and not after.is_superseded:
            alike.setdefault((_identity(before), _identity(after)), []).append((before, after))
    return list(map(_compare, alike.values()))


def _identity(merged: MergedCell) -> object:
    """What went on top is no part of an image, but it is of an environment."""
    return merged.tested.runtime if merged.tested.digest else merged.build


def _compare(pairs: Sequence[BuildPair]) -> ContentsComparison:
    earlier, later = zip(*pairs, strict=True)
    cells = list(dict.fromkeys(merged.cell.name for merged in later))
    comparison = ContentsComparison(_best_informed(earlier), _best_informed(later), cells)
    old, new = contents_of(comparison.before), contents_of(comparison.after)
    if not comparison.is_of_images:
        compare_python_packages(comparison, earlier, later)
        # Nobody releases an environment, and its unpinned packages come and go from night to night.
        comparison.differences = [replace(difference, allow=None) for difference in comparison.differences]
    elif not comparison.is_of_one_image:
        _compare_size(comparison, old, new)
        _compare_configuration(comparison, old, new)
        _compare_start(comparison, _start_of(earlier), _start_of(later))
        _compare_open_ports(comparison, _open_ports_of(earlier), _open_ports_of(later), new.ports or ())
        compare_python_packages(comparison, earlier, later)
        compare_imports(comparison, pairs, old, new)
        compare_deleted_files(comparison, earlier, later)
        _compare_system(comparison, old, new)
    comparison.differences.sort(key=lambda difference: list(Part).index(difference.part))
    return comparison


def _best_informed(builds: Sequence[MergedCell]) -> CellResult:
    """The newest of the results that have recorded the most."""

    def knowledge(result: CellResult) -> tuple[bool, ...]:
        contents = contents_of(result)
        return tuple(part is not None for part in (contents.system_packages, contents.user, contents.python_packages))

    return max((file.result for merged in builds for file in reversed(merged.files)), key=knowledge)


def _compare_size(comparison: ContentsComparison, old: ImageContents, new: ImageContents) -> None:
    if not is_known(comparison, Part.SIZE, old.size or None, new.size or None):
        return
    assert old.size
    assert new.size
    if old.size_kind != new.size_kind:
        comparison.not_compared[Part.SIZE] = f"it was measured in two ways, {old.size_kind} and {new.size_kind}"
    elif old.size != new.size:
        is_too_much = 100 * (new.size - old.size) > MOST_GROWTH_PERCENT * old.size
        allow = Part.SIZE.value if is_too_much else None
        comparison.differences.append(Difference(Part.SIZE, None, "changed", old.size, new.size, allow))


def _compare_configuration(comparison: ContentsComparison, old: ImageContents, new: ImageContents) -> None:
    found = comparison.differences
    became_root = old.is_root is False and new.is_root
    old_user, new_user = _user_of(old), _user_of(new)
    if is_known(comparison, Part.USER, old_user, new_user) and (old_user != new_user or became_root):
        found.append(Difference(Part.USER, None, "changed", old_user, new_user, "user" if became_root else None))
    words = {Part.ENTRYPOINT: (old.entrypoint, new.entrypoint), Part.COMMAND: (old.command, new.command)}
    for part, (before, after) in words.items():
        if is_known(comparison, part, before, after) and before != after:
            found.append(Difference(part, None, "changed", before, after))
    _compare_names(comparison, Part.PORT, old.ports, new.ports)
    _compare_names(comparison, Part.VARIABLE, old.variables, new.variables)
    if is_known(comparison, Part.LABEL, old.labels, new.labels):
        found += between(Part.LABEL, old.labels or {}, new.labels or {})


def _start_of(builds: Sequence[MergedCell]) -> Start | None:
    """The worst that the image did by itself, in any run that tried it."""
    starts: set[Start | None] = set()
    for merged in builds:
        for file in merged.files:
            contents = contents_of(file.result)
            has_nothing_to_start = contents.command == contents.entrypoint == ()
            starts.add("fails" if has_nothing_to_start else contents.start)
    return next((start for start in _STARTS if start in starts), None)


def _compare_start(comparison: ContentsComparison, before: Start | None, after: Start | None) -> None:
    """`entrypoint` passes a command that ends at once or wants a volume. The last release shows if that is right."""
    if before not in (None, "fails") and after is None:
        comparison.not_compared[Part.START] = "`entrypoint` did not try the later image's default command"
    elif {before, after} == {"listens", "stays up"}:
        comparison.not_compared[Part.START] = "only one side's runner could see whether it listens"
    elif before and after and before != after and {before, after} != {"stays up", "stays up on no exposed port"}:
        no_longer_ends = before in _ENDINGS and after not in _ENDINGS
        allow = Part.START.value if no_longer_ends or _STARTS.index(after) < _STARTS.index(before) else None
        comparison.differences.append(Difference(Part.START, None, "changed", before, after, allow))


def _open_ports_of(builds: Sequence[MergedCell]) -> set[str]:
    return {port for merged in builds for file in merged.files for port in contents_of(file.result).open_ports or ()}


def _compare_open_ports(
    comparison: ContentsComparison, before: set[str], after: set[str], exposed: Sequence[str]
) -> None:
    """A server that has lost one port still listens on its others. If it has lost all, its start says so."""
    if after:
        for port in sorted((before - after).intersection(exposed)):
            comparison.differences.append(Difference(Part.PORT, port, "changed", True, False, f"port:{port}"))


def _user_of(contents: ImageContents) -> str | None:
    if contents.is_root is False and contents.user is not None and contents.names_root:
        return "root, until it changes user as it starts"
    return contents.user


def _compare_system(comparison: ContentsComparison, old: ImageContents, new: ImageContents) -> None:
    had, has = old.has_ca_bundle, new.has_ca_bundle
    # A bundle that is still there is of no use once the links that lead Python to it have gone.
    if old.python_finds_ca_bundle and new.python_finds_ca_bundle is False:
        had, has = True, False
    if is_known(comparison, Part.CA_BUNDLE, had, has) and had != has:
        change, allow = ("added", None) if has else ("removed", Part.CA_BUNDLE.value)
        comparison.differences.append(Difference(Part.CA_BUNDLE, None, change, had, has, allow))
    if is_known(comparison, Part.SYSTEM_PACKAGE, old.system_packages, new.system_packages):
        earlier, later = old.system_packages or {}, new.system_packages or {}
        for manager in sorted({*earlier, *later}):
            before, after = earlier.get(manager, {}), later.get(manager, {})
            if before is None or after is None:
                comparison.not_compared[Part.SYSTEM_PACKAGE] = f"{manager}'s database could not be read"
            else:
                comparison.differences += between_packages(manager, before, after)
    _compare_names(comparison, Part.LIBRARY, old.libraries, new.libraries)


def _compare_names(
    comparison: ContentsComparison, part: Part, before: Sequence[str] | None, after: Sequence[str] | None
) -> None:
    if is_known(comparison, part, before, after):
        comparison.differences += between(part, dict.fromkeys(before or (), True), dict.fromkeys(after or (), True))
