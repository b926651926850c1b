"""Running one check on one stack after another, with the same files and on the same hosts."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.version import InvalidVersion, Version

from dlmatrix.matrix.analysis.search.outcome import NOTHING, THE_CELL, Outcome, Stack, faults_of
from dlmatrix.matrix.analysis.search.trials import Step
from dlmatrix.matrix.catalog import distributions_of
from dlmatrix.matrix.model.matrix import CellSpec
from dlmatrix.matrix.planning.plan import Job
from dlmatrix.matrix.results.result import CellResult, CheckResult, Status
from dlmatrix.matrix.results.serialize import UnreadableResult, loads
from dlmatrix.matrix.results.text import count, duration, one_line, shortened
from dlmatrix.runners.config.context import Context
from dlmatrix.runners.executor.attempt import Attempt, ran_on
from dlmatrix.runners.executor.fingerprint import Fingerprints
from dlmatrix.runners.executor.job_command import Placement
from dlmatrix.runners.executor.run import run_plan
from dlmatrix.runners.executor.runner import Runner
from dlmatrix.runners.packages.requirements import indexed_name_in, name_in
from dlmatrix.runners.packages.resolver_input import without
from dlmatrix.runners.packages.with_packages import WithPackage
from dlmatrix.runners.search.journal import Journal
from dlmatrix.runners.snapshot import Snapshot
from dlmatrix.runners.store.writer import RESULT_FILE
from dlmatrix.runners.support import logfile
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import NoVerdict
from dlmatrix.runners.support.progress import IndentedProgress

AS_IT_IS = Stack(THE_CELL)
_LONGEST_REASON = 160


class _Look(Attempt):
    """Runs nothing, for a run that is only to show what its runtime holds."""

    def run(self, placement: Placement, cancel: CancelToken) -> CheckResult:
        return CheckResult(self._job.check.name, Status.SKIPPED, "only looked at", ran_on=ran_on(placement.hosts))


class TrialExecutor:
    """Carries out the steps of a search. `spec` has the one check, and `job` is its plan."""

    def __init__(self, runner: Runner, context: Context, spec: CellSpec, job: Job, snapshot: Snapshot) -> None:
        self.runner = runner
        self.context = context
        self.spec = spec
        self.job = job
        self.snapshot = snapshot
        self.framework = distributions_of(job.image)
        self.runs = 0  # of the check, by this command
        self.recalled = 0  # outcomes that an interrupted command had left
        self._folders: list[Path] = []
        self._seen: dict[str, CellResult] = {}  # by base
        self._looks: dict[tuple[Stack, bool], CellResult] = {}
        settings = context.settings
        where = [runner.name, settings.host, settings.instance_type, settings.ami, settings.image, settings.python]
        labels = [with_package.label for with_package in snapshot.with_packages]
        what = [Fingerprints(snapshot).of(job, None), job.image, labels, settings.pytest_args, settings.package_index]
        self.journal = Journal([what, where, settings.good, settings.bad, settings.package])

    def seen(self, stack: Stack) -> CellResult:
        """Some run on this stack's base, to tell its Python by. Only if there has been none does it take one."""
        return self._seen.get(stack.base) or self.look(stack)

    def look(self, stack: Stack = AS_IT_IS, *, bare: bool = False) -> CellResult:
        """What a stack holds and where it runs, without running the check. If `bare`, with nothing on top."""
        key = stack, bare and bool(self.snapshot.with_packages)
        if key not in self._looks:
            self.context.progress.say(
                f"Looking at what {stack.image or self.spec.cell.name} holds. That skips the check."
            )
            result, _ = self._run(stack, () if bare else self.snapshot.with_packages, _Look)
            if not result.tested.confirmed:
                raise NoVerdict(f"{self.spec.cell.name} could not be set up: {self._check_in(result).reason}")
            self._looks[key] = result
        return self._looks[key]

    def run(self, step: Step) -> Outcome:
        """Runs the check on the step's stack, unless an interrupted command has done so."""
        say, number = self.context.progress.say, self.runs + self.recalled + 1
        if outcome := self.journal.recall(step.stack):
            self.recalled += 1
            say(f"[{number}] {step.label}: {_told(outcome)}, before the interrupt")
            return outcome
        left = f"about {count(step.left, 'more run')}" if step.left > 0 else "likely the last run"
        say(f"[{number}] {step.label} ({left})")
        started = time.monotonic()
        outcome = _outcome(
            step.stack, self.job.check.name, *self._run(step.stack, self.snapshot.with_packages, Attempt)
        )
        self.runs += 1
        self.journal.record(step.stack, outcome)
        say(f"[{number}] {step.label}: {_told(outcome)}, after {duration(time.monotonic() - started)}")
        return outcome

    def results(self) -> list[CellResult]:
        """Those of all its runs, as they stand now. A host's cost and its teardown are added to one much later."""
        found = []
        for folder in self._folders:
            with suppress(OSError, UnreadableResult):
                found.append(loads((folder / RESULT_FILE).read_bytes()))
        return found

    def spec_for(self, stack: Stack) -> CellSpec:
        """The cell that the stack is a build of."""
        pins = dict(stack.pins)
        [check] = self.spec.checks
        companions = [companion for companion in check.companions if indexed_name_in(companion) not in pins]
        spec = replace(self.spec, checks=(replace(check, companions=companions),))
        if stack.base != NOTHING:
            return spec
        image = self.job.image
        version = next((pins[name] for name in self.framework if name in pins), image.version)
        python = f"=={stack.python}.*"
        ships = () if image.uri else image.ships
        image = replace(image, uri=None, ships=ships, wheels=stack.requirements, python=python, version=version)
        return replace(spec, cell=image.cell(spec.cell.backend), image=image, flavours=())

    def _run(
        self, stack: Stack, with_packages: Sequence[WithPackage], attempt: type[Attempt]
    ) -> tuple[CellResult, Path]:
        settings = replace(self.context.settings, results=self.journal.folder)
        if stack.base == NOTHING:
            settings = replace(settings, image=None, python=None)
        elif stack.image:
            settings = replace(settings, image=stack.image, python=None)
        progress = IndentedProgress(self.context.progress, self.context.redactor)
        context = replace(self.context, settings=settings, progress=progress)
        runner = self.runner.with_context(context)
        plan = runner.plan([self.spec_for(stack)])
        files = {job.name: self.snapshot.of(self.job) for job in plan.jobs}
        snapshot = replace(self.snapshot, by_job=files, with_packages=self._with_pins(stack, with_packages))
        if stack.pins:  # which are the floors or the lock file's versions already, as far as those are to hold
            snapshot = replace(snapshot, resolutions={})
        outcome = run_plan(plan, runner, context, snapshot, attempt)
        [(result, folder)] = outcome.results
        self._folders.append(folder)
        context.cancel.check()
        if outcome.write_error:
            raise NoVerdict(outcome.write_error)
        if result.status is Status.ERROR and not result.hosts:
            # No other stack would fare any better.
            raise NoVerdict(str(result.reason))
        if result.tested.confirmed:
            self._seen[stack.base] = result
        return result, folder

    def _with_pins(self, stack: Stack, with_packages: Sequence[WithPackage]) -> list[WithPackage]:
        """What to install on the stack's base. Its pins take the place of whatever else is asked of those packages."""
        pins = dict(stack.pins)
        kept = without(with_packages, pins)
        if stack.base == NOTHING:
            # They are required too, or a project's own tests would not see them all.
            listed, overrides = stack.requirements if kept else [], stack.requirements
        else:
            # The release that is being tried holds, whatever the other packages require.
            searched = name_in(self.context.settings.package) if self.context.settings.package else None
            listed, overrides = stack.requirements, [f"{searched}=={pins[searched]}"] if searched in pins else []
        if listed or (kept and overrides):
            kept.append(WithPackage("the pins", "the pins", listed, overrides=overrides))
        return kept

    def _check_in(self, result: CellResult) -> CheckResult:
        return next(check for check in result.checks if check.name == self.job.check.name)


def _outcome(stack: Stack, name: str, result: CellResult, folder: Path) -> Outcome:
    check = next(check for check in result.checks if check.name == name)
    log = folder / check.log if check.log else None
    outcome = Outcome(check.status, check.reason or "", packages=dict(result.packages), log=str(log) if log else None)
    if check.attempts and check.status.is_verdict:
        for package, version in sorted(stack.pins):
            if not _is_release(result.packages.get(package, ""), version):
                held = result.packages.get(package, "none")
                return replace(outcome, status=Status.SKIPPED, reason=f"it held {package} {held}, and not {version}")
    faults = tuple(faults_of(check, logfile.tail(log) if log else ""))
    passed = frozenset(case.name for case in check.cases if case.status is Status.PASSED)
    return replace(outcome, faults=faults, passed_cases=passed, reason=faults[0].error if faults else outcome.reason)


def _is_release(found: str, pinned: str) -> bool:
    with suppress(InvalidVersion):
        return Version(pinned) in (Version(found), Version(Version(found).public))
    return found == pinned


def _told(outcome: Outcome) -> str:
    if outcome.status.works:
        return outcome.status.value
    return f"{outcome.status.value} ({shortened(one_line(outcome.reason), _LONGEST_REASON)})"
