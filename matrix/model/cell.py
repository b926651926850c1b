"""A cell: one framework, version, processor and backend, and one value on each further axis."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from dlmatrix.matrix.model.axis import LATEST, Axis, version_order
from dlmatrix.matrix.model.processor import PROCESSORS

BACKENDS = ("single", "gloo", "nccl", "mpi", "horovod", "ring", "xla", "hccl")
NIGHTLY = "nightly"
MOVING_VERSIONS = (LATEST, NIGHTLY)  # they follow the index
_BOUND_TO = {processor.own_backend: name for name, processor in PROCESSORS.items() if processor.own_backend}


def backend_runs_on(backend: str, processor: str) -> bool:
    return _BOUND_TO.get(backend, processor) == processor


@dataclass(frozen=True)
class Cell:
    """One place in the compatibility grid, and one nox session."""

    framework: str  # with its variant: pytorch_trcomp
    version: str  # major.minor, latest or nightly
    processor: str
    backend: str
    axes: tuple[Axis, ...] = ()  # in the order of their declaration

    @classmethod
    def parse(cls, name: str) -> Cell:
        """Raises ValueError for anything but the name of a cell that has no further axes."""
        framework, version, processor, backend = name.rsplit("-", 3)
        if version not in MOVING_VERSIONS:
            major, minor = version.split(".")
            version = f"{int(major)}.{int(minor)}"
        return cls(framework, version, processor, backend)

    @property
    def name(self) -> str:
        return "-".join([self.framework, self.version, self.processor, self.backend, *self.labels])

    @property
    def labels(self) -> list[str]:
        return [axis.label for axis in self.axes]

    @property
    def names(self) -> Iterator[str]:
        """The names that select it: the plain one, and that with more and more of its axes."""
        name = f"{self.framework}-{self.version}-{self.processor}-{self.backend}"
        yield name
        for label in self.labels:
            name += f"-{label}"
            yield name

    def on(self, model: str | None) -> str:
        """Its name, with the accelerator model that a run wants it on, if there is one."""
        return f"{self.name} on {model}" if model else self.name

    @property
    def stack(self) -> str:
        """Its name without the backend, which is what the cells of one image share."""
        return "-".join([self.framework, self.version, self.processor, *self.labels])

    @property
    def row(self) -> tuple[object, ...]:
        """Sorts the grid's rows, with 2.10 after 2.9, and latest and nightly last."""
        return self.framework, version_order(self.version), self.version, [axis.position for axis in self.axes]

    @property
    def column(self) -> tuple[int, int, str]:
        """Sorts the grid's columns, with the user's own backends after ours."""
        return _position(self.processor, tuple(PROCESSORS)), _position(self.backend, BACKENDS), self.backend


def _position(name: str, known: tuple[str, ...]) -> int:
    return known.index(name) if name in known else len(known)
