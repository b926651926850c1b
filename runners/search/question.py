"""From --good and --bad to the days, releases, lock files or commits that a bisection searches."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import date, timedelta
from functools import cache
from pathlib import Path

from packaging.version import InvalidVersion, Version

from dlmatrix.matrix.analysis.search.bisection import Question
from dlmatrix.matrix.analysis.search.culprits import releases_between, row_of_releases
from dlmatrix.matrix.analysis.search.halving import Row
from dlmatrix.matrix.analysis.search.outcome import THE_CELL, Stack
from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.results.text import some
from dlmatrix.runners.packages.index import Unresolvable
from dlmatrix.runners.packages.venv_cache import share_a_python
from dlmatrix.runners.search.days import row_of_days
from dlmatrix.runners.search.lock_files import LockFile
from dlmatrix.runners.search.stack_builder import StackBuilder
from dlmatrix.runners.search.trials import TrialExecutor
from dlmatrix.runners.store.writer import now

DATE = re.compile(r"\d{4}-\d\d?-\d\d?")
AS_NOW = "the uncommitted changes"
_FURTHEST_BACK = timedelta(days=2047)  # eleven strides


class QuestionBuilder:
    """Works out the question. A bad end that is not given is the newest, and a good one is searched for."""

    forms = "Give two dates like 2024-06-01, two lock files, two commits, or two versions of --package."

    def __init__(self, executor: TrialExecutor, builder: StackBuilder, folder: Path) -> None:
        """`folder` is where the user typed the command."""
        self.builder = builder
        self.notes: list[str] = []  # for the report
        self._checkout = executor.checkout
        self._settings = executor.context.settings
        self._folder = folder

    def question(self) -> Question:
        good, bad = self._settings.good, self._settings.bad
        if good and good == bad:
            raise UsageError(f"--good and --bad are both {good}. {self.forms}")
        if self._settings.package:
            return self._of_releases(good, bad)
        return self._of_any_kind(good, bad, [end for end in (good, bad) if end])

    def _of_any_kind(self, good: str | None, bad: str | None, given: Sequence[str]) -> Question:
        if all(map(DATE.fullmatch, given)):
            return self._of_days(_day(good) if good else None, _day(bad) if bad else now().date())
        if all(map(self._is_a_file, given)):
            return self._of_lock_files(good, bad)
        if all(map(self._checkout.commit_named, given)):
            return self._of_commits(good, bad)
        for end in given:
            if not (DATE.fullmatch(end) or self._is_a_file(end) or self._checkout.commit_named(end)):
                raise UsageError(f"{end} is no date, no file and no commit. {self.forms}")
        raise UsageError(f"--good {good} and --bad {bad} are not of one kind. {self.forms}")

    def _is_a_file(self, end: str) -> bool:
        return os.path.isfile(self._folder / end)  # noqa: PTH113  # pathlib's raises on a long name

    def _of_releases(self, good: str | None, bad: str | None) -> Question:
        for end in filter(None, (good, bad)):
            _version(end)
        builder, package = self.builder, str(self.builder.package)
        releases = builder.releases(package)
        self.notes += builder.caveats()
        if not bad:
            usual = builder.usual_packages.get(package, "").partition("+")[0]
            has_moved_on = usual and not (good and _version(usual) <= _version(good))
            bad = usual if has_moved_on else str(releases[-1])
        if good and _version(good) == _version(bad):
            raise UsageError(f"No release of {package} is newer than {good}. Give --bad, or an earlier --good.")
        listed = {release: str(release) for release in builder.index.releases(package)}
        good, bad = good and listed.get(_version(good), good), listed.get(_version(bad), bad)
        if good:
            names = releases_between(releases, good, bad)
        else:
            names = [*(str(release) for release in releases if release < _version(bad)), bad]
        stack_of = _resolving(lambda at: builder.at_releases({package: at}), f"{package} ", *filter(None, (bad, good)))
        row = row_of_releases(package, names, stack_of)
        return Question(row, bool(good), lambda *_: builder.resolved, "release", package)

    def _of_days(self, good: date | None, bad: date) -> Question:
        if bad > now().date():
            raise UsageError(f"--bad {bad} is in the future. Leave it out to mean today.")
        if good and good >= bad:
            raise UsageError(f"--good {good} has to be before --bad {bad}.")
        self._require_days_to_differ()
        builder, pythons, first = self.builder, self.builder.pythons, good or bad - _FURTHEST_BACK
        # With no pass known, there is no sign that Python has changed.
        allowed = builder.allowed_pythons if good else [builder.index.python_series]
        self.notes += builder.tools.begin(first, bad, lambda day: pythons.index_on(day, allowed), builder.framework)
        stacks = builder.resolved
        self.notes += [*builder.caveats(), *stacks.caveats()]
        rows = (row_of_days(first, bad, python, stacks) for python in pythons.on(first, allowed))
        row = next(rows)
        if not row.stack(-1):
            _resolving(lambda day: stacks.on(bad), "the packages of ", str(bad))
        return Question(row, bool(good), lambda stack, _: stacks.like(stack), "day", on_older_pythons=rows)

    def _require_days_to_differ(self) -> None:
        """Raises UsageError if no day could have other packages than any other."""

    def _of_lock_files(self, good: str | None, bad: str | None) -> Question:
        if not good:
            raise UsageError(f"There is no stepping back from {bad}. Give the lock file that passed as --good.")
        builder = self.builder
        locks = {name: LockFile.read(self._folder / name, self._checkout.root) for name in filter(None, (good, bad))}
        stacks = builder.freeing(set().union(*(lock.names for lock in locks.values())))
        self.notes += builder.caveats()
        ends = {}
        for name, lock in locks.items():
            try:
                ends[name] = stacks.locked(lock, self._python_of(lock, is_bad=name == bad))
            except Unresolvable as why:
                raise UsageError(f"It cannot install the packages of {name}: {why}") from None
            if lacking := sorted(ends[name].pins.keys() - lock.names):
                self.notes.append(f"{name} lacks {some(lacking, 8)}, so that was resolved as in an ordinary run.")
        if not bad:
            ends["today's packages"] = builder.resolved.today()
        return Question(Row(list(ends), ends.get), True, lambda stack, _: stacks.like(stack), "lock file")

    def _python_of(self, lock: LockFile, is_bad: bool) -> str:
        """The one that a lock file was made for. --python says which the bad end has."""
        allowed = self.builder.allowed_pythons
        if (is_bad and self._settings.python) or self.builder.has_fixed_python:
            return ""
        fitting = [python for python in allowed if share_a_python(lock.pythons, f"=={python}.*")]
        return lock.python or next(reversed(fitting), "")

    def _of_commits(self, good: str | None, bad: str | None) -> Question:
        checkout = self._checkout
        last = str(checkout.commit_named(bad or "HEAD"))
        commits = checkout.between(str(checkout.commit_named(good)), last) if good else checkout.before(last)
        stacks = {checkout.short(commit): Stack(THE_CELL, commit=commit) for commit in commits}
        if not bad and not checkout.is_as_now(last, self._settings.results):
            stacks[AS_NOW] = Stack(THE_CELL)
        if len(stacks) < 2:
            raise UsageError(
                f"There is nothing between the two ends, which are both {last[:7]}. Give an earlier --good."
            )
        return Question(Row(list(stacks), stacks.get), bool(good), lambda *_: self.builder.resolved, "commit")

    def _after_commits(self, question: Question, good: str, bad: str) -> Question:
        """Puts the commits between two before a question's row, each on that row's good end."""
        row, checkout = question.row, self._checkout
        *earlier, last = checkout.between(good, bad) if bad else [*checkout.between(good, self._head), ""]
        commits = {checkout.short(commit): commit for commit in earlier}

        def stack_of(name: str) -> Stack | None:
            stack = row.stack(0) if name in commits else row.stack_of(name)
            return stack and replace(stack, commit=commits.get(name, last))

        def label_of(name: str) -> str:
            if name in commits or name == row.names[0]:
                files = name if name in commits else checkout.short(last) if last else AS_NOW
                return f"{files}, with the packages of {row.label(0)}"
            return row.label_of(name)

        # One run then tells whether it is the commits or the rest.
        chances = [0.0, *[1 / len(commits)] * len(commits), *[1 / (len(row.names) - 1)] * (len(row.names) - 1)]
        return replace(question, row=Row([*commits, *row.names], stack_of, label_of, lambda _: chances))

    @property
    def _head(self) -> str:
        return str(self._checkout.commit_named("HEAD"))


def _resolving(make: Callable[[str], Stack], prefix: str, *ends: str) -> Callable[[str], Stack | None]:
    """Gives each name's stack, or None where it does not resolve. The `ends` have to."""

    @cache
    def stack_of(name: str) -> Stack | None:
        try:
            return make(name)
        except Unresolvable as why:
            if name in ends:
                raise UsageError(f"It cannot install {prefix}{name}: {why} Give another --good or --bad.") from None
            return None

    for end in ends:
        stack_of(end)
    return stack_of


def _day(text: str) -> date:
    try:
        return date(*map(int, text.split("-")))
    except ValueError:
        raise UsageError(f"There is no day {text}. Write it as 2024-06-30, or as :{text} if it is a tag.") from None


def _version(text: str) -> Version:
    try:
        return Version(text)
    except InvalidVersion:
        raise UsageError(f"With --package, --good and --bad are versions like 1.26.4, and {text} is none.") from None
