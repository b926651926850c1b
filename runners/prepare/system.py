"""Reading what `harness/probe_system.sh` has found in an image."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from dlmatrix.matrix.results.result import ImageContents

_NAME_TO_LINK_BY = re.compile(r"lib\S+\.so\.\d+")
# A GPU's driver belongs to the host. The engine puts it into the container.
_OF_THE_DRIVER = re.compile(r"lib(cuda|cudadebugger|nvcuvid|nvoptix|nvidia-.*|.*_nvidia)\.so\.\d+")
_ANY_ARCHITECTURE = ("all", "noarch")


class _Package(NamedTuple):
    name: str
    architecture: str
    version: str


def with_system(contents: ImageContents, output: str) -> ImageContents:
    """The contents, with what the probe's output says of the image's system."""
    lines = output.splitlines()
    if "dlmatrix has seen the system" not in lines:
        return contents
    packages: dict[str, dict[str, str] | None] = {}
    for manager, read in {"dpkg": _dpkg, "rpm": _rpm, "apk": _apk, "conda": _conda}.items():
        if f"dlmatrix begin {manager}" in lines:
            listing = _listing(lines, manager)
            packages[manager] = None if listing is None else dict(sorted(read(listing).items()))
    return replace(
        contents,
        is_root=_is_root(contents, lines) if contents.is_root is None else contents.is_root,
        system_packages=packages,
        libraries=_libraries(_listing(lines, "libraries") or ()),
        has_ca_bundle="dlmatrix has a CA bundle" in lines,
    )


def _listing(lines: list[str], topic: str) -> list[str] | None:
    if f"dlmatrix end {topic}" not in lines:
        return None
    return lines[lines.index(f"dlmatrix begin {topic}") + 1 : lines.index(f"dlmatrix end {topic}")]


def _is_root(contents: ImageContents, lines: Sequence[str]) -> bool | None:
    """Goes by the image's own USER, since some runners start it as another."""
    if contents.user is None:
        return None
    return contents.names_root or f"dlmatrix superuser {contents.user.partition(':')[0]}" in lines


def _libraries(names: Sequence[str]) -> tuple[str, ...]:
    libraries = set()
    for name in names:
        if _NAME_TO_LINK_BY.fullmatch(name) and not _OF_THE_DRIVER.fullmatch(name):
            libraries.add(name)
    return tuple(sorted(libraries))


def _dpkg(lines: Sequence[str]) -> dict[str, str]:
    packages = []
    for record in _records(lines, "Package"):
        # A package that was removed and not purged is still in the database.
        is_there = not record.get("Status", "").endswith(("config-files", "not-installed"))
        if is_there and "Version" in record:
            packages.append(_Package(record["Package"], record.get("Architecture", "all"), record["Version"]))
    return _by_name(packages)


def _rpm(lines: Sequence[str]) -> dict[str, str]:
    packages = []
    for line in lines:
        words = line.split()
        # rpm lists each signing key as a package, whose version is a part of its fingerprint.
        if len(words) == 3 and words[0] != "gpg-pubkey":
            packages.append(_Package(*words))
    return _by_name(packages)


def _apk(lines: Sequence[str]) -> dict[str, str]:
    return {record["P"]: record["V"] for record in _records(lines, "P") if "V" in record}


def _conda(lines: Sequence[str]) -> dict[str, str]:
    packages = {}
    for line in lines:
        if match := re.fullmatch(r"(\S+)-([^-]+)-[^-]+\.json", line):
            packages[match[1]] = match[2]
    return packages


def _records(lines: Sequence[str], first_key: str) -> list[dict[str, str]]:
    """Groups lines of the form KEY:VALUE."""
    records: list[dict[str, str]] = []
    for line in lines:
        key, _, value = line.partition(":")
        if key == first_key:
            records.append({})
        if records:
            records[-1][key] = value.strip()
    return records


def _by_name(packages: Sequence[_Package]) -> dict[str, str]:
    """Their versions. A package for another architecture than the image's own is named as in libc6:i386."""
    architectures = Counter(one.architecture for one in packages if one.architecture not in _ANY_ARCHITECTURE)
    own = [*_ANY_ARCHITECTURE, *(architecture for architecture, _ in architectures.most_common(1))]
    versions = {}
    for name, architecture, version in sorted(packages):
        versions[name if architecture in own else f"{name}:{architecture}"] = version
    return versions
