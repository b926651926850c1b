"""Refusing a lock file that no longer fits the project."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from dlmatrix.matrix.errors import UsageError
from dlmatrix.runners.config.project import Project
from dlmatrix.runners.hosts.base import explain
from dlmatrix.runners.packages.git_source import git_source_of
from dlmatrix.runners.packages.metadata import Metadata, poetry_requirements
from dlmatrix.runners.packages.requirements import parsed
from dlmatrix.runners.packages.uv_program import run_own_uv
from dlmatrix.runners.packages.with_packages import WithPackage

_Packages = Sequence[Mapping[str, Any]]


def require_current(path: Path, with_packages: Sequence[WithPackage], root: Path) -> None:
    """uv judges its own lock file. Any other has to hold a release of each of the project's dependencies."""
    lock = Project(path.parent).toml(path.name)
    packages = lock.get("package", lock.get("packages", []))
    if path.name == "uv.lock":
        _ask_uv(path, packages)
        return
    own = {canonicalize_name(Project(folder).name) for package in with_packages for folder in package.projects}
    names = {canonicalize_name(package["name"]) for package in packages}
    bounds = [*_constraints(root), *_in_the_tools_own_groups(path)]
    constraints = [one for one in bounds if canonicalize_name(one.name) in names]
    for requirement in [*_required(with_packages, root), *constraints, *_git_sources(root, names)]:
        # A lock may be for one platform alone.
        if requirement.marker or canonicalize_name(requirement.name) in own:
            continue
        if not any(_fits(package, requirement) for package in packages):
            raise UsageError(f"{path} is out of date: no release in it fits the project's {requirement}. Lock again.")


def _required(with_packages: Sequence[WithPackage], root: Path) -> Iterator[Requirement]:
    for package in with_packages:
        if package.group:
            yield from filter(None, map(parsed, Project(root).group(package.group)))
        elif package.path and package.path.is_dir():
            yield from Metadata.of(Project(package.path)).with_extras(package.named_extras)


def _constraints(root: Path) -> Iterator[Requirement]:
    project = Project(root)
    for settings in (project.table("tool", "uv"), project.toml("uv.toml")):
        yield from filter(None, map(parsed, settings.get("constraint-dependencies", ())))


def _in_the_tools_own_groups(lock: Path) -> Iterator[Requirement]:
    """uv reads no group of Poetry's or PDM's, so what is installed is a copy in the noxfile, which may be older."""
    project = Project(lock.parent)
    if lock.name == "poetry.lock":
        tables = [("group", name, "dependencies") for name in project.table("tool", "poetry", "group")]
        for keys in [*tables, ("dev-dependencies",)]:
            for requirement, _ in poetry_requirements(project.table("tool", "poetry", *keys), project.folder):
                yield requirement
    elif lock.name == "pdm.lock":
        for lines in project.table("tool", "pdm", "dev-dependencies").values():
            yield from filter(None, map(parsed, lines))


def _git_sources(root: Path, locked: Collection[str]) -> Iterator[Requirement]:
    for name, source in Project(root).table("tool", "uv", "sources").items():
        if canonicalize_name(name) in locked and isinstance(source, Mapping) and "marker" not in source:
            for revision in filter(None, map(source.get, ("rev", "tag", "branch"))):
                yield from filter(None, [parsed(f"{name} @ git+{source.get('git')}@{revision}")])


def _ask_uv(path: Path, packages: _Packages) -> None:
    reply = run_own_uv(["lock", "--check"], path.parent)
    if not reply.code:
        return
    # It may only have been made with another index than this machine uses.
    for index in sorted({package.get("source", {}).get("registry", "") for package in packages} - {""}):
        if not run_own_uv(["lock", "--check", "--offline", "--default-index", index], path.parent).code:
            return
    raise UsageError(f"{path} may be out of date, as `uv lock --check` fails: {explain(reply.errors)}")


def _fits(package: Mapping[str, Any], requirement: Requirement) -> bool:
    if canonicalize_name(package["name"]) != canonicalize_name(requirement.name):
        return False
    if requirement.url and requirement.url.startswith("git+"):
        return _was_locked_from(urlsplit(requirement.url).path.partition("@")[2], package)
    version = package.get("version")
    return not version or requirement.specifier.contains(version, prereleases=True)


def _was_locked_from(revision: str, package: Mapping[str, Any]) -> bool:
    """Whether the package comes from git, at this tag, branch or commit if there is one."""
    git = git_source_of(package)
    return git is not None and (revision == git.revision or git.commit.startswith(revision))
