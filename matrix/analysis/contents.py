"""What differs between the contents of two images, or between the packages of two environments."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from pathlib import PurePosixPath
from typing import get_args

from dlmatrix.matrix.analysis.version_order import is_downgrade
from dlmatrix.matrix.results.merged import MergedCell
from dlmatrix.matrix.results.result import CellResult, ImageContents, Start, Tested
from dlmatrix.matrix.results.text import some

MOST_GROWTH_PERCENT = 20
PYTHON = "python"
_MOST_NAMES = 10
_STARTS: tuple[Start, ...] = get_args(Start)
_ENDINGS: tuple[Start, ...] = ("ends silently", "ends")

Value = str | int | bool | tuple[str, ...] | None
BuildPair = tuple[MergedCell, MergedCell]


class Part(str, Enum):
    """The parts of an image that are compared, in the order in which they are shown."""

    SIZE = "size"
    USER = "user"
    ENTRYPOINT = "entrypoint"
    COMMAND = "command"
    START = "start"
    CA_BUNDLE = "ca-bundle"
    PORT = "port"
    VARIABLE = "variable"
    LABEL = "label"
    PYTHON_PACKAGE = "python-package"
    MODULE = "module"
    FILES = "files"
    SYSTEM_PACKAGE = "system-package"
    LIBRARY = "library"


@dataclass(frozen=True)
class Difference:
    """One thing that differs. Its value is None on a side that does not have it."""

    part: Part
    name: str | None  # none for a part that an image has only one of
    change: str  # added, removed, upgraded, downgraded or changed
    before: Value
    after: Value
    allow: str | None = None  # if it is for the worse, what --allow calls it
    manager: str | None = None  # of a system package


@dataclass
class ContentsComparison:
    """Two images or two environments, and all that is known to differ between them."""

    before: CellResult
    after: CellResult
    cells: list[str]
    differences: list[Difference] = field(default_factory=list)
    not_compared: dict[Part, str] = field(default_factory=dict)  # with the reason

    @property
    def is_of_images(self) -> bool:
        return bool(self.before.tested.digest and self.after.tested.digest)

    @property
    def is_of_one_image(self) -> bool:
        """A push gives an image a digest, and leaves its id as it is."""
        one, other = self.before.tested, self.after.tested
        is_on_one_platform = one.platform == other.platform or None in (one.platform, other.platform)
        return self.is_of_images and is_on_one_platform and not _names(one).isdisjoint(_names(other))


def _names(tested: Tested) -> set[str | None]:
    return {tested.digest, tested.image_id} - {None}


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
    old, new = _contents_of(comparison.before), _contents_of(comparison.after)
    if not comparison.is_of_images:
        _compare_python_packages(comparison, old, new)
        # Nobody releases an environment, and its unpinned packages come and go from night to night.
        comparison.differences = [replace(difference, allow=None) for difference in comparison.differences]
    elif not comparison.is_of_one_image:
        _compare_size(comparison, old, new)
        _compare_configuration(comparison, old, new)
        _compare_start(comparison, _start_of(earlier), _start_of(later))
        _compare_python_packages(comparison, old, new)
        _compare_imports(comparison, pairs, old, new)
        _compare_other_environments(comparison, _other_packages_in(earlier), _other_packages_in(later))
        _compare_deleted_files(comparison, earlier, later)
        _compare_system(comparison, old, new)
    comparison.differences.sort(key=lambda difference: list(Part).index(difference.part))
    return comparison


def _best_informed(builds: Sequence[MergedCell]) -> CellResult:
    """The newest of the results that have recorded the most."""

    def knowledge(result: CellResult) -> tuple[bool, ...]:
        contents = _contents_of(result)
        return tuple(part is not None for part in (contents.system_packages, contents.user, contents.python_packages))

    return max((file.result for merged in builds for file in reversed(merged.files)), key=knowledge)


def _contents_of(result: CellResult) -> ImageContents:
    """A result that has no contents still has its Python packages. Those are the image's, unless some went on top."""
    if result.contents:
        return result.contents
    if result.tested.digest and result.tested.added:
        return ImageContents()
    return ImageContents(python_packages=result.packages or None)


def _is_known(comparison: ContentsComparison, part: Part, before: object, after: object) -> bool:
    """Whether both sides have recorded the part. If not, the comparison says so."""
    if before is None and after is None:
        comparison.not_compared[part] = "neither side recorded that"
    elif before is None or after is None:
        comparison.not_compared[part] = f"the {'earlier' if before is None else 'later'} results did not record that"
    return before is not None and after is not None


