"""Reads the files of the container that it runs in, where there is no engine to ask for the layers."""

import os
import re
import stat
from pathlib import Path
from typing import Dict, List, Set, Tuple

from . import findings, rules
from .findings import Layer, Report


def read_file_system() -> Report:
    """The report on the image's files, without what the cluster has mounted among them."""
    mounts = Path("/proc/self/mountinfo").read_bytes()
    return read_folder("/", foreign_mounts(mounts, os.path.realpath("/bin/sh")))


def foreign_mounts(mountinfo: bytes, shell: str) -> Set[str]:
    """The mount points that are not the image's. They hold a pod's own token, or the user's home folder."""
    sources: Dict[str, Tuple[bytes, str]] = {}  # for each mount point: a device, and the folder on it that stands for /
    for line in mountinfo.splitlines():
        _, _, device, escaped_folder, escaped_point = line.split(b" ")[:5]
        folder, point = _unescaped(escaped_folder), _unescaped(escaped_point)
        sources[point] = device, folder[: -len(point)] if folder.endswith(point) else folder
    sources.pop("/", None)
    # Without an overlay, Apptainer mounts each of the image's folders by itself.
    of_the_image = {source for point, source in sources.items() if shell.startswith(f"{point}/")}
    return {point for point, source in sources.items() if source not in of_the_image}


def _unescaped(path: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code.group(1), 8)]), path))


def read_folder(root: str, left_out: Set[str]) -> Report:
    files = Layer()
    closed: List[str] = []
    for folder, subfolders, names in os.walk(root, onerror=lambda error: closed.append(error.filename)):
        subfolders[:] = sorted(name for name in subfolders if str(Path(folder, name)) not in left_out)
        for path in sorted(Path(folder, name) for name in names):
            try:
                if str(path) not in left_out and stat.S_ISREG(path.lstat().st_mode):
                    with path.open("rb") as file:
                        files.add(f"/{path.relative_to(root)}", file)
            except OSError:
                closed.append(str(path))
    unseen = findings.files_cut_short([files])
    if closed:
        # The folders come first, as /root matters more than /etc/shadow.
        closed.sort(key=lambda path: path.count("/"))
        unseen.append(f"The check's user may not read {findings.some_of(list(map(rules.printable, closed)))}.")
    return Report(findings.in_files(files), f"Looked at {files.files:,} files of a running container.", unseen)
