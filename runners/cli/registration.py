"""What a noxfile has registered."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.matrix import CellSpec, Matrix

CALLED_TWICE = "register() was called twice. Call it once, with both: register(one + other)."


class Registration(NamedTuple):
    """A valid matrix, and the noxfile's defaults for the options."""

    matrix: Matrix
    options: Mapping[str, object]

    @classmethod
    def of(cls, matrix: Matrix, options: Mapping[str, object] | None) -> Registration:
        if not isinstance(matrix, Matrix):
            raise UsageError(f"register() takes a Matrix, not {matrix!r}. Write Matrix(images=[...], checks=[...]).")
        if not isinstance(options or {}, Mapping):
            raise UsageError(f'register() takes options like {{"with": ["."]}}, not {options!r}.')
        # A noxfile is loaded in its own folder.
        matrix = matrix.rooted(Path.cwd())
        matrix.validate()
        return cls(matrix, options or {})


def cells_named(name: str, specs: Mapping[str, CellSpec]) -> list[str]:
    """The cell of this name, or else those that it names without their last axes."""
    if name in specs:
        return [name]
    return [own for own, spec in specs.items() if name in spec.cell.names]
