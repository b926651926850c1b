"""The cells that cover what a project declares of one framework."""

from __future__ import annotations

import platform
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from dlmatrix.matrix.catalog.framework import Framework
from dlmatrix.matrix.model.axis import LATEST
from dlmatrix.matrix.model.image import Image, series_of
from dlmatrix.matrix.results.text import some
from dlmatrix.runners.packages.environment_spec import range_of
from dlmatrix.runners.packages.resolver import PYTHONS, Resolver
from dlmatrix.runners.packages.venv_cache import share_a_python
from dlmatrix.runners.support.errors import NoVerdict

_VERSIONS_WITHOUT_A_FLOOR = 2
_FLOORS = (">", ">=", "==", "~=", "===")


@dataclass
class Versions:
    """Cells that run without a GPU or Docker, on a Python that the project accepts."""

    framework: Framework
    declared: Sequence[Requirement]
    cells: dict[str, str] = field(default_factory=dict)  # each with its Python, if the project's markers decide that
    own_image: Image | None = None  # if the catalog has none in the range
    latest: str | None = None  # the cell that follows the index, if the range admits releases to come
    left_out: list[str] = field(default_factory=list)

    @classmethod
    def of(
        cls, framework: Framework, declared: Sequence[Requirement], pythons: str, resolver: Resolver, runs_wheels: bool
    ) -> Versions:
        accepted = [python for python in PYTHONS if share_a_python(f"=={python}.*", pythons)]
        versions = cls(framework, [one for one in declared if any(_applies(one, python) for python in accepted)])
        images = [image for image in framework.images if image.processor == "cpu" and image.wheels]
        latest = [image for image in images if image.version == LATEST and not image.variant]
        images = [image for image in images if not (image.variant or image.is_moving)]
        images.sort(key=lambda image: Version(image.version))
        for image in images:
            versions._add(image, accepted)
        if runs_wheels and latest and versions._admits_a_release_after(images[-1], accepted):
            versions.latest = latest[0].cell("single").name
        if not runs_wheels:
            versions._keep_only_images(images)
        if not versions.cells:
            if runs_wheels:
                with suppress(NoVerdict):
                    versions._add_own_image(accepted, resolver)
        elif floors := versions._floors:
            versions._note_gaps(min(floors), images if runs_wheels else [one for one in images if one.uri])
        else:
            versions.cells = dict(list(versions.cells.items())[-_VERSIONS_WITHOUT_A_FLOOR:])
            versions.left_out.append(f"older versions of {framework.title}, as the project declares no oldest one")
        return versions

    @property
    def title(self) -> str:
        ranges = dict.fromkeys(str(one.specifier) for one in self.declared if one.specifier)
        if not ranges:
            return f"the newest versions of {self.framework.title}"
        return f"{self.framework.title} {' and '.join(ranges)}"

    @property
    def oldest(self) -> tuple[str, str]:
        """The first cell, with its Python."""
        return next(iter(self.cells.items()))

    @property
    def newest(self) -> tuple[str, str]:
        return next(reversed(self.cells.items()))

    @property
    def _floors(self) -> list[Version]:
        parts = [part for one in self.declared for part in one.specifier if part.operator in _FLOORS]
        return [Version(part.version.removesuffix(".*")) for part in parts]

    def _range_on(self, python: str) -> SpecifierSet:
        return SpecifierSet(",".join(str(one.specifier) for one in self.declared if _applies(one, python)))

    def _admits_a_release_after(self, newest: Image, accepted: Sequence[str]) -> bool:
        version = Version(newest.version)
        following = f"{version.major}.{version.minor + 1}"
        return newest.cell("single").name in self.cells and following in self._range_on(accepted[-1])

    def _keep_only_images(self, images: Sequence[Image]) -> None:
        """For a runner that runs no wheels."""
        with_images = {image.cell("single").name for image in images if image.uri}
        if others := [cell for cell, python in self.cells.items() if python or cell not in with_images]:
            self.cells = {cell: python for cell, python in self.cells.items() if cell not in others}
            self.left_out.append(f"{some(others, 6)}, for which dlmatrix has no image that fits")

    def _add(self, image: Image, accepted: Sequence[str]) -> None:
        possible = [python for python in accepted if share_a_python(f"=={python}.*", image.python)]
        allowed = [python for python in possible if image.version in self._range_on(python)]
        if allowed:
            at_hand = series_of(platform.python_version())
            python = at_hand if at_hand in allowed else allowed[-1]
            self.cells[image.cell("single").name] = "" if allowed == possible else python

    def _note_gaps(self, floor: Version, images: Sequence[Image]) -> None:
        title, oldest = self.framework.title, Version(images[0].series)
        if floor < oldest:
            self.left_out.append(f"{title} before {oldest}, for which dlmatrix has no cell")
        lacking: list[str] = []
        for image in images:
            is_declared = any(image.version in self._range_on(python) for python in PYTHONS if self._names(python))
            if is_declared and image.cell("single").name not in self.cells and image.series not in lacking:
                lacking.append(image.series)
        if lacking:
            self.left_out.append(f"{title} {some(lacking, 6)}, with no cell for a Python that the project accepts")

    def _names(self, python: str) -> bool:
        return any(_applies(one, python) for one in self.declared)

    def _add_own_image(self, accepted: Sequence[str], resolver: Resolver) -> None:
        """Asks the index for the newest release in the range."""
        package = self.declared[0].name if self.declared else self.framework.distributions[0]
        found = {}
        for python in accepted:
            resolution = resolver.attempt([f"{package}{self._range_on(python)}"], python, [":all:"], ["--no-deps"])
            for version in resolution.pins.values():
                found[python] = Version(version)
        if found:
            newest = max(found.values())
            pythons = range_of([python for python, version in found.items() if version == newest])
            wheels = [f"{package}=={newest.public}"]
            self.own_image = Image(self.framework.name, newest.public, "cpu", wheels=wheels, python=pythons)
            self.cells[self.own_image.cell("single").name] = ""


def _applies(requirement: Requirement, python: str) -> bool:
    """Whether its marker holds on this kind of machine, with this Python."""
    environment = {"python_version": python, "python_full_version": f"{python}.99"}
    return not requirement.marker or requirement.marker.evaluate(environment)
