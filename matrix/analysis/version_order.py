"""Which of two versions is the older, by the rules of the package system that they belong to."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from packaging.version import InvalidVersion, Version

_APK_VERSION = re.compile(r"(\d+(?:\.\d+)*)([a-z]?)((?:_[a-z]+\d*)*)(?:~([0-9a-f]+))?(?:-r(\d+))?")
_APK_BEFORE_A_RELEASE = ("alpha", "beta", "pre", "rc")
_APK_AFTER_A_RELEASE = ("cvs", "svn", "git", "hg", "p")

# Each system's function gives the parts of two versions side by side, the most significant first.
_Pairs = Iterator[tuple[Any, Any]]


def is_downgrade(system: str, before: str, after: str) -> bool:
    """`system` is python, dpkg, rpm, apk or conda. A version that breaks its rules gets dpkg's, which order any."""
    pairs = {"python": _python, "rpm": _rpm, "apk": _apk, "conda": _conda}.get(system, _dpkg)
    for old, new in pairs(before, after):
        if old != new:
            return bool(new < old)
    return False


def _python(one: str, other: str) -> _Pairs:
    """What follows a plus sign names a build, as in +cpu or +git1a2b3c, and no build is older than another."""
    try:
        yield Version(Version(one).public), Version(Version(other).public)
    except InvalidVersion:
        yield from _dpkg(one, other)


def _epoch_version_release(version: str) -> tuple[str, str, str]:
    epoch, rest = "0", version
    if match := re.fullmatch(r"(\d+):(.*)", version):
        epoch, rest = match.groups()
    upstream, dash, release = rest.rpartition("-")
    return (epoch, upstream, release) if dash else (epoch, rest, "")


def _dpkg(one: str, other: str) -> _Pairs:
    for left, right in zip(_epoch_version_release(one), _epoch_version_release(other), strict=True):
        yield from zip_longest(_dpkg_parts(left), _dpkg_parts(right), fillvalue=([0], 0))


def _dpkg_parts(text: str) -> Iterator[tuple[list[int], int]]:
    """Text and numbers take turns. In text, a tilde comes before the end, then letters, and then all else."""
    for characters, digits in re.findall(r"([^0-9]*)([0-9]*)", text):
        weights = []
        for character in characters:
            if character == "~":
                weights.append(-1)
            else:
                weights.append(ord(character) if character.isalpha() else ord(character) + 256)
        yield [*weights, 0], int(digits or 0)


def _rpm(one: str, other: str) -> _Pairs:
    for left, right in zip(_epoch_version_release(one), _epoch_version_release(other), strict=True):
        yield list(_rpm_parts(left)), list(_rpm_parts(right))


def _rpm_parts(text: str) -> Iterator[tuple[int, int | str]]:
    """A tilde comes before the end, then a caret, letters and numbers. All else only separates."""
    for part in re.findall(r"[0-9]+|[A-Za-z]+|[~^]", text):
        if part.isdigit():
            yield 4, int(part)
        else:
            yield {"~": 0, "^": 2}.get(part, 3), part
    yield 1, ""


def _apk(one: str, other: str) -> _Pairs:
    left, right = _APK_VERSION.fullmatch(one), _APK_VERSION.fullmatch(other)
    if left and right:
        yield list(_apk_parts(left)), list(_apk_parts(right))
    else:
        yield from _dpkg(one, other)


def _apk_parts(version: re.Match[str]) -> Iterator[tuple[int, int | str]]:
    """From the oldest, 1.0 goes on with: _rc, nothing, -r1, ~commit, _p, a letter, .01, and .1."""
    numbers, letter, suffixes, commit, revision = version.groups()
    for place, number in enumerate(numbers.split(".")):
        yield (7, number) if place and number.startswith("0") else (8, int(number))
    if letter:
        yield 6, letter
    for word, number in re.findall(r"_([a-z]+)(\d*)", suffixes):
        if word in _APK_BEFORE_A_RELEASE:
            yield 0, _APK_BEFORE_A_RELEASE.index(word)
        else:
            yield 5, _APK_AFTER_A_RELEASE.index(word) if word in _APK_AFTER_A_RELEASE else -1
        if number:
            yield 4, int(number)
    if commit:
        yield 3, commit
    if revision:
        yield 2, int(revision)
    yield 1, ""


def _conda(one: str, other: str) -> _Pairs:
    for left, right in zip(_conda_components(one), _conda_components(other), strict=True):
        for old, new in zip_longest(left, right, fillvalue=""):
            yield from zip_longest(_conda_parts(old), _conda_parts(new), fillvalue=(2, 0))


def _conda_components(version: str) -> tuple[list[str], list[str]]:
    """The epoch and the version, and the local version. An underscore at the very end separates nothing."""
    epoch, _, rest = version.lower().rpartition("!")
    public, _, local = rest.partition("+")
    return [epoch, *re.split(r"\.|_(?!$)", public)], re.split(r"[._]", local)


def _conda_parts(component: str) -> Iterator[tuple[int, int | str]]:
    """dev comes before other words, then numbers, and then post. A component that begins with a word has a 0 first."""
    if not component[:1].isdigit():
        yield 2, 0
    for part in re.findall(r"\d+|\D+", component):
        if part.isdecimal():
            yield 2, int(part)
        else:
            yield {"dev": 0, "post": 3}.get(part, 1), part
