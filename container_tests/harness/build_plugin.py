"""A pytest plugin for a project whose own build is installed. `use_installed.py` has prepared its copy."""

import json
import os
import sys
from pathlib import Path
from typing import Any, Dict, Iterable, Iterator, List

import pytest

from . import import_guard


class BuildPlugin:
    """`places` gives, for each installed package or module of the project's, its sources in the copy."""

    def __init__(self, places: Dict[str, str]) -> None:
        self._places = places
        self._sources = list(map(Path, places.values()))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_load_initial_conftests(self, early_config: Any) -> Iterator[None]:
        # pytest has put its own finder first, which would load a library's module that is named as tests are.
        sys.meta_path.sort(key=lambda finder: type(finder).__module__ != import_guard.MODULE)
        options = early_config.known_args_namespace
        collected = _paths(options.file_or_dir or early_config.getini("testpaths") or ["."])
        inside = [str(path) for path in collected if any(source in path.parents for source in self._sources)]
        os.environ["DLMATRIX_JOB_TESTS"] = json.dumps([early_config.getini("python_files"), inside])
        folders = _measured(options)
        measured = {place: source for place, source in self._places.items() if _overlaps(Path(source), folders)}
        os.environ["DLMATRIX_JOB_MEASURED"] = json.dumps(measured)
        if getattr(options, "doctestmodules", False):
            self._import_from(collected)
        yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: Any) -> None:
        """Has coverage report a package that it measures by name, and so where it is installed, by its sources."""
        controller = getattr(session.config.pluginmanager.getplugin("_cov"), "cov_controller", None)
        aliases = {place: [source, place] for place, source in self._places.items() if Path(place).is_dir()}
        for coverage in filter(None, [getattr(controller, name, None) for name in ("cov", "combining_cov")]):
            coverage.config.paths.update(aliases)  # which coverage 4 has no option for
            coverage.set_option("report:omit", coverage.get_option("report:omit") or coverage.get_option("run:omit"))

    def _import_from(self, folders: List[Path]) -> None:
        """The doctests of a source folder work only if the code is imported from there."""
        for source in self._sources:
            if _overlaps(source, folders):
                sys.path.insert(0, str(source.parent))
                os.environ["PYTHONPATH"] = "{}:{}".format(source.parent, os.environ.get("PYTHONPATH", ""))


def _overlaps(source: Path, folders: List[Path]) -> bool:
    return any(folder in (source, *source.parents) or source in folder.parents for folder in folders)


def _measured(options: Any) -> List[Path]:
    """The folders that pytest-cov is to measure. A package's name is none."""
    sources = getattr(options, "cov_source", None) or []
    if True in sources:  # a bare --cov, which leaves it to coverage's settings
        import coverage

        own_file = options.cov_config != ".coveragerc" and options.cov_config
        sources = coverage.Coverage(config_file=own_file or True).config.source or ["."]
    return _paths(sources)


def _paths(names: Iterable[str]) -> List[Path]:
    return [Path(os.path.realpath(name)) for name in names if os.path.exists(name)]  # noqa: PTH110
