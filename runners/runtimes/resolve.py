"""Asking uv what the index has today: the newest release of a package, and whether some wheels fit together."""

from __future__ import annotations

import re
import shlex
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from dlmatrix.container_tests.harness.layers import UNREACHABLE_SIGNS
from dlmatrix.matrix.catalog import FRAMEWORKS
from dlmatrix.matrix.model.axis import LATEST, PYTHON, value_on
from dlmatrix.matrix.model.cell import NIGHTLY
from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.model.validation import version_range
from dlmatrix.runners.hosts.base import explain
from dlmatrix.runners.runtimes.uv_host import UvHost
from dlmatrix.runners.support.errors import CannotExist, NoVerdict

# The newest first. There is one a year, and wheels come out before it does: 3.16 may have some in 2026.
PYTHONS = [f"3.{minor}" for minor in range(max(16, time.gmtime().tm_year - 2010), 5, -1)]
_LONGEST_REASON = 600


class Resolution(NamedTuple):
    """The versions that uv chose on one Python, or else its account of why none fit."""

    python: str
    pins: Mapping[str, str]
    refusal: str = ""


class Recipe(NamedTuple):
    """What to install, and on which Python."""

    requirements: Sequence[str]
    python: str  # a range
    only_binary: Collection[str] = ()
    resolutions: Sequence[Resolution] = ()  # what the requirements mean today, where that is part of the cell


class Resolver:
    """Resolves on one machine. `platform` is uv's name for another kind of machine to resolve for."""

    def __init__(self, host: UvHost, variables: Mapping[str, str], platform: str | None = None) -> None:
        self._host = host
        self._variables = variables
        self._options = ["--python-platform", platform] if platform else []

    def resolve(
        self, requirements: Sequence[str], python: str, only_binary: Collection[str] = (), options: Sequence[str] = ()
    ) -> Resolution:
        """Raises NoVerdict for any trouble but that the requirements do not fit."""
        words = ["pip", "compile", "-", "--quiet", "--no-header", "--no-annotate", "--python-version", python]
        words += [*self._options, *options, *(f"--only-binary={name}" for name in only_binary)]
        takes_wheels = ":all:" in only_binary or all(name_in(wheel) in only_binary for wheel in requirements)
        if (interpreter := self._host.settings.interpreter) and (takes_wheels or self.is_at_hand(python)):
            words += ["--python", interpreter]  # else uv looks for that very Python, or downloads it, to build with
        script = f'printf "%s\\n" {shlex.join(requirements)} | "$UV" {shlex.join(words)}'
        reply = self._host.run(script, self._variables)
        if not reply.code:
            return Resolution(python, dict(re.findall(r"^([\w.-]+)(?:==| @ )(\S+)", reply.output, re.MULTILINE)))
        require_reachable(reply.output, self._host)
        if "No solution found" not in reply.output:
            raise NoVerdict(f"Could not resolve {' '.join(requirements)}: {explain(reply.output)}")
        if re.search(r"was not found in the (package registry|provided package locations|cache)", reply.output):
            raise NoVerdict(
                f"Could not resolve {' '.join(requirements)}, because {reason_in(reply.output)}. "
                "Check the package's name, and --package-index or your pip and uv settings."
            )
        return Resolution(python, {}, reply.output)

    def is_at_hand(self, python: str) -> bool:
        return f"{self._host.settings.python}.".startswith(f"{python}.")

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
            if refresh and python == PYTHONS[0] and not self._host.settings.is_offline:
                options.append(f"--refresh-package={refresh}")
            resolution = self.resolve(requirements, python, only_binary, options)
            if not resolution.refusal:
                yield resolution.pins


def index_variables(image: Image, host: UvHost) -> dict[str, str]:
    """What tells uv of the image's own index, and that it may take pre-releases."""
    variables = {}
    if image.index:
        variables["UV_INDEX"] = f"{image.index} {host.settings.sources.get('UV_INDEX', '')}".strip()
        variables["UV_INDEX_STRATEGY"] = "first-index"
    if image.version == NIGHTLY or (image.index and image.version != LATEST):
        variables["UV_PRERELEASE"] = "allow"
    return variables


