"""What a project says that its tests need, wherever it says so."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from dlmatrix.runners.config.project import Project
from dlmatrix.runners.packages.metadata import Metadata, poetry_requirements
from dlmatrix.runners.packages.requirements import parsed

_FOR_TESTS = ("test", "tests", "testing")
_FOR_DEVELOPERS = ("dev", "develop", "devel", "development")


@dataclass
class Needs:
    """What to install for the tests, besides the project."""

    extras: list[str] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)  # from tools' own tables, which uv does not read
    places: list[str] = field(default_factory=list)  # where all that was found, for people
    left_out: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, project: Project, metadata: Metadata) -> Needs:
        """All that is named for tests. Failing that, what tox or Hatch installs for them, or what developers get."""
        needs = cls()
        needs._add_named(_FOR_TESTS, project, metadata)
        if not needs.places:
            needs._add_from_tox(project)
            needs._add_from_hatch(project, ["hatch-test", *_FOR_TESTS])
        if not needs.places:
            needs._add_named(_FOR_DEVELOPERS, project, metadata)
            needs._add_lines(project.table("tool", "uv").get("dev-dependencies"), "uv's dev-dependencies")
            needs._add_from_poetry(project, ["dev-dependencies"], "Poetry's dev-dependencies")
        if not needs.places:
            needs._add_from_hatch(project, ["default"])
        if keys := [key for key in ("setenv", "set_env", "commands") if key in _tox_settings(project)]:
            needs.left_out.append(f"tox's {' and '.join(keys)}. The check is bare pytest: give it any env and args")
        if not project.is_a_package:
            needs._add_own_requirements(project, metadata)
        return needs

    def options(self, project: Project) -> dict[str, list[str]]:
        """The options that install the project and all this."""
        extras = f"[{','.join(dict.fromkeys(self.extras))}]" if self.extras else ""
        given = {
            "with": [f".{extras}"] * project.is_a_package + list(dict.fromkeys(self.lines)),
            "group": self.groups,
            "with-requirements": self.files,
        }
        return {option: values for option, values in given.items() if values}

    def requirements(self, project: Project, metadata: Metadata) -> list[Requirement]:
        """Those that are plain to see, for what they say of the framework."""
        lines = [*self.lines, *(line for name in self.groups for line in project.group(name))]
        lines += [line.partition("#")[0] for name in self.files for line in project.text(name).splitlines()]
        of_extras = [requirement for name in self.extras for requirement in metadata.extras.get(name, ())]
        return [*of_extras, *filter(None, map(parsed, lines))]

    def _add_own_requirements(self, project: Project, metadata: Metadata) -> None:
        """For a project that is not installed itself."""
        if "dependencies" in project.table("project"):
            self.files.insert(0, "pyproject.toml")
        elif metadata.requirements:
            self.lines += map(str, metadata.requirements)
        elif (project.folder / "requirements.txt").is_file():
            self.files.insert(0, "requirements.txt")
        self.lines += [str(requirement) for name in self.extras for requirement in metadata.extras.get(name, ())]

    def _add_named(self, names: Sequence[str], project: Project, metadata: Metadata) -> None:
        for name in names:
            if name in project.table("dependency-groups"):
                self.groups.append(name)
                self.places.append(f"the group {name}")
            if any(canonicalize_name(extra) == name for extra in metadata.extras):
                self.extras.append(name)
                self.places.append(f"the extra {name}")
            self._add_from_poetry(project, ["group", name, "dependencies"], f"Poetry's group {name}")
            self._add_lines(project.table("tool", "pdm", "dev-dependencies").get(name), f"PDM's group {name}")
            for file in _requirement_files(name):
                if (project.folder / file).is_file():
                    self.files.append(file)
                    self.places.append(file)

    def _add_from_poetry(self, project: Project, keys: Sequence[str], place: str) -> None:
        found = poetry_requirements(project.table("tool", "poetry", *keys), project.folder)
        self._add_lines([str(requirement) for requirement, _ in found], place)

    def _add_from_hatch(self, project: Project, names: Iterable[str]) -> None:
        for name in names:
            table, place = project.table("tool", "hatch", "envs", name), f"Hatch's environment {name}"
            self._add_lines([*table.get("dependencies", ()), *table.get("extra-dependencies", ())], place)
            self._add_names(self.extras, table.get("features", ()), place)

    def _add_from_tox(self, project: Project) -> None:
        table = _tox_settings(project)
        lines = [re.sub(r"\{(toxinidir|tox_root)\}/|(^|\s)#.*", "", str(line)) for line in table.get("deps", ())]
        included = [line for line in lines if line.startswith("-r")]
        self._add_names(self.files, (line[2:].strip() for line in included), "tox's settings")
        self._add_lines([line for line in lines if line.strip() and line not in included], "tox's settings")
        for found, key in ((self.extras, "extras"), (self.groups, "dependency_groups")):
            plain = [line for line in table.get(key, ()) if not re.search(r"[:{]", str(line))]
            self._add_names(found, re.findall(r"[\w.-]+", " ".join(map(str, plain))), "tox's settings")

    def _add_names(self, found: list[str], names: Iterable[str], place: str) -> None:
        for name in names:
            found.append(name)
            if place not in self.places:
                self.places.append(place)

    def _add_lines(self, lines: object, place: str) -> None:
        for line in map(str, lines if isinstance(lines, list) else ()):
            if parsed(line):
                self._add_names(self.lines, [line.strip()], place)
            else:
                self.left_out.append(f"{line.strip()!r} of {place}, which is no plain requirement")


def _tox_settings(project: Project) -> Mapping[str, Any]:
    """What tox gives every environment that runs tests."""
    if project.ini("tox.ini").has_section("testenv"):
        return {key: value.strip().splitlines() for key, value in project.ini("tox.ini")["testenv"].items()}
    return project.toml("tox.toml").get("env_run_base") or project.table("tool", "tox", "env_run_base")


def _requirement_files(name: str) -> list[str]:
    """The usual names of a file that lists what is needed for tests, or for dev."""
    names = [f"requirements{joint}{name}" for joint in "-_."] + [f"{name}{joint}requirements" for joint in "-_/"]
    names += [f"requirements/{prefix}{name}" for prefix in ("", "_", "requirements-")]
    return [f"{name}.txt" for name in names]
