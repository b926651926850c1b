"""What is known about the thing under test, and conditions on it. None always means not known yet."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Literal

from packaging.version import Version

from dlmatrix.matrix.model.cell import MOVING_VERSIONS, Cell
from dlmatrix.matrix.model.contents import has_package
from dlmatrix.matrix.model.image import Image, series_of
from dlmatrix.matrix.model.launcher import Capabilities
from dlmatrix.matrix.model.processor import PROCESSORS
from dlmatrix.matrix.model.validation import (
    OPTIONAL_TEXT,
    SWITCH,
    TEXT,
    TEXTS,
    bad_choices,
    bad_range,
    bad_types,
    freeze_lists,
    version_range,
)

RuntimeKind = Literal["image", "wheels"]
_PATCHES = range(100)
_CONDITION_KINDS = {
    **dict.fromkeys(["versions", "cuda"], TEXT),
    **dict.fromkeys(["processors", "backends", "variants", "flavours"], TEXTS),
    **dict.fromkeys(["from_aws", "stand_in"], SWITCH),
    "runtime": OPTIONAL_TEXT,
}


@dataclass(frozen=True)
class Facts:
    """What decides whether a check applies."""

    cell: Cell
    variant: str | None = None
    version: str | None = None  # exact; the cell has only major.minor
    cuda: str | None = None
    runtime: RuntimeKind | None = None  # --python counts as wheels
    from_aws: bool | None = None
    packages: Mapping[str, str] | None = field(default=None, hash=False)
    inputs: frozenset[str] = frozenset()  # the options, such as bucket, that the user gave
    flavour: str | None = None
    runner: Capabilities | None = None
    has_with_packages: bool = False  # from --with
    programs: frozenset[str] | None = None  # those that the probe looked for, and found
    image: Image | None = field(default=None, hash=False)  # as declared
    is_replaced: bool = False  # --image or --python names something else in the declared image's place
    required: tuple[str, ...] = ()  # packages and programs from --expect, whose absence fails any check

    @property
    def series(self) -> str:
        """The major.minor that runs. For latest and nightly, that is the word itself until the probe has looked."""
        if self.cell.version in MOVING_VERSIONS and self.version and self.version not in MOVING_VERSIONS:
            return series_of(self.version)
        return self.cell.version

    @property
    def is_only_declared(self) -> bool:
        """Whether no runner or runtime has been chosen yet, and nothing has been probed."""
        return self.runner is None and self.runtime is None and self.packages is None and self.programs is None

    @property
    def runs_declared_uri(self) -> bool:
        return self.runtime == "image" and not self.is_replaced

    @property
    def stand_in(self) -> bool | None:
        """Whether the runtime is built from the catalog's wheels, such as stand in for a published image."""
        if self.is_replaced or not (self.image and (self.image.registry or self.image.is_built_in)):
            return False
        if self.runtime is None:
            return None
        return self.runtime == "wheels"

    @property
    def ships(self) -> Sequence[str]:
        """The packages and programs that must be there.

        A published image's list is about that very image. A user's holds for every new build that --image names.
        """
        if self.image is None:
            return ()
        if self.image.registry and not self.runs_declared_uri:
            return ()
        if self.image.uri and self.runtime != "image":
            return ()
        return self.image.ships

    @property
    def required_but_absent(self) -> list[str]:
        """Those of the required names that the probe has found neither as a package nor as a program."""
        if self.programs is None:
            return []
        others = [name for name in self.required if name not in self.programs]
        return [name for name in others if not has_package(self.packages or {}, name)]

    def version_in(self, versions: str) -> bool | None:
        """Whether the version is in this range. None when the answer depends on a number that we do not know yet."""
        if not versions:
            return True
        return _version_in(self.cell.version, self.version, versions)


@cache
def _version_in(series: str, exact: str | None, versions: str) -> bool | None:
    if exact and exact not in MOVING_VERSIONS:
        # A nightly or a vendor's build of 2.1.0 counts as 2.1.0.
        return _base_version(exact) in version_range(versions)
    if series in MOVING_VERSIONS:
        return None
    answers = {f"{series}.{patch}" in version_range(versions) for patch in _PATCHES}
    return answers.pop() if len(answers) == 1 else None


@cache
def _base_version(version: str) -> Version:
    return Version(Version(version).base_version)


@dataclass(frozen=True, kw_only=True)
class Condition:
    """Holds when every part that is given is known to be true."""

    versions: str = ""
    cuda: str = ""
    processors: Sequence[str] = ()
    backends: Sequence[str] = ()
    variants: Sequence[str] = ()
    flavours: Sequence[str] = ()
    runtime: RuntimeKind | None = None
    from_aws: bool | None = None
    stand_in: bool | None = None

    def __post_init__(self) -> None:
        freeze_lists(self, "processors", "backends", "variants", "flavours")

    def holds(self, facts: Facts) -> bool:
        return (
            (not self.processors or facts.cell.processor in self.processors)
            and (not self.backends or facts.cell.backend in self.backends)
            and (not self.variants or facts.variant in self.variants)
            and (not self.flavours or facts.flavour in self.flavours)
            and self.runtime in (None, facts.runtime)
            and self.from_aws in (None, facts.from_aws)
            and self.stand_in in (None, facts.stand_in)
            and (not self.cuda or (facts.cuda is not None and facts.cuda in version_range(self.cuda)))
            and facts.version_in(self.versions) is True
        )

    def type_problems(self) -> Iterator[str]:
        yield from bad_types(self, _CONDITION_KINDS)

    def problems(self) -> Iterator[str]:
        yield from bad_range("versions", self.versions)
        yield from bad_range("cuda", self.cuda)
        yield from bad_choices("The processor", self.processors, PROCESSORS)
        yield from bad_choices("The runtime", [self.runtime or "image"], ("image", "wheels"))
