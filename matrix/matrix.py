"""Images and checks, and the cells that they make together."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from matrix.cell import Cell
from matrix.check import Check
from matrix.declaration import freeze_lists
from matrix.errors import UsageError, did_you_mean
from matrix.facts import Facts
from matrix.image import Image

_FLAVOURS = ("ec2", "any", "sagemaker")


@dataclass(frozen=True)
class Square:
    """A cell with its image, and every check that it lists."""

    cell: Cell
    image: Image
    checks: tuple[Check, ...]

    @property
    def facts(self) -> Facts:
        """What the declarations say, whichever runtime and inputs the user goes on to choose."""
        inputs = frozenset(option for check in self.checks for option in check.needs_input)
        return Facts(self.cell, self.image.variant, self.image.version, self.image.cuda, inputs=inputs)

    def applicable(self, expected: Collection[str] = ()) -> list[Check]:
        facts = self.facts
        return [check for check in self.checks if check.why_not(facts, expected) is None]


@dataclass(frozen=True)
class Matrix:
    images: Sequence[Image] = ()
    checks: Sequence[Check] = ()

    def __post_init__(self) -> None:
        freeze_lists(self, "images", "checks")

    def rooted(self, folder: Path) -> Matrix:
        """The same matrix, with relative script paths counted from `folder`."""
        return replace(self, checks=[replace(check, script=folder / check.script) for check in self.checks])

    def squares(self, expected: Collection[str] = ()) -> dict[str, Square]:
        """The cells in which at least one check applies, by name, in the grid's order."""
        return {square.cell.name: square for square in self._listed if square.applicable(expected)}

    @cached_property
    def _listed(self) -> list[Square]:
        backends = {backend for check in self.checks for backend in check.backends}
        preferred: dict[Cell, Image] = {}
        for image in sorted(self.images, key=lambda image: _FLAVOURS.index(image.flavour)):
            preferred.setdefault(image.cell("single"), image)
        squares = []
        for single, image in preferred.items():
            for backend in backends:
                cell = Cell(single.framework, single.version, single.processor, backend)
                if checks := [check for check in self.checks if check.belongs_to(image.framework, cell)]:
                    squares.append(Square(cell, image, tuple(check.in_cell(cell) for check in checks)))
        return sorted(squares, key=lambda square: (square.cell.row, square.cell.column))

    def validate(self) -> None:
        # Cells can be worked out only from declarations that are sound by themselves.
        if problems := list(self._declaration_problems()) or list(dict.fromkeys(self._clashes())):
            raise UsageError("\n".join(problems))

    def _declaration_problems(self) -> Iterator[str]:
        for image in self.images:
            yield from (f"Image {image}: {problem}" for problem in image.problems())
        for check in self.checks:
            yield from (f"Check {check.name}: {problem}" for problem in check.problems())
            if not Path(check.script).is_file():
                yield f"Check {check.name}: there is no script {check.script}. Paths count from the noxfile."

    def _clashes(self) -> Iterator[str]:
        builds = (f"{it.family} {it.series} ({it.processor}, flavour {it.flavour})" for it in self.images)
        for build in _repeated(builds):
            yield f"Two images are {build}. Drop one, or tell them apart with variant=."
        for square in self._listed:
            for name in _repeated(check.name for check in square.checks):
                yield f"Two checks are named {name} in {square.cell.name}. Rename one."


def _repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def select(names: Collection[str], patterns: Sequence[str], kind: str = "cell") -> list[str]:
    """The names that match any of the globs, in their own order. A glob that matches nothing is an error."""
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            hint = did_you_mean(pattern, names) or f" `nox -l` lists the {kind}s."
            raise UsageError(f"No {kind} matches {pattern!r}.{hint}")
    return [name for name in names if any(fnmatchcase(name, pattern) for pattern in patterns)]
