"""The `doctor` command."""

from __future__ import annotations

from dlmatrix.matrix.errors import UsageError
from dlmatrix.runners.cli.invocation import Invocation
from dlmatrix.runners.cli.select_runner import make_runner, select_runner
from dlmatrix.runners.support.errors import NoVerdict


def main(invocation: Invocation) -> str | None:
    """Looks at all that a run would need, and says how many problems it found."""
    choice = select_runner(invocation.settings)
    context = invocation.new_context()
    runner, say = make_runner(choice.runner, context), context.progress.say
    say(f"Checking the set-up for {choice}. Nothing is launched.")
    plan = runner.plan(invocation.selected(default="*"))
    problems = 0
    for check in runner.doctor_checks(plan, every_cell=bool(invocation.patterns)):
        try:
            say(f"ok       {check.subject}: {check.run()}")
        except (NoVerdict, UsageError) as problem:
            problems += check.required
            say(f"{'PROBLEM' if check.required else 'note':8} {check.subject}: {problem}")
            if check.vital:
                break
    return f"{problems} problem(s) to fix" if problems else None
