"""From how a job's process ended, and what it recorded, to its status."""

from __future__ import annotations

import signal
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from dlmatrix.matrix.analysis.log_excerpt import last_error
from dlmatrix.matrix.model.check import KnownIssue
from dlmatrix.matrix.planning.cost import setup_seconds
from dlmatrix.matrix.planning.plan import Job
from dlmatrix.matrix.results.result import Case, Deprecation, Failure, Status
from dlmatrix.matrix.results.text import count, some
from dlmatrix.runners.hosts.base import DISK_FULL, disk_is_full, explain
from dlmatrix.runners.hosts.detached import Exit
from dlmatrix.runners.runtimes.base import Runtime
from dlmatrix.runners.support import logfile
from dlmatrix.runners.verdict.check_output import CheckOutput
from dlmatrix.runners.verdict.final_errors import errors_anywhere, final_errors, signal_of, without_compared_text
from dlmatrix.runners.verdict.pytest_records import Suite

_MORE_MEMORY = "Raise the check's memory_gib, or use a larger machine."
_OWN_VERDICT = "FAILED: "  # a check that has said why it fails has no more to tell by its exit code
_OUR_THREADS = (
    "Its log speaks of NUM_THREADS, and dlmatrix sets OMP_NUM_THREADS unless an image does. "
    'To run without that, give the check env={"OMP_NUM_THREADS": None}.'
)


class Verdict(NamedTuple):
    """A status, and all that explains it."""

    status: Status
    reason: str | None = None
    failure: Failure | None = None
    cases: tuple[Case, ...] = ()
    warnings: tuple[str, ...] = ()
    is_partial: bool = False  # not all of the check's cases were asked for
    deprecations: tuple[Deprecation, ...] | None = None


def judge(job: Job, ending: Exit, log: Path, output: CheckOutput, runtime: Runtime) -> Verdict:
    """The verdict on one attempt. `ending` and `log` are those of the host that speaks for the job."""
    if error := without_a_verdict(job, ending, log, runtime):
        return error
    if job.check.pytest:
        return judge_suite(job, ending, log, output)
    if ending.succeeded:
        return against_known_issues(job, Verdict(Status.PASSED), [])
    verdict = failed_process(ending, log, job.check.timeout)
    if job.check.uses_script_mode:
        return against_script_mode_logs(job, verdict, [log])
    if not job.known_issues:
        return verdict
    return noting_near_misses(job, against_known_issues(job, verdict, final_errors(ending.code, log, output)), log)


def without_a_verdict(job: Job, ending: Exit, log: Path, runtime: Runtime) -> Verdict | None:
    """An `error`, if how the process ended says nothing of the thing under test."""
    if ending.disk_full:
        return Verdict(Status.ERROR, DISK_FULL)
    if ending.why in ("lost", "orphaned", "stopped"):
        return Verdict(Status.ERROR, "The job was ended on the host, by a reboot or a long disconnection. Rerun it.")
    if not ending.started:
        return Verdict(Status.ERROR, _why_it_never_began(job, ending, logfile.tail(log), runtime))
    return None


def judge_suite(job: Job, ending: Exit, log: Path, output: CheckOutput) -> Verdict:
    """The verdict on a pytest check, from what was collected and what each case did on each rank."""
    on_each_host = 1 if job.check.launcher == "none" else job.check.ranks_on(job.cell.backend)
    suite = Suite.read(output, ranks=job.check.hosts * on_each_host)
    errors = [failure.error for failure in suite.failures]
    if suite.failed_by_a_plugin or (suite.failures and suite.ranks_that_skipped_all):
        errors.append("")  # which no known issue matches
    crashed = not suite.explains(ending)
    if crashed:
        verdict = failed_process(ending, log, job.check.timeout)
        if suite.running:
            verdict = verdict._replace(reason=f"{verdict.reason} (in {some(suite.running, 3)})")
        errors += final_errors(ending.code, log, output)
    elif not output.is_whole and not (suite.failures or suite.is_complete):
        return Verdict(Status.ERROR, "The record of its cases could not be fetched. Rerun it.", cases=suite.cases)
    else:
        verdict = _by_cases(job, suite)
    # A known issue says nothing of cases that did not run, unless it is the very crash that ended the last one.
    if suite.is_complete or (crashed and not suite.never_started):
        verdict = against_known_issues(job, verdict, errors)
    verdict = noting_near_misses(job, verdict, log)
    verdict = verdict._replace(cases=suite.cases, deprecations=tuple(suite.deprecations.values()))
    if left_out := suite.left_out_by_addopts:
        warning = (
            f"PYTEST_ADDOPTS left out {some(left_out, 3)}, so this result is partial. "
            "If the rest is the whole check, move that selection to the check's args."
        )
        verdict = verdict._replace(warnings=(*verdict.warnings, warning), is_partial=True)
    if suite.failures and "OMP_NUM_THREADS" not in job.check.env and logfile.contains(log, "NUM_THREADS"):
        return verdict._replace(warnings=(*verdict.warnings, _OUR_THREADS))
    return verdict


