"""What the values of the `resolution` axis come to for a project: its declared floors, and its lock file."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from dlmatrix.container_tests.harness.install_request import Packages
from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.axis import LOCKED, LOWEST
from dlmatrix.runners.config.project import Project
from dlmatrix.runners.hosts.base import explain
from dlmatrix.runners.packages.git_source import git_source_of
from dlmatrix.runners.packages.metadata import Metadata
from dlmatrix.runners.packages.requirement_lines import as_lines
from dlmatrix.runners.packages.requirements import name_in, parsed
from dlmatrix.runners.packages.stale_lock import require_current
from dlmatrix.runners.packages.with_packages import WithPackage
from dlmatrix.runners.store.sources import Sources
from dlmatrix.runners.support.files import FileStore
from dlmatrix.runners.support.git import top_of_checkout

_LOCK_FILES = ("uv.lock", "pylock.toml", "poetry.lock", "pdm.lock")
_INDEX_OPTION = re.compile(r"-[if]\b|--(index-url|extra-index-url|find-links|no-index)\b")
_LOWER_BOUNDS = (">", ">=", "==", "~=")


@dataclass(frozen=True)
class Resolution:
    """What one value of the axis asks of an install. An empty one leaves uv to take the newest releases."""

    floored: Sequence[str] = ()  # the declared requirements that have a floor
    unfloored: Sequence[str] = ()  # the others
    with_sources: Collection[str] = ()  # the declared packages that come from a source of their own
    index_options: Sequence[str] = ()  # of the requirement files
    listed_constraints: Sequence[str] = ()  # the same
    locked: Sequence[str] = ()  # each package of the lock file, as a requirement
    lock_file: Sources | None = None  # as it was, for the gate

    @classmethod
    def read(
        cls, value: str, with_packages: Sequence[WithPackage], root: Path, results: Path, store: FileStore
    ) -> Resolution:
        if value not in (LOWEST, LOCKED):
            return cls()
        if not with_packages:
            raise UsageError(
                f"A cell at resolution {value} tests a project's dependencies, and no project is to be installed. "
                "Add --with . or --with-requirements FILE."
            )
        if value == LOCKED:
            path = _lock_file(with_packages, root)
            locked = locked_in(path)
            require_current(path, with_packages, root)
            return cls(locked=locked, lock_file=Sources.of([], {path: store.add(path)}, root, False))
        return _floors(as_lines(with_packages, root, results, store))

    @property
    def names(self) -> set[str]:
        """The packages whose versions it chooses."""
        return set(map(name_in, [*self.floored, *self.locked]))

    def applied_to(self, packages: Packages) -> Packages:
        return packages._replace(
            floored=self.floored,
            unfloored=self.unfloored,
            index_options=self.index_options,
            listed_constraints=self.listed_constraints,
            locked=self.locked,
        )

    def declared(self, lowered: Collection[str], held: Collection[str], python: str) -> dict[str, str]:
        """The range of each package that was lowered. It is empty for a dependency that could not be lowered."""
        environment = {"python_version": ".".join(python.split(".")[:2]), "python_full_version": python}
        ranges: dict[str, list[str]] = {name: [] for name in [*lowered, *self.with_sources]}
        for requirement in map(Requirement, [*self.floored, *self.unfloored]):
            name = canonicalize_name(requirement.name)
            if name not in held and (not requirement.marker or requirement.marker.evaluate(environment)):
                ranges.setdefault(name, []).extend(map(str, requirement.specifier) if name in lowered else ())
        return {name: ",".join(sorted(set(parts), reverse=True)) for name, parts in sorted(ranges.items())}


def _floors(with_packages: Sequence[WithPackage]) -> Resolution:
    with_sources = {name for package in with_packages for name in package.with_sources}
    floored, unfloored, elsewhere = [], [], set()
    for requirement in _declared(with_packages):
        if canonicalize_name(requirement.name) in with_sources or (requirement.url or "").startswith("file:"):
            elsewhere.add(canonicalize_name(requirement.name))
        elif _has_a_floor(requirement):
            floored.append(str(requirement))
        else:
            unfloored.append(str(requirement))
    options = [line for package in with_packages for line in package.requirements if _INDEX_OPTION.match(line)]
    constraints = [line for package in with_packages for line in package.constraints]
    return Resolution(floored, unfloored, elsewhere, options, constraints)


def _has_a_floor(requirement: Requirement) -> bool:
    bounds = [part.version.removesuffix(".*") for part in requirement.specifier if part.operator in _LOWER_BOUNDS]
    return any(Version(bound) > Version("0") for bound in bounds)


def _declared(with_packages: Sequence[WithPackage]) -> list[Requirement]:
    """All that the user has written down. A project of their own, such as a workspace's member, is followed."""
    own = {}
    for package in with_packages:
        for folder in package.projects:
            name = canonicalize_name(Project(folder).name)
            if folder == package.path or name in package.with_sources:
                own[name] = folder
    found: list[Requirement] = []
    followed = set()

    def add_project(path: Path, extras: Collection[str], marker: object = None) -> None:
        if (key := (path, frozenset(extras), str(marker))) not in followed:
            followed.add(key)
            for requirement in _metadata_of(path).with_extras(extras):
                add(_only_where(marker, requirement))

    def add(requirement: Requirement) -> None:
        if folder := own.get(canonicalize_name(requirement.name)):
            add_project(folder, requirement.extras, requirement.marker)
        else:
            found.append(requirement)

    for package in with_packages:
        if package.path:
            add_project(package.path, re.findall(r"[\w.-]+", package.extras))
        for requirement in filter(None, map(parsed, package.requirements)):
            add(requirement)
    return found


