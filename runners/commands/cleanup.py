"""The `cleanup` session."""

from __future__ import annotations

from runners.choose import choose, make_runner
from runners.context import Context
from runners.invocation import Invocation


def main(invocation: Invocation) -> str | None:
    settings = invocation.settings
    # Under auto, finding no credentials must not read as finding nothing left in AWS.
    on = choose(settings).runner if settings.on != "auto" or settings.host else "ec2"
    runner = make_runner(on, Context.of(invocation))
    return " ".join(runner.clean_up()) or None
