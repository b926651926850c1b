"""--dry-run shows the plan, and runs nothing."""

import sys

import pytest

from tests.project import CELL
from tests.search.dated_index import DatedIndex

COMMANDS = {
    "run": ["run", "toy-*"],
    "a cell": [CELL],
    "shell": ["shell", CELL, "--command", 'touch "$MARK"'],
    "bisect": ["bisect", CELL, "--with", "left", "--good", "2024-01-01"],
    "supported": ["supported", CELL, "--package", "left"],
}


@pytest.fixture
def env(project, tmp_path):
    index = DatedIndex(tmp_path / "index")
    index.add("left", "1.0")
    project.images = ['Image("toy", "1.0.0", "cpu", uri="example.invalid/toy:1", wheels=["toy"])']
    project.check("hello", 'touch "$MARK"')
    yield {**index.env, "MARK": tmp_path / "ran"}
    index.close()


@pytest.mark.parametrize("arguments", COMMANDS.values(), ids=COMMANDS)
def test_each_command_that_could_run_something(project, env, arguments):
    done = project.dlmatrix(*arguments, "--on", "local", "--dry-run", env=env)

    assert (done.returncode, "Nothing is launched" in done.stdout, CELL in done.stdout) == (0, True, True), done.stdout
    assert not env["MARK"].exists()
    assert not (project.folder / "results").exists()
    assert not list(project.folder.parent.glob(".cache/dlmatrix/*/*"))

    project.dlmatrix(*arguments, "--on", "local", env=env)
    assert env["MARK"].exists()


@pytest.mark.parametrize("selection", [["-s", CELL], ["-j", "2", "-t", "cell"]])
@pytest.mark.parametrize(("flags", "variables", "code"), [(["--dry-run"], {}, 0), ([], {"DLMATRIX_DRY_RUN": "1"}, 1)])
def test_through_nox_and_only_the_flag_counts_as_success(project, env, selection, flags, variables, code):
    done = project.nox(*selection, "--", "--python", sys.executable, *flags, env=env | variables)

    assert (done.returncode, "Nothing is launched" in done.stdout) == (code, True), done.stdout
    assert not env["MARK"].exists()


def test_on_ec2_it_shows_the_cost_and_needs_no_account(project, env):
    done = project.dlmatrix("run", CELL, "--on", "ec2", "--dry-run", env=env)

    assert done.returncode == 0, done.stdout
    assert done.stdout.startswith(project.dlmatrix("plan", CELL, "--on", "ec2", env=env).stdout)


@pytest.mark.parametrize(("flags", "variables"), [(["--dry-run"], {}), ([], {"DLMATRIX_DRY_RUN": "1"})])
def test_init_names_its_files_and_writes_none(project, tmp_path, flags, variables):
    (folder := tmp_path / "empty").mkdir()
    done = project.dlmatrix("init", *flags, cwd=folder, env=variables)

    assert (done.returncode, "noxfile.py" in done.stdout, list(folder.iterdir())) == (0, True, [])