def _only_where(marker: object, requirement: Requirement) -> Requirement:
    if not marker or str(marker) in str(requirement.marker):
        return requirement
    if not requirement.marker:
        return Requirement(f"{requirement} ; {marker}")
    return Requirement(f"{str(requirement).rpartition(';')[0]} ; ({requirement.marker}) and ({marker})")


def _metadata_of(path: Path) -> Metadata:
    metadata = Metadata.of(Project(path)) if path.is_dir() else Metadata.of_archive(path)
    if metadata.problem:
        raise UsageError(
            f"The floors of {path} are not known, since its build back end did not run: {metadata.problem} "
            "Give --with a wheel, or declare the dependencies in pyproject.toml."
        )
    return metadata


def _lock_file(with_packages: Sequence[WithPackage], root: Path) -> Path:
    """The nearest lock file: the project's own, or that of its workspace."""
    top = top_of_checkout(root) or root
    folders = [package.path for package in with_packages if package.path and package.path.is_dir()]
    folders += [folder for folder in (root, *root.parents) if folder.is_relative_to(top)]
    for path in (folder / name for folder in folders for name in _LOCK_FILES):
        if path.is_file():
            return path
    raise UsageError(
        f"A cell at resolution {LOCKED} needs a lock file, and {root} has none of {', '.join(_LOCK_FILES)}. "
        f"Make one with `uv lock`, or take {LOCKED!r} out of the noxfile."
    )


def locked_in(path: Path) -> list[str]:
    """Each package of a lock file, as a requirement."""
    lock = Project(path.parent).toml(path.name)
    try:
        return [str(Requirement(line)) for line in _pins_in(lock.get("package", lock.get("packages", [])))]
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UsageError(f"Cannot read the packages in {path}: {explain(repr(error))} Lock again.") from None


def _pins_in(packages: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """Each package as a requirement. The four formats differ only in how they write a marker and a commit."""
    for package in packages:
        marker = package.get("marker") or package.get("markers")
        if forks := package.get("resolution-markers"):
            marker = " or ".join(f"({fork})" for fork in forks)
        condition = f" ; {marker}" if isinstance(marker, str) and "extra" not in marker else ""
        if git := git_source_of(package):
            yield f"{package['name']} @ {git.pinned_url}{condition}"
        elif "version" in package and not _is_a_path_or_a_url(package):
            yield f"{package['name']}=={package['version']}{condition}"


def _is_a_path_or_a_url(package: Mapping[str, Any]) -> bool:
    """Such a package is whatever the project's own requirement leads to."""
    source = package.get("source", {})
    keys = {*package, *(source if "type" not in source else [source["type"]])}
    return bool(keys & {"editable", "virtual", "directory", "path", "file", "archive", "url"})
