"""When a Python environment on this machine last changed. Its list of packages does not show an edit."""

from __future__ import annotations

import json
import math
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

_WHERE_IT_IMPORTS = "import json, sys; print(json.dumps([[sys.prefix, sys.base_prefix], sys.path[1:]]))"


def last_change(python: Path, is_ours: bool) -> float:
    """The time of the last change to any code that this interpreter imports. Infinite where that cannot be told.

    An environment of ours is built once, and only what PYTHONPATH adds to it can change.
    """
    try:
        said = subprocess.run([python, "-c", _WHERE_IT_IMPORTS], capture_output=True, check=True, timeout=60).stdout
        prefixes, entries = json.loads(said.splitlines()[-1])
        folders = [Path(entry) for entry in entries]
        if any(map(_has_editable_installs, folders)):
            return math.inf
        if is_ours:
            folders = [folder for folder in folders if not any(map(folder.is_relative_to, prefixes))]
        return max((changed for folder in folders for changed in _changes(folder)), default=0)
    except (OSError, ValueError, IndexError, subprocess.SubprocessError):
        return math.inf


def _has_editable_installs(folder: Path) -> bool:
    origins = [json.loads(path.read_bytes()) for path in folder.glob("*.dist-info/direct_url.json")]
    return any(origin.get("dir_info", {}).get("editable") for origin in origins)


def _changes(top: Path) -> Iterator[float]:
    """When each file and folder was last written. Python's own caches do not count."""
    if top.is_file():
        yield top.stat().st_mtime
    for name, subfolders, files in os.walk(top):
        folder = Path(name)
        yield from ((folder / file).lstat().st_mtime for file in files)
        # A file that was deleted shows only in its folder's time, which making a cache there changes too.
        changed = folder.stat().st_mtime
        if "__pycache__" not in subfolders or changed > (folder / "__pycache__").stat().st_mtime:
            yield changed
        subfolders[:] = [child for child in subfolders if child != "__pycache__" and not child.startswith(".")]
