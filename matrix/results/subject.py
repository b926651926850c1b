"""What a verdict is about. Each part is known by its contents, never by its name or its date."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from dlmatrix.matrix.model.check import BUILT_IN_SCRIPTS, Check
from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.results.text import without_logins

_NO_BEARING_ON_A_VERDICT = ("description", "reason", "first", "shares_cores", "untried_on")


class Build(NamedTuple):
    """An image or an environment, with what went on top."""

    runtime: tuple[object, ...]
    lock: str | None
    added: frozenset[str]


class Subject(NamedTuple):
    """Two tries with the same subject ought to agree."""

    build: Build
    check: str
    declaration: str | None
    scripts: str | None
    runner: str | None
    accelerator: str | None
    baseline: tuple[float | None, ...] = ()


@cache
def declaration_of(check: Check, ships: tuple[str, ...], root: Path) -> str:
    """A hash of a check, and of what its image must ship. It is the same in every checkout of the project."""
    text = repr([_plain(check), ships])
    return _hash(text.replace(os.fspath(BUILT_IN_SCRIPTS), "").replace(os.fspath(root), ""))


def runtime_of(image: Image, root: Path) -> str:
    """A hash of the image or the wheels that a declaration asks for."""
    asked_for = [image.version, image.uri, image.wheels, image.python, image.index, image.architectures]
    return _hash(repr(_plain(asked_for)).replace(os.fspath(root), ""))


def _plain(value: object) -> object:
    """A declaration without its defaults, so that a field which a later release adds changes no hash."""
    if is_dataclass(value):
        given = {field.name: getattr(value, field.name) for field in fields(value)}
        defaults = {field.name: field.default for field in fields(value)}
        names = [name for name in given if name not in _NO_BEARING_ON_A_VERDICT and given[name] != defaults[name]]
        return [(name, _plain(given[name])) for name in names]
    if isinstance(value, Mapping):
        return sorted((name, str(item)) for name, item in value.items())
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return str(value)


def _hash(text: str) -> str:
    return hashlib.sha256(ascii(without_logins(text)).encode()).hexdigest()[:16]
