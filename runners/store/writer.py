"""Keeping each cell's result.json true at every moment of a run."""

from __future__ import annotations

import itertools
import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple

from dlmatrix.container_tests.harness.lock import Locked, contents_of, lock_text
from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.axis import ACCELERATOR, Axis
from dlmatrix.matrix.model.check import Check
from dlmatrix.matrix.planning.plan import CellPlan, Job
from dlmatrix.matrix.results.result import (
    BY_ACCELERATOR,
    BY_AXES,
    UNFINISHED,
    CellResult,
    CheckResult,
    ImageContents,
    OwnLine,
    Status,
)
from dlmatrix.matrix.results.serialize import dumps
from dlmatrix.matrix.results.text import duration
from dlmatrix.runners.store.sources import LOCK_FILE, SOURCES_FILE
from dlmatrix.runners.support.files import write_atomically
from dlmatrix.runners.support.progress import Progress
from dlmatrix.runners.support.redaction import Redactor

RESULT_FILE = "result.json"
# A result is written whole, which takes longer the more checks it has. So a write for a check's sake waits until
# this many times the last one's duration has passed. What the file lacks meanwhile reads as "did not finish".
_PAUSE_PER_WRITE = 100


def now() -> datetime:
    return datetime.now(timezone.utc)


class CheckHashes(NamedTuple):
    """The part of a verdict's subject that the check itself is."""

    declaration: str
    scripts: str | None


class _CellFile:
    """One cell's result, and the file that holds it. The writer's lock guards it."""

    def __init__(self, folder: Path, head: CellResult, hashes: Mapping[str, CheckHashes]) -> None:
        self.folder = folder
        self.head = head  # all but the checks
        self.hashes = hashes
        self.checks: dict[str, CheckResult] = {}
        self.next_write = 0.0
        self.timer: threading.Timer | None = None

    @property
    def result(self) -> CellResult:
        return replace(self.head, checks=tuple(self.checks.values()))

    def put(self, check: CheckResult) -> None:
        declaration, scripts = self.hashes[check.name]
        # A skip does not rest on the check's files.
        self.checks[check.name] = replace(
            check, declaration=declaration, scripts=scripts if check.status.was_tried else None
        )

    def write(self) -> None:
        if self.timer:
            self.timer.cancel()
            self.timer = None
        started = time.thread_time()
        write_atomically(self.folder / RESULT_FILE, dumps(self.result))
        self.next_write = time.monotonic() + _PAUSE_PER_WRITE * (time.thread_time() - started)


