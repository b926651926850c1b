"""What `install.py` and `cell_environment.py` are asked. Both sides load this file, and send its values as JSON."""

import json
from typing import Any, Dict, NamedTuple, Optional, Sequence

REQUEST_FILE = "request.json"  # beside the output folder, for install.py
REQUEST_VARIABLE = "DLMATRIX_JOB_INSTALL"  # for cell_environment.py
ANSWER = "dlmatrix installed "  # begins the last line printed
NOTE = "dlmatrix note "  # begins a line that is for the user


class Setup(NamedTuple):
    """How uv is run. A path of the user's machine is found below `mirror`."""

    uv: str
    cache: str
    most_cache_bytes: int
    workspace: str  # what is taken from the cache stays for as long as this folder does
    mirror: str
    root: str  # the project's folder on the user's machine, in which uv is run
    variables: Dict[str, str]  # these beat the runtime's own settings
    defaults: Dict[str, str]  # the user's settings, which do not
    lists: Dict[str, Sequence[str]]  # the user's files of constraints and the like, by uv's option for them
    config_home: str  # the user's, if that has a uv.toml
    is_users_machine: bool  # the runtime's own settings are the user's
    build_constraints: Sequence[str] = ()  # a search's, which hold build tools to a day


class CellWheels(NamedTuple):
    """A cell's own environment."""

    requirements: Sequence[str]
    only_binary: Sequence[str]
    prefers_cpu_torch: bool
    follows_index: bool  # what uv remembers of the index will not do
    uses_this_driver: bool  # they are to run on this host's GPUs


class Packages(NamedTuple):
    """What to install on top. Paths are those of the user's machine."""

    requirements: Sequence[str]
    paths: Dict[str, str]  # the extras of each source folder and wheel
    requirement_files: Sequence[str]
    groups: Sequence[str]
    constraints: Sequence[str]
    overrides: Sequence[str]
    hashes: Dict[str, Sequence[str]]  # that the requirement files allow, by package
    with_sources: Sequence[str]  # the packages for which the project names a source
    # For a cell at the lowest resolution.
    floored: Sequence[str] = ()  # the declared requirements that have a floor
    unfloored: Sequence[str] = ()
    index_options: Sequence[str] = ()  # in the requirement files
    listed_constraints: Sequence[str] = ()  # the same
    # For a cell at the locked resolution: each package of the project's lock file.
    locked: Sequence[str] = ()


class Base(NamedTuple):
    """What the packages go on top of."""

    framework: Dict[str, str]  # the versions that the cell's name speaks of
    held: Sequence[str]  # further packages that nothing may replace
    layers: Sequence[str]  # that are there already, the uppermost first
    cell_environment: Optional[str]  # the cache's entry, if the cell's own wheels are to be resolved with the packages
    cell_wheels: Sequence[str]
    hides_unrequired: bool = False  # the cell's other wheels bound versions, and are seen only if required
    hidden: Sequence[str] = ()  # those that the layers below do not require


def as_json(*parts: Any) -> str:
    return json.dumps(parts)
