"""Which of a package's code another package has written over, as jwt does to PyJWT's."""

import base64
import hashlib
import os
import re
from collections import Counter
from typing import Collection, Iterator, NamedTuple

from container_tests.any_framework.deleted import may_be_needed
from container_tests.any_framework.installed import Package

# Every package of an old-style namespace has its own copy of that __init__.py, and any of them will do.
_OF_A_NAMESPACE = re.compile(rb"\A\s*\Z|extend_path|declare_namespace")


class Overwritten(NamedTuple):
    """One of a package's files, in whose place is another package's."""

    package: Package
    file: str
    by: Package


def overwritten_files(packages: Collection[Package]) -> Iterator[Overwritten]:
    claims = Counter((package.site, file) for package in packages for file in package.hashes)
    shared = sorted(place for place, count in claims.items() if count > 1 and may_be_needed(place[1]))
    for site, file in shared:
        claimants = [package for package in packages if package.site == site and file in package.hashes]
        by_hash = {package.hashes[file]: package for package in claimants}
        if len(by_hash) == 1 or not os.access(str(site / file), os.R_OK):
            continue
        contents = (site / file).read_bytes()
        found = "sha256=" + base64.urlsafe_b64encode(hashlib.sha256(contents).digest()).decode().rstrip("=")
        if found in by_hash and not _OF_A_NAMESPACE.search(contents):
            yield from (Overwritten(one, file, by_hash[found]) for one in claimants if one.hashes[file] != found)