class ResultWriter:
    """The results of one run. Any thread may call it."""

    def __init__(
        self, folder: Path, rerun: Callable[[Job, CheckResult], str], progress: Progress, redactor: Redactor
    ) -> None:
        """`folder` is the run's own, and `rerun` gives the command that repeats a job which had this result."""
        self.write_error: str | None = None
        self._folder = folder
        self._rerun = rerun
        self._progress = progress
        self._redactor = redactor
        self._lock = threading.RLock()
        self._files: dict[str, _CellFile] = {}  # by the title of a cell's plan
        self._finished: set[str] = set()

    def begin(self, plan: CellPlan, result: CellResult, hashes: Mapping[str, CheckHashes], sources: str) -> None:
        """Writes a cell with every check as unfinished, so that a run which is killed never reads as a pass."""
        checks = [self._with_rerun(job, CheckResult(job.check.name, Status.ERROR, UNFINISHED)) for job in plan.jobs]
        checks += [_skip(check, plan) for check in plan.declared if check.name in plan.skipped]
        try:
            file = self._files[plan.title] = _CellFile(self._new_folder(plan), result, hashes)
            for check in checks:
                file.put(_redacted(check, self._redactor.redact))
            file.write()
            if any(one.scripts for one in hashes.values()) or result.tested.added:
                write_atomically(file.folder / SOURCES_FILE, sources)
        except OSError as error:
            raise UsageError(
                f"Cannot write results to {self._folder.parent}: {error.strerror}. Choose another --results."
            ) from None

    @property
    def results(self) -> list[tuple[CellResult, Path]]:
        """Each cell's result, with its folder."""
        with self._lock:
            return [(file.result, file.folder) for file in self._files.values()]

    def head(self, job: Job) -> CellResult:
        """The result that the job belongs to, for all but its checks."""
        return self._files[job.title].head

    def folder(self, job: Job) -> Path:
        return self._files[job.title].folder

    def unfinished(self, jobs: Iterable[Job]) -> tuple[Job, ...]:
        return tuple(job for job in jobs if job.name not in self._finished)

    def finish(self, job: Job, check: CheckResult) -> None:
        self._store(job, check)
        said = f"{job.name}: {check.status.value}"
        if check.reused_from:
            said += f" (reused from run {check.reused_from})"
        elif check.attempts:
            said += f" in {duration(check.seconds)}"
        self._progress.log(said)

    def statuses(self, jobs: Iterable[Job]) -> list[Status | None]:
        """The status of each of these jobs, or None while it has not ended."""
        with self._lock:
            return [
                self._files[job.title].checks[job.check.name].status if job.name in self._finished else None
                for job in jobs
            ]

    def give_up(self, jobs: Sequence[Job], reason: str) -> None:
        """Ends those of the jobs that are unfinished as errors."""
        with self._lock:
            for job in self.unfinished(jobs):
                self._store(job, replace(self._files[job.title].checks[job.check.name], reason=reason))
            self.flush()

    def note_log(self, job: Job, log: str) -> None:
        """Points an unfinished check to its output so far, for whatever interrupts it."""
        with self._lock:
            if self.unfinished([job]):
                self._put(job, CheckResult(job.check.name, Status.ERROR, UNFINISHED, log=log))

    def change(self, job: Job, change: Callable[[CellResult], CellResult]) -> None:
        """Changes anything but a result's checks, and writes it at once."""
        with self._lock:
            file = self._files[job.title]
            file.head = change(file.head)
            self._write(file)

    def store_lock(self, job: Job, packages: Sequence[Locked], is_for_the_check: bool) -> None:
        """Writes the lock of the job's cell, or of its check alone. The user's own files are named from there."""
        folder = self.folder(job) / "checks" / job.check.name if is_for_the_check else self.folder(job)
        folder.mkdir(parents=True, exist_ok=True)
        text = lock_text(one.with_paths(lambda path: os.path.relpath(path, folder.resolve())) for one in packages)
        write_atomically(folder / LOCK_FILE, self._redactor.redact(text))
        if not is_for_the_check:
            # What is built from a folder is named by `tested.added`.
            contents = contents_of(package for package in packages if not package.is_a_folder)
            self.change(job, lambda result: replace(result, lock=contents))

    def warn(self, job: Job, sentence: str) -> None:
        """Adds a warning to the result of the job's cell, once."""
        sentence = self._redactor.redact(sentence)
        with self._lock:
            if sentence not in self.head(job).warnings:
                self.change(job, lambda result: replace(result, warnings=(*result.warnings, sentence)))

    def without_secrets(self, contents: ImageContents) -> ImageContents:
        """The contents without this run's own secrets, which the image's author may have written into it."""
        redact = self._redactor.redact
        return replace(
            contents,
            entrypoint=contents.entrypoint and tuple(map(redact, contents.entrypoint)),
            command=contents.command and tuple(map(redact, contents.command)),
            labels=contents.labels and {redact(name): redact(value) for name, value in contents.labels.items()},
            variables=contents.variables and tuple(map(redact, contents.variables)),
        )

    def flush(self) -> None:
        """Writes whatever is waiting to be written."""
        with self._lock:
            for file in self._files.values():
                if file.timer:
                    self._write(file)

    def _store(self, job: Job, check: CheckResult) -> None:
        check = _redacted(check, self._redactor.redact)
        if check.status is Status.SKIPPED and not check.skipped_by:
            check = replace(check, skipped_by="probe")
        with self._lock:
            self._finished.add(job.name)
            self._put(job, replace(check, finished=check.finished or now()))

    def _put(self, job: Job, check: CheckResult) -> None:
        file = self._files[job.title]
        file.put(self._with_rerun(job, check))
        wait = file.next_write - time.monotonic()
        if wait <= 0:
            self._write(file)
        elif not file.timer:
            file.timer = threading.Timer(wait, self._write, [file])
            file.timer.daemon = True
            file.timer.start()

    def _with_rerun(self, job: Job, check: CheckResult) -> CheckResult:
        return replace(check, rerun=self._redactor.redact(self._rerun(job, check)))

    def _write(self, file: _CellFile) -> None:
        try:
            with self._lock:
                file.write()
        except OSError as error:
            # A full disk here must not get in the way of a teardown.
            self.write_error = f"Could not write {file.folder / RESULT_FILE}: {error.strerror}."

    def _new_folder(self, plan: CellPlan) -> Path:
        """Makes the cell's folder. A --run-id that is used twice overwrites nothing."""
        self._folder.mkdir(parents=True, exist_ok=True)
        name = plan.cell.name
        if plan.model:
            name += f".{Axis(ACCELERATOR, plan.model).label}"
        folder = self._folder / name
        for count in itertools.count(2):
            try:
                folder.mkdir()
                break
            except FileExistsError:
                folder = self._folder / f"{name}.{count}"
        return folder


def _skip(check: Check, plan: CellPlan) -> CheckResult:
    """The result of a check that the plan found not to apply, or to have nothing to run on."""
    skip = CheckResult(check.name, Status.SKIPPED, plan.skipped[check.name], finished=now())
    if check.name not in plan.ruled_out:
        return replace(skip, skipped_by="plan")
    return replace(skip, skipped_by=BY_ACCELERATOR if plan.model else BY_AXES)


def _redacted(check: CheckResult, redact: Callable[[str], str]) -> CheckResult:
    """The check without secrets in any of the text that came from it."""

    def clean(text: str | None) -> str | None:
        return text and redact(text)

    def clean_line(own: OwnLine | None) -> OwnLine | None:
        return own and replace(own, file=redact(own.file), source=redact(own.source))

    metrics = {}
    for name, value in check.metrics.items():
        hidden = redact(str(value))
        metrics[redact(name)] = value if hidden == str(value) else hidden
    cases = []
    for case in check.cases:
        case = replace(case, name=redact(case.name), reason=clean(case.reason), traceback=clean(case.traceback))
        cases.append(replace(case, own_line=clean_line(case.own_line)))
    failure = check.failure
    if failure:
        failure = replace(failure, error=clean(failure.error), own_line=clean_line(failure.own_line))
    return replace(
        check,
        reason=clean(check.reason),
        failure=failure,
        warnings=tuple(map(redact, check.warnings)),
        metrics=metrics,
        cases=tuple(cases),
        imports=check.imports and {redact(module): works for module, works in check.imports.items()},
        deleted=check.deleted and {redact(name): tuple(map(redact, paths)) for name, paths in check.deleted.items()},
        other_packages=check.other_packages
        and {redact(name): redact(one) for name, one in check.other_packages.items()},
    )
