"""The `run` command, and so every cell's: a cell session is `run` with one cell."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.axis import ACCELERATOR, value_on
from dlmatrix.matrix.planning.cost import cents_up
from dlmatrix.matrix.report import terminal
from dlmatrix.matrix.report.cell_summary import cell_report
from dlmatrix.matrix.report.model import Report
from dlmatrix.matrix.report.plan import PlanReport
from dlmatrix.matrix.results.merged import ResultFile
from dlmatrix.matrix.results.result import BY_AXES, CheckResult, Status
from dlmatrix.matrix.results.result_set import ResultSet
from dlmatrix.runners.cli import rerun_failed
from dlmatrix.runners.cli.ending import run_to_its_end, teardown_failure
from dlmatrix.runners.cli.invocation import Invocation
from dlmatrix.runners.cli.output import fitted_to_terminal
from dlmatrix.runners.cli.planned_run import PlannedRun, plan_session
from dlmatrix.runners.cli.select_runner import select_runner
from dlmatrix.runners.config.runner_table import RUNNERS
from dlmatrix.runners.executor.run import RunOutcome, run_plan
from dlmatrix.runners.snapshot import Snapshot
from dlmatrix.runners.store.reader import ResultFolder
from dlmatrix.runners.support import logfile
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import Skipped
from dlmatrix.runners.support.files import FileStore, write_atomically


def main(invocation: Invocation, session: str = "run", approved: PlannedRun | None = None) -> str | None:
    settings = invocation.settings
    run = approved or plan_session(invocation, session)
    plan, runner, context = run
    if not plan.cells and not settings.failed:
        raise UsageError("These cells are for other models than --accelerator names. Drop it, or name other cells.")
    if not plan.cells:
        context.progress.say(f"Nothing to repeat: no check failed, or had no verdict, in {settings.results}.")
        return None
    run.stop_if_dry()
    context.progress.say(f"Running on {select_runner(settings)}.")
    wanted = {cell.model or value_on(ACCELERATOR, cell.cell.axes) for cell in plan.cells}
    if unused := [model for model in settings.accelerator if model not in wanted]:
        context.progress.say(f"Nothing here runs on {', '.join(unused)}, which --accelerator names.")
    # A cell's own session is held to --max-cost host by host, so that a refusal is in its result.
    is_one_cell = session in invocation.specs and len(plan.cells) == 1 and not settings.failed
    if RUNNERS[runner.name].costs_money and not is_one_cell:
        _require_affordable(runner.report(plan), settings.max_cost)
    outcome = _run_until_interrupted(invocation, run)
    checks = [check for result, _ in outcome.results for check in result.checks]
    if not outcome.write_error and not any(result.leftovers for result, _ in outcome.results):
        _skip_if_none_can_exist(checks)
    problem = _what_went_wrong(outcome)
    if settings.failed and not problem:
        return rerun_failed.left_standing(invocation, plan)
    return problem


def _skip_if_none_can_exist(checks: Sequence[CheckResult]) -> None:
    """Skips the session, as a matrix that has such holes must not turn a CI job red."""
    reasons = [check.reason for check in checks if check.skipped_by == BY_AXES]
    if reasons and all(check.status is Status.SKIPPED for check in checks):
        raise Skipped(f"it {reasons[0]}")


def _require_affordable(report: PlanReport, cap: float) -> None:
    if (worst := report.worst_usd) > cap:
        refusal = (
            f"At worst these {len(report.plan.cells)} cells cost ${worst:.2f}, and --max-cost is {cap:g}. "
            f"Nothing was launched. Name fewer, or give --max-cost {cents_up(worst)}."
        )
        raise UsageError(" ".join([refusal, *report.caveats]))


def _run_until_interrupted(invocation: Invocation, run: PlannedRun) -> RunOutcome:
    """Runs the plan and prints its results. After a signal it ends the process, so that nothing more is launched."""
    plan, runner, context = run

    def work() -> RunOutcome:
        with FileStore() as store:
            return run_plan(plan, runner, context, Snapshot.take(plan.jobs, invocation.root, context.settings, store))

    share_stop = partial(_share_stop, invocation, context.cancel)
    share_stop()
    outcome, signal_code = run_to_its_end(work, runner, context, invocation.parent, share_stop)
    for text in _reports(outcome, invocation):
        context.progress.say(f"\n{text}\n")
    if signal_code:
        sys.exit(signal_code)
    return outcome


def _reports(outcome: RunOutcome, invocation: Invocation) -> Iterator[str]:
    """One cell ends on its checks, and several end on their grid. With --verbose, each cell's checks come first."""
    verbose, is_one_cell = invocation.settings.verbose, len(outcome.results) == 1
    if is_one_cell or verbose:
        for result, folder in outcome.results:
            yield fitted_to_terminal(cell_report(result, partial(_read_log, folder, invocation.folder), verbose))
    if not is_one_cell:
        files = [ResultFile(result, _shown(folder, invocation.folder)) for result, folder in outcome.results]
        yield terminal.end_of_run(Report(ResultSet.of(files), ResultFolder(files, [], invocation.folder).log_tail))


def _share_stop(invocation: Invocation, cancel: CancelToken) -> None:
    """Makes --fail-fast hold for every session of the command, in this process or under -j in others."""
    if not invocation.settings.fail_fast:
        return
    marker = invocation.settings.results / invocation.command.run_id / f".stopped-{invocation.command.id}"
    with suppress(OSError):
        if marker.exists():
            cancel.set(marker.read_text(encoding="utf-8"))
        elif cancel.is_set:
            write_atomically(marker, cancel.reason)


def _read_log(folder: Path, shown_from: Path, check: CheckResult) -> tuple[str, str]:
    path = folder / (check.log or "")
    return _shown(path, shown_from), logfile.tail(path)


def _shown(path: Path, shown_from: Path) -> str:
    return str(path.relative_to(shown_from) if path.is_relative_to(shown_from) else path)


def _what_went_wrong(outcome: RunOutcome) -> str | None:
    results = [result for result, _ in outcome.results]
    statuses = Counter(check.status for result in results for check in result.checks)
    counts = [f"{statuses[status]} {status.value}" for status in Status if status.is_red and statuses[status]]
    problems = [", ".join(counts)]
    if set(statuses) <= {Status.SKIPPED}:
        problems.append("no check ran")
    return "; ".join(filter(None, [*problems, teardown_failure(results), outcome.write_error])) or None
