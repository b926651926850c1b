"""What happens to one lease, told to the user and to every cell that shares it."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from dlmatrix.matrix.planning.plan import Job
from dlmatrix.matrix.results.result import CellResult, HostResult, ImageContents, Phase, Tested
from dlmatrix.runners.store.writer import ResultWriter, now
from dlmatrix.runners.support.errors import NoVerdict
from dlmatrix.runners.support.progress import Progress


class LeaseLog:
    """How a runner reports: its phases, its hosts, what it tested, and what it left behind."""

    def __init__(self, writer: ResultWriter | None, progress: Progress, jobs: Sequence[Job], subject: str = "") -> None:
        """A lease that only looks inside an image has no results, and so no `writer`. `subject` then names it."""
        self._writer = writer
        self._progress = progress
        self.spending = progress.spending
        self._jobs_in = Counter(job.cell for job in jobs)
        self._one_of_each = list({job.cell: job for job in jobs}.values())
        first = jobs[0].cell
        self._subject = subject or first.name
        if len(self._jobs_in) > 1:
            self._subject = first.stack
        if model := jobs[0].model:
            self._subject += f" on {model}"

    def say(self, text: str) -> None:
        self._progress.say(f"{self._subject}: {text}")

    def hide(self, secrets: Sequence[str]) -> None:
        """Keeps these out of all that the run prints and stores from now on."""
        for secret in secrets:
            self._progress.redactor.add(secret)

    def warn(self, sentence: str) -> None:
        """Adds a warning to each cell's result."""
        for job in self._one_of_each:
            if self._writer:
                self._writer.warn(job, sentence)

    @contextmanager
    def phase(self, name: str, doing: str) -> Iterator[None]:
        started, clock = now(), time.monotonic()
        try:
            with self._progress.doing(f"{self._subject}: {doing}"):
                yield
        finally:
            phase = Phase(name, started, round(time.monotonic() - clock, 3))
            self._change(lambda result: replace(result, phases=(*result.phases, phase)))

    def aiming_at(self, tested: Tested) -> None:
        """Names what is about to be tested, for a result that never gets as far as seeing it."""

        def aim(result: CellResult) -> CellResult:
            if result.tested.confirmed:
                return result
            return replace(result, tested=_as_asked(tested, result))

        self._change(aim)

    def found(
        self,
        tested: Tested,
        version: str | None = None,
        packages: Mapping[str, str] | None = None,
        driver: str | None = None,
        cuda: str | None = None,
        python: str | None = None,
        contents: ImageContents | None = None,
    ) -> None:
        """Names what is really being tested."""
        if contents and self._writer:
            contents = self._writer.without_secrets(contents)

        def confirm(result: CellResult) -> CellResult:
            whole = _as_asked(tested, result)
            if result.tested.confirmed and result.tested.runtime != whole.runtime:
                raise NoVerdict(
                    "This cell's hosts got different contents, so their checks cannot share a result. "
                    "The tag may have moved: rerun, or name the image by its digest."
                )
            result = replace(result, tested=whole, packages=dict(packages or {}), contents=contents)
            return replace(result, version=version, driver=driver, cuda=cuda, python=python)

        self._change(confirm)

    def declared_floors(self, floors: Mapping[str, str]) -> None:
        if floors:
            self._change(lambda result: replace(result, floors=dict(floors)))

    def built(self, projects: Mapping[str, str]) -> None:
        """Names the projects that were built from folders, by the folders' labels."""
        if projects:
            self._change(lambda result: replace(result, projects=dict(projects)))

    def host(self, host: HostResult) -> None:
        """Adds the host, or replaces what was said of it. Cells split its cost by their number of jobs."""
        shares = {cell.name: jobs / self._jobs_in.total() for cell, jobs in self._jobs_in.items()}

        def record(result: CellResult) -> CellResult:
            others = [other for other in result.hosts if other.name != host.name]
            cost = round(host.cost_usd * shares[result.cell], 6)
            return replace(result, hosts=(*others, replace(host, cost_usd=cost)))

        self._change(record)

    def left_behind(self, what: str) -> None:
        self.say(f"TEARDOWN FAILED: {what}")
        self.note_leftover(what)

    def note_leftover(self, what: str) -> None:
        """Lists something as left behind. Done before it is made, this holds however abruptly we end."""
        self._change(lambda result: replace(result, leftovers=(*result.leftovers, what)))

    def forget_leftover(self, what: str) -> None:
        def forget(result: CellResult) -> CellResult:
            return replace(result, leftovers=tuple(other for other in result.leftovers if other != what))

        self._change(forget)

    def _change(self, change: Callable[[CellResult], CellResult]) -> None:
        for job in self._one_of_each:
            if self._writer:
                self._writer.change(job, change)


def _as_asked(tested: Tested, result: CellResult) -> Tested:
    asked = result.tested
    tested = replace(tested, added=asked.added, added_from=asked.added_from, uv_settings=asked.uv_settings)
    return replace(tested, declared=asked.declared, environment=asked.environment)
