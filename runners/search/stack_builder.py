"""What a search's stacks are made of: a Python, the packages of an ordinary run, and what goes on top."""

from __future__ import annotations

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from dlmatrix.container_tests.harness.distributions import Distribution
from dlmatrix.matrix.analysis.search.outcome import NOTHING, Packages, Stack
from dlmatrix.matrix.errors import UsageError, did_you_mean
from dlmatrix.matrix.results.text import some
from dlmatrix.runners.packages.index import SAME_TIME, Index, Unresolvable
from dlmatrix.runners.packages.requirements import name_in
from dlmatrix.runners.packages.resolver_input import ResolverInput
from dlmatrix.runners.packages.uv_settings import UvSettings
from dlmatrix.runners.search.build_tools import BuildTools
from dlmatrix.runners.search.pythons import Pythons
from dlmatrix.runners.search.stacks import ResolvedStacks
from dlmatrix.runners.search.trials import TrialExecutor
from dlmatrix.runners.store.writer import now

_YEARS_BACK = (1, 3, 7)  # for tools that can read a project which today's cannot


class StackBuilder(ABC):
    """Makes the stacks of one search. `is_of_releases` if it tries releases outside the user's own ranges."""

    framework: Collection[str] = ()  # its names
    has_fixed_python = True  # as a cell has, whatever a day or a lock file says

    def __init__(self, executor: TrialExecutor, scratch: Path, is_of_releases: bool) -> None:
        self._with_packages = executor.with_packages
        self._context = executor.context
        self._settings = executor.context.settings
        self._freed = executor.freed
        self._scratch = scratch
        self._is_of_releases = is_of_releases
        self.tools = BuildTools(executor.with_packages, scratch, takes_wheels=executor.cell is None)

    @property
    @abstractmethod
    def pythons(self) -> Pythons: ...

    @property
    @abstractmethod
    def usual_packages(self) -> Packages:
        """What an ordinary run holds."""

    @property
    @abstractmethod
    def resolved(self) -> ResolvedStacks:
        """Stacks that are resolved as an ordinary run's would be."""

    @property
    def allowed_pythons(self) -> list[str]:
        """The minor versions that an earlier day or a lock file may have, up to the usual one."""
        return [self.index.python_series]

    @property
    def index(self) -> Index:
        return self.pythons.usual

    @cached_property
    def package(self) -> str | None:
        """The name that --package gives."""
        return self.installed_as(name_in(self._settings.package)) if self._settings.package else None

    def installed_as(self, name: str) -> str:
        """The name under which a package's releases are searched. Raises UsageError if they cannot be."""
        return name

    @cached_property
    def resolver_input(self) -> ResolverInput:
        searched = set(filter(None, [self.package])) if self._is_of_releases else None
        stubs = Path(tempfile.mkdtemp(dir=self._scratch))
        given = [one for one in self._with_packages if one.path not in self.tools.left_out]
        read = ResolverInput.read(given, self.tools.wheels, self._metadata_of, self._own_versions, searched, stubs)
        lists = UvSettings(self._settings, self._context.root).lists
        read.constraints += [f"-r {path}" for path in lists.get("--constraints", ())]
        return read

    @property
    def from_elsewhere(self) -> set[str]:
        """The packages that the project takes from a source of its own, and that no search moves."""
        return {name for one in self._with_packages for name in one.with_sources} - set(self.framework)

    def freeing(self, names: Collection[str]) -> ResolvedStacks:
        """Stacks in which none of the user's own bounds holds for these packages."""
        self._freed.update(names)
        return replace(self.resolved, resolver_input=self.resolver_input.freeing(names))

    def releases(self, package: str) -> list[Version]:
        """Those that suit the Python, and that the range of --package takes in."""
        wanted = Requirement(self._settings.package or package)
        listed = self.index.releases(package)
        if not listed:
            raise UsageError(
                f"The package index lists no release of {package} for Python {self.index.python}."
                f"{did_you_mean(package, self.usual_packages) or ' Check the name, and --package-index.'}"
            )
        if not (releases := list(wanted.specifier.filter(listed))):
            raise UsageError(f"No release fits {wanted}. They go from {listed[0]} to {listed[-1]}.")
        return releases

    def at_releases(self, versions: Packages) -> Stack:
        """Some packages at these versions, with the others as usual where they can be. Raises Unresolvable."""
        return self.freeing(versions).at_releases(versions, self.usual_packages)

    def ways_to_install(self, versions: Packages) -> Iterator[Stack]:
        """Some packages at these versions beside the usual others, and then beside those of their own time."""
        with suppress(Unresolvable):
            yield self.at_releases(versions)
        days = [day for name, version in versions.items() if (day := self.index.released_on(name, version))]
        if days and self.resolved.base == NOTHING:
            with suppress(Unresolvable, UsageError):
                stacks = self.freeing(versions)
                stacks.undated = self.resolved.undated
                day = max(days) + SAME_TIME
                of_its_time = stacks.at_releases(versions, {}, day)
                yield of_its_time
                # That day's pytest may not run on this Python, which came later.
                if "pytest" in of_its_time.pins and self.index.day_for_tools(day) > day:
                    others = {name: old for name, old in of_its_time.pins.items() if not name.startswith("pytest")}
                    yield stacks.at_releases(versions, {**self.usual_packages, **others})

    def caveats(self) -> list[str]:
        """Sentences on what the search could not take into account."""
        notes = [
            f"The requirements of {label} could not be read, so what only it needs was not searched."
            for label in self.resolver_input.unread
        ]
        if names := sorted(self.from_elsewhere):
            notes.append(f"The project has its own source for {some(names, 6)}, so that was not searched.")
        if self.package and self.package not in self._usually_installed:
            notes.append(f"An ordinary run does not hold {self.package}, so each trial added it.")
        return notes

    @property
    def _usually_installed(self) -> Collection[str]:
        return self.usual_packages

    @property
    def _own_versions(self) -> Packages:
        """What an ordinary run has found the user's own packages to be at, if there has been one."""
        return {}

    def _metadata_of(self, requirement: str) -> Distribution | None:
        if built := self.index.build(requirement).distribution:
            return built
        for years in _YEARS_BACK:
            day = now().date() - timedelta(days=365 * years)
            built = self.pythons.index_on(day, self.allowed_pythons).build(requirement, day).distribution
            if built and built.name != "unknown":
                return built
        return None
