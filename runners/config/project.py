"""What a Python project says of itself in pyproject.toml, setup.cfg or setup.py. None of its code is run."""

from __future__ import annotations

import codecs
import configparser
import hashlib
import os
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from dlmatrix.matrix.errors import UsageError, did_you_mean
from dlmatrix.matrix.results.text import without_logins

SETTINGS_FILES = ("pyproject.toml", "setup.cfg", "setup.py")


# What pytest, coverage, uv and build back ends look for in the folders above a project.
_READ_FROM_ABOVE = (
    *("pyproject.toml", "uv.toml", "setup.cfg", "tox.ini", ".coveragerc", ".gitignore"),
    *("pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "conftest.py", "__init__.py"),
)
_SHARED_IN_A_CHECKOUT = ("README*", "LICEN[CS]E*", "VERSION*")


def settings_in(folder: Path) -> list[Path]:
    """The files at a project's root that say how its tests run. uv's own may hold a password, and is not among them."""
    return [folder / name for name in _READ_FROM_ABOVE if name != "uv.toml" and (folder / name).is_file()]


def settings_above(folder: Path) -> list[Path]:
    """The files above a folder that hold for it too, as in a monorepo."""
    in_checkout = any((parent / ".git").exists() for parent in folder.parents) and not (folder / ".git").exists()
    found = []
    for parent in folder.parents:
        names = _READ_FROM_ABOVE if in_checkout else [name for name in _READ_FROM_ABOVE if name != ".gitignore"]
        found += [parent / name for name in names]
        if in_checkout:
            found += [path for pattern in _SHARED_IN_A_CHECKOUT for path in sorted(parent.glob(pattern))]
        in_checkout = in_checkout and not (parent / ".git").exists()
    return [path for path in found if os.path.isfile(path)]  # noqa: PTH113  # pathlib's raises in a closed folder


def uv_settings_hash(folder: Path) -> str:
    """A hash of what a project, and the folders above it, tell uv."""
    tables: list[object] = []
    for project in map(Project, (folder, *folder.parents)):
        with suppress(UsageError):  # uv says so itself, if it is run
            tables += filter(None, [project.table("tool", "uv"), project.toml("uv.toml")])
    return hashlib.sha256(ascii(without_logins(repr(tables))).encode()).hexdigest()[:16]


def read_toml(path: Path) -> dict[str, Any]:
    """The file's tables, or none if there is no such file. Raises OSError or ValueError."""
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    if not path.is_file():
        return {}
    data = path.read_bytes()
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return tomllib.loads(data.decode("utf-16" if is_utf16 else "utf-8-sig"))


@dataclass(frozen=True)
class Project:
    """A folder that may hold a Python project."""

    folder: Path

    @cached_property
    def pyproject(self) -> dict[str, Any]:
        return self.toml("pyproject.toml")

    def toml(self, name: str) -> dict[str, Any]:
        path = self.folder / name
        try:
            return read_toml(path)
        except (OSError, ValueError) as error:
            raise UsageError(f"Cannot read {path}: {error}. It must be TOML, in UTF-8.") from None

    @cached_property
    def setup_cfg(self) -> configparser.RawConfigParser:
        return self.ini("setup.cfg")

    def ini(self, name: str) -> configparser.RawConfigParser:
        """One of the project's INI files, as far as it can be read."""
        parser = configparser.RawConfigParser(strict=False)
        with suppress(configparser.Error):
            parser.read_string(self.text(name))
        return parser

    def text(self, name: str) -> str:
        """One of the project's files, or nothing if there is none."""
        path = self.folder / name
        return path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""

    def table(self, *keys: str) -> Mapping[str, Any]:
        """A table of pyproject.toml, empty if there is none."""
        found: Any = self.pyproject
        for key in keys:
            found = found.get(key)
            if not isinstance(found, dict):
                return {}
        return dict(found)

    @property
    def is_installable(self) -> bool:
        """Whether it can be built. A pyproject.toml may hold no more than some tools' settings."""
        return (self.folder / "setup.py").is_file() or bool(self.table("project") or self.table("build-system"))

    @property
    def is_a_package(self) -> bool:
        """Whether it is meant to be installed. An application may have a [project] table only for its dependencies."""
        said = self.table("tool", "uv").get("package"), self.table("tool", "poetry").get("package-mode")
        return self.is_installable and False not in said

    @property
    def name(self) -> str:
        declared = self.table("project").get("name") or self.table("tool", "poetry").get("name")
        return str(declared or self._from_setuptools("metadata", "name"))

    @property
    def requires_python(self) -> str:
        if declared := self.table("project").get("requires-python"):
            return str(declared)
        if for_poetry := self.table("tool", "poetry", "dependencies").get("python"):
            from poetry.core.constraints.version import parse_constraint

            with suppress(ValueError):
                return str(parse_constraint(str(for_poetry)))
        return self._from_setuptools("options", "python_requires")

    def group(self, name: str) -> Sequence[str]:
        """The requirements of a dependency group, with those of the groups that it includes."""
        import dependency_groups

        groups, path = self.table("dependency-groups"), self.folder / "pyproject.toml"
        try:
            return dependency_groups.resolve(groups, name)
        except (LookupError, TypeError, ValueError) as error:
            hint = did_you_mean(name, groups) or f" [dependency-groups] has: {', '.join(groups) or 'none'}."
            raise UsageError(f"--group {name} cannot be read from {path}: {error}.{hint}") from None

    def _from_setuptools(self, section: str, key: str) -> str:
        literal = re.search(rf"\bsetup\((?s:.*?)\b{key} *= *['\"]([^'\"]+)['\"]", self.text("setup.py"))
        return self.setup_cfg.get(section, key, fallback=literal[1] if literal else "")
