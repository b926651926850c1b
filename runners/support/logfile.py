"""A file written as its bytes arrive: without secrets, in flat memory, and no larger than a cap."""

from __future__ import annotations

import mmap
import sys
from pathlib import Path

from dlmatrix.runners.support.redaction import RedactedStream, Redactor

_TAIL_BYTES = 4 * 2**20


class LogFile:
    """Past the cap, it keeps its head and its tail."""

    def __init__(self, path: Path, redactor: Redactor, cap: int = sys.maxsize, any_url: bool = True) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path = path
        self._file = path.open("wb")
        self._stream = RedactedStream(redactor, any_url)
        self._tail_size = min(_TAIL_BYTES, cap // 2)
        self._room = cap - self._tail_size
        self._tail = bytearray()
        self._dropped = 0

    def __enter__(self) -> LogFile:
        return self

    def __exit__(self, *_: object) -> None:
        with self._file:
            self._keep(self._stream.rest())
            if self._dropped:
                self._file.write(b"\n[dlmatrix left out %d bytes here; see --max-log]\n" % self._dropped)
            self._file.write(self._tail)

    def write(self, data: bytes) -> None:
        self._keep(self._stream.take(data))

    def _keep(self, data: bytes) -> None:
        head = data[: self._room]
        self._file.write(head)
        self._file.flush()
        self._room -= len(head)
        self._tail += data[len(head) :]
        if (excess := len(self._tail) - self._tail_size) > 0:
            del self._tail[:excess]
            self._dropped += excess


def contains(path: Path, text: str) -> bool:
    if not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as log:
        return log.find(text.encode()) >= 0


def tail(path: Path, size: int = 16384) -> str:
    """The end of a log, or nothing if the file has gone."""
    try:
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - size))
            return file.read(size).decode(errors="replace")
    except OSError:
        return ""
