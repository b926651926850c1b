"""The `supported` command: the oldest and the newest releases of a package with which a check passes."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from dlmatrix.matrix.analysis.search.supported import Support, find_supported
from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.axis import value_on
from dlmatrix.matrix.report.supported import SupportReport
from dlmatrix.runners.cli.invocation import Invocation
from dlmatrix.runners.cli.output import chosen_format, write_output
from dlmatrix.runners.cli.search import Search, carry_out
from dlmatrix.runners.config.project import Project
from dlmatrix.runners.packages.requirements import declared_range, static_metadata
from dlmatrix.runners.search.stack_builder import StackBuilder


class _Found(NamedTuple):
    package: str
    support: Support
    declared: SpecifierSet | None


def main(invocation: Invocation) -> str | None:
    """Prints the range. It fails if there is none, and under --strict if the declared range does not hold."""
    settings = invocation.settings
    style = chosen_format(settings, "supported")
    if not settings.package:
        raise UsageError("supported needs the package whose releases it is to try, as in: --package torch")
    if settings.good or settings.bad:
        raise UsageError("--good and --bad are for bisect. To try fewer releases, give a range: --package 'torch>=2'")
    found, finished = carry_out(invocation, "supported", partial(_find, invocation))
    report = SupportReport(*found, finished.effort)
    write_output(settings, report.json() if style == "json" else report.text())
    if found.support.inconclusive:
        return finished.problem or "inconclusive"
    return finished.problem or (report.objection if settings.strict else None)


def _find(invocation: Invocation, search: Search) -> _Found:
    executor = search.executor
    wanted = Requirement(str(invocation.settings.package))
    if value := value_on(canonicalize_name(wanted.name), executor.spec.cell.axes):
        raise UsageError(f"{executor.spec.cell.name} holds {wanted.name} at {value}. Use a cell that has no such axis.")
    builder = StackBuilder(executor, executor.look(), search.scratch)
    package, releases = str(builder.package), builder.releases()
    declared = _declared(
        invocation, builder, [package, *executor.framework] if package in executor.framework else [package]
    )
    usual = builder.usual.packages.get(package, "").partition("+")[0]
    names = list(map(str, releases))
    support = find_supported(package, names, builder.ways_to_install, search.trials, usual, declared)
    published = [release for release in builder.index.releases(package) if not release.is_prerelease]
    notes = [*support.notes, *builder.caveats()]
    if names[0] in support.working:
        limit = (
            "in the range given"
            if published and published[0] < releases[0]
            else f"for Python {builder.index.python_series}"
        )
        notes.append(f"{package} {names[0]} is the oldest release {limit}, so nothing older was tried.")
    has_newer = bool(published) and published[-1] > releases[-1]
    left_out = [str(release) for release in published if release not in wanted.specifier]
    return _Found(package, replace(support, notes=notes, left_out=left_out, has_newer=has_newer), declared)


def _declared(invocation: Invocation, builder: StackBuilder, names: list[str]) -> SpecifierSet | None:
    """What the library that --with installs allows, or else what the project beside the noxfile does."""
    project = static_metadata(Project(invocation.root))
    for own in (builder.resolver_input.own, [project] if project else []):
        for name in names:
            if (declared := declared_range(own, name, builder.index.python)) is not None:
                return declared
    if invocation.settings.strict:
        raise UsageError(
            f"--strict judges the project's own range of {names[0]}, and neither pyproject.toml nor a library "
            "in --with declares one. Add the dependency, or drop --strict."
        )
    return None
