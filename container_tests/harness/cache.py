"""dlmatrix's cache on one machine. An entry is found by a hash of its contents, and is used only while unchanged.

Permissions cannot keep root from writing, so each entry has a seal instead: a hash of when each of its files last
changed, which no program can set back. An entry that no longer matches its seal is never used again.
"""

import fcntl
import hashlib
import json
import os
import platform
import shutil
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Callable, Iterator, List, NamedTuple, Optional, Set, Tuple

from .bytecode import drop_where_compiling_warns

KINDS = ("environments", "layers", "downloads", "searches")
_SEAL = "seal.json"
_HOUR, _DAY = 3600, 86400
# A run that was killed leaves its marks. One on another machine, which shares this home, cannot be looked for.
_LONGEST_RUN_SECONDS, _LONGEST_RUN_ELSEWHERE_SECONDS = 8 * _DAY, _DAY


class Entry(NamedTuple):
    """One folder of the cache."""

    path: Path
    size: int  # in bytes
    last_used: float
    contents: str  # for people


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


class Cache:
    """The entries that a run takes are safe from pruning for as long as its `workspace`, a folder, exists."""

    def __init__(self, folder: Path, workspace: str = "") -> None:
        self._folder = folder
        self._workspace = workspace
        self._taken: Set[Path] = set()
        self._has_grown = False

    def entry(self, kind: str, key: str, contents: str, fill: Callable[[Path], object]) -> Path:
        """The entry for this key. If there is none that is unchanged, `fill` makes one in an empty folder."""
        with self._locked("fill-" + key[:2]):
            for seal in self._made(kind).glob("{}-*/{}".format(key, _SEAL)):
                self.take(seal.parent)
                caches: List[str] = []
                if _read_seal(seal.parent)[0] == _state_of(seal.parent, caches.append)[0]:
                    drop_where_compiling_warns(seal.parent, caches)
                    return seal.parent
                with suppress(OSError):
                    seal.unlink()
            entry = self._folder / kind / "{}-{}".format(key, os.urandom(3).hex())
            self.take(entry)
            entry.mkdir()
            try:
                fill(entry)
            except BaseException:
                shutil.rmtree(str(entry), ignore_errors=True)
                raise
            (entry / _SEAL).write_text(json.dumps([*_state_of(entry), contents]))
            self._has_grown = True
            return entry

    def open_folder(self, kind: str, key: str) -> Path:
        """An entry with no seal, for files that change."""
        folder = self._made(kind) / key
        self.take(folder)
        folder.mkdir(exist_ok=True)
        return folder

    def take(self, entry: Path) -> None:
        """Marks an entry as used now, and as in use by this run."""
        self._taken.add(entry)
        with self._locked("marks"):
            with suppress(OSError):
                os.utime(str(entry))
            if self._workspace:
                name = "@".join([entry.name, digest(platform.node()), digest(self._workspace)])
                with suppress(FileExistsError):
                    (self._made("in-use") / name).symlink_to(self._workspace)

    def entries(self) -> List[Entry]:
        """All of them, those that were used longest ago first."""
        found = []
        for kind in KINDS:
            for path in self._folder.glob(kind + "/*"):
                _, size, contents = _read_seal(path)
                with suppress(OSError):  # another command has just removed it
                    found.append(Entry(path, size or size_of(path), path.stat().st_mtime, contents))
        return sorted(found, key=lambda entry: entry.last_used)

    def keep_under(self, most_bytes: int) -> None:
        """Prunes if there is a new entry or a new bound, and else once an hour, as measuring takes a moment."""
        note = self._made("locks") / "pruned"
        state = "{} {}".format(most_bytes, time.time() // _HOUR)
        if self._has_grown or not note.exists() or note.read_text() != state:
            note.write_text(state)
            self.prune(most_bytes)

    def prune(self, most_bytes: int) -> List[Entry]:
        """Removes entries that no run is using, until the rest fit. Gives those that it removed."""
        entries, removed = self.entries(), []
        excess = sum(entry.size for entry in entries) - most_bytes
        for entry in entries:
            if excess <= 0 < most_bytes:
                break
            with self._locked("marks"), suppress(FileNotFoundError):
                if not self.is_in_use(entry.path):
                    entry.path.rename(self._made("removed") / os.urandom(8).hex())
                    removed.append(entry)
                    excess -= entry.size
        shutil.rmtree(str(self._folder / "removed"), ignore_errors=True)
        with self._locked("marks"):
            for mark in self._made("in-use").iterdir():
                if not _is_live(mark):
                    mark.unlink()
        return removed

    def is_in_use(self, entry: Path) -> bool:
        return entry in self._taken or any(map(_is_live, self._folder.glob("in-use/{}@*".format(entry.name))))

    def _made(self, name: str) -> Path:
        folder = self._folder / name
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder

    @contextmanager
    def _locked(self, name: str) -> Iterator[None]:
        with (self._made("locks") / name).open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield


def _is_live(mark: Path) -> bool:
    try:
        age = time.time() - mark.lstat().st_mtime
    except FileNotFoundError:
        return False
    if mark.exists():
        return age < _LONGEST_RUN_SECONDS
    return mark.name.split("@")[-2] != digest(platform.node()) and age < _LONGEST_RUN_ELSEWHERE_SECONDS


def _read_seal(entry: Path) -> Tuple[Optional[str], int, str]:
    try:
        state, size, contents = json.loads((entry / _SEAL).read_text())
    except (OSError, ValueError):
        return None, 0, ""
    return state, size, contents


def _state_of(entry: Path, on_bytecode: Callable[[str], object] = str) -> Tuple[str, int]:
    """A hash of what is in an entry and of when each file last changed, and the entry's size.

    Python's bytecode does not count. Python writes it on an import, and holds it against its source itself.
    """
    lines, folders = [], [str(entry)]
    sizes = {}  # by inode, since uv keeps each of its files under several names
    seal = str(entry / _SEAL)
    while folders:
        with suppress(OSError):  # what cannot be read is missing from the hash
            for found in os.scandir(folders.pop()):
                if found.path == seal:
                    continue
                if found.name == "__pycache__":
                    on_bytecode(found.path)
                elif found.is_dir(follow_symlinks=False):
                    folders.append(found.path)
                    lines.append(found.path)
                else:
                    status = found.stat(follow_symlinks=False)
                    lines.append("{} {} {}".format(found.path, status.st_size, status.st_ctime_ns))
                    sizes[status.st_ino] = status.st_size
    return hashlib.sha256(os.fsencode("\0".join(sorted(lines)))).hexdigest(), sum(sizes.values())


def size_of(path: Path) -> int:
    return _state_of(path)[1] if path.is_dir() else path.lstat().st_size
