"""Telling when a Python environment on this machine has changed. Its list of packages does not show an edit."""

from __future__ import annotations

import hashlib
import json
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

_WHERE_IT_IMPORTS = "import json, sys; print(json.dumps([[sys.prefix, sys.base_prefix], sys.path[1:]]))"


def state_of_imports(python: Path, is_ours: bool) -> str | None:
    """A hash that any change to the code that this interpreter imports would alter. None where that cannot be had.

    An environment of ours is sealed, and only what PYTHONPATH adds to it can change.
    """
    if is_ours and not os.environ.get("PYTHONPATH"):
        return ""
    try:
        said = subprocess.run([python, "-c", _WHERE_IT_IMPORTS], capture_output=True, check=True, timeout=60).stdout
        prefixes, entries = json.loads(said.splitlines()[-1])
        folders = [Path(entry) for entry in entries]
        if any(map(_has_editable_installs, folders)):
            return None
        if is_ours:
            folders = [folder for folder in folders if not any(map(folder.is_relative_to, prefixes))]
        entered: set[str] = set()
        lines = sorted(line for folder in folders for line in _states(os.fspath(folder), entered, is_top=True))
        return hashlib.sha256(os.fsencode("\0".join(lines))).hexdigest()
    except (OSError, ValueError, IndexError, subprocess.SubprocessError):
        return None


def _has_editable_installs(folder: Path) -> bool:
    origins = [json.loads(path.read_bytes()) for path in folder.glob("*.dist-info/direct_url.json")]
    return any(origin.get("dir_info", {}).get("editable") for origin in origins)


def _states(path: str, entered: set[str], is_top: bool = False) -> Iterator[str]:
    """A line for each file, behind links too, with the time of its last change. No program can set that back."""
    if os.path.isfile(path):
        status = os.stat(path)
        yield f"{path} {status.st_ino} {status.st_size} {status.st_ctime_ns}"
    elif os.path.isdir(path) and os.path.realpath(path) not in entered:
        entered.add(os.path.realpath(path))
        for name in sorted(os.listdir(path)):
            # Nothing is imported from .git, and Python holds its own caches against their sources.
            if name != "__pycache__" and not (is_top and name.startswith(".")):
                yield from _states(os.path.join(path, name), entered)
