"""Telling failures apart: by the case, the kind of exception and the line of the project, and not by their words."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from dlmatrix.matrix.analysis.failure_groups import Problem, problems_of
from dlmatrix.matrix.analysis.log_excerpt import last_error
from dlmatrix.matrix.analysis.search.outcome import COLLECTION, Fault
from dlmatrix.matrix.results.result import Case, CheckResult, Failure, Status
from dlmatrix.matrix.results.text import printable

# Given a frame's file and line number, names that line. It gives None for a file that is not the project's.
PlaceFinder = Callable[[str, int], "str | None"]

# What differs between two stacks that fail alike: where their files are, and the last parts of versions.
_OF_THE_STACK = re.compile(r"(?<![\w.])/\S*/|(?<=#)(\.[\w#]+)+")
# As Python prints a frame, and as pytest does.
_FRAME = re.compile(r'File "([^"\n]+)", line (\d+)|^(\S+\.pyx?):(\d+):(?: in \S+| \w*|)$', re.MULTILINE)
_TRACEBACK = "Traceback (most recent call last):"
_CHAINED = re.compile(r"During handling of the above exception|The above exception was the direct cause")
_EXCEPTION = re.compile(r"(?:\w+\.)*([A-Z]\w*)(?::|$)")
_INSTALLED_MODULE = re.compile(r"(?:site|dist)-packages/(\w+)")
_STATEMENT = re.compile(r"^(?:>|    )(.+)", re.MULTILINE)

_UNITTEST_FAILURE = re.compile(r"^={70}\n(?:ERROR|FAIL): (\S+) \(([\w.]+)\).*\n", re.MULTILINE)
_UNITTEST_END = re.compile(r"^-{70}\nRan (\d+) tests? in ", re.MULTILINE)
_PYTEST_FAILURE = re.compile(r"^_+ ((?!_ )\S.*?) _+\n", re.MULTILINE)
_PYTEST_PARTS = re.compile(r"^=+ (?:FAILURES|ERRORS) =+\n(.*?)(?=^=+ .+ =+$|\Z)", re.MULTILINE | re.DOTALL)
_PYTEST_END = re.compile(r"^=* ?((?:\d+ \w+,? )+)in [\d.]+ ?s", re.MULTILINE)
_PYTEST_STOPPED = re.compile(r"^!+ ", re.MULTILINE)
_PYTEST_ERROR = re.compile(r"^E +(\S.*)", re.MULTILINE)
_CAPTURED = re.compile(r"^-+ Captured .*", re.MULTILINE | re.DOTALL)


class _Frame(NamedTuple):
    path: str
    line: int


def faults_of(check: CheckResult, log: str, place_of: PlaceFinder) -> Iterator[Fault]:
    """The ways in which a check failed, if it did."""
    if check.status is not Status.FAILED:
        return
    for problem in problems_of(check, log):
        if problem.case:
            case, error, traceback = problem.case.name, problem.error, problem.case.traceback or ""
        else:
            case, error = None, (check.failure and check.failure.error) or ""
            traceback = _traceback_of(error, printable(log))
        frames = _frames_in(traceback)
        likeness = _by_place(error, frames, place_of) or _by_words(problem)
        yield Fault(case, likeness, problem.error, _clues(error, frames, traceback))


def build_fault(package: str, error: str) -> Fault:
    """A package that does not build."""
    return Fault(None, f"building {package}", f"{package} does not build: {error}", (package,))


def as_a_check(log: str, exit_code: int) -> CheckResult:
    """A command that has failed, with the failed cases that pytest or unittest has printed in its log."""
    log = printable(log)
    cases = [*_pytest_cases(log), *_unittest_cases(log)]
    if not cases and "ImportError while loading conftest" in log:
        cases = [_pytest_case(COLLECTION, log)]
    error = last_error(log, exit_code)
    if not cases and error and re.search(r"unittest/loader\.py", _traceback_of(error, log)):
        cases = [Case(COLLECTION, Status.FAILED, error, traceback=_traceback_of(error, log))]
    reason = f"exited with code {exit_code}" + (f": {error}" if error else "")
    failure = Failure("exit", exit_code, error)
    return CheckResult("command", Status.FAILED, reason, cases=tuple(cases), failure=failure)


def cases_run(log: str, check: CheckResult) -> int:
    """How many cases the log's one suite ran, if it collected them all and did not stop early."""
    log = printable(log)
    if any(case.name == COLLECTION for case in check.cases) or _PYTEST_STOPPED.search(log):
        return 0
    counts = list(map(int, _UNITTEST_END.findall(log)))
    for summary in _PYTEST_END.findall(log):
        counts.append(sum(map(int, re.findall(r"(\d+) (?:passed|failed|error)", summary))))
    return counts[0] if len(counts) == 1 else 0


