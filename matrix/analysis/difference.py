"""One difference between two images, and all of those that a comparison has found."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum

from dlmatrix.matrix.analysis.version_order import is_downgrade
from dlmatrix.matrix.results.merged import MergedCell
from dlmatrix.matrix.results.result import CellResult, ImageContents, Tested

PYTHON = "python"

Value = str | int | bool | tuple[str, ...] | None
BuildPair = tuple[MergedCell, MergedCell]


class Part(str, Enum):
    """The parts of an image that are compared, in the order in which they are shown."""

    SIZE = "size"
    USER = "user"
    ENTRYPOINT = "entrypoint"
    COMMAND = "command"
    START = "start"
    CA_BUNDLE = "ca-bundle"
    PORT = "port"
    VARIABLE = "variable"
    LABEL = "label"
    PYTHON_PACKAGE = "python-package"
    MODULE = "module"
    FILES = "files"
    SYSTEM_PACKAGE = "system-package"
    LIBRARY = "library"


@dataclass(frozen=True)
class Difference:
    """One thing that differs. Its value is None on a side that does not have it."""

    part: Part
    name: str | None  # none for a part that an image has only one of
    change: str  # added, removed, upgraded, downgraded or changed
    before: Value
    after: Value
    allow: str | None = None  # if it is for the worse, what --allow calls it
    manager: str | None = None  # of a system package


@dataclass
class ContentsComparison:
    """Two images or two environments, and all that is known to differ between them."""

    before: CellResult
    after: CellResult
    cells: list[str]
    differences: list[Difference] = field(default_factory=list)
    not_compared: dict[Part, str] = field(default_factory=dict)  # with the reason

    @property
    def is_of_images(self) -> bool:
        return bool(self.before.tested.digest and self.after.tested.digest)

    @property
    def is_of_one_image(self) -> bool:
        """A push gives an image a digest, and leaves its id as it is."""
        one, other = self.before.tested, self.after.tested
        is_on_one_platform = one.platform == other.platform or None in (one.platform, other.platform)
        return self.is_of_images and is_on_one_platform and not _names(one).isdisjoint(_names(other))


def _names(tested: Tested) -> set[str | None]:
    return {tested.digest, tested.image_id} - {None}


def contents_of(result: CellResult) -> ImageContents:
    """A result that has no contents still has its Python packages. Those are the image's, unless some went on top."""
    if result.contents:
        return result.contents
    if result.tested.digest and result.tested.added:
        return ImageContents()
    return ImageContents(python_packages=result.packages or None)


def is_known(comparison: ContentsComparison, part: Part, before: object, after: object) -> bool:
    """Whether both sides have recorded the part. If not, the comparison says so."""
    if before is None and after is None:
        comparison.not_compared[part] = "neither side recorded that"
    elif before is None or after is None:
        comparison.not_compared[part] = f"the {'earlier' if before is None else 'later'} results did not record that"
    return before is not None and after is not None


def between(part: Part, before: Mapping[str, Value], after: Mapping[str, Value]) -> Iterator[Difference]:
    for name in sorted({*before, *after}):
        if name not in before:
            yield Difference(part, name, "added", None, after[name])
        elif name not in after:
            yield Difference(part, name, "removed", before[name], None)
        elif before[name] != after[name]:
            yield Difference(part, name, "changed", before[name], after[name])


def between_packages(system: str, before: Mapping[str, str], after: Mapping[str, str]) -> Iterator[Difference]:
    part, manager = (Part.PYTHON_PACKAGE, None) if system == PYTHON else (Part.SYSTEM_PACKAGE, system)
    for difference in between(part, before, after):
        change, old, new = difference.change, str(difference.before), str(difference.after)
        if change == "changed" and is_downgrade(system, old, new):
            change = "downgraded"
        elif change == "changed" and is_downgrade(system, new, old):
            change = "upgraded"
        allow = f"package:{difference.name}" if change in ("removed", "downgraded") else None
        yield replace(difference, change=change, allow=allow, manager=manager)
