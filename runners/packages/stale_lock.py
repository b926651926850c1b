"""Refusing a lock file that lacks what the project requires.

`uv lock --check` would also refuse one that was made with another index than this machine's.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from dlmatrix.matrix.errors import UsageError
from dlmatrix.runners.config.project import Project
from dlmatrix.runners.packages.metadata import Metadata
from dlmatrix.runners.packages.requirements import parsed
from dlmatrix.runners.packages.with_packages import WithPackage

_Table = Mapping[str, Any]


def require_current(path: Path, with_packages: Sequence[WithPackage], root: Path) -> None:
    lock = Project(path.parent).toml(path.name)
    packages = lock.get("package", lock.get("packages", []))
    overridden = {canonicalize_name(one["name"]) for one in lock.get("manifest", {}).get("overrides", [])}
    lacking = []
    for requirement in _declared(with_packages, root, with_optional=path.name == "uv.lock"):
        # A lock may be for one platform alone.
        if not (requirement.marker or canonicalize_name(requirement.name) in overridden or _has(packages, requirement)):
            lacking.append(requirement)
    groups = [package.group for package in with_packages if package.group]
    for folder in (package.path for package in with_packages if package.path and package.path.is_dir()):
        lacking += _unrecorded(packages, Project(folder), groups if folder == root else [])
    if lacking:
        raise UsageError(f"{path} is out of date: it has nothing for the project's {lacking[0]}. Lock again.")


def _declared(with_packages: Sequence[WithPackage], root: Path, with_optional: bool) -> Iterator[Requirement]:
    """What the projects require. Only uv's lock file is sure to have every extra and group."""
    for package in with_packages:
        if package.path and package.path.is_dir():
            extras = re.findall(r"[\w.-]+", package.extras) if with_optional else []
            yield from Metadata.of(Project(package.path)).with_extras(extras)
        if package.group and with_optional:
            yield from filter(None, map(parsed, Project(root).group(package.group)))


def _has(packages: Sequence[_Table], requirement: Requirement) -> bool:
    for package in packages:
        if canonicalize_name(package["name"]) == canonicalize_name(requirement.name):
            version = package.get("version")
            if not version or requirement.specifier.contains(version, prereleases=True):
                return True
    return False


def _unrecorded(packages: Sequence[_Table], project: Project, groups: Sequence[str]) -> Iterator[Requirement]:
    """uv records what the project required when it was locked. These requirements have come since, or have grown."""
    own = next((one for one in packages if one["name"] == canonicalize_name(project.name)), {})
    if "metadata" not in own:
        return
    declared, recorded = project.table("project"), own["metadata"].get("requires-dist", [])
    lists = [(declared.get("dependencies", []), recorded, "")]
    lists += [(lines, recorded, extra) for extra, lines in declared.get("optional-dependencies", {}).items()]
    for group in groups:
        in_group = own["metadata"].get("requires-dev", {}).get(canonicalize_name(group), [])
        lists.append((project.group(group), in_group, ""))
    for lines, entries, extra in lists:
        for requirement in filter(None, map(parsed, lines)):
            # uv writes out a requirement of the project on its own extras.
            if canonicalize_name(requirement.name) != own["name"] and not _covers(entries, requirement, extra, project):
                yield requirement


def _covers(entries: Sequence[_Table], requirement: Requirement, extra: str, project: Project) -> bool:
    """Whether some entry holds wherever the requirement does. uv rewrites markers, so their text says little."""
    name, extras = canonicalize_name(requirement.name), set(map(canonicalize_name, requirement.extras))
    alike = [one for one in entries if one["name"] == name and extras <= set(one.get("extras", []))]
    if any(one.keys() - {"name", "specifier", "extras", "marker"} for one in alike):
        return True  # a source of its own may have a marker of its own
    for python in SpecifierSet(project.requires_python).filter(f"3.{minor}.99" for minor in range(8, 16)):
        place = {"python_full_version": python, "python_version": python.removesuffix(".99"), "extra": extra}
        applies = not requirement.marker or requirement.marker.evaluate(place)
        if applies and not any("marker" not in one or Marker(one["marker"]).evaluate(place) for one in alike):
            return False
    return True
