"""Asking git about a folder. It need not be a checkout, and then git need not be installed."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.results.result import Source
from dlmatrix.runners.support.files import NEVER_SENT, files_under

# What an earlier build left would get into the next.
_BUILT = re.compile(r"^build/(lib|temp|bdist|scripts)[./-]|\.egg-info/|(^|/)\.coverage(\.[^/]+)?$")
_OF_A_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


def git_output(folder: Path, *arguments: str) -> str:
    """What the command prints, or nothing if it fails."""
    with suppress(OSError, subprocess.CalledProcessError):
        command = ["git", "--no-optional-locks", *arguments]
        return os.fsdecode(subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout)
    return ""


def without_a_repository() -> dict[str, str]:
    """Our variables, less those with which a hook would lead git from any folder to the user's own repository."""
    return {name: value for name, value in os.environ.items() if name not in _OF_A_REPOSITORY}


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


def project_files(path: Path, results: Path, _above: frozenset[Path] = frozenset()) -> dict[Path, str]:
    """The files at or below a path that git has or would add, or all of them if it ignores the path itself.

    A link that stays among them is given with where it leads. Any other is followed, as its target would not travel.
    """
    if not path.is_dir():
        return dict.fromkeys(files_under(path), "")
    names = _names_below(path, results)
    there = {*names, *(str(folder) for name in names for folder in PurePosixPath(name).parents)}
    above, files = _above | {path.resolve()}, {}
    for name in names:
        child = path / name
        if child.is_symlink() and _stays_among(child, name, there):
            files[child] = os.fspath(child.readlink())
        elif child.is_file():
            files[child] = ""
        elif child.is_dir() and not any(folder.is_relative_to(child.resolve()) for folder in above):
            files |= project_files(child, results, above)  # a submodule, or a link
    return files


def tracked_files(folder: Path) -> list[Path]:
    """The files below a folder that git has, in its submodules too."""
    if not folder.is_dir():
        return []
    files = []
    for line in _listed_by_git(folder):
        path = folder / line[2:]
        if line.startswith("?"):
            continue
        if path.is_file():
            files.append(path)
        elif (path / ".git").exists() and not path.is_symlink():
            files += tracked_files(path)
    return files


def _stays_among(link: Path, name: str, there: Collection[str]) -> bool:
    target = os.path.normpath(PurePosixPath(name).parent / link.readlink())
    return target in there or not link.exists()


def _names_below(folder: Path, results: Path) -> list[str]:
    """All that git tracks. Of the rest, not our results, which change with every run, nor what tools have left."""
    tracked: list[str] = []
    others: list[str] = []
    for line in _listed_by_git(folder):
        (others if line.startswith("?") else tracked).append(line[2:].removesuffix("/"))
    if not (tracked or others):
        others = list(_walk(folder))
    left_out = [name.removesuffix("pyvenv.cfg") for name in others if name.endswith("/pyvenv.cfg")]
    left_out.append(os.path.relpath(results.resolve(), folder.resolve()) + "/")
    for name in others:
        if not (name.startswith(tuple(left_out)) or _BUILT.search(name) or NEVER_SENT.intersection(name.split("/"))):
            tracked.append(name)
    return list(dict.fromkeys(tracked))


def _listed_by_git(folder: Path) -> list[str]:
    """Each file that git has or would add, after a letter for its state. Outside a checkout there is none."""
    checkout = next((one for one in [folder.resolve(), *folder.resolve().parents] if (one / ".git").exists()), None)
    if not checkout:
        return []
    command = ["git", "--no-optional-locks", "ls-files", "-tz", "--cached", "--others", "--exclude-standard"]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, check=False)
    except OSError:
        problem = "git is not installed. Install it."
    else:
        if not done.returncode:
            return os.fsdecode(done.stdout).split("\0")[:-1]
        problem = " ".join(os.fsdecode(done.stderr).split())
    raise UsageError(f"Only git can tell which files of {checkout} are to be sent, so nothing was launched: {problem}")


def _walk(top: Path) -> Iterator[str]:
    """The files and the links below a folder."""
    for parent, subfolders, files in os.walk(top):
        folder = Path(parent)
        links = [name for name in subfolders if (folder / name).is_symlink()]
        subfolders[:] = [
            name
            for name in sorted(subfolders)
            if name not in NEVER_SENT and not (folder / name / "pyvenv.cfg").exists()
        ]
        yield from (os.path.relpath(folder / name, top) for name in sorted([*files, *links]))
