"""Running one check of a cell on one stack after another, with the same files and on the same hosts."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from dlmatrix.matrix.analysis.search.faults import faults_of
from dlmatrix.matrix.analysis.search.outcome import NOTHING, THE_CELL, Outcome, Stack
from dlmatrix.matrix.catalog import distributions_of
from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.matrix import CellSpec
from dlmatrix.matrix.planning.plan import Job, Plan
from dlmatrix.matrix.results.result import CellResult, CheckResult, Status
from dlmatrix.matrix.results.serialize import UnreadableResult, loads
from dlmatrix.runners.config.context import Context
from dlmatrix.runners.config.settings import Settings
from dlmatrix.runners.executor.attempt import Attempt, ran_on
from dlmatrix.runners.executor.fingerprint import Fingerprints
from dlmatrix.runners.executor.job_command import Placement
from dlmatrix.runners.executor.pytest_arguments import for_failed_cases, options_among
from dlmatrix.runners.executor.run import run_plan
from dlmatrix.runners.executor.runner import Runner
from dlmatrix.runners.packages.requirement_lines import as_lines
from dlmatrix.runners.packages.requirements import indexed_name_in
from dlmatrix.runners.packages.resolver_input import without
from dlmatrix.runners.packages.with_packages import WithPackage
from dlmatrix.runners.prepare.lease_installer import INSTALL_LOG
from dlmatrix.runners.search.commit_copy import CommitCopy
from dlmatrix.runners.search.project_lines import ProjectLines
from dlmatrix.runners.search.trials import TrialExecutor, failed_install, unless_replaced
from dlmatrix.runners.snapshot import Snapshot
from dlmatrix.runners.store.writer import RESULT_FILE
from dlmatrix.runners.support import logfile
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import NoVerdict
from dlmatrix.runners.support.files import FileStore, digest_of
from dlmatrix.runners.support.progress import IndentedProgress

AS_IT_IS = Stack(THE_CELL)
_LOG_BYTES = 2**20  # that are read of an install which has failed


class DoesNotBuild(NoVerdict):
    """An ordinary run of the cell stops at a package that does not build, which may be the very fault to find."""


class _Look(Attempt):
    """Runs nothing, for a run that is only to show what its runtime holds."""

    def run(self, placement: Placement, cancel: CancelToken) -> CheckResult:
        return CheckResult(self._job.check.name, Status.SKIPPED, "only looked at", ran_on=ran_on(placement.hosts))


class _Files(NamedTuple):
    """The project as one commit has it, or as it is now."""

    root: Path
    spec: CellSpec
    snapshot: Snapshot


class CellTrials(TrialExecutor):
    """Each trial is an ordinary run of the cell. `spec` has the one check, and `job` is its plan."""

    def __init__(
        self, runner: Runner, context: Context, spec: CellSpec, job: Job, store: FileStore, scratch: Path
    ) -> None:
        self.runner = runner
        self.spec = spec
        self.job = job
        self.cell, self.check = spec.cell.name, job.check.name
        self.framework = distributions_of(job.image)
        self._store = store
        self._scratch = scratch
        self._folders: list[Path] = []
        self._seen: dict[str, CellResult] = {}  # by base
        self._looks: dict[tuple[Stack, bool], CellResult] = {}
        settings = context.settings
        self.snapshot = self._snapshot(job, context.root, settings)
        self._files = {"": _Files(context.root, spec, self.snapshot)}  # by commit
        where = [runner.name, settings.host, settings.instance_type, settings.ami, settings.image]
        what = [Fingerprints(self.snapshot, settings.baseline).of(job, None), job.image, settings.pytest_args]
        for_uv = digest_of({name: file for name, file in self.snapshot.uv_files.items() if file})
        super().__init__(context, self.snapshot.with_packages, [what, where, for_uv])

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
            result, folder = self._run(stack, _Look, bare=bare)
            if not result.tested.confirmed:
                reason = f"{self.spec.cell.name} could not be set up: {self._check_in(result).reason}"
                raise DoesNotBuild(reason) if self._outcome(result, folder, self.snapshot).faults else NoVerdict(reason)
            self._looks[key] = result
        return self._looks[key]

    def run_as_typed(self, spec: CellSpec, settings: Settings) -> Outcome:
        """Runs the check of a cell with these options and no pins, as a line that the user types would."""
        context = self._context_with(settings)
        runner = self.runner.with_context(context)
        plan = runner.plan([spec])
        if not plan.jobs:
            return Outcome(Status.SKIPPED, "the check does not apply")
        snapshot = Snapshot.take(plan.jobs, context.root, settings, self._store)
        return self._outcome(*self._carry_out(plan, runner, context, snapshot, Attempt), snapshot)

    def results(self) -> list[CellResult]:
        """Those of all its runs, as they stand now. A host's cost and its teardown are added to one much later."""
        found = []
        for folder in self._folders:
            with suppress(OSError, UnreadableResult):
                found.append(loads((folder / RESULT_FILE).read_bytes()))
        return found

    def spec_for(self, stack: Stack, spec: CellSpec) -> CellSpec:
        """The cell that the stack is a build of."""
        pins = stack.pins
        [check] = spec.checks
        companions = [companion for companion in check.companions if indexed_name_in(companion) not in pins]
        spec = replace(spec, checks=(replace(check, companions=companions),))
        if stack.base != NOTHING:
            return spec
        image = self.job.image
        version = next((pins[name] for name in self.framework if name in pins), image.version)
        python = f"=={stack.python}.*"
        ships = () if image.uri else image.ships
        image = replace(image, uri=None, ships=ships, wheels=stack.requirements, python=python, version=version)
        return replace(spec, cell=image.cell(spec.cell.backend), image=image, flavours=())

    def _try(self, stack: Stack, case: str | None) -> Outcome:
        try:
            snapshot = self._at(stack.commit).snapshot
        except UsageError as why:
            return Outcome(Status.SKIPPED, str(why))
        result, folder = self._run(stack, Attempt, case=case)
        if result.tested.confirmed:
            self._seen[stack.base] = result
        outcome, check = self._outcome(result, folder, snapshot), self._check_in(result)
        return unless_replaced(outcome, stack.pins) if check.attempts and check.status.is_verdict else outcome

    def _run(
        self, stack: Stack, attempt: type[Attempt], case: str | None = None, bare: bool = False
    ) -> tuple[CellResult, Path]:
        settings, (root, spec, snapshot) = self.context.settings, self._at(stack.commit)
        if stack.base == NOTHING:
            settings = replace(settings, image=None, python=None)
        elif stack.image:
            settings = replace(settings, image=stack.image, python=None)
        if case:
            settings = replace(settings, pytest_args=(*options_among(settings.pytest_args or (), root), case))
        context = replace(self._context_with(settings), root=root, build_constraints=stack.build_constraints)
        runner = self.runner.with_context(context)
        plan = runner.plan([self.spec_for(stack, spec)])
        files = {job.name: snapshot.of(self.job) for job in plan.jobs}
        with_packages = self._with_pins(stack, () if bare else snapshot.with_packages)
        snapshot = replace(snapshot, by_job=files, with_packages=with_packages)
        if stack.pins:  # which are the floors or the lock file's versions already, as far as those are to hold
            snapshot = replace(snapshot, resolutions={})
        return self._carry_out(plan, runner, context, snapshot, attempt)

    def _context_with(self, settings: Settings) -> Context:
        progress = IndentedProgress(self.context.progress, self.context.redactor)
        return replace(self.context, settings=replace(settings, results=self.journal.folder), progress=progress)

    def _carry_out(
        self, plan: Plan, runner: Runner, context: Context, snapshot: Snapshot, attempt: type[Attempt]
    ) -> tuple[CellResult, Path]:
        outcome = run_plan(plan, runner, context, snapshot, attempt)
        [(result, folder)] = outcome.results
        self._folders.append(folder)
        context.cancel.check()
        if outcome.write_error:
            raise NoVerdict(outcome.write_error)
        if result.status is Status.ERROR and not result.hosts:
            # No other stack would fare any better.
            raise NoVerdict(str(result.reason))
        return result, folder

    def _snapshot(self, job: Job, root: Path, settings: Settings) -> Snapshot:
        snapshot = Snapshot.take([job], root, settings, self._store)
        return replace(snapshot, with_packages=as_lines(snapshot.with_packages, root, settings.results, self._store))

    def _at(self, commit: str) -> _Files:
        """Raises UsageError if the commit's files cannot be run."""
        if commit not in self._files:
            copy = CommitCopy(self.checkout, commit, self._scratch / commit)
            spec = replace(self.spec, checks=tuple(map(copy.check, self.spec.checks)))
            job = replace(self.job, check=copy.check(self.job.check))
            snapshot = self._snapshot(job, copy.root, copy.settings(self.context.settings))
            self._files[commit] = _Files(copy.root, spec, snapshot)
        return self._files[commit]

    def _with_pins(self, stack: Stack, with_packages: Sequence[WithPackage]) -> list[WithPackage]:
        """What to install on the stack's base. Its pins take the place of whatever else is asked of those packages."""
        pins = stack.pins
        kept = without(with_packages, pins)
        if stack.base == NOTHING:
            # They are required too, or a project's own tests would not see them all.
            listed, overrides = stack.requirements if kept else [], stack.requirements
        else:
            # The release that is being tried holds, whatever the other packages require.
            listed, overrides = stack.requirements, [f"{name}=={pins[name]}" for name in pins if name in self.freed]
        if listed or (kept and overrides):
            is_a_project = any(package.is_a_project for package in with_packages)  # whose lines they may have replaced
            kept.append(WithPackage("the pins", "the pins", listed, is_a_project=is_a_project, overrides=overrides))
        return kept

    def _check_in(self, result: CellResult) -> CheckResult:
        return next(check for check in result.checks if check.name == self.job.check.name)

    def _outcome(self, result: CellResult, folder: Path, snapshot: Snapshot) -> Outcome:
        check = self._check_in(result)
        log = folder / check.log if check.log else None
        path, reason = str(log) if log else None, check.reason or ""
        if check.status is Status.ERROR and not check.attempts:
            installing = logfile.tail(folder / INSTALL_LOG, _LOG_BYTES).rpartition("\n$ uv ")[2]
            return failed_install(installing or reason, reason, path)
        output = logfile.tail(log) if log else ""
        faults = tuple(faults_of(check, output, self._lines_in(snapshot).place_of))
        passed = frozenset(case.name for case in check.cases if case.status is Status.PASSED)
        reason = faults[0].error if faults else reason
        outcome = Outcome(check.status, reason, faults, passed, dict(result.packages), path)
        followed = [case for case in check.cases if faults and case.name == faults[0].case]
        if followed and for_failed_cases(replace(check, cases=tuple(followed)), (), snapshot.root):
            return replace(outcome, spare_seconds=sum(case.seconds for case in check.cases) - followed[0].seconds)
        return outcome

    def _lines_in(self, snapshot: Snapshot) -> ProjectLines:
        [brought] = snapshot.by_job.values()
        files = {name: file for name, file in brought.files.items() if file}
        for with_package in snapshot.with_packages:
            files.update(with_package.files)
        if brought.script in snapshot.built_in:
            files[brought.script] = snapshot.built_in[brought.script]
        return ProjectLines(files, lambda name: b"".join(files[name].blocks()))
