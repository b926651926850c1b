"""The `doctor` command."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from functools import partial

from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.planning.plan import Plan
from dlmatrix.runners.cli.invocation import Invocation
from dlmatrix.runners.cli.select_runner import make_runner, select_runner
from dlmatrix.runners.executor.runner import DoctorCheck, NotChecked
from dlmatrix.runners.support.errors import NoVerdict


def main(invocation: Invocation) -> str | None:
    """Looks at all that a run would need, and says how many problems it found."""
    choice = select_runner(invocation.settings)
    context = invocation.new_context()
    runner, say = make_runner(choice.runner, context), context.progress.say
    say(f"Checking the set-up for {choice}. Nothing is launched.")
    plan = runner.plan(invocation.selected(default="*"))
    checks = itertools.chain(_secret_checks(plan), runner.doctor_checks(plan, every_cell=bool(invocation.patterns)))
    complaints: set[tuple[str, str]] = set()
    for check in checks:
        try:
            say(f"ok       {check.subject}: {check.run()}")
            continue
        except NotChecked as doubt:
            label, words = "note", f"not checked: {doubt}"
        except (NoVerdict, UsageError) as problem:
            label, words = "PROBLEM" if check.required else "note", str(problem)
        # One cause often stands in the way of many jobs.
        if not complaints & {(label, words), ("PROBLEM", words)}:
            say(f"{label:8} {check.subject}: {words}")
            complaints.add((label, words))
        if check.vital:
            break
    problems = sum(label == "PROBLEM" for label, _ in complaints)
    return f"{problems} problem(s) to fix" if problems else None


def _secret_checks(plan: Plan) -> Iterator[DoctorCheck]:
    needed_by = {name: job.check.name for job in plan.jobs for name in job.check.secrets}
    for name, check in needed_by.items():
        yield DoctorCheck(f"secret {name}", partial(_require_secret, name, check))


def _require_secret(name: str, check: str) -> str:
    if not os.environ.get(name):
        raise NoVerdict(f"The check {check} needs it. Set the variable {name} where dlmatrix runs.")
    return "it is set"
