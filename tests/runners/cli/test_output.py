"""What a person sees while a run goes on, and when it has ended."""

import os
import pty
import sys
from contextlib import suppress
from types import SimpleNamespace

import pytest

from dlmatrix.matrix.results.result import Status
from dlmatrix.runners.cli.output import fitted_to_terminal
from dlmatrix.runners.store.overview import overview
from dlmatrix.runners.support import progress
from tests.project import DLMATRIX, Project

SUITE = """
    import pytest
    import helpers

    @pytest.mark.parametrize("number", range(30))
    def test_fine(number):
        pass

    def test_settings():
        helpers.read("{")
"""
HELPERS = "import json\n\ndef read(text):\n    return json.loads(text)\n"
SCRIPT = "import fractions\n\ndef main():\n    fractions.Fraction(1, 0)\n\nmain()\n"
OWN_LINES = ["tests/helpers.py:4: return json.loads(text)", "script.py:4: fractions.Fraction(1, 0)"]


@pytest.fixture(scope="module")
def broken(tmp_path_factory):
    """A project with two faults, and what its run of two cells printed."""
    project = Project(tmp_path_factory.mktemp("output") / "my projéct")
    project.write("tests/test_a.py", SUITE)
    project.write("tests/helpers.py", HELPERS)
    project.checks.append('Check("tests", "tests", pytest=True)')
    project.check("script", SCRIPT, ".py")
    project.images.append('Image("toy", "2.0.0", "cpu")')
    return project, project.dlmatrix("run", "*", "--python", sys.executable).stdout


def test_a_run_ends_on_each_cause_once_then_the_grid_and_the_verdict(broken):
    _, printed = broken
    landmarks = ["JSONDecodeError", "ZeroDivisionError", "\n2.0    FAILED", "\nFAILED: toy-1.0-cpu-single (tests, "]
    assert [printed.count(landmark) for landmark in landmarks] == [1, 1, 1, 1], printed
    assert sorted(landmarks, key=printed.index) == landmarks
    assert "test_fine" not in printed


@pytest.mark.parametrize("style", ["table", "markdown", "html", "junit"])
def test_every_format_names_the_users_own_line(broken, style):
    project, printed = broken
    project.dlmatrix("report", "--format", style, "--output", style)
    report = (project.folder / style).read_text()
    for line in OWN_LINES:
        assert line in report.replace("\\", "")
        assert f"\n  At: {line}\n" in printed
    assert "/files/checks/" not in report or style == "junit"  # which has each traceback whole


def test_a_small_report_fits_one_screen_and_verbose_has_the_rest(broken):
    project, _ = broken
    report, verbose = (project.dlmatrix("report", *flags).stdout for flags in ([], ["--verbose"]))
    assert len(report.splitlines()) <= 30, report
    assert [word in report for word in ("test_fine", "Tested")] == [False, False]
    assert [word in verbose for word in ("test_fine", "Tested")] == [True, True]


def test_a_terminal_shows_what_is_left_and_a_log_gets_plain_lines(project, broken):
    project.check("quick", "true")
    project.check("slow", "sleep 1")
    ours, theirs = pty.openpty()
    arguments = "run", "*", "--python", sys.executable
    process = project.start(*arguments, program=DLMATRIX, stdout=theirs, env={"TERM": "xterm"})
    os.close(theirs)
    shown = b""
    with suppress(OSError):  # the end of a terminal's output
        while True:
            shown += os.read(ours, 4096)
    os.close(ours)

    assert process.wait() == 0
    assert b"0 of 1 cell done, " in shown
    assert b"quick: passed in" not in shown
    assert "toy-1.0-cpu-single/script: failed in" in broken[1]
    assert "\x1b" not in broken[1]


def test_a_terminal_gets_sentences_wrapped_at_spaces_and_commands_whole(monkeypatch):
    text = "  runs one-check and another-check\nRerun: dlmatrix CELL --check one\nname    status and more"
    assert fitted_to_terminal(text) == text

    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "22")
    assert fitted_to_terminal(text) == text.replace("and another", "and\n    another")


def test_among_many_cells_the_red_and_the_begun_are_shown():
    cells = {f"done-{number}": [Status.PASSED] for number in range(20)}
    lines = overview(cells | {"red": [Status.FAILED, Status.PASSED], "begun": [Status.PASSED, None, None]})
    assert lines[0] == "21 of 22 cells done, 2 checks left"
    assert lines[-3:] == ["  red     1 failed, 1 passed", "  begun   1 passed, 2 left", "  and 12 other cells"]


def test_a_host_costs_from_its_launch_to_its_end(monkeypatch):
    hours = iter([0, 1, 2, 4])
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: 3600 * next(hours)))
    spending = progress.Spending()
    spending.begin("first", 10)
    spending.begin("second", 1)
    spending.end("first")
    assert spending.so_far() == 2 * 10 + 3 * 1


def test_a_plan_names_its_fallbacks_and_only_on_request_what_it_rejected(project):
    project.images = ['Image("toy", "1.0.0", "gpu", uri="127.0.0.1:9/toy:1")']
    project.check("hello", "true")
    plain, verbose = (project.dlmatrix("plan", "*", "--on", "ec2", *flags).stdout for flags in ([], ["--verbose"]))
    assert "  if there is no capacity: " in plain
    assert ("\n  not " in plain, "\n  not " in verbose) == (False, True)
