"""cases.py ARGUMENT...: runs pytest, and records what it collects and what each case does, as it happens.

The verdict is drawn from that record, outside this process, since any case can end the process with any code.
"""

import faulthandler
import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from json import JSONEncoder
from os import getpid, write  # a case may patch these in their modules
from pathlib import Path
from traceback import format_exception_only
from typing import Any, Iterator, List, Sequence, Set

import pytest

from container_tests.harness import third_party
from container_tests.harness.deprecations import DeprecationPlugin

_DIRECT_CAUSE = "The above exception was the direct cause of the following exception:"
# The lines of pytest's messages that repeat what the test's source says.
_FROM_THE_SOURCE = re.compile(r"^ *(\+ +(where|and) |(Expected regex|Regex): ).*\n?", re.MULTILINE)
_RECORDS = os.environ.get("DLMATRIX_JOB_RECORDS") or os.environ.get("DLMATRIX_JOB_OUTPUT", "")  # see rank.sh
_LISTING = "DLMATRIX_JOB_LISTING"
_LONGEST_TEXT = 100000
_BEFORE_THE_KILL_SECONDS = 1.2  # job.sh counts in whole seconds


class Recorder:
    """A pytest plugin that appends one line of JSON for each event."""

    def __init__(self, path: str) -> None:
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        self._encode = JSONEncoder().encode
        self._process = getpid()
        self._session: Any = None
        self._counted_for_cases = 0
        self._have_raised: Set[str] = set()
        self._root = self._start = os.getcwd()  # noqa: PTH109

    def record(self, event: str, **fields: Any) -> None:
        if "name" in fields:
            fields["name"] = self.name_of(fields["name"])
        if getpid() == self._process:  # and not a child that a case has forked
            write(self._file, (self._encode(dict(fields, event=event)) + "\n").encode())

    def name_of(self, nodeid: str) -> str:
        """A case's name as it is typed in the project's folder. pytest's own counts from where its settings are."""
        path, separator, rest = nodeid.partition("::")
        if self._root == self._start or not path:
            return nodeid
        return os.path.relpath(os.path.join(self._root, path), self._start) + separator + rest  # noqa: PTH118

    def pytest_sessionstart(self, session: Any) -> None:
        self._session = session
        self._root = str(getattr(session.config, "rootpath", None) or session.config.rootdir)

    def pytest_unconfigure(self) -> None:
        # As pytest-cov does for too little coverage.
        if self._session and self._session.testsfailed > self._counted_for_cases:
            self.record("failed by a plugin")

    @contextmanager
    def _counting_failures(self) -> Iterator[None]:
        before = self._session.testsfailed
        yield
        self._counted_for_cases += self._session.testsfailed - before

    def pytest_collection_finish(self, session: Any) -> None:
        self.record("collected", names=[self.name_of(item.nodeid) for item in session.items])

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self.record("collected", names=list(map(self.name_of, ids)))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collectreport(self, report: Any) -> Any:
        if not report.passed:
            self._record_outcome(report, decides=False)
        with self._counting_failures():
            yield

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.record("started", name=nodeid)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self, item: Any) -> Any:
        """Notices a second try, which some plugins report to nobody."""
        outcome = yield
        if outcome.excinfo:
            self._have_raised.add(item.nodeid)
        elif item.nodeid in self._have_raised:
            self.record("retried", name=item.nodeid)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, call: Any) -> Any:
        outcome = yield
        if call.excinfo:
            # With --tb=native, a report says nothing of the error's causes.
            outcome.get_result().dlmatrix_causes = causes_of(call.excinfo.value)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_logreport(self, report: Any) -> Any:
        # Before the other hooks, since the terminal's rewrites the reports of cases that have subtests.
        if report.when == "call" or not report.passed:
            is_subtest = hasattr(report, "context")
            self._record_outcome(report, decides=report.outcome != "rerun" and not is_subtest)
        # "???" is pytest-xdist's phase for a case that crashed its worker.
        if report.when in ("teardown", "???") and report.outcome != "rerun":
            self.record("ended", name=report.nodeid)
        with self._counting_failures():
            yield

    def _record_outcome(self, report: Any, decides: bool) -> None:
        status, reason, error, traceback = report.outcome, None, "", ""
        if report.failed:
            messages = messages_of(report)
            error, traceback = _FROM_THE_SOURCE.sub("", "\n".join(messages)), report.longreprtext
            reason = headline(messages[0])
        elif hasattr(report, "wasxfail"):
            status = "xpassed" if report.passed else "xfailed"
            reason = report.wasxfail
        elif report.skipped:
            reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
        elif status == "rerun":
            status, reason = "flaky", headline(messages_of(report)[0])
        self.record(
            "outcome",
            name=report.nodeid,
            status=status,
            reason=reason,
            error=error[:_LONGEST_TEXT],
            traceback=traceback[-_LONGEST_TEXT:],
            seconds=getattr(report, "duration", 0),
            decides=decides,
            masked=getattr(report, "dlmatrix_masked", []),
        )


def headline(message: str) -> str:
    """A message's first line, with the next one if all that it does is to introduce that."""
    lines = [line.strip() for line in message.splitlines() if line.strip()] or [""]
    return " ".join(lines[:2]) if lines[0].endswith(":") else lines[0]


