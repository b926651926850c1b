"""The project's commits, and copies of it at any one. The user's own checkout is only read."""

from __future__ import annotations

import subprocess
from functools import cached_property
from pathlib import Path

from dlmatrix.matrix.errors import UsageError
from dlmatrix.runners.hosts.base import explain
from dlmatrix.runners.support.errors import NoVerdict
from dlmatrix.runners.support.git import checkout_state, git_output, top_of_checkout, without_a_repository

_SHORT = 10  # enough to tell the commits of one search apart
_SUBMODULE = "160000"  # as git has its mode


class Checkout:
    """The git checkout that the project's `root` is in, if it is in one."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def top(self) -> Path | None:
        return top_of_checkout(self.root)

    def commit_named(self, name: str) -> str | None:
        """The whole hash of what git knows by this name."""
        if not self.top or name.startswith("-"):
            return None
        return git_output(self.top, "rev-parse", "--verify", "--quiet", f"{name}^{{commit}}").strip() or None

    def is_as_now(self, commit: str, results: Path) -> bool:
        """Whether the project's files are just as this commit has them."""
        state = checkout_state(self.root, ignoring=results)
        return bool(state and state.commit == commit and not state.dirty)

    def between(self, good: str, bad: str) -> list[str]:
        """From one commit to the other, each a parent of the next. A merge stands for all that it has brought."""
        assert self.top
        listed = git_output(self.top, "rev-list", "--ancestry-path", "--parents", f"{good}..{bad}")
        parents = {commit: others for commit, *others in map(str.split, listed.splitlines())}
        if bad not in parents and good != bad:
            raise UsageError(
                f"{good[:7]} is not among the commits that led to {bad[:7]}. Swap --good and --bad, or give the commit "
                "that `git merge-base` finds as --good. A shallow clone first needs `git fetch --unshallow`."
            )
        path = [bad]
        while path[-1] != good:
            path.append(next(parent for parent in parents[path[-1]] if parent == good or parent in parents))
        return path[::-1]

    def before(self, commit: str) -> list[str]:
        """The commits that led to this one along its own branch, the oldest first, and then itself."""
        return git_output(self.root, "rev-list", "--first-parent", "--reverse", commit).split()

    @staticmethod
    def short(commit: str) -> str:
        return commit[:_SHORT]

    def subject(self, commit: str) -> str:
        """The first line of a commit's message."""
        return git_output(self.root, "log", "-1", "--no-show-signature", "--format=%s", commit).strip()

    def is_a_merge(self, commit: str) -> bool:
        return bool(self.commit_named(f"{commit}^2"))

    def write(self, commit: str, folder: Path) -> None:
        """Makes a checkout of the commit in a new folder, with those submodules that this one has."""
        assert self.top
        _clone(self.top, folder)
        _git(folder, "checkout", "--quiet", "--detach", commit)
        for entry in git_output(self.top, "ls-tree", "-rz", commit).split("\0"):
            about, _, name = entry.partition("\t")
            if about.startswith(_SUBMODULE) and (self.top / name / ".git").exists():
                Checkout(self.top / name).write(about.split()[2], folder / name)

    def write_history(self, folder: Path) -> None:
        """Makes a new folder a checkout that has no files yet, since a build or a test may ask git."""
        if self.top and self.commit_named("HEAD"):
            _clone(self.top, folder)
            _git(folder, "read-tree", "HEAD")


def _clone(top: Path, folder: Path) -> None:
    _git(top, "clone", "--quiet", "--shared", "--no-checkout", ".", str(folder))


def _git(folder: Path, *arguments: str) -> None:
    command = ["git", "-c", "core.hooksPath=/dev/null", *arguments]
    done = subprocess.run(
        command, cwd=folder, env=without_a_repository(), capture_output=True, errors="replace", check=False
    )
    if done.returncode:
        raise NoVerdict(f"Could not copy the project with `git {arguments[0]}`: {explain(done.stderr)}")
