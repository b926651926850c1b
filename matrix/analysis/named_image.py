"""Which results are of the image that a name means now."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.cell import Cell
from dlmatrix.matrix.model.image_uri import NamedImage, common_name, platform_of, without_tag
from dlmatrix.matrix.model.matrix import CellSpec
from dlmatrix.matrix.results.merged import MergedCell, ResultFile
from dlmatrix.matrix.results.ordering import maybe_newest
from dlmatrix.matrix.results.text import short_digest, some

_DIGEST = re.compile(r"(?:^|@)(sha256:[0-9a-f]+)$")


@dataclass
class ImageNames:
    """Asks what names mean. Where `ask` has no answer, a tag means what it did in its newest run."""

    named: str | None = None  # by --image
    ask: Callable[[str], NamedImage | None] = lambda name: None
    meant: list[NamedImage] = field(default_factory=list)  # by --image; two if a date is in doubt
    _answers: dict[object, tuple[str, NamedImage]] = field(default_factory=dict)  # with the name asked, by runtime

    @property
    def title(self) -> str | None:
        if self.named and self.meant and not _DIGEST.search(self.named):
            return f"{self.named} ({', '.join(sorted(image.digest for image in self.meant))})"
        return self.named

    def of_the_image(self, files: Sequence[ResultFile]) -> Iterator[ResultFile]:
        """The results of --image, and those that were aimed at it. Raises UsageError if there are none."""
        if not self.named:
            yield from files
            return
        name, is_pinned = self._look_up(self.named, files), _DIGEST.search(self.named)
        found = [self._as_part_of(self.meant, name, file) for file in files]
        names = {common_name(self.named), *(_name_of(file) for file in found if file)}
        if files and names.isdisjoint(map(_name_of, files)):
            remedy = f"Run cells with --image {self.named} first."
            asked = f" The tag was looked up {_where(self.meant[0])}." if self.meant and not is_pinned else ""
            raise UsageError(f"No result is of {self.title}.{asked} {_held_by(files)} {remedy}")
        for file, counted in zip(files, found, strict=True):
            if counted:
                yield counted
            elif _name_of(file) in names and not (is_pinned or file.result.tested.confirmed):
                yield file  # a try at the tag that never saw the image
            elif _name_of(file) in names:
                yield replace(file, other=_moved(self.named, self.meant[0]))

    def against_its_tag(self, file: ResultFile) -> ResultFile:
        """The result, marked if its tag holds another image by now."""
        name = file.result.tested.image
        if not (name and file.result.tested.digest and (image := self.ask(name))):
            return file
        return self._as_part_of([image], name, file) or replace(file, outdated=_moved(name, image))

    def references(self, builds: Sequence[MergedCell]) -> dict[str, list[str]]:
        """Each image as REPOSITORY@DIGEST, with its platforms. An index stands for its images only if all are there."""
        tested = [merged.tested for merged in builds if merged.tested.digest and not merged.is_superseded]
        ids = {one.image_id for one in tested}
        references: dict[str, list[str]] = {}
        for one in tested:
            as_tested = NamedImage(str(one.digest), is_pushed=one.digest != one.image_id)
            name, image = self._answers.get(one.runtime, (one.image or "", as_tested))
            own = next((part.digest for part in image.platforms if part.id == one.image_id), image.digest)
            digest = image.digest if all(part.id in ids for part in image.platforms) else own
            platforms = references.setdefault(f"{without_tag(name)}@{digest}" if image.is_pushed else digest, [])
            if one.platform and one.platform not in platforms:
                platforms.append(one.platform)
        return references

    def _look_up(self, name: str, files: Sequence[ResultFile]) -> str:
        """Finds what --image means, and gives the name that was asked."""
        tested = [file.result.tested for file in files]
        if name.startswith("sha256:"):
            repositories = (without_tag(one.image or "") for one in tested if one.digest == name != one.image_id)
            name = "@".join([*list(repositories)[-1:], name])
        if not name.startswith("sha256:") and (answer := self.ask(name)):
            self.meant = [answer]
        elif pinned := _DIGEST.search(name):
            self.meant = [NamedImage(pinned[1], is_pushed="@" in name)]
        else:
            # The run that began last pulled last, however long an earlier one took.
            seen = [file for file in files if file.result.tested.digest and _name_of(file) == common_name(name)]
            newest = {one.digest: one for one in (file.result.tested for file in maybe_newest(seen))}
            self.meant = [NamedImage(str(digest), is_pushed=digest != one.image_id) for digest, one in newest.items()]
        return name

    def _as_part_of(self, images: Sequence[NamedImage], name: str, file: ResultFile) -> ResultFile | None:
        """The result with what the registry knows of its image, if that is among these."""
        tested = file.result.tested
        for image in images:
            if part := image.find([tested.digest, tested.image_id], tested.platform):
                if image.platforms:
                    file = file.with_tested(image_id=part.id, platform=part.platform)
                self._answers[file.result.tested.runtime] = name, image
                return file
        return None


def required_platforms(
    image: NamedImage, cells: Collection[Cell], specs: Collection[CellSpec], are_named: bool
) -> dict[Cell, list[str]]:
    """Which of the image's platforms each cell has to run on.

    One that some cells are declared for is theirs alone. If cells are named, and none of those is, it is left out.
    """
    own = {spec.cell: platform_of(spec.image.arch) for spec in specs}
    required: dict[Cell, list[str]] = {cell: [] for cell in cells}
    frameworks = {spec.image.framework for spec in specs if spec.cell in cells}
    has_cells = {own[spec.cell] for spec in specs if spec.image.framework in frameworks}
    for platform in filter(None, (part.platform for part in image.platforms)):
        takers = [cell for cell in cells if own.get(cell) == platform]
        if takers or not (are_named and platform in has_cells):
            for cell in takers or cells:
                required[cell].append(platform)
    return required


def _name_of(file: ResultFile) -> str:
    return common_name(file.result.tested.image or "")


def _held_by(files: Sequence[ResultFile]) -> str:
    tested = [file.result.tested for file in files]
    images = dict.fromkeys(f"{one.image} ({one.digest})" for one in tested if one.digest)
    return f"The results are of {some(list(images), 5)}." if images else "No result tested an image."


def _moved(name: str, image: NamedImage) -> str:
    if _DIGEST.search(name):
        return "it has not run on this digest"
    return f"{name} is now {short_digest(image.digest)} {_where(image)}, which it has not run on"


def _where(image: NamedImage) -> str:
    return "in its registry" if image.is_pushed else "on this machine"
