"""The releases that AWS has no image of, and `latest`. Their cells run on wheels, wherever they run.

`releases.tsv` has a row for each such minor version and processor. `nox -s refresh` adds them from the index.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from dlmatrix.matrix.catalog.published import published
from dlmatrix.matrix.model.axis import LATEST
from dlmatrix.matrix.model.image import Image, series_of
from dlmatrix.matrix.tsv import read_table

TABLE = Path(__file__).with_name("releases.tsv")
# What only an image can bring. So no cell exists for a backend that needs one of these, unless --expect says so.
_LACKING = ("apex", "awsio", "dgl", "horovod", "mpirun", "serve", "torchdata", "train")


class Release(NamedTuple):
    """One row of the table."""

    framework: str
    version: str
    processor: str
    python: str = ""  # the range that it and its companions have wheels for
    companions: str = ""  # requirements, with spaces between them
    cuda: str = ""
    architectures: str = ""  # with spaces between them, where they can be read from the wheel


@cache
def releases() -> list[Release]:
    """Every row of the table."""
    return [Release(**row) for row in read_table(TABLE)]


def declare_releases(framework: str, builds: Callable[[str, str], Sequence[str]], companions: str) -> list[Image]:
    """The framework's rows, and its `latest` with these companions. `builds` gives a version's own wheels."""
    with_images = {(row.series, row.processor) for row in published() if row.framework == framework and not row.variant}
    rows = [row for row in releases() if row.framework == framework]
    rows = [row for row in rows if (series_of(row.version), row.processor) not in with_images]
    rows += [Release(framework, LATEST, processor, companions=companions) for processor in ("cpu", "gpu")]
    return [
        Image(
            framework,
            row.version,
            row.processor,
            wheels=[*builds(row.version, row.processor), *row.companions.split()],
            python=row.python,
            cuda=row.cuda or None,
            architectures=row.architectures.split(),
            lacks=_LACKING,
            is_built_in=True,
        )
        for row in rows
    ]
