"""`bisect --command`, in a project that has no noxfile."""

import json
import sys
from datetime import date
from pathlib import Path

import pytest

from tests.libraries.toys import make_library
from tests.search.toys import JUNE, LEFT, paste

WORKS = "python works.py"
slow = pytest.mark.slow


@pytest.fixture
def application(project, history):
    """It needs left, and its tests need right."""
    project.write("requirements.txt", "left")
    project.write("requirements-test.txt", "right")
    project.write("works.py", "import left, right\nopen('litter', 'w')\nassert left.version < '2', 'left has changed'")


def test_it_needs_no_set_up_and_leaves_the_project_alone(project, index, application, search):
    found = search("bisect", WORKS, *JUNE)

    assert (found["code"], found["first_bad"], found["culprits"]) == (0, "2024-06-16", [LEFT])
    assert (found["verdict"], found["cell"]) == (f"left 2.0 broke `{WORKS}`.", None)
    assert sorted(path.name for path in project.folder.iterdir()) == sorted(
        ["requirements.txt", "requirements-test.txt", "works.py"]
    )
    assert "left has changed" in paste(project, index, found["reproduce"]).stderr


def test_an_error_that_is_reworded_later_is_the_same_failure(project, index, search):
    raising = "def __getattr__(name): raise AttributeError({!r})".format
    index.add("left", "1.0", "2024-01-01", code="gone = 1")
    index.add("left", "2.0", "2024-06-10", code=raising("gone was removed in 2.0"))
    index.add("left", "3.0", "2024-06-20", code=raising("no attribute of that name"))
    project.write("works.py", "import left\nleft.gone")
    found = search("bisect", WORKS, "--with", "left", *JUNE)

    assert found["culprits"] == [LEFT | {"good": "1.0"}]
    assert found["runs"] - found["confirmations"] <= 4


@slow
def test_an_end_that_cannot_be_judged_does_not_end_the_search(project, index, application, search):
    index.add("right", "0.1", "2023-01-01", code="raise OSError('too old')")
    index.add("left", "0.1", "2023-01-01")
    found = search("bisect", WORKS, "--good", "2023-02-01", "--bad", "2024-06-30")

    assert found["culprits"] == [LEFT]
    assert "2023-02-01, fails in another way" in found["warnings"][0]


def test_two_lock_files(project, application, search):
    project.write("old.txt", "left==1.0\nright==1.0")
    project.write("pylock.toml", "[[packages]]\nname='left'\nversion='2.1'\n[[packages]]\nname='right'\nversion='1.1'")
    project.write("requirements.txt", "left>=2")
    found = search("bisect", WORKS, "--good", "old.txt", "--bad", "pylock.toml")

    assert (found["last_good"], found["first_bad"], found["culprits"]) == ("old.txt", "pylock.toml", [LEFT])


@slow
def test_of_a_uv_lock_only_what_the_project_needs_is_installed(project, application, search):
    table = "[[package]]\nname = '{}'\nversion = '{}'\n".format
    project.write("old.lock", table("left", "1.0") + table("right", "1.0") + table("only-on-windows", "1.0"))
    found = search("bisect", WORKS, "--good", "old.lock")

    assert (found["first_bad"], found["culprits"]) == ("today's packages", [LEFT])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--good", "yesterday"], "yesterday is no date, no file and no commit"),
        pytest.param(["--on", "ec2"], "cannot take --on ec2", marks=slow),
        pytest.param(["--good", "requirements.txt"], "pins no package", marks=slow),
        pytest.param(["--good", "works.py", "--bad", "2024-06-01"], "not of one kind", marks=slow),
        pytest.param(["--bad", "requirements.txt"], "Give the lock file that passed as --good", marks=slow),
        pytest.param(["--python", "3.99"], "neither find nor download Python 3.99", marks=slow),
        pytest.param(["--pytest-args", "-x"], "cannot take --pytest-args -x", marks=slow),
    ],
)
def test_bad_input_runs_nothing(plain, index, application, flags, message):
    done = plain.dlmatrix("bisect", "--command", WORKS, *flags, env=index.env)

    assert (done.returncode, message in done.stdout, "[1]" in done.stdout) == (1, True, False), done.stdout


