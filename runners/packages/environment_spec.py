"""What a cell's name means today: which wheels to install, and on which Python."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.version import Version

from dlmatrix.matrix.catalog import distributions_of
from dlmatrix.matrix.model.axis import LATEST, PYTHON, value_on
from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.model.validation import version_range
from dlmatrix.runners.packages.requirements import name_in
from dlmatrix.runners.packages.resolver import PYTHONS, Resolution, Resolver
from dlmatrix.runners.packages.uv_errors import blames_a_yanked_release, blames_python, finds_no_release, reason_in
from dlmatrix.runners.support.errors import CannotExist, NoVerdict


class EnvironmentSpec(NamedTuple):
    """What to install, and on which Python."""

    requirements: Sequence[str]
    python: str  # a range
    only_binary: Collection[str] = ()
    resolutions: Sequence[Resolution] = ()  # what the requirements mean today, where that is part of the cell


def environment_spec(image: Image, resolver: Resolver) -> EnvironmentSpec:
    """What a cell's name means today. Raises CannotExist if its axes do not fit together, or do not fit its wheels."""
    if not (image.is_moving or image.software_axes):
        return EnvironmentSpec(image.wheels, image.python)
    newest = _newest_releases(image, resolver)
    requirements = [*image.wheels, *(_as_new_as(name, version, image) for name, version in newest.items())]
    if not image.is_moving:
        requirements += [
            f"{axis.name}=={image.series}.*" for axis in image.axes if axis.name in distributions_of(image)
        ]
    pythons = _pythons_to_try(image, resolver)

    # A release that has wheels, and none for this Python, was not made for it. Building it would take long, and fail.
    only_binary = set(map(name_in, requirements))
    tried = _resolutions(resolver, requirements, pythons, only_binary, newest)
    if all(resolution.refusal for resolution in tried) and (from_source := _without_wheels(image, resolver)):
        only_binary -= from_source
        tried = _resolutions(resolver, requirements, pythons, only_binary, newest)
    if all(resolution.refusal for resolution in tried) and any(blames_a_yanked_release(one.refusal) for one in tried):
        # Only an exact pin installs a release that was yanked.
        requirements = [re.sub(r"(==\d+\.\d+\.\d+)\.\*", r"\1", requirement) for requirement in requirements]
        tried = _resolutions(resolver, requirements, pythons, only_binary, newest)
    if not (fitting := [resolution for resolution in tried if not resolution.refusal]):
        raise _refusal(image, tried)

    def freshness(resolution: Resolution) -> list[Version]:
        return [Version(resolution.pins[name]) for name in newest]

    best = [resolution for resolution in fitting if freshness(resolution) == max(map(freshness, fitting))]
    python = ",".join(filter(None, [image.python, range_of([resolution.python for resolution in best])]))
    return EnvironmentSpec(requirements, python, sorted(only_binary), best)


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


def _newest_releases(image: Image, resolver: Resolver) -> dict[str, Version]:
    """The newest release of each package that is to follow the index. Left alone, uv takes any that happens to fit."""
    following = {axis.name for axis in image.axes if axis.is_package and axis.value == LATEST}
    if image.is_moving:
        following.update(distributions_of(image))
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
    """The packages that have no wheel for any Python. Raises NoVerdict if one does not exist at all."""
    on_axes = {axis.name for axis in image.axes}
    own = [wheel for wheel in image.wheels if name_in(wheel) not in on_axes]
    doubtful = [wheel for wheel in image.wheels if wheel not in own]
    if own and not resolver.exist(own, as_wheels=True):
        doubtful += own
    lacking = [wheel for wheel in doubtful if not resolver.exist([wheel], as_wheels=True)]
    for wheel in lacking:
        if resolver.exist([wheel], as_wheels=False):
            continue
        if wheel in own:
            raise NoVerdict(f"The index has no {wheel}, for any Python. Correct the wheels of {image}.")
        if finds_no_release(resolver.resolve([wheel], PYTHONS[0], (), ["--no-deps"]).refusal):
            raise NoVerdict(f"The index has no release that fits {wheel}. Correct that value in `across`.")
    return set(map(name_in, lacking))


def why_none_fits(tried: Sequence[Resolution]) -> str:
    """The most telling of these refusals. Where any Python would do, that one has no wheels is beside the point."""
    about_packages = [resolution for resolution in tried if not blames_python(resolution.refusal)]
    shown = (about_packages or tried)[0]
    return f"on Python {shown.python}, {reason_in(shown.refusal)}"


def _refusal(image: Image, tried: Sequence[Resolution]) -> Exception:
    reason = why_none_fits(tried)
    if image.software_axes:
        return CannotExist(f"cannot exist: {reason}")
    return NoVerdict(f"Could not resolve {' '.join(image.wheels)}: {reason}. Correct the wheels of {image}.")
