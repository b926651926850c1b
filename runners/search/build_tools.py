"""The tools that a day's packages and the project are built with, as they were on that day."""

from __future__ import annotations

import tempfile
import zipfile
from collections.abc import Callable, Collection, Sequence
from datetime import date, timedelta
from pathlib import Path

from dlmatrix.container_tests.harness.distributions import in_wheel
from dlmatrix.matrix.analysis.search.outcome import BUILD_TOOL, Packages
from dlmatrix.runners.config.project import Project
from dlmatrix.runners.packages.index import Index
from dlmatrix.runners.packages.requirements import indexed_name_in, requirements_of
from dlmatrix.runners.packages.resolver_input import copy_of
from dlmatrix.runners.packages.with_packages import WithPackage

_YEAR = timedelta(days=365)


class BuildTools:
    """Finds out which tools a build takes by having uv make one."""

    def __init__(self, with_packages: Sequence[WithPackage], scratch: Path, *, takes_wheels: bool) -> None:
        """If trials `take wheels`, a folder that builds alike at both ends of a search is built no more."""
        self.wheels: dict[Path, Path] = {}  # by folder
        self.left_out: set[Path] = set()  # the folders that build on no day, if trials can do without them
        self._folders = {one.path: one for one in with_packages if one.path and _takes_tools(one.path)}
        self._scratch = scratch
        self._takes_wheels = takes_wheels
        self._earliest = self._last = date.min
        self._framework: Collection[str] = ()
        self._of_folders: dict[Path, set[str]] = {}
        self._of_packages: dict[str, Sequence[str]] = {}

    def begin(
        self, first: date, last: date, index_on: Callable[[date], Index], framework: Collection[str]
    ) -> list[str]:
        """Sees from which day on there are tools that build the project's files of today. Gives any warning."""
        self._last, self._framework = last, framework
        days = dict.fromkeys([*(first + years * _YEAR for years in range((last - first) // _YEAR + 1)), last])
        for folder in self._folders:
            # A cell's builds see its own framework. Here, each would download another.
            tried = days if _build_requirements(folder).isdisjoint(framework) else ()
            built = ((day, self._build(folder, index_on(day), day)) for day in tried)
            day, wheel = next(((day, wheel) for day, wheel in built if wheel), (last, None))
            if self._takes_wheels and not wheel:
                self.left_out.add(folder)
                del self._of_folders[folder]
            elif self._takes_wheels and wheel and (same := self._same_at_the_end(folder, wheel, index_on(date.max))):
                self.wheels[folder] = same
            else:
                self._earliest = max(self._earliest, day)
        notes = [f"{folder.name} builds on none of these days, so it was not installed." for folder in self.left_out]
        if (earliest := self._earliest) > first:
            notes.append(f"The project was not built with the tools of {first}, but with those of {earliest} or later.")
        return notes

    def on(self, day: date, packages: Packages, index: Index) -> dict[str, str]:
        """The newest release on that day of each tool that the project or any of these packages is built with."""
        day = max(index.day_for_tools(day), self._earliest)
        names = {name for folder in self._of_folders.keys() - self.wheels.keys() for name in self._of_folders[folder]}
        for name, version in packages.items():
            if index.is_from_source(name, version):
                if not self._of_packages.get(name):
                    self._of_packages[name] = index.build(f"{name}=={version}", day, compiles=False).tools
                names.update(self._of_packages[name])
        return _newest(names - set(self._framework), day, index)

    def for_wheels(self, index: Index) -> dict[str, str]:
        """The tools that the project's `wheels` were built with."""
        return _newest({name for folder in self.wheels for name in self._of_folders[folder]}, self._last, index)

    def _same_at_the_end(self, folder: Path, wheel: Path, index: Index) -> Path | None:
        """The folder's wheel at the bad end, if that is just like this one and suits any Python."""
        newest = self._build(folder, index, self._last)
        if newest and newest.name.endswith("-none-any.whl") and _contents(newest) == _contents(wheel):
            return newest
        return None

    def _build(self, folder: Path, index: Index, day: date) -> Path | None:
        into = Path(tempfile.mkdtemp(dir=self._scratch))
        with copy_of(self._folders[folder]) as copy:
            self._of_folders.setdefault(folder, set()).update(index.build_wheel(copy, day, into))
        # That is what an old setuptools makes of a project whose settings it cannot read.
        return next((wheel for wheel in into.glob("*.whl") if not wheel.name.lower().startswith("unknown-")), None)


def _takes_tools(path: Path) -> bool:
    return path.is_dir() and Project(path).table("build-system").get("requires") != []


def _build_requirements(folder: Path) -> set[str | None]:
    return {indexed_name_in(str(line)) for line in Project(folder).table("build-system").get("requires", ())}


def _newest(names: set[str], day: date, index: Index) -> dict[str, str]:
    tools = {}
    for name in names:
        if releases := [release for released, release in index.by_day(name).items() if released <= day]:
            tools[BUILD_TOOL + name] = str(releases[-1])
    return tools


def _contents(wheel: Path) -> object:
    """A wheel's files and what it requires. The rest of its metadata is spelled anew by each release of a tool."""
    with zipfile.ZipFile(wheel) as packed:
        files = {file.filename: file.CRC for file in packed.infolist() if ".dist-info/" not in file.filename}
    distribution = in_wheel(str(wheel))
    return files, distribution and set(map(indexed_name_in, requirements_of(distribution)))
