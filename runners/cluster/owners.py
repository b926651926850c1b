"""Telling a lease whose process has died from one that is still at work, by a lock that dies with the process."""

from __future__ import annotations

import fcntl
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dlmatrix.runners.support.cache_dir import cache_folder

_KEPT_SECONDS = 90 * 24 * 3600


@contextmanager
def owning(lease_id: str) -> Iterator[None]:
    """Marks the lease as this process's. The mark outlasts the block, until `forget`."""
    with _mark(lease_id).open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def is_abandoned(lease_id: str) -> bool:
    """Whether the lease was made on this machine, by a process that is done with it or dead."""
    try:
        with _mark(lease_id).open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def forget(lease_id: str) -> None:
    _mark(lease_id).unlink(missing_ok=True)


def forget_old() -> None:
    """Removes the marks of killed runs, once none of their jobs can be left."""
    for mark in cache_folder("leases").iterdir():
        with suppress(FileNotFoundError):
            if time.time() - mark.stat().st_mtime > _KEPT_SECONDS:
                mark.unlink()


def _mark(lease_id: str) -> Path:
    # Login nodes share a home folder, and need not see each other's locks.
    return cache_folder("leases") / f"{lease_id}@{socket.gethostname()}"
