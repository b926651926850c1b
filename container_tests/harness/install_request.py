"""What `install.py` is asked, and what it answers. Both sides load this file, and send its values as JSON."""

import json
from typing import Dict, List, NamedTuple, Optional, Sequence

REQUEST_VARIABLE = "DLMATRIX_JOB_INSTALL"
ANSWER = "dlmatrix installed "  # begins the last line printed


class Build(NamedTuple):
    """How to build a source folder."""

    top: str  # what to copy
    folder: str  # the project, below that
    extras: str
    requires: Sequence[str]
    backend: str
    backend_path: Sequence[str]
    settings: str  # a hash of the files that may ask for more build tools


class Packages(NamedTuple):
    """What to install."""

    requirements: List[str]
    wheels: Dict[str, str]  # extras, by the wheel's path
    builds: List[Build]
    listed: Dict[str, List[str]]  # the lines of a file, by the option of uv's that takes the file
    afresh: bool  # no cached layer will do


class Request(NamedTuple):
    """One install. Its paths are as the runtime sees them."""

    packages: Packages
    folder: str  # for the new environment
    uv: str
    package_index: Optional[str]
    cache: str
    layers: Sequence[str]  # that are there already, the uppermost first
    framework: Dict[str, str]  # the versions that the cell's name speaks of
    held: Sequence[str]  # further packages that nothing may replace

    def to_json(self) -> str:
        return json.dumps(self)

    @classmethod
    def from_json(cls, text: str) -> "Request":
        request = cls(*json.loads(text))
        packages = Packages(*request.packages)
        return request._replace(packages=packages._replace(builds=[Build(*build) for build in packages.builds]))
