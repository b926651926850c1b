"""Finding in a traceback the last line of the user's own code, and naming it by its path in the project."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePosixPath

from dlmatrix.matrix.results.result import CheckResult, OwnLine
from dlmatrix.matrix.results.text import shortened
from dlmatrix.runners.packages.mirror import MIRROR
from dlmatrix.runners.support.files import StoredFile

_PYTHONS_FRAME = r'File "(?P<quoted>[^"\n]+\.py)", line (?P<line>\d+)'
_PYTESTS_FRAME = r"^(?P<bare>[^\s>E][^\n:]*\.py):(?P<number>\d+): ?(?:in \S+|\w*)$"
_FRAME = re.compile(f"{_PYTHONS_FRAME}|{_PYTESTS_FRAME}", re.MULTILINE)
_TRACEBACK = "Traceback (most recent call last):"
_BUILT_FROM_THE_PROJECT = re.compile(r"(?:^|/)own/lib\w*/python[^/]*/site-packages/(.+)")
_LONGEST_SOURCE = 200


@dataclass(frozen=True)
class OwnCode:
    """The user's files that a check may have run. Each mapping goes by names in the workspace."""

    root: Path  # the project's folder
    copy_of: Path  # the folder that the check's files were taken from
    folder: str  # where they are in the workspace
    files: Mapping[str, StoredFile | None]
    installed: Sequence[Mapping[str, StoredFile]]  # the sources of each --with

    def located(self, check: CheckResult, log: str) -> CheckResult:
        """A failed result, with the user's own line on its failure and on each failed case."""
        cases = tuple(replace(case, own_line=self._last_line(case.traceback or "")) for case in check.cases)
        failure = check.failure
        # A traceback that the program printed and survived is not where it failed.
        if failure and failure.error and _TRACEBACK in log:
            tracebacks = [part for part in log.split(_TRACEBACK)[1:] if failure.error.split()[0] in part]
            failure = replace(failure, own_line=next(filter(None, map(self._last_line, reversed(tracebacks))), None))
        return replace(check, cases=cases, failure=failure)

    def _last_line(self, traceback: str) -> OwnLine | None:
        for frame in reversed(list(_FRAME.finditer(traceback))):
            number = int(frame["line"] or frame["number"])
            for path, file in self._candidates(frame["quoted"] or frame["bare"]):
                lines = b"".join(file.blocks()).decode(errors="replace").split("\n")
                if 0 < number <= len(lines):
                    source = shortened(lines[number - 1].strip(), _LONGEST_SOURCE)
                    return OwnLine(os.path.relpath(path, self.root), number, source)
        return None

    def _candidates(self, printed: str) -> Iterator[tuple[Path, StoredFile]]:
        """The file that a frame's path stands for, if it is the user's."""
        if built := _BUILT_FROM_THE_PROJECT.search(printed):
            sources = [name for name in self._sources if name.endswith(f"/{built[1]}")]
            # The shortest is the package itself, and not a copy among the tests or the examples.
            for name in sorted(sources, key=len):
                yield Path(name.removeprefix(MIRROR)), self._sources[name]
            return
        if f"{self.folder}/" in printed:
            path = self.copy_of / printed.partition(f"{self.folder}/")[2]
        else:
            path = Path(os.path.normpath(self.root / printed))  # pytest's paths count from the project's folder
        if path.is_relative_to(self.copy_of):
            file = self.files.get(str(PurePosixPath(self.folder, path.relative_to(self.copy_of))))
            if file:
                yield path, file

    @cached_property
    def _sources(self) -> dict[str, StoredFile]:
        return {name: file for files in self.installed for name, file in files.items() if file}
