"""A job's name, which tells whose it is."""

from __future__ import annotations

import hashlib
import os
import re
from typing import NamedTuple

_NAME = re.compile(r"dlmatrix-([0-9a-f]{8})-([0-9a-f]{10})-\d+")


class Origin(NamedTuple):
    """Where a job came from."""

    run: str  # as `run_key` gives it
    lease: str


def new_lease_id() -> str:
    return os.urandom(5).hex()


def run_key(run_id: str) -> str:
    """What stands for a run in names and labels, which allow fewer characters than a run id."""
    return hashlib.sha256(run_id.encode()).hexdigest()[:8]


def job_name(run_id: str, lease_id: str, number: int) -> str:
    return f"dlmatrix-{run_key(run_id)}-{lease_id}-{number}"


def origin_of(name: str) -> Origin | None:
    """None for a job that is not dlmatrix's."""
    match = _NAME.fullmatch(name)
    return Origin(*match.groups()) if match else None
