"""Asking the package index, from this machine, what a cell's Python would get."""

from __future__ import annotations

import logging
import os
import re
import shlex
import sys
import tempfile
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

from packaging.tags import platform_tags
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from dlmatrix.container_tests.harness.distributions import Distribution, installed_in
from dlmatrix.container_tests.harness.layers import UNREACHABLE_SIGNS
from dlmatrix.container_tests.harness.pip_config import uv_variables
from dlmatrix.matrix.analysis.search.outcome import Packages
from dlmatrix.matrix.model.image import Image
from dlmatrix.runners.hosts.base import Reply, explain
from dlmatrix.runners.hosts.local import LocalHost
from dlmatrix.runners.runtimes.uv_program import own_uv
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import NoVerdict

_END_OF_TIME = date(2999, 1, 1)
_GLIBC = 35  # of the oldest Linux that today's hosts and images have
_AT_ONCE = 8


class Unresolvable(Exception):
    """No set of releases meets the requirements. The message is the resolver's reason."""


@dataclass(frozen=True)
class Target:
    """What packages are resolved for."""

    python: str  # its version
    architecture: str | None = None  # of a Linux host or image. None is this machine


class Index:
    """The index as the user's uv and pip settings, --package-index and the cell's own `index` make it up."""

    def __init__(self, image: Image, package_index: str | None, target: Target, cancel: CancelToken) -> None:
        variables = uv_variables(os.environ, package_index)
        if image.index:
            variables["UV_INDEX"] = f"{image.index} {os.environ.get('UV_INDEX', '')}".strip()
            variables |= {"UV_PRERELEASE": "allow", "UV_INDEX_STRATEGY": "first-index"}
        self.target = target
        self._is_offline = "UV_OFFLINE" in {**os.environ, **variables}
        self._host = LocalHost({**variables, "UV_NO_WRAP": "1", "UV_PYTHON_DOWNLOADS": "never"})
        self._cancel = cancel
        self._listed: dict[str, dict[Version, date | None]] = {}

    def resolve(
        self,
        requirements: Sequence[str],
        *,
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
            files = {
                "--constraints": constraints,
                "--overrides": [f"{name}; sys_platform == 'none'" for name in ignored],
                "--output-file": [f"{name}=={version}" for name, version in (preferred or {}).items()],
            }
            for option, lines in files.items():
                if lines:
                    path = Path(folder, f"{option.strip('-')}.txt")
                    path.write_text("\n".join(lines), encoding="utf-8")
                    options += [option, str(path)]
            reply = self._compile(requirements, options)
        if reply.code:
            raise Unresolvable(_reason(reply.errors))
        pins = re.findall(r"^([\w.-]+)(?:\[.*\])?==([^\s;]+)", reply.output, re.MULTILINE)
        return {canonicalize_name(name): version for name, version in pins}

    def without_dates(self, names: Collection[str]) -> list[str]:
        """Those of these packages that have no release with an upload time."""

        def is_undated(name: str) -> bool:
            return bool(self._compile([name], ["--no-deps", f"--exclude-newer={_END_OF_TIME}"]).code)

        if not self._compile(list(names), ["--no-deps", f"--exclude-newer={_END_OF_TIME}"]).code:
            return []
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            return [name for name, undated in zip(names, pool.map(is_undated, names), strict=True) if undated]

    def in_folders(self, packages: Packages) -> list[str]:
        """Those of these releases that a folder of wheels holds. uv offers them whatever the day."""
        folders = self._sources["find-links"]
        if not folders:
            return []
        held = {name: {release.public for release in self._list(name, [], folders)} for name in packages}
        return [name for name, version in packages.items() if version.partition("+")[0] in held[name]]

    def releases(self, name: str) -> list[Version]:
        """Every release that is not yanked and suits the target, oldest first."""
        return sorted(self._listing(name))

    def released_on(self, name: str, version: str) -> date | None:
        """The day on which a release's first file was uploaded, if the index tells."""
        return self._listing(name).get(Version(version))

    def _listing(self, name: str) -> dict[Version, date | None]:
        if name not in self._listed:
            indexes = [*self._sources["index-url"], *self._sources["extra-index-url"]]
            if self._is_offline:
                indexes = [url for url in indexes if not url.startswith("http")]
            self._listed[name] = self._list(name, indexes, self._sources["find-links"])
        return self._listed[name]

    def metadata(self, requirement: str) -> Distribution | None:
        """What one package says of itself, which may take building it. None if that fails."""
        with tempfile.TemporaryDirectory() as folder:
            self._uv(["install", "--no-deps", "--target", folder, *self._target_options, requirement])
            return next(iter(installed_in([Path(folder)]).values()), None)

    def _list(self, name: str, indexes: Sequence[str], folders: Sequence[str]) -> dict[Version, date | None]:
        from unearth import PackageFinder, TargetPython

        # It warns of each index that lacks the package, and its HTTP library prints every address.
        for library in ("unearth", "httpx", "httpx2", "httpcore", "httpcore2"):
            logging.getLogger(library).setLevel(logging.ERROR)
        self._cancel.check()
        if not (indexes or folders):
            return {}
        python = Version(self.target.python).release
        finder = PackageFinder(
            index_urls=[url for url in indexes if _exists(url)],
            find_links=[url for url in folders if _exists(url)],
            # uv takes an index without TLS as it is.
            trusted_hosts=[urlsplit(url).netloc.rpartition("@")[2] for url in indexes if url.startswith("http:")],
            target_python=TargetPython(python, platforms=self._platforms),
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
        """Where uv looks, by pip's names for that."""
        said = self._compile([], ["--emit-index-url", "--emit-find-links"]).output
        kinds = ("index-url", "extra-index-url", "find-links")
        return {kind: re.findall(rf"^--{kind} (.+)$", said, re.MULTILINE) for kind in kinds}

    @property
    def _platforms(self) -> list[str]:
        if not (architecture := self.target.architecture):
            return list(platform_tags())
        names = [*(f"manylinux_2_{minor}" for minor in range(_GLIBC, 4, -1)), "manylinux2014", "manylinux2010"]
        return [f"{name}_{architecture}" for name in [*names, "manylinux1", "linux"]]

    @property
    def _target_options(self) -> list[str]:
        options = ["--python", sys.executable, "--python-version", self.target.python, "--no-sources"]
        if self.target.architecture:
            options += ["--python-platform", f"{self.target.architecture}-manylinux_2_{_GLIBC}"]
        return options

    def _compile(self, requirements: Sequence[str], options: Sequence[str]) -> Reply:
        arguments = ["compile", "-", "--no-header", "--no-annotate", *self._target_options, *options]
        return self._uv(arguments, "\n".join(requirements))

    def _uv(self, arguments: Sequence[str], stdin: str = "") -> Reply:
        line = shlex.join([own_uv(), "pip", *arguments, "--color=never"])
        reply = self._host.run(line, stdin.encode(), self._cancel)
        if reply.code and any(sign in reply.errors for sign in UNREACHABLE_SIGNS):
            raise NoVerdict(
                f"The package index could not be reached: {explain(reply.errors)} "
                "Check the network, and --package-index or your pip and uv settings."
            )
        return reply


def _exists(source: str) -> bool:
    return "://" in source or Path(source).exists()


def _reason(errors: str) -> str:
    """uv's account of a failure, on one line and without its hints."""
    account = errors[max(errors.find("Because "), errors.find("error:"), 0) :]
    return " ".join(account.partition("hint:")[0].split())[:1000]
