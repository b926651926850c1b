"""What `health` has recorded differently of two images: imports, lost files and other environments."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import NamedTuple

from dlmatrix.matrix.analysis.difference import (
    PYTHON,
    BuildPair,
    ContentsComparison,
    Difference,
    Part,
    between,
    between_packages,
    contents_of,
    is_known,
)
from dlmatrix.matrix.results.merged import MergedCell
from dlmatrix.matrix.results.result import ImageContents
from dlmatrix.matrix.results.text import some

_MOST_NAMES = 10


def _other_packages_in(builds: Sequence[MergedCell]) -> dict[str, str] | None:
    records = (one.check.other_packages for merged in builds for one in merged.checks)
    return next((record for record in records if record is not None), None)


class _Packages(NamedTuple):
    """One image's Python packages, under the names by which they are held against the other image's."""

    versions: dict[str, str]
    names: dict[str, str]  # by the name that the result has, such as `/opt/tools:ruff`

    @classmethod
    def of(cls, contents: ImageContents, others: Mapping[str, str]) -> _Packages:
        """The packages of an environment that the image's command starts in are the image's own."""
        words = " ".join([*(contents.entrypoint or ()), *(contents.command or ())])
        packages = cls({}, {})
        for recorded, version in {**(contents.python_packages or {}), **others}.items():
            folder, _, name = recorded.rpartition(":")
            packages.names[recorded] = name if f"{folder}/bin/" in words else recorded
            packages.versions[packages.names[recorded]] = version
        return packages

    def as_moved_in(self, later: _Packages) -> _Packages:
        """A package whose environment has gone, and that has appeared in a new place, gets its later name."""
        come = {name.rpartition(":")[2]: name for name in later.versions if name not in self.versions}
        folders = {name.rpartition(":")[0] for name in later.versions}
        moved = {}
        for name in self.versions:
            folder, _, package = name.rpartition(":")
            if folder and folder not in folders and package in come:
                moved[name] = come.pop(package)
        return _Packages(
            {moved.get(name, name): version for name, version in self.versions.items()},
            {recorded: moved.get(name, name) for recorded, name in self.names.items()},
        )


def _packages_of(
    comparison: ContentsComparison, earlier: Sequence[MergedCell], later: Sequence[MergedCell]
) -> tuple[_Packages, _Packages]:
    """Those of the cell's Python, and those of other environments if `health` has listed them on both sides."""
    others_before, others_after = _other_packages_in(earlier), _other_packages_in(later)
    if others_before is None or others_after is None:
        others_before, others_after = {}, {}
    before = _Packages.of(contents_of(comparison.before), others_before)
    after = _Packages.of(contents_of(comparison.after), others_after)
    return before.as_moved_in(after), after


def compare_python_packages(
    comparison: ContentsComparison, earlier: Sequence[MergedCell], later: Sequence[MergedCell]
) -> None:
    old, new = contents_of(comparison.before), contents_of(comparison.after)
    if not is_known(comparison, Part.PYTHON_PACKAGE, old.python_packages, new.python_packages):
        return
    if _other_packages_in(earlier) and _other_packages_in(later) is None:
        comparison.not_compared[Part.PYTHON_PACKAGE] = "`health` did not list the later image's other environments"
    before, after = _packages_of(comparison, earlier, later)
    comparison.differences += between_packages(PYTHON, before.versions, after.versions)


def compare_imports(
    comparison: ContentsComparison, pairs: Sequence[BuildPair], old: ImageContents, new: ImageContents
) -> None:
    """Compares within each cell, as a module may import on one processor and not on another."""
    earlier = [_imports_of(before) for before, _ in pairs]
    later = [_imports_of(after) for _, after in pairs]
    if not is_known(comparison, Part.MODULE, any(earlier) or None, any(later) or None):
        return
    found: list[Difference] = []
    untried: set[str] = set()
    is_compared = False
    for (before, after), imported, imports in zip(pairs, earlier, later, strict=True):
        if not (imported and imports) or before.tested.added_from != after.tested.added_from:
            continue
        is_compared = True
        for difference in between(Part.MODULE, imported, imports):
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


def _deleted_in(builds: Sequence[MergedCell], packages: _Packages) -> dict[str, set[str]] | None:
    """The paths that each package has lost, as far as `health` has looked."""
    records = [one.check.deleted for merged in builds for one in merged.checks if one.check.deleted is not None]
    deleted: dict[str, set[str]] = {}
    for record in records:
        for package, paths in record.items():
            deleted.setdefault(packages.names.get(package, package), set()).update(paths)
    return deleted if records else None


def compare_deleted_files(
    comparison: ContentsComparison, earlier_builds: Sequence[MergedCell], later_builds: Sequence[MergedCell]
) -> None:
    old, new = _packages_of(comparison, earlier_builds, later_builds)
    before, after = _deleted_in(earlier_builds, old), _deleted_in(later_builds, new)
    if not is_known(comparison, Part.FILES, before, after):
        return
    assert before is not None
    assert after is not None
    for package, paths in sorted(after.items()):
        earlier = before.get(package, set())
        lost = tuple(sorted(paths - earlier))
        if old.versions.get(package) != new.versions.get(package):
            # A step that has always trimmed the package finds other files in another version, so those are no news.
            lost = tuple(path for path in lost if not any(_are_alike(path, other) for other in earlier))
        if lost and package in old.versions:
            comparison.differences.append(Difference(Part.FILES, package, "removed", lost, None, f"files:{package}"))


def _are_alike(path: str, other: str) -> bool:
    """Whether one pattern, such as `data/*` or `*.js`, would find both."""
    first, second = PurePosixPath(path), PurePosixPath(other)
    return first.parent == second.parent or (bool(first.suffix) and first.suffix == second.suffix)
