"""Tar files: how everything travels to and from a host."""

from __future__ import annotations

import io
import os
import shutil
import tarfile
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO

from dlmatrix.runners.support.files import StoredFile
from dlmatrix.runners.support.logfile import LogFile
from dlmatrix.runners.support.redaction import Redactor

# A smaller file is sent again for each check that brings it, so that no check sees what another wrote to it.
_LINKED_FROM_BYTES = 2**20
_MOST_RAW_BYTES = 2**28
_LOGS = (".log", ".error")


class Archive:
    """A tar being written. Its files are open to all, since the image's user is not ours."""

    def __init__(self, file: IO[bytes]) -> None:
        self._tar = tarfile.TarFile(fileobj=file, mode="w", format=tarfile.GNU_FORMAT)
        self._folders: set[PurePosixPath] = {PurePosixPath()}
        self._large: dict[tuple[str, int], str] = {}  # names, by digest and mode

    def __enter__(self) -> Archive:
        return self

    def __exit__(self, *_: object) -> None:
        self._tar.close()

    def add_folder(self, name: str | PurePosixPath) -> None:
        folder = PurePosixPath(name)
        if folder not in self._folders:
            self.add_folder(folder.parent)
            self._folders.add(folder)
            entry = _entry(str(folder), 0o777)
            entry.type = tarfile.DIRTYPE
            self._tar.addfile(entry)

    def add_bytes(self, name: str, data: bytes, mode: int = 0o755) -> None:
        self._tar.addfile(self._file_entry(name, len(data), mode), io.BytesIO(data))

    def add_stored(self, files: Mapping[str, StoredFile | None]) -> None:
        """Adds files by name. None stands for a folder, which may be empty."""
        for name, file in files.items():
            if file is None:
                self.add_folder(name)
            elif file.is_link:
                self._add_link(name, tarfile.SYMTYPE, os.fsdecode(b"".join(file.blocks())), _mode_of(file))
            elif file.size < _LINKED_FROM_BYTES:
                self.add_bytes(name, b"".join(file.blocks()), _mode_of(file))
            else:
                self._add_large(name, file)

    def _add_large(self, name: str, file: StoredFile) -> None:
        mode = _mode_of(file)
        if same := self._large.get((file.digest, mode)):
            self._add_link(name, tarfile.LNKTYPE, same, mode)
            return
        self._large[file.digest, mode] = name
        with tempfile.TemporaryFile() as data:
            data.writelines(file.blocks())
            data.seek(0)
            self._tar.addfile(self._file_entry(name, file.size, mode), data)

    def _add_link(self, name: str, kind: bytes, target: str, mode: int) -> None:
        link = self._file_entry(name, 0, mode)
        link.type, link.linkname = kind, target
        self._tar.addfile(link)

    def _file_entry(self, name: str, size: int, mode: int) -> tarfile.TarInfo:
        self.add_folder(PurePosixPath(name).parent)
        entry = _entry(name, mode)
        entry.size = size
        return entry


def _mode_of(file: StoredFile) -> int:
    """Anyone may write, as a build may rewrite one of the project's files."""
    return 0o777 if file.is_executable else 0o666


def _entry(name: str, mode: int) -> tarfile.TarInfo:
    entry = tarfile.TarInfo(name)
    # A day back, so that a host whose clock is behind does not warn; not 1970, which zip files cannot hold.
    entry.mode, entry.mtime = mode, int(time.time()) - 86400
    return entry


@dataclass
class Unpacked:
    """What `unpack` has to tell beside the files that it wrote."""

    raw: dict[str, bytes] = field(default_factory=dict)  # the files that were asked for, with their secrets
    warnings: list[str] = field(default_factory=list)


def unpack(
    file: IO[bytes], folder: Path, redactor: Redactor, wanted_raw: Callable[[str], object] = lambda name: False
) -> Unpacked:
    """Writes a check's output below `folder`, without secrets. Each file arrives whole, or is named in a warning.

    Links become copies, and nothing lands outside `folder`: a check's output is not to be trusted.
    """
    unpacked = Unpacked()
    seen = set()
    try:
        with tarfile.open(fileobj=file) as tar:
            for entry in tar:
                name = PurePosixPath(entry.name)
                if entry.isdir() or name in seen:
                    continue
                seen.add(name)
                if problem := _unpack_file(tar, entry, folder, redactor):
                    unpacked.warnings.append(f"The output file {name} was left out: {problem}.")
                elif wanted_raw(str(name)) and (data := tar.extractfile(entry)):
                    unpacked.raw[str(name)] = data.read(_MOST_RAW_BYTES)
    except (tarfile.TarError, EOFError) as error:
        unpacked.warnings.append(f"The output files arrived cut short ({error}), so some may be missing.")
    return unpacked


def _unpack_file(tar: tarfile.TarFile, entry: tarfile.TarInfo, folder: Path, redactor: Redactor) -> str | None:
    """Writes one file, or says why it did not."""
    name = PurePosixPath(redactor.redact(entry.name))
    if name.is_absolute() or ".." in name.parts:
        return "it lies outside the output folder"
    try:
        data = tar.extractfile(entry)
    except (KeyError, RecursionError):
        return "it links to something outside the output folder"
    if data is None:
        return "it is not a plain file"
    try:
        # A URL in a check's data is the check's own business. One in what it has printed is not.
        with LogFile(folder / name, redactor, any_url=name.suffix in _LOGS or name.name.startswith("cases-")) as copy:
            shutil.copyfileobj(data, copy)
    except tarfile.TarError:
        (folder / name).unlink()
        return "it did not arrive whole"
    except OSError as error:
        return f"it cannot be written here ({error.strerror})"
    return None
