"""What `init` finds out about a project: its tests, its framework and the versions of it, and what its tests need."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from dlmatrix.matrix.catalog import FRAMEWORKS
from dlmatrix.matrix.catalog.framework import Framework
from dlmatrix.matrix.model.check import is_test_file
from dlmatrix.matrix.model.validation import bad_range
from dlmatrix.runners.config.project import Project
from dlmatrix.runners.packages.venv_cache import share_a_python
from dlmatrix.runners.support.git import project_files

_FOR_TESTS = ("test", "tests", "testing")
_VERSIONS_WITHOUT_A_RANGE = 2


@dataclass(frozen=True)
class Survey:
    """A project that has tests, and that uses a framework."""

    framework: Framework
    declared: str  # the range of its versions, if the project gives one
    cells: Sequence[str]
    tests: Sequence[str]  # folders or files
    options: dict[str, list[str]]  # what to install
    other_tests: Sequence[str]  # test files outside `tests`


def survey(folder: Path) -> Survey | None:
    """None if the folder has no tests, or shows no sign of a framework that dlmatrix knows."""
    project = Project(folder)
    sources = [path for path in project_files(folder, folder / "results") if path.suffix == ".py"]
    tests = _tests(project, sources)
    found = _declared_framework(project) or _imported_framework(sources)
    if not (tests and found):
        return None
    framework, declared = found
    test_files = [path.relative_to(folder) for path in sources if is_test_file(path)]
    others = [str(path) for path in test_files if not any(map(path.is_relative_to, tests))]
    return Survey(framework, str(declared), _cells(framework, declared, project), tests, _options(project), others)


def _tests(project: Project, sources: Sequence[Path]) -> list[str]:
    """pytest's `testpaths`, or else the folder that holds the test files."""
    paths = project.table("tool", "pytest", "ini_options").get("testpaths")
    paths = paths or project.table("tool", "pytest").get("testpaths")
    for name, section in (("pytest.ini", "pytest"), ("tox.ini", "pytest"), ("setup.cfg", "tool:pytest")):
        paths = paths or project.ini(name).get(section, "testpaths", fallback=None)
    if isinstance(paths, str):
        paths = paths.split()
    if existing := [path for path in paths or () if (project.folder / path).exists()]:
        return existing
    files = [path.relative_to(project.folder) for path in sources if is_test_file(path)]
    for name in ("tests", "test"):
        if any(file.parts[0] == name for file in files):
            return [name]
    return [os.path.commonpath([file.parent for file in files]) or "."] if files else []


def _requirements(project: Project) -> Iterator[str]:
    """Lines that may be requirements, those that say most about the project first."""
    yield from project.table("project").get("dependencies", ())
    for name, wanted in project.table("tool", "poetry", "dependencies").items():
        yield f"{name}{_from_poetry(wanted)}"
    yield from project.setup_cfg.get("options", "install_requires", fallback="").splitlines()
    for listed in re.findall(r"install_requires *= *\[(.*?)\]", project.text("setup.py"), re.DOTALL):
        yield from re.findall(r"['\"]([^'\"]+)['\"]", listed)
    for name in ("requirements.txt", "requirements/base.txt"):
        yield from project.text(name).splitlines()
    for listed in project.table("project", "optional-dependencies").values():
        yield from listed


def _from_poetry(wanted: object) -> str:
    """Poetry's range as pip writes it. One of another form counts as none."""
    if caret := re.fullmatch(r"\^([1-9]\d*)([\d.]*)", str(wanted)):
        return f">={caret[1]}{caret[2]},<{int(caret[1]) + 1}"
    return "" if any(bad_range("range", str(wanted))) else str(wanted)


def _declared_framework(project: Project) -> tuple[Framework, SpecifierSet] | None:
    for line in _requirements(project):
        with suppress(InvalidRequirement):
            requirement = Requirement(line.partition("#")[0].strip())
            for framework in FRAMEWORKS.values():
                if canonicalize_name(requirement.name) in framework.distributions:
                    return framework, requirement.specifier
    return None


def _imported_framework(sources: Sequence[Path]) -> tuple[Framework, SpecifierSet] | None:
    """The one that is imported most often."""
    code = b"\n".join(path.read_bytes() for path in sources)

    def imports(framework: Framework) -> int:
        return len(re.findall(rf"(?m)^\s*(?:import|from) {framework.module}\b".encode(), code))

    framework = max(FRAMEWORKS.values(), key=imports)
    return (framework, SpecifierSet()) if imports(framework) else None


def _cells(framework: Framework, declared: SpecifierSet, project: Project) -> list[str]:
    """Those that run without a GPU or Docker, on a Python that the project accepts."""
    pythons = project.requires_python
    if any(bad_range("python", pythons)):
        pythons = ""
    images = [
        image
        for image in framework.images
        if image.processor == "cpu" and image.wheels and not (image.variant or image.is_moving)
        if image.version in declared
        if share_a_python(image.python, pythons)
    ]
    images.sort(key=lambda image: Version(image.version))
    cells = list(dict.fromkeys(image.cell("single").name for image in images))
    has_lower_bound = any(part.operator in (">", ">=", "==", "~=") for part in declared)
    return cells if has_lower_bound else cells[-_VERSIONS_WITHOUT_A_RANGE:]


def _options(project: Project) -> dict[str, list[str]]:
    """The project itself, and the first thing that it declares for its tests, or else for its developers."""
    extras = _extras(project)
    options = {"with": ["."]} if project.is_installable else {}
    if not project.is_installable and (project.folder / "requirements.txt").is_file():
        options["with-requirements"] = ["requirements.txt"]
    for name in (*_FOR_TESTS, "dev"):
        if name in project.table("dependency-groups"):
            return {**options, "group": [name]}
        if name in extras and project.is_installable:
            return {**options, "with": [f".[{name}]"]}
        for file in _requirement_files(name):
            if (project.folder / file).is_file():
                return {**options, "with-requirements": [*options.get("with-requirements", ()), file]}
    return options


def _extras(project: Project) -> list[str]:
    """The names of the project's extras. setuptools' own files count only where pyproject.toml leaves it to them."""
    declared = project.table("project")
    if declared and "optional-dependencies" not in declared.get("dynamic", ()):
        return list(declared.get("optional-dependencies", ()))
    extras = list(project.table("tool", "setuptools", "dynamic", "optional-dependencies"))
    if project.setup_cfg.has_section("options.extras_require"):
        extras += project.setup_cfg.options("options.extras_require")
    in_setup_py = project.text("setup.py").partition("extras_require")[2].partition("}")[0]
    return [*extras, *re.findall(r"['\"](\w+)['\"] *:", in_setup_py)]


def _requirement_files(name: str) -> list[str]:
    """The usual names of a file that lists what is needed for tests, or for dev."""
    in_a_folder = [f"requirements/{name}.txt", f"requirements/_{name}.txt", f"{name}/requirements.txt"]
    return [f"requirements-{name}.txt", f"requirements_{name}.txt", f"{name}-requirements.txt", *in_a_folder]
