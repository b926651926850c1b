"""Asking git about a folder. It need not be a checkout, and git need not be installed."""

from __future__ import annotations

import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path

from dlmatrix.matrix.results.result import Source
from dlmatrix.runners.support.files import NEVER_SENT, files_under

_BUILT = re.compile(r"^build/(lib|temp|bdist|scripts)[./-]|\.egg-info/")


def git_output(folder: Path, *arguments: str) -> str:
    """What the command prints, or nothing if it fails."""
    with suppress(OSError, subprocess.CalledProcessError):
        command = ["git", "--no-optional-locks", *arguments]
        return os.fsdecode(subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout)
    return ""


def checkout_state(folder: Path, ignoring: Path) -> Source | None:
    """The commit that a folder is at, and whether anything differs from it but `ignoring` and what nox leaves."""
    answer = git_output(folder, "rev-parse", "--show-toplevel", "HEAD").splitlines()
    if not answer:
        return None
    top, commit = Path(answer[0]), answer[-1]
    excluded = [":(exclude,glob)**/__pycache__/**", ":(exclude,glob)**/.nox/**"]
    if top in ignoring.resolve().parents:
        excluded.append(f":(exclude,literal){ignoring.resolve()}")
    changes = git_output(top, "status", "--porcelain", "--untracked-files=all", "--", ".", *excluded)
    return Source(commit, dirty=bool(changes))


def top_of_checkout(folder: Path) -> Path | None:
    """The checkout that a folder belongs to. One that ignores the folder does not count."""
    top = git_output(folder, "rev-parse", "--show-toplevel").removesuffix("\n")
    if not top or git_output(folder, "check-ignore", "."):
        return None
    return Path(top)


def archival_file(checkout: Path) -> str | None:
    """The .git_archival.txt of this commit, from which setuptools-scm and its kin work out a version."""
    commit = git_output(checkout, "log", "-1", "--no-show-signature", "--format=node: %H%nnode-date: %cI")
    if not commit:
        return None
    described = git_output(checkout, "describe", "--tags", "--long", "--match=*[0-9]*")
    if not described:  # with no tag, they count from 0.0
        distance = git_output(checkout, "rev-list", "--count", "HEAD").strip()
        described = f"0.0-{distance}-g{git_output(checkout, 'rev-parse', '--short', 'HEAD')}"
    return f"{commit}describe-name: {described}"


def project_files(path: Path, results: Path) -> list[Path]:
    """The files at or below a path that git does not ignore, or all of them if it ignores the path itself.

    Never our results, which change with every run, nor what an earlier build left, which would get into the next.
    """
    if not path.is_dir():
        return list(files_under(path))
    names = git_output(path, "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")[:-1]
    left_out = (f"{results.resolve()}/", f"{os.path.normpath(results)}/")
    environments = tuple(name.removesuffix("pyvenv.cfg") for name in names if name.endswith("/pyvenv.cfg"))
    files = [] if names else list(files_under(path))
    for name in dict.fromkeys(names):
        if name.startswith(environments) or not NEVER_SENT.isdisjoint(name.split("/")):
            continue
        if (path / name).is_file():
            files.append(path / name)
        elif (path / name).is_dir() and not path.resolve().is_relative_to((path / name).resolve()):
            files += project_files(path / name, results)  # a submodule, or a link
    start = len(str(path)) + 1
    return [file for file in files if not str(file).startswith(left_out) and not _BUILT.search(str(file)[start:])]
