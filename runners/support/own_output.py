"""Keeping secrets out of what a program that we start writes straight to our own streams."""

from __future__ import annotations

import os
import select
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from dlmatrix.runners.support.redaction import RedactedStream, Redactor

_STDOUT, _STDERR = 1, 2
_POLL_SECONDS = 0.1


@contextmanager
def redacted_output(redactor: Redactor) -> Iterator[None]:
    """Redacts each of our output streams that is a pipe or a file. A terminal has to stay one."""
    with ExitStack() as stack:
        for descriptor in (_STDOUT, _STDERR):
            if not os.isatty(descriptor):
                stack.enter_context(_redacted(descriptor, redactor))
        yield


@contextmanager
def _redacted(descriptor: int, redactor: Redactor) -> Iterator[None]:
    original, (reading, writing) = os.dup(descriptor), os.pipe()
    # It may be data, such as an archive, so only the secrets that are known are hidden.
    stream = RedactedStream(redactor, any_url=False)
    has_ended = threading.Event()
    copier = threading.Thread(target=_copy, args=(reading, os.dup(original), stream, has_ended))
    copier.start()
    os.dup2(writing, descriptor)
    os.close(writing)
    try:
        yield
    finally:
        os.dup2(original, descriptor)
        os.close(original)
        has_ended.set()
        copier.join()


def _copy(source: int, target: int, stream: RedactedStream, has_ended: threading.Event) -> None:
    """Copies until the pipe closes, or is idle after the end: a process that was left behind may hold it open."""
    with suppress(OSError), os.fdopen(source, "rb", buffering=0) as reader, os.fdopen(target, "wb") as writer:
        while True:
            is_last_look = has_ended.is_set()
            if select.select([reader], [], [], _POLL_SECONDS)[0]:
                if not (data := reader.read(2**16)):
                    break
                writer.write(stream.take(data))
                writer.flush()
            elif is_last_look:
                break
        writer.write(stream.rest())
