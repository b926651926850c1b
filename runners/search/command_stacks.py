"""The stacks of a search that has a command in place of a cell. Each is built from nothing."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path

from dlmatrix.matrix.analysis.search.outcome import Packages
from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.validation import bad_range, version_range
from dlmatrix.runners.config.context import Context
from dlmatrix.runners.config.project import Project
from dlmatrix.runners.packages.index import Index
from dlmatrix.runners.packages.pythons import OLDEST_MINOR, find_python, minor_of
from dlmatrix.runners.packages.requirements import indexed_name_in
from dlmatrix.runners.packages.resolver import Resolver
from dlmatrix.runners.packages.uv_host import LocalUv
from dlmatrix.runners.packages.venv_cache import share_a_python
from dlmatrix.runners.search.command_trials import CommandTrials, OwnPackages
from dlmatrix.runners.search.pythons import Pythons
from dlmatrix.runners.search.stack_builder import StackBuilder
from dlmatrix.runners.search.stacks import ResolvedStacks


def pythons_of_the_project(context: Context) -> Pythons:
    """The usual one is that of --python, of .python-version, the one at hand, or else any that the project takes."""
    settings, project = context.settings, Project(context.root)
    uv, declared = LocalUv(settings.package_index, context.cancel, context.root), _declared_pythons(project)
    pinned = [line for line in project.text(".python-version").splitlines() if line.strip() and line[0] != "#"]
    at_hand = uv.settings.interpreter if (uv.settings.python or "0") in version_range(declared) else None
    wanted = str(settings.python or next(iter(pinned), None) or at_hand or declared).strip()
    if not (python := find_python(uv, wanted)):
        raise UsageError(f"uv can neither find nor download Python {wanted}. Put it on PATH, or give another --python.")
    resolver = Resolver(uv, None, downloads_python=False)
    resolver.interpreter = python.path
    return Pythons(Index(resolver, python.version, context.cancel), run_here=True)


def _declared_pythons(project: Project) -> str:
    return "" if any(bad_range("python", project.requires_python)) else project.requires_python


class CommandStacks(StackBuilder):
    """The project and what its tests need, as uv resolves them."""

    has_fixed_python = False

    def __init__(self, executor: CommandTrials, scratch: Path, is_of_releases: bool) -> None:
        super().__init__(executor, scratch, is_of_releases)
        self._executor = executor

    @property
    def pythons(self) -> Pythons:
        return self._executor.pythons

    @property
    def allowed_pythons(self) -> list[str]:
        declared = _declared_pythons(Project(self._context.root))
        older = [f"3.{minor}" for minor in range(OLDEST_MINOR, minor_of(self.index.python))]
        return [*(python for python in older if share_a_python(declared, f"=={python}.*")), self.index.python_series]

    @cached_property
    def usual_packages(self) -> Packages:
        return self.resolved.today().pins

    @cached_property
    def resolved(self) -> ResolvedStacks:
        given, executor = self.resolver_input, self._executor
        lines = [line for with_package in self._with_packages for line in with_package.requirements]
        libraries = [line for line in lines if indexed_name_in(line) in given.extras]
        executor.own = OwnPackages(self.tools, libraries, bool(self.from_elsewhere or given.from_urls or given.unread))
        return ResolvedStacks(self.pythons, self.tools, given, held=self.from_elsewhere)
