"""What an image's name claims about its contents."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from dlmatrix.matrix.model.image_uri import Reference
from dlmatrix.matrix.model.processor import PROCESSORS

# These say what a framework's image is for. Any other word may be a library's name, with a version of its own.
_ROLE_WORDS = re.compile(r"train(ing)?|inference|serving|runtime|devel|base|dlc|ci|arm64|aarch64|graviton")
_DENIAL = re.compile(r"(?<![a-z0-9])(no|non|without)[-_](cuda|gpu)")
_VERSION = r"(\d+\.\d+(?:\.\d+)?)"


class Claims(NamedTuple):
    """What a tag says. Whatever it leaves open is None."""

    version: str | None = None  # the framework's
    is_plain: bool = False  # whether `version` can be meant for nothing but the framework
    python: str | None = None
    cuda: str | None = None
    processor: str | None = None
    packed_version: str | None = None  # with no dots, so that the 212 of torch212 is 2.12 or 2.1.2


def claims_of(uri: str, framework_names: Sequence[str], variant: str | None = None) -> Claims:
    """Reads the name, with the framework going by any of these names: pytorch, torch."""
    name = Reference.parse(uri.partition("@")[0])
    tag = _DENIAL.sub("", name.version.lower())
    processor = next((kind for kind in reversed(PROCESSORS) if has_word(tag, PROCESSORS[kind].tag_words)), None)
    claims = Claims(python=_python_in(tag), cuda=cuda_in(tag), processor=processor)
    framework = "|".join(map(re.escape, framework_names))
    if named := re.search(rf"(?<![a-z0-9])(?:{framework})[-_]?v?{_VERSION}", tag):
        return claims._replace(version=named[1], is_plain=True)
    if packed := re.search(rf"(?<![a-z0-9])(?:{framework})(\d{{2,4}})(?![a-z0-9]|\.\d)", tag):
        return claims._replace(packed_version=packed[1])
    leading = re.match(rf"v?{_VERSION}", tag)
    if not (leading and has_word(name.repository, framework)):
        return claims
    last_part = name.repository.rpartition("/")[2].lower()
    # Teams number their own releases with a v, as in pytorch-serving:v2.1.0.
    may_be_its_own = tag.startswith("v") and not re.fullmatch(framework, last_part)
    if processor:  # as in acme-pytorch:2.12-cpu, where the first word is the owner's name and not a library's
        last_part = re.sub(rf"^.*?\b(?={framework})", "", last_part)
    is_plain = _names_only(last_part, framework, variant) and not may_be_its_own
    return claims._replace(version=leading[1], is_plain=is_plain)


def has_word(text: str, pattern: str) -> bool:
    return bool(re.search(rf"(?<![a-z0-9])({pattern})(?![a-z0-9])", text.lower()))


def cuda_in(tag: str) -> str | None:
    """11.8 for cu118 or cuda11.8.0, and 12 for cuda12."""
    if packed := re.search(r"(?<![a-z0-9])(?:cu(?=\d\d)|cuda(?=\d{3}))(\d\d?)(\d)(?![a-z0-9]|\.\d)", tag):
        # No CUDA that a framework was ever built with is as old as 1.2, so cu12 is a major version.
        return packed[1] + packed[2] if packed[1] == "1" else f"{packed[1]}.{packed[2]}"
    dotted = re.search(r"(?<![a-z0-9])cu(?:da)?[-_]?(\d\d?(?:\.\d+)?)(?![a-z0-9])", tag)
    return dotted[1] if dotted else None


def _python_in(tag: str) -> str | None:
    """3.11 for py311 or python3.11, and 3 for py3."""
    match = re.search(r"(?<![a-z0-9])py(?:thon)?[-_]?([23])\.?(\d{1,2})?(?![a-z0-9])", tag)
    return ".".join(filter(None, match.groups())) if match else None


def _names_only(last: str, framework: str, variant: str | None) -> bool:
    """Whether the repository's last part names the framework, and nothing else that could have a version."""
    if not has_word(last, framework):
        return False
    for word in re.findall(r"[a-z0-9]+", re.sub(framework, "", last)):
        is_processor = any(re.fullmatch(kind.tag_words, word) for kind in PROCESSORS.values())
        if not (is_processor or word == variant or _ROLE_WORDS.fullmatch(word)):
            return False
    return True
