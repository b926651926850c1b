"""The part of a log that says what went wrong."""

from __future__ import annotations

import re

from matrix.report.text import printable

# A launcher ends the log with its own account of a failed rank, which pushes the rank's last words out of view.
_LAUNCHER_EPILOGUE = re.compile(
    r"^(.*(Sending process \d+ closing signal|failed \(exitcode: -?\d+\) local_rank)"
    r"|-{70,}\n(Primary job +terminated normally|(mpirun|prterun) (detected|noticed) that))",
    re.MULTILINE,
)
_ERROR_LINE = re.compile(r"^(?:\[rank\d+\]: ?)?((?:[\w.]*(?:Error|Exception|Failed)|FAILED|ERROR)\b.*)$", re.MULTILINE)
_LONGEST_LINE = 300


def tail_lines(log: str, count: int = 15) -> list[str]:
    lines = [line.rstrip()[:_LONGEST_LINE] for line in _own_words(log).splitlines() if line.strip()]
    return lines[-count:]


def last_error(log: str) -> str | None:
    errors: list[str] = _ERROR_LINE.findall(_own_words(log))
    return errors[-1].strip()[:_LONGEST_LINE] if errors else None


def _own_words(log: str) -> str:
    log = printable(log)
    epilogue = _LAUNCHER_EPILOGUE.search(log)
    # A rank that a signal ended has said nothing, and then the launcher's account is all that there is.
    if epilogue and _ERROR_LINE.search(log, 0, epilogue.start()):
        return log[: epilogue.start()]
    return log
