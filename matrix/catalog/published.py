"""AWS's published images, and what each holds. `images.tsv` has one row for each.

A row was read from its `source` (a repository of AWS's, a commit, and a Dockerfile or lock file), from the list of core
packages beside that file, and from the Dockerfile of its base image where that is AWS's own. Where AWS tags its
releases, the commit is that of the image's last one. Of a row with no source, only what its name says is known.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from dlmatrix.matrix.model.check import Check
from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.model.image_uri import DEEP_LEARNING_CONTAINERS, Registry
from dlmatrix.matrix.tsv import read_table

_NAME = re.compile(r"[\w.-]+")


@dataclass(frozen=True, kw_only=True)
class PublishedImage:
    """One row of the table. Of a name that is in none of `packages`, `programs` and `lacks`, nothing is known."""

    framework: str
    variant: str
    version: str
    processor: str
    flavour: str
    backends: Sequence[str]  # if it serves only these
    python: str
    cuda: str
    uri: str
    packages: Sequence[str]  # as requirements, each as exact as the source
    programs: Sequence[str]
    lacks: Sequence[str]
    date: str  # of the commit. What the source leaves unpinned is the newest of about that day
    source: str

    @property
    def series(self) -> str:
        return self.version.rpartition(".")[0]

    def has(self, name: str) -> bool:
        """Whether it holds this program or package. Builds go by several names, such as opencv-python."""
        return name in self.programs or f" {name}-" in self._names

    @cached_property
    def _names(self) -> str:
        return "".join(f" {name_of(package)}-" for package in self.packages)


class Wheels(NamedTuple):
    """What stands in for an image on a machine without Docker."""

    python: str
    requirements: Sequence[str]


@cache
def published() -> list[PublishedImage]:
    """Every row of the table."""
    return [
        PublishedImage(
            backends=row.pop("backends").split(),
            packages=row.pop("packages").split(),
            programs=row.pop("programs").split(),
            lacks=row.pop("lacks").split(),
            **row,
        )
        for row in read_table(Path(__file__).with_name("images.tsv"))
    ]


@cache
def name_of(requirement: str) -> str:
    """The package that a requirement names. Parsing all of it would slow every `nox -l`."""
    match = _NAME.match(requirement)
    assert match
    return match[0]


def declare_images(
    framework: str,
    checks: Iterable[Check],
    wheels_for: Callable[[PublishedImage], Wheels],
    registry: Registry = DEEP_LEARNING_CONTAINERS,
) -> list[Image]:
    """The framework's images. Each `ships` as much of its row as these checks have a use for."""
    needed = {"mpirun", "train", "serve"}  # for the launchers
    for check in checks:
        needed.update(check.programs, check.ampere_for)
        if check.package:
            needed.add(check.package)

    images = []
    for row in published():
        if row.framework != framework:
            continue
        wheels = Wheels("", ())
        if row.processor in ("cpu", "gpu") and not row.variant:  # the others are built for AWS alone
            wheels = wheels_for(row)
        image = Image(
            framework,
            row.version,
            row.processor,
            uri=row.uri,
            cuda=row.cuda or None,
            wheels=wheels.requirements,
            python=wheels.python,
            variant=row.variant or None,
            flavour=row.flavour,
            registry=registry,
            backends=row.backends,
            holds_python=row.python,
            ships=sorted(filter(row.has, needed)),
            lacks=row.lacks,
            is_built_in=True,
        )
        images.append(image)
    return images
