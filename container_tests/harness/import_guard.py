"""Keeps a project's sources from standing in for a module that its installed build lacks.

A copy of this file is loaded by every Python that starts in a job's environment. It judges each import by where the
module would really come from, and by who asks for it: only tests may be taken from the sources.
"""

import json
import os
import re
import sys
from importlib.machinery import PathFinder

MODULE = "_dlmatrix_import_guard"
_OF_TESTS = re.compile(r"(unit_?)?tests?|testdata|test_.*|.*_test(\..*)?|conftest(\.py)?")
# Where pytest imports what it collects, and its plugins.
_COLLECTORS = ("_pytest.pathlib", "_pytest.config", "py._path.local")

TYPE_CHECKING = False  # importing typing would slow every Python's start
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from pathlib import Path
    from typing import Iterable, List, Optional, Sequence, Tuple


def is_of_tests(name: str) -> bool:
    """Whether a file, a folder or one part of a module's name is named as tests are."""
    return bool(_OF_TESTS.fullmatch(name))


def write_into(site: "Path", packages: "Iterable[str]", built: "Iterable[Path]", sources: "List[str]") -> None:
    """Guards an environment. `built` are the build's files, and `sources` the folders that hold the project."""
    settings = [sorted(packages), [os.path.realpath(str(path)) for path in built], list(map(os.path.realpath, sources))]
    with open(__file__, encoding="utf-8") as file:
        code = "{}\nsys.meta_path.insert(0, Guard(*json.loads({!a})))\n".format(file.read(), json.dumps(settings))
    (site / (MODULE + ".py")).write_text(code, encoding="utf-8")
    (site / (MODULE + ".pth")).write_text("import {}\n".format(MODULE))


class Guard:
    """A finder for sys.meta_path."""

    def __init__(self, packages: "List[str]", built: "List[str]", sources: "List[str]") -> None:
        self._packages = set(packages)
        self._built = set(built)
        self._built_folders = set(map(os.path.dirname, built))
        self._sources = tuple(folder + os.sep for folder in sources)

    def find_spec(
        self, name: str, path: "Optional[Sequence[str]]" = None, target: object = None
    ) -> "Optional[ModuleSpec]":
        if path is not None and name.partition(".")[0] not in self._packages:
            return None
        importer, importers_file, is_statement = _importer()
        is_by_library = importer.partition(".")[0] in self._packages and importers_file in self._built
        is_by_library = is_by_library and not _is_test_module(importer)
        if name.partition(".")[0] not in self._packages and not (is_by_library and is_statement):
            return None
        spec = None if name in sys.builtin_module_names else PathFinder.find_spec(name, path)
        origin = os.path.realpath(spec.origin) if spec and spec.origin and spec.has_location else ""
        if origin in self._built or not self._is_source(origin):
            return None
        if name.partition(".")[0] not in self._packages and self._lies_among_tests(origin):
            return None  # the tests' stand-in for a dependency
        if not (is_by_library and is_statement) and self._is_test_code(name, origin, importer, importers_file):
            self._warn_unless_tests(origin)
            return None
        elsewhere = [entry for entry in path or sys.path if not self._is_source(os.path.realpath(entry) + os.sep)]
        spec = PathFinder.find_spec(name, elsewhere)
        if spec:
            return spec
        message = "No module named {!r}: the project's sources have it, but its installed build does not".format(name)
        raise ModuleNotFoundError(message, name=name)

    def _is_source(self, path: str) -> bool:
        is_installed = re.search(r"/(site|dist)-packages/", path) or path.startswith(os.path.dirname(os.__file__))
        return path.startswith(self._sources) and not is_installed

    def _lies_among_tests(self, origin: str) -> bool:
        below = [origin[len(folder) :] for folder in self._sources if origin.startswith(folder)]
        return any(map(is_of_tests, below[0].split(os.sep)[:-1]))

    def _is_test_code(self, name: str, origin: str, importer: str, importers_file: str) -> bool:
        if _is_test_module(name) or importer in _COLLECTORS:
            return True
        if importers_file in self._built:
            return False
        # A helper beside a test that is not in the build either.
        unbuilt = self._unbuilt_part(origin)
        return importers_file.startswith(unbuilt + os.sep) or origin.endswith("_tests.py")

    def _unbuilt_part(self, origin: str) -> str:
        """The outermost folder above this file that the build has nothing of, or else the file itself."""
        while os.path.dirname(origin) not in self._built_folders:
            if not os.path.exists(os.path.join(os.path.dirname(origin), "__init__.py")):
                break
            origin = os.path.dirname(origin)
        return origin

    def _warn_unless_tests(self, origin: str) -> None:
        part = self._unbuilt_part(origin)
        files = [file for _, _, files in os.walk(part) for file in files] or [os.path.basename(part)]
        if not any("test" in file for file in files) and "DLMATRIX_JOB_OUTPUT" in os.environ:
            shown = os.path.relpath(part, os.path.realpath(os.environ["DLMATRIX_JOB_FILES"]))
            with open(os.path.join(os.environ["DLMATRIX_JOB_OUTPUT"], "warnings.txt"), "a", encoding="utf-8") as file:
                file.write("{} is not in the installed build, so the tests took it from the sources.\n".format(shown))


def _is_test_module(name: str) -> bool:
    return any(map(is_of_tests, name.split(".")))


def _importer() -> "Tuple[str, str, bool]":
    """The name and the real path of the module that is importing, and whether it does so by an `import` statement."""
    frame, is_statement = sys._getframe(2), True
    while frame.f_back:
        module = str(frame.f_globals.get("__name__"))
        if module in ("importlib", "importlib.util"):
            is_statement = False
        elif not module.startswith(("importlib.", "_frozen_importlib")):
            break
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")), os.path.realpath(frame.f_code.co_filename), is_statement
