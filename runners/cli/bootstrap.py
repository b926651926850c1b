"""Making nox alone enough in a clone: the first session that runs installs the rest, into `.nox`.

nox's script mode would do this even for `nox -l`, which has to work offline and at once.
"""

from __future__ import annotations

import hashlib
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from nox.logger import logger
from nox.project import load_toml
from packaging.requirements import Requirement

from dlmatrix.matrix.errors import UsageError

_CHECKOUT = Path(__file__).parents[3]


def ensure_dependencies(invoked_from: Path) -> None:
    """Returns if they are installed. Otherwise this process becomes a nox that has them."""
    requirements = _requirements()
    if all(map(_is_installed, requirements)):
        return
    recipe = hashlib.sha256(repr([sys.version, sys.base_prefix, requirements]).encode()).hexdigest()[:12]
    folder = _CHECKOUT / ".nox" / f"dlmatrix-{recipe}"
    if Path(sys.prefix) == folder:
        raise UsageError(f"{folder} is incomplete. Delete it, and run this again.")
    _install(folder, requirements)
    python = str(folder / "bin" / "python")
    os.chdir(invoked_from)
    os.execv(python, [python, "-m", "nox", *sys.argv[1:]])


def _requirements() -> list[str]:
    """The checkout's dependencies. Outside a checkout there are none, as the installer has seen to them."""
    path = _CHECKOUT / "pyproject.toml"
    project = load_toml(path).get("project", {}) if path.is_file() else {}
    return list(project["dependencies"]) if project.get("name") == "dlmatrix" else []


def _is_installed(text: str, extra: str = "") -> bool:
    """Whether a requirement is met, with all that its extras ask for. `extra` is the one that asks for it."""
    requirement = Requirement(text)
    if requirement.marker and not requirement.marker.evaluate({"extra": extra}):
        return True
    try:
        distribution = metadata.distribution(requirement.name)
    except metadata.PackageNotFoundError:
        return False
    if not requirement.specifier.contains(distribution.version, prereleases=True):
        return False
    return all(_is_installed(needed, name) for name in requirement.extras for needed in distribution.requires or [])


def _install(folder: Path, requirements: list[str]) -> None:
    from filelock import FileLock  # comes with nox, by way of virtualenv

    folder.parent.mkdir(exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if (folder / "complete").exists():
            return
        logger.warning(f"Installing dlmatrix's own dependencies into {folder}, once.")
        create = [sys.executable, "-m", "virtualenv", "--quiet", "--clear", str(folder)]
        # Most modules are never imported, so the rest are best compiled on first use, if Python will keep that.
        options = ["--quiet", "--compile" if sys.dont_write_bytecode else "--no-compile"]
        install = [str(folder / "bin" / "python"), "-m", "pip", "install", *options, *requirements]
        for command in (create, install):
            # To stderr, since a session's own output may be JSON.
            if subprocess.run(command, stdout=sys.stderr, check=False).returncode:
                raise UsageError("Could not install dlmatrix's dependencies. Check the network and pip's settings.")
        (folder / "complete").touch()
