"""What has really been run: `runs.tsv`, which only ever takes its rows from result files.

nox -s frameworks -- --basetemp DIR
python -m tools.record DIR
"""

import csv
import json
import sys
from pathlib import Path
from typing import NamedTuple

from dlmatrix.matrix.catalog import CATALOG
from dlmatrix.matrix.model.cell import Cell
from dlmatrix.matrix.model.image import series_of

RUNS = Path(__file__).with_name("runs.tsv")
REAL = ("passed", "replica")  # the check as it is declared, on real packages
STAGED = ("on-cpu", "stand-in")


class Run(NamedTuple):
    """One thing that a check has been seen to do in a cell."""

    cell: str
    check: str
    outcome: str  # one of REAL or STAGED, xfailed or sabotaged


def read():
    with RUNS.open(newline="") as file:
        return [Run(**row) for row in csv.DictReader(file, delimiter="\t")]


def runs_in(result):
    """The runs in a result. The tests name each result after its kind, and one with any other id is a plain run."""
    for check in result["checks"]:
        if outcome := outcome_of(check["status"], result["run_id"]):
            yield Run(cell_of(result), check["name"], outcome)


def cell_of(result):
    """The cell's name without further axes, and with the real version in place of latest or nightly."""
    parts = result.get("cell_parts")
    if not (parts and result.get("version")):
        return result["cell"]
    return Cell(parts["framework"], series_of(result["version"]), parts["processor"], parts["backend"]).name


def outcome_of(status, kind):
    if kind == "sabotaged":
        return kind if status == "failed" else None
    if kind in STAGED:
        return kind if status in ("passed", "flaky", "xfailed") else None
    if (kind, status) == ("replica", "passed"):
        return kind
    return status if status in ("passed", "xfailed") else None


def add(folders):
    """Add the runs of built-in checks from every result under these folders."""
    results = (json.loads(path.read_text()) for folder in folders for path in folder.rglob("result.json"))
    built_in = {check.name for check in CATALOG.checks}
    runs = {*read(), *(run for result in results for run in runs_in(result) if run.check in built_in)}
    with RUNS.open("w", newline="") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        writer.writerows([Run._fields, *sorted(runs, key=lambda run: (Cell.parse(run.cell).row, run))])


if __name__ == "__main__":
    add(map(Path, sys.argv[1:]))
