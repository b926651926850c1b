"""cases.py PATH ARGUMENT...: runs pytest, and writes each case's outcome to the output folder as it ends."""

import json
import os
import sys
from pathlib import Path
from typing import Any, Dict

import pytest


class CaseWriter:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.statuses: Dict[str, str] = {}

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self._write(report)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "call" or not report.passed:
            self._write(report)

    def _write(self, report: Any) -> None:
        status, reason = report.outcome, None
        if hasattr(report, "wasxfail"):
            status, reason = ("xpassed" if report.passed else "xfailed"), report.wasxfail
        elif report.skipped:
            reason = report.longrepr[2]
        elif report.failed:
            crash = getattr(report.longrepr, "reprcrash", None)
            reason = crash.message.splitlines()[0] if crash else report.longreprtext.strip().splitlines()[-1]
        self.statuses[report.nodeid] = status
        case = {"name": report.nodeid, "status": status, "reason": reason, "seconds": getattr(report, "duration", 0)}
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(case) + "\n")


def main() -> int:
    writer = CaseWriter(Path(os.environ["DLMATRIX_JOB_OUTPUT"], "cases-{}.jsonl".format(os.environ["RANK"])))
    root = os.environ["DLMATRIX_JOB_FILES"]
    # This folder's own modules must not stand in for the user's.
    sys.path.pop(0)
    code = int(pytest.main(["-p", "no:cacheprovider", "--rootdir", root, *sys.argv[1:]], plugins=[writer]))
    if not code and not {"passed", "xpassed"} & set(writer.statuses.values()):
        print("FAILED: no case passed, so this check showed nothing")
        return 1
    return code


if __name__ == "__main__":
    sys.exit(main())
