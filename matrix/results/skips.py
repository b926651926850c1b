"""When an old skip, or an old known issue, no longer answers for its check."""

from __future__ import annotations

import hashlib

from dlmatrix.matrix.model.check import Check
from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.results.result import BY_AXES, CheckResult, Status

# The fields of a declaration that can have it skipped in a cell that lists it.
_CONDITIONS = ("versions", "unless", "package", "programs", "needs_input", "launcher")


def conditions_of(check: Check) -> str:
    """A hash of what the declaration says about where it applies. A skip is stored with it."""
    declared = {name: value for name, value in vars(check).items() if name in _CONDITIONS and value}
    if check.server:
        declared["server"] = True
    return _hash(sorted(declared.items()))


def conditions_of_axes(image: Image) -> str:
    """A hash of what decides whether the image can meet its axes. A cell that cannot exist is stored with it."""
    return _hash([tuple(image.wheels) or image.uri, str(image.index), tuple(image.architectures)])


def excuses_of(check: Check) -> str:
    """A hash of the declaration's known issues. An `xfailed` is stored with it."""
    return _hash([issue.signature for issue in check.known_issues])


def is_outdated(stored: CheckResult, declared: Check, image: Image) -> bool:
    """Whether a skip or an `xfailed` rests on something that the declaration no longer says."""
    if stored.conditions is None:  # it was stored by a release that kept no hash
        return stored.status is Status.XFAILED and not declared.known_issues
    if stored.skipped_by == BY_AXES:
        return stored.conditions != conditions_of_axes(image)
    if stored.status is Status.XFAILED:
        return stored.conditions != excuses_of(declared)
    return stored.conditions != conditions_of(declared)


def _hash(declared: object) -> str:
    return hashlib.sha256(repr(declared).encode()).hexdigest()[:16]
