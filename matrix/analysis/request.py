"""What a report is told to be about. A result of anything else is history."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Protocol

from dlmatrix.matrix.analysis.baseline import Baseline
from dlmatrix.matrix.analysis.named_image import ImageNames
from dlmatrix.matrix.model.axis import PYTHON, Axis
from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.model.image_uri import common_name
from dlmatrix.matrix.model.matrix import CellSpec
from dlmatrix.matrix.results.merged import MergedCheck, ResultFile
from dlmatrix.matrix.results.result import CheckResult, Status
from dlmatrix.matrix.results.subject import declaration_of, runtime_of
from dlmatrix.matrix.results.text import some

TOO_OLD = "its last result is older than --max-age"


class Checkout(Protocol):
    """The project's files as they are now."""

    def has(self, file: ResultFile, label: str) -> bool:
        """Whether what a result has on top by this label comes from a file or a folder that is here."""

    def change(self, file: ResultFile, name: str) -> str | None:
        """How the files differ that a result has by this label or hash."""

    def rebuilt(self, file: ResultFile, check: str | None) -> str | None:
        """Which file that is here differs from the one in the lock of a result, or of one of its checks."""


@dataclass(frozen=True)
class Request:
    """Whatever is None is taken from the results. Only the gate has a checkout to ask."""

    images: ImageNames = field(default_factory=ImageNames)
    runner: str | None = None
    python: str | None = None  # a version, or "" for any wheels
    environment: str | None = None  # the hash of --python PATH
    uv_settings: str | None = None  # the hash of the project's
    added: Mapping[str, str | None] | None = None  # the label of each --with if it is known, by its origin
    oldest: datetime | None = None
    baseline: Baseline | None = None
    specs: Mapping[str, CellSpec] = field(default_factory=dict)
    noxfile: str = ""  # as results name it
    root: Path = Path()
    checkout: Checkout | None = None

    def mark(self, files: Sequence[ResultFile]) -> list[ResultFile]:
        """The files, with what is history in each marked as such."""
        return list(map(self._marked, self.images.of_the_image(files)))

    def _marked(self, file: ResultFile) -> ResultFile:
        if self.added:
            # The same file may lie elsewhere now.
            origins = {label: origin for origin, label in self.added.items()}
            file = file.with_tested(added_from=tuple(origins.get(label, old) for old, label in file.revisions.items()))
        if reason := file.other or self._why_other(file):
            return replace(file, other=reason)
        spec = self.specs.get(file.result.cell)
        if self.checkout:
            file = self._against_sources(file, self.checkout)
        if self.checkout and spec:
            file = self._against_the_cell(file, spec)
        if self.baseline:
            file = replace(file, result=self.baseline.applied_to(file.result))
        reasons = {check.name: next(self._why_outdated(check, file, spec), "") for check in file.result.checks}
        outdated = {name: reason for name, reason in reasons.items() if reason}
        return replace(file, outdated_checks=outdated) if outdated else file

    def _why_other(self, file: ResultFile) -> str | None:
        tested = file.result.tested
        if self.images.named and _has_failed_for_another_name(file, self.images.named):
            return "it has run only under a name that is not true of it"
        if self.runner not in (None, file.result.runner):
            return f"it has not run with --on {self.runner}"
        if self.python is not None and tested.kind.is_image:
            return "it has not run on wheels, which --python asks for"
        if self.environment not in (None, tested.environment):
            return "it has not run on the packages that the environment of --python has now"
        if self.python and tested.python and not Axis(PYTHON, self.python).is_met_by(tested.python):
            return f"it has not run on Python {self.python}"
        if self.added is not None and self.added.keys() != set(tested.added_from):
            return f"it has not run with just {some(list(self.added), 5)} on top"
        if self.oldest and file.last_active < self.oldest:
            return TOO_OLD
        return None

    def _against_sources(self, file: ResultFile, checkout: Checkout) -> ResultFile:
        unchanged = set()
        for origin, label in file.revisions.items():
            told = (self.added or {}).get(origin)
            if told or checkout.has(file, label):
                if label != told and (change := checkout.change(file, label)):
                    return replace(file, outdated=change)
                unchanged.add(origin)
        return replace(file, unchanged=frozenset(unchanged), outdated=checkout.rebuilt(file, None))

    def _against_the_cell(self, file: ResultFile, spec: CellSpec) -> ResultFile:
        """Holds the result against the cell's image, and drops the checks that the noxfile no longer has."""
        result = file.result
        if result.noxfile == self.noxfile:
            names = {check.name for check in spec.checks}
            checks = tuple(check for check in result.checks if check.name in names)
            left_out = tuple(name for name in result.left_out if name in names)
            file = replace(file, result=replace(result, checks=checks, left_out=left_out))
        uses_uv = result.lock or result.tested.added or result.tested.wheels
        if uses_uv and result.tested.uv_settings not in (None, self.uv_settings):
            return replace(file, outdated="the project's settings for uv have changed since it ran")
        if self.images.named or not result.tested.declared:
            return file
        for image in _images_of(spec, file):
            if runtime_of(image, self.root) == result.tested.declared:
                return file if image.is_built_in else self.images.against_its_tag(file)
        return replace(file, outdated="the cell's image or wheels have been declared anew since it ran")

    def _why_outdated(self, check: CheckResult, file: ResultFile, spec: CellSpec | None) -> Iterator[str]:
        ran_at = check.ran_at if check.reused_from else MergedCheck.of(check, file).when
        if self.oldest and not (ran_at and ran_at >= self.oldest):
            yield TOO_OLD
        if self.baseline and self.baseline.acquits(check):
            yield "it was held against another baseline"
        # A plain report still shows the verdicts of a check that is being worked on.
        is_an_excuse = check.status in (Status.SKIPPED, Status.XFAILED) and check.declaration
        if not (spec and (self.checkout or is_an_excuse)):
            return
        if not (declared := next((one for one in spec.checks if one.name == check.name), None)):
            return
        if not check.declaration:
            yield "its result is from an earlier release of dlmatrix, which did not record the check's declaration"
        ships = {tuple(image.ships) for image in _images_of(spec, file)}
        if all(declaration_of(declared, one, self.root) != check.declaration for one in ships):
            yield "its declaration has changed since it ran"
        if self.checkout and check.scripts and (change := self.checkout.change(file, check.scripts)):
            yield change
        if self.checkout and check.companions and (change := self.checkout.rebuilt(file, check.name)):
            yield change


def _has_failed_for_another_name(file: ResultFile, name: str) -> bool:
    """A false tag fails every check before any has run, which says nothing of the image under a true one."""
    is_misnamed = any(check.failure and check.failure.kind == "mismatch" for check in file.result.checks)
    return is_misnamed and common_name(file.result.tested.image or "") != common_name(name)


def _images_of(spec: CellSpec, file: ResultFile) -> list[Image]:
    """The declarations that a result of the cell may have been made from."""
    images = list(spec.flavours or [spec.image])
    if file.result.tested.kind.is_image:
        return images
    return [*images, *(image.on_wheels() for image in images)]
