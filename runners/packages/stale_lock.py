"""Refusing a lock file that lacks what the project requires.

`uv lock --check` would also refuse one that was made with another index than this machine's.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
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
    for with_package in with_packages:
        if with_package.path and with_package.path.is_dir():
            lacking += _unrecorded(packages, Project(with_package.path))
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


def _unrecorded(packages: Sequence[_Table], project: Project) -> Iterator[Requirement]:
    """uv records what the project required when it was locked. These requirements have come since."""
    own = next((one for one in packages if one["name"] == canonicalize_name(project.name)), {})
    if "metadata" not in own:
        return
    recorded = [one for one in own["metadata"].get("requires-dist", []) if "extra ==" not in one.get("marker", "")]
    for requirement in filter(None, map(parsed, project.table("project").get("dependencies", []))):
        extras = set(map(canonicalize_name, requirement.extras))
        name = canonicalize_name(requirement.name)
        if not any(one["name"] == name and extras <= set(one.get("extras", [])) for one in recorded):
            yield requirement
