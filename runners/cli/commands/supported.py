"""The `supported` command: the releases of a package with which a check passes, or the floors of all dependencies."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from dlmatrix.container_tests.harness.distributions import Distribution
from dlmatrix.matrix.analysis.search.floors import Floors, find_floors
from dlmatrix.matrix.analysis.search.outcome import Packages, Stack
from dlmatrix.matrix.analysis.search.supported import Support, find_supported
from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.report.floors import FloorsReport
from dlmatrix.matrix.report.supported import SupportReport
from dlmatrix.runners.cli.invocation import Invocation
from dlmatrix.runners.cli.output import chosen_format, write_output
from dlmatrix.runners.cli.search import Search, carry_out
from dlmatrix.runners.config.project import Project
from dlmatrix.runners.packages.index import Unresolvable
from dlmatrix.runners.packages.requirements import declared_range, parsed, requirements_of, static_metadata
from dlmatrix.runners.search.stack_builder import StackBuilder


class _Found(NamedTuple):
    package: str
    support: Support
    declared: SpecifierSet | None


class _FoundForAll(NamedTuple):
    declared: Sequence[Requirement]
    applying: Sequence[Requirement]
    packages: dict[str, _Found]
    floors: Floors
    notes: Sequence[str]


def main(invocation: Invocation) -> str | None:
    """Prints the range. It fails if there is none, and under --strict if the declared range does not hold."""
    settings = invocation.settings
    style = chosen_format(settings, "supported")
    if settings.good or settings.bad:
        raise UsageError("--good and --bad are for bisect. To try fewer releases, give a range: --package 'torch>=2'")
    report: SupportReport | FloorsReport
    if settings.package:
        found, finished = carry_out(invocation, "supported", partial(_find_one, invocation))
        report = SupportReport(*found, finished.effort)
        inconclusive, objection = found.support.inconclusive, report.objection
    else:
        (declared, applying, packages, floors, notes), finished = carry_out(
            invocation, "supported", partial(_find_all, invocation)
        )
        reports = {name: SupportReport(*found, finished.effort) for name, found in packages.items()}
        report = FloorsReport(declared, applying, reports, floors, notes, finished.effort)
        inconclusive, objection = floors.inconclusive, " ".join(report.objections) or None
    write_output(settings, report.json() if style == "json" else report.text())
    if inconclusive:
        return finished.problem or "inconclusive"
    return finished.problem or (objection if settings.strict else None)


def _find_one(invocation: Invocation, search: Search) -> _Found:
    builder = search.builder
    package = str(builder.package)
    declared = _declared(invocation, builder, package)
    if declared is None and invocation.settings.strict:
        raise UsageError(
            f"--strict judges the project's own range of {package}, and neither pyproject.toml nor a library "
            "in --with declares one. Add the dependency, or drop --strict."
        )
    found = _search(invocation, search, package, declared)
    return found._replace(support=replace(found.support, notes=[*found.support.notes, *builder.caveats()]))


def _find_all(invocation: Invocation, search: Search) -> _FoundForAll:
    builder = search.builder
    lines = [line for own in next(iter(_projects(invocation, builder)), ()) for line in requirements_of(own)]
    declared = [one for one in map(parsed, lines) if one and "extra" not in str(one.marker)]
    python = {"python_version": builder.index.python_series, "python_full_version": builder.index.python}
    applying, notes = [], builder.caveats()
    for requirement in declared:
        name = canonicalize_name(requirement.name)
        if requirement.url or name in builder.from_elsewhere:
            continue
        try:
            if not requirement.marker or requirement.marker.evaluate(python):
                builder.releases(builder.installed_as(name))
                applying.append(requirement)
        except UsageError as why:
            if invocation.settings.strict:
                raise
            notes.append(f"{name} was not searched. {why}")
    if not applying:
        raise UsageError(
            "Neither pyproject.toml nor a library in --with declares a dependency whose releases can be tried. "
            f"Add --with ., or name a package, as in: --package torch {' '.join(notes)}".strip()
        )
    packages: dict[str, _Found] = {}
    for name in dict.fromkeys(canonicalize_name(requirement.name) for requirement in applying):
        package = builder.installed_as(name)
        found = packages[name] = _search(invocation, search, package, _declared(invocation, builder, package))
        if found.support.inconclusive:
            return _FoundForAll(declared, applying, packages, Floors(inconclusive=found.support.inconclusive), notes)

    working = {found.package: found.support.working for found in packages.values()}
    floors = find_floors(working, builder.ways_to_install, search.trials)
    versions = {name: floors.versions[found.package] for name, found in packages.items() if floors.versions}
    return _FoundForAll(declared, applying, packages, replace(floors, versions=versions), notes)


def _search(invocation: Invocation, search: Search, package: str, declared: SpecifierSet | None) -> _Found:
    builder, wanted = search.builder, Requirement(invocation.settings.package or package).specifier
    releases = builder.releases(package)
    anywhere = [release for release in builder.index.all_releases(package) if not release.is_prerelease]
    # The declared floor is tried even if it would have to be built.
    floor = next((release for release in anywhere if declared and _has_a_floor(declared) and release in declared), None)
    names = list(map(str, sorted({*releases, *([floor] if floor and floor in wanted else [])})))
    usual = builder.usual_packages.get(package, "").partition("+")[0]

    def ways(version: str) -> Iterator[Stack]:
        return builder.ways_to_install({package: version})

    def beside(version: str, others: Packages) -> Stack | None:
        with suppress(Unresolvable):
            return builder.freeing([package]).at_releases({package: version}, others)
        return None

    support = find_supported(package, names, ways, search.trials, usual, declared, invocation.settings.strict, beside)
    published = [release for release in builder.index.releases(package) if not release.is_prerelease]
    notes = list(support.notes)
    if names[0] in support.working:
        is_narrowed = published and published[0] < Version(names[0])
        limit = "in the range given" if is_narrowed else f"with a wheel for Python {builder.index.python_series}"
        notes.append(f"No release of {package} {limit} is older than {names[0]}, so nothing older was tried.")
    support = replace(
        support,
        notes=notes,
        left_out=[str(release) for release in published if release not in wanted],
        elsewhere=[str(release) for release in anywhere if release not in published and str(release) not in names],
        has_newer=bool(published) and published[-1] > releases[-1],
    )
    return _Found(package, support, declared)


def _has_a_floor(declared: SpecifierSet) -> bool:
    return any(part.operator not in ("<", "<=", "!=") for part in declared)


def _projects(invocation: Invocation, builder: StackBuilder) -> list[list[Distribution]]:
    """The libraries that --with installs, and then the project beside the noxfile."""
    project = static_metadata(Project(invocation.root))
    return list(filter(None, [builder.resolver_input.own, [project] if project else []]))


def _declared(invocation: Invocation, builder: StackBuilder, package: str) -> SpecifierSet | None:
    names = [package, *builder.framework] if package in builder.framework else [package]
    for own in _projects(invocation, builder):
        for name in names:
            if (declared := declared_range(own, name, builder.index.python)) is not None:
                return declared
    return None