def recipe_for(image: Image, host: UvHost, platform: str | None = None) -> Recipe:
    """What a cell's name means today. Raises CannotExist if its axes do not fit together, or do not fit its wheels."""
    if not (image.is_moving or image.software_axes):
        return Recipe(image.wheels, image.python)
    resolver = Resolver(host, index_variables(image, host), platform)
    newest = _newest_releases(image, resolver)
    requirements = [*image.wheels, *(_as_new_as(name, version, image) for name, version in newest.items())]
    if not image.is_moving:
        requirements += [f"{axis.name}=={image.series}.*" for axis in image.axes if axis.name in _frameworks(image)]
    pythons = _pythons_to_try(image, resolver)

    # A release that has wheels, and none for this Python, was not made for it. Building it would take long, and fail.
    only_binary = set(map(name_in, requirements))
    tried = _resolutions(resolver, requirements, pythons, only_binary, newest)
    if all(resolution.refusal for resolution in tried) and (from_source := _without_wheels(image, resolver)):
        only_binary -= from_source
        tried = _resolutions(resolver, requirements, pythons, only_binary, newest)
    if all(resolution.refusal for resolution in tried) and any("yanked" in one.refusal for one in tried):
        # Only an exact pin installs a release that was yanked.
        requirements = [re.sub(r"(==\d+\.\d+\.\d+)\.\*", r"\1", requirement) for requirement in requirements]
        tried = _resolutions(resolver, requirements, pythons, only_binary, newest)
    if not (fitting := [resolution for resolution in tried if not resolution.refusal]):
        raise _refusal(image, tried)

    def freshness(resolution: Resolution) -> list[Version]:
        return [Version(resolution.pins[name]) for name in newest]

    best = [resolution for resolution in fitting if freshness(resolution) == max(map(freshness, fitting))]
    python = ",".join(filter(None, [image.python, range_of([resolution.python for resolution in best])]))
    return Recipe(requirements, python, sorted(only_binary), best)


def _as_new_as(name: str, newest: Version, image: Image) -> str:
    """The requirement for a package that follows the index."""
    if image.software_axes:  # which could otherwise settle for an old patch
        return f"{name}=={newest.public}"
    # A companion may trail the very newest by some hours.
    return f"{name}=={newest.major}.{newest.minor}.*"


def range_of(pythons: Collection[str]) -> str:
    """The range that holds just these minor versions of Python."""
    minors = {int(python.split(".")[1]) for python in pythons}
    gaps = [f"!=3.{minor}.*" for minor in range(min(minors), max(minors)) if minor not in minors]
    return ",".join([f">=3.{min(minors)}", *gaps, f"<3.{max(minors) + 1}"])


