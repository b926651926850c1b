"""The oldest releases of a project's own dependencies that install on this interpreter, as uv finds them.

uv's `lowest-direct` alone does not give those. It takes a dependency that has no floor back to its first release, it
builds releases that were never made for this Python, and it raises a floor to let another package be newer.
"""

import re
from typing import Dict, Iterable, List, Sequence, Set

from .distributions import Distribution, canonical
from .install_request import Packages
from .lock import Lock
from .stubs import stub_requirements
from .uv_commands import NO_SOLUTION, Problem, Uv, packages_named_in, say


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
        # A compiled package's release that has no wheel for this Python was not made for it.
        only_binary = {name for name, package in newest.items() if package.is_compiled}
        while True:
            try:
                return self._oldest_together(only_binary)
            except Problem as problem:
                unbuilt = set(map(canonical, re.findall(r"build `([\w.-]+)==", str(problem)))) & set(newest)
                if unbuilt <= only_binary:
                    raise
                only_binary |= unbuilt
                say("Trying again, with only the wheels of {}.".format(", ".join(sorted(unbuilt))))

    def _oldest_together(self, only_binary: Set[str]) -> Dict[str, str]:
        options = ["--resolution=lowest-direct", *("--only-binary=" + name for name in sorted(only_binary))]
        alone = self._lock(self._floored, ["--no-deps", *options])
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
