"""Keeping two dlmatrix commands, or two sessions under `nox -j`, off each other's accelerators."""

from __future__ import annotations

import fcntl
import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from dlmatrix.runners.hosts.inventory import Machine

# Not in TMPDIR, which differs between users and between CI jobs that have the same GPUs.
_FOLDER = Path("/tmp/dlmatrix-devices")


class DeviceLocks:
    """A lock on this machine for each device of some hosts. The system frees them if we are killed."""

    def __init__(self, machines: Sequence[Machine]) -> None:
        self._machines = [machine for machine in machines if not machine.dedicated]
        self._held: dict[int, list[int]] = {}  # open files, by the device's position

    def acquire(self, position: int) -> bool:
        """Takes the device at this position on every machine, unless another process has one of them."""
        files = self._held[position] = []
        try:
            for machine in self._machines:
                files.append(_open_lock(f"{machine.host.name} {machine.devices[position]}"))
                fcntl.flock(files[-1], fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.release(position)
            return False
        return True

    def release(self, position: int) -> None:
        for file in self._held.pop(position):
            os.close(file)

    def close(self) -> None:
        for position in list(self._held):
            self.release(position)


def _open_lock(device: str) -> int:
    """Opens a device's lock file, which any user may have made and any user can lock."""
    with suppress(FileExistsError):
        _FOLDER.mkdir()
        _FOLDER.chmod(0o1777)
    path = _FOLDER / hashlib.sha256(device.encode()).hexdigest()[:16]
    with suppress(FileExistsError):
        path.touch(exist_ok=False)
        path.chmod(0o644)
    return os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
