"""Making the stacks that a search tries: from the index on some day, at one release, or on top of an image."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property

from packaging.version import Version

from dlmatrix.matrix.analysis.search.outcome import NOTHING, Packages, Stack
from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.results.text import some
from dlmatrix.runners.packages.index import Index, Unresolvable
from dlmatrix.runners.packages.requirements import indexed_name_in, unpinned
from dlmatrix.runners.packages.resolver_input import ResolverInput

# A CPU cell may get a build of torch that needs none of these. A build that does need them pins them itself.
_OF_CUDA = re.compile(r"nvidia-.*|cuda-.*|triton")
_MOST_NAMES = 8


@dataclass
class ResolvedStacks:
    """Stacks that the resolver makes whole, so that one which cannot exist costs no run."""

    index: Index
    resolver_input: ResolverInput
    wheels: Sequence[str]  # the cell's own requirements, if the stacks are built from nothing
    companions: Sequence[str]
    framework: Collection[str]  # its names
    is_for_cpu: bool
    base: str = NOTHING
    held: Collection[str] = ()  # what the base has already, and keeps
    only_binary: Collection[str] = ()  # the packages that an ordinary run never builds from source

    @property
    def named(self) -> set[str]:
        return {*filter(None, map(indexed_name_in, self.wheels)), *self.resolver_input.named}

    def releases(self, name: str) -> Sequence[Version]:
        return self.index.releases(name)

    def resolve(self, wanted: Mapping[str, str | None], preferred: Packages) -> Stack | None:
        with suppress(Unresolvable):
            return self.exactly(wanted, preferred)
        return None

    def exactly(self, wanted: Mapping[str, str | None], preferred: Packages) -> Stack:
        """As `resolve`, but raises Unresolvable."""
        lines = [line for line in self.resolver_input.lines if line.startswith("-")]
        for name, version in self._searched(wanted).items():
            lines.append(f"{name}=={version}" if version else name)
        ignored = [*self.held, *(own.name for own in self.resolver_input.own)]
        return self.holding(self.index.resolve(lines, preferred=preferred, ignored=ignored))

    def on(self, day: date) -> Stack:
        """What was there to install at the end of a day. Raises Unresolvable."""
        return self.holding(self._install(self.wheels, [], day=day, undated=self.undated))

    def at_release(self, name: str, version: str, usual: Packages, day: date | None = None) -> Stack:
        """One package at this version, and the others as `usual` where they can be. Raises Unresolvable."""
        names = self.framework if name in self.framework else [name]
        freed = replace(self, companions=unpinned(self.companions, names), held=set(self.held) - {name})
        wheels, undated = unpinned(self.wheels, names), self.undated if day else ()
        return self.holding(freed._install(wheels, [f"{name}=={version}"], usual, day, undated))

    def holding(self, packages: Packages) -> Stack:
        """The stack that has just these packages."""
        pins = {name: version for name, version in replace(self, held=())._searched(packages).items() if version}
        return Stack(self.base, frozenset(pins.items()), packages=pins, python=self.index.python_series)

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

        def freeing(names: Collection[str]) -> dict[str, str]:
            return self.index.resolve(
                [*unpinned(wheels, names), *on_top],
                only_binary=self.only_binary,
                constraints=self.resolver_input.constraints,
                preferred=preferred,
                ignored=self.held,
                day=day,
                undated=undated,
            )

        try:
            return freeing(others & self.resolver_input.named)
        except Unresolvable:
            # On an early day, a pin that has no release yet is no conflict, and must not give way.
            if not (on_top and others) or (day and not self._resolves(wheels, day, undated)):
                raise
            return freeing(others)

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
            if name not in left_out and not (self.is_for_cpu and _OF_CUDA.fullmatch(name))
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
        versions = {name: version or preferred.get(name) for name, version in wanted.items() if name not in self.fixed}
        pins = {name: version for name, version in versions.items() if version and version != self.held.get(name)}
        return replace(self.base, pins=frozenset(pins.items()), packages={**self.held, **pins})
