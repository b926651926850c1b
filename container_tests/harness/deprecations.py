"""A pytest plugin that finds the line of the project's own code behind each deprecation warning."""

import os
import sys
import sysconfig
import warnings
from pathlib import Path
from types import FrameType
from typing import Any, Callable, Dict, Iterator, Mapping, Optional, Set, Tuple

import pytest

_CATEGORIES = (DeprecationWarning, PendingDeprecationWarning, FutureWarning)
_STANDARD_LIBRARY = sysconfig.get_paths()["stdlib"]
_MOST = 200
_LONGEST_MESSAGE = 4000
Place = Tuple[str, int]  # a file of the project, and a line


class DeprecationPlugin:
    """`sources` gives the folder in the project's copy for each package that is installed from it."""

    def __init__(self, record: Callable[..., None], sources: Mapping[str, str]) -> None:
        self._record = record
        self._root = Path.cwd().resolve()
        self._sources = {Path(installed): Path(source).resolve() for installed, source in sources.items()}
        self._names: Dict[str, Optional[str]] = {}
        self._recorded: Set[Tuple[Place, str]] = set()
        # Many warnings name the library's own line. Only while one is raised does the stack tell who called that.
        self._show = getattr(warnings, "_showwarnmsg")  # noqa: B009
        setattr(warnings, "_showwarnmsg", self._show_with_its_caller)  # noqa: B010

    def _show_with_its_caller(self, warning: Any) -> None:
        if _is_a_deprecation(warning):
            warning.dlmatrix_caller = self._caller_of_the_library(sys._getframe(1))
        self._show(warning)

    @pytest.hookimpl(optionalhook=True)
    def pytest_warning_recorded(self, warning_message: Any) -> None:
        """pytest calls this for the warnings that the project neither ignores nor expects."""
        warning = warning_message
        if len(self._recorded) >= _MOST or not _is_a_deprecation(warning):
            return
        place = self._place(warning.filename, warning.lineno) or getattr(warning, "dlmatrix_caller", None)
        category = warning.category.__name__
        if place and (place, category) not in self._recorded:
            self._recorded.add((place, category))
            message = str(warning.message)[:_LONGEST_MESSAGE]
            self._record("deprecation", file=place[0], line=place[1], category=category, message=message)

    def _caller_of_the_library(self, innermost: FrameType) -> Optional[Place]:
        """The line that called the package which warns, if it is the project's. Another package's use is its own."""
        library = None
        for frame in _outwards(innermost):
            file = frame.f_code.co_filename
            place = self._place(file, frame.f_lineno)
            if place:
                return place
            package = str(frame.f_globals.get("__name__")).partition(".")[0]
            library = library or package
            if package != library and not _is_standard(file):
                break
        return None

    def _place(self, file: str, line: int) -> Optional[Place]:
        if file not in self._names:
            self._names[file] = self._name_in_the_project(file)
        name = self._names[file]
        return (name, line) if name else None

    def _name_in_the_project(self, file: str) -> Optional[str]:
        if file.startswith("<"):
            return None
        path = Path(os.path.realpath(file))
        for installed, source in self._sources.items():
            if installed in (path, *path.parents):
                path = source / path.relative_to(installed)
        return str(path.relative_to(self._root)) if self._root in path.parents else None


def _is_a_deprecation(warning: Any) -> bool:
    # PyTorch and TensorFlow often say so in a plain UserWarning.
    is_of_a_category = warning.category and issubclass(warning.category, _CATEGORIES)
    return bool(warning.category and (is_of_a_category or "deprecated" in str(warning.message).lower()))


def _is_standard(file: str) -> bool:
    return file.startswith(("<", _STANDARD_LIBRARY)) and "-packages" not in file


def _outwards(frame: Optional[FrameType]) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back
