"""When a Python environment on this machine last changed. Its list of packages does not show an edit."""

from __future__ import annotations

import hashlib
import json
import math
import os
import subprocess
from collections.abc import Iterator
from functools import cache
from pathlib import Path

_WHERE_IT_IMPORTS = "import json, sys; print(json.dumps([[sys.prefix, sys.base_prefix], sys.path[1:]]))"
_WHAT_IT_HOLDS = """
import os, sys
names = [name for folder in sys.path[1:] if os.path.isdir(folder) for name in os.listdir(folder)]
print(sys.version_info[:3], sorted(name for name in names if name.endswith((".dist-info", ".egg-info"))))
"""


@cache
def environment_hash(python: Path) -> str:
    """A hash of an interpreter's version, and of the names and versions of its packages."""
    try:
        said = subprocess.run([python, "-c", _WHAT_IT_HOLDS], capture_output=True, check=True, timeout=60).stdout
    except (OSError, subprocess.SubprocessError):
        said = os.fsencode(python)
    return hashlib.sha256(said).hexdigest()[:16]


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
    """When each file and folder last changed, behind links too. Unlike a file's date, no program can set that back."""
    if top.is_file():
        yield top.stat().st_ctime
    entered = set()
    for name, subfolders, files in os.walk(top, followlinks=True):
        folder = Path(name)
        if folder.resolve() in entered:
            subfolders.clear()
            continue
        entered.add(folder.resolve())
        for path in (folder / file for file in files):
            yield path.lstat().st_ctime
            if path.is_symlink() and path.exists():
                yield path.stat().st_ctime
        # A file that was deleted shows only in its folder's time, which making a cache there changes too.
        changed = folder.stat().st_ctime
        if "__pycache__" not in subfolders or changed > (folder / "__pycache__").stat().st_ctime:
            yield changed
        if folder.is_symlink():
            yield folder.lstat().st_ctime
        subfolders[:] = [
            child for child in subfolders if child != "__pycache__" and (folder != top or _is_imported(child))
        ]


def _is_imported(name: str) -> bool:
    """Whether anything in this folder of a path's entry can be imported through that entry."""
    return not name.startswith(".") and name != "site-packages"
