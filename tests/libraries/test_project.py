"""A pytest check runs as by hand: in the project, with its settings, on its installed build."""

import shlex
import sys

import pytest

from tests.libraries.toys import cases, git, make_library, make_wheel
from tests.project import CELL

MINE = 'Check("mine", "tests")'


def test_the_settings_in_pyproject_toml_hold(project):
    settings = 'filterwarnings = ["error"]\nxfail_strict = true\npython_files = ["test_*.py", "check_*.py"]'
    project.write("pyproject.toml", f"[tool.pytest.ini_options]\n{settings}")
    project.write("tests/check_b.py", "def test_broken(): assert False")
    project.write(
        "tests/test_a.py",
        """
        import warnings, pytest
        def test_deprecated(): warnings.warn("removed in the next release", FutureWarning)
        @pytest.mark.xfail
        def test_strict(): pass
        """,
    )
    project.checks.append(MINE)
    run = project.run()

    assert list(cases(project).values()) == ["failed"] * 3
    assert "\ntests/check_b.py:1: AssertionError" in project.log("mine").read_text()
    assert "../" not in run.stdout


def test_each_check_runs_from_the_root_of_its_own_copy(project):
    project.write("conftest.py", "")
    project.write("testing/base.py", "X = 1")
    project.write("tests/data/x.txt", "hi")
    project.write("tests/test_ignored.py", "raise SystemExit")
    project.write(
        "tests/test_a.py",
        """
        import pathlib
        from testing.base import X
        def test_data(cache):
            path = pathlib.Path("tests/data/x.txt")
            assert path.read_text() == "hi"
            path.write_text("changed")
        """,
    )
    for name in ("one", "two"):
        project.checks.append(f'Check("{name}", "tests", args=["--ignore=tests/test_ignored.py"])')
    project.check("script", 'test -z "$(ls -A)"')
    project.run()

    assert project.statuses() == {"one": "passed", "two": "passed", "script": "passed"}
    assert (project.folder / "tests/data/x.txt").read_text() == "hi"
    assert not (project.folder / ".pytest_cache").exists()


def test_what_git_ignores_stays_at_home_unless_named(project):
    git(project.folder, "init")
    project.write(".gitignore", ".env\ndata/")
    for name in (".env", "data/big.bin", "new.txt", "results/old/kept.txt", "venv/pyvenv.cfg", "venv/lib/x.py"):
        project.write(name, "")
    project.check("all", 'cd "$DLMATRIX_JOB_FILES"; find . -type f | LC_ALL=C sort', files=["."])
    project.write("tests/test_a.py", "import os\ndef test_a(): assert {'.env', 'data'} & {*os.listdir()} == {'data'}")
    project.checks.append('Check("mine", "tests", files=["data"])')
    project.run()

    sent = ["./.gitignore", "./all.sh", "./new.txt", "./noxfile.py", "./tests/test_a.py"]
    assert project.log("all").read_text().split() == sent
    assert project.statuses() == {"all": "passed", "mine": "passed"}


@pytest.mark.parametrize(("package", "tests"), [("mylib", "tests"), ("mylib", "mylib/tests"), ("src/mylib", "tests")])
def test_the_build_is_imported_and_not_its_sources(project, package, tests):
    built = "!wheel.writestr('mylib/compiled.py', '')"
    settings = "[tool.pytest.ini_options]\npythonpath = ['.', 'src']"
    make_library(project, [f"{package}/__init__.py", built], settings=settings)
    for name in (f"{package}/__init__.py", f"{package}/forgotten.py", f"{tests}/__init__.py", f"{tests}/helper.py"):
        project.write(name, "")
    project.write(
        f"{tests}/test_a.py",
        """
        import subprocess, sys
        from . import helper
        def test_compiled(): import mylib.compiled
        def test_in_a_child(): subprocess.run([sys.executable, "-c", "import mylib.compiled"], check=True)
        def test_forgotten(): import mylib.forgotten
        """,
    )
    project.checks.append(f'Check("mine", "{tests}")')
    project.run("--with", ".")

    assert list(cases(project).values()) == ["passed", "passed", "failed"]
    assert (project.folder / package / "forgotten.py").exists()


def test_reuse_sees_an_edit_anywhere_in_the_project(project):
    project.write("tests/test_a.py", "def test_a(): pass")
    project.checks.append(MINE)
    recipes = []
    for text in ("one", "one", "two"):
        project.write("elsewhere/notes.txt", text)
        project.run()
        recipes.append(project.outcome("mine")["recipe"])

    assert recipes[0] == recipes[1] != recipes[2]


@pytest.mark.lab
def test_the_version_and_the_data_files_are_those_that_git_gives(project):
    project.write(
        "pyproject.toml",
        """
        build-system = {requires = ["setuptools", "setuptools-scm"], build-backend = "setuptools.build_meta"}
        project = {name = "mylib", dynamic = ["version"]}
        [tool.setuptools_scm]
        """,
    )
    project.write("src/mylib/__init__.py", "")
    project.write("src/mylib/table.csv", "")
    project.check("data", "import mylib; open(mylib.__path__[0] + '/table.csv')", ".py")
    for command in ("init", "add .", "commit -m one", "tag v2.0.0rc1", "commit --allow-empty -m two"):
        git(project.folder, *command.split())
    done = project.run("--with", ".")

    assert done.returncode == 0, done.stdout
    version, _, commit = project.result()["packages"]["mylib"].partition("+g")
    assert version == "2.0.0rc2.dev1"
    assert commit
    assert git(project.folder, "rev-parse", "HEAD").startswith(commit)

    git(project.folder, "rm", "--cached", "src/mylib/table.csv")
    assert "git no longer tracks src/mylib/table.csv" in project.dlmatrix("report", "--strict").stdout
    assert "FileNotFoundError" in project.run("--with", ".").stdout


