"""A lock, as uv writes it: pylock.toml (PEP 751).

The oldest Pythons read no TOML, so each package stays the text that uv wrote, and only a few keys are looked up in it.
"""

import json
import os
import re
from pathlib import Path
from typing import Callable, Dict, Iterable, List, Optional

from .cache import digest

_PACKAGE = "[[packages]]\n"
_HEAD = 'lock-version = "1.0"\ncreated-by = "dlmatrix"\n\n'
_PATH = re.compile(r'(?<=\bpath = )"(?:[^"\\]|\\.)*"')
_URL = re.compile(r'(?<=")([a-z+]+://)(?:[^/"]*@)?([^"?#]*)(?:\?[^"#]*)?')
_IDENTIFYING = re.compile(r'hashes = \{[^}]*\}|(?:commit-id|subdirectory) = "[^"]*"')


class Locked:
    """One package of a lock."""

    def __init__(self, text: str) -> None:
        self.text = text.strip() + "\n"
        self.name = self._value("name")
        self.version = self._value("version")  # which a source folder does not have

    @property
    def is_from_an_index(self) -> bool:
        return not re.search(r"(?m)^(archive|directory|vcs) =", self.text)

    @property
    def is_a_folder(self) -> bool:
        return "\ndirectory =" in self.text

    @property
    def has_wheels(self) -> bool:
        return "\nwheels =" in self.text

    @property
    def source_bytes(self) -> int:
        """The size of its source distribution, or 0 if the index does not tell."""
        found = re.search(r"(?m)^sdist = .*\bsize = (\d+)", self.text)
        return int(found.group(1)) if found else 0

    @property
    def local_path(self) -> Optional[Path]:
        """Its folder or its file, if it was asked for by one."""
        found = None if self.is_from_an_index else _PATH.search(self.text)
        return Path(json.loads(found.group())) if found else None

    @property
    def hashes(self) -> List[str]:
        return re.findall(r'sha256 = "(\w+)"', self.text)

    @property
    def contents(self) -> str:
        """A hash that is the same for the same files, wherever they are. With nothing to tell them by, it never is."""
        parts = sorted(_IDENTIFYING.findall(self.text))
        if not parts or "hashes = {}" in parts:
            return os.urandom(8).hex()
        return digest([self.name, self.version, parts])

    def with_paths(self, change: Callable[[str], str]) -> "Locked":
        def changed(match: "re.Match[str]") -> str:
            return json.dumps(change(json.loads(match.group())), ensure_ascii=False)

        return Locked(_PATH.sub(changed, self.text))

    def to_store(self) -> "Locked":
        """The package with no login and no query in its URLs. A source folder is built, and so is not editable."""
        return Locked(_URL.sub(r"\1\2", self.text).replace(", editable = true", ""))

    def _value(self, key: str) -> str:
        found = re.search(r'(?m)^{} = "(.*)"$'.format(key), self.text)
        return found.group(1) if found else ""


Lock = Dict[str, Locked]  # by name


def parse_lock(text: str) -> Lock:
    return {package.name: package for package in map(Locked, text.split(_PACKAGE)[1:])}


def read_lock(path: Path) -> Lock:
    """The lock in a file, with absolute paths."""

    def absolute(relative: str) -> str:
        return os.path.normpath(str(path.parent / relative))

    return {name: one.with_paths(absolute) for name, one in parse_lock(path.read_text(encoding="utf-8")).items()}


def lock_text(packages: Iterable[Locked]) -> str:
    tables = [_PACKAGE + package.text for package in sorted(packages, key=lambda package: package.name)]
    return _HEAD + ("\n".join(tables) or "packages = []\n")


def contents_of(packages: Iterable[Locked]) -> str:
    return digest(sorted(package.contents for package in packages))
