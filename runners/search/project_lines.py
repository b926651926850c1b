"""Which lines of a traceback are the project's own, wherever its files were copied or installed."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import takewhile
from pathlib import PurePosixPath

_INSTALLED = re.compile(r".*/(?:site|dist)-packages/")
_OF_PYTHON = re.compile(r"/lib(64)?/python3[.\d]*/")


class ProjectLines:
    """`names` are the project's files, below any one folder, and `read` gives the contents of one."""

    def __init__(self, names: Iterable[str], read: Callable[[str], bytes]) -> None:
        self._names = {name for name in names if name.endswith((".py", ".pyx"))}
        self._read = read

    def place_of(self, path: str, number: int) -> str | None:
        """A line by its text, since its number changes with any commit. None if it is not the project's."""
        if not (name := self._name_of(path)):
            return None
        with suppress(OSError, IndexError):
            lines = [line.strip() for line in self._read(name).splitlines()]
            text = lines[number - 1]
            return f"{PurePosixPath(name).name}: {text.decode(errors='replace')} ({lines[:number].count(text)})"
        return None

    def _name_of(self, path: str) -> str | None:
        if installed := _INSTALLED.match(path):
            return self._installed_as(path[installed.end() :])
        if _OF_PYTHON.search(path):
            return None
        namesakes = sorted(name for name in self._names if f"/{name}".endswith(f"/{PurePosixPath(path).name}"))
        return max(namesakes, key=lambda name: _shared_ending(name, path), default=None)

    def _installed_as(self, module: str) -> str | None:
        for name in sorted(self._names):
            # The project's own backends/numpy/core.py is not NumPy's.
            if f"/{name}".endswith(f"/{module}") and f"{name.removesuffix(module)}__init__.py" not in self._names:
                return name
        return None


def _shared_ending(one: str, other: str) -> tuple[int, int]:
    """How many last parts two paths share. Of two that share as many, the shorter ranks higher."""
    pairs = zip(reversed(one.split("/")), reversed(other.split("/")), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs))), -len(one)
