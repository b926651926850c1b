"""Bisecting a night's new failures. Each search is the `bisect` command itself, ended if its time runs out."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dlmatrix.matrix.report.issue import Finding, Issue, issue_of
from dlmatrix.runners.config.load import split_arguments
from dlmatrix.runners.config.options import is_for, option_named
from dlmatrix.runners.support.files import write_atomically

# A search makes its own choice of these.
_NOT_FOR_A_SEARCH = ("--check", "--skip-check", "--accelerator", "--max-cost")
_CHANGES_EACH_NIGHT = re.compile(r"/\S+|0x\w+|\d+")  # paths, addresses and figures
_STOPPING = (signal.SIGINT, signal.SIGTERM)


class _Reply(NamedTuple):
    output: str
    last_line: str  # of what it said on standard error


class _Failure(NamedTuple):
    cell: str
    check: str
    accelerator: str | None
    cause: str
    since: str  # the first run of those that have failed in a row


class Night:
    """Tonight's results, and a history that holds them too. `arguments` are the cells and options of the workflow."""

    def __init__(self, noxfile: str | None, arguments: Sequence[str], tonight: Path, history: Path) -> None:
        self._program = ["dlmatrix", "-f", noxfile] if noxfile else ["dlmatrix"]
        self._flags, self._cells = split_arguments(arguments)
        self._tonight = tonight
        self._history = history
        limits = [os.environ.get("DLMATRIX_MAX_COST"), *(flag[1] for flag in self._flags if flag[0] == "--max-cost")]
        self._dollars_left = float(limits[-1]) if limits[-1] else None

    def issue(self, seconds: float) -> Issue:
        """Searches for at most this long. An answer is kept in the history, so that no later night repeats it."""
        deadline = time.monotonic() + seconds
        findings = []
        if tonight := self._report(self._tonight, "--format=json").output:
            report = json.loads(tonight)
            self._spend(report["cost_usd"])
            findings = [self._finding(failure, deadline) for failure in self._failures(report)]
        table = self._report(self._tonight, "--strict")
        return issue_of(findings, self._report(self._tonight, "--format=grid").output, table.output or table.last_line)

    def _failures(self, report: dict[str, Any]) -> Iterator[_Failure]:
        """One check for each cause. A check that has several causes is searched once."""
        history = json.loads(self._report(self._history, "--latest", "--format=json").output or "{}")
        first_runs: dict[tuple[str, str], str] = {}
        for cell in report["cells"]:
            first_runs |= {(cell["cell"], check["name"]): check["run_id"] for check in cell["checks"]}
        for cell in history.get("history", ()):
            for streak in cell["failing"]:
                first_runs |= {(cell["cell"], name): streak["first_failure"] for name in streak["checks"]}
        taken = []
        for cause in report["causes"]:
            if cause["status"] == "failed" and not any(place in taken for place in cause["checks"]):
                taken.append(place := cause["checks"][0])
                since = first_runs[place["cell"], place["check"]]
                yield _Failure(place["cell"], place["check"], place["accelerator"], cause["cause"], since)

    def _finding(self, failure: _Failure, deadline: float) -> Finding:
        name = f"{failure.cell}/{failure.check}"
        same_each_night = failure._replace(cause=_CHANGES_EACH_NIGHT.sub("", failure.cause))
        kept = self._history / f"bisect-{hashlib.sha256(ascii(same_each_night).encode()).hexdigest()[:16]}.json"
        if kept.exists():
            return Finding.of(json.loads(kept.read_bytes()))
        if time.monotonic() >= deadline:
            return Finding(f"There was no time left to search {name}.")
        reply = self._run("bisect", self._bisect_arguments(failure), deadline)
        if not reply.output:
            self._spend(self._dollars_left or 0)  # for all that is known, it has spent that
            if time.monotonic() >= deadline:
                return Finding(f"The search of {name} ran out of time. Raise BISECT_MINUTES in the workflow.")
            return Finding(f"The search of {name} ended with no answer.", [reply.last_line])
        answer = json.loads(reply.output)
        if answer["reproduce"]:  # whoever pastes it has no such folder
            answer["reproduce"] = answer["reproduce"].replace(f" {shlex.join(['--results', str(self._history)])}", "")
        write_atomically(kept, json.dumps(answer))
        self._spend(answer["cost_usd"])
        return Finding.of(answer)

    def _bisect_arguments(self, failure: _Failure) -> list[str]:
        flags = [flag for flag in self._flags if flag[0] not in _NOT_FOR_A_SEARCH]
        arguments = [failure.cell, *_options_for("bisect", flags), f"--check={failure.check}", "--format=json"]
        if failure.accelerator and any(flag[0] == "--accelerator" for flag in self._flags):
            arguments.append(f"--accelerator={failure.accelerator}")
        if self._dollars_left is not None:
            arguments.append(f"--max-cost={self._dollars_left:.2f}")
        return [*arguments, f"--results={self._history}"]

    def _spend(self, dollars: float) -> None:
        """The night's cells and its searches share one limit."""
        if self._dollars_left is not None:
            self._dollars_left = max(self._dollars_left - dollars, 0)

    def _report(self, results: Path, *options: str) -> _Reply:
        return self._run(
            "report", [*self._cells, *_options_for("report", self._flags), f"--results={results}", *options]
        )

    def _run(self, command: str, arguments: Sequence[str], deadline: float | None = None) -> _Reply:
        """Runs a command. When it is stopped, it is given all the time that it needs to end its hosts."""
        with (
            tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as errors,
            subprocess.Popen(
                [*self._program, command, *arguments], stdout=subprocess.PIPE, stderr=errors, encoding="utf-8"
            ) as process,
        ):

            def stop(number: int, _: object) -> None:
                process.send_signal(number)
                sys.exit(128 + number)  # which first waits for the process

            for number in _STOPPING:
                signal.signal(number, stop)
            try:
                output, _ = process.communicate(timeout=deadline and deadline - time.monotonic())
            except subprocess.TimeoutExpired:
                process.terminate()
                output, _ = process.communicate()
            errors.seek(0)
            said = errors.read()
        if command == "bisect":
            print(said, file=sys.stderr)
        return _Reply(output.strip(), said.strip().rpartition("\n")[2])


def _options_for(command: str, flags: Sequence[Sequence[str]]) -> list[str]:
    return ["=".join(flag) for flag in flags if is_for(option_named(flag[0]), command)]