def name_in(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


def require_reachable(said: str, host: UvHost) -> None:
    if any(sign in said for sign in UNREACHABLE_SIGNS):
        raise NoVerdict(
            f"The package index could not be reached from {host.name}: {explain(said)} "
            "Check the network, and --package-index or the pip and uv settings there."
        )


def reason_in(refusal: str) -> str:
    """The facts in uv's account of why nothing fits, without the steps of its reasoning."""
    account = " ".join(refusal.partition("hint:")[0].split())
    account = re.sub(r"( and)? only the following versions of \S+ are available:( \S+[<>=]\S+)+", "", account)
    facts = re.findall(r"[Bb]ecause (?:and )?(.+?),? we can conclude", account)
    reason = "; ".join(fact for fact in facts if not fact.startswith("we know")) or explain(refusal).rstrip(".")
    reason = reason.replace("you require", "the cell needs")
    reason = re.sub(r"([<>]=?[\d.]+)\.dev0\b", r"\1", reason)  # uv's way of writing ==2.*
    if len(reason) > _LONGEST_REASON:
        return f"{reason[: _LONGEST_REASON // 2]} [...] {reason[-_LONGEST_REASON // 2 :]}"
    return reason


def _frameworks(image: Image) -> Collection[str]:
    """The names that the image's framework may be installed under."""
    if image.package or image.framework not in FRAMEWORKS:
        return [canonicalize_name(image.package or image.framework)]
    return FRAMEWORKS[image.framework].distributions


def _newest_releases(image: Image, resolver: Resolver) -> dict[str, Version]:
    """The newest release of each package that is to follow the index. Left alone, uv takes any that happens to fit."""
    following = {axis.name for axis in image.axes if axis.is_package and axis.value == LATEST}
    if image.is_moving:
        following.update(_frameworks(image))
    found = {name_in(wheel): resolver.newest(wheel) for wheel in image.wheels if _follows(wheel, following)}
    return {name: version for name, version in found.items() if version}


def _follows(wheel: str, names: Collection[str]) -> bool:
    return name_in(wheel) in names and not Requirement(wheel).url


def _pythons_to_try(image: Image, resolver: Resolver) -> list[str]:
    """The Pythons in the image's range, with the one that is at hand first."""
    if python := value_on(PYTHON, image.axes):
        return [python]
    allowed = version_range(image.python)
    patches = ["0", "99", *re.findall(r"3\.\d+\.(\d+)", image.python)]
    pythons = [python for python in PYTHONS if any(f"{python}.{patch}" in allowed for patch in patches)]
    if not pythons:
        raise NoVerdict(f"The wheels of {image} need Python {image.python}, and there is no such Python.")
    return sorted(pythons, key=lambda python: not resolver.is_at_hand(python))


def _resolutions(
    resolver: Resolver,
    requirements: Sequence[str],
    pythons: Sequence[str],
    only_binary: Collection[str],
    newest: Mapping[str, Version],
) -> list[Resolution]:
    """A resolution on each Python, or on the one at hand alone if that leaves nothing to wish for."""
    first = resolver.resolve(requirements, pythons[0], only_binary)
    is_whole = not first.refusal and all(Version(first.pins[name]) == version for name, version in newest.items())
    if is_whole and resolver.is_at_hand(pythons[0]):
        return [first]
    return [first, *(resolver.resolve(requirements, python, only_binary) for python in pythons[1:])]


def _without_wheels(image: Image, resolver: Resolver) -> set[str]:
    """The packages that have no wheel for any Python. Raises NoVerdict if one that no axis names does not exist."""
    on_axes = {axis.name for axis in image.axes}
    own = [wheel for wheel in image.wheels if name_in(wheel) not in on_axes]
    doubtful = [wheel for wheel in image.wheels if wheel not in own]
    if own and not resolver.exist(own, as_wheels=True):
        doubtful += own
    lacking = [wheel for wheel in doubtful if not resolver.exist([wheel], as_wheels=True)]
    for wheel in lacking:
        if wheel in own and not resolver.exist([wheel], as_wheels=False):
            raise NoVerdict(f"The index has no {wheel}, for any Python. Correct the wheels of {image}.")
    return set(map(name_in, lacking))


def why_none_fits(tried: Sequence[Resolution]) -> str:
    """The most telling of these refusals. Where any Python would do, that one has no wheels is beside the point."""
    about_packages = [resolution for resolution in tried if "Python" not in resolution.refusal]
    shown = (about_packages or tried)[0]
    return f"on Python {shown.python}, {reason_in(shown.refusal)}"


def _refusal(image: Image, tried: Sequence[Resolution]) -> Exception:
    reason = why_none_fits(tried)
    if image.software_axes:
        return CannotExist(f"cannot exist: {reason}")
    return NoVerdict(f"Could not resolve {' '.join(image.wheels)}: {reason}. Correct the wheels of {image}.")
