"""The package index as one Python sees it: its releases, their dates, and what it would have given on any day."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import date
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

from packaging.tags import platform_tags
from packaging.version import InvalidVersion, Version

from dlmatrix.container_tests.harness.distributions import Distribution, installed_in
from dlmatrix.matrix.analysis.search.outcome import Packages
from dlmatrix.matrix.model.image import series_of
from dlmatrix.runners.packages.resolver import Resolver
from dlmatrix.runners.packages.uv_errors import account_in
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import NoVerdict

_END_OF_TIME = date(2999, 1, 1)
_AT_ONCE = 8


class Unresolvable(Exception):
    """No set of releases meets the requirements. The message is the resolver's reason."""


class Index:
    """What a search asks about packages. The `resolver` has to be on this machine."""

    def __init__(self, resolver: Resolver, python: str, cancel: CancelToken) -> None:
        self.resolver = resolver
        self.python = python  # its whole version
        self.python_series = series_of(python)
        self._cancel = cancel
        self._listed: dict[str, dict[Version, date | None]] = {}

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
        """
        options = []
        if day:
            options += [f"--exclude-newer={day}T23:59:59.999Z"]
            options += [f"--exclude-newer-package={name}=false" for name in undated]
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
            pins_file = written("pins.txt", (f"{name}=={version}" for name, version in (preferred or {}).items()))
            resolution = self.resolver.attempt(requirements, self.python, only_binary, options, pins_file)
        if resolution.refusal:
            raise Unresolvable(account_in(resolution.refusal).partition(" hint:")[0])
        # What comes from a URL has no release to search.
        return {name: version for name, version in resolution.pins.items() if version[0].isdigit()}

    def without_dates(self, names: Collection[str]) -> list[str]:
        """Those of these packages that have no release with an upload time."""

        def any_is_undated(*some: str) -> bool:
            options = ["--no-deps", f"--exclude-newer={_END_OF_TIME}"]
            return bool(self.resolver.attempt(some, self.python, options=options).refusal)

        if not any_is_undated(*names):
            return []
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            return [name for name, undated in zip(names, pool.map(any_is_undated, names), strict=True) if undated]

    def in_folders(self, packages: Packages) -> list[str]:
        """Those of these releases that a folder of wheels holds. uv offers them whatever the day."""
        folders = self._sources["find-links"]
        if not folders:
            return []
        held = {name: {release.public for release in self._list(name, [], folders)} for name in packages}
        return [name for name, version in packages.items() if version.partition("+")[0] in held[name]]

    def releases(self, name: str) -> list[Version]:
        """Every release that is not yanked and suits the Python and the platform, oldest first."""
        return sorted(self._listing(name))

    def released_on(self, name: str, version: str) -> date | None:
        """The day on which a release's first file was uploaded, if the index tells."""
        return self._listing(name).get(Version(version))

    def _listing(self, name: str) -> dict[Version, date | None]:
        if name not in self._listed:
            indexes = [*self._sources["index-url"], *self._sources["extra-index-url"]]
            if self.resolver.host.settings.is_offline:
                indexes = [url for url in indexes if not url.startswith("http")]
            self._listed[name] = self._list(name, indexes, self._sources["find-links"])
        return self._listed[name]

    def metadata(self, requirement: str) -> Distribution | None:
        """What one package says of itself, which may take building it. None if that fails."""
        with tempfile.TemporaryDirectory() as folder:
            self.resolver.unpack([requirement], self.python, folder)
            return next(iter(installed_in([Path(folder)]).values()), None)

    def _list(self, name: str, indexes: Sequence[str], folders: Sequence[str]) -> dict[Version, date | None]:
        from unearth import PackageFinder, TargetPython

        # It warns of each index that lacks the package, and its HTTP library prints every address.
        for library in ("unearth", "httpx", "httpx2", "httpcore", "httpcore2"):
            logging.getLogger(library).setLevel(logging.ERROR)
        self._cancel.check()
        if not (indexes or folders):
            return {}
        python, platform = Version(self.python).release, self.resolver.platform
        finder = PackageFinder(
            index_urls=[url for url in indexes if _exists(url)],
            find_links=[url for url in folders if _exists(url)],
            # uv takes an index without TLS as it is.
            trusted_hosts=[urlsplit(url).netloc.rpartition("@")[2] for url in indexes if url.startswith("http:")],
            target_python=TargetPython(python, platforms=platform.tags if platform else list(platform_tags())),
        )
        try:
            files = list(finder.find_all_packages(name))
        except Exception as error:  # each version of it has another HTTP library, with errors of its own
            raise NoVerdict(f"Could not list the releases of {name}: {error}. Check the network.") from None
        # Where there are wheels, a release without one is for another Python, and its source will hardly build.
        files = [file for file in files if file.link.is_wheel] or files
        uploads: dict[Version, list[date]] = {}
        for file in files:
            with suppress(InvalidVersion):
                days = uploads.setdefault(Version(Version(file.version or "").public), [])
                if file.link.upload_time:
                    days.append(file.link.upload_time.date())
        return {release: min(days, default=None) for release, days in uploads.items()}

    @cached_property
    def _sources(self) -> dict[str, list[str]]:
        return self.resolver.sources(self.python)


def _exists(source: str) -> bool:
    return "://" in source or Path(source).exists()
