"""The one resolver: what uv would install today. Runs and searches both ask it, so that they agree."""

from __future__ import annotations

import re
import shlex
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.utils import canonicalize_name
from packaging.version import Version

from dlmatrix.container_tests.harness.pip_config import LIST_VARIABLES, sources_in
from dlmatrix.matrix.model.axis import LATEST
from dlmatrix.matrix.model.cell import NIGHTLY
from dlmatrix.matrix.model.image import Image, series_of
from dlmatrix.runners.hosts.base import Reply, explain
from dlmatrix.runners.packages.requirements import name_in, parsed
from dlmatrix.runners.packages.uv_errors import found_no_package, found_no_solution, reason_in, require_reachable
from dlmatrix.runners.packages.uv_host import UvHost
from dlmatrix.runners.packages.uv_program import uv_architecture
from dlmatrix.runners.support.errors import NoVerdict

# The newest first. There is one a year, and wheels come out before it does: 3.16 may have some in 2026.
PYTHONS = [f"3.{minor}" for minor in range(max(16, time.gmtime().tm_year - 2010), 5, -1)]


class Platform(NamedTuple):
    """A kind of Linux machine to resolve for."""

    arch: str
    glibc: int = 39  # the newest that a host may have, so that nothing is ruled out that some host could install

    def __str__(self) -> str:
        return f"{uv_architecture(self.arch)}-manylinux_2_{self.glibc}"

    @property
    def tags(self) -> list[str]:
        """Those of the wheels that it can install."""
        names = [f"manylinux_2_{minor}" for minor in range(self.glibc, 4, -1)]
        names += ["manylinux2014", "manylinux2010", "manylinux1", "linux"]
        return [f"{name}_{uv_architecture(self.arch)}" for name in names]


class Resolution(NamedTuple):
    """The versions that uv chose on one Python, or else its account of why none fit."""

    python: str
    pins: Mapping[str, str]
    refusal: str = ""


