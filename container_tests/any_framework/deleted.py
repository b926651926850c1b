"""Which of the files that a package lists cannot be opened, as after a step that shrinks or hardens an image."""

import importlib
import os
import re
import zipfile
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import List, Mapping, NamedTuple

_NOT_NEEDED = re.compile(
    # Installers move commands and rewrite metadata. But plug-ins are found through entry_points.txt.
    r"^(\.\.|/|bin/)|\.(dist-info|egg-info|data)/(?!entry_points\.txt)"
    r"|^test/|(^|/)(__pycache__|_?[Tt]ests|testsuite|test_\w+|\w+_tests?|conftest)[/.]"
    r"|(^|/)(docs?|examples?|samples|benchmarks?|include)[/.]"
    r"|(^|/)(py\.typed$|(LICEN[CS]E|COPYING|NOTICE|README|AUTHORS|CHANGE(S|LOG))[^/]*$)"
    r"|(^|/)\.(git\w*|keep|DS_Store|\w+ignore|\w+rc|editorconfig|flake8|clang-\w+)$"  # for developers' tools
    r"|(^|/)(CMakeLists\.txt|meson\.build|Makefile|BUILD(\.bazel)?|Cargo\.(toml|lock))$"  # for building
    r"|\.(rs|f90|pyx|pxd|pxi|[ch]|cc|[ch]pp|cu|cuh|a|cmake)$"  # likewise
    r"|\.(py[cio]|md|rst|map|exe)$"  # made again when needed, for reading, or for another system
)
_IN_A_TEST_FOLDER = re.compile(r"((?:.*/)?test/)(.*/)?(test_\w+|\w+_test)(\.py)?$")
_POINTER_OF_GIT_LFS = b"version https://git-lfs"
_START_OF_A_ZIP = b"PK\x03\x04"  # as of NumPy's and torch's files too
_START_BY_MODULE = {"gzip": b"\x1f\x8b", "lzma": b"\xfd7zXZ", "bz2": b"BZh"}


class Losses(NamedTuple):
    """Paths that a package may need. A folder stands for all that it holds."""

    deleted: List[str]  # or emptied or damaged, as by a download that failed or a checkout without Git LFS
    closed: List[str]  # to this user
    shrunk: List[str]  # data that is smaller than it came


def may_be_needed(file: str) -> bool:
    return not _NOT_NEEDED.search(file)


def losses_among(site: Path, listed: Mapping[str, int]) -> Losses:
    """`listed` has each file's size as it was installed, or 0 if that is not known."""
    # A folder named `test` that holds no tests is a library, as django.test is.
    test_folders = tuple({match.group(1) for match in map(_IN_A_TEST_FOLDER.match, listed) if match})
    deleted, closed, shrunk = set(), set(), []
    for file, size in listed.items():
        is_readable = os.access(f"{site}/{file}", os.R_OK)
        is_whole = is_readable and (not size or os.path.getsize(f"{site}/{file}") >= size)  # noqa: PTH202
        if is_whole or not may_be_needed(file) or file.startswith(test_folders):
            continue
        path = site / file
        if is_readable:
            with path.open("rb") as opened:
                start = opened.read(len(_POINTER_OF_GIT_LFS))
            if start in (b"", _POINTER_OF_GIT_LFS) or not _unpacks(path, start):
                deleted.add(file)
            elif not (file.endswith(".py") or start.startswith((b"\x7fELF", b"#!"))):  # which builds patch or strip
                shrunk.append(file)
            continue
        while not os.access(str(path.parent), os.F_OK):
            path = path.parent
        if not os.access(str(path.parent), os.X_OK):
            closed.add(str(path.parent.relative_to(site)))
        elif os.access(str(path), os.F_OK):
            closed.add(str(path.relative_to(site)))
        elif not _has_a_substitute(path):
            deleted.add(str(path.relative_to(site)))
    return Losses(sorted(deleted), sorted(closed), shrunk)


def _unpacks(path: Path, start: bytes) -> bool:
    """False for a compressed file that is damaged. Any other that has shrunk may have been edited on purpose."""
    try:
        if start.startswith(_START_OF_A_ZIP):
            with zipfile.ZipFile(str(path)) as archive:
                return archive.testzip() is None
        for module in (module for module, mark in _START_BY_MODULE.items() if start.startswith(mark)):
            with importlib.import_module(module).open(str(path)) as contents:
                contents.seek(0, os.SEEK_END)
    except Exception:  # each format has errors of its own
        return False
    return True


def _has_a_substitute(path: Path) -> bool:
    """Whether a module is there in another form: as bytecode alone, or with the tag that a distribution gave it."""
    stem = path.name.partition(".")[0]
    is_a_module = path.suffix in (".py", ".so")
    return is_a_module and any(path.with_name(stem + suffix).exists() for suffix in (".pyc", *EXTENSION_SUFFIXES))
