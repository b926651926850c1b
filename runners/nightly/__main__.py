"""The two steps that written workflows call. Those stay in repositories, so these arguments must hold."""

from __future__ import annotations

import argparse
import json
import os
import sys
from pathlib import Path

from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.report.issue import UNFINISHED, Issue
from dlmatrix.runners.nightly.github import IssueTracker
from dlmatrix.runners.nightly.search import Night
from dlmatrix.runners.support.files import write_atomically


def _search(given: argparse.Namespace) -> None:
    night = Night(given.noxfile, given.arguments, given.tonight, given.history)
    write_atomically(given.output, json.dumps(night.issue(60 * given.minutes)))


def _issue(given: argparse.Namespace) -> None:
    tracker = IssueTracker(os.environ)
    if given.gate == "success":
        print(tracker.close())
    else:
        print(tracker.keep_open(Issue(*json.loads(given.file.read_bytes())) if given.file.exists() else UNFINISHED))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m dlmatrix.runners.nightly")
    steps = parser.add_subparsers(required=True)
    search = steps.add_parser("search", help="Bisect tonight's new failures, and write the issue's text.")
    search.set_defaults(step=_search)
    search.add_argument("--noxfile")
    search.add_argument("--minutes", type=float, required=True)
    for name in ("--history", "--tonight", "--output"):
        search.add_argument(name, type=Path, required=True)
    search.add_argument("arguments", nargs="+", help="The cells and the options that ci was given.")
    issue = steps.add_parser("issue", help="Open, update or close the issue on GitHub.")
    issue.set_defaults(step=_issue)
    issue.add_argument("--gate", required=True, help="The result of the gate's job.")
    issue.add_argument("file", type=Path)
    given = parser.parse_args()
    try:
        given.step(given)
    except UsageError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
