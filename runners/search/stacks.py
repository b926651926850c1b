"""Making the stacks that a search tries: from the index on some day, at one release, or on top of an image."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property

from packaging.version import Version

from dlmatrix.matrix.analysis.search.outcome import BUILD_TOOL, NOTHING, PYTHON, Packages, Stack, is_installed
from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.results.text import some
from dlmatrix.runners.packages.index import Index, Unresolvable
from dlmatrix.runners.packages.requirements import indexed_name_in, requirements_of, unpinned
from dlmatrix.runners.packages.resolver import PYTHONS
from dlmatrix.runners.packages.resolver_input import ResolverInput
from dlmatrix.runners.search.build_tools import BuildTools
from dlmatrix.runners.search.lock_files import LockFile
from dlmatrix.runners.search.pythons import Pythons

# A CPU cell may get a build of torch that needs none of these. A build that does need them pins them itself.
_OF_CUDA = re.compile(r"nvidia-.*|cuda-.*|triton")
_MOST_NAMES = 8


@dataclass
class ResolvedStacks:
    """Stacks that the resolver makes whole, so that one which cannot exist costs no run."""

    pythons: Pythons
    tools: BuildTools
    resolver_input: ResolverInput
    wheels: Sequence[str] = ()  # the cell's own requirements, if the stacks are built from nothing
    companions: Sequence[str] = ()
    framework: Collection[str] = ()  # its names
    is_for_cpu: bool = False
    base: str = NOTHING
    held: Collection[str] = ()  # what the base has already and keeps, or what the project takes from elsewhere
    only_binary: Collection[str] = ()  # the packages that an ordinary run never builds from source
    python: str = ""  # the minor version, if it is not the usual one
    commit: str = ""
    hides_unrequired: bool = False  # the cell's other wheels only bound versions, as for a project's own tests

    @property
    def index(self) -> Index:
        return self.pythons.index_for(self.python)

    @property
    def named(self) -> set[str]:
        return {*filter(None, map(indexed_name_in, self.wheels)), *self.resolver_input.named}

    @cached_property
    def declared(self) -> set[str]:
        """The named packages, with those that the user's own require."""
        lines = [line for own in self.resolver_input.own for line in requirements_of(own)]
        return {*self.named, *filter(None, map(indexed_name_in, lines))}

    def like(self, stack: Stack) -> ResolvedStacks:
        """Stacks on the same Python and the same commit as this one."""
        return replace(self, python=stack.python, commit=stack.commit)

    def releases(self, name: str) -> Sequence[Version]:
        if name == PYTHON:
            return sorted(map(Version, PYTHONS))
        return self.index.releases(name.removeprefix(BUILD_TOOL))

    def resolve(self, wanted: Mapping[str, str | None], preferred: Packages) -> Stack | None:
        settled = {name: wanted[name] or preferred.get(name, "") for name in wanted if not is_installed(name)}
        lines = list(self.resolver_input.options)
        for name, version in self._searched(wanted).items():
            lines.append(f"{name}=={version}" if version else name)
        ignored = [*self.held, *(own.name for own in self.resolver_input.own)]
        with suppress(Unresolvable):
            stacks = replace(self, python=settled.get(PYTHON, self.python))
            packages = stacks.index.resolve(lines, preferred=_installed(preferred), ignored=ignored)
            return stacks.holding(packages, {name: version for name, version in settled.items() if name != PYTHON})
        return None

    def today(self) -> Stack:
        """What an ordinary run would install."""
        return self.holding(self._today)

    def on(self, day: date, python: str = "") -> Stack:
        """What there was to install, and to build with, at the end of a day. Raises Unresolvable."""
        stacks = replace(self, python=python)
        return stacks._of_its_day(stacks._install(self.wheels, [], day=day, undated=self.undated), day)

    def at_releases(self, versions: Packages, usual: Packages, day: date | None = None) -> Stack:
        """Some packages at these versions, and the others as `usual` where they can be. Raises Unresolvable."""
        names = {*versions, *(self.framework if versions.keys() & set(self.framework) else ())}
        freed = replace(self, companions=unpinned(self.companions, names), held=set(self.held) - set(versions))
        wheels, undated = unpinned(self.wheels, names), self.undated if day else ()
        pins = [f"{name}=={version}" for name, version in versions.items()]
        packages = freed._install(wheels, pins, _installed(usual), day, undated)
        return self._of_its_day(packages, day) if day else self.holding(packages)

    def locked(self, lock: LockFile, python: str) -> Stack:
        """What a lock file has, and the newest release of anything else that is needed. Raises Unresolvable."""
        given = self.resolver_input.freeing(lock.names)
        given.constraints += lock.constraints
        freed = replace(self, resolver_input=given, companions=unpinned(self.companions, lock.names), python=python)
        return freed.holding(freed._install(unpinned(self.wheels, lock.names), lock.requirements))

    def holding(self, packages: Packages, tools: Packages | None = None) -> Stack:
        """The stack that has just these packages, built with no newer tools than these."""
        pins = {name: version for name, version in replace(self, held=())._searched(packages).items() if version}
        if self.base == NOTHING:
            pins[PYTHON] = self.python or self.index.python_series
        return replace(Stack.of({**pins, **(tools or {})}, self.base), commit=self.commit)

    def _of_its_day(self, packages: Packages, day: date) -> Stack:
        return self.holding(packages, self.tools.on(day, packages, self.index))

    @cached_property
    def undated(self) -> list[str]:
        """The packages that the index gives no upload times for. They stay as they are today."""
        today = self._today
        undated = self.index.without_dates(today)
        if undated and not today.keys() - {*undated, *self.index.in_folders(today)}:
            raise UsageError(
                f"The package index gives no upload times for {some(undated, _MOST_NAMES)}, so it cannot be "
                "set back to a day. Give two run ids, or --package with two versions, or a --package-index that "
                "has upload times."
            )
        return undated

    def caveats(self) -> list[str]:
        """Sentences on the packages that do not change with the day, although they could."""
        today = self._today
        fixed = {*self.undated, *self.index.in_folders(today)}
        loose = [name for name in today if name in fixed and not self._is_pinned(name)]
        names = [f"{name} {today[name]}" for name in loose if len(self.index.releases(name)) > 1]
        if not names:
            return []
        return [
            f"There are no upload times for {some(names, _MOST_NAMES)}, so every day has that as it is today. "
            "To search such a package, give it as --package."
        ]

    @cached_property
    def _today(self) -> dict[str, str]:
        try:
            return self._install(self.wheels, [])
        except Unresolvable as why:
            raise UsageError(f"The requirements do not resolve today, so no day can be set beside it: {why}") from None

    def _is_pinned(self, name: str) -> bool:
        lines = [line for line in [*self.wheels, *self.resolver_input.lines] if indexed_name_in(line) == name]
        return any(re.search(r"==[^*;,]+(;|$)", line) for line in lines)

    def _install(
        self,
        wheels: Sequence[str],
        pins: Sequence[str],
        preferred: Packages | None = None,
        day: date | None = None,
        undated: Collection[str] = (),
    ) -> dict[str, str]:
        """Resolves all that a run installs. As there, what goes on top may replace any wheel but the framework."""
        on_top = [*self.resolver_input.lines, *self.companions, *pins]
        others = set(filter(None, map(indexed_name_in, wheels))) - set(self.framework)

        def resolve(cell_wheels: Sequence[str], preferred: Packages | None) -> dict[str, str]:
            return self.index.resolve(
                [*cell_wheels, *on_top],
                only_binary=self.only_binary,
                constraints=self.resolver_input.constraints,
                preferred=preferred,
                ignored=self.held,
                day=day,
                undated=undated,
            )

        try:
            packages = resolve(unpinned(wheels, others & self.resolver_input.named), preferred)
        except Unresolvable:
            # On an early day, a pin that has no release yet is no conflict, and must not give way.
            if not (on_top and others) or (day and not self._resolves(wheels, day, undated)):
                raise
            packages = resolve(unpinned(wheels, others), preferred)
        if self.hides_unrequired and others:
            return resolve([line for line in wheels if indexed_name_in(line) not in others], packages)
        return packages

    def _resolves(self, wheels: Sequence[str], day: date, undated: Collection[str]) -> bool:
        with suppress(Unresolvable):
            return bool(self.index.resolve(wheels, day=day, undated=undated))
        return False

    def _searched(self, packages: Mapping[str, str | None]) -> dict[str, str | None]:
        """Those that a stack pins, with no mark of a build for CPUs: the installer chooses that build by itself."""
        left_out = {*self.held, *(own.name for own in self.resolver_input.own)}
        return {
            name: version and version.removesuffix("+cpu")
            for name, version in packages.items()
            if is_installed(name) and name not in left_out and not (self.is_for_cpu and _OF_CUDA.fullmatch(name))
        }


@dataclass
class LayeredStacks:
    """Stacks that put other versions on top of an image or an environment. They can take nothing away from it."""

    base: Stack
    held: Packages  # by the base
    fixed: Collection[str]  # the framework and the user's own packages, which nothing on top can replace
    named: Collection[str]
    releases_of: Callable[[str], Sequence[Version]]

    def releases(self, name: str) -> Sequence[Version]:
        return self.releases_of(name)

    def resolve(self, wanted: Mapping[str, str | None], preferred: Packages) -> Stack:
        movable = [name for name in wanted if is_installed(name) and name not in self.fixed]
        versions = {name: wanted[name] or preferred.get(name) for name in movable}
        pins = {name: version for name, version in versions.items() if version and version != self.held.get(name)}
        return replace(self.base, chosen=frozenset(pins.items()), packages={**self.held, **pins})


def _installed(packages: Packages) -> dict[str, str]:
    return {name: version for name, version in packages.items() if is_installed(name)}
