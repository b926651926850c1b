"""Groups and requirement files as plain lines, for a search and for floors, which go by each requirement."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from dlmatrix.matrix.errors import UsageError
from dlmatrix.runners.config import parsers
from dlmatrix.runners.config.project import Project
from dlmatrix.runners.packages.with_packages import WithPackage, with_package
from dlmatrix.runners.support.files import FileStore

_INCLUDE = re.compile(r"(-r|--requirement|-c|--constraint)[ =]*(?!.*://)(.+)")
_LOCAL_PATH = re.compile(r"(?:(?:-e|--editable)[ =]*)?([./].*)")


def as_lines(with_packages: Sequence[WithPackage], root: Path, results: Path, store: FileStore) -> list[WithPackage]:
    """The same packages, with no group and no requirements file among them."""
    found = []
    for given in with_packages:
        if given.group:
            found.append(replace(given, group="", requirements=Project(root).group(given.group)))
        elif given.requirements_file:
            file = RequirementsFile.read(given.requirements_file, root)
            found += [with_package(path, root, results, store) for path in file.paths]
            lines = replace(given, requirements=file.requirements, constraints=file.constraints)
            found.append(replace(lines, requirements_file=None, texts=()))
        else:
            found.append(given)
    return found


@dataclass
class RequirementsFile:
    """The lines of a file for pip, and apart from them the wheels and folders that it names."""

    requirements: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    paths: list[Path] = field(default_factory=list)  # with their extras

    @classmethod
    def read(cls, path: Path, root: Path) -> RequirementsFile:
        """A path in it counts from `root`, where pip would be run."""
        if path.name == "pyproject.toml":
            return cls(list(Project(path.parent).table("project").get("dependencies", ())))
        found = cls()
        found._take(path, root, found.requirements, set())
        return found

    def _take(self, path: Path, root: Path, lines: list[str], seen: set[Path]) -> None:
        if path.resolve() in seen:
            return
        seen.add(path.resolve())
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data), errors="replace").replace("\\\n", " ")
        for whole_line in text.splitlines():
            line = re.sub(r"(^|\s)#.*", "", whole_line).strip()
            if include := _INCLUDE.fullmatch(line):
                is_constraint = include[1] in ("-c", "--constraint")
                self._take(path.parent / include[2], root, self.constraints if is_constraint else lines, seen)
            elif local := _LOCAL_PATH.fullmatch(line):
                try:
                    self.paths.append(Path(str(parsers.requirement.parse(local[1], root))))
                except ValueError as error:
                    raise UsageError(f"{path} names {local[1]}. {error}") from None
            elif line:
                lines.append(line)