def causes_of(error: BaseException) -> List[str]:
    """The messages of an error's direct causes, the nearest first."""
    causes: List[BaseException] = []
    while error.__cause__ is not None and error.__cause__ not in causes:
        error = error.__cause__
        causes.append(error)
    # The indented lines are the source that a syntax error quotes.
    return [line for cause in causes for line in format_exception_only(type(cause), cause) if line[0] != " "]


def messages_of(report: Any) -> List[str]:
    """A failure's own message, and then those of its direct causes. None of them quotes source."""
    crash = getattr(report.longrepr, "reprcrash", None)
    if not crash:
        lines = report.longreprtext.splitlines()
        marked = [line[1:].strip() for line in lines if line.startswith("E ")]
        if marked and re.match(r"(Syntax|Indentation|Tab)Error: ", marked[-1]):
            return marked[-1:]  # the lines above it are the source
        return marked[::-1] or lines[-1:] or [""]
    messages = [crash.message]
    if crash.message.lstrip().startswith('File "'):  # a syntax error, below its source
        messages = crash.message.splitlines()[-1:]
    if hasattr(report, "dlmatrix_causes"):  # which it lacks under pytest-xdist, and for a module
        return [*messages, *report.dlmatrix_causes]
    for _, cause, link in reversed(getattr(report.longrepr, "chain", [])[:-1]):
        if link != _DIRECT_CAUSE or not cause:
            break
        messages.append(cause.message)
    return messages


def show_stacks_before_timeout(seconds: float) -> None:
    """Has every thread's stack printed just before the job is killed, so that a hang shows where it is.

    A shell keeps the time, since a thread of ours would make the cases' own forks warn.
    """
    started = os.path.join(_RECORDS, os.pardir, "started")  # noqa: PTH118
    left = os.stat(started).st_mtime + seconds - time.time() - _BEFORE_THE_KILL_SECONDS  # noqa: PTH116
    # Any other process ignores this signal. The descriptor is one that pytest does not capture.
    faulthandler.register(signal.SIGURG, file=os.dup(2))
    os.system("(sleep {:.1f}; kill -s URG {}) </dev/null >/dev/null 2>&1 &".format(max(left, 0), getpid()))


def list_whole_suite() -> None:
    """Records what pytest collects without PYTEST_ADDOPTS, which shows whether that variable leaves cases out."""
    environ = {**os.environ, "PYTEST_ADDOPTS": "", "DLMATRIX_JOB_SECONDS": "", _LISTING: "yes"}
    command = [sys.executable, __file__, *sys.argv[1:], "--collect-only"]
    subprocess.call(command, env=environ, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def main() -> int:
    node = os.environ.get("DLMATRIX_JOB_NODE")  # where no launcher has given this process a rank
    rank = node or os.environ.get("RANK", "0")
    is_listing = bool(os.environ.pop(_LISTING, None))
    record = "{}/{}-{}.jsonl".format(_RECORDS, "whole" if is_listing else "cases", rank)
    recorder = Recorder(record)
    arguments = sys.argv[1:]
    if os.environ.get("PYTEST_ADDOPTS", "").strip() and not os.environ.get("DLMATRIX_JOB_OWN_ADDOPTS"):
        list_whole_suite()
    has_known_issues = bool(os.environ.get("DLMATRIX_JOB_KNOWN_ISSUES"))
    is_one_of_several = os.environ.get("DLMATRIX_JOB_HOSTS" if node else "WORLD_SIZE", "1") != "1"
    if os.environ.get("DLMATRIX_JOB_SECONDS"):
        show_stacks_before_timeout(float(os.environ["DLMATRIX_JOB_SECONDS"]))
    if has_known_issues:
        # A known failure must not keep the other cases from running.
        arguments += ["--continue-on-collection-errors", "--maxfail=0"]
        arguments += ["-p", "dlmatrix_masked_errors"]
        sys.path.append(str(Path(__file__).with_name("plugins")))
    # This folder's own modules must not stand in for the user's.
    sys.path.pop(0)
    exec(third_party.statement_for(Path(__file__).resolve().parents[1]))
    sources = Path(os.environ.get("DLMATRIX_JOB_ENVIRONMENT", os.devnull), "sources.json")
    places = json.loads(sources.read_text()) if sources.exists() else {}
    plugins: List[object] = [recorder, DeprecationPlugin(recorder.record, places)]
    if sources.exists():
        from container_tests.harness.build_plugin import BuildPlugin

        plugins.append(BuildPlugin(places))
    # The project may have a package of this name too.
    for name in [name for name in sys.modules if name.partition(".")[0] == "container_tests"]:
        del sys.modules[name]
    sys.argv[0] = str(Path(sys.executable).with_name("pytest"))  # by which some libraries tell that they are tested
    code = int(pytest.main(arguments, plugins=plugins))
    recorder.record("exited", code=code)
    if has_known_issues and is_one_of_several and code == 1:
        return 0  # or the launcher would end the other ranks before their last cases
    return code


if __name__ == "__main__":
    sys.exit(main())
