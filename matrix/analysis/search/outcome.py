"""What a search runs a check on, and what one such run shows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from dlmatrix.matrix.results.result import Status

# Versions, by name. Python and each build tool have a name here too, so that they are searched as any package is.
Packages = Mapping[str, str]
PYTHON = "python"
BUILD_TOOL = "build:"  # before a tool's name. Its version is the newest that a build may take
NOTHING = "nothing"  # the base of an environment that is built from its pins alone
THE_CELL = "the cell"  # the base that an ordinary run of the cell has
COLLECTION = "collection"  # stands for the case, in a failure that came before any case ran


def is_installed(name: str) -> bool:
    """Whether this name among a stack's packages is that of a package which the check can import."""
    return name != PYTHON and not name.startswith(BUILD_TOOL)


def named(package: str, version: str | None) -> str:
    """A package at a version, for people."""
    name = "Python" if package == PYTHON else package.removeprefix(BUILD_TOOL)
    text = f"{name} {version}" if version else f"no {name}"
    return f"{text} for builds" if package.startswith(BUILD_TOOL) else text


@dataclass(frozen=True)
class Stack:
    """One thing to run the check on. Two that are equal are never both tried."""

    base: str  # NOTHING, THE_CELL, or what tells one image from another
    chosen: frozenset[tuple[str, str]] = frozenset()  # the names and versions that the search sets on that
    image: str | None = field(default=None, compare=False)  # the name to pull the base by
    packages: Packages = field(default_factory=dict, compare=False)  # all that it is known to hold
    commit: str = ""  # that the project's files come from, if they are not as they are now

    @classmethod
    def of(cls, packages: Packages, base: str = NOTHING) -> Stack:
        """An environment with exactly these packages."""
        return cls(base, frozenset(packages.items()), packages=packages)

    @property
    def pins(self) -> dict[str, str]:
        """The packages to install."""
        return {name: version for name, version in sorted(self.chosen) if is_installed(name)}

    @property
    def requirements(self) -> list[str]:
        return [f"{name}=={version}" for name, version in self.pins.items()]

    @property
    def python(self) -> str:
        """The minor version that a stack on NOTHING is built on."""
        return dict(self.chosen).get(PYTHON, "")

    @property
    def build_constraints(self) -> list[str]:
        tools = [(name, version) for name, version in sorted(self.chosen) if name.startswith(BUILD_TOOL)]
        return [f"{name.removeprefix(BUILD_TOOL)}<={version}" for name, version in tools]


@dataclass(frozen=True)
class Fault:
    """One way in which a check failed. It is equal to the same fault on another stack."""

    case: str | None  # of a test suite
    likeness: str
    error: str = field(default="", compare=False)  # for people
    clues: tuple[str, ...] = field(default=(), compare=False)  # names that its traceback gives, the likeliest first


@dataclass(frozen=True)
class Outcome:
    """What came of running the check once."""

    status: Status
    reason: str = ""
    faults: tuple[Fault, ...] = ()
    passed_cases: frozenset[str] = frozenset()
    packages: dict[str, str] = field(default_factory=dict)  # as found
    log: str | None = None  # its path
    cases_run: int = 0  # of a suite that names only its failures, if it collected all its cases and ran to its end
    spare_seconds: float = 0  # that running the first failed case alone would have saved

    def got_past(self, fault: Fault, cases_then: int) -> bool:
        """Whether the fault's case passed, whatever the others did. `cases_then` ran where the fault was seen."""
        if not fault.case or any(own.case == fault.case for own in self.faults):
            return False
        if self.cases_run:
            # Another release of the test runner may have named the case otherwise.
            return self.cases_run >= cases_then and all(own.likeness != fault.likeness for own in self.faults)
        # A module that could not be collected is a case by its own name.
        return any(case == fault.case or case.startswith(f"{fault.case}::") for case in self.passed_cases)
