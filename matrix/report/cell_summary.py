"""What ends a session: one cell's failures and what to do about them, then its checks and its verdict."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from tabulate import tabulate

from dlmatrix.matrix.analysis.diagnosis import diagnose
from dlmatrix.matrix.analysis.failure_groups import Problem, problems_of
from dlmatrix.matrix.analysis.log_excerpt import excerpt, traceback_excerpt
from dlmatrix.matrix.analysis.metrics import describe
from dlmatrix.matrix.analysis.packages import describe_floors
from dlmatrix.matrix.results.result import CellResult, CheckResult, Status
from dlmatrix.matrix.results.text import (
    and_more,
    commit,
    dollars,
    duration,
    one_line,
    printable,
    what_was_tested,
    worst_first,
)

ReadLog = Callable[[CheckResult], tuple[str, str]]
_NOTE_WIDTH = 44
_MOST_CASES = 20
_MOST_TRACEBACKS = 5
_EXCERPT_LINES = 15


def cell_report(result: CellResult, read_log: ReadLog, verbose: bool = False) -> str:
    """Lays out one result. `read_log` gives the path of a check's log, and the end of its text."""
    blocks = [
        *(_failure(check, read_log) for check in result.checks if check.status is Status.FAILED),
        *_errors(result),
        _warnings(result),
        _table(result, verbose),
        _not_applying(result),
        [*_subject(result), _verdict(result)],
    ]
    texts = ["\n".join(lines) for lines in blocks]
    return printable("\n\n".join(filter(None, texts)))


def _verdict(result: CellResult) -> str:
    on_model = f" on {result.accelerator}" if result.accelerator else ""
    verdict = f"{result.cell}{on_model}: {result.status.value}"
    gaps = [f"only some cases of {check.name}" for check in result.checks if check.partial]
    if result.left_out:
        gaps.insert(0, f"{', '.join(result.left_out)} left out")
    if gaps:
        verdict += f" (partial: {'; '.join(gaps)})"
    return verdict


def _subject(result: CellResult) -> Iterator[str]:
    if result.impossible:
        return
    yield f"Tested: {what_was_tested(result)}"
    yield from describe_floors(result)
    if result.git:
        yield f"Commit: {commit(result.git)}"
    for host in result.hosts:
        yield f"On: {host.instance_type or host.name} ({host.hardware})"
    if result.cost_usd:
        yield f"Cost: {dollars(result.cost_usd)}, estimated"


def _failure(check: CheckResult, read_log: ReadLog) -> Iterator[str]:
    path, log = read_log(check) if check.log else (None, "")
    problems = problems_of(check, log)
    yield f"{check.name} failed: {check.reason}"
    for problem in problems[:_MOST_TRACEBACKS]:
        yield from _problem(problem, log, check.reason or "")
    if more := problems[_MOST_TRACEBACKS:]:
        yield f"- {and_more(len(more))}"
    if all(problem.case and not problem.case.traceback for problem in problems):
        yield from _quoted(excerpt(log, _EXCERPT_LINES))
    if path:
        yield f"Log: {path}"
    if check.rerun:
        yield f"Rerun: {check.rerun}"


def _problem(problem: Problem, log: str, already_said: str) -> Iterator[str]:
    if problem.case:
        line = f"{one_line(problem.case.name)}: {one_line(problem.error)}"
        if line not in already_said:
            yield f"- {line}"
    if problem.own_line:
        yield f"  At: {one_line(str(problem.own_line))}"
    if problem.case:
        yield from _quoted(traceback_excerpt(problem.case.traceback or "", _EXCERPT_LINES))
    else:
        yield from _quoted(excerpt(log, _EXCERPT_LINES))
    if problem.diagnosis:
        yield str(problem.diagnosis)


def _quoted(lines: Sequence[str]) -> list[str]:
    return [f"  | {line}" for line in lines]


def _errors(result: CellResult) -> Iterator[list[str]]:
    """Tells each reason once, since one often stops every check."""
    by_reason: dict[str | None, list[CheckResult]] = {}
    for check in result.checks:
        if check.status is Status.ERROR:
            by_reason.setdefault(check.reason, []).append(check)
    for reason, checks in by_reason.items():
        lines = [f"error in {', '.join(check.name for check in checks)}: {reason}"]
        if diagnosis := diagnose(reason or ""):
            lines.append(str(diagnosis))
        if rerun := checks[0].rerun:
            lines.append(f"Rerun: {rerun}" + "".join(f" --check {check.name}" for check in checks[1:]))
        yield lines


def _warnings(result: CellResult) -> Iterator[str]:
    for sentence in result.warnings:
        yield f"Warning: {sentence}"
    checks: dict[str, list[str]] = {}
    for check in result.checks:
        for sentence in check.warnings:
            checks.setdefault(sentence, []).append(check.name)
    for sentence, names in checks.items():
        yield f"Warning in {', '.join(names)}: {sentence}"


def _table(result: CellResult, verbose: bool) -> list[str]:
    tried = sorted((check for check in result.checks if check.status.was_tried), key=lambda check: check.status.rank)
    if not tried:
        return []
    rows = [row for check in tried for row in _rows(check, verbose)]
    return [tabulate(rows, ["check", "status", "time", ""], disable_numparse=True)]


def _rows(check: CheckResult, verbose: bool) -> Iterator[tuple[str, str, str, str]]:
    time = duration(check.seconds) if check.attempts else ""
    cases = worst_first(check.cases)
    note = ", ".join(f"{number:,} {status.value}" for status, number in Counter(case.status for case in cases).items())
    # A red check's reason is above the table, whole.
    if check.reason and not check.status.is_red:
        note = check.reason
    elif check.measurements and verbose:
        note = "; ".join(map(describe, check.measurements))
    yield check.name, check.status.value, time, textwrap.fill(printable(note), _NOTE_WIDTH)
    if not verbose:
        return
    for case in cases[:_MOST_CASES]:
        note = textwrap.fill(one_line(case.reason or ""), _NOTE_WIDTH, max_lines=2)
        yield f"- {one_line(case.name)}", case.status.value, duration(case.seconds), note
    if more := cases[_MOST_CASES:]:
        yield f"- {and_more(len(more))}", "", "", ""


def _not_applying(result: CellResult) -> list[str]:
    """Folds the skipped checks into a line. If nothing else is there, their reasons are the news."""
    skipped = [check for check in result.checks if check.status is Status.SKIPPED]
    if result.impossible:
        return [f"It {result.impossible}."]
    if result.status is Status.SKIPPED:
        return [f"{check.name} skipped: {check.reason}" for check in skipped]
    if not skipped:
        return []
    return [f"Skipped, as they do not apply here: {', '.join(check.name for check in skipped)}"]
