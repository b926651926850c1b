"""The further axes of a matrix: the Python, any package, the project's own dependencies, and the accelerator."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from packaging.utils import canonicalize_name

from dlmatrix.matrix.errors import UsageError, did_you_mean
from dlmatrix.matrix.model.contents import OLDEST_PYTHON, is_too_old
from dlmatrix.matrix.model.processor import MODELS, model_named

PYTHON = "python"
ACCELERATOR = "accelerator"
RESOLUTION = "resolution"
LATEST = "latest"
LOWEST, LOCKED, HIGHEST = RESOLUTIONS = ("lowest", "locked", "highest")
_PACKAGE = r"[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?"
_RELEASE = r"[0-9]+(\.[0-9]+)*"
_PRERELEASE = rf"{_RELEASE}((a|b|rc|\.dev|\.post)[0-9]+)+"
_LONGEST = 60  # of a name or a value, as a cell's name is also a folder's


class Axis(NamedTuple):
    """A cell's place along one axis."""

    name: str  # python, accelerator, resolution, or a package's canonical name
    value: str

    @property
    def label(self) -> str:
        """Its part of a cell's name: py3.11, numpy1.26, lowest or t4."""
        if self.name == RESOLUTION:
            return self.value
        if self.name == PYTHON:
            return f"py{self.value}"
        if self.name == ACCELERATOR:
            return re.sub(r"[^a-z0-9]+", "_", self.value.lower().removeprefix("nvidia "))
        name = self.name.replace("-", "_")
        runs_together = name[-1:].isdigit() or self.value == LATEST
        return f"{name}_{self.value}" if runs_together else f"{name}{self.value}"

    @property
    def is_package(self) -> bool:
        return self.name not in (PYTHON, ACCELERATOR, RESOLUTION)

    @property
    def requirement(self) -> str:
        """A package's value as an installer takes it: 1.26 is any 1.26 release, and so the newest."""
        if self.value == LATEST:
            return self.name
        if re.fullmatch(_RELEASE, self.value):
            return f"{self.name}=={self.value}.*"
        return f"{self.name}=={self.value}"

    @property
    def position(self) -> tuple[str, tuple[float, ...], str]:
        """Sorts the values of one axis: versions by number, and accelerators and resolutions by age."""
        if self.name in (ACCELERATOR, RESOLUTION):
            known = [*MODELS, *RESOLUTIONS]
            return self.name, (known.index(self.value) if self.value in known else len(known),), self.value
        return self.name, version_order(self.value), self.value

    def is_met_by(self, version: str) -> bool:
        """Whether this version of the Python or the package is one that the value names."""
        if self.value == LATEST:
            return True
        if not re.fullmatch(_RELEASE, self.value):
            return version.partition("+")[0] == self.value
        wanted = version_order(self.value)
        return (*version_order(version), 0, 0)[: len(wanted)] == wanted

    def __str__(self) -> str:
        if self.name == ACCELERATOR:
            return self.value
        return f"{'Python' if self.name == PYTHON else self.name} {self.value}"


def version_order(version: str) -> tuple[float, ...]:
    """A version's leading numbers. A word such as latest comes after every number."""
    release = re.match(_RELEASE, version)
    return tuple(map(int, release[0].split("."))) if release else (float("inf"),)


def value_on(name: str, axes: Iterable[Axis]) -> str | None:
    return next((axis.value for axis in axes if axis.name == name), None)


def read_axes(keywords: Mapping[str, object]) -> Iterator[list[Axis]]:
    """The values of each keyword of `Matrix.across`. Raises UsageError for any that is not usable."""
    seen = set()
    for keyword, given in keywords.items():
        name = canonicalize_name(keyword)
        if not re.fullmatch(_PACKAGE, keyword) or len(keyword) > _LONGEST:
            raise UsageError(f"{keyword!r} is neither python, accelerator, resolution nor the name of a package.")
        if name in ("py", "pythons", "accelerators", "gpu", "gpus"):
            meant = PYTHON if name.startswith("py") else ACCELERATOR
            raise UsageError(f"{keyword}= would be taken for a package. Write {meant}=.")
        if name == "resolutions":
            raise UsageError(f"{keyword}= would be taken for a package. Write {RESOLUTION}=.")
        if name == "version":
            raise UsageError("version= would be taken for a package. Choose the framework's versions with only().")
        if name in seen:
            raise UsageError(f"{name} is given twice. List all of its values at once.")
        seen.add(name)
        if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
            given = [given]
        values = sorted(given, key=str) if isinstance(given, set | frozenset) else list(given)
        if not values:
            raise UsageError(f"{keyword} has no values, so no cell would be left. Give one or more.")
        yield list(dict.fromkeys(_read_value(name, value) for value in values))


def _read_value(name: str, value: object) -> Axis:
    if not isinstance(value, str) or len(value) > _LONGEST:
        raise UsageError(f"{value!r} in {name} is not usable. Give a short string: without quotes, 3.10 is 3.1.")
    if name == ACCELERATOR:
        try:
            return Axis(name, read_model(value))
        except ValueError as error:
            raise UsageError(f"{value!r} in accelerator is not usable. {error}") from None
    if name == RESOLUTION:
        if value not in RESOLUTIONS:
            raise UsageError(f"{value!r} in resolution is not usable. Give {LOWEST}, {LOCKED} or {HIGHEST}.")
    elif name == PYTHON:
        if not re.fullmatch(r"3(\.(0|[1-9][0-9]*)){1,2}", value) or is_too_old(value):
            raise UsageError(f'{value!r} in python is not usable. Write it like "3.11"; the oldest is {OLDEST_PYTHON}.')
    elif not re.fullmatch(f"{_RELEASE}|{_PRERELEASE}|{LATEST}", value):
        raise UsageError(f'{value!r} in {name} is not usable. Write it like "1.26", "2", "2.1.3" or "latest".')
    return Axis(name, value)


def read_model(text: str) -> str:
    """The accelerator model that the user means. Raises ValueError with the remedy."""
    if model := model_named(text):
        return model
    suggestion = did_you_mean(text, map(str.lower, MODELS))
    raise ValueError(
        f"Name one of {', '.join(MODELS)}, or give the whole name that nvidia-smi shows, "
        f'such as "NVIDIA GeForce RTX 4090".{suggestion}'
    )