@slow
def test_a_dry_run_says_what_would_be_installed(plain, application):
    done = plain.dlmatrix("bisect", "--command", "pytest -x", "--dry-run")

    assert (done.returncode, "installs pytest, requirements.txt, requirements-test.txt" in done.stdout) == (0, True)


@slow
def test_a_command_that_does_not_start_blames_nothing(application, search):
    found = search("bisect", "no-such-program", *JUNE)

    assert (found["code"], found["culprits"]) == (1, [])
    assert "The command did not start" in found["inconclusive"]


@slow
def test_what_the_command_leaves_running_is_ended(tmp_path, application, search):
    found = search("bisect", f"sleep 600 & echo $! >> {tmp_path}/pids; {WORKS}", *JUNE)

    assert found["culprits"] == [LEFT]
    for pid in (tmp_path / "pids").read_text().split():
        assert not Path(f"/proc/{pid}").exists() or ") Z " in Path(f"/proc/{pid}/stat").read_text()


@slow
def test_a_library_is_installed_with_its_extra_for_tests_and_built_only_at_the_ends(project, index, history, search):
    index.add("tool", "1.0")
    built = project.folder.parent / "built"
    packed = ["!wheel.writestr('mylib.py', 'import left')", f"!open({str(built)!r}, 'a').write('.')"]
    make_library(project, packed, requires=["tool"], metadata="Requires-Dist: left\n")
    settings = (project.folder / "pyproject.toml").read_text().partition("dynamic")[0]
    project.write("pyproject.toml", settings + "version='1.0'\ndependencies=['left']\noptional-dependencies.test=[]")
    found = search("bisect", "python -c \"import mylib; assert mylib.left.version < '2'\"", *JUNE)

    assert (found["culprits"], "installs .[test]" in found["said"]) == ([LEFT], True)
    assert built.read_text() == "..."  # the third is for the Reproduce line
    assert "AssertionError" in paste(project, index, found["reproduce"]).stderr


@slow
def test_trials_run_only_the_failing_case_if_it_fails_alone(project, tmp_path, index, history, search):
    index.add_pytest()
    project.write(
        "test_it.py",
        f"""
        import left, time
        def test_slow():
            open({str(tmp_path / "slow")!r}, "a").write(".")
            time.sleep(5)
        def test_left():
            assert left.version < "2"
        """,
    )
    found = search("bisect", "python -m pytest", "--with", "left", *JUNE)

    assert (found["culprits"], "with test_left alone: failed" in found["said"]) == ([LEFT], True)
    assert len((tmp_path / "slow").read_text()) == 4 < found["runs"]  # the ends, the pin and the Reproduce line


@slow
def test_trials_stay_within_the_caches_bound(project, index, application, search):
    assert search("bisect", WORKS, *JUNE, "--max-cache", "0.000001")["culprits"] == [LEFT]
    assert not list(project.folder.parent.glob(".cache/dlmatrix/downloads/*"))


@slow
def test_python_is_a_suspect_where_the_good_day_came_before_it(project, index, application, search):
    minor = sys.version_info.minor
    project.write("works.py", f"import left, sys\nassert sys.version_info < (3, {minor - 1})")
    index.add("left", "0.1", "2016-01-01")
    index.add("right", "0.1", "2016-01-01")
    good = date(2011 + minor - 2, 12, 1)
    found = search("bisect", WORKS, "--good", str(good), "--bad", "2026-06-30", PYENV_ROOT=Path.home() / ".pyenv")

    python = {"package": "python", "good": f"3.{minor - 2}", "bad": f"3.{minor - 1}", "left_open": []}
    assert (found["culprits"], found["pins"]) == ([python], []), json.dumps(found, indent=1)
    assert found["verdict"].startswith(f"Python 3.{minor - 1} broke")


@slow
def test_python_is_a_suspect_where_two_lock_files_were_made_for_different_ones(project, application, search):
    minor = sys.version_info.minor
    project.write("works.py", f"import left, sys\nassert sys.version_info < (3, {minor})")
    project.write("old.txt", f"# This file is autogenerated by pip-compile with Python 3.{minor - 1}\nleft==1.0")
    project.write("new.txt", "left==2.0")
    found = search("bisect", WORKS, "--good", "old.txt", "--bad", "new.txt", PYENV_ROOT=Path.home() / ".pyenv")

    assert [(one["package"], one["bad"]) for one in found["culprits"]] == [("python", f"3.{minor}")]
