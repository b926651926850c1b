"""The systems that dlmatrix can run its commands on."""

import sys
from importlib import metadata

from dlmatrix.matrix.errors import UsageError


def require_unix() -> None:
    """Not asked on import, so that a noxfile's own sessions still work on Windows."""
    if sys.platform == "win32":
        raise UsageError("dlmatrix runs on Linux and macOS, so on Windows run it inside WSL.")


def own_version() -> str:
    try:
        return metadata.version("dlmatrix")
    except metadata.PackageNotFoundError:  # run from a clone
        return "unreleased"
