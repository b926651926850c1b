"""Which failures are the same, from what Python, pytest and unittest really print."""

import subprocess
import sys
import textwrap

import pytest

from dlmatrix.matrix.analysis.search.faults import as_a_check, cases_run, faults_of
from dlmatrix.matrix.analysis.search.outcome import COLLECTION, Fault, Outcome
from dlmatrix.matrix.analysis.search.suspects import names_python, suspects_among
from dlmatrix.matrix.results.result import Status
from dlmatrix.runners.search.project_lines import ProjectLines

PYTEST = ["-m", "pytest", "-p", "no:cacheprovider", "test_it.py"]
SUITE = """
    import unittest, dependency

    class Cases(unittest.TestCase):
        def test_one(self):
            dependency.first()
            dependency.second()

        def test_two(self):
            pass

    if __name__ == "__main__":
        Cases().test_one()
"""
WORDED = "def first():\n    if first:\n        if first:\n            raise AttributeError('first was removed')"
REWORDED = "def inner(): raise AttributeError('there is no such thing')\ndef first(): inner()"
OTHER_KIND = "def first(): raise TypeError('first was removed')"
OTHER_LINE = "def first(): pass\ndef second(): raise AttributeError('first was removed')"


@pytest.fixture
def failing(tmp_path):
    """Runs the suite beside a dependency with this code, and gives the outcome."""
    site = tmp_path / "env/site-packages"
    site.mkdir(parents=True)

    def failing(arguments, code, suite=SUITE):
        (site / "dependency.py").write_text(code)
        (tmp_path / "test_it.py").write_text(textwrap.dedent(suite))
        env = {"PYTHONPATH": str(site), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run([sys.executable, "-B", *arguments], cwd=tmp_path, env=env, check=False, **streams)
        check = as_a_check(done.stdout, done.returncode)
        lines = ProjectLines(["test_it.py"], lambda name: (tmp_path / name).read_bytes())
        faults = tuple(faults_of(check, done.stdout, lines.place_of))
        return Outcome(Status.FAILED, faults=faults, cases_run=cases_run(done.stdout, check))

    return failing


@pytest.mark.parametrize(
    "arguments",
    [
        ["test_it.py"],
        ["-m", "unittest", "test_it"],
        PYTEST,
        *(pytest.param([*PYTEST, "-q", f"--tb={style}"], marks=pytest.mark.slow) for style in ("short", "native")),
    ],
)
def test_the_same_exception_at_the_same_line_is_the_same_failure_in_any_words(failing, arguments):
    [fault] = failing(arguments, WORDED).faults

    assert fault.error.endswith("AttributeError: first was removed")
    assert suspects_among(["other", "dependency"], fault) == ["dependency"]
    assert failing(arguments, REWORDED, suite=f"\n\n{SUITE}").faults == (fault,)
    assert failing(arguments, OTHER_KIND).faults != (fault,)
    assert failing(arguments, OTHER_LINE).faults != (fault,)


@pytest.mark.parametrize("arguments", [["-m", "unittest", "test_it"], pytest.param(PYTEST, marks=pytest.mark.slow)])
def test_a_suite_that_runs_to_its_end_has_got_past_a_failed_import(failing, arguments):
    imports, runs = failing(arguments, "from collections import Gone"), failing(arguments, WORDED)
    [fault] = imports.faults

    assert (fault.case, names_python(fault), imports.cases_run, runs.cases_run) == (COLLECTION, True, 0, 2)
    assert runs.got_past(fault, imports.cases_run)
    assert not imports.got_past(runs.faults[0], runs.cases_run)
    assert not runs.got_past(Fault("a case of a longer suite", "x"), 3)


def test_with_no_line_of_the_project_a_failure_is_known_by_its_words_on_any_path_and_version():
    def fault(error):
        [found] = faults_of(as_a_check(error, 1), error, lambda *_: None)
        return found

    assert fault("OSError: /envs/a1/lib/x.so needs 1.26.4") == fault("OSError: /envs/b2/lib/x.so needs 2.0.0rc1")
    assert fault("KeyError: 'left'") != fault("KeyError: 'right'")


def test_a_line_is_the_projects_wherever_it_is_installed_and_a_namesake_is_not():
    names = ["src/lib/__init__.py", "src/lib/numpy/__init__.py", "src/lib/json.py"]
    lines = ProjectLines(names, lambda name: b"same\nsame\n")

    assert lines.place_of("/env/site-packages/lib/json.py", 1) == lines.place_of("src/lib/json.py", 1) is not None
    assert lines.place_of("src/lib/json.py", 1) != lines.place_of("src/lib/json.py", 2)
    assert lines.place_of("/env/site-packages/numpy/__init__.py", 1) is None
    assert lines.place_of("/usr/lib/python3.12/json.py", 1) is None


@pytest.mark.parametrize(("clue", "package"), [("yaml", "pyyaml"), ("np", "numpy"), ("cv2", "opencv-python-headless")])
def test_a_module_leads_to_its_package(clue, package):
    assert suspects_among(["six", package], Fault(None, "", clues=("unknown", clue))) == [package]
