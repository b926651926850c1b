"""From passing runs to a baseline, and from that to a failure, through real nox."""

import json

from dlmatrix import Metric

REPORT_SPEED = 'echo "{\\"speed\\": $(cat "$SPEED")}" > "$DLMATRIX_JOB_OUTPUT/metrics.json"'


def test_a_check_that_got_slower_fails_and_is_not_reused(project):
    speed, file = project.write("speed", "100"), project.folder / "baseline.json"
    project.check("a", REPORT_SPEED, env={"SPEED": str(speed)}, metrics=[Metric("speed", better="higher")])
    project.run()
    other_machine = {"cell": "*", "check": "a", "hardware": "p5.48xlarge", "metric": "speed", "expected": 1}
    file.write_text(json.dumps({"baseline": [other_machine]}))
    written = project.nox("-s", "baseline", "--", "--output", file.name)

    assert "fewer than 3 runs" in written.stdout
    assert [entry["expected"] for entry in json.loads(file.read_text())["baseline"]] == [1, 100]

    speed.write_text("70")
    assert project.run().returncode == 0
    assert project.run("--baseline", file.name, "--reuse").returncode == 1
    outcome = project.outcome("a")
    assert outcome["reason"] == "speed was 70 and then 70, below its baseline of 100 by more than 10% (-30.0%)"
    assert (outcome["attempts"], outcome["failure"]["kind"]) == (2, "metric")
    report = " ".join(project.nox("-s", "report", "--", "--verbose").stdout.split())
    assert "speed 70 (-30.0% on its baseline of 100)" in report

    def gate(*flags):
        return project.nox("-s", "report", "--", "--strict", *flags).returncode

    project.run()
    assert gate() == 1
    project.run("--results", "unjudged")
    assert (gate("--results", "unjudged"), gate("--results", "unjudged", "--baseline", file.name)) == (0, 1)
    speed.write_text("95")
    project.run()
    assert gate("--baseline", file.name) == 0
