"""Packages in whose place is other code: as when jwt writes over PyJWT, or a copy comes first on the path."""

import importlib.util
import os
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Collection, Iterator, NamedTuple, Optional, Sequence

from container_tests.any_framework.deleted import may_be_needed
from container_tests.any_framework.findings import Finding
from container_tests.any_framework.installed import Package
from container_tests.any_framework.modules import Module
from container_tests.harness.distributions import canonical
from container_tests.harness.metadata_files import folders_in, record_hash

# Every package of an old-style namespace has its own copy of that __init__.py, and any of them will do.
_OF_A_NAMESPACE = re.compile(rb"\A\s*\Z|extend_path|declare_namespace")


class Overwritten(NamedTuple):
    """One of a package's files, in whose place is another package's or a folder's."""

    package: Package
    file: str
    by: str


def findings_of(modules: Sequence[Module], overwritten: Sequence[Overwritten]) -> Iterator[Finding]:
    for module in modules:
        stranger = _imported_in_place_of(module.package, module.name)
        if stranger:
            what = f"{module.package}: `import {module.name}` gives {stranger} in its place. Rename that"
            yield Finding(module.package, True, what)
    # Often two builds of one library, as of OpenCV, either of which will do.
    for package, file, other in {one.package.name: one for one in overwritten}.values():
        yield Finding(package, False, f"{other} has replaced {file} of {package}. Keep only one of the two")


def _imported_in_place_of(package: Package, name: str) -> Optional[str]:
    """A project's own sources may stand in for its installed copy, so a folder with the same modules does not count."""
    if canonical(name) != canonical(package.name) or not package.version or name in sys.modules or "." in name:
        return None
    own = [file[len(name) + 1 :] for file in package.files if file.startswith(f"{name}/")]
    own = [file for file in own if file != "__init__.py"]
    spec = importlib.util.find_spec(name)
    if not (own and spec and spec.origin and spec.has_location) or package.site in Path(spec.origin).parents:
        return None
    if spec.origin.startswith(str(Path(os.__file__).with_name(name))):
        return None  # the package is an old backport of a standard module
    folders = spec.submodule_search_locations or []
    has_the_same_modules = any(os.access(f"{folder}/{file}", os.F_OK) for folder in folders for file in own)
    return None if has_the_same_modules else spec.origin


def overwritten_files(packages: Collection[Package]) -> Iterator[Overwritten]:
    claims = Counter((package.site, file) for package in packages for file in package.hashes)
    shared = sorted(place for place, count in claims.items() if count > 1 and may_be_needed(place[1]))
    for site, file in shared:
        claimants = [package for package in packages if package.site == site and file in package.hashes]
        by_hash = {package.hashes[file]: package for package in claimants}
        if len(by_hash) == 1 or not os.access(str(site / file), os.R_OK):
            continue
        contents = (site / file).read_bytes()
        found = record_hash(contents)
        if found in by_hash and not _OF_A_NAMESPACE.search(contents):
            yield from (Overwritten(one, file, str(by_hash[found])) for one in claimants if one.hashes[file] != found)


def hidden_files(packages: Collection[Package]) -> Iterator[Overwritten]:
    """The files that differ in a copy which PYTHONPATH puts first, such as an old version among an app's sources."""
    folders = folders_in("PYTHONPATH")
    for package in packages:
        tops = {file.partition("/")[0] for file in package.hashes}
        for folder in folders[: folders.index(package.site)] if package.site in folders else folders:
            copied = {top for top in tops if os.access(f"{folder}/{top}/__init__.py", os.R_OK)}
            for file in sorted(file for file in package.hashes if file.partition("/")[0] in copied):
                if may_be_needed(file) and _differs(folder / file, package.hashes[file]):
                    yield Overwritten(package, file, f"the copy in {folder}")


def _differs(copy: Path, expected: str) -> bool:
    if not (expected and os.access(str(copy), os.R_OK)):
        return False
    contents = copy.read_bytes()
    return record_hash(contents) != expected and not _OF_A_NAMESPACE.search(contents)
