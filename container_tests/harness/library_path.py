"""library_path.py FOLDER: prints LD_LIBRARY_PATH without the host's copies of this environment's CUDA libraries.

The loader searches that variable before a wheel's own folders. AWS's Deep Learning AMI and `module load cuda` put
another cuDNN there, and a process that has parts of two cannot convolve. Putting the wheels first would not do, as
cuDNN also opens optional parts that its wheel lacks. Nor would dropping the host's folder, which may also hold the
driver, libfabric or MPI. So a folder of links to its other files, made below FOLDER, takes its place.
"""

import os
import re
import sys
from pathlib import Path
from typing import List, Set, Tuple

# Before 1.13, torch has them among its own libraries.
_IN_WHEELS = ("nvidia/*/lib/lib*.so*", "cusparselt/lib/lib*.so*", "torch/lib/libcu*.so*", "torch/lib/libnv*.so*")
Library = Tuple[str, str]  # a name and a major version


def library_of(file: Path) -> Library:
    """The library that a file is a part of: ("libcudnn", "9") for libcudnn_graph.so.9.20.0, and for a link to that."""
    for name in (file.name, Path(os.path.realpath(str(file))).name):
        found = re.match(r"([^_.]+)[^.]*\.so\.(\d+)", name)
        if found:
            return found.group(1), found.group(2)
    return file.name, ""


def own_libraries() -> Set[Library]:
    return {library_of(file) for site in sys.path for pattern in _IN_WHEELS for file in Path(site).glob(pattern)}


def files_in(folder: str) -> List[Path]:
    """An entry that is not absolute depends on where the check goes, and is left alone."""
    try:
        return list(Path(folder).iterdir()) if folder.startswith("/") else []
    except OSError:
        return []


def without(own: Set[Library], folder: str, links: Path) -> str:
    """The folder itself if it has none of these libraries, and else `links`, filled with the rest of it."""
    files = files_in(folder)
    others = [file for file in files if library_of(file) not in own]
    if others == files:
        return folder
    links.mkdir(parents=True)
    for file in others:
        (links / file.name).symlink_to(file)
    return str(links)


def main() -> None:
    own, folders = own_libraries(), os.environ["LD_LIBRARY_PATH"].split(":")
    shown = [without(own, folder, Path(sys.argv[1], str(number))) for number, folder in enumerate(folders)]
    sys.stdout.buffer.write(os.fsencode(":".join(shown)))


if __name__ == "__main__":
    main()
