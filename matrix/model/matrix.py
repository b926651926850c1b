"""Images and checks, and the cells that they make together."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from dlmatrix.matrix.errors import UsageError, did_you_mean
from dlmatrix.matrix.model.axis import ACCELERATOR, Axis, read_axes, value_on
from dlmatrix.matrix.model.cell import Cell
from dlmatrix.matrix.model.check import Check
from dlmatrix.matrix.model.check_problems import check_problems
from dlmatrix.matrix.model.facts import Facts
from dlmatrix.matrix.model.image import FLAVOURS, PROGRAM_NAME, Image
from dlmatrix.matrix.model.processor import processor_of
from dlmatrix.matrix.model.selection import is_glob, matches, select, select_cells
from dlmatrix.matrix.model.validation import TEXTS, Kind, bad_types, freeze_lists

_KINDS = {
    "images": Kind((Image,), "a list of Image(...)", is_list=True),
    "checks": Kind((Check,), "a list of Check(...)", is_list=True),
    "cells": TEXTS,
}
_ANY_BACKEND = "?"  # no backend has this name, so only a glob that is open to every backend matches it
_MOST_IMAGES = 50_000
_LONGEST_NAME = 200  # a cell's name is also a folder's


@dataclass(frozen=True)
class CellSpec:
    """A cell with its image, and every check that it lists."""

    cell: Cell
    image: Image
    checks: tuple[Check, ...]
    flavours: tuple[Image, ...] = ()  # every image that the cell has, `image` first
    # Every cell of the same version and processor, this one included.
    siblings: Sequence[CellSpec] = field(default=(), compare=False, repr=False)
    model: str | None = None  # the accelerator that one run wants it on, which is no part of its name
    required: tuple[str, ...] = ()  # the packages and programs that --expect names

    @cached_property
    def facts(self) -> Facts:
        """What the declarations say, whichever runtime and inputs the user goes on to choose."""
        inputs = frozenset(option for check in self.checks for option in check.needs_input)
        image = self.image
        return Facts(self.cell, image.variant, image.version, image.cuda, inputs=inputs, image=image)

    def applicable(self, expected: Collection[str] = ()) -> list[Check]:
        """The checks that may apply, as far as the declarations tell."""
        return list(self._applicable(expected))

    def has_applicable(self, expected: Collection[str] = ()) -> bool:
        return any(self._applicable(expected))

    def _applicable(self, expected: Collection[str]) -> Iterator[Check]:
        facts = self.facts
        for check in self.checks:
            if self.image.lacks and check.lacking_in(self.image, self.cell.backend, expected):
                continue
            if check.skip_reason(facts, expected) is None:
                yield check


@dataclass(frozen=True)
class Matrix:
    """Images and checks. Every check meets every image, in a cell for each of its backends."""

    images: Sequence[Image] = ()
    checks: Sequence[Check] = ()
    _: KW_ONLY
    cells: Sequence[str] = ()  # globs; if there are any, no other cell exists

    def __post_init__(self) -> None:
        freeze_lists(self, "images", "checks", "cells")
        if problems := list(bad_types(self, _KINDS)):
            # This is a user's noxfile at work, where any other error would end in a traceback.
            raise SystemExit(f"Matrix: {' '.join(problems)}")

    def __add__(self, other: Matrix) -> Matrix:
        """Both together. An image of `other` takes the place of ours for the same cells."""
        if not isinstance(other, Matrix):
            raise SystemExit("Only a Matrix can be added to a Matrix. Write Matrix(images=[...], checks=[...]).")
        other = other._without_unused(like=self.images)
        replaced = dict.fromkeys(_cells_of(other.images))
        kept = [image for image in self.images if not _is_replaced(image, replaced)]
        # Two parts of one matrix bring the very same checks.
        ours = set(map(id, self.checks))
        both = Matrix(
            [*kept, *other.images], [*self.checks, *(check for check in other.checks if id(check) not in ours)]
        )
        if not (self.cells or other.cells):
            return both
        # One side's narrowing is not meant for the other's images.
        return replace(both, cells=[*(self.cells or _cells_of(kept)), *(other.cells or replaced)])

    def _without_unused(self, like: Sequence[Image]) -> Matrix:
        """Drops the images that `only` has left no cell, where they would take the place of these."""
        taken = dict.fromkeys(_cells_of(like))
        backends = ["*", *(backend for check in self.checks for backend in check.backends)]

        def stays(image: Image) -> bool:
            return not _is_replaced(image, taken) or any(self._admits(image.cell(name)) for name in set(backends))

        return replace(self, images=list(filter(stays, self.images))) if self.cells else self

    def only(self, *cells: str, checks: Sequence[str] = ()) -> Matrix:
        """The part whose cells, and whose checks if given, match these globs."""
        check_globs: list[Any] = list(checks) if isinstance(checks, list | tuple | set) else [checks]
        try:
            if not all(isinstance(glob, str) for glob in (*cells, *check_globs)):
                raise UsageError('Give globs as strings, as in only("pytorch-2.*", "*-gloo", checks=["mnist"]).')
            self._require_workable()
            select({check.name for check in self.checks}, check_globs, "check")
            chosen = self._narrowed(cells) if cells else self.cells
        except UsageError as error:
            raise SystemExit(f"Matrix.only: {error}") from None
        kept = [check for check in self.checks if not check_globs or matches(check.name, check_globs)]
        return Matrix(self.images, kept, cells=chosen)

    def across(self, **axes: str | Iterable[str]) -> Matrix:
        """The same cells at every combination of these values: `across(python=["3.11", "3.13"], numpy=["1.26", "2"])`.

        Any keyword but `python`, `accelerator` and `resolution` is a package.
        """
        try:
            values = list(read_axes(axes))
            if not values:
                raise UsageError('Name an axis, as in across(python=["3.11", "3.13"], numpy=["1.26", "2"]).')
            self._require_workable()
            return self._multiplied(values)
        except UsageError as error:
            raise SystemExit(f"Matrix.across: {error}") from None

    def _multiplied(self, axes: Sequence[Sequence[Axis]]) -> Matrix:
        backends = ["*", *dict.fromkeys(backend for check in self.checks for backend in check.backends)]
        admitted = {image: [name for name in backends if self._admits(image.cell(name))] for image in self.images}
        originals = [image for image in self.images if admitted[image]]
        if (count := len(originals) * math.prod(map(len, axes))) > _MOST_IMAGES:
            raise UsageError(f"That makes {count:,} environments, and the most is {_MOST_IMAGES:,}. Use only() first.")
        images, cells = [], []
        for original in originals:
            for image in _along(original, axes):
                if len(name := image.cell("single").name) > _LONGEST_NAME:
                    raise UsageError(f"The name {name} has over {_LONGEST_NAME} characters. Use fewer axes.")
                images.append(image)
                cells += [image.cell(backend).name for backend in admitted[original] if self.cells]
        return Matrix(images, self.checks, cells=list(dict.fromkeys(cells)))

    def _require_workable(self) -> None:
        """Refuses declarations from which no cells can be worked out. Paths do not count from anywhere yet."""
        problems = list(self._image_problems())
        for check in self.checks:
            problems += [f"Check {check.name}: {problem}" for problem in check.type_problems()]
        if problems:
            raise UsageError("\n".join(problems))

    def _narrowed(self, globs: Sequence[str]) -> list[str]:
        """The cells that match. Where a glob takes every backend, so does the result: a later check may bring one."""
        chosen = select_cells([spec.cell for spec in self._listed], globs)
        for image in self.images:
            cell = image.cell(_ANY_BACKEND)
            if any(matches(name, globs) for name in cell.names) and self._admits(cell):
                chosen.append(image.cell("*").name)
        return list(dict.fromkeys(chosen))

    def rooted(self, folder: Path) -> Matrix:
        """The same matrix, with relative script paths counted from `folder`."""
        return replace(self, checks=[check.rooted(folder) for check in self.checks])

    def expected(self, globs: Sequence[str]) -> tuple[str, ...]:
        """What these values of --expect name: checks, flavours, packages and programs.

        A glob chooses among the names that the checks know. Any other name is a package's or a program's.
        """
        if not globs:
            return ()
        known = dict.fromkeys([*self._checks_and_flavours, *self._prerequisites])
        others = [name for name in dict.fromkeys(globs) if name not in known and not is_glob(name)]
        for name in others:
            if not re.fullmatch(PROGRAM_NAME, name):
                raise UsageError(
                    f"--expect {name!r} names no check, package or program. Give a name alone, such as pandas."
                )
        return (*select(known, [glob for glob in globs if glob not in others], "check"), *others)

    @cached_property
    def _checks_and_flavours(self) -> list[str]:
        """The values of --expect that only make checks apply."""
        names: list[str | None] = []
        for check in self.checks:
            names += [check.name, check.flavour, *(skip.optional for skip in check.skips)]
        return list(filter(None, names))

    @cached_property
    def _prerequisites(self) -> list[str]:
        return [name for check in self.checks for backend in check.backends for name in check.prerequisites(backend)]

    def specs(self, expected: Collection[str] = ()) -> dict[str, CellSpec]:
        """The cells in which at least one check applies, by name, in the grid's order."""
        specs = [spec for spec in self._listed if spec.has_applicable(expected)]
        required = [name for name in expected if name in self._prerequisites or name not in self._checks_and_flavours]
        if required:
            specs = [replace(spec, required=tuple(required)) for spec in specs]
        return {spec.cell.name: spec for spec in specs}

    def lists(self, name: str) -> bool:
        """Whether it has this cell, even if only --expect makes any check apply there."""
        return any(spec.cell.name == name for spec in self._listed)

    def _admits(self, cell: Cell) -> bool:
        if not self.cells:
            return True
        if cell.name in self._named or replace(cell, backend="*").name in self._named:
            return True
        return matches(cell.name, self._other_globs)

    @cached_property
    def _named(self) -> frozenset[str]:
        return frozenset(self.cells)

    @cached_property
    def _other_globs(self) -> list[str]:
        """The globs that say more than "any backend of this image". Such a * does not reach across further axes."""
        any_backend = {image.cell("*").name for image in self.images}
        return [glob for glob in self.cells if is_glob(glob) and glob not in any_backend]

    @cached_property
    def _listed(self) -> list[CellSpec]:
        """Every cell that lists a check, even if that is skipped."""
        backends = dict.fromkeys(backend for check in self.checks for backend in check.backends)
        flavours: dict[Cell, list[Image]] = {}
        for image in sorted(self.images, key=lambda image: FLAVOURS.index(image.flavour)):
            flavours.setdefault(image.cell("single"), []).append(image)
        specs = []
        # Which checks belong to a cell depends on neither its version nor its axes, and so is worked out once.
        checks_on: dict[tuple[str, str, str], dict[str, list[Check]]] = {}
        for single, images in flavours.items():
            kind = images[0].framework, single.framework, single.processor
            if kind not in checks_on:
                checks_on[kind] = self._checks_by_backend(images[0], backends)
            siblings: list[CellSpec] = []
            for backend, checks in checks_on[kind].items():
                cell = Cell(single.framework, single.version, single.processor, backend, single.axes)
                if (serving := _serving(backend, images)) and self._admits(cell):
                    in_cell = tuple(check.in_cell(cell) for check in checks)
                    siblings.append(CellSpec(cell, serving[0], in_cell, serving, siblings))
            specs += siblings
        return sorted(specs, key=lambda spec: (spec.cell.row, spec.cell.column))

    def _checks_by_backend(self, image: Image, backends: Iterable[str]) -> dict[str, list[Check]]:
        """The checks that belong to each of the image's cells, for the backends that have any."""
        found = {}
        of_framework = [check for check in self.checks if check.framework in ("", image.framework, image.family)]
        for backend in backends:
            cell = image.cell(backend)
            if checks := [check for check in of_framework if check.belongs_to(image.framework, cell)]:
                found[backend] = checks
        return found

    def validate(self) -> None:
        """Raises UsageError with all that is wrong with the declarations."""
        # Cells can be worked out only from declarations that are sound by themselves.
        if problems := list(self._declaration_problems()) or list(dict.fromkeys(self._clashes())):
            raise UsageError("\n".join(problems))

    def _image_problems(self) -> Iterator[str]:
        for image in self.images:
            if image.is_built_in is not True:  # those come from our own table
                yield from (f"Image {image}: {problem}" for problem in image.problems())

    def _declaration_problems(self) -> Iterator[str]:
        yield from self._image_problems()
        for check in self.checks:
            if not check.is_vetted:
                yield from (f"Check {check.name}: {problem}" for problem in check_problems(check))

    def warnings(self) -> list[str]:
        """A sentence for each of the user's declarations that is in no cell. The matrix must be valid."""
        own_checks = [check for check in self.checks if not check.is_built_in]
        sentences = [
            f"The check {check.name} applies to no cell, so it never runs. "
            "See to its framework, versions, processors and backends."
            for check in own_checks
            if not self._applies_anywhere(check)
        ]
        own_images = [image for image in self.images if not image.is_built_in]
        own_specs = (spec for spec in self._listed if not all(image.is_built_in for image in spec.flavours))
        with_cells = {image for spec in own_specs if spec.has_applicable() for image in spec.flavours}
        for image in own_images:
            if image not in with_cells and self._admits(image.cell(_ANY_BACKEND)):
                sentences.append(f"No check applies to the image {image}, so it has no cell.")
        return sentences

    def _applies_anywhere(self, check: Check) -> bool:
        for spec in self._listed:
            if check.belongs_to(spec.image.framework, spec.cell) and check.skip_reason(spec.facts) is None:
                return True
        return False

    def _clashes(self) -> Iterator[str]:
        frameworks = {name for image in self.images for name in (image.framework, image.family)}
        for check in self.checks:
            if check.is_built_in or check.framework in ("", *frameworks):
                continue
            if suggestion := did_you_mean(check.framework, sorted({image.framework for image in self.images})):
                yield f"Check {check.name}: no image is of the framework {check.framework!r}.{suggestion}"
        builds = [
            f"{image.family} {image.series} ({image.processor}{axes}, flavour {image.flavour}{backend})"
            for image in self.images
            for axes in ["".join(f", {axis}" for axis in image.axes)]
            for backend in [f", backend {name}" for name in image.backends] or [""]
        ]
        for build in _repeated(builds):
            yield f"Two images are {build}. Drop one, or tell them apart with variant=."
        for spec in self._listed:
            for name in _repeated([check.name for check in spec.checks]):
                yield f"Two checks are named {name} in {spec.cell.name}. Rename one."


