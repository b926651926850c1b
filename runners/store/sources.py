"""The project's files that a run has read, stored beside its result, and how the checkout differs from them."""

from __future__ import annotations

import hashlib
import json
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

import cattrs

from dlmatrix.container_tests.harness.distributions import file_hash
from dlmatrix.container_tests.harness.lock import read_lock
from dlmatrix.matrix.results.merged import ResultFile
from dlmatrix.runners.config.project import Project, settings_above
from dlmatrix.runners.support.files import StoredFile
from dlmatrix.runners.support.git import tracked_files

SOURCES_FILE = "sources.json"
LOCK_FILE = "pylock.toml"
# Its name in sources.json. A locked cell's lock file may lie above the project, or be ignored by git.
PROJECTS_LOCK = "the project's lock file"
_DIGITS = 16


@dataclass(frozen=True)
class Sources:
    """The files of one check, or of one --with. Paths count from the project's folder."""

    named: tuple[str, ...] = ()  # the files and folders that were asked for
    files: dict[str, str] = field(default_factory=dict)  # the state of each
    has_settings_above: bool = False  # of the first that is named, as in a monorepo
    tracked: tuple[str, ...] = ()  # those that a build takes only while git tracks them

    @classmethod
    def of(
        cls, named: Iterable[Path], files: Mapping[Path, StoredFile], root: Path, has_settings_above: bool
    ) -> Sources:
        states = {}
        for path, file in files.items():
            states[os.path.relpath(path, root)] = _state(file.digest, file.is_executable, file.is_link)
        return cls(tuple(os.path.relpath(path, root) for path in dict.fromkeys(named)), states, has_settings_above)


def sources_text(sources: Mapping[str, Sources]) -> str:
    return json.dumps({name: vars(one) for name, one in sources.items()}, indent=0)


class Checkout:
    """The project's files as they are now. What the noxfile says is judged apart, so its text does not count."""

    def __init__(self, root: Path, shown_from: Path, noxfile: str) -> None:
        """Results' folders count from `shown_from`."""
        self._root = root
        self._noxfile = noxfile
        self._shown_from = shown_from
        self._stored = cache(_read)
        self._state_now = cache(partial(_state_now, root))
        self._tracked = cache(tracked_files)

    def has(self, file: ResultFile, label: str) -> bool:
        named = self._sources(file).get(label, Sources()).named
        return bool(named) and ((self._root / named[0]).is_file() or Project(self._root / named[0]).is_installable)

    def change(self, file: ResultFile, name: str) -> str | None:
        if not (sources := self._sources(file).get(name)):
            return f"its result has no {SOURCES_FILE} beside it to show which files it ran"
        return next(self._changes(sources), None)

    def rebuilt(self, file: ResultFile, check: str | None) -> str | None:
        if not check and (change := next(self._changes(self._sources(file).get(PROJECTS_LOCK, Sources())), None)):
            return change
        try:
            lock = read_lock(self._shown_from / file.folder / (f"checks/{check}" if check else "") / LOCK_FILE)
        except (OSError, ValueError):
            return None
        # What --with has brought is judged by its own sources, wherever those are now.
        brought = [self._sources(file).get(label, Sources()).files for label in file.result.tested.added]
        for package in lock.values():
            if not (package.local_path and package.hashes):
                continue
            name = os.path.relpath(package.local_path, self._root)
            now = None if any(name in files for files in brought) else self._state_now(name, False)
            if now and now[:_DIGITS] not in [known[:_DIGITS] for known in package.hashes]:
                return f"{name} has changed since it ran"
        return None

    def _changes(self, sources: Sources) -> Iterator[str]:
        for name, state in sources.files.items():
            now = self._state_now(name, state.endswith("l"))
            if now != state and name != self._noxfile:
                yield f"{name} has {'changed' if now else 'gone'} since it ran"
        # A report or a download that has turned up since is no part of the project until git has it.
        tracked = [path for named in sources.named for path in self._tracked(self._root / named)]
        if tracked:  # or this is a copy with no git
            still_tracked = {os.path.relpath(path, self._root) for path in tracked}
            yield from (f"git no longer tracks {name}" for name in sources.tracked if name not in still_tracked)
        if sources.has_settings_above:
            above = settings_above((self._root / sources.named[0]).resolve())
            tracked += [path for path in above if path in self._tracked(path.parent)]
        for name in (os.path.relpath(path, self._root) for path in tracked):
            if name not in sources.files and name != self._noxfile:
                yield f"{name} has been added since it ran"

    def _sources(self, file: ResultFile) -> dict[str, Sources]:
        return self._stored(self._shown_from / file.folder / SOURCES_FILE)


def _read(path: Path) -> dict[str, Sources]:
    try:
        return cattrs.structure(json.loads(path.read_bytes()), dict[str, Sources])
    except (OSError, ValueError, TypeError, AttributeError, cattrs.BaseValidationError):
        return {}


def _state(digest: str, is_executable: bool, is_link: bool) -> str:
    return digest[:_DIGITS] + "x" * is_executable + "l" * is_link


def _state_now(root: Path, name: str, was_a_link: bool) -> str | None:
    path = root / name
    try:
        if was_a_link and path.is_symlink():
            return _state(hashlib.sha256(os.fsencode(path.readlink())).hexdigest(), False, True)
        if not path.is_file():
            return None
        return _state(file_hash(path), bool(path.stat().st_mode & stat.S_IXUSR), False)
    except (OSError, ValueError):
        return None
