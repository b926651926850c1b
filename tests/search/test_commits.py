"""Searches in which a commit may be at fault: ours, and `git bisect run`."""

import os
import shlex
import subprocess

import pytest

from tests.libraries.toys import git
from tests.project import CELL, DLMATRIX, REPOSITORY, laptop_environment
from tests.search.toys import LEFT, wheels

slow = pytest.mark.slow
WORKS = "import os\nassert open(os.path.join(os.path.dirname(__file__), 'state')).read() == 'fine', 'the state'\n"


def commit(project, subject, **files):
    for name, text in files.items():
        project.write(name, text)
    git(project.folder, "add", "--all")
    git(project.folder, "commit", "--quiet", "--allow-empty", "--message", subject)
    return git(project.folder, "rev-parse", "HEAD").strip()


@pytest.fixture
def commits(project):
    """Five commits, none of which has the noxfile. The third breaks the check."""
    git(project.folder, "init", "--quiet")
    wheels(project)
    project.check("works", WORKS, ".py", files=["state"])
    project.write(".gitignore", "results\nnoxfile.py\n__pycache__")
    return [commit(project, f"Number {at}", state="broken" if at >= 2 else "fine") for at in range(5)]


def test_two_commits_are_searched_in_a_copy(project, commits, search):
    project.write("unsaved", "work")
    before = git(project.folder, "status", "--porcelain", "--branch"), git(project.folder, "reflog")
    found = search("bisect", "python works.py", "--good", "HEAD~4")

    assert found["commit"] == {"good": commits[1], "bad": commits[2], "subject": "Number 2"}
    assert found["verdict"] == f"Commit {commits[2][:7]} broke `python works.py`: Number 2"
    assert (git(project.folder, "status", "--porcelain", "--branch"), git(project.folder, "reflog")) == before


@slow
def test_commits_from_before_the_noxfile_are_run_with_todays(commits, ask):
    found = ask("bisect", "--good", commits[1], "--bad", commits[3])

    assert (found["commit"]["bad"], found["culprits"]) == (commits[2], [])
    assert found["reproduce"].startswith(f"nox -s {CELL} --")


def test_a_commit_is_not_helped_by_a_wheel_of_the_cell_that_its_requirements_lack(project, index, ask):
    index.add("numeric", "1.0")
    index.add("dep", "1.0")
    index.add_pytest()
    project.images = ['Image("toy", "1.0.0", "cpu", wheels=["toy==1.0.0", "numeric"], is_built_in=True)']
    project.checks = ['Check("tests", ".", pytest=True)']
    git(project.folder, "init", "--quiet")
    project.write(".gitignore", "results\nnoxfile.py\n__pycache__")
    project.write("requirements.txt", "dep")
    good = commit(project, "Use dep", **{"test_a.py": "def test_a(): import dep"})
    bad = commit(project, "Use numeric", **{"test_a.py": "def test_a(): import numeric"})
    found = ask("bisect", "--good", good, "--bad", bad, "--with-requirements", "requirements.txt")

    assert found["commit"], found["verdict"]
    assert found["commit"]["bad"] == bad


@slow
def test_a_check_that_is_newer_than_a_commit_is_taken_from_today(project, commits, ask):
    project.check("new", WORKS, ".py", files=["state"])

    assert ask("bisect", "--check", "new", "--good", commits[0], "--bad", "HEAD")["commit"]["bad"] == commits[2]


@slow
def test_with_no_good_commit_it_steps_back_and_what_is_not_committed_is_a_suspect(project, commits, search):
    assert search("bisect", "python works.py", "--bad", "HEAD")["commit"]["bad"] == commits[2]
    commit(project, "Mend it", state="fine")
    project.write("state", "broken again")

    assert search("bisect", "python works.py", "--good", "HEAD")["verdict"].startswith("The changes that are not")


@slow
def test_ends_in_the_wrong_order_are_refused(plain, index, commits):
    done = plain.dlmatrix("bisect", "--command", "true", "--good", commits[3], "--bad", commits[1], env=index.env)

    assert (done.returncode, "Swap --good and --bad" in done.stdout) == (1, True)


@slow
@pytest.mark.parametrize("at_fault", ["the commit", "the package"])
def test_of_a_commit_and_a_package_that_both_changed_it_finds_which_is_at_fault(project, index, commits, ask, at_fault):
    wheels(project, "left")
    index.add("left", "1.1")
    condition = "left.version < '2'" if at_fault == "the package" else "left"
    commit(project, "Mend it", state="fine", **{"works.py": f"{WORKS}import left\nassert {condition}"})
    assert project.nox("-s", CELL, env=index.env).returncode == 0
    index.add("left", "2.0")
    suspect = commit(project, "A suspect", state="broken" if at_fault == "the commit" else "fine")
    commit(project, "An innocent one")
    assert project.nox("-s", CELL, env=index.env).returncode == 1
    found = ask("bisect")

    expected = (suspect, []) if at_fault == "the commit" else (None, [LEFT])
    assert (found["commit"] and found["commit"]["bad"], found["culprits"]) == expected


def test_git_bisect_run_skips_the_commits_that_are_older_than_the_noxfile(project, index):
    git(project.folder, "init", "--quiet")
    wheels(project)
    project.check("works", WORKS, ".py", files=["state"])
    project.write(".gitignore", "results\n__pycache__")
    first, *_ = [commit(project, f"Early {at}", state="fine") for at in range(4)]
    project._write_noxfile()
    commit(project, "Add the noxfile")
    culprit = commit(project, "Break it", state="broken")
    env = laptop_environment(project.folder.parent) | index.env | {"PYTHONPATH": str(REPOSITORY)}
    line = f"git bisect start HEAD {first} && git bisect run {shlex.join([*DLMATRIX, CELL])}"
    done = subprocess.run(line, shell=True, cwd=project.folder, env=env, capture_output=True, text=True, check=False)

    assert f"{culprit} is the first bad commit" in done.stdout, done.stdout + done.stderr
    assert "older than the noxfile" in done.stderr


@slow
def test_under_git_bisect_run_an_error_is_not_bad(project, index, commits):
    wheels(project, "no-such-package")
    git(project.folder, "bisect", "start")

    assert project.dlmatrix(CELL, env=index.env).returncode == 1
    assert project.dlmatrix(CELL, env=index.env | {"GIT_EXEC_PATH": os.devnull}).returncode == 125
