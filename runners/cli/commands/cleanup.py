"""The `cleanup` command."""

from __future__ import annotations

from dataclasses import replace

from dlmatrix.runners.cli.invocation import Invocation
from dlmatrix.runners.cli.select_runner import make_runner, named_runner
from dlmatrix.runners.config.runner_table import RUNNERS
from dlmatrix.runners.support.errors import NoVerdict


def main(invocation: Invocation) -> str | None:
    """Ends what earlier runs left behind, and says what it could not."""
    settings = invocation.settings
    # Finding no credentials must not read as finding nothing left where money is spent.
    names = [name for name, kind in RUNNERS.items() if kind.costs_money]
    if choice := named_runner(replace(settings, python=None)):
        names = [choice.runner]
    problems = []
    for name in names:
        try:
            problems += make_runner(name, invocation.new_context()).clean_up()
        except NoVerdict as problem:
            problems.append(str(problem))
    return " ".join(dict.fromkeys(problems)) or None
