"""The report as JUnit XML: a suite for each cell and thing tested, and a case for each check."""

from __future__ import annotations

from collections.abc import Iterator

from junitparser import Error, Failure, JUnitXml, Skipped, TestCase, TestSuite

from dlmatrix.matrix.analysis.failure_groups import Problem
from dlmatrix.matrix.report.headline import Headline
from dlmatrix.matrix.report.model import Report
from dlmatrix.matrix.results.merged import MergedCell, MergedCheck
from dlmatrix.matrix.results.result import Case, Status
from dlmatrix.matrix.results.text import commit, one_line, printable, what_was_tested

_LOG_LINES = 40
# A check that did not run is an error, since a CI system shows a skip as all being well.
_ELEMENTS: dict[Status, type[Failure | Error | Skipped]] = {
    Status.FAILED: Failure,
    Status.ERROR: Error,
    Status.NOT_RUN: Error,
    Status.XFAILED: Skipped,
    Status.SKIPPED: Skipped,
}


def render(report: Report) -> str:
    document = JUnitXml("dlmatrix")
    document.append(_overall_suite(report))
    for merged in report.results.merged:
        document.append(_suite(merged, report))
    document.update_statistics()
    xml: str = document.tostring().decode()
    return xml


def _overall_suite(report: Report) -> TestSuite:
    """Holds the verdict, and whatever belongs to no cell."""
    suite = TestSuite("dlmatrix")
    suite.add_property("verdict", Headline.of(report).line(report.now))
    for sentence in report.results.warnings:
        suite.add_property("warning", one_line(sentence))
    troubles = [(path, why, "unreadable") for path, why in report.results.unreadable]
    troubles += [(f"teardown {number}", what, "leftover") for number, what in enumerate(report.leftovers, 1)]
    if report.gate and not report.gate.passed:
        troubles.append(("release gate", str(report.gate), "gate"))
    for name, message, kind in troubles:
        case = TestCase(one_line(name), "dlmatrix", 0)
        case.append(Error(one_line(message), kind))
        suite.append(case)
    return suite


def _suite(merged: MergedCell, report: Report) -> TestSuite:
    name = one_line(report.titles[merged])
    suite = TestSuite(name)
    if merged.files:
        suite.timestamp = merged.last_active.replace(tzinfo=None).isoformat(timespec="seconds")
    for key, value in _properties(merged):
        if value:
            suite.add_property(key, one_line(value))
    for check in merged.checks:
        suite.append(_check_case(check, check.name, name, report))
        for other in check.elsewhere:
            suite.append(_check_case(other, other.name_and_place, name, report))
        problems = {problem.case: problem for problem in report.problems.get(check, ())}
        for case in check.check.cases:
            suite.append(_pytest_case(case, problems.get(case), check, f"{name}.{one_line(check.name)}"))
    return suite


def _properties(merged: MergedCell) -> Iterator[tuple[str, str | None]]:
    if result := merged.latest:
        yield "tested", what_was_tested(result)
        yield "digest", result.tested.digest
        yield "run_id", result.run_id
        if result.git:
            yield "commit", commit(result.git)
    for axis in merged.cell.axes:
        yield f"axis.{axis.name}", axis.value
    yield "accelerators", ", ".join(merged.accelerators)
    for sentence in merged.warnings:
        yield "warning", sentence


def _check_case(check: MergedCheck, name: str, suite: str, report: Report) -> TestCase:
    case = TestCase(one_line(name), suite, check.check.seconds)
    reason = one_line(check.check.reason or "")
    if element := _ELEMENTS.get(check.status):
        outcome = element(reason, check.status.value)
        outcome.text = printable("\n".join(_account(check, report)))
        case.append(outcome)
    elif reason or check.status is not Status.PASSED:
        case.system_out = f"{check.status.value}: {reason}"
    if check.check.warnings:
        case.system_err = "\n".join(f"Warning: {one_line(sentence)}" for sentence in check.check.warnings)
    return case


def _pytest_case(case: Case, problem: Problem | None, check: MergedCheck, parent: str) -> TestCase:
    element = TestCase(one_line(case.name), parent, case.seconds)
    status = case.status
    if status.is_red and check.status is Status.XFAILED:
        # A known issue excuses the check, and so the tests that it makes fail.
        status = Status.XFAILED
    if kind := _ELEMENTS.get(status):
        outcome = kind(one_line(case.reason or ""), status.value)
        account = [case.own_line, problem and problem.diagnosis, case.traceback]
        outcome.text = printable("\n".join(str(part) for part in account if part))
        element.append(outcome)
    return element


def _account(check: MergedCheck, report: Report) -> Iterator[str]:
    problems = report.problems.get(check, [])
    for problem in problems:
        if problem.own_line:
            yield str(problem.own_line)
        if problem.case:
            yield f"{problem.case.name}: {problem.error}"
        if problem.diagnosis:
            yield str(problem.diagnosis)
    if check.accelerator:
        yield f"On: {check.accelerator}"
    yield from report.log_excerpt(check, _LOG_LINES)
    if check.status.is_red and check.check.rerun:
        yield f"Rerun: {check.check.rerun}"
