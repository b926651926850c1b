"""The part of a log that says what went wrong."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from dlmatrix.matrix.results.text import printable, shortened

CUT = "[earlier lines are in the log]"
_LONGEST_LINE = 2000
_LONGEST_MESSAGE = 60  # in lines; after more than these, the program has gone on from the error
_KILLED_BY_A_SIGNAL = range(129, 129 + 64)

# A launcher ends the log with its own account of a failed rank, which pushes the rank's last words out of view.
# So does unittest.
_LAUNCHER_EPILOGUE = re.compile(
    r"^(.*(Sending process \d+ closing signal|failed \(exitcode: -?\d+\) local_rank)"
    r"|-{70,}\n(Primary job +terminated normally|(mpirun|prterun) (detected|noticed) that|Ran \d+ tests? in ))",
    re.MULTILINE,
)
_LAUNCHER_SIGNS = ("closing signal", "local_rank", "-" * 70)  # far quicker to rule out than the pattern
_RANK_TAG = re.compile(r"\[rank\d+\]: ?|\[\d+,[^\]]+\]<std(?:out|err)>:")  # torch's, and mpirun's
_GROUP_MARGIN = re.compile(r"^ +(?:\| ?|\+ |\+-.*)", re.MULTILINE)  # what Python draws beside a group of errors
_ABOVE_THE_CODE = re.compile(
    r'(?:(?<=File ")|^)[./][^"\n:]{0,500}/(?:site-packages|files/checks/[0-9a-f]{16})/(?=[^"\n:]{1,500}\.py[":])',
    re.MULTILINE,
)
_TRACEBACK = "Traceback (most recent call last):"
_ERROR_LINE = re.compile(r"(?:[\w.]*(?:Error|Exception|Failed)(?::|$)|(?:FAILED|ERROR)\b)")
_ABORT = re.compile(r"terminate called |\s+what\(\):")
_SIGNAL_ENDED_A_RANK = re.compile(r"failed \(exitcode: -\d+\)|exited on signal \d+")
# Python prints these and goes on, or is leaving anyway.
_SURVIVED = re.compile(r"Exception ignored|Exception in thread|Error in atexit|Error processing line")
# A traceback that nothing caught starts at the very top of the program.
_OUTERMOST_FRAME = re.compile(r", in (<module>|_run_module_as_main)$")
_WARNING = re.compile(r"Warning: |\bWARNING\b|\bINFO\b|: [WI] |^\[?[WI]\d{3,4} |^[Ww]arning:")
_GOES_ON = re.compile(r"\b(continuing|falling back|retrying|ignoring|skipping|skipped)\b", re.IGNORECASE)
# These are caught and printed all the time, and their messages take one line.
_FAILED_IMPORT = re.compile(r"(ModuleNotFoundError|ImportError|OSError):")


class _Error(NamedTuple):
    """A line that states an error."""

    at: int
    was_caught: bool = False
    ends_a_traceback: bool = False


def tail_lines(log: str, count: int = 15) -> list[str]:
    """The last lines that are not blank."""
    lines = list(filter(str.strip, _own_words(log).splitlines()))
    return [shortened(line.rstrip(), _LONGEST_LINE) for line in lines[-count:]]


def excerpt(log: str, count: int) -> list[str]:
    """As `tail_lines`, under a line that says so if there were more."""
    lines = tail_lines(_with_short_paths(log), count + 1)
    if len(lines) > count:
        lines[0] = CUT
    return lines


def traceback_excerpt(traceback: str, count: int) -> list[str]:
    """The end of a pytest traceback, under a line that says so if there was more."""
    text = _with_short_paths(printable(traceback))
    lines = [shortened(line.rstrip(), _LONGEST_LINE) for line in text.splitlines() if line.strip()]
    if len(lines) > count:
        return [CUT, *lines[-count:]]
    return lines


def _with_short_paths(text: str) -> str:
    """A frame's path from its package or its project on. The rest is some temporary folder."""
    return _ABOVE_THE_CODE.sub("", text)


