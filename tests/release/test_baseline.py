"""A baseline file that a release really wrote opens whole, and still judges."""

import json
import os
import platform
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from dlmatrix import Metric
from tests.release.recorded import SECOND

FILE = SECOND.folder / "baseline.json"
STORED = json.loads(FILE.read_bytes())
METRICS = [Metric("rate", better="higher", unit="samples/s"), Metric("wait", better="lower", tolerance=0.5, unit="ms")]
MEASURES = """
    case $DLMATRIX_JOB_FRAMEWORK in speed) rate=95 ;; slowed) rate=85 ;; esac
    echo "{\\"rate\\": $rate, \\"wait\\": 3}" > "$DLMATRIX_JOB_OUTPUT/metrics.json"
"""


def figures(baseline):
    return {(row["cell"], row["check"], row["hardware"], row["metric"]): row for row in baseline["baseline"]}


def this_machine():
    """A pattern for what the release would call it. Under another name, users' files would stop judging in silence."""
    if sys.platform != "linux":
        return r"\d+ cores of .+"
    model = re.search(r"^(?:model name|CPU part)\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    name = " ".join(model[1].split()) if model else platform.machine()
    return rf"(.+, )?{len(os.sched_getaffinity(0))} cores of {re.escape(name)}"  # after its accelerators, if any


@pytest.fixture
def user(new_user):
    user = new_user()
    shutil.copy(FILE, user.folder)
    return user


def test_the_runs_that_it_was_made_from_still_give_it(user):
    shutil.copytree(SECOND.earlier_results, user.folder / "results")
    made = user.type("-s", "baseline").json()

    assert made["format"] == 1
    assert figures(made).keys() == figures(STORED).keys()
    assert [key for key, row in figures(STORED).items() if not row.items() <= figures(made)[key].items()] == []


def test_writing_to_it_keeps_the_figures_that_were_not_measured(user):
    shutil.copytree(SECOND.results / "as-fast", user.folder / "results/as-fast")
    reply = user.type("baseline", "--output", "baseline.json")

    assert reply.code == 0, reply.stderr
    written = figures(json.loads((user.folder / "baseline.json").read_text()))
    assert written.keys() == figures(STORED).keys()
    assert [row["expected"] for row in written.values() if row["metric"] == "rate" and row["runs"] == 1] == [97]
    for key, row in figures(STORED).items():
        if row["cell"] == "slowed-1.0-cpu-single":
            assert row.items() <= written[key].items()


def test_it_fails_a_slower_metric_and_passes_one_within_its_tolerance(terminal):
    terminal.images = [f'Image("{name}", "1.0.0", "cpu")' for name in ("speed", "slowed")]
    terminal.check("measures", MEASURES, metrics=METRICS)
    where = f"--python {shlex.quote(sys.executable)}"
    first = terminal.type(f"dlmatrix speed-1.0-cpu-single {where}")
    assert first.code == 0, first.stderr
    hardware = terminal.outcome("measures")["measured_on"]
    assert re.fullmatch(this_machine(), hardware)

    # A figure holds only for the kind of machine that measured it, so that alone is changed.
    [theirs] = {row["hardware"] for row in STORED["baseline"]}
    terminal.write("baseline.json", FILE.read_text().replace(theirs, hardware))
    judged = terminal.type(f"dlmatrix run '*' {where} --baseline baseline.json")

    assert judged.code == 1, judged.stderr
    fine, slow = (terminal.outcome("measures", f"{name}-*") for name in ("speed", "slowed"))
    assert (fine["status"], slow["status"], slow["failure"]["kind"]) == ("passed", "failed", "metric")
    assert {one["metric"]["name"]: one["expected"] for one in fine["measurements"]} == {"rate": 100, "wait": 2.5}
