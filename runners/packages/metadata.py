"""What a project requires, as its build back end says."""

from __future__ import annotations

import re
import tarfile
import tempfile
import zipfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from email import message_from_string
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.validation import bad_range
from dlmatrix.runners.config.project import Project
from dlmatrix.runners.hosts.base import explain
from dlmatrix.runners.packages.mirror import MIRROR, Mirror
from dlmatrix.runners.packages.requirements import parsed
from dlmatrix.runners.packages.uv_program import run_own_uv
from dlmatrix.runners.support.files import FileStore, write_out

_METADATA_FILE = re.compile(r"[^/]+/PKG-INFO|[^/]+\.dist-info/METADATA")
_OF_AN_EXTRA = re.compile(r"""(?: and )?extra *== *['"]([^'"]+)['"](?: and )?""")


@dataclass(frozen=True)
class Metadata:
    """The requirements of a project, and of each of its extras."""

    requirements: Sequence[Requirement]
    extras: Mapping[str, Sequence[Requirement]]
    pythons: str
    problem: str = ""  # why the back end could not be asked

    @classmethod
    def of(cls, project: Project) -> Metadata:
        declared, poetry = project.table("project"), project.table("tool", "poetry")
        if "dependencies" in poetry and "dependencies" not in declared:
            return _from_poetry(project)
        if declared and not {"dependencies", "optional-dependencies"} & set(map(str, declared.get("dynamic", ()))):
            # The standard binds a back end to these.
            extras = project.table("project", "optional-dependencies")
            return cls(
                checked(declared.get("dependencies", []), "project.dependencies"),
                {name: checked(lines, f"the extra {name}") for name, lines in extras.items()},
                _usable(project.requires_python),
            )
        if not project.is_installable:
            return cls([], {}, "")
        return _from_back_end(project)

    @classmethod
    def of_archive(cls, path: Path) -> Metadata:
        """Reads a wheel or a source distribution."""
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as packed:
                for name in filter(_METADATA_FILE.fullmatch, packed.namelist()):
                    return _from_pkg_info(packed.read(name).decode(errors="replace"))
        elif tarfile.is_tarfile(path):
            with tarfile.open(path) as archive:
                for member in archive:
                    if _METADATA_FILE.fullmatch(member.name) and (file := archive.extractfile(member)):
                        return _from_pkg_info(file.read().decode(errors="replace"))
        raise UsageError(f"{path} is neither a wheel nor a source distribution. Build it again.")

    def with_extras(self, extras: Collection[str]) -> list[Requirement]:
        """What installing the project with these extras requires."""
        wanted, found = set(map(canonicalize_name, extras)), list(self.requirements)
        for name, requirements in self.extras.items():
            if canonicalize_name(name) in wanted:
                found += requirements
        return found


def checked(lines: object, where: str) -> list[Requirement]:
    """The requirements of a list in pyproject.toml."""
    remedy = 'Write a list of requirements, like ["torch>=2.4"].'
    if not isinstance(lines, list):
        raise UsageError(f"In pyproject.toml, {where} is {lines!r}. {remedy}")
    found = [parsed(line) if isinstance(line, str) else None for line in lines]
    if None in found:
        raise UsageError(f"In pyproject.toml, {where} has {lines[found.index(None)]!r}. {remedy}")
    return list(filter(None, found))


def poetry_requirements(table: Mapping[str, Any], folder: Path) -> Iterator[tuple[Requirement, bool]]:
    """Each dependency in one of Poetry's tables as pip writes it, and whether it is optional."""
    from poetry.core.constraints.version import VersionRange
    from poetry.core.factory import Factory

    for name, wanted in table.items():
        for one in wanted if isinstance(wanted, list) else [wanted]:
            try:
                dependency = Factory.create_dependency(name, one, root_dir=folder)
            except (ValueError, KeyError, TypeError) as error:
                raise UsageError(f"In pyproject.toml, Poetry cannot read {name} = {one!r}: {error}.") from None
            if name == "python":
                continue
            if "||" in dependency.to_pep_508():  # pip has no "or", so it gets the one range that holds them all
                first, *_, last = dependency.constraint.flatten()
                dependency.constraint = VersionRange(first.min, last.max, first.include_min, last.include_max)
            if not (requirement := parsed(dependency.to_pep_508())):
                raise UsageError(f"In pyproject.toml, {name} = {one!r} cannot be written for pip. Give a plain range.")
            yield requirement, dependency.is_optional()


def _from_poetry(project: Project) -> Metadata:
    table = project.table("tool", "poetry", "dependencies")
    found = list(poetry_requirements(table, project.folder))
    extras = {}
    for name, packages in project.table("tool", "poetry", "extras").items():
        names = {canonicalize_name(str(package)) for package in packages}
        extras[name] = [requirement for requirement, _ in found if canonicalize_name(requirement.name) in names]
    required = [requirement for requirement, is_optional in found if not is_optional]
    return Metadata(required, extras, _usable(project.requires_python))


def _from_back_end(project: Project) -> Metadata:
    """Has uv build a source distribution, which compiles nothing. From a copy, as a build leaves files where it ran."""
    with FileStore() as store, tempfile.TemporaryDirectory() as scratch:
        mirror = Mirror(project.folder, project.folder / "results", store)
        mirror.add(project.folder)
        write_out(mirror.files, Path(scratch))
        reply = run_own_uv(["build", "--sdist", "--out-dir", scratch], Path(f"{scratch}/{MIRROR}{project.folder}"))
        for built in Path(scratch).glob("*.tar.gz"):
            return Metadata.of_archive(built)
    if released := project.text("PKG-INFO"):  # the folder is a source distribution
        return _from_pkg_info(released)
    errors = [line for line in reply.errors.splitlines() if "Error" in line]
    return Metadata([], {}, _usable(project.requires_python), explain(errors[-1] if errors else reply.errors))


def _from_pkg_info(text: str) -> Metadata:
    headers = message_from_string(text)
    required = []
    extras: dict[str, list[Requirement]] = {name: [] for name in headers.get_all("Provides-Extra", [])}
    for line in headers.get_all("Requires-Dist", []):
        if requirement := parsed(_OF_AN_EXTRA.sub("", line).rstrip("; ")) or parsed(line.partition(";")[0]):
            for name in _OF_AN_EXTRA.findall(line):
                extras.setdefault(name, []).append(requirement)
            if not _OF_AN_EXTRA.search(line):
                required.append(requirement)
    return Metadata(required, extras, _usable(headers.get("Requires-Python", "")))


def _usable(pythons: str) -> str:
    return "" if any(bad_range("python", pythons)) else pythons
