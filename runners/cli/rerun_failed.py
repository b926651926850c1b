"""`run -- --failed`: which checks to repeat, from the results so far."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import replace

from dlmatrix.matrix.analysis.request import Request
from dlmatrix.matrix.analysis.rerun import as_part_of, narrowed, still_red
from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.axis import ACCELERATOR, value_on
from dlmatrix.matrix.model.matrix import CellSpec
from dlmatrix.matrix.model.processor import processor_of
from dlmatrix.matrix.planning.plan import Plan, make_plan
from dlmatrix.matrix.results.merged import MergedCheck, ResultFile
from dlmatrix.matrix.results.ordering import in_order
from dlmatrix.matrix.results.text import one_line, some, what_was_tested
from dlmatrix.runners.cli.invocation import Invocation
from dlmatrix.runners.cli.request import request_of
from dlmatrix.runners.executor.runner import Runner
from dlmatrix.runners.store.reader import ResultFolder
from dlmatrix.runners.store.writer import now


def plan_repeat(invocation: Invocation, runner: Runner, among: Sequence[CellSpec]) -> Plan:
    """A plan for what is still red among these cells. Its results read as partial."""
    specs = _specs_to_repeat(invocation, among)
    whole = [replace(invocation.specs[spec.cell.name], model=spec.model) for spec in specs]
    return as_part_of(runner.plan(specs), make_plan(whole, runner.plan_options, ()).cells)


def left_standing(invocation: Invocation, plan: Plan) -> str | None:
    """What is still red of the plan's checks. A pass on something other than what failed has settled nothing."""
    repeated = {job.label for cell in plan.cells for job in cell.jobs}
    files = ResultFolder.read(invocation.settings.results, invocation.folder).files
    return " ".join(_advice(check) for check in _still_red(invocation, files) if check.label in repeated) or None


def _still_red(invocation: Invocation, files: Sequence[ResultFile]) -> list[MergedCheck]:
    # A failure of another image is repeated on this one, so only the runner and what goes on top are told.
    asked = request_of(invocation, now())
    return still_red(Request(runner=asked.runner, added=asked.added).mark(in_order(files, now())))


def _specs_to_repeat(invocation: Invocation, specs: Sequence[CellSpec]) -> list[CellSpec]:
    """The cells with only their checks that failed or had no verdict. None at all means that all is well."""
    results = ResultFolder.read(invocation.settings.results, invocation.folder)
    for path, why in results.unreadable:
        print(one_line(f"Passing over {path}: {why}"), file=sys.stderr)
    red = _still_red(invocation, results.files)
    chosen = narrowed(specs, {check.label for check in red})
    cells = {spec.cell for spec in specs}
    everywhere = len(specs) == len(invocation.specs)
    asked_about = [check.label for check in red if everywhere or check.cell in cells]
    if asked_about and not chosen:
        raise UsageError(f"What failed is not in this noxfile: {some(asked_about, 5)}. Check --results.")
    by_model: dict[str | None, set[str]] = {}
    for check in red:
        for model in _models_for(check, invocation.settings.accelerator):
            by_model.setdefault(model, set()).add(check.label)
    return [replace(spec, model=model) for model, labels in by_model.items() for spec in narrowed(chosen, labels)]


def _models_for(red: MergedCheck, asked: Sequence[str]) -> Sequence[str | None]:
    """Where to repeat a check: on the model that it failed on. None leaves the choice to its cell."""
    if value_on(ACCELERATOR, red.cell.axes):
        return [None]
    if red.accelerator:
        return [red.accelerator]
    return [model for model in asked if processor_of(model) == red.cell.processor] or [None]


def _advice(red: MergedCheck) -> str:
    tested = what_was_tested(red.file.result) if red.file else "nothing"
    for where in filter(None, reversed(red.place)):
        tested += f" on {where}"
    return one_line(f"{red.label} is still {red.status.value} where it tested {tested}. Repeat that: {red.check.rerun}")
