"""The `bisect` command: from a red check to the release or the image that broke it."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import NamedTuple

from dlmatrix.matrix.analysis.search.bisection import Answer, bisect
from dlmatrix.matrix.analysis.search.past_runs import PastRuns
from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.report.bisection import BisectReport
from dlmatrix.runners.cli.invocation import Invocation
from dlmatrix.runners.cli.output import chosen_format, write_output
from dlmatrix.runners.cli.search import Search, carry_out
from dlmatrix.runners.search.question import QuestionBuilder
from dlmatrix.runners.search.reproduction import clashes, reproduction
from dlmatrix.runners.store.reader import ResultFolder


class _Found(NamedTuple):
    answer: Answer
    unit: str
    reproduce: str | None


def main(invocation: Invocation) -> str | None:
    """Prints the answer. It fails only if there is none."""
    style = chosen_format(invocation.settings, "bisect")
    found, finished = carry_out(invocation, "bisect", partial(_find, invocation))
    report = BisectReport(found.answer, found.unit, finished.effort, found.reproduce)
    write_output(invocation.settings, report.json() if style == "json" else report.text())
    return finished.problem or ("inconclusive" if found.answer.inconclusive else None)


def _find(invocation: Invocation, search: Search) -> _Found:
    executor, files = search.executor, []
    with suppress(UsageError):
        files = ResultFolder.read(invocation.settings.results, invocation.folder).files
    questions = QuestionBuilder(
        executor, PastRuns(files, executor.spec.cell.name, executor.job.check.name), search.scratch
    )
    question = questions.question()
    answer = bisect(question, search.trials)
    redact = executor.context.redactor.redact
    if answer.failing:
        answer.notes += clashes(executor, answer.failing)
    answer.notes = list(map(redact, [*answer.notes, *questions.notes]))
    reproduce = redact(reproduction(executor, answer.failing, invocation.specs)) if answer.failing else None
    return _Found(answer, question.unit, reproduce)
