"""The `bisect` command: from a red check to the release, the commit or the image that broke it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from dlmatrix.matrix.analysis.search.bisection import Answer, bisect
from dlmatrix.matrix.analysis.search.outcome import Stack
from dlmatrix.matrix.analysis.search.past_runs import PastRuns
from dlmatrix.matrix.analysis.search.trials import Side
from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.report.bisection import BisectReport, Commit
from dlmatrix.runners.cli.invocation import Invocation
from dlmatrix.runners.cli.output import chosen_format, write_output
from dlmatrix.runners.cli.search import Search, carry_out
from dlmatrix.runners.search.cell_question import CellQuestionBuilder
from dlmatrix.runners.search.cell_stacks import CellStacks
from dlmatrix.runners.search.cell_trials import CellTrials
from dlmatrix.runners.search.command_trials import CommandTrials
from dlmatrix.runners.search.question import QuestionBuilder
from dlmatrix.runners.search.reproduction import Reproductions
from dlmatrix.runners.store.reader import ResultFolder


class _Found(NamedTuple):
    answer: Answer
    unit: str
    reproduce: str | None
    commit: Commit | None


def main(invocation: Invocation) -> str | None:
    """Prints the answer. It fails only if there is none."""
    style = chosen_format(invocation.settings, "bisect")
    found, finished = carry_out(invocation, "bisect", partial(_find, invocation))
    report = BisectReport(found.answer, found.unit, finished.effort, found.reproduce, found.commit)
    write_output(invocation.settings, report.json() if style == "json" else report.text())
    return finished.problem or ("inconclusive" if found.answer.inconclusive else None)


def _find(invocation: Invocation, search: Search) -> _Found:
    questions = _questions(invocation, search)
    question = questions.question()
    answer = bisect(question, search.trials)
    reproduce = _reproduce(answer, search, _lines(invocation, search._replace(builder=questions.builder), answer))
    commit = _commit(answer, search)
    redact = search.executor.context.redactor.redact
    answer.notes = list(map(redact, [*answer.notes, *questions.notes]))
    return _Found(answer, question.unit, reproduce and redact(reproduce), commit)


def _questions(invocation: Invocation, search: Search) -> QuestionBuilder:
    executor, builder, files = search.executor, search.builder, []
    if not (isinstance(executor, CellTrials) and isinstance(builder, CellStacks)):
        return QuestionBuilder(executor, builder, invocation.folder)
    with suppress(UsageError):
        files = ResultFolder.read(invocation.settings.results, invocation.folder).files
    past = PastRuns(files, executor.spec.cell.name, executor.check)
    return CellQuestionBuilder(executor, builder, invocation.folder, past, search.scratch)


def _lines(invocation: Invocation, search: Search, answer: Answer) -> Iterator[tuple[str, Stack]]:
    """The lines that may show the failure, each with what stands for it among the trials."""
    executor, builder = search.executor, search.builder
    if not answer.failing:
        return
    if isinstance(executor, CommandTrials):
        yield from executor.lines(answer)
    elif isinstance(executor, CellTrials) and isinstance(builder, CellStacks):
        lines = Reproductions(
            executor, builder, invocation.specs, invocation.settings_for, invocation.folder, search.scratch
        )
        yield from lines.candidates(answer)


def _reproduce(answer: Answer, search: Search, lines: Iterator[tuple[str, Stack]]) -> str | None:
    """The first line that is seen to show the failure."""
    for line, stack in lines:
        if search.trials.check(stack, "a line to reproduce it")[0] is Side.BAD:
            return line
    if answer.failing:
        pins = f" It was seen with {' '.join(answer.failing.requirements)}." if answer.failing.pins else ""
        answer.notes.append(f"No line that was tried shows this failure outside the search.{pins}")
    return None


def _commit(answer: Answer, search: Search) -> Commit | None:
    if not answer.commits:
        return None
    checkout, (good, bad) = search.executor.checkout, answer.commits
    if bad and checkout.is_a_merge(bad):
        other = f"{bad[:7]}^{1 if checkout.commit_named(f'{bad}^2') == good else 2}"
        base = f'"$(git merge-base {good[:7]} {other})"'
        answer.notes.append(f"That commit is a merge. To search what it brought, give --good {base} --bad {other}.")
    return Commit(good, bad or None, search.executor.context.redactor.redact(checkout.subject(bad)) if bad else "")
