"""What one attempt at a job leaves in the results: its logs, its files, and the entry that points to them."""

from __future__ import annotations

import time
from pathlib import Path
from typing import IO

from dlmatrix.matrix.planning.plan import Job
from dlmatrix.matrix.results.result import CheckResult, RanOn, Status
from dlmatrix.runners.store.writer import ResultWriter
from dlmatrix.runners.support.archive import unpack
from dlmatrix.runners.support.logfile import LogFile
from dlmatrix.runners.support.redaction import Redactor
from dlmatrix.runners.verdict.check_output import CheckOutput, is_record
from dlmatrix.runners.verdict.judge import Verdict


class AttemptArtifacts:
    """The folder of one attempt, and what has been put in it."""

    def __init__(self, writer: ResultWriter, job: Job, number: int, redactor: Redactor, max_log_mib: int) -> None:
        self._writer = writer
        self._job = job
        self._number = number
        self._started = time.monotonic()
        self._cell_folder = writer.folder(job)
        self._most_log_bytes = max_log_mib * 2**20
        self.most_output_bytes = 4 * self._most_log_bytes
        self.redactor = redactor
        self.folder = self._cell_folder / "checks" / job.check.name / f"attempt-{number}"
        self.files = self.folder / "files"
        self.output = CheckOutput(self.files, redactor.redact)
        self.logs = [self.folder / "output.log"]
        if job.check.hosts > 1:
            self.logs = [self.folder / f"host-{index}.log" for index in range(job.check.hosts)]

    def open(self, log: Path) -> LogFile:
        if log not in self.logs[1:]:
            self._writer.note_log(self._job, self._relative(log))
        return LogFile(log, self.redactor, self._most_log_bytes)

    def unpack(self, tar: IO[bytes]) -> None:
        """Takes in one host's output folder."""
        unpacked = unpack(tar, self.files, self.redactor, is_record)
        self.output.records.update(unpacked.raw)
        self.output.warnings += unpacked.warnings

    def result(self, verdict: Verdict, log: Path, hardware: str, ran_on: RanOn, kind: str = "") -> CheckResult:
        """`kind` names the hardware for a baseline, where `hardware` also names what has no bearing on speed."""
        metrics, about_metrics = self.output.metrics(self._job.check.metrics)
        is_measured = bool(self._job.check.metrics)
        if is_measured and verdict.status.works and not (metrics or self.output.is_whole):
            verdict = Verdict(Status.ERROR, "Its metrics could not be fetched. Rerun it.")
        warnings = [*verdict.warnings, *self.output.warnings, *about_metrics, *self.output.own_warnings()]
        if verdict.status is Status.FAILED and self._job.cell.processor in self._job.check.untried_on:
            warnings.append(
                f"This built-in check has never been run on real {self._job.cell.processor} hardware, "
                "so suspect the check too."
            )
        return CheckResult(
            self._job.check.name,
            verdict.status,
            verdict.reason,
            seconds=round(time.monotonic() - self._started, 3),
            hardware=hardware,
            attempts=self._number,
            log=self._relative(log),
            metrics=metrics,
            cases=verdict.cases,
            deprecations=verdict.deprecations,
            ran_on=ran_on,
            failure=verdict.failure,
            warnings=tuple(dict.fromkeys(warnings)),
            measured_on=(kind or hardware) if is_measured else None,
            imports=self.output.imports() if self._job.check.name == "health" else None,
            deleted=self.output.deleted() if self._job.check.name == "health" else None,
            other_packages=self.output.other_packages() if self._job.check.name == "health" else None,
        )

    def _relative(self, log: Path) -> str:
        return log.relative_to(self._cell_folder).as_posix()
