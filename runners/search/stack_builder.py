"""What a cell is made of, as a search needs to know it: its Python, its packages, and what goes on top."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from dlmatrix.matrix.analysis.search.outcome import NOTHING, THE_CELL, Packages, Stack
from dlmatrix.matrix.errors import UsageError, did_you_mean
from dlmatrix.matrix.results.result import CellResult
from dlmatrix.runners.packages.environment_spec import environment_spec
from dlmatrix.runners.packages.index import Index, Unresolvable
from dlmatrix.runners.packages.requirements import indexed_name_in
from dlmatrix.runners.packages.resolver import Platform, Resolver
from dlmatrix.runners.packages.resolver_input import ResolverInput
from dlmatrix.runners.packages.uv_host import LocalUv
from dlmatrix.runners.search.stacks import LayeredStacks, ResolvedStacks
from dlmatrix.runners.search.trials import TrialExecutor
from dlmatrix.runners.support.errors import CannotExist, NoVerdict

_SAME_TIME = timedelta(days=7)  # within which the packages that go with a release come out


class StackBuilder:
    """Makes the stacks of one cell. `usual` is a run of it, whose Python and packages they start from."""

    def __init__(self, executor: TrialExecutor, usual: CellResult, scratch: Path) -> None:
        self.usual = usual
        self._executor = executor
        self._settings = executor.context.settings
        self._scratch = scratch
        self._python = usual.python or usual.tested.python

    @property
    def is_built_from_wheels(self) -> bool:
        """If not, it is an image or the user's own environment, and can only have other versions put on top."""
        return not (self.usual.tested.digest or isinstance(self._settings.python, Path))

    @cached_property
    def package(self) -> str | None:
        """The name that --package gives, or that its framework is installed under here."""
        if not self._settings.package:
            return None
        name, framework = canonicalize_name(Requirement(self._settings.package).name), self._executor.framework
        if name not in (*framework, self._executor.job.image.framework):
            return name
        if not self.is_built_from_wheels:
            raise UsageError(
                f"{name} is the framework, which nothing on top of an image or of --python can replace. "
                "Run the cell on its wheels, with --on local or --python VERSION, or bisect two tags of the image."
            )
        return next((own for own in framework if own in self.usual.packages), name)

    @cached_property
    def index(self) -> Index:
        executor = self._executor
        if not self._python:
            raise UsageError(f"{self.usual.tested.image or self.usual.cell} has no Python, and so no packages.")
        is_here = executor.runner.name == "local" and not self.usual.tested.digest
        image = executor.job.image
        uv = LocalUv(self._settings.package_index, executor.context.cancel, executor.context.root)
        # A search resolves dozens of times, and each would try the download again.
        resolver = Resolver(uv, image, None if is_here else Platform(image.arch), downloads_python=False)
        return Index(resolver, self._python, executor.context.cancel)

    @cached_property
    def resolver_input(self) -> ResolverInput:
        given = self._executor.snapshot.with_packages
        if not given:
            return ResolverInput()
        stubs = Path(tempfile.mkdtemp(dir=self._scratch))
        read = ResolverInput.read(given, self.index, self.usual.packages, self.package, stubs)
        if resolution := self._executor.snapshot.resolution_of(self._executor.job):
            # The floors, or the lock file's versions, are the same on every day.
            chosen = resolution.names - {self.package, *self._executor.framework}
            read.constraints += [f"{name}=={found}" for name, found in self.usual.packages.items() if name in chosen]
        return read

    @cached_property
    def resolved(self) -> ResolvedStacks:
        """Stacks that are resolved as an ordinary run's would be."""
        executor, job = self._executor, self._executor.job
        companions = job.check.companions
        is_for_cpu = job.image.processor == "cpu"
        resolved = ResolvedStacks(
            self.index, self.resolver_input, job.image.wheels, companions, executor.framework, is_for_cpu
        )
        if self.is_built_from_wheels:
            with suppress(NoVerdict, CannotExist):  # that it does not resolve today may be the very fault to find
                resolved.only_binary = environment_spec(job.image, self.index.resolver).only_binary
            return resolved
        moving = {*self.resolver_input.named, self.package} - set(executor.framework)
        held = {*executor.look(bare=True).packages, *executor.framework} - moving
        return replace(resolved, wheels=(), base=self.usual.tested.digest or THE_CELL, held=held)

    def layered(self, stack: Stack, found: Packages) -> LayeredStacks:
        """Stacks on the same image or environment as this one, which was found to hold these packages."""
        base = replace(stack, pins=frozenset(), packages={})
        if stack.pins or self._executor.snapshot.with_packages:
            found = self._executor.look(base, bare=True).packages
        fixed = {*self._executor.framework, *(own.name for own in self.resolver_input.own)}
        return LayeredStacks(base, found, fixed, self.resolver_input.named, self._releases_if_known)

    def releases(self) -> list[Version]:
        """Those of --package that suit the cell's Python, and that its range takes in."""
        assert self.package
        wanted = Requirement(str(self._settings.package))
        listed = self.index.releases(self.package)
        if not listed:
            raise UsageError(
                f"The package index lists no release of {self.package} for Python {self._python}."
                f"{did_you_mean(self.package, self.usual.packages) or ' Check the name, and --package-index.'}"
            )
        if not (releases := list(wanted.specifier.filter(listed))):
            raise UsageError(f"No release fits {wanted}. They go from {listed[0]} to {listed[-1]}.")
        return releases

    def at_release(self, version: str) -> Stack:
        """--package at this version, with the others as usual where they can be. Raises Unresolvable."""
        assert self.package
        return self.resolved.at_release(self.package, version, self.usual.packages)

    def ways_to_install(self, version: str) -> Iterator[Stack]:
        """--package at this version beside the usual packages, and then beside those of its own time."""
        assert self.package
        with suppress(Unresolvable):
            yield self.at_release(version)
        released = self.index.released_on(self.package, version)
        if released and self.resolved.base == NOTHING:
            with suppress(Unresolvable, UsageError):
                yield self.resolved.at_release(self.package, version, {}, released + _SAME_TIME)

    def caveats(self) -> list[str]:
        """Sentences on what the search could not take into account."""
        notes = [
            f"The requirements of {label} could not be read, so what only it needs was not searched."
            for label in self.resolver_input.unread
        ]
        named = {*self.usual.packages, *map(indexed_name_in, self._executor.job.check.companions)}
        if self.package and self.package not in named:
            notes.append(f"An ordinary run does not hold {self.package}, so each trial added it.")
        return notes

    def _releases_if_known(self, name: str) -> Sequence[Version]:
        """A search of images is worth finishing without an index."""
        with suppress(NoVerdict):
            return self.index.releases(name)
        return ()
