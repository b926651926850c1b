"""Finding the metadata of the packages in one folder. probe.py needs this on Python 3.5."""

import base64
import collections
import csv
import hashlib
import os
import sys
from pathlib import Path
from typing import List

_OF_EGGS = ("*.egg-info/PKG-INFO", "EGG-INFO/PKG-INFO", "*.egg-info")


def import_folders() -> List[Path]:
    """The folders of sys.path, without those that this user may not read. Python passes over those too."""
    return [Path(entry) for entry in sys.path if os.access(str(Path(entry)) + "/.", os.R_OK)]


def folders_in(variable: str) -> List[Path]:
    """The folders that a variable such as PATH names, each once."""
    return [Path(entry) for entry in dict.fromkeys(os.environ.get(variable, "").split(os.pathsep)) if entry]


def text_of(path: Path) -> str:
    """Nothing, if it is no file that this user may read."""
    if not (os.access(str(path), os.R_OK) and path.is_file()):
        return ""
    return path.read_text(encoding="utf-8", errors="replace")


def metadata_files(folder: Path) -> List[Path]:
    """Each package's METADATA or PKG-INFO. Of two for one package, that of the files which are there comes first.

    A version that is copied over another, as in a multi-stage build, leaves the other's metadata behind.
    """
    of_wheels = sorted(folder.glob("*.dist-info/METADATA"))
    counts = collections.Counter(map(_name_of, of_wheels))
    of_wheels.sort(key=lambda path: _share_changed(path.with_name("RECORD")) if counts[_name_of(path)] > 1 else 0)
    of_eggs = [path for pattern in _OF_EGGS for path in sorted(folder.glob(pattern))]
    return [path for path in of_wheels + of_eggs if os.access(str(path), os.F_OK) and path.is_file()]


def _name_of(metadata: Path) -> str:
    return metadata.parent.name.partition("-")[0].lower().replace(".", "_")


def _share_changed(record: Path) -> float:
    """How much of what a RECORD lists is no longer as it was installed, from 0 to 1."""
    try:
        lines = record.read_text(encoding="utf-8", errors="replace").splitlines()
    except OSError:
        return 1
    # Commands lie outside the folder, and are seldom copied with it.
    rows = [row for row in csv.reader(lines) if len(row) == 3 and row[1] and not row[0].startswith("..")]
    changed = [name for name, digest, size in rows if not _is_intact(record.parents[1] / name, digest, size)]
    return len(changed) / len(rows) if rows else 1


def _is_intact(path: Path, digest: str, size: str) -> bool:
    try:
        if str(path.stat().st_size) != size:
            return False
        if path.suffix != ".py":
            return True  # libraries can be gigabytes to read
        return digest == record_hash(path.read_bytes())
    except (OSError, ValueError):
        return False


def record_hash(contents: bytes) -> str:
    """A file's hash, as a RECORD has it."""
    return "sha256=" + base64.urlsafe_b64encode(hashlib.sha256(contents).digest()).decode().rstrip("=")
