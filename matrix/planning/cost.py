"""How long a host should live and how long it may, and so what it should and may cost."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from dlmatrix.matrix.model.check import Check
from dlmatrix.matrix.model.processor import PROCESSORS
from dlmatrix.matrix.planning.plan import Job

PULL_SECONDS = 1800
_START_SECONDS = 60
INSTALL_SECONDS = 600
_LEAST_BILLED_SECONDS = 60

# Guesses, for the expected cost alone.
_USUAL_BOOT_SECONDS = 60
_USUAL_SHARE_OF_TIMEOUT = 0.1


def setup_seconds(check: Check) -> int:
    """The time that a job gets to start, before its own timeout begins to count."""
    return INSTALL_SECONDS if check.companions else _START_SECONDS


def most_seconds(check: Check) -> int:
    """The longest that one run of a check can take."""
    seconds = setup_seconds(check) + check.timeout
    if check.server:
        steps = 2 if check.server.prepare else 1
        seconds += steps * (setup_seconds(check) + check.server.timeout)
    return seconds


@dataclass(frozen=True)
class Lifetime:
    """How long a rented host is likely to live, and how long at most."""

    expected_seconds: float
    timer_seconds: int  # the host ends itself after this

    @classmethod
    def of(cls, jobs: Sequence[Job], boot_seconds: int, keep_seconds: int = 0) -> Lifetime:
        # Counted as if no two jobs overlapped, which holds however they come to be scheduled.
        longest = sum(job.most_runs * most_seconds(job.check) for job in jobs)
        usual = sum(job.check.timeout * _USUAL_SHARE_OF_TIMEOUT for job in jobs)
        usual += sum(job.check.server.timeout * _USUAL_SHARE_OF_TIMEOUT for job in jobs if job.check.server)
        pull = PROCESSORS[jobs[0].cell.processor].usual_pull_seconds
        # One allowance for installing is for --with.
        return cls(
            _USUAL_BOOT_SECONDS + pull + usual, boot_seconds + PULL_SECONDS + INSTALL_SECONDS + longest + keep_seconds
        )


def usd(usd_per_hour: float, seconds: float) -> float:
    """What a host costs for that long. A minute is the least that is billed."""
    return usd_per_hour * max(seconds, _LEAST_BILLED_SECONDS) / 3600


def cents_up(amount: float) -> str:
    """An amount to quote as a limit, never below the amount itself."""
    return f"{math.ceil(amount * 100) / 100:.2f}"
