"""The errors of a job's ranks. Only these can show a known issue: the rest of a log may say anything."""

from __future__ import annotations

import re
import signal
from collections.abc import Sequence
from pathlib import Path

from dlmatrix.matrix.results.text import printable
from dlmatrix.runners.support import logfile
from dlmatrix.runners.verdict.check_output import CheckOutput

_TAIL_BYTES = 2**18
_TRACEBACK = "Traceback (most recent call last):"
_CAUSED = "The above exception was the direct cause of the following exception:"
_HANDLED = "During handling of the above exception, another exception occurred:"
_EXCEPTION = re.compile(r"[\w.]*(Error|Exception)(: |$)")
# Where pytest's or unittest's account of a failed comparison begins.
_COMPARISON = re.compile(
    r"""^(AssertionError: )?(?=assert )|^AssertionError: ((?=b?['"])|\w+ (didn't match|differ):)""", re.MULTILINE
)
_QUOTED = re.compile(r""" "(\\.|[^"\\])*" | '(\\.|[^'\\])*' """, re.VERBOSE)
_QUOTED_COMMAND = re.compile(r"Command '.*?' (?=returned non-zero|died with|timed out after)", re.DOTALL)
_RANK_TAG = re.compile(r"^(\[rank\d+\]: ?|\[\d+,[^\]]+\]<std(out|err)>:)", re.MULTILINE)
_WARNING = re.compile(r"Warning: |\bWARN(ING)?\b|^\W*[Ww]arning\b|: [WI] |^\[W\d* |^W\d{4} ")
_ERROR = re.compile(r"([\w.]*(Error|Exception|Failed)|FAILED|ERROR)\b")
_FATAL = re.compile(r"^(terminate called|Fatal Python error|.*Check failed)")
# What a rank says when another has died.
_LOST_A_PEER = re.compile(r"Connection (closed|reset) by (remote )?peer|Broken pipe|remote process exited")


def signal_of(exit_code: int) -> signal.Signals | None:
    """The signal that a shell reports with this exit code."""
    return next((number for number in signal.Signals if 128 + number == exit_code), None)


def final_errors(exit_code: int, log: Path, output: CheckOutput) -> list[str]:
    """Every error of each rank that failed by itself, from what `harness/rank.sh` recorded of it."""
    errors, earlier = [], []
    for name in output.records:
        rank, _, suffix = name.partition(".")
        code = output.text(name).strip()
        if suffix == "exit" and code.isdigit() and int(code):
            said = logfile.tail(output.folder / f"{rank}.log", _TAIL_BYTES)
            recorded, *masked = output.text(f"{rank}.error").split("\0")
            exception = recorded if f"{rank}.error" in output.records else None
            errors.append((int(code), _error_of(int(code), said, exception)))
            earlier += [*masked, *_errors_shown(said)]
    if not errors:  # it was the launcher that failed
        return [_error_of(exit_code, logfile.tail(log, _TAIL_BYTES), None)]
    own = [error for code, error in errors if signal_of(code) is not signal.SIGTERM and not _LOST_A_PEER.search(error)]
    others = [error for error in earlier if not _LOST_A_PEER.search(error) and not _is_among(error, errors)]
    return [*(own or [error for _, error in errors]), *others]


def without_compared_text(error: str) -> str:
    """An error without the text that an assertion has compared, or a command that failed: either may hold any words."""
    error = _QUOTED_COMMAND.sub("Command ", error)
    if start := _COMPARISON.search(error):
        line = error[start.end() :].partition("\n")[0]
        return error[: start.end()] + _QUOTED.sub("''", line)
    return error


def _errors_shown(log: str) -> list[str]:
    """Each exception that a log shows, with its direct causes. One that was handled by raising another is none."""
    errors: list[list[str]] = []
    link, is_in_message = "", False
    for line in _lines(log):
        if line in (_CAUSED, _HANDLED, _TRACEBACK):
            link, is_in_message = link if line == _TRACEBACK else line, False
        elif _EXCEPTION.match(line) or (link == _CAUSED and _ERROR.match(line)):
            before = errors.pop() if link and errors else []
            errors.append([*(before if link == _CAUSED else []), line])
            link, is_in_message = "", True
        elif is_in_message and line[0].isspace():
            errors[-1].append(line)
        else:
            is_in_message = False
    return ["\n".join(lines) for lines in errors if not lines[0].startswith("subprocess.CalledProcessError")]


def _is_among(error: str, final: Sequence[tuple[int, str]]) -> bool:
    return any(error.partition("\n")[0] in whole for _, whole in final)


def errors_anywhere(log: str) -> str:
    """Every line of a log that reports an error, and is neither a warning nor quoted source."""
    return "\n".join(line for line in _lines(log) if _ERROR.search(line) and not line.startswith(" "))


def _error_of(exit_code: int, log: str, exception: str | None) -> str:
    """`exception` is what ended a Python script. It is empty where the script chose its exit code itself."""
    lines = _lines(log)
    if fatal_signal := signal_of(exit_code):
        starts = [index for index, line in enumerate(lines) if _FATAL.match(line)]
        last_words = lines[starts[-1] :] if starts else []
        return "\n".join([f"{fatal_signal.name}: {signal.strsignal(fatal_signal)}", *last_words])
    if exception:
        return exception
    if exception is None:
        return _ending(lines)
    return _last_message(lines)


def _ending(lines: list[str]) -> str:
    """The message of the traceback that a log ends with, with its causes', or else the log's last message."""
    if _TRACEBACK not in lines:
        return _last_message(lines)
    start = len(lines) - 1 - lines[::-1].index(_TRACEBACK)
    before, after = lines[:start], lines[start + 1 :]
    while after and after[0].startswith(" "):
        after = after[1:]  # a frame, or its source
    if not after or any(map(_ERROR.match, after[1:])):
        return _last_message(lines)
    message = "\n".join(after)
    if before[-1:] == [_CAUSED]:
        return f"{_ending(before[:-1])}\n{message}"
    if message.startswith("subprocess.CalledProcessError"):
        return _ending(before) or message  # the child's own error
    return message


def _last_message(lines: list[str]) -> str:
    """The last line, and where that is indented, all that it continues."""
    start = len(lines) - 1
    while start > 0 and lines[start][0].isspace():
        start -= 1
    return "\n".join(lines[start:])


def _lines(log: str) -> list[str]:
    """A log's lines, without the blank ones, and without warnings and what is indented under them."""
    kept, in_warning = [], False
    for line in filter(str.strip, _RANK_TAG.sub("", printable(log)).splitlines()):
        if not line[0].isspace():
            in_warning = bool(_WARNING.search(line)) and not _ERROR.match(line)
        if not in_warning:
            kept.append(line.rstrip())
    return kept
