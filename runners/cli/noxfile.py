"""Loading a noxfile without nox, so that no release of nox can stop the `dlmatrix` command."""

from __future__ import annotations

import importlib.machinery
import os
import sys
import traceback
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
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, ImportError) and b"# /// script" in path.read_bytes():
            raise NeedsNox from None  # which installs the dependencies that such a block lists
        if isinstance(error, SystemExit) and isinstance(error.code, str):
            raise
        raise UsageError(_why_it_did_not_load(path, error)) from None
    if not registrations:
        raise UsageError(f"{path} does not call dlmatrix's register(). Add that call, or run its sessions with nox.")
    return registrations[0]


def _why_it_did_not_load(path: Path, error: BaseException) -> str:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    place = f", at line {lines[-1]}" if lines else ""  # a syntax error names its own
    return f"{path} did not load{place}: {type(error).__name__}: {error}. `nox -l` shows the whole traceback."


def has_own_session(name: str) -> bool:
    """Whether the noxfile that was loaded has a session that nox may know by this name, as tests-3.12 is `tests`."""
    from nox import registry

    return any(name == own or name.startswith((f"{own}-", f"{own}(")) for own in registry.get())
