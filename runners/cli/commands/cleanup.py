"""The `cleanup` command."""

from __future__ import annotations

from dataclasses import replace

from dlmatrix.runners.cli.invocation import Invocation
from dlmatrix.runners.cli.select_runner import make_runner, named_runner
from dlmatrix.runners.config.runner_table import RUNNERS


def main(invocation: Invocation) -> str | None:
    """Ends what earlier runs left behind, and says what it could not."""
    settings = invocation.settings
    # Finding no credentials must not read as finding nothing left where money is spent.
    names = [name for name, kind in RUNNERS.items() if kind.costs_money]
    if choice := named_runner(replace(settings, python=None)):
        names = [choice.runner]
    problems = [problem for name in names for problem in make_runner(name, invocation.new_context()).clean_up()]
    return " ".join(problems) or None
