"""The record that describes one built-in framework."""

from collections.abc import Sequence
from dataclasses import dataclass

from dlmatrix.matrix.model.check import Check
from dlmatrix.matrix.model.image import Image


@dataclass(frozen=True, kw_only=True)
class Framework:
    """Everything that dlmatrix knows about one framework."""

    name: str  # as in a cell's name
    title: str  # as its makers write it
    module: str  # what users import
    distributions: Sequence[str]  # the usual names of the packages that provide the module
    images: Sequence[Image]
    checks: Sequence[Check]
    core: str | None = None  # a package without which it cannot run, and which it may not require
    cuda_plugin: str | None = None  # how the names begin of the packages that it needs to use a GPU
