"""Reading a requirements file, with all that it includes, so that nothing in it points to this machine."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path

from dlmatrix.matrix.errors import UsageError
from dlmatrix.runners.config import parsers

_INCLUDE = re.compile(r"(-r|--requirement|-c|--constraint)[ =]*(?!.*://)(.+)")
_LOCAL_PATH = re.compile(r"(?:(?:-e|--editable)[ =]*)?([./].*)")


@dataclass
class RequirementsFile:
    """The lines of a file for pip, and apart from them the wheels and folders that it names."""

    requirements: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    paths: list[Path] = field(default_factory=list)  # with their extras

    @classmethod
    def read(cls, path: Path, root: Path) -> RequirementsFile:
        """A path in it counts from `root`, where pip would be run."""
        found = cls()
        found._take(path, root, found.requirements, set())
        return found

    def _take(self, path: Path, root: Path, lines: list[str], seen: set[Path]) -> None:
        if path.resolve() in seen:
            return
        seen.add(path.resolve())
        text = path.read_text(encoding="utf-8-sig", errors="replace").replace("\\\n", " ")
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