def _serving(backend: str, images: Sequence[Image]) -> tuple[Image, ...]:
    """One image of each flavour for a backend's cell, with those that are meant for that backend first."""
    by_flavour = {image.flavour: image for image in images if backend in image.backends}
    for image in images:
        if not image.backends:
            by_flavour.setdefault(image.flavour, image)
    return tuple(by_flavour.values())


def _cells_of(images: Iterable[Image]) -> list[str]:
    """The name of each image's cells, with * for any backend. A wrong one has none, and is left for `validate`."""
    sound = [image for image in images if image.is_built_in is True or not any(image.problems())]
    return [image.cell(backend).name for image in sound for backend in image.backends or ["*"]]


def _is_replaced(image: Image, cells: Collection[str]) -> bool:
    own = _cells_of([image])
    return bool(own) and any(name in cells for name in [*own, image.cell("*").name])


def _along(image: Image, axes: Sequence[Sequence[Axis]]) -> list[Image]:
    """The image at every combination of these axes' values. A model multiplies only images for its processor."""
    images = [image]
    for values in axes:
        name = values[0].name
        if value_on(name, image.axes):
            raise UsageError(f"{image} has the axis {name} already. List all of its values at once.")
        if name == ACCELERATOR:
            values = [axis for axis in values if processor_of(axis.value) == image.processor]
        if values:
            images = [one.along(axis) for one in images for axis in values]
    return images


def _repeated(names: Sequence[str]) -> list[str]:
    if len(set(names)) == len(names):
        return []
    return [name for name, count in Counter(names).items() if count > 1]
