"""A lock file as one end of a search: uv.lock and its like, pylock.toml, or a list of pins."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from dlmatrix.matrix.errors import UsageError
from dlmatrix.runners.config.project import Project
from dlmatrix.runners.packages.requirement_lines import RequirementsFile
from dlmatrix.runners.packages.requirements import indexed_name_in
from dlmatrix.runners.packages.resolution import locked_in

_TABLES = re.compile(r"^\[\[packages?\]\]", re.MULTILINE)
# In the heading that pip-compile writes, or in the command that uv records there.
_MADE_FOR = re.compile(
    r"^#.*(?:with [Pp]ython |(?:--python-version|--python| -p)[ =](?:python)?)(3\.\d+)", re.MULTILINE
)


class LockFile(NamedTuple):
    """What a lock file has."""

    requirements: Sequence[str]  # to install, whether or not the project needs them
    constraints: Sequence[str]  # of a lock that also covers every extra, group and platform
    python: str | None  # the minor version that it was made for, if it tells
    pythons: str  # the range that it allows

    @classmethod
    def read(cls, path: Path, root: Path) -> LockFile:
        try:
            text = Project(path.parent).text(path.name)
            lines = locked_in(path) if _TABLES.search(text) else RequirementsFile.read(path, root).requirements
        except OSError as error:
            raise UsageError(f"Cannot read {error.filename}: {error.strerror}.") from None
        if not any(indexed_name_in(line) and "==" in line for line in lines):
            raise UsageError(f"{path} pins no package. Give a uv.lock, a pylock.toml, or lines like numpy==2.0.0.")
        lines = [line.partition(" --hash")[0] for line in lines]
        made_for = _MADE_FOR.search(text)
        pythons = str(Project(path.parent).toml(path.name).get("requires-python", "")) if _TABLES.search(text) else ""
        if "[[package]]" in text:
            return cls((), lines, made_for and made_for[1], pythons)
        return cls(lines, (), made_for and made_for[1], pythons)

    @property
    def names(self) -> set[str]:
        return set(filter(None, map(indexed_name_in, [*self.requirements, *self.constraints])))
