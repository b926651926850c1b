"""Holding an image's name against what the probe found in it."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from dlmatrix.matrix.catalog import FRAMEWORKS
from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.model.image_name import Claims, claims_of
from dlmatrix.matrix.model.matrix import CellSpec
from dlmatrix.matrix.model.processor import PROCESSORS
from dlmatrix.matrix.results.result import Versions
from dlmatrix.matrix.results.result_set import ResultSet

_SHORT_NAMES = {"pytorch": "pt", "tensorflow": "tf"}


class Mismatch(NamedTuple):
    """One thing that a name says, and the image does not bear out."""

    sentence: str
    is_certain: bool = True  # if not, the name may well mean something else


def claims_about(uri: str, image: Image) -> Claims:
    """What the name says, read as that of a build of this image's framework."""
    names = [image.framework]
    if known := FRAMEWORKS.get(image.framework):
        names.append(known.module)
    if image.framework in _SHORT_NAMES:
        names.append(_SHORT_NAMES[image.framework])
    return claims_of(uri, names, image.variant)


def mismatches(uri: str, image: Image, found: Versions, packages: Collection[str]) -> Iterator[Mismatch]:
    claims = claims_about(uri, image)
    if _is_named_for_another(uri, image):  # as with a JAX for the CPU in pytorch:2.13-gpu
        claims = Claims(python=claims.python)
    name = f"The name {uri} says"
    if claims.packed_version and found.framework:
        claims = _unpacked(claims, claims.packed_version, found.framework)
    if claims.version and found.framework and not _is_release_of(claims.version, found.framework):
        # Another major version is more likely the image's own numbering, as NVIDIA's 24.05 is.
        is_certain = claims.is_plain and _is_release_of(claims.version.partition(".")[0], found.framework)
        # With `package`, the version found is that package's, which need not be the one that the name means.
        is_certain = is_certain and not (image.package and image.package != image.framework)
        yield Mismatch(f"{name} {claims.version}, but it holds {image.framework} {found.framework}.", is_certain)
    if claims.python and found.python and not _is_release_of(claims.python, found.python):
        yield Mismatch(f"{name} Python {claims.python}, but it holds Python {found.python}.")
    if claims.processor == "gpu" and found.built_without_cuda:
        yield Mismatch(f"{name} that it is for GPUs, but its {image.framework} was built without CUDA.")
    elif claims.cuda and found.cuda:
        # A framework may bring its own CUDA to an image that has another, and the name may mean either.
        held = list(dict.fromkeys(filter(None, [found.cuda, found.toolkit])))
        if not any(_is_release_of(claims.cuda, version) for version in held):
            yield Mismatch(f"{name} CUDA {claims.cuda}, but it holds CUDA {' and '.join(held)}.")
    if claims.processor == "cpu" and found.cuda:
        yield Mismatch(f"{name} cpu, but its {image.framework} was built for CUDA {found.cuda}.", is_certain=False)
    word = PROCESSORS[claims.processor or "cpu"].package_word
    if word and packages and not any(word in package for package in packages):
        yield Mismatch(f"{name} {claims.processor}, but it holds no {word} package.", is_certain=False)


def mismatches_of_a_later_name(uri: str, results: ResultSet, specs: Mapping[str, CellSpec]) -> list[Mismatch]:
    """What is false or doubtful in a name that the image was given after it had run."""
    found: list[Mismatch] = []
    for merged in results.merged:
        cell = merged.cell
        image = specs[cell.name].image if cell.name in specs else Image(cell.framework, cell.version, cell.processor)
        for result in (file.result for file in merged.files):
            if result.contents and result.contents.versions and result.tested.image != uri:
                found += mismatches(uri, image, result.contents.versions, result.contents.python_packages or {})
    return list(dict.fromkeys(found))


def _is_named_for_another(uri: str, image: Image) -> bool:
    """Whether the name gives the version of another built-in framework, and none of the image's own."""
    named = {name for name, known in FRAMEWORKS.items() if claims_of(uri, [name, known.module or name]).version}
    return bool(named) and image.framework in FRAMEWORKS and image.framework not in named


def _unpacked(claims: Claims, digits: str, found: str) -> Claims:
    """Reads 212 as 2.1.2 if the image holds that, and otherwise as 2.12."""
    with_a_patch = ".".join(filter(None, [digits[0], digits[1:-1], digits[-1]]))
    is_patch = _is_release_of(with_a_patch, found) or len(digits) > 3
    return claims._replace(version=with_a_patch if is_patch else f"{digits[0]}.{digits[1:]}", is_plain=True)


def _is_release_of(claimed: str, found: str) -> bool:
    """Whether the version found begins with the numbers claimed: 2.13.0+cpu is a release of 2.13, and not of 2.1."""
    wanted = [int(number) for number in claimed.split(".")]
    release = re.match(r"[\d.]*", found)
    numbers = [int(number) for number in re.findall(r"\d+", release[0] if release else "")]
    return [*numbers, 0, 0][: len(wanted)] == wanted
