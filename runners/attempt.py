"""One try at one job: a process on each of its hosts, and one verdict from them all."""

from __future__ import annotations

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

from matrix.cost import setup_seconds
from matrix.plan import Job
from matrix.result import CheckResult, Status
from runners.context import Context
from runners.errors import Stopped
from runners.job_command import job_command
from runners.logfile import LogFile
from runners.outputs import read_cases, read_metrics
from runners.process import Process
from runners.recorder import Recorder
from runners.runtimes.runtime import Command
from runners.slots import Grant, reserved_ports
from runners.station import Station
from runners.stop import Stop
from runners.verdict import Verdict, judge


@dataclass(frozen=True)
class Node:
    station: Station
    process: Process
    command: Command
    log: Path


class Attempt:
    def __init__(self, recorder: Recorder, job: Job, number: int) -> None:
        self._recorder = recorder
        self._context: Context = recorder.context
        self._job = job
        self._number = number
        self._cell_folder = recorder.folder(job.cell)
        self._folder = self._cell_folder / "checks" / job.check.name / f"attempt-{number}"
        self._cap = self._context.settings.max_log * 2**20
        self.nodes: list[Node] = []

    def run(self, stations: Sequence[Station], grant: Grant, stop: Stop) -> CheckResult:
        """`stations` has an entry for each of the job's hosts, the same one again where they share it."""
        started = time.monotonic()
        with reserved_ports() as port:
            for index, station in enumerate(stations):
                command = job_command(self._context, self._job, stations, index, grant, port)
                log = self._folder / ("output.log" if len(stations) == 1 else f"host-{index}.log")
                self.nodes.append(Node(station, Process(station.workspace), command, log))
            self._recorder.note_log(self._job, self._relative(self.nodes[0].log))
            verdict, log = self._run_together(stop)
        return CheckResult(
            self._job.check.name,
            verdict.status,
            verdict.reason,
            seconds=round(time.monotonic() - started, 3),
            hardware=describe(stations),
            attempts=self._number,
            log=self._relative(log),
            metrics=read_metrics(self._folder / "files"),
            cases=read_cases(self._folder / "files"),
        )

    def _run_together(self, stop: Stop) -> tuple[Verdict, Path]:
        """The first node that does not pass speaks for the job, and ends the others."""
        with stop.child() as together, ThreadPoolExecutor(len(self.nodes)) as pool:
            running = {pool.submit(self._run_node, node, together): node for node in self.nodes}
            verdicts = []
            try:
                for future in as_completed(running):
                    verdicts.append(verdict := future.result())
                    if verdict.status not in (Status.PASSED, Status.XPASSED):
                        return verdict, running[future].log
            finally:
                together.set()
        return next((it for it in verdicts if it.reason), verdicts[0]), self.nodes[0].log

    def _run_node(self, node: Node, stop: Stop) -> Verdict:
        runtime, check = node.station.runtime, self._job.check
        scripts = runtime.scripts(node.process, node.command)
        with LogFile(node.log, self._context.secrets, self._cap) as log:
            ending = node.process.run(scripts, log.write, stop, setup=setup_seconds(check), timeout=check.timeout)
        verdict = judge(self._job, ending, node.log, runtime)
        if ending.has_files and (problem := self._collect(node, stop)):
            reason = ". ".join(filter(None, [verdict.reason, f"Some output files were not fetched: {problem}"]))
            return verdict._replace(reason=reason)
        return verdict

    def _collect(self, node: Node, stop: Stop) -> str | None:
        try:
            problem = node.process.collect(self._folder / "files", self._context.secrets, self._cap, stop)
        except Stopped:
            return "the run was stopped."
        if problem and "Permission denied" in problem:
            return f"they belong to the container's user, often root, and are closed to ours. {problem}"
        return problem

    def _relative(self, log: Path) -> str:
        return log.relative_to(self._cell_folder).as_posix()


def describe(stations: Sequence[Station]) -> str:
    label = stations[0].machine.label
    if len(stations) == 1:
        return label
    if stations[0] is stations[1]:
        return f"{label}, {len(stations)} nodes side by side on one machine"
    return f"{len(stations)} hosts: " + ", ".join(dict.fromkeys(station.machine.label for station in stations))
