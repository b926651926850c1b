"""Exit codes under `git bisect run`, which takes any code from 1 to 127 for "bad", apart from 125."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.results.result import Status
from dlmatrix.runners.support.git import git_output

CANNOT_BE_TESTED = 125


def began_at(folder: Path) -> str | None:
    """The branch or the commit that `git bisect` began at, if that is what has started us."""
    # git sets this for all that it starts, and asking git takes a moment.
    if "GIT_EXEC_PATH" not in os.environ:
        return None
    with suppress(OSError):
        name = git_output(folder, "rev-parse", "--git-path", "BISECT_START").strip()
        return (folder / name).read_text(encoding="utf-8").strip()
    return None


def require_own_noxfile(folder: Path) -> None:
    """For a commit with no noxfile of ours. The built-in matrix may have a cell of the same name, with other checks."""
    start = began_at(folder)
    if start and "dlmatrix" in git_output(folder, "show", f"{start}:./noxfile.py"):
        raise UsageError(
            "This commit is older than the noxfile, so it is skipped. "
            "`dlmatrix bisect CELL --good COMMIT` tries such commits too, with today's noxfile."
        )


def code_for(code: int, results: Path) -> int:
    """A run's exit code for git. `results` is the run's own folder. Only a check that has failed is bad."""
    from dlmatrix.runners.store.reader import ResultFolder

    statuses = set()
    with suppress(UsageError):
        statuses = {check.status for file in ResultFolder.read(results, results).files for check in file.result.checks}
    if Status.FAILED in statuses:
        return code
    return 0 if code == 0 and any(status.is_verdict for status in statuses) else CANNOT_BE_TESTED
