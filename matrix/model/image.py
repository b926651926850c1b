"""One build of a framework."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cache

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from dlmatrix.matrix.model.axis import PYTHON, Axis, value_on
from dlmatrix.matrix.model.cell import MOVING_VERSIONS, Cell
from dlmatrix.matrix.model.image_uri import Registry
from dlmatrix.matrix.model.processor import PROCESSORS
from dlmatrix.matrix.model.validation import (
    OPTIONAL_TEXT,
    SWITCH,
    TEXT,
    TEXTS,
    Kind,
    bad_choices,
    bad_name,
    bad_range,
    bad_requirements,
    bad_types,
    freeze_lists,
)

FLAVOURS = ("ec2", "any", "sagemaker")  # a cell takes the first that it has, unless a run asks for another
FRAMEWORK_NAME = r"[a-z][a-z0-9_.-]*"
IMAGE_URI = r"[A-Za-z0-9][\w.:/@+-]*"
PROGRAM_NAME = r"[\w/][\w./+-]*"  # or a package's
_VERSION = r"latest|nightly|\d+(\.\d+)*((a|b|rc|\.dev|\.post)\d+)*(\+\w+)?"
_KINDS = {
    **dict.fromkeys(["wheels", "ships", "lacks", "backends", "architectures"], TEXTS),
    **dict.fromkeys(["package", "holds_python"], OPTIONAL_TEXT),
    "python": TEXT._replace(example='a range in quotes, such as ">=3.10"'),
    "index": Kind((str, os.PathLike, type(None)), "an index's address"),
    "axes": Kind((Axis,), "them with Matrix.across", is_list=True),
    "is_built_in": SWITCH,
    "registry": Kind((Registry, type(None)), "the registry as a part of uri"),
}


@dataclass(frozen=True)
class Image:
    """A container image, the wheels that stand in for it on a machine without Docker, or both."""

    framework: str
    version: str
    processor: str
    _: KW_ONLY
    uri: str | None = None
    cuda: str | None = None
    wheels: Sequence[str] = ()
    python: str = ""  # the range of Pythons that the wheels install on
    index: str | None = None  # searched for the wheels before the user's usual ones, pre-releases included
    package: str | None = None  # the name that the framework is installed under, if that is not its own
    variant: str | None = None
    flavour: str = "any"
    arch: str = "x86_64"
    registry: Registry | None = None  # for AWS's images, whose `uri` leaves out the regional host
    ships: Sequence[str] = ()  # packages and programs whose absence is a failure, not a reason to skip
    lacks: Sequence[str] = ()  # packages and programs that it is known not to hold, so that nothing is rented
    holds_python: str | None = None  # the version of the Python in `uri`, where it is known
    backends: Sequence[str] = ()  # if there are any, it serves only these, in place of the cells' usual image
    architectures: Sequence[str] = ()  # the compute capabilities that it was compiled for, as in 8.6 or 9.0+PTX
    # For the catalog, and for `Matrix.across`.
    is_built_in: bool = False
    axes: tuple[Axis, ...] = ()

    def __post_init__(self) -> None:
        freeze_lists(self, "wheels", "ships", "lacks", "backends", "architectures", "axes")

    def __str__(self) -> str:
        return f"{self.family} {self.version} ({', '.join(map(str, [self.processor, *self.axes]))})"

    @property
    def family(self) -> str:
        return f"{self.framework}_{self.variant}" if self.variant else self.framework

    @property
    def is_moving(self) -> bool:
        """Whether its version is whatever the index has now."""
        return self.version in MOVING_VERSIONS

    @property
    def is_wheels_only(self) -> bool:
        """Whether its environment is built from its wheels wherever it runs."""
        return bool(self.wheels) and not self.uri

    @property
    def software_axes(self) -> list[Axis]:
        """Its axes that say what it holds, as those of the accelerator and the resolution do not."""
        return [axis for axis in self.axes if axis.is_package or axis.name == PYTHON]

    @property
    def series(self) -> str:
        """The major.minor of its version, or else latest or nightly."""
        return self.version if self.is_moving else series_of(self.version)

    def cell(self, backend: str) -> Cell:
        return Cell(self.family, self.series, self.processor, backend, self.axes)

    def along(self, axis: Axis) -> Image:
        """The same build at this value, which takes the place of any pin of its own.

        Its wheels take over from a container image that is not known to hold the value.
        """
        changed = replace(self, axes=(*self.axes, axis))
        if axis not in changed.software_axes or not self.wheels:
            return changed
        if axis.is_package:
            return replace(changed, wheels=_overridden(tuple(self.wheels), axis)).on_wheels()
        changed = replace(changed, python=f"=={axis.value}.*")
        if self.holds_python and axis.is_met_by(self.holds_python):
            return changed
        return changed.on_wheels()

    def on_wheels(self) -> Image:
        """The same build without its container image, if it has wheels to take the place of that."""
        if not (self.uri and self.wheels):
            return self
        return replace(self, uri=None, ships=(), holds_python=None, architectures=())

    def why_impossible(self) -> str | None:
        """Why the declaration alone rules out its axes, if it does."""
        python = value_on(PYTHON, self.axes)
        if not (python and self.uri and self.holds_python):
            return None
        series = Axis(PYTHON, ".".join(python.split(".")[:2]))
        if series.is_met_by(self.holds_python):
            return None
        return f"the image holds Python {self.holds_python}, and it has no wheels to install on Python {python}"

    def uri_in(self, region: str, mirror: str | None = None) -> str | None:
        """The name to pull it by. Only that of a published image depends on the region, or has a mirror."""
        if self.registry is None or self.uri is None:
            return self.uri
        if mirror:
            return f"{mirror.rstrip('/')}/{self.uri}"
        return f"{self.registry.host(region)}/{self.uri}"

    def problems(self) -> Iterator[str]:
        """A sentence for each thing that is wrong with the declaration."""
        if wrong_types := list(bad_types(self, _KINDS)):
            yield from wrong_types
            return
        yield from bad_name("The framework", self.framework, FRAMEWORK_NAME, '"pytorch", in lower case')
        yield from bad_name("The version", self.version, _VERSION, '"2.0.1", "latest" or "nightly"')
        yield from bad_choices("The processor", [self.processor], PROCESSORS)
        yield from bad_choices("The flavour", [self.flavour], FLAVOURS)
        yield from bad_choices("The arch", [self.arch], ("x86_64", "arm64"))
        yield from bad_range("python", self.python)
        yield from bad_requirements("wheels", self.wheels)
        for name in self.ships:
            yield from bad_name("In ships, the name", name, PROGRAM_NAME, '"torchvision" or "mpirun", with no version')
        for name in self.architectures:
            yield from bad_name("The architecture", name, r"\d+\.\d[af]?(\+PTX)?", '"8.6" or "9.0+PTX"')
        if self.uri is not None:
            yield from bad_name("The uri", self.uri, IMAGE_URI, '"registry.example.com/team/train:7"')
        if self.cuda is not None:
            yield from bad_name("The cuda version", self.cuda, r"\d+(\.\d+)*", '"11.8"')
        if self.variant is not None:
            yield from bad_name("The variant", self.variant, r"[a-z0-9_]+", '"nightly"')


@cache
def _overridden(wheels: tuple[str, ...], axis: Axis) -> tuple[str, ...]:
    """The wheels with the axis's package at its value. The extras that they ask of it stay."""
    kept, extras = [], set()
    for text in wheels:
        requirement = Requirement(text)
        if canonicalize_name(requirement.name) == axis.name:
            extras |= requirement.extras
        else:
            kept.append(text)
    pinned = Requirement(axis.requirement)
    pinned.extras = extras
    return (*kept, str(pinned))


@cache
def series_of(text: str) -> str:
    version = Version(text)
    return f"{version.major}.{version.minor}"
