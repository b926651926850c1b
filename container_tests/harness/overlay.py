"""An overlay: a virtual environment with no packages of its own, which sees some layers and then this interpreter's.

It works from any folder. Each job runs in its own copy, so what a check installs reaches no other.
"""

import os
import re
import shlex
import shutil
import sys
import sysconfig
import venv
from pathlib import Path
from typing import Any, Sequence

from . import third_party
from .distributions import own_site_folders, site_folder

MARK = "dlmatrix-overlay"  # launch.sh looks for this file
PIP_FOLDER = "dlmatrix-pip"  # of a cell's own wheels: see cell_environment.py
# A script may run `python -m pip`. A project's tests, which have a copy of the project, get only what it declares.
_PIP_FOR_SCRIPTS = (
    "import os, sys; os.environ.get('DLMATRIX_JOB_PROJECT') == '' and sys.path.append(sys.prefix + '/{}')\n"
).format(PIP_FOLDER)
# An installer writes the second form where the interpreter's path is long, or has a space.
_PYTHON_SCRIPT = re.compile(rb"#!(/bin/sh\n'''exec' )?[^\n]*\bpython(?!2)")
_WRAPPER = '#!/bin/sh\nexec "${0%/*}/python" '


class _Builder(venv.EnvBuilder):
    def setup_scripts(self, context: Any) -> None:
        """Writes no `activate`, which would lead from a copy back to the original."""


def create(folder: Path, layers: Sequence[Path], own_sites: Sequence[Path] = ()) -> Path:
    """Makes the environment, and gives its interpreter. An earlier layer hides a later one.

    Any `own_sites` take the place of this interpreter's site folders.
    """
    _Builder(symlinks=True).create(str(folder))
    (folder / MARK).touch()
    sites = [*map(site_folder, layers), *(own_sites or own_site_folders())]
    # `own_sites` hold links, which coverage follows into this interpreter's own.
    lines = [third_party.statement_for(site) + "\n" for site in dict.fromkeys([*sites, *own_site_folders()])]
    # All of them first, since a .pth file in one may import from another.
    lines.append(
        "import sys; sys.path.extend([one for one in {!a} if one not in sys.path])\n".format(list(map(str, sites)))
    )
    lines += ["import site; site.addsitedir({!a})\n".format(str(site)) for site in sites]
    (site_folder(folder) / "underneath.pth").write_text("".join([*lines, _PIP_FOR_SCRIPTS]))
    python = folder / "bin" / "python"
    for layer in layers:
        _add_commands(layer / "bin", python, with_binaries=True)
    _add_commands(Path(sysconfig.get_path("scripts")), python, with_binaries=False)
    for name in ("etc", "share", PIP_FOLDER):  # wheels put their data files in the first two
        _merge(folder / name, [prefix / name for prefix in [*layers, Path(sys.prefix)]])
    return python


def share_packages(upper: Path, lower: Path) -> None:
    """Where two site folders have a package or a module of one name, lets the upper show both, as one folder would."""
    for theirs in lower.iterdir():
        ours = upper / theirs.name
        if theirs.is_dir() and theirs.name.isidentifier() and (ours.is_dir() or ours.with_suffix(".py").exists()):
            _fill_in(ours, theirs)


def _fill_in(ours: Path, theirs: Path) -> None:
    if not ours.exists():
        ours.symlink_to(theirs)
    elif ours.is_dir() and theirs.is_dir():
        for child in theirs.iterdir():
            if child.name != "__pycache__":
                _fill_in(ours / child.name, child)


def _merge(ours: Path, theirs: Sequence[Path]) -> None:
    """Makes one path show all of these, with as few links as it takes. An earlier file hides a later one."""
    there = [path for path in theirs if os.path.exists(str(path))]  # noqa: PTH110
    folders = [path for path in there if path.is_dir() and os.access(str(path), os.R_OK | os.X_OK)]
    if len(folders) > 1:
        ours.mkdir()
        for name in {child.name for folder in folders for child in folder.iterdir()}:
            _merge(ours / name, [folder / name for folder in folders])
    elif there:
        ours.symlink_to(there[0])


def _add_commands(source: Path, python: Path, with_binaries: bool) -> None:
    """Makes commands such as torchrun run on this environment's interpreter, since their own cannot see the layers."""
    for command in source.glob("*"):
        ours = python.with_name(command.name)
        if ours.exists():
            continue
        start = _start_of(command)
        if start.startswith(_WRAPPER.encode()):
            shutil.copy(str(command), str(ours))
        elif _PYTHON_SCRIPT.match(start):
            line = '{}{} "$@"\n'.format(_WRAPPER, shlex.quote(str(command)))
            ours.write_text(line, encoding="utf-8", errors="surrogateescape")
            ours.chmod(0o755)
        elif with_binaries or (source.parent / MARK).exists():
            ours.symlink_to(command)


def _start_of(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(1024)
    except OSError:
        return b""


if __name__ == "__main__":
    create(Path(sys.argv[1]), [])
