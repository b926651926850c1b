"""Every rank's figures and cases count, and a known issue excuses only what it has caused."""

import pytest

MEASURES = """
import json, os, time
rank = int(os.environ["RANK"])
time.sleep(0.5 * (1 - rank))
with open(os.environ["DLMATRIX_JOB_OUTPUT"] + "/metrics.json", "w") as file:
    file.write({files}[rank])
def test_nothing_else(): pass
"""


@pytest.mark.parametrize(
    ("second", "shape", "status", "value"),
    [
        ('{"speed": 1}', "ranks=2", "failed", 1),
        ('{"speed": 1}', "hosts=2", "failed", 1),
        ('{"speed": NaN}', "ranks=2", "failed", "NaN"),
        ('{"speed": ', "ranks=2", "failed", "unreadable in rank-1/metrics.json"),
        ('{"speed": 60}', "ranks=2, pytest=True", "passed", 60),
        ("{}", "ranks=2", "passed", 100),
    ],
)
def test_the_worst_ranks_figure_is_the_checks(project, second, shape, status, value):
    project.write("speed.py", MEASURES.format(files=['{"speed": 100}', second]))
    project.checks.append(f"Check('a', 'speed.py', {shape}, metrics=[Metric('speed', better='higher', limit=50)])")
    done = project.run()

    assert (project.outcome("a")["status"], project.outcome("a")["metrics"]) == (status, {"speed": value}), done.stdout


def test_a_known_issue_excuses_only_what_it_has_caused(project):
    cases = {
        "looked-for": ("failed", "assert 'bug 12' in 'all wrong'"),
        "compared": ("failed", "expected = 'bug 12'; assert 'all wrong' == expected"),
        "by-unittest": ("failed", "import unittest; unittest.TestCase().assertIn('bug 12', 'all wrong')"),
        "as-a-pattern": ("failed", "import unittest; unittest.TestCase().assertRegex('all wrong', 'bug 12')"),
        "in-finally": ("failed", "\n try: raise ValueError('real')\n finally: raise OSError('bug 12')"),
        "in-a-command": ("failed", "import subprocess; subprocess.run(['false', 'bug 12'], check=True)"),
        "in-except": ("xfailed", "\n try: raise ValueError('handled')\n except ValueError: raise OSError('bug 12')"),
        "as-its-message": ("xfailed", "assert 'all wrong' == 'right', 'bug 12'"),
    }
    for name, (_, body) in cases.items():
        project.check(name, f"def test_a(): {body}", "_test.py", known_issue="bug 12")
    project.check("script", f"def main(): {cases['in-finally'][1]}\nmain()", ".py", known_issue="bug 12")
    for name in ("in-finally", "in-except"):
        _, body = cases[f"{name}-on-a-worker"] = cases[f"{name}-on-import"] = cases[name]
        project.check(f"{name}-on-a-worker", f"def test_a(): {body}", "_test.py", known_issue="bug 12", args=["-n1"])
        project.check(f"{name}-on-import", f"if True: {body}", "_test.py", known_issue="bug 12")
    known, unknown = (f"python -c 'raise ValueError(\"{text}\")'" for text in ("bug 12", "wrong gradients"))
    project.check("both", f"{unknown}\n{known}", known_issue="bug 12")
    project.check("twice", f"{known}\n{known}", known_issue="bug 12")
    project.run()

    assert project.statuses() == {name: case[0] for name, case in cases.items()} | {
        "script": "failed",
        "both": "failed",
        "twice": "xfailed",
    }


@pytest.mark.parametrize("first_rank", ["pass", "raise OSError('bug 12')"])
def test_a_rank_that_skips_every_case_has_shown_nothing(project, first_rank):
    script = f"import os, pytest\ndef test_a():\n    if os.environ['RANK'] == '1': pytest.skip()\n    {first_rank}"
    project.check("a", script, "_test.py", ranks=2, known_issue="bug 12")
    project.run()

    assert project.statuses() == {"a": "failed"}