def test_one_rank_of_pytest_and_launcher_none_are_told_of_no_launcher(project):
    look = """
        import os
        def test_look():
            signs = [name for name in os.environ if name.startswith(("RANK", "LOCAL_", "WORLD_", "GROUP_", "MASTER_"))]
            assert signs == []
        test_look()
        print("ranks:", os.environ["DLMATRIX_JOB_RANKS"])
    """
    project.write("test_look.py", look)
    project.checks += ['Check("one", "test_look.py")', 'Check("told", "test_look.py", launcher="processes")']
    project.checks.append('Check("two", "test_look.py", launcher="none", ranks=2, memory_gib=0.1)')
    project.check("script", look, ".py", launcher="none", ranks=2, memory_gib=0.1)
    project.check("known", "raise KeyError('old')", ".py", launcher="none", known_issue="KeyError")
    project.run()

    passed = dict.fromkeys(["one", "two", "script"], "passed")
    assert project.statuses() == {**passed, "told": "failed", "known": "xfailed"}
    assert project.log("script").read_text() == "ranks: 2\n"


def test_a_hang_is_named_with_its_stack(project):
    project.write("tests/test_a.py", "import time\ndef wait(): time.sleep(600)\ndef test_hangs(): wait()")
    project.checks.append('Check("mine", "tests", timeout=6)')
    project.run()

    assert project.outcome("mine")["reason"] == "timed out after 6 s (in tests/test_a.py::test_hangs)"
    assert 'test_a.py", line 2 in wait' in project.log("mine").read_text()


def test_the_rerun_line_selects_the_failed_cases_and_its_result_is_partial(project):
    project.write(
        "tests/test_a.py",
        """
        import pytest
        @pytest.mark.parametrize("word", ["good", "it's bad"])
        def test_word(word): assert word == "good"
        """,
    )
    project.checks.append(MINE)
    project.run()
    _, *arguments = shlex.split(project.outcome("mine")["rerun"])
    project.nox(*arguments)
    assert cases(project) == {"tests/test_a.py::test_word[it's bad]": "failed"}

    assert project.run("--reuse", "--pytest-args", "--maxfail=1 -k good").returncode == 0
    assert project.result()["partial"]
    assert project.outcome("mine")["recipe"] is None
    assert project.nox("-s", "report", "--", "--strict").returncode == 1


def test_live_prints_a_line_while_the_check_is_still_running(project, tmp_path):
    go = tmp_path / "go"
    script = 'echo "waiting with $TOKEN"; until [ -e "$GO" ]; do sleep 0.05; done; printf done'
    project.check("slow", script, env={"GO": str(go)}, secrets="TOKEN", timeout=60)
    process = project.start("-s", CELL, "--", "--python", sys.executable, "--live", env={"TOKEN": "hf_123456789"})
    line = next(line for line in process.stdout if "waiting" in line)
    go.touch()
    rest = process.stdout.read()

    assert project.finish(process).returncode == 0
    assert line == f"{CELL}/slow | waiting with [hidden]\n"
    assert f"{CELL}/slow | done\n" in rest


@pytest.mark.parametrize("tests", ["tests", "mylib/tests"])
def test_coverage_measures_a_package_that_lies_at_the_projects_root(project, tests):
    settings = "[tool.pytest.ini_options]\naddopts = '--cov=mylib --cov-fail-under=100'"
    make_library(project, ["mylib/__init__.py"], settings=settings)
    project.write("mylib/__init__.py", "def one():\n    return 1")
    project.write("mylib/tests/__init__.py" if "/" in tests else "README", "")
    project.write(f"{tests}/test_a.py", "import mylib\ndef test_a(): assert mylib.one() == 1")
    project.checks.append(f'Check("mine", "{tests}")')

    assert project.run("--with", ".").returncode == 0


def test_a_helper_package_called_test_that_the_wheel_lacks_is_named(project):
    make_library(project, ["mylib/__init__.py"])
    for name in ("conftest.py", "mylib/__init__.py", "mylib/test/__init__.py"):
        project.write(name, "")
    project.write("tests/test_a.py", "def test_a(): import mylib.test")
    project.checks.append(MINE)
    project.run("--with", ".")

    assert project.outcome("mine")["warnings"][0].startswith("mylib/test is not in the installed build")


def test_a_later_version_of_a_wheel_opens_the_gate_that_is_told_of_it(project, tmp_path):
    project.check("a", "import friend; assert friend.version == '1.1'", ".py")
    for version in ("1.0", "1.1"):
        wheel = make_wheel(tmp_path / version, "friend", version)
        project.run("--with", wheel)

    assert project.nox("-s", "report", "--", "--strict").returncode == 1
    assert project.nox("-s", "report", "--", "--strict", "--with", wheel).returncode == 0