def _compare_size(comparison: ContentsComparison, old: ImageContents, new: ImageContents) -> None:
    if not _is_known(comparison, Part.SIZE, old.size or None, new.size or None):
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
    if _is_known(comparison, Part.USER, old_user, new_user) and (old_user != new_user or became_root):
        found.append(Difference(Part.USER, None, "changed", old_user, new_user, "user" if became_root else None))
    words = {Part.ENTRYPOINT: (old.entrypoint, new.entrypoint), Part.COMMAND: (old.command, new.command)}
    for part, (before, after) in words.items():
        if _is_known(comparison, part, before, after) and before != after:
            found.append(Difference(part, None, "changed", before, after))
    _compare_names(comparison, Part.PORT, old.ports, new.ports)
    _compare_names(comparison, Part.VARIABLE, old.variables, new.variables)
    if _is_known(comparison, Part.LABEL, old.labels, new.labels):
        found += _between(Part.LABEL, old.labels or {}, new.labels or {})


def _start_of(builds: Sequence[MergedCell]) -> Start | None:
    """The worst that the image did by itself, in any run that tried it."""
    starts: set[Start | None] = set()
    for merged in builds:
        for file in merged.files:
            contents = _contents_of(file.result)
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


def _user_of(contents: ImageContents) -> str | None:
    if contents.is_root is False and contents.user is not None and contents.names_root:
        return "root, until it changes user as it starts"
    return contents.user


def _compare_python_packages(comparison: ContentsComparison, old: ImageContents, new: ImageContents) -> None:
    if _is_known(comparison, Part.PYTHON_PACKAGE, old.python_packages, new.python_packages):
        comparison.differences += _packages(PYTHON, old.python_packages or {}, new.python_packages or {})


def _other_packages_in(builds: Sequence[MergedCell]) -> dict[str, str] | None:
    records = (one.check.other_packages for merged in builds for one in merged.checks)
    return next((record for record in records if record is not None), None)


def _compare_other_environments(
    comparison: ContentsComparison, before: Mapping[str, str] | None, after: Mapping[str, str] | None
) -> None:
    if before and after is None:
        comparison.not_compared[Part.PYTHON_PACKAGE] = "`health` did not list the later image's other environments"
    elif before is not None and after is not None:
        comparison.differences += _packages(PYTHON, before, after)


def _compare_system(comparison: ContentsComparison, old: ImageContents, new: ImageContents) -> None:
    had, has = old.has_ca_bundle, new.has_ca_bundle
    # A bundle that is still there is of no use once the links that lead Python to it have gone.
    if old.python_finds_ca_bundle and new.python_finds_ca_bundle is False:
        had, has = True, False
    if _is_known(comparison, Part.CA_BUNDLE, had, has) and had != has:
        change, allow = ("added", None) if has else ("removed", Part.CA_BUNDLE.value)
        comparison.differences.append(Difference(Part.CA_BUNDLE, None, change, had, has, allow))
    if _is_known(comparison, Part.SYSTEM_PACKAGE, old.system_packages, new.system_packages):
        earlier, later = old.system_packages or {}, new.system_packages or {}
        for manager in sorted({*earlier, *later}):
            before, after = earlier.get(manager, {}), later.get(manager, {})
            if before is None or after is None:
                comparison.not_compared[Part.SYSTEM_PACKAGE] = f"{manager}'s database could not be read"
            else:
                comparison.differences += _packages(manager, before, after)
    _compare_names(comparison, Part.LIBRARY, old.libraries, new.libraries)


def _compare_names(
    comparison: ContentsComparison, part: Part, before: Sequence[str] | None, after: Sequence[str] | None
) -> None:
    if _is_known(comparison, part, before, after):
        comparison.differences += _between(part, dict.fromkeys(before or (), True), dict.fromkeys(after or (), True))


def _between(part: Part, before: Mapping[str, Value], after: Mapping[str, Value]) -> Iterator[Difference]:
    for name in sorted({*before, *after}):
        if name not in before:
            yield Difference(part, name, "added", None, after[name])
        elif name not in after:
            yield Difference(part, name, "removed", before[name], None)
        elif before[name] != after[name]:
            yield Difference(part, name, "changed", before[name], after[name])


def _packages(system: str, before: Mapping[str, str], after: Mapping[str, str]) -> Iterator[Difference]:
    part, manager = (Part.PYTHON_PACKAGE, None) if system == PYTHON else (Part.SYSTEM_PACKAGE, system)
    for difference in _between(part, before, after):
        change, old, new = difference.change, str(difference.before), str(difference.after)
        if change == "changed" and is_downgrade(system, old, new):
            change = "downgraded"
        elif change == "changed" and is_downgrade(system, new, old):
            change = "upgraded"
        allow = f"package:{difference.name}" if change in ("removed", "downgraded") else None
        yield replace(difference, change=change, allow=allow, manager=manager)