def last_error(log: str, exit_code: int | None = None) -> str | None:
    """The first line of the error that ended this output. None if there is none, or the program went on from it."""
    lines = _plain_lines(log)
    if exit_code in _KILLED_BY_A_SIGNAL or _SIGNAL_ENDED_A_RANK.search(log):
        # Only C++ says why before it aborts. Whatever else came before a signal may have nothing to do with it.
        reasons = [line.strip() for line in lines if _ABORT.match(line)]
        return shortened(" ".join(reasons[-2:]), _LONGEST_LINE) or None
    error = _last_stated(lines)
    if error is None or _went_on(error, lines):
        return None
    return shortened(_first_line(lines[error.at :]), _LONGEST_LINE)


def last_words(log: str) -> str | None:
    """The last line of output that states no error: all that a shell, or `sys.exit("...")`, says of a failure."""
    lines = [line for line in _plain_lines(log) if line.strip()]
    if not lines or _last_stated(lines):
        return None
    if _WARNING.search(lines[-1]) or _GOES_ON.search(lines[-1]):
        return None
    return shortened(lines[-1].strip(), _LONGEST_LINE)


def _plain_lines(log: str) -> list[str]:
    text = _RANK_TAG.sub("", _own_words(log))
    if "+ Exception Group Traceback" in text:
        text = _GROUP_MARGIN.sub("", text)
    return text.splitlines()


def _last_stated(lines: Sequence[str]) -> _Error | None:
    """Finds the last line that ends a traceback or looks like an error, passing over those that Python survived."""
    last = None
    traceback_at = None
    for at, line in enumerate(lines):
        if line.endswith(_TRACEBACK):
            traceback_at = at
        elif not line or line[0].isspace():
            continue
        elif traceback_at is not None:
            if not (traceback_at and _SURVIVED.match(lines[traceback_at - 1])):
                was_caught = not _OUTERMOST_FRAME.search(lines[traceback_at + 1])
                last = _Error(at, was_caught, ends_a_traceback=True)
            traceback_at = None
        elif _ERROR_LINE.match(line) and _takes_over(line, last):
            last = _Error(at)
    return last


def _takes_over(line: str, earlier: _Error | None) -> bool:
    """Whether a line that looks like an error outranks the one before. A fatal traceback yields only to a verdict."""
    if _GOES_ON.search(line) and not line.startswith("FAILED: "):
        return False
    if earlier and earlier.ends_a_traceback and not earlier.was_caught:
        return line.startswith("FAILED")
    return True


def _went_on(error: _Error, lines: Sequence[str]) -> bool:
    """Whether what follows an error is the program's further output, and not the rest of its message."""
    following = lines[error.at + 1 :]
    for at, line in enumerate(following):
        if _SURVIVED.match(line):
            following = following[:at]
            break
    said = [line for line in following if line[:1].strip() and not _WARNING.search(line)]
    if not said:
        return False
    if error.was_caught or len(said) > _LONGEST_MESSAGE or any(map(_GOES_ON.search, said)):
        return True
    return bool(_FAILED_IMPORT.match(lines[error.at]) and following[0].strip())


def _first_line(lines: Sequence[str]) -> str:
    """An error's line, with the next one if all that it does is to introduce that."""
    said = [line.strip() for line in lines[:3] if line.strip()]
    if said[0].endswith(":"):
        return " ".join(said[:2])
    return said[0]


def _own_words(log: str) -> str:
    """The log without the launcher's account of it, if the ranks have one of their own."""
    log = printable(log)
    if not any(sign in log for sign in _LAUNCHER_SIGNS):
        return log
    epilogue = _LAUNCHER_EPILOGUE.search(log)
    if not epilogue:
        return log
    before = log[: epilogue.start()]
    if _last_stated(_RANK_TAG.sub("", before).splitlines()):
        return before
    # A rank that a signal ended has said nothing, and then the launcher's account is all that there is.
    return log
