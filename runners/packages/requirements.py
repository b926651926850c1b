"""Reading requirements: their names and ranges, and those that a package declares."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from dlmatrix.container_tests.harness.distributions import Distribution
from dlmatrix.runners.config.project import Project

REQUIRES = "Requires-Dist:"


def parsed(line: str) -> Requirement | None:
    """The requirement on a line, without any hashes. None for an option, a path or a bare URL."""
    with suppress(InvalidRequirement):
        return Requirement(line.partition(" --")[0].strip())
    return None


def name_in(requirement: str) -> str:
    """The package of a requirement that is known to be valid."""
    return canonicalize_name(Requirement(requirement).name)


def indexed_name_in(line: str) -> str | None:
    """The package that a line asks the index for. None for an option, a path or a URL."""
    requirement = parsed(line)
    return canonicalize_name(requirement.name) if requirement and not requirement.url else None


def unpinned(lines: Iterable[str], names: Collection[str]) -> list[str]:
    """The lines, with any version allowed for these packages."""
    freed = []
    for line in lines:
        if (requirement := parsed(line)) and indexed_name_in(line) in names:
            requirement.specifier = SpecifierSet()
            line = str(requirement)
        freed.append(line)
    return freed


def static_metadata(project: Project, version: str = "0") -> Distribution | None:
    """What a project requires, if its pyproject.toml says so without any code being run."""
    table = project.table("project")
    if not table.get("name") or {"dependencies", "optional-dependencies"} & set(table.get("dynamic", ())):
        return None
    headers = [f"{REQUIRES} {line}" for line in table.get("dependencies", ())]
    for extra, lines in table.get("optional-dependencies", {}).items():
        headers.append(f"Provides-Extra: {extra}")
        for line in lines:
            needs, _, marker = line.partition(";")
            condition = f"({marker}) and " if marker.strip() else ""
            headers.append(f"{REQUIRES} {needs} ; {condition}extra == '{extra}'")
    return Distribution(canonicalize_name(table["name"]), str(table.get("version", version)), headers)


def declared_range(distributions: Iterable[Distribution], package: str, python: str) -> SpecifierSet | None:
    """What these packages allow of another on this Python. None if they do not name it."""
    environment = {"python_version": ".".join(python.split(".")[:2]), "python_full_version": python}
    always, optional = [], []
    for distribution in distributions:
        extras = [line.partition(":")[2].strip() for line in distribution.headers if line.startswith("Provides-Extra:")]
        for line in requirements_of(distribution):
            if not (requirement := parsed(line)) or indexed_name_in(line) != package:
                continue
            if not requirement.marker or requirement.marker.evaluate({**environment, "extra": ""}):
                always.append(str(requirement.specifier))
            elif any(requirement.marker.evaluate({**environment, "extra": extra}) for extra in extras):
                optional.append(str(requirement.specifier))
    if not (always or optional):
        return None
    return SpecifierSet(",".join(always or optional[:1]))


def requirements_of(distribution: Distribution) -> Iterator[str]:
    return (line.removeprefix(REQUIRES).strip() for line in distribution.headers if line.startswith(REQUIRES))
