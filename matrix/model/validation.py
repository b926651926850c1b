"""What images and checks share as things that people declare."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from dlmatrix.matrix.errors import did_you_mean


class Kind(NamedTuple):
    """The types that a field takes."""

    types: tuple[type, ...]
    example: str  # follows "Give"
    is_list: bool = False  # then `types` are those of its items


TEXT = Kind((str,), "a string")
OPTIONAL_TEXT = Kind((str, type(None)), "a string")
TEXTS = Kind((str,), "a list of strings", is_list=True)
PATH = Kind((str, os.PathLike), "a path")
SWITCH = Kind((int, type(None)), "True or False")


def bad_types(declaration: object, kinds: Mapping[str, Kind]) -> Iterator[str]:
    """Names each field whose value is of the wrong type. Nothing else can be asked of such a declaration."""
    for field, kind in kinds.items():
        value = getattr(declaration, field)
        if not kind.is_list:
            if not isinstance(value, kind.types):
                yield f"{field}={value!r} is not usable. Give {kind.example}."
            continue
        for item in value:
            if not isinstance(item, kind.types):
                yield f"{item!r} in {field} is not usable. Give {kind.example}."


def freeze_lists(declaration: object, *fields: str) -> None:
    """Stores each field as a tuple, reading a bare value as a list of one."""
    for field in fields:
        value = getattr(declaration, field)
        if not isinstance(value, tuple):
            object.__setattr__(declaration, field, _as_tuple(value))


def _as_tuple(value: object) -> tuple[object, ...]:
    if isinstance(value, list):  # as is usual, and far quicker to tell than the rest
        return tuple(value)
    if value is None:
        return ()
    if isinstance(value, set | frozenset):
        return tuple(sorted(value, key=str))
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        return (value,)
    return tuple(value)


@cache
def version_range(text: str) -> SpecifierSet:
    return SpecifierSet(text)


def bad_range(field: str, text: str) -> Iterator[str]:
    try:
        version_range(text)
    except (InvalidSpecifier, TypeError):
        yield f'{field}={text!r} is not a version range. Write it like ">=2.0,<2.5" or "==2.0.*".'


def bad_name(field: str, name: object, pattern: str, example: str) -> Iterator[str]:
    if not (isinstance(name, str) and re.fullmatch(pattern, name)):
        yield f"{field} {name!r} is not usable. Write it like {example}."


def bad_choices(field: str, chosen: Sequence[str], known: Collection[str]) -> Iterator[str]:
    for value in chosen:
        if not isinstance(value, str) or value not in known:
            yield f"{field} {value!r} is not one of {', '.join(known)}.{did_you_mean(str(value), known)}"


def bad_requirements(field: str, requirements: Sequence[str]) -> Iterator[str]:
    for text in requirements:
        if not _is_requirement(text):
            yield f'{text!r} in {field} is not a requirement. Write it like "torch==2.13.0".'


@cache
def _is_requirement(text: str) -> bool:
    try:
        Requirement(text)
    except (InvalidRequirement, TypeError):
        return False
    return True
