"""The `plan` command."""

from __future__ import annotations

from dlmatrix.runners.cli.invocation import Invocation
from dlmatrix.runners.cli.output import chosen_format, fitted_to_terminal, write_output
from dlmatrix.runners.cli.planned_run import PlannedRun
from dlmatrix.runners.cli.select_runner import make_runner, planned_runner


def main(invocation: Invocation) -> None:
    settings = invocation.settings
    style = chosen_format(settings, "plan")
    context = invocation.new_context()
    runner = make_runner(planned_runner(settings), context)
    planned = PlannedRun(runner.plan(invocation.selected(default="*")), runner, context)
    text = context.redactor.redact(planned.text(style))
    write_output(settings, text if style == "json" or settings.output else fitted_to_terminal(text))
