"""What goes on top of a cell, as requirements that can be resolved beforehand."""

from __future__ import annotations

import re
import tempfile
import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from dlmatrix.container_tests.harness.distributions import Distribution, in_wheel
from dlmatrix.matrix.analysis.search.outcome import Packages
from dlmatrix.runners.config.parsers import split_extras
from dlmatrix.runners.config.project import Project
from dlmatrix.runners.executor.search.index import Index
from dlmatrix.runners.executor.with_packages import WithPackage

_REQUIRES = "Requires-Dist:"


def parsed(line: str) -> Requirement | None:
    """The requirement on a line, without any hashes. None for an option, a path or a bare URL."""
    with suppress(InvalidRequirement):
        return Requirement(line.partition(" --")[0].strip())
    return None


def name_in(line: str) -> str | None:
    """The package that a line asks the index for."""
    requirement = parsed(line)
    return canonicalize_name(requirement.name) if requirement and not requirement.url else None


def unpinned(lines: Iterable[str], names: Collection[str]) -> list[str]:
    """The lines, with any version allowed for these packages."""
    freed = []
    for line in lines:
        if (requirement := parsed(line)) and name_in(line) in names:
            requirement.specifier = SpecifierSet()
            line = str(requirement)
        freed.append(line)
    return freed


def without(additions: Iterable[WithPackage], names: Collection[str]) -> list[WithPackage]:
    """The additions, less all that they ask or forbid of these packages."""
    kept = []
    for addition in additions:
        listed = [line for line in addition.listed if name_in(line) not in names]
        constraints = [line for line in addition.constraints if name_in(line) not in names]
        is_asked_for = addition.requirement and name_in(addition.requirement) not in names
        if addition.files or is_asked_for or listed:
            kept.append(replace(addition, listed=listed, constraints=constraints))
    return kept


def static_metadata(project: Project, version: str = "0") -> Distribution | None:
    """What a project requires, if its pyproject.toml says so without any code being run."""
    table = project.table("project")
    if not table.get("name") or {"dependencies", "optional-dependencies"} & set(table.get("dynamic", ())):
        return None
    headers = [f"{_REQUIRES} {line}" for line in table.get("dependencies", ())]
    for extra, lines in table.get("optional-dependencies", {}).items():
        headers.append(f"Provides-Extra: {extra}")
        for line in lines:
            needs, _, marker = line.partition(";")
            condition = f"({marker}) and " if marker.strip() else ""
            headers.append(f"{_REQUIRES} {needs} ; {condition}extra == '{extra}'")
    return Distribution(canonicalize_name(table["name"]), str(table.get("version", version)), headers)


def declared_range(distributions: Iterable[Distribution], package: str, python: str) -> SpecifierSet | None:
    """What these packages allow of another on this Python. None if they do not name it."""
    environment = {"python_version": ".".join(python.split(".")[:2]), "python_full_version": python}
    always, optional = [], []
    for distribution in distributions:
        extras = [line.partition(":")[2].strip() for line in distribution.headers if line.startswith("Provides-Extra:")]
        for line in _requirements_of(distribution):
            if not (requirement := parsed(line)) or name_in(line) != package:
                continue
            if not requirement.marker or requirement.marker.evaluate({**environment, "extra": ""}):
                always.append(str(requirement.specifier))
            elif any(requirement.marker.evaluate({**environment, "extra": extra}) for extra in extras):
                optional.append(str(requirement.specifier))
    if not (always or optional):
        return None
    return SpecifierSet(",".join(always or optional[:1]))


@dataclass
class Additions:
    """The values of --with and its like. The user's own packages are read once, and then stood in for by stubs."""

    lines: list[str] = field(default_factory=list)  # for the resolver
    constraints: list[str] = field(default_factory=list)
    own: list[Distribution] = field(default_factory=list)  # installed as they were given, in every trial
    unread: list[str] = field(default_factory=list)  # the labels of those whose requirements could not be found out

    @classmethod
    def read(
        cls, additions: Sequence[WithPackage], index: Index, found: Packages, package: str | None, stubs: Path
    ) -> Additions:
        """`found` is what an ordinary run holds. No bound on the `package` whose releases are searched is kept."""
        read = cls()
        for addition in additions:
            read.constraints += [line for line in addition.constraints if not package or name_in(line) != package]
            if addition.files:
                extras = addition.build.extras if addition.build else split_extras(addition.requirement)[1]
                read._add_own(addition.label, _local_metadata(addition, index, found), extras, package, stubs)
                continue
            for line in addition.listed or [addition.requirement]:
                line = re.sub(r"^(-e|--editable)[ =]*", "", line)
                requirement = parsed(line)
                # A library at one version is the subject of `supported`, just as a folder would be.
                is_subject = package and line == addition.requirement and addition.is_fixed and name_in(line) != package
                if line.startswith("-") or (name_in(line) and not is_subject):
                    read.lines += unpinned([line.partition(" --hash")[0]], [package or ""])
                    continue
                extras = f"[{','.join(requirement.extras)}]" if requirement and requirement.extras else ""
                read._add_own(line, index.metadata(line), extras, package, stubs)
        return read

    @property
    def named(self) -> set[str]:
        """The packages that they ask the index for by name."""
        return set(filter(None, map(name_in, self.lines)))

    def _add_own(self, label: str, own: Distribution | None, extras: str, package: str | None, stubs: Path) -> None:
        if own is None:
            self.unread.append(label)
            return
        self.own.append(own)
        files = own.stub_files()
        headers = [f"{_REQUIRES} {line}" for line in unpinned(_requirements_of(own), [package or ""])]
        headers += [line for line in own.headers if line.startswith("Provides-Extra:")]
        head = ["Metadata-Version: 2.1", f"Name: {own.name}", f"Version: {own.version}"]
        files[f"{own.stem}.dist-info/METADATA"] = "\n".join([*head, *headers, ""])
        path = stubs / f"{own.stem}-py3-none-any.whl"
        with zipfile.ZipFile(path, "w") as wheel:
            for name, text in files.items():
                wheel.writestr(name, text)
        self.lines.append(f"{own.name}{extras} @ {path.as_uri()}")


def _requirements_of(distribution: Distribution) -> Iterator[str]:
    return (line.removeprefix(_REQUIRES).strip() for line in distribution.headers if line.startswith(_REQUIRES))


def _local_metadata(addition: WithPackage, index: Index, found: Packages) -> Distribution | None:
    if addition.source:
        project = Project(addition.source)
        if static := static_metadata(project, found.get(canonicalize_name(project.name), "0")):
            return static
    # From a copy, as a build leaves files where it ran.
    with tempfile.TemporaryDirectory() as scratch:
        for name, stored in addition.files.items():
            Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
            with Path(scratch, name).open("wb") as file:
                file.writelines(stored.blocks())
        if addition.build:
            return index.metadata(str(Path(scratch, addition.build.top, addition.build.folder)))
        path = str(Path(scratch, split_extras(addition.requirement)[0]))
        with suppress(zipfile.BadZipFile):
            return in_wheel(path) if path.endswith(".whl") else index.metadata(path)
    return None
