"""The package index as one Python sees it: its releases, their dates, and what it would have given on any day."""

from __future__ import annotations

import copy
import logging
import re
import shutil
import tempfile
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import date, timedelta
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import Tag, parse_tag, platform_tags
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from dlmatrix.container_tests.harness.distributions import Distribution, installed_in
from dlmatrix.container_tests.harness.floors import LARGEST_SOURCE
from dlmatrix.container_tests.harness.lock import Lock, Locked, lock_text, read_lock
from dlmatrix.matrix.analysis.search.outcome import Packages
from dlmatrix.matrix.model.image import series_of
from dlmatrix.runners.packages.pythons import first_day_of
from dlmatrix.runners.packages.resolver import Resolver
from dlmatrix.runners.packages.uv_errors import account_in, failed_build, tools_in
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import NoVerdict

if TYPE_CHECKING:
    from unearth import Package

_END_OF_TIME = date(2999, 1, 1)
_AT_ONCE = 8
_SETUPTOOLS_FOR_UV = date(2019, 2, 6)  # since 40.8, which is the oldest that uv builds with
_parsed_tags = cache(parse_tag)  # NumPy alone has thousands of wheels
_TELLING_TOOLS = {"RUST_LOG": "uv_dispatch=debug"}
SAME_TIME = timedelta(days=7)  # within which the packages that go with a release come out


class Unresolvable(Exception):
    """No set of releases meets the requirements. The message is the resolver's reason."""


class Build(NamedTuple):
    """What came of building one package."""

    distribution: Distribution | None  # None if it did not build
    tools: Sequence[str]  # the names of all that was installed to build it


