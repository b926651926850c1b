"""Which of a package's code another package has written over, as jwt does to PyJWT's, or a copy hides."""

import os
import re
from collections import Counter
from pathlib import Path
from typing import Collection, Iterator, NamedTuple

from container_tests.any_framework.deleted import may_be_needed
from container_tests.any_framework.installed import Package
from container_tests.harness.metadata_files import folders_in, record_hash

# Every package of an old-style namespace has its own copy of that __init__.py, and any of them will do.
_OF_A_NAMESPACE = re.compile(rb"\A\s*\Z|extend_path|declare_namespace")


class Overwritten(NamedTuple):
    """One of a package's files, in whose place is another package's or a folder's."""

    package: Package
    file: str
    by: str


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
        tops = {file.partition("/")[0] for file in package.hashes if may_be_needed(file)}
        for folder in folders[: folders.index(package.site)] if package.site in folders else folders:
            copied = {top for top in tops if os.access(f"{folder}/{top}/__init__.py", os.R_OK)}
            for file in sorted(file for file in package.hashes if file.partition("/")[0] in copied):
                if _differs(folder / file, package.hashes[file]):
                    yield Overwritten(package, file, f"the copy in {folder}")


def _differs(copy: Path, expected: str) -> bool:
    if not (expected and os.access(str(copy), os.R_OK)):
        return False
    contents = copy.read_bytes()
    return record_hash(contents) != expected and not _OF_A_NAMESPACE.search(contents)