def _pytest_cases(log: str) -> Iterator[Case]:
    for part in _PYTEST_PARTS.findall(log):
        _, *pieces = _PYTEST_FAILURE.split(part)
        for title, text in zip(pieces[::2], pieces[1::2], strict=True):
            name = COLLECTION if title.startswith("ERROR collecting") else re.sub(r"^ERROR at \w+ of ", "", title)
            yield _pytest_case(name, _CAPTURED.sub("", text))


def _pytest_case(name: str, traceback: str) -> Case:
    last = _CHAINED.split(traceback)[-1]
    said = _PYTEST_ERROR.findall(last)
    error = next((line for line in said if _EXCEPTION.match(line) or line.startswith("assert ")), None)
    return Case(name, Status.FAILED, error or _error_ending(last) or next(iter(said), None), traceback=traceback)


def _unittest_cases(log: str) -> Iterator[Case]:
    _, *pieces = _UNITTEST_FAILURE.split(log)
    for method, owner, text in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
        traceback = _UNITTEST_END.split(text)[0]
        # Since Python 3.11 the method is named twice.
        name = COLLECTION if "_FailedTest" in owner else f"{owner.removesuffix('.' + method)}.{method}"
        yield Case(name, Status.FAILED, _error_ending(traceback), traceback=traceback)


def _error_ending(traceback: str) -> str | None:
    """The first line of the error that Python prints under its last frame."""
    if _TRACEBACK not in traceback:
        return None
    return next((line for line in traceback.rpartition(_TRACEBACK)[2].splitlines() if line[:1].strip()), None)


def _traceback_of(error: str, log: str) -> str:
    """The last traceback in a log that ends in this error."""
    start = error[:40]
    return next((part for part in reversed(log.split(_TRACEBACK)[1:]) if start and start in part), "")


def _frames_in(traceback: str) -> list[_Frame]:
    """The innermost first."""
    found = [_Frame(match[1] or match[3], int(match[2] or match[4])) for match in _FRAME.finditer(traceback)]
    return found[::-1]


def _by_place(error: str, frames: list[_Frame], place_of: PlaceFinder) -> str | None:
    kind = _EXCEPTION.match("AssertionError" if error.startswith("assert ") else error)
    places = [place_of(*frame) for frame in frames]
    if frames and frames[-1].path == "<string>":  # `python -c`
        places.append(f"<string>:{frames[-1].line}")
    place = next(filter(None, places), None)
    return f"{kind[1]} at {place}" if kind and place else None


def _by_words(problem: Problem) -> str:
    """For a failure that shows no line of the project."""
    return problem.diagnosis.cause if problem.diagnosis else _OF_THE_STACK.sub("", problem.likeness)


def _clues(error: str, frames: list[_Frame], traceback: str) -> tuple[str, ...]:
    """The modules that the error quotes, those that it passed through, its other words, and its last statement's."""
    quoted = re.findall(r"""(?:module|named|from) ['"`](\w+)""", error)
    passed = [module for frame in frames for module in _INSTALLED_MODULE.findall(frame.path)]
    statement = "".join(_STATEMENT.findall(traceback)[-2:])
    words = re.findall(r"[A-Za-z_]\w+", f"{error[:500]} {statement}")
    # Every case passes through its test runner.
    passed = [module for module in passed if module not in ("_pytest", "pluggy")]
    return tuple(dict.fromkeys([*quoted, *passed, *words]))
