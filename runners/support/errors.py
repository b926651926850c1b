"""The ways that running stops short of a verdict, told apart by what the executor does next."""


class NoVerdict(Exception):
    """The checks concerned end as `error`. The message names the cause and the remedy."""


class HostLost(NoVerdict):
    """Nothing more can run on this host."""


class OutOfMemory(HostLost):
    """A scheduler ended a whole job for passing its memory limit. If a check was running, that is its verdict."""


class Preempted(NoVerdict):
    """The cloud took a spot host back. The unfinished checks deserve another host."""


class Incompatible(Exception):
    """No check can run, and that is a verdict on what is under test: the checks end as `failed`."""

    def __init__(self, reason: str, kind: str = "install") -> None:
        super().__init__(reason)
        self.kind = kind  # as in a result's `failure`


class CannotExist(Exception):
    """A cell's axes do not fit together, so there is nothing to test: the checks end as `skipped`."""


class Skipped(Exception):
    """A command has run nothing, and that is no failure. The message says why."""


class Cancelled(Exception):
    """Something else has gone wrong, or a signal came. Clear up and leave the explaining to the cause."""