class Resolver:
    """Resolves with a machine's own settings and the `image`'s index, for that machine or for another `platform`."""

    def __init__(
        self, host: UvHost, image: Image | None, platform: Platform | None = None, *, downloads_python: bool = True
    ) -> None:
        self.host = host
        self.platform = platform
        self.interpreter: str | None = None  # to build with, where uv is not to look for one
        self._variables = index_variables(image, host) if image else {}
        self._downloads_python = downloads_python

    @property
    def variables(self) -> dict[str, str]:
        """Those that lead uv to the same packages, and that the user's shell lacks."""
        return sources_in({**self.host.settings.variables, **self.host.chosen}) | self._variables

    def resolve(
        self, requirements: Sequence[str], python: str, only_binary: Collection[str] = (), options: Sequence[str] = ()
    ) -> Resolution:
        """As `attempt`, but raises NoVerdict for any trouble other than that the requirements do not fit together."""
        resolution = self.attempt(requirements, python, only_binary, options)
        said = resolution.refusal
        if said and not found_no_solution(said):
            raise NoVerdict(f"Could not resolve {' '.join(requirements)}: {explain(said)}")
        if found_no_package(said):
            raise NoVerdict(
                f"Could not resolve {' '.join(requirements)}, because {reason_in(said)}. "
                "Check the package's name, and --package-index or your pip and uv settings."
            )
        return resolution

    def attempt(
        self,
        requirements: Sequence[str],
        python: str,
        only_binary: Collection[str] = (),
        options: Sequence[str] = (),
        lock: Path | None = None,
    ) -> Resolution:
        """Raises NoVerdict if the index is out of reach. It rewrites a `lock`, keeping the versions that fit."""
        options = [*options, *(f"--only-binary={name}" for name in only_binary)]
        wanted = filter(None, map(parsed, requirements))
        builds_nothing = ":all:" in only_binary or all(canonicalize_name(one.name) in only_binary for one in wanted)
        script = self._compile(requirements, python, options, builds_nothing)
        if lock:
            script += f" --output-file {shlex.quote(str(lock))}"
        reply = self._run(script)
        if reply.code:
            return Resolution(python, {}, reply.output or f"uv exited with code {reply.code}")
        return Resolution(python, dict(re.findall(r"^([\w.-]+)(?:==| @ )([^\s;]+)", reply.output, re.MULTILINE)))

    def sources(self, python: str) -> dict[str, list[str]]:
        """Where uv looks, by pip's names for that."""
        said = self._run(self._compile([], python, ["--emit-index-url", "--emit-find-links"], True)).output
        kinds = ("index-url", "extra-index-url", "find-links")
        return {kind: re.findall(rf"^--{kind} (.+)$", said, re.MULTILINE) for kind in kinds}

    def unpack(
        self,
        requirements: Sequence[str],
        python: str,
        folder: str,
        options: Sequence[str] = (),
        variables: Mapping[str, str] | None = None,
    ) -> Reply:
        """Installs just these packages into a folder, to be looked at. That may take building them."""
        words = ["pip", "install", "--no-deps", "--target", folder, *self._target(python, True), *options]
        return self._run(f'"$UV" {shlex.join([*words, *requirements])}', variables)

    def build_wheel(self, source: str, python: str, options: Sequence[str], variables: Mapping[str, str]) -> Reply:
        """Builds a source folder."""
        words = ["build", "--wheel", "--python", self.interpreter or python, "--no-python-downloads", *options, source]
        return self._run(f'"$UV" {shlex.join(words)}', variables)

    def is_at_hand(self, python: str) -> bool:
        """Whether the machine's usual Python is of this minor version."""
        return series_of(self.host.settings.python or "0.0") == series_of(python)

    def newest(self, requirement: str) -> Version | None:
        """The newest release that meets the requirement, whichever Python it is for."""
        name = name_in(requirement)
        for only_binary in ([":all:"], []):
            best = None
            for pins in self._on_each_python([requirement], only_binary, refresh=name):
                if name not in pins:
                    return None  # its marker leaves it out here
                if best and Version(pins[name]) <= best:
                    break
                best = Version(pins[name])
            if best:
                return best
        return None

    def exist(self, requirements: Sequence[str], *, as_wheels: bool) -> bool:
        """Whether the index has these very packages for some Python, whatever they depend on."""
        return next(self._on_each_python(requirements, [":all:"] if as_wheels else []), None) is not None

    def _on_each_python(
        self, requirements: Sequence[str], only_binary: Collection[str], refresh: str | None = None
    ) -> Iterator[Mapping[str, str]]:
        for python in PYTHONS:
            options = ["--no-deps"]
            if refresh and python == PYTHONS[0] and not self.host.settings.is_offline:
                options.append(f"--refresh-package={refresh}")
            resolution = self.resolve(requirements, python, only_binary, options)
            if not resolution.refusal:
                yield resolution.pins

    def _compile(self, requirements: Sequence[str], python: str, options: Sequence[str], builds_nothing: bool) -> str:
        target = self._target(python, builds_nothing or self.is_at_hand(python))
        words = ["pip", "compile", "-", "--quiet", "--no-header", "--no-annotate", *target, *options]
        return f'printf "%s\\n" {shlex.join(requirements)} | "$UV" {shlex.join(words)}'

    def _target(self, python: str, any_interpreter: bool) -> list[str]:
        """What to resolve for. Unless any interpreter will do, uv looks for that very Python to build with."""
        options = ["--python-version", python]
        if self.platform:
            options += ["--python-platform", str(self.platform)]
        if self.interpreter:
            options += ["--python", self.interpreter]
        elif any_interpreter and self.host.settings.interpreter:
            options += ["--python", self.host.settings.interpreter]
        if not self._downloads_python:
            options.append("--no-python-downloads")
        return options

    def _run(self, script: str, variables: Mapping[str, str] | None = None) -> Reply:
        # What a cell means does not depend on the user's constraints. They hold when it is installed.
        unset = " ".join([*LIST_VARIABLES.values(), "UV_RESOLUTION"])
        reply = self.host.run(f"unset {unset}\n{script}", {**self._variables, **(variables or {})})
        if reply.code:
            require_reachable(reply.output, self.host.name)
        return reply


def index_variables(image: Image, host: UvHost) -> dict[str, str]:
    """What tells uv of the image's own index, and that it may take pre-releases."""
    variables = {}
    if image.index:
        variables["UV_INDEX"] = f"{image.index} {host.settings.sources.get('UV_INDEX', '')}".strip()
        variables["UV_INDEX_STRATEGY"] = "first-index"
    if image.version == NIGHTLY or (image.index and image.version != LATEST):
        variables["UV_PRERELEASE"] = "allow"
    return variables
