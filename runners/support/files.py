"""Files on this machine: listing them, replacing them whole, and keeping copies that later edits cannot reach."""

from __future__ import annotations

import hashlib
import io
import os
import shutil
import stat
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from dlmatrix.matrix.errors import UsageError

_MOST_BYTES = 2 * 2**30
_BLOCK_BYTES = 2**20
NEVER_SENT = {"__pycache__", ".git", ".hg", ".nox", ".tox", ".mypy_cache", ".pytest_cache", ".ruff_cache"}


def write_atomically(path: Path, text: str) -> None:
    """Replaces a file, so that a reader finds the old text or the new and never a part."""
    draft = path.with_name(f".dlmatrix-{os.getpid()}-{threading.get_ident()}")
    try:
        draft.write_text(text, encoding="utf-8")
        with suppress(FileNotFoundError):
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def files_under(path: Path, _above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """The files at or below a path, in a fixed order, without caches, version control or virtual environments."""
    if path.is_file():
        yield path
    elif path.is_dir() and path.resolve() not in _above:
        for child in sorted(path.iterdir()):
            if child.name not in NEVER_SENT and not (child / "pyvenv.cfg").exists():
                yield from files_under(child, _above | {path.resolve()})


class StoredFile(NamedTuple):
    """A file's contents as they were when a `FileStore` read them."""

    digest: str
    size: int
    store: IO[bytes]
    offset: int
    is_executable: bool = False
    is_link: bool = False  # its contents are then the path that it leads to

    def blocks(self) -> Iterator[bytes]:
        for start in range(0, self.size, _BLOCK_BYTES):
            yield os.pread(self.store.fileno(), min(_BLOCK_BYTES, self.size - start), self.offset + start)


class FileStore:
    """Copies of files, each read once. They lie in one file that has no name, so that even a kill leaves nothing."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  # closed with the store
        self._by_path: dict[Path, StoredFile] = {}

    def __enter__(self) -> FileStore:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def add(self, path: Path) -> StoredFile:
        if path not in self._by_path:
            if self._file.tell() + path.stat().st_size > _MOST_BYTES:
                raise UsageError(
                    f"With {path}, the files to send come to over 2 GiB. Put large data in the image, or in S3."
                )
            with path.open("rb") as source:
                is_executable = bool(os.fstat(source.fileno()).st_mode & stat.S_IXUSR)
                self._by_path[path] = self._copy(source)._replace(is_executable=is_executable)
        return self._by_path[path]

    def add_all(self, files: Mapping[Path, str]) -> dict[Path, StoredFile]:
        """Adds files as `project_files` gives them: each with where it leads, if it is to stay a link."""
        stored = {}
        for path, link in files.items():
            stored[path] = self.add_bytes(os.fsencode(link))._replace(is_link=True) if link else self.add(path)
        return stored

    def add_bytes(self, data: bytes) -> StoredFile:
        return self._copy(io.BytesIO(data))

    def _copy(self, source: IO[bytes]) -> StoredFile:
        offset = self._file.tell()
        digest = hashlib.sha256()
        while block := source.read(_BLOCK_BYTES):
            digest.update(block)
            self._file.write(block)
        self._file.flush()
        return StoredFile(digest.hexdigest(), self._file.tell() - offset, self._file, offset)


def digest_of(files: Mapping[str, StoredFile]) -> str:
    """A short hash of these files' names, contents and kinds."""
    listing = ""
    for name, file in sorted(files.items()):
        listing += f"{name}\0{file.digest}{'x' * file.is_executable}{'l' * file.is_link}\0"
    return hashlib.sha256(os.fsencode(listing)).hexdigest()[:16]


def write_out(files: Mapping[str, StoredFile], folder: Path) -> None:
    """Makes the files again, below a folder."""
    for name, stored in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if stored.is_link:
            path.symlink_to(os.fsdecode(b"".join(stored.blocks())))
            continue
        with path.open("wb") as file:
            file.writelines(stored.blocks())
        path.chmod(0o755 if stored.is_executable else 0o644)