class Index:
    """What a search asks about packages. The `resolver` has to be on this machine."""

    def __init__(self, resolver: Resolver, python: str, cancel: CancelToken) -> None:
        self.resolver = resolver
        self.python = python  # its whole version
        self._cancel = cancel
        self._listed: dict[str, dict[Version, date | None]] = {}
        # These hold for every Python, and are shared with the indexes that `for_python` makes.
        self._files: dict[tuple[str, bool], list[Package]] = {}
        self._from_source: set[tuple[str, str, str]] = set()  # each a Python, a package and its version
        self._too_large_to_build: set[str] = set()

    @property
    def python_series(self) -> str:
        return series_of(self.python)

    def for_python(self, python: str, interpreter: str | None) -> Index:
        """The same index as another Python sees it. `interpreter` is the path of that, if it is on this machine."""
        other = copy.copy(self)
        other.resolver, other.python, other._listed = copy.copy(self.resolver), python, {}
        other.resolver.interpreter = interpreter
        return other

    def resolve(
        self,
        requirements: Sequence[str],
        *,
        only_binary: Collection[str] = (),
        constraints: Sequence[str] = (),
        preferred: Packages | None = None,
        ignored: Collection[str] = (),
        day: date | None = None,
        undated: Collection[str] = (),
    ) -> dict[str, str]:
        """The releases that would be installed, today or at the end of a `day` in UTC. Raises Unresolvable.

        What is `ignored` is left out with all that only it requires, and the day does not hold for the `undated`.
        A release that does not build is among them all the same, as that is a failure which a trial has to show.
        """
        options = [f"--only-binary={name}" for name in sorted(self._too_large_to_build)]
        if day:
            options += [_until(day), *(f"--exclude-newer-package={name}=false" for name in undated)]
        unbuilt: dict[str, str] = {}
        retried = set()
        while True:
            lock, refusal = self._lock(requirements, only_binary, constraints, preferred, [*ignored, *unbuilt], options)
            if not refusal:
                break
            name, version = failed_build(refusal) or ("", "")
            if not version or name in unbuilt:
                raise Unresolvable(account_in(refusal).partition(" hint:")[0])
            if name in retried:
                unbuilt[name] = version
            else:
                retried.add(name)
                self._learn_requirements(name, version)
        # What comes from a URL has no release to search.
        released = [package for package in lock.values() if package.is_from_an_index]
        self._note_sources(released, unbuilt)
        return {package.name: package.version for package in released} | unbuilt

    def is_from_source(self, name: str, version: str) -> bool:
        """Whether a release that has been resolved has no wheel for this Python."""
        return (self.python_series, name, version) in self._from_source

    def without_dates(self, names: Collection[str]) -> list[str]:
        """Those of these packages that have no release with an upload time."""

        def any_is_undated(*some: str) -> bool:
            options = ["--no-deps", f"--exclude-newer={_END_OF_TIME}"]
            refusal = self.resolver.attempt(some, self.python, options=options).refusal
            return bool(refusal) and not failed_build(refusal)

        if not any_is_undated(*names):
            return []
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            return [name for name, undated in zip(names, pool.map(any_is_undated, names), strict=True) if undated]

    def in_folders(self, packages: Packages) -> list[str]:
        """Those of these releases that a folder of wheels holds. uv offers them whatever the day."""
        if not self._sources["find-links"]:
            return []
        held = {name: map(str, self._uploads(self._suitable(name, in_folders=True))) for name in packages}
        return [name for name, version in packages.items() if version.partition("+")[0] in held[name]]

    def releases(self, name: str) -> list[Version]:
        """Every release that is not yanked and suits the Python and the platform, oldest first."""
        return sorted(self._listing(name))

    def all_releases(self, name: str) -> list[Version]:
        """As `releases`, with those for any other Python or platform."""
        return sorted(self._uploads(self._all_files(name)))

    def released_on(self, name: str, version: str) -> date | None:
        """The day on which a release's first file was uploaded, if the index tells."""
        release = Version(version)
        return self._listing(name).get(release) or self._uploads(self._all_files(name)).get(release)

    def by_day(self, name: str) -> dict[date, Version]:
        """The days on which the package's newest release changed, each with that release."""
        dated = [(day, release) for release, day in self._listing(name).items() if day and not release.is_prerelease]
        newest: dict[date, Version] = {}
        for day, release in sorted(dated):
            if not newest or release > next(reversed(newest.values())):
                newest[day] = release
        return newest

    def day_for_tools(self, day: date) -> date:
        """The day itself, unless the build tools of that day would not run on this Python or under uv."""
        return max(day, first_day_of(self.python_series), _SETUPTOOLS_FOR_UV)

    def build(self, requirement: str, day: date | None = None, *, compiles: bool = True) -> Build:
        """Builds one package with the tools of a day, or today's. Unless it `compiles`, it ends at the compiler."""
        options = ["--no-cache", _until(self.day_for_tools(day))] if day else []
        variables = _TELLING_TOOLS | ({} if compiles else {"CC": "false", "CXX": "false"})
        with tempfile.TemporaryDirectory() as folder:
            said = self.resolver.unpack([requirement], self.python, folder, options, variables).output
            return Build(next(iter(installed_in([Path(folder)]).values()), None), tools_in(said))

    def build_wheel(self, source: str, day: date, into: Path) -> Sequence[str]:
        """Builds a source folder with the tools of a day, if they can, and gives their names."""
        options = [_until(self.day_for_tools(day)), f"--out-dir={into}"]
        reply = self.resolver.build_wheel(source, self.python_series, options, _TELLING_TOOLS)
        if reply.code:  # a back end may have begun to write
            shutil.rmtree(into, ignore_errors=True)
        return tools_in(reply.output)

    def _lock(
        self,
        requirements: Sequence[str],
        only_binary: Collection[str],
        constraints: Sequence[str],
        preferred: Packages | None,
        ignored: Collection[str],
        options: Sequence[str],
    ) -> tuple[Lock, str]:
        """uv's lock, or else its refusal."""
        options = list(options)
        with tempfile.TemporaryDirectory() as folder:

            def written(name: str, lines: Iterable[str]) -> Path:
                path = Path(folder, name)
                path.write_text("\n".join(lines), encoding="utf-8")
                return path

            if constraints:
                options.append(f"--constraints={written('constraints.txt', constraints)}")
            if ignored:
                overrides = [f"{name}; sys_platform == 'none'" for name in ignored]
                options.append(f"--overrides={written('overrides.txt', overrides)}")
            tables = [Locked(f'name = "{name}"\nversion = "{version}"') for name, version in (preferred or {}).items()]
            path = written("pylock.toml", [lock_text(tables)])
            refusal = self.resolver.attempt(requirements, self.python, only_binary, options, path).refusal
            return ({} if refusal else read_lock(path)), refusal

    def _learn_requirements(self, name: str, version: str) -> None:
        """Has uv read a source distribution with the tools of its own time. uv remembers what it requires."""
        if released := self.released_on(name, version):
            day = self.day_for_tools(released + SAME_TIME)
            self.resolver.attempt([f"{name}=={version}"], self.python, options=[_until(day)])

    def _note_sources(self, packages: Iterable[Locked], unbuilt: Packages) -> None:
        self._from_source.update((self.python_series, *pin) for pin in unbuilt.items())
        for package in packages:
            if not package.has_wheels:
                self._from_source.add((self.python_series, package.name, package.version))
            elif package.source_bytes > LARGEST_SOURCE and "-none-any.whl" not in package.text:
                self._too_large_to_build.add(package.name)

    def _listing(self, name: str) -> dict[Version, date | None]:
        if name not in self._listed:
            self._listed[name] = self._uploads(self._suitable(name))
        return self._listed[name]

    def _suitable(self, name: str, in_folders: bool = False) -> list[Package]:
        tags, python = self._tags(), self.python
        files = [file for file in self._all_files(name, in_folders) if _allows(file.link.requires_python, python)]
        files = [file for file in files if not (file.link.is_wheel and tags.isdisjoint(_tags_of(file.link.filename)))]
        wheels = [file for file in files if file.link.is_wheel]
        # Of a compiled package, a release with no wheel here is for another Python, and its source will hardly build.
        is_compiled = any(not re.search(r"-none-any\.whl$", file.link.filename) for file in wheels)
        return wheels if is_compiled else files

    def _tags(self) -> frozenset[Tag]:
        platform = self.resolver.platform
        return _supported_tags(self.python_series, tuple(platform.tags if platform else platform_tags()))

    @staticmethod
    def _uploads(files: Iterable[Package]) -> dict[Version, date | None]:
        uploads: dict[Version, list[date]] = {}
        for file in files:
            with suppress(InvalidVersion):
                days = uploads.setdefault(Version(Version(file.version or "").public), [])
                if file.link.upload_time:
                    days.append(file.link.upload_time.date())
        return {release: min(days, default=None) for release, days in uploads.items()}

    def _all_files(self, name: str, in_folders: bool = False) -> list[Package]:
        key = canonicalize_name(name), in_folders
        if key not in self._files:
            indexes = [] if in_folders else [*self._sources["index-url"], *self._sources["extra-index-url"]]
            if self.resolver.host.settings.is_offline:
                indexes = [url for url in indexes if not url.startswith("http")]
            self._files[key] = self._list(name, indexes, self._sources["find-links"])
        return self._files[key]

    def _list(self, name: str, indexes: Sequence[str], folders: Sequence[str]) -> list[Package]:
        from unearth import PackageFinder

        # It warns of each index that lacks the package, and its HTTP library prints every address.
        for library in ("unearth", "httpx", "httpx2", "httpcore", "httpcore2"):
            logging.getLogger(library).setLevel(logging.ERROR)
        self._cancel.check()
        if not (indexes or folders):
            return []
        finder = PackageFinder(
            index_urls=[url for url in indexes if _exists(url)],
            find_links=[url for url in folders if _exists(url)],
            # uv takes an index without TLS as it is.
            trusted_hosts=[urlsplit(url).netloc.rpartition("@")[2] for url in indexes if url.startswith("http:")],
            ignore_compatibility=True,
        )
        try:
            return list(finder.find_all_packages(name))
        except Exception as error:  # each version of it has another HTTP library, with errors of its own
            raise NoVerdict(f"Could not list the releases of {name}: {error}. Check the network.") from None

    @cached_property
    def _sources(self) -> dict[str, list[str]]:
        return self.resolver.sources(self.python)


@cache
def _supported_tags(python: str, platforms: tuple[str, ...]) -> frozenset[Tag]:
    from unearth import TargetPython

    return frozenset(TargetPython(Version(python).release, platforms=list(platforms)).supported_tags())


def _tags_of(wheel: str) -> frozenset[Tag]:
    return _parsed_tags("-".join(wheel.removesuffix(".whl").split("-")[-3:]))


@cache
def _allows(pythons: str | None, python: str) -> bool:
    with suppress(InvalidSpecifier):  # which uv passes over too
        return SpecifierSet(pythons or "").contains(python, prereleases=True)
    return True


def _until(day: date) -> str:
    return f"--exclude-newer={day}T23:59:59.999Z"


def _exists(source: str) -> bool:
    return "://" in source or Path(source).exists()
