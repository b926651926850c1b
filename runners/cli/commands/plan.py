"""The `plan` session."""

from __future__ import annotations

from dlmatrix.matrix.planning.cost import cents_up
from dlmatrix.runners.cli.invocation import Invocation
from dlmatrix.runners.cli.output import chosen_format, write_output
from dlmatrix.runners.cli.select_runner import make_runner, planned_runner


def main(invocation: Invocation) -> None:
    settings = invocation.settings
    style = chosen_format(settings, "plan", ["table", "json"])
    runner = make_runner(planned_runner(settings), invocation.new_context())
    report = runner.report(runner.plan(invocation.selected(default="*")))
    if style == "json":
        write_output(settings, report.json())
        return
    lines = [f"{runner.plan_heading()} Nothing is launched.", "", report.table()]
    if report.worst_usd > settings.max_cost:
        needed = cents_up(report.worst_usd)
        lines.append(f"\nThe worst case is over --max-cost {settings.max_cost:g}: `run` needs --max-cost {needed}.")
    write_output(settings, "\n".join(lines))
