"""Loading a noxfile without nox, so that no release of nox can stop the `dlmatrix` command."""

from __future__ import annotations

import importlib.machinery
import os
import sys
import types
from pathlib import Path

from dlmatrix.matrix.errors import UsageError
from dlmatrix.runners.cli.register import collecting
from dlmatrix.runners.cli.registration import Registration

_MODULE = "user_nox_module"  # as nox names it


class NeedsNox(Exception):
    """What was asked for is nox's own work."""


def load_noxfile(path: Path) -> Registration:
    """Runs the noxfile in its own folder, as nox does, and stays there."""
    if not path.is_file():
        raise UsageError(f"There is no file {path}. Give -f a noxfile.")
    os.chdir(path.parent)
    module = sys.modules[_MODULE] = types.ModuleType(_MODULE)
    module.__file__ = str(path)
    try:
        with collecting() as registrations:
            importlib.machinery.SourceFileLoader(_MODULE, str(path)).exec_module(module)
    except ImportError:
        if b"# /// script" in path.read_bytes():  # nox installs the dependencies that such a block lists
            raise NeedsNox from None
        raise
    if not registrations:
        raise UsageError(f"{path} does not call dlmatrix's register(). Add that call, or run its sessions with nox.")
    return registrations[0]


def has_own_session(name: str) -> bool:
    """Whether the noxfile that was loaded has a session that nox may know by this name, as tests-3.12 is `tests`."""
    from nox import registry

    return any(name == own or name.startswith((f"{own}-", f"{own}(")) for own in registry.get())