def _compare_imports(
    comparison: ContentsComparison, pairs: Sequence[BuildPair], old: ImageContents, new: ImageContents
) -> None:
    """Compares within each cell, as a module may import on one processor and not on another."""
    earlier = [_imports_of(before) for before, _ in pairs]
    later = [_imports_of(after) for _, after in pairs]
    if not _is_known(comparison, Part.MODULE, any(earlier) or None, any(later) or None):
        return
    found: list[Difference] = []
    untried: set[str] = set()
    is_compared = False
    for (before, after), imported, imports in zip(pairs, earlier, later, strict=True):
        if not (imported and imports) or before.tested.added_from != after.tested.added_from:
            continue
        is_compared = True
        for difference in _between(Part.MODULE, imported, imports):
            module = str(difference.name)
            if difference.after is None and _nearest(module, imports):
                continue  # which parts of a package are tried depends on its layout, and on whether it imports at all
            if difference.after is None and _package_of(module, new):
                untried.add(module)
            elif _is_news(difference, old, new, has_additions=bool(after.tested.added)):
                found.append(replace(difference, allow=f"module:{module}" if difference.before else None))
    comparison.differences += dict.fromkeys(found)
    if not is_compared:
        comparison.not_compared[Part.MODULE] = "no cell ran `health` on both sides with the same packages on top"
    elif untried:
        comparison.not_compared[Part.MODULE] = f"`health` did not try {some(sorted(untried), _MOST_NAMES)} again"


def _imports_of(merged: MergedCell) -> dict[str, bool] | None:
    return next((check.check.imports for check in merged.checks if check.check.imports is not None), None)


def _is_news(difference: Difference, old: ImageContents, new: ImageContents, *, has_additions: bool) -> bool:
    """Whether a module's change says more than the list of packages does."""
    module = str(difference.name)
    is_broken_and_gone = difference.change == "removed" and not difference.before
    if difference.change == "added" or is_broken_and_gone:
        return False
    if ":" in module:  # of another environment, whose list of packages tells what has gone
        return difference.change == "changed"
    package = _package_of(module, old)
    if package is None:
        return not has_additions  # It is one of Python's own, unless it came with what went on top.
    return package in (new.python_packages or {}) or _package_of(module, new) is not None


def _package_of(module: str, contents: ImageContents) -> str | None:
    modules = contents.modules or {}
    return modules.get(_nearest(module, modules))


def _nearest(module: str, among: Container[str]) -> str:
    """The module itself or the nearest that holds it, as scipy holds scipy.linalg. Empty if neither is among these."""
    while module and module not in among:
        module = module.rpartition(".")[0]
    return module


def _deleted_in(builds: Sequence[MergedCell]) -> dict[str, set[str]] | None:
    """The paths that each package has lost, as far as `health` has looked."""
    records = [one.check.deleted for merged in builds for one in merged.checks if one.check.deleted is not None]
    deleted: dict[str, set[str]] = {}
    for record in records:
        for package, paths in record.items():
            deleted.setdefault(package, set()).update(paths)
    return deleted if records else None


def _compare_deleted_files(
    comparison: ContentsComparison, earlier_builds: Sequence[MergedCell], later_builds: Sequence[MergedCell]
) -> None:
    before, after = _deleted_in(earlier_builds), _deleted_in(later_builds)
    if not _is_known(comparison, Part.FILES, before, after):
        return
    assert before is not None
    assert after is not None
    old = {**(_contents_of(comparison.before).python_packages or {}), **(_other_packages_in(earlier_builds) or {})}
    new = {**(_contents_of(comparison.after).python_packages or {}), **(_other_packages_in(later_builds) or {})}
    for package, paths in sorted(after.items()):
        earlier = before.get(package, set())
        lost = tuple(sorted(paths - earlier))
        if old.get(package) != new.get(package):
            # A step that has always trimmed the package finds other files in another version, so those are no news.
            lost = tuple(path for path in lost if not any(_are_alike(path, other) for other in earlier))
        if lost and package in old:
            comparison.differences.append(Difference(Part.FILES, package, "removed", lost, None, f"files:{package}"))


def _are_alike(path: str, other: str) -> bool:
    """Whether one pattern, such as `data/*` or `*.js`, would find both."""
    first, second = PurePosixPath(path), PurePosixPath(other)
    return first.parent == second.parent or (bool(first.suffix) and first.suffix == second.suffix)
