"""The oldest releases of a project's own dependencies that install on this interpreter, as uv finds them.

uv's `lowest-direct` alone does not give those. It takes a dependency that has no floor back to its first release, it
stops at a release that does not build on this Python, and it raises a floor to let another package be newer.
"""

import re
import sys
from typing import Dict, Iterable, List, Optional, Sequence

from .distributions import Distribution, canonical
from .install_request import Packages
from .lock import Lock, Locked
from .stubs import stub_requirements
from .uv_commands import NO_SOLUTION, Problem, Uv, packages_named_in, say

# NumPy, SciPy and their like take many minutes to build, and then seldom do on a Python that they have no wheel for.
LARGEST_SOURCE = 1_000_000  # bytes
_MOST_BUILDS = 3


class FloorFinder:
    """`held` are the packages that stay as they are, with the requirements that have to be met."""

    def __init__(self, uv: Uv, packages: Packages, held: Sequence[Distribution], build_options: Sequence[str]) -> None:
        self._uv = uv
        self._packages = packages
        self._build_options = build_options
        names = {one.name for one in held}
        self._floored = [line for line in packages.floored if name_of(line) not in names]
        # What a wheel requires is no direct dependency to uv, and so is taken at its newest.
        others = Distribution("dlmatrix-others", "1", ["Requires-Dist: " + line for line in packages.unfloored])
        self._stubs = list(stub_requirements([*held, others], uv.cache).values())

    def versions(self) -> Dict[str, str]:
        """The oldest version of each dependency that has a floor, and whose marker holds here."""
        newest = self._lock(self._floored, ["--no-deps", "--resolution=highest"])
        with_wheels = [name for name, package in newest.items() if package.has_wheels]
        alone = self._lock(self._floored, _lowest("--no-deps", only_binary=with_wheels))
        for name, oldest in self._lock(self._floored, _lowest("--no-deps")).items():
            if oldest.version != alone[name].version:
                built = self._oldest_that_builds(oldest, alone[name])
                if built:
                    alone[name] = built
                    with_wheels.remove(name)
        return self._oldest_together(alone, _lowest(only_binary=with_wheels))

    def _oldest_that_builds(self, release: Locked, oldest_wheel: Locked) -> Optional[Locked]:
        """A release from before the oldest wheel for this Python, if one of the first few builds here."""
        for _ in range(_MOST_BUILDS):
            if release.version == oldest_wheel.version or release.source_bytes > LARGEST_SOURCE:
                break
            into = ["--python", sys.executable, "--target", str(self._uv.scratch / "tried")]
            try:
                self._uv.install([release], [*into, *self._build_options])
            except Problem as problem:
                if problem.kind == "unreachable":
                    raise
                say("{} {} does not build here, so it is no floor.".format(release.name, release.version))
                later = "{}>{}".format(release.name, release.version)
                release = self._lock(self._floored, _lowest("--no-deps"), [later])[release.name]
            else:
                return release
        return None

    def _oldest_together(self, alone: Lock, options: Sequence[str]) -> Dict[str, str]:
        pinned = set(alone)
        while True:
            pins = ["{}=={}".format(name, alone[name].version) for name in sorted(pinned)]
            try:
                together = self._lock([*self._floored, *self._stubs], options, pins)
            except Problem as problem:
                in_the_way = packages_named_in(str(problem)) & pinned
                if NO_SOLUTION not in str(problem) or not in_the_way:
                    raise
                pinned -= in_the_way
                say("Trying again, with the oldest {} that the others allow.".format(", ".join(sorted(in_the_way))))
            else:
                return {name: together[name].version for name in alone}

    def _lock(self, lines: Iterable[str], options: Sequence[str], pins: Sequence[str] = ()) -> Lock:
        uv, packages = self._uv, self._packages
        arguments = [uv.write("floors.txt", [*packages.index_options, *lines])]
        arguments += uv.list_option("--constraints", [*packages.constraints, *packages.listed_constraints, *pins])
        arguments += uv.list_option("--overrides", packages.overrides)
        arguments += uv.list_option("--excludes")
        return uv.lock([*arguments, *self._build_options, *options])


def _lowest(*options: str, only_binary: Iterable[str] = ()) -> List[str]:
    return ["--resolution=lowest-direct", *options, *("--only-binary=" + name for name in sorted(only_binary))]


def name_of(requirement: str) -> str:
    return canonical(re.split(r"[^\w.-]", requirement.strip())[0])


def requiring_only(distribution: Distribution, requirements: Iterable[str]) -> Distribution:
    """The package with only what it requires of these, since an image may have met the rest in any way."""
    names = set(map(name_of, requirements))
    headers: List[str] = []
    for line in distribution.headers:
        if line.startswith("Requires-Dist:") and name_of(line.partition(":")[2]) in names:
            headers.append(line)
    return distribution._replace(headers=headers)
