"""Guesses at where the culprit is. They choose what is tried first, and never what is blamed."""

from __future__ import annotations

import re
import sys
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import pairwise

from packaging.version import InvalidVersion, Version

from dlmatrix.matrix.analysis.search.outcome import Fault

_MOST_SUSPECTS = 2
# Modules and usual aliases that are not named like their packages.
_PACKAGE_OF = {
    "np": "numpy",
    "pd": "pandas",
    "tf": "tensorflow",
    "jnp": "jax",
    "plt": "matplotlib",
    "pil": "pillow",
    "sklearn": "scikitlearn",
    "skimage": "scikitimage",
    "cv2": "opencv",
    "pkgresources": "setuptools",
    "bs4": "beautifulsoup4",
    "attr": "attrs",
    "google": "protobuf",
}
_ONCE_WITH_PYTHON = ("asynchat", "asyncore", "cgi", "distutils", "imghdr", "imp", "lib2to3", "smtpd", "telnetlib")
_DECORATION = re.compile(r"^(python|py)|(python(headless)?|py|cpu|binary)$")


def suspects_among(names: Collection[str], fault: Fault | None) -> list[str]:
    """Those of these packages that the failure names, the likeliest first."""
    by_spelling = {_DECORATION.sub("", _plain(name)): name for name in names} | {_plain(name): name for name in names}
    found = []
    for clue in map(_plain, fault.clues if fault else ()):
        name = by_spelling.get(clue) or by_spelling.get(_PACKAGE_OF.get(clue, clue))
        if name and clue != "python":  # which many a message says
            found.append(name)
    return list(dict.fromkeys(found))[:_MOST_SUSPECTS]


def names_python(fault: Fault | None) -> bool:
    """Whether the failure's first clue is a module that comes with Python, or that once did."""
    return bool(fault and fault.clues and fault.clues[0] in {*sys.stdlib_module_names, *_ONCE_WITH_PYTHON})


def chances_of_releases(versions: Sequence[str]) -> list[float]:
    """For each release, the chance that it is the one to break something, in no unit. The first has none."""
    return [0.0, *(_chance(before, after) for before, after in pairwise(versions))]


def _chance(before: str, after: str) -> float:
    with suppress(InvalidVersion):
        old, new = Version(before), Version(after)
        if old.major != new.major:
            return 3
        if old.minor == new.minor:
            return 0.05
    return 1


def _plain(name: str) -> str:
    return re.sub(r"[-_.]", "", name.lower())
