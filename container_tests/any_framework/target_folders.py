"""The folders that `pip install --target` has made, and that nothing in the image puts on Python's path."""

import os
import re
from pathlib import Path
from typing import Iterable, List, Set, Tuple

from container_tests.harness.metadata_files import folders_in, import_folders, text_of

_DEEPEST = 4
_IS_PASSED_OVER = re.compile(
    r"^/+(usr/(lib|share|include)|lib\w*|var/(lib|cache)|tmp)$|/(\.\w+|node_modules|python3[.\d]*)$"
)
_ONLY_DESCRIBES = re.compile(r"(?i)(docker|container)file|\.(md|rst)$")
_SETS_THE_PATH = re.compile(r"PYTHONPATH|python-?path|sys\.path\b|addsitedir|\b(cd|chdir)\b.*\s.*\bpython")
_LONGEST_SCRIPT = 2**16


def unused_below(top: Path, command: str) -> List[Path]:
    """`command` is the image's own. It, or a tool's wrapper or a program, may add a folder for itself."""
    holders, files = _walk(top)
    # A check does not start in the image's WORKDIR, from which a relative PYTHONPATH counts.
    working = Path(os.environ.get("DLMATRIX_JOB_IMAGE_WORKDIR", "/"))
    searched = [*import_folders(), working, *(working / folder for folder in folders_in("PYTHONPATH"))]
    used = {os.path.realpath(str(folder)) for folder in searched}
    unused = [folder for folder in holders if str(folder.resolve()) not in used and _holds_only_packages(folder)]
    if not unused:
        return []
    named = _words_in(command) | _words_of_scripts(files)
    return [folder for folder in unused if folder.name not in named]


def _walk(top: Path) -> Tuple[List[Path], List[str]]:
    """The folders near the top that hold packages, and all files there, outside environments and the system."""
    holders, others = [], []
    for folder, inner, files in os.walk(str(top)):
        if any(name.endswith(".dist-info") for name in inner):
            holders.append(Path(folder))
            inner.clear()
        if "pyvenv.cfg" in files or "conda-meta" in inner or len(Path(folder).relative_to(top).parts) == _DEEPEST:
            inner.clear()
        others += [f"{folder}/{name}" for name in files]
        inner[:] = sorted(name for name in inner if not _IS_PASSED_OVER.search(f"{folder}/{name}"))
        inner[:] = [name for name in inner if not os.path.ismount(f"{folder}/{name}")]
    return holders, others


def _holds_only_packages(folder: Path) -> bool:
    """A program that lies among its packages, as on AWS Lambda, finds them by itself."""
    listed = set()
    for metadata in folder.glob("*.dist-info"):
        listed.update(re.findall(r"(?m)^[^/,\n]+", _text_if_short(f"{metadata}/RECORD", 2**24)))
    entries = [path for path in folder.iterdir() if not re.match(r"bin$|__pycache__|\.", path.name)]
    code = {path.name for path in entries if path.suffix in ("", ".py", ".pyc", ".so")}
    return bool(code) and code <= listed


def _words_of_scripts(files: Iterable[str]) -> Set[str]:
    words: Set[str] = set()
    for file in files:
        text = "" if _ONLY_DESCRIBES.search(file) else _text_if_short(file, _LONGEST_SCRIPT)
        if _SETS_THE_PATH.search(text) and "\0" not in text:
            words |= _words_in(text)
    return words


def _words_in(text: str) -> Set[str]:
    """The parts of its paths, and its strings of one word."""
    return set(re.findall(r"""(?<=[/="':])[\w.-]+""", text))


def _text_if_short(file: str, most_bytes: int) -> str:
    path = Path(file)
    return text_of(path) if os.access(file, os.R_OK) and path.stat().st_size <= most_bytes else ""
