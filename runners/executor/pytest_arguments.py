"""What pytest is told: a check's own arguments, with --pytest-args. And those that run its failed cases again."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from dlmatrix.matrix.results.result import CheckResult
from dlmatrix.matrix.results.text import HIDDEN

# The word after one of these is its value, even if a file has that name.
_TAKE_A_VALUE = (
    *("-c", "-k", "-m", "-o", "-p", "--basetemp", "--confcutdir", "--cov", "--cov-config", "--deselect"),
    *("--ignore", "--ignore-glob", "--junitxml", "--junit-xml", "--rootdir"),
)
_MOST_CASES_IN_A_LINE = 30


def pytest_arguments(tests: str, declared: Sequence[str], given: Sequence[str], root: Path) -> list[str]:
    """pytest's command line. Files or cases that the user has given take the place of the check's own."""
    if options_among(given, root) == list(given):
        # The project's own folder stands for bare `pytest`, which goes by its `testpaths`.
        return [*([] if tests == "." else [tests]), *declared, *given]
    return [*options_among(declared, root), *given]


def options_among(words: Sequence[str], root: Path) -> list[str]:
    """The words that are not the project's files, folders or cases."""

    def selects(word: str, before: str) -> bool:
        if word.startswith("-") or before in _TAKE_A_VALUE:
            return False
        return "::" in word or os.path.exists(root / word)  # noqa: PTH110  # pathlib's raises on a long name

    return [word for before, word in zip(["", *words], words, strict=False) if not selects(word, before)]


def for_failed_cases(result: CheckResult | None, given: Sequence[str], root: Path) -> list[str] | None:
    """The --pytest-args that select what failed or did not finish, where one line can."""
    if result is None or not result.status.is_red:
        return None
    names = [case.name for case in result.cases if case.status.is_red]
    if not 0 < len(names) <= _MOST_CASES_IN_A_LINE:
        return None
    if any(HIDDEN in name or not (root / name.partition("::")[0]).is_file() for name in names):
        return None
    return [*options_among(given, root), *names]
