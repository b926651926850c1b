"""One script under test conditions: what it applies to, and what it needs."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import ClassVar

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from dlmatrix.matrix.model.cell import Cell, backend_runs_on
from dlmatrix.matrix.model.contents import OLDEST_PYTHON, has_package, is_too_old
from dlmatrix.matrix.model.facts import Condition, Facts
from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.model.launcher import DEFAULT_LAUNCHERS, LAUNCHERS
from dlmatrix.matrix.model.metric import Metric
from dlmatrix.matrix.model.server import Server
from dlmatrix.matrix.model.validation import (
    OPTIONAL_TEXT,
    PATH,
    SWITCH,
    TEXT,
    TEXTS,
    Kind,
    bad_types,
    freeze_lists,
)

# In a checkout, dlmatrix/container_tests is a link.
BUILT_IN_SCRIPTS = (Path(__file__).parents[2] / "container_tests").resolve()
CREDENTIALS_SCRIPT = "credentials/scan.sh"
_LAUNCHERS_PROGRAMS = {"mpirun": "mpirun", "train": "train", "train-group": "train", "serve": "serve"}


@dataclass(frozen=True)
class Skip(Condition):
    """Where a check does not apply."""

    reason: str
    _: KW_ONLY
    optional: str | None = None  # this skip only says that AWS leaves the package out, so --expect lifts it


@dataclass(frozen=True)
class KnownIssue(Condition):
    """A failure that is expected, and recognised by this text in its error. Any other failure still fails."""

    signature: str
    reason: str = ""

    def type_problems(self) -> Iterator[str]:
        yield from super().type_problems()
        yield from bad_types(self, {"signature": TEXT, "reason": OPTIONAL_TEXT})

    def problems(self) -> Iterator[str]:
        yield from super().problems()
        if not self.signature.strip():
            yield "A known issue with an empty signature would excuse every failure. Give a line of its log."


_KINDS = {
    **dict.fromkeys(["name", "framework", "versions"], TEXT),
    **dict.fromkeys(["description", "package", "launcher", "accelerator"], OPTIONAL_TEXT),
    **dict.fromkeys(["processors", "backends", "programs", "needs_input", "secrets", "companions", "outputs"], TEXTS),
    **dict.fromkeys(["pytest", "alone", "first", "shares_cores"], SWITCH),
    **dict.fromkeys(["env", "companion_by_version"], Kind((MappingProxyType,), 'a dict, such as {"NAME": "value"}')),
    "script": PATH,
    "files": Kind(PATH.types, "a list of paths", is_list=True),
    "args": Kind((*PATH.types, int, float), "a list of strings", is_list=True),
    **dict.fromkeys(["untried_on", "ampere_for"], TEXTS),
    "unless": Kind((Skip,), "versions, processors or backends in its place", is_list=True),
    "known_issue": Kind((str, KnownIssue), "the text of the error, or a KnownIssue", is_list=True),
    "metrics": Kind((Metric,), "a list of Metric(...)", is_list=True),
    "server": Kind((Server, type(None)), "a Server(...)"),
    "memory_gib": Kind((int, float), "a number"),
}


@dataclass(frozen=True)
class Check:
    """Any script, whose exit code is the verdict."""

    name: str
    script: str | os.PathLike[str]
    _: KW_ONLY
    description: str = ""
    # What it applies to. An empty value means all.
    framework: str = ""
    versions: str = ""
    processors: Sequence[str] = ()
    backends: Sequence[str] = ("single",)
    unless: Skip | Sequence[Skip] = ()
    package: str | None = None  # the check runs where this is found; its absence fails only where it must be there
    programs: Sequence[str] = ()  # likewise, for programs on PATH
    needs_input: Sequence[str] = ()  # skipped unless the user gives one of these options
    # How it runs.
    hosts: int = 1
    ranks: int | None = None  # on each host; by default, the fewest that make the backend distributed
    launcher: str | None = None
    args: Sequence[str] = ()
    env: Mapping[str, str | None] = field(default_factory=dict, hash=False)  # None unsets a variable
    secrets: Sequence[str] = ()  # names of variables to hand on from the user's environment
    files: Sequence[str | os.PathLike[str]] = ()
    outputs: Sequence[str] = ()  # globs of the files that it writes in its folder, and that come back
    pytest: bool | None = None  # by default, for a folder or a file named as pytest's are
    companions: Sequence[str] = ()
    companion_by_version: Mapping[str, str] = field(default_factory=dict, hash=False)  # by major.minor
    timeout: int = 300
    retries: int = 0
    known_issue: str | KnownIssue | Sequence[str | KnownIssue] | None = ()
    metrics: Sequence[Metric] = ()
    server: Server | None = None  # the script is its client
    # What hardware it needs.
    accelerator: str | None = None  # one model, such as Trainium
    memory_gib: float = 3  # for each rank
    alone: bool = False
    # For built-in checks.
    first: bool = False  # starts before the cell's other checks
    shares_cores: bool = False  # its ranks mostly wait for one compiler, so other checks may have its cores too
    ampere_for: Sequence[str] = ()  # packages that need such a GPU: one is rented for an image that ships any of them
    untried_on: Sequence[str] = ()  # processors that it has never run on, where a failure may be its own fault

    is_vetted: ClassVar[bool] = False  # no field, so that no copy has it

    def __post_init__(self) -> None:
        freeze_lists(self, "processors", "backends", "unless", "needs_input", "args", "companions", "known_issue")
        freeze_lists(self, "secrets", "files", "programs", "untried_on", "metrics", "ampere_for", "outputs")
        for name in ("env", "companion_by_version"):
            with suppress(TypeError, ValueError):  # `type_problems` names what is no mapping
                object.__setattr__(self, name, MappingProxyType(dict(getattr(self, name) or {})))

    @property
    def skips(self) -> Sequence[Skip]:
        assert isinstance(self.unless, tuple)
        return self.unless

    @property
    def known_issues(self) -> Sequence[KnownIssue]:
        assert isinstance(self.known_issue, tuple)
        return [KnownIssue(issue) if isinstance(issue, str) else issue for issue in self.known_issue]

    @property
    def variables(self) -> dict[str, str]:
        """What its `env` sets, as text."""
        return {name: str(value) for name, value in self.env.items() if value is not None}

    @property
    def flavour(self) -> str | None:
        """The flavour of image that is made for this check's launcher, if it needs one."""
        launcher = LAUNCHERS.get(self.launcher or "")
        return launcher.flavour if launcher else None

    @property
    def uses_script_mode(self) -> bool:
        """Whether the image's own `train` or `serve` runs the script."""
        return self.flavour is not None

    @property
    def runs_alone(self) -> bool:
        """Whether it has its host to itself. A neighbour would spoil its metrics."""
        return bool(self.alone or self.metrics)

    @cached_property
    def is_built_in(self) -> bool:
        """Whether its script is one of dlmatrix's own."""
        return os.fspath(self.script).startswith(f"{BUILT_IN_SCRIPTS}{os.sep}")

    @property
    def reads_layers(self) -> bool:
        """Whether it is `credentials`, which reads the image where other checks run it."""
        return Path(self.script) == BUILT_IN_SCRIPTS / CREDENTIALS_SCRIPT

    @property
    def needs_python(self) -> bool:
        """Whether any of dlmatrix's own Python scripts has a part in running it."""
        if self.pytest or self.companions or self.outputs or self.uses_script_mode:
            return True
        return str(self.script).endswith(".py") and (self.is_built_in or bool(self.known_issue))

    def belongs_to(self, framework: str, cell: Cell) -> bool:
        """Whether the cell lists this check at all, if only as skipped."""
        return (
            cell.backend in self.backends
            and self.framework in ("", framework, cell.framework)
            and (not self.processors or cell.processor in self.processors)
            and backend_runs_on(cell.backend, cell.processor)
        )

    def rooted(self, folder: Path) -> Check:
        """The same check with its paths counted from `folder`, and with pytest if its script calls for that."""
        if isinstance(self.script, str | Path) and self.is_built_in and not (self.files or self.pytest or self.server):
            return self
        if any(self.type_problems()):
            return self
        script, *files = (Path(os.path.normpath(folder / path)) for path in (self.script, *self.files))
        if self.pytest is None and (script.is_dir() or is_test_file(script)):
            # Only pytest=True makes the project's own folder stand for bare `pytest`.
            args = [".", *self.args] if script == folder else self.args
            return replace(self, pytest=True, args=args).rooted(folder)
        has_pytest = any(re.match(r"pytest(?![\w.-])", companion) for companion in self.companions)
        companions = list(self.companions)
        if self.pytest and not has_pytest:
            companions.append("pytest")
        server = self.server
        if server and server.prepare:
            server = replace(server, prepare=Path(os.path.normpath(folder / server.prepare)))
        return replace(self, script=script, files=files, companions=companions, server=server)

    def in_cell(self, cell: Cell) -> Check:
        """The same check, with the companion for the cell's version among its companions."""
        companion = self.companion_by_version.get(cell.version)
        return replace(self, companions=[*self.companions, companion]) if companion else self

    def lacks_companions(self, packages: Mapping[str, str]) -> bool:
        """Whether any companion still has to be installed."""
        for requirement in map(Requirement, self.companions):
            found = packages.get(canonicalize_name(requirement.name))
            if found is None or requirement.extras or requirement.url or found not in requirement.specifier:
                return True
        return False

    def vetted(self) -> Check:
        """Marks this very object as one that our tests validate, so that `nox -l` need not."""
        object.__setattr__(self, "is_vetted", True)
        return self

    def skip_reason(self, facts: Facts, expected: Collection[str] = ()) -> str | None:
        """The reason that this check does not apply, if there is one. An unknown fact never gives one."""
        if facts.version_in(self.versions) is False:
            return f"applies to versions {self.versions}"
        for skip in self.skips:
            if skip.optional and (self.name in expected or skip.optional in expected):
                continue
            if skip.holds(facts):
                return _unless_expected(skip.reason, skip.optional)
        if self.needs_input and facts.inputs.isdisjoint(self.needs_input):
            return "needs " + " or ".join(f"--{option}" for option in self.needs_input)
        if facts.is_only_declared and not self.launcher:
            return None  # as for `nox -l`, which asks thousands of times
        return self._why_not_here(facts, expected) or self._why_not_in_this_runtime(facts, expected)

    def _why_not_here(self, facts: Facts, expected: Collection[str]) -> str | None:
        if facts.runner and (refusal := facts.runner.refuses.get(self.launcher_for(facts))):
            return refusal
        if self.server and facts.runtime == "wheels":
            return "needs an image's server, which wheels do not have"
        if self.server and facts.has_with_packages:
            return "the image's own server would not see what --with adds"
        if not self.uses_script_mode:
            return None
        if facts.runtime == "wheels":
            return "needs the image's `train`, which wheels do not have"
        if facts.has_with_packages:
            return "the image's own `train` would not see what --with adds"
        if self.name in expected or self.flavour in expected or self._suits_flavour(facts):
            return None
        return f"needs the image's {self.flavour} flavour: use --on {self.flavour}, or --expect {self.flavour}"

    def _suits_flavour(self, facts: Facts) -> bool:
        """Whether the image may be made for this check's launcher."""
        if facts.flavour != "any":
            return facts.flavour in (None, self.flavour)
        # A published image of this flavour is made for every use. A user's has it by default, which says nothing.
        if not facts.image or facts.image.registry or not self.is_built_in:
            return True
        if facts.runner and facts.runner.flavour == self.flavour:
            return True
        return any(name in facts.ships for name in self.programs_on(facts.cell.backend))

    def _why_not_in_this_runtime(self, facts: Facts, expected: Collection[str]) -> str | None:
        absent = self.absent(facts)
        if absent and not self._promised(absent, facts, expected):
            holder = "the image" if facts.runtime == "image" else "the environment"
            return _unless_expected(f"{holder} has no {absent[0]}", absent[0])
        if not (facts.image and facts.runs_declared_uri) or facts.packages is not None:
            return None
        if is_too_old(facts.image.holds_python) and self.needs_python:
            return f"the image has Python {facts.image.holds_python}, and this check needs {OLDEST_PYTHON} or later"
        if name := self.lacking_in(facts.image, facts.cell.backend, expected):
            return _unless_expected(f"the image has no {name}", name)
        return None

    def programs_on(self, backend: str) -> list[str]:
        """The programs that it needs: those that it names, and for a built-in check its launcher's.

        A user's check is never skipped for want of its launcher, since they chose that for this image.
        """
        program = _LAUNCHERS_PROGRAMS.get(self.launcher or DEFAULT_LAUNCHERS.get(backend, ""))
        if program and program not in self.programs and self.is_built_in:
            return [*self.programs, program]
        return list(self.programs)

    def prerequisites(self, backend: str) -> list[str]:
        """Its package and its programs."""
        return [*filter(None, [self.package]), *self.programs_on(backend)]

    def lacking_in(self, image: Image, backend: str, expected: Collection[str] = ()) -> str | None:
        """One of its prerequisites that the image is declared to lack, unless --expect says otherwise."""
        if not (self.package or self.programs or self.launcher or backend in DEFAULT_LAUNCHERS):
            return None
        if not image.lacks or self.name in expected or self.flavour in expected:
            return None
        lacking = [name for name in self.prerequisites(backend) if name in image.lacks]
        if any(name in expected for name in lacking):
            return None
        return next(iter(lacking), None)

    def absent(self, facts: Facts) -> list[str]:
        """Those of its prerequisites that the probe has looked for, and not found."""
        names = []
        if self.package and facts.packages is not None and not has_package(facts.packages, self.package):
            names.append(self.package)
        if facts.programs is not None:
            names += [name for name in self.programs_on(facts.cell.backend) if name not in facts.programs]
        return names

    def missing(self, facts: Facts, expected: Collection[str] = ()) -> list[str]:
        """What is absent although `ships` or --expect says that it must be there, and which so fails the check."""
        return list(dict.fromkeys([*self._promised(self.absent(facts), facts, expected), *facts.required_but_absent]))

    def _promised(self, absent: list[str], facts: Facts, expected: Collection[str]) -> list[str]:
        if self.name in expected or self.flavour in expected:
            return absent
        return [name for name in absent if name in expected or name in facts.ships]

    def ranks_on(self, backend: str) -> int:
        """The ranks on each host. By default they are the fewest that make the backend distributed."""
        if self.ranks:
            return self.ranks
        if backend == "single" or self.hosts > 1:
            return 1
        return 2

    def launcher_for(self, facts: Facts) -> str:
        """Its own launcher, or else the backend's. That is torchrun only where torch has been found."""
        default = DEFAULT_LAUNCHERS.get(facts.cell.backend, "processes")
        if default == "torchrun" and "torch" not in (facts.packages or {}):
            default = "processes"
        return self.launcher or default

    def uses_mpi(self, backend: str) -> bool:
        return DEFAULT_LAUNCHERS.get(backend) == "mpirun"

    def type_problems(self) -> Iterator[str]:
        yield from bad_types(self, _KINDS)
        if isinstance(self.server, Server):
            yield from self.server.type_problems()
        for conditions in (self.unless, self.known_issue):
            assert isinstance(conditions, tuple)
            for condition in conditions:
                if isinstance(condition, Condition):
                    yield from condition.type_problems()


def _unless_expected(reason: str, name: str | None) -> str:
    if name is None:
        return reason
    return f"{reason}; --expect {name} runs it anyway"


def is_test_file(path: Path) -> bool:
    """Whether pytest collects a file of this name, unless it is told otherwise."""
    return path.match("test_*.py") or path.match("*_test.py")
