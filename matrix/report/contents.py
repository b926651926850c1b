"""What differs between two images, as release notes and as JSON."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from dataclasses import asdict

from dlmatrix.matrix.analysis.comparison import Comparison
from dlmatrix.matrix.analysis.difference import ContentsComparison, Difference, Part, Value
from dlmatrix.matrix.results.text import some, what_was_tested

_PARTS = {
    Part.SIZE: "the size",
    Part.USER: "the user",
    Part.ENTRYPOINT: "the entrypoint",
    Part.COMMAND: "the command",
    Part.START: "how it starts",
    Part.CA_BUNDLE: "the CA bundle",
    Part.PORT: "ports",
    Part.VARIABLE: "variables",
    Part.LABEL: "labels",
    Part.PYTHON_PACKAGE: "Python packages",
    Part.MODULE: "modules",
    Part.FILES: "packages' files",
    Part.SYSTEM_PACKAGE: "system packages",
    Part.LIBRARY: "shared libraries",
}
_WORST_FIRST = ("removed", "downgraded", "changed", "upgraded", "added")


def title(contents: ContentsComparison) -> str:
    return f"From {what_was_tested(contents.before)} to {what_was_tested(contents.after)}"


def notes(contents: ContentsComparison) -> Iterator[tuple[str, list[str]]]:
    """Every difference under its heading, in words for the image's users."""
    by_heading: dict[str, list[Difference]] = {}
    for difference in contents.differences:
        by_heading.setdefault(_heading(difference), []).append(difference)
    for heading, differences in by_heading.items():
        differences.sort(key=lambda difference: _WORST_FIRST.index(difference.change) if difference.name else 0)
        yield heading, list(map(describe, differences))
    by_reason: dict[str, list[str]] = {}
    for part, name in _PARTS.items():
        if reason := contents.not_compared.get(part):
            by_reason.setdefault(reason, []).append(name)
    yield "Not compared", [f"{_as_opening(', '.join(names))}: {reason}" for reason, names in by_reason.items()]


def describe(difference: Difference) -> str:
    part, name, before, after = difference.part, difference.name, difference.before, difference.after
    if part is Part.SIZE:
        assert isinstance(before, int)
        assert isinstance(after, int)
        growth = (after - before) / before
        change = f"{growth:+.1%}" if abs(growth) >= 0.001 else f"{after - before:+,} bytes"
        return f"Size: {_size(before)} -> {_size(after)} ({change})"
    if part is Part.USER:
        is_root_in_disguise = difference.allow and after not in ("", "root")
        return f"User: {before or 'root'} -> {after or 'root'}{', which is root' if is_root_in_disguise else ''}"
    if part in (Part.ENTRYPOINT, Part.COMMAND):
        return f"{part.value.capitalize()}: {_command(before)} -> {_command(after)}"
    if part is Part.START:
        return f"Started with no arguments: {before} -> {after}"
    if part is Part.CA_BUNDLE:
        return "CA bundle added" if after else "CA bundle removed, or Python no longer finds it"
    if part is Part.MODULE:
        return f"{name} imports now" if after else f"{name} no longer imports"
    if part is Part.FILES:
        assert isinstance(before, tuple)
        return f"{name} lacks or cannot use {some(before, 3)}"
    if part is Part.PORT and difference.change == "changed":
        return f"{name} is still exposed, but can no longer be reached"
    if part in (Part.PORT, Part.VARIABLE, Part.LIBRARY):
        return f"{name} {difference.change}"
    subject = f"{name}:" if part is Part.LABEL else name
    if before is None or after is None:
        return f"{subject} {before or after or ''} {difference.change}"
    return f"{subject} {before} -> {after}{' (downgraded)' if difference.change == 'downgraded' else ''}"


def as_data(contents: ContentsComparison, comparison: Comparison) -> dict[str, object]:
    differences = []
    for difference in contents.differences:
        differences.append({**asdict(difference), "regression": comparison.needs_allowing(difference.allow)})
    return {
        "cells": contents.cells,
        "before": contents.before.tested,
        "after": contents.after.tested,
        "differences": differences,
        "not_compared": contents.not_compared,
    }


def _heading(difference: Difference) -> str:
    if difference.name is None:
        return "Image"
    if difference.manager:
        return f"System packages ({difference.manager})"
    return _as_opening(_PARTS[difference.part])


def _as_opening(text: str) -> str:
    return text[:1].upper() + text[1:]


def _size(size: int) -> str:
    """In the units that `docker images` uses."""
    return f"{size / 1e9:,.2f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


def _command(words: Value) -> str:
    return shlex.join(words) if words and isinstance(words, tuple) else "none"
