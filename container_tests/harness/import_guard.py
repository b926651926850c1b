"""Keeps a project's sources from standing in for a module that its installed build lacks.

A copy of this file is loaded by every Python that starts in a job's environment. It judges each import by where the
module would really come from, and by who asks for it: only tests may be taken from the sources.
"""

import json
import os
import re
import sys
from contextlib import suppress
from fnmatch import fnmatch
from importlib.machinery import PathFinder, SourceFileLoader

MODULE = "_dlmatrix_import_guard"
_OF_TESTS = re.compile(r"(unit_?)?tests?|testdata|test_.*|.*_test(\..*)?|conftest(\.py)?")
# Where pytest imports what it collects.
_COLLECTORS = ("_pytest.pathlib", "py._path.local")

TYPE_CHECKING = False  # importing typing would slow every Python's start
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from pathlib import Path
    from types import CodeType
    from typing import Dict, Iterable, List, Optional, Sequence, Tuple


def is_of_tests(name: str) -> bool:
    """Whether a file, a folder or one part of a module's name is named as tests are."""
    return bool(_OF_TESTS.fullmatch(name))


def write_into(
    site: "Path", packages: "Iterable[str]", built: "Iterable[Path]", sources: "List[str]", data: "Dict[str, List[str]]"
) -> None:
    """Guards an environment.

    `built` are the build's files, `sources` the folders that hold the project, and `data` the files among each
    package's sources that the build lacks.
    """
    real_built = [os.path.realpath(str(path)) for path in built]
    settings = [sorted(packages), real_built, list(map(os.path.realpath, sources)), data]
    with open(__file__, encoding="utf-8") as file:
        code = "{}\nsys.meta_path.insert(0, Guard(*json.loads({!a})))\n".format(file.read(), json.dumps(settings))
    (site / (MODULE + ".py")).write_text(code, encoding="utf-8")
    (site / (MODULE + ".pth")).write_text("import {}\n".format(MODULE))


class Guard:
    """A finder for sys.meta_path."""

    def __init__(
        self, packages: "List[str]", built: "List[str]", sources: "List[str]", data: "Dict[str, List[str]]"
    ) -> None:
        self._packages = set(packages)
        self._built = set(built)
        self._data = data
        self._sources = tuple(folder + os.sep for folder in sources)

    def find_spec(
        self, name: str, path: "Optional[Sequence[str]]" = None, target: object = None
    ) -> "Optional[ModuleSpec]":
        package = name.partition(".")[0]
        is_guarded = package in self._packages
        if path is not None and not is_guarded:
            return None
        importer, importers_file, is_statement = _importer()
        is_by_build = importer.partition(".")[0] in self._packages and importers_file in self._built
        library_needs_it = is_statement and is_by_build and not _is_test_module(importer)
        if not (is_guarded or library_needs_it):
            return None
        spec = None if name in sys.builtin_module_names else PathFinder.find_spec(name, path)
        origin = os.path.realpath(spec.origin) if spec and spec.origin and spec.has_location else ""
        if not self._is_source(origin):
            return _for_coverage(spec, origin) if spec and origin in self._built else None
        if origin in self._built:
            # The package is being imported from among its sources, where only now it could find such files.
            for file in self._data.pop(package, ()):
                with suppress(OSError):
                    os.unlink(file)
            return None
        if not is_guarded and self._lies_among_tests(origin):
            return None  # the tests' stand-in for a dependency
        if not library_needs_it and _is_test_code(name, origin, importer):
            _warn_unless_tests(origin)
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


class _MeasuredLoader(SourceFileLoader):
    """Loads an installed module so that coverage counts its lines for its source, which is the same text.

    Its `__file__` stays the installed one, so the module finds no file of the project's that its users would lack.
    """

    source: str

    def get_code(self, fullname: str) -> "Optional[CodeType]":
        # Coverage decides about a file when it first sees code from it, and would go by `__file__` if there were one.
        exec(compile("", self.source, "exec"), {})
        return SourceFileLoader(fullname, self.source).get_code(fullname)


def _for_coverage(spec: "ModuleSpec", origin: str) -> "Optional[ModuleSpec]":
    """The spec of an installed module, if coverage is measuring the folder of its source."""
    for place, source in json.loads(os.environ.get("DLMATRIX_JOB_MEASURED", "{}")).items():
        if origin.endswith(".py") and (origin + os.sep).startswith(place + os.sep):
            spec.loader = loader = _MeasuredLoader(spec.name, origin)
            loader.source = source + origin[len(place) :]
            return spec
    return None


def _is_test_code(name: str, origin: str, importer: str) -> bool:
    """Whether a module that is not in the build is the tests' own: by its name, or by what pytest was told."""
    if _is_test_module(name) or origin.endswith("_tests.py") or importer == "_pytest.config":
        return True
    patterns, paths = json.loads(os.environ.get("DLMATRIX_JOB_TESTS", "[[], []]"))
    if any(fnmatch(os.path.basename(origin), pattern) for pattern in patterns):
        return True
    if any((origin + os.sep).startswith(path + os.sep) for path in paths):
        return True
    # A package that holds nothing itself, on the way to a test below it.
    return importer in _COLLECTORS and origin.endswith("__init__.py") and not os.path.getsize(origin)


def _warn_unless_tests(origin: str) -> None:
    """Names a package that is called `test`, but holds none."""
    folder = os.path.dirname(origin)
    if os.path.basename(origin) != "__init__.py" or os.path.basename(folder) not in ("test", "tests"):
        return
    if not any(is_of_tests(file) for _, _, files in os.walk(folder) for file in files):
        with suppress(KeyError), open(os.environ["DLMATRIX_JOB_OUTPUT"] + "/warnings.txt", "ab") as file:
            shown = os.path.relpath(folder, os.environ["DLMATRIX_JOB_FILES"])
            file.write(os.fsencode(shown) + b" is not in the installed build, so the tests took it from the sources.\n")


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
