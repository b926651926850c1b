"""Reading a folder of results, which may hold many runs and CI shards, and anything else besides."""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.results.merged import MergedCheck, ResultFile
from dlmatrix.matrix.results.result import CellResult, ImageContents, Tested
from dlmatrix.matrix.results.result_set import Unreadable
from dlmatrix.matrix.results.serialize import OPENING, UnreadableResult, loads
from dlmatrix.runners.store.writer import RESULT_FILE

_MOST_FOREIGN_BYTES = 64 * 2**20


@dataclass(frozen=True)
class ResultFolder:
    """Every result below one folder, and the files there that could not be read."""

    files: list[ResultFile]
    unreadable: list[Unreadable]
    shown_from: Path  # the folder that the paths in both count from

    @classmethod
    def read(cls, folder: Path, shown_from: Path) -> ResultFolder:
        """Reads them all. Raises UsageError unless it finds at least one result."""
        results = cls([], [], shown_from)
        if folder.is_dir():
            shared = _SharedPackages()
            for parent in _result_folders(folder, results._note_closed):
                results._add(parent, shared)
        if not results.files:
            raise UsageError(results._why_empty(folder))
        results._drop_copies()
        return results

    def log_tail(self, check: MergedCheck, size: int) -> str:
        """The last bytes of a check's log, or nothing if it cannot be read."""
        if not (check.file and check.check.log):
            return ""
        try:
            return _tail_within(os.path.join(self.shown_from, check.file.folder), check.check.log, size)
        except (OSError, ValueError):
            return ""

    def _add(self, folder: str, shared: _SharedPackages) -> None:
        path = os.path.join(folder, RESULT_FILE)
        try:
            status = os.stat(path)
            if not stat.S_ISREG(status.st_mode):
                raise UnreadableResult("it is not a plain file")
            with open(path, "rb", buffering=0) as file:
                if (
                    status.st_size > _MOST_FOREIGN_BYTES
                    and os.pread(file.fileno(), len(OPENING), 0) != OPENING.encode()
                ):
                    raise UnreadableResult("it is over 64 MiB, and dlmatrix did not write it")
                result = loads(file.read())
            self.files.append(ResultFile(shared.into(result), self._shown(folder)))
        except UnreadableResult as why:
            self.unreadable.append(Unreadable(self._shown(path), str(why)))
        except OSError as error:
            self._note_closed(error)

    def _note_closed(self, error: OSError) -> None:
        self.unreadable.append(Unreadable(self._shown(str(error.filename)), f"it cannot be opened: {error.strerror}"))

    def _drop_copies(self) -> None:
        """Counts once a shard that was downloaded twice, since it took its time and cost its money once."""
        seen: dict[object, list[ResultFile]] = {}
        for file in self.files:
            alike = seen.setdefault((file.result.run_id, file.result.cell, file.last_active), [])
            if all(file.result != other.result for other in alike):
                alike.append(file)
        self.files[:] = [file for alike in seen.values() for file in alike]

    def _shown(self, path: str) -> str:
        return path.removeprefix(f"{self.shown_from}{os.sep}")

    def _why_empty(self, folder: Path) -> str:
        if self.unreadable:
            files = "".join(f"\n  {path}: {why}" for path, why in self.unreadable)
            return f"No result in {folder} can be read. Run the cells again, or name another folder.{files}"
        if folder.is_file():
            return f"{folder} is a file. Name the folder that holds the results."
        remedy = "Run a cell first, or name the folder that its --results named."
        if folder.exists():
            return f"There is no {RESULT_FILE} below {folder}. {remedy}"
        return f"There is no folder {folder}. {remedy}"


class _SharedPackages:
    """Keeps one copy of each list of packages. They are most of a result, and change little from night to night."""

    def __init__(self) -> None:
        self._packages: dict[tuple[str, str], dict[str, str]] = {}
        self._tested: dict[Tested, Tested] = {}
        self._contents: dict[str | None, ImageContents] = {}  # by digest

    def into(self, result: CellResult) -> CellResult:
        key = sys.intern("\0".join(result.packages)), "\0".join(result.packages.values())
        if key not in self._packages:
            self._packages[key] = {sys.intern(name): sys.intern(version) for name, version in result.packages.items()}
        tested = self._tested.get(result.tested)
        if tested is None:
            tested = replace(result.tested, wheels=tuple(map(sys.intern, result.tested.wheels)))
            self._tested[tested] = tested
        contents = result.contents
        if contents and self._contents.setdefault(tested.digest, contents) == contents:
            contents = self._contents[tested.digest]
        return replace(result, packages=self._packages[key], tested=tested, contents=contents)


def _result_folders(top: Path, on_error: Callable[[OSError], None]) -> Iterator[str]:
    """Finds the folders that hold a result. It follows links, but enters no folder twice."""
    visited = set()
    for folder, folders, files in os.walk(top, onerror=on_error, followlinks=True):
        status = os.stat(folder)
        if (status.st_dev, status.st_ino) in visited:
            folders.clear()
            continue
        visited.add((status.st_dev, status.st_ino))
        folders.sort()
        if RESULT_FILE in files:
            # What a check wrote is its own, even a file that it named result.json.
            folders[:] = [name for name in folders if name != "checks"]
            yield folder


def _tail_within(folder: str, relative: str, size: int) -> str:
    """Reads the end of a file within the folder. Results come from other machines, so it follows no link or `..`."""
    path = folder
    for part in relative.split("/"):
        path = f"{path}/{part}"
        status = os.lstat(path)
        if part == ".." or not (stat.S_ISDIR(status.st_mode) or stat.S_ISREG(status.st_mode)):
            return ""
    with open(path, "rb", buffering=0) as log:
        log.seek(max(0, status.st_size - size))
        text = log.read(size).decode(errors="replace")
    if status.st_size > size:
        return "…" + text
    return text
