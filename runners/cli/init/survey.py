"""What `init` finds out about a project: its frameworks, their versions, and what its tests need."""

from __future__ import annotations

import platform
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from dlmatrix.matrix.catalog import FRAMEWORKS
from dlmatrix.matrix.catalog.framework import Framework
from dlmatrix.matrix.model.axis import LOWEST, PYTHON, Axis
from dlmatrix.runners.cli.init.needs import Needs
from dlmatrix.runners.cli.init.versions import Versions
from dlmatrix.runners.config.project import Project, settings_above
from dlmatrix.runners.packages.metadata import Metadata
from dlmatrix.runners.packages.resolver import Resolver
from dlmatrix.runners.packages.uv_host import LocalUv
from dlmatrix.runners.support.cancellation import NEVER
from dlmatrix.runners.support.errors import NoVerdict
from dlmatrix.runners.support.git import project_files

_PYTEST_SETTINGS = ("pyproject.toml", "pytest.ini", ".pytest.ini", "pytest.toml", "tox.ini", "setup.cfg")
_KERAS_BACKENDS = {"jax": "jax", "pytorch": "torch", "tensorflow": "tensorflow"}


@dataclass(frozen=True)
class Covered:
    """One framework that the tests are run on."""

    versions: Versions
    companions: Sequence[str]  # the extra that names it, where other frameworks have others
    env: dict[str, str]


@dataclass(frozen=True)
class Survey:
    """A project that has tests, and that uses a framework."""

    covered: Sequence[Covered]
    options: dict[str, list[str]]  # what to install
    needs_from: Sequence[str]  # where the tests' requirements were found
    left_out: Sequence[str]
    has_requirements: bool  # that are known, and so can be taken to their floors

    @property
    def cells_for_a_change(self) -> list[str]:
        """What a pull request runs: each framework's oldest version with the floors, and its newest."""
        names = []
        for versions in (one.versions for one in self.covered):
            names.append(_name(*versions.oldest) + f"-{LOWEST}" * self.has_requirements)
            names.append(_name(*versions.newest))
        return list(dict.fromkeys(names))


def _name(cell: str, python: str) -> str:
    return f"{cell}-{Axis(PYTHON, python).label}" if python else cell


def survey(folder: Path, runs_wheels: bool = True) -> Survey | None:
    """None if the folder has no tests, or shows no sign of a framework that dlmatrix knows."""
    project = Project(folder)
    sources = [path for path in project_files(folder, folder / "results") if path.suffix == ".py" and path.is_file()]
    if not _has_tests(project, sources):
        return None
    metadata, resolver = Metadata.of(project), Resolver(LocalUv(None, NEVER, folder), None, downloads_python=False)
    needs = Needs.of(project, metadata)
    always = [*metadata.requirements, *needs.requirements(project, metadata)]
    extras = _extra_for_each_framework(metadata)
    uses_keras = _uses_keras_3(always)
    frameworks = _named_in(metadata.requirements) or [*dict.fromkeys([*_named_in(always), *extras])]
    frameworks = frameworks or list(_KERAS_BACKENDS) * uses_keras or _brought_by(always, resolver) or _imported(sources)
    if not frameworks:
        return None

    covered = []
    for name in frameworks:
        optional = () if name in _named_in(metadata.requirements) else metadata.extras.get(extras.get(name, ""), ())
        declared = _about(FRAMEWORKS[name], [*always, *optional])
        versions = Versions.of(FRAMEWORKS[name], declared, metadata.pythons, resolver, runs_wheels)
        companions = [str(one) for one in optional if one not in declared and one not in always]
        # Naming the extra follows later edits to it, as a copy does not.
        if optional and project.is_a_package and len(frameworks) == 1:
            needs.extras.append(extras[name])
            companions = []
        elif optional and project.is_a_package and project.name:
            companions = [f"{project.name}[{extras[name]}]"]
        env = {"KERAS_BACKEND": _KERAS_BACKENDS[name]} if uses_keras and name in _KERAS_BACKENDS else {}
        covered.append(Covered(versions, companions, env))
    left_out = [line for one in covered for line in one.versions.left_out] + needs.left_out
    for name in sorted(extras.keys() - set(frameworks)):
        left_out.append(f"{FRAMEWORKS[name].title}, which only the extra {extras[name]} asks for")
    if metadata.problem:
        left_out.append(f"the project's own requirements, since its build back end did not run: {metadata.problem}")
    options = needs.options(project)
    return Survey(covered, options, needs.places, left_out, any(options.values()) and not metadata.problem)


def _has_tests(project: Project, sources: Sequence[Path]) -> bool:
    """Whether pytest may find any. Which ones is left to pytest."""
    if any("test" in str(path.relative_to(project.folder)).lower() for path in sources):
        return True
    files = [*(project.folder / name for name in _PYTEST_SETTINGS), *settings_above(project.folder)]
    return any(re.search(rb"testpaths|python_files|--doctest", path.read_bytes()) for path in files if path.is_file())


def _about(framework: Framework, requirements: Iterable[Requirement]) -> list[Requirement]:
    return [one for one in requirements if canonicalize_name(one.name) in framework.distributions]


def _named_in(requirements: Sequence[Requirement]) -> list[str]:
    return [name for name, framework in FRAMEWORKS.items() if _about(framework, requirements)]


def _extra_for_each_framework(metadata: Metadata) -> dict[str, str]:
    """The smallest extra that names it, and so not `all`. Those for documentation do not count."""
    found: dict[str, str] = {}
    for extra, requirements in sorted(metadata.extras.items(), key=lambda pair: len(pair[1])):
        if not extra.startswith("doc"):
            for name in _named_in(requirements):
                found.setdefault(name, extra)
    return found


def _uses_keras_3(requirements: Sequence[Requirement]) -> bool:
    keras = [one for one in requirements if canonicalize_name(one.name) == "keras"]
    return bool(keras) and all("3.99" in one.specifier or "2.15" not in one.specifier for one in keras)


def _brought_by(requirements: Sequence[Requirement], resolver: Resolver) -> list[str]:
    """The frameworks that the requirements depend on in turn, as flax does on JAX."""
    with suppress(NoVerdict):
        if lines := [str(one) for one in requirements if not one.url]:
            pins = resolver.attempt(lines, platform.python_version(), [":all:"]).pins
            return _named_in([Requirement(name) for name in pins])
    return []


def _imported(sources: Sequence[Path]) -> list[str]:
    """The framework that is imported most often."""
    code = b"\n".join(path.read_bytes() for path in sources)

    def imports(name: str) -> int:
        return len(re.findall(rf"(?m)^\s*(?:import|from) {FRAMEWORKS[name].module}\b".encode(), code))

    most = max(FRAMEWORKS, key=imports)
    return [most] if imports(most) else []