def _by_cases(job: Job, suite: Suite) -> Verdict:
    if suite.failures:
        unknown = [failure for failure in suite.failures if not _issue_in(failure.error, job.known_issues)]
        example = (unknown or suite.failures)[0]
        failed = {failure.case for failure in suite.failures}
        reason = f"{len(failed):,} of {count(len(suite.cases), 'case')} failed: {example.case}: {example.summary}"
        if suite.unaccounted:
            reason += f". {count(len(suite.unaccounted), 'case')} did not run"
        return Verdict(Status.FAILED, reason, Failure("cases", error=example.summary))
    if suite.unaccounted:
        return _failed_suite(f"pytest ended with no outcome for {some(suite.unaccounted, 3)}")
    if not suite.is_complete:
        return _failed_suite("pytest was ended before it had finished")
    if code := next(filter(None, suite.exit_codes), None):
        return Verdict(Status.FAILED, f"pytest exited with code {code}, though no case failed", Failure("exit", code))
    if not any(case.status.works for case in suite.cases):
        return _failed_suite("no case passed, so this check showed nothing")
    if idle := suite.ranks_with_no_pass:
        return _failed_suite(f"no case passed on rank {idle[0]}, so this check showed nothing there")
    if flaky := [case.name for case in suite.cases if case.status is Status.FLAKY]:
        return Verdict(Status.FLAKY, f"{some(flaky, 3)} passed only on a rerun")
    return Verdict(Status.PASSED)


def _failed_suite(reason: str) -> Verdict:
    return Verdict(Status.FAILED, reason, Failure("cases"))


def timed_out(seconds: int) -> Verdict:
    return Verdict(Status.FAILED, f"timed out after {seconds} s", Failure("timeout"))


def against_known_issues(job: Job, verdict: Verdict, errors: Sequence[str]) -> Verdict:
    """The verdict in the light of the known issues. They excuse a failure only if each of its `errors` shows one.

    A hang, or a kill for want of memory, is never a known issue, whatever was printed before it.
    """
    if verdict.status is Status.PASSED and job.known_issues:
        return Verdict(Status.XPASSED, f"known issue gone: {_title(job.known_issues[0])}")
    if verdict.status is not Status.FAILED or not errors:
        return verdict
    if verdict.failure and verdict.failure.kind in ("timeout", "memory"):
        return verdict
    issues = [_issue_in(error, job.known_issues) for error in errors]
    if not all(issues):
        return verdict
    titles = dict.fromkeys(_title(issue) for issue in issues if issue)
    return Verdict(Status.XFAILED, f"known issue: {'; '.join(titles)}")


def against_script_mode_logs(job: Job, verdict: Verdict, logs: Sequence[Path]) -> Verdict:
    """As `against_known_issues`, where an image's toolkit ran the script and ended the log with errors of its own."""
    errors = "\n".join(errors_anywhere(logfile.tail(log, 2**20)) for log in logs)
    judged = against_known_issues(job, verdict, [errors])
    if judged.status is not Status.XFAILED:
        return judged
    doubt = (
        "The image's toolkit does not say which error ended the script, so any error in the log could count as known."
    )
    return judged._replace(warnings=(doubt,))


def _issue_in(error: str, issues: Sequence[KnownIssue]) -> KnownIssue | None:
    return next((issue for issue in issues if issue.signature in without_compared_text(error)), None)


def _title(issue: KnownIssue) -> str:
    return issue.reason or issue.signature


def noting_near_misses(job: Job, verdict: Verdict, log: Path) -> Verdict:
    """The verdict, with a warning for each known issue that the log holds and that did not excuse it."""
    if verdict.status is not Status.FAILED:
        return verdict
    warnings = [
        f'The log holds the known issue "{issue.signature}", but that does not account for all that went wrong.'
        for issue in job.known_issues
        if logfile.contains(log, issue.signature)
    ]
    return verdict._replace(warnings=tuple(warnings))


def failed_process(ending: Exit, log: Path, timeout: int) -> Verdict:
    """The verdict on a process that began, and did not end well."""
    if ending.why == "timeout":
        return timed_out(timeout)
    if ending.why == "oom":
        return Verdict(Status.FAILED, f"ran out of memory. {_MORE_MEMORY}", Failure("memory", ending.code))
    output, code = logfile.tail(log), ending.code
    error, fatal_signal = last_error(output, code), signal_of(code)
    if disk_is_full(error or output.strip().rpartition("\n")[2]):
        reason = "ran out of disk space, or of shared memory. On EC2, raise --volume-size."
        return Verdict(Status.FAILED, reason, Failure("disk", code, error))
    if fatal_signal is signal.SIGKILL:
        reason = f"was killed (exit code {code}), most often for want of memory. {_MORE_MEMORY}"
        return Verdict(Status.FAILED, reason, Failure("memory", code))
    if error and error.startswith(_OWN_VERDICT) and not fatal_signal:
        return Verdict(Status.FAILED, error.removeprefix(_OWN_VERDICT), Failure("exit", code, error))
    reason = f"exited with code {code}"
    if fatal_signal:
        reason += f" ({fatal_signal.name})"
    if error:
        reason += f": {error}"
    return Verdict(Status.FAILED, reason, Failure("signal" if fatal_signal else "exit", code, error))


def _why_it_never_began(job: Job, ending: Exit, output: str, runtime: Runtime) -> str:
    if ending.why == "timeout":
        return f"It did not start within {setup_seconds(job.check)} s: {explain(output)}"
    return runtime.why_not_started(output)
