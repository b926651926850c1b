"""Holding an image's name against what the probe found in it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from dlmatrix.matrix.catalog import FRAMEWORKS
from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.model.image_name import Claims, claims_of
from dlmatrix.matrix.model.processor import PROCESSORS
from dlmatrix.runners.prepare.probe import ProbeResult


class Mismatch(NamedTuple):
    """One thing that a name says, and the image does not bear out."""

    sentence: str
    is_certain: bool = True  # if not, the name may well mean something else


def claims_about(uri: str, image: Image) -> Claims:
    """What the name says, read as that of a build of this image's framework."""
    names = [image.framework]
    if known := FRAMEWORKS.get(image.framework):
        names.append(known.module)
    return claims_of(uri, names, image.variant)


def mismatches(uri: str, image: Image, probed: ProbeResult) -> Iterator[Mismatch]:
    claims = claims_about(uri, image)
    if _is_named_for_another(uri, image):  # as with a JAX for the CPU in pytorch:2.13-gpu
        claims = Claims(python=claims.python)
    name = f"The name {uri} says"
    if claims.version and probed.version and not _is_release_of(claims.version, probed.version):
        # Another major version is more likely the image's own numbering, as NVIDIA's 24.05 is.
        is_certain = claims.is_plain and _is_release_of(claims.version.partition(".")[0], probed.version)
        # With `package`, the version found is that package's, which need not be the one that the name means.
        is_certain = is_certain and not (image.package and image.package != image.framework)
        yield Mismatch(f"{name} {claims.version}, but it holds {image.framework} {probed.version}.", is_certain)
    if claims.python and probed.python_version and not _is_release_of(claims.python, probed.python_version):
        yield Mismatch(f"{name} Python {claims.python}, but it holds Python {probed.python_version}.")
    if probed.python is None:
        return
    if claims.processor == "gpu" and probed.built_without_cuda:
        yield Mismatch(f"{name} that it is for GPUs, but its {image.framework} was built without CUDA.")
    elif claims.cuda and probed.cuda:
        # A framework may bring its own CUDA to an image that has another, and the name may mean either.
        held = list(dict.fromkeys(filter(None, [probed.cuda, probed.python.toolkit])))
        if not any(_is_release_of(claims.cuda, version) for version in held):
            yield Mismatch(f"{name} CUDA {claims.cuda}, but it holds CUDA {' and '.join(held)}.")
    if claims.processor == "cpu" and probed.cuda:
        yield Mismatch(f"{name} cpu, but its {image.framework} was built for CUDA {probed.cuda}.", is_certain=False)
    word = PROCESSORS[claims.processor or "cpu"].package_word
    if word and not any(word in package for package in probed.packages):
        yield Mismatch(f"{name} {claims.processor}, but it holds no {word} package.", is_certain=False)


def _is_named_for_another(uri: str, image: Image) -> bool:
    """Whether the name gives the version of another built-in framework, and none of the image's own."""
    named = {name for name, known in FRAMEWORKS.items() if claims_of(uri, [name, known.module or name]).version}
    return bool(named) and image.framework in FRAMEWORKS and image.framework not in named


def _is_release_of(claimed: str, found: str) -> bool:
    """Whether the version found begins with the numbers claimed: 2.13.0+cpu is a release of 2.13, and not of 2.1."""
    wanted = [int(number) for number in claimed.split(".")]
    release = re.match(r"[\d.]*", found)
    numbers = [int(number) for number in re.findall(r"\d+", release[0] if release else "")]
    return [*numbers, 0, 0][: len(wanted)] == wanted
