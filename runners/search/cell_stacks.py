"""The stacks of a cell, on its own wheels or on top of an image."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from packaging.version import Version

from dlmatrix.matrix.analysis.search.outcome import THE_CELL, Packages, Stack
from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.axis import value_on
from dlmatrix.matrix.results.result import CellResult, Tested
from dlmatrix.runners.packages.environment_spec import environment_spec
from dlmatrix.runners.packages.index import Index
from dlmatrix.runners.packages.pythons import find_python
from dlmatrix.runners.packages.requirements import indexed_name_in
from dlmatrix.runners.packages.resolver import Platform, Resolver
from dlmatrix.runners.packages.resolver_input import ResolverInput
from dlmatrix.runners.packages.uv_host import LocalUv
from dlmatrix.runners.search.cell_trials import CellTrials, DoesNotBuild
from dlmatrix.runners.search.pythons import Pythons
from dlmatrix.runners.search.stack_builder import StackBuilder
from dlmatrix.runners.search.stacks import LayeredStacks, ResolvedStacks
from dlmatrix.runners.support.errors import CannotExist, NoVerdict


class CellStacks(StackBuilder):
    """`usual` is a run of the cell, whose Python and packages the stacks start from. By default it takes a look."""

    def __init__(
        self, executor: CellTrials, scratch: Path, is_of_releases: bool, usual: CellResult | None = None
    ) -> None:
        super().__init__(executor, scratch, is_of_releases)
        self.framework = executor.framework
        self._executor = executor
        self._usual = usual

    @cached_property
    def usual(self) -> CellResult:
        if self._usual:
            return self._usual
        with suppress(DoesNotBuild):
            return self._executor.look()
        try:
            return self._executor.look(bare=True)
        except DoesNotBuild:
            wanted = self._settings.python or self._executor.job.image.python or ">=3"
            if not (python := find_python(self._uv, str(wanted))):
                raise
            return CellResult("", self._executor.spec.cell.name, (), Tested(python=python.version))

    @property
    def usual_packages(self) -> Packages:
        return self.usual.packages

    @property
    def is_built_from_wheels(self) -> bool:
        """If not, it is an image or the user's own environment, and can only have other versions put on top."""
        return not (self.usual.tested.digest or isinstance(self._settings.python, Path))

    def installed_as(self, name: str) -> str:
        cell = self._executor.spec.cell
        if value := value_on(name, cell.axes):
            raise UsageError(f"{cell.name} holds {name} at {value}. Use a cell that has no such axis.")
        if name not in (*self.framework, self._executor.job.image.framework):
            return name
        if not self.is_built_from_wheels:
            raise UsageError(
                f"{name} is the framework, which nothing on top of an image or of --python can replace. "
                "Run the cell on its wheels, with --on local or --python VERSION, or bisect two tags of the image."
            )
        return next((own for own in self.framework if own in self.usual.packages), name)

    @cached_property
    def pythons(self) -> Pythons:
        executor, python = self._executor, self.usual.python or self.usual.tested.python
        if not python:
            raise UsageError(f"{self.usual.tested.image or self.usual.cell} has no Python, and so no packages.")
        is_here = executor.runner.name == "local" and not self.usual.tested.digest
        image = executor.job.image
        # A search resolves dozens of times, and each would try the download again.
        resolver = Resolver(self._uv, image, None if is_here else Platform(image.arch), downloads_python=False)
        return Pythons(Index(resolver, python, self._context.cancel), run_here=is_here)

    @cached_property
    def resolver_input(self) -> ResolverInput:
        read = super().resolver_input
        if resolution := self._executor.snapshot.resolution_of(self._executor.job):
            # The floors, or the lock file's versions, are the same on every day.
            chosen = resolution.names - set(self.framework)
            read.constraints += [f"{name}=={found}" for name, found in self.usual.packages.items() if name in chosen]
        return read

    @cached_property
    def resolved(self) -> ResolvedStacks:
        executor, job = self._executor, self._executor.job
        resolved = ResolvedStacks(
            self.pythons,
            self.tools,
            self.resolver_input,
            job.image.wheels,
            job.check.companions,
            self.framework,
            job.image.processor == "cpu",
            held=self.from_elsewhere,
        )
        if self.is_built_from_wheels:
            with suppress(NoVerdict, CannotExist):  # that it does not resolve today may be the very fault to find
                resolved.only_binary = environment_spec(job.image, self.index.resolver).only_binary
            is_a_project = any(package.is_a_project for package in self._with_packages)
            resolved.hides_unrequired = job.has_only_own_tests and is_a_project
            return resolved
        moving = {*self.resolver_input.named, self.package} - set(self.framework)
        held = {*executor.look(bare=True).packages, *self.framework} - moving | self.from_elsewhere
        return replace(resolved, wheels=(), base=self.usual.tested.digest or THE_CELL, held=held)

    def layered(self, stack: Stack, found: Packages) -> LayeredStacks:
        """Stacks on the same image or environment as this one, which was found to hold these packages."""
        base = replace(stack, chosen=frozenset(), packages={})
        if stack.pins or self._with_packages:
            found = self._executor.look(base, bare=True).packages
        fixed = {*self.framework, *(own.name for own in self.resolver_input.own)}
        return LayeredStacks(base, found, fixed, self.resolver_input.named, self._releases_if_known)

    @cached_property
    def _uv(self) -> LocalUv:
        return LocalUv(self._settings.package_index, self._context.cancel, self._context.root)

    @property
    def _usually_installed(self) -> Collection[str]:
        return {*self.usual.packages, *filter(None, map(indexed_name_in, self._executor.job.check.companions))}

    @property
    def _own_versions(self) -> Packages:
        return self.usual.packages

    def _releases_if_known(self, name: str) -> Sequence[Version]:
        """A search of images is worth finishing without an index."""
        with suppress(NoVerdict):
            return self.index.releases(name)
        return ()
