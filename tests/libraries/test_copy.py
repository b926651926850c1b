"""A pytest check's copy of the project is what git has, pytest alone says what is collected, and outputs come back."""

import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.libraries.toys import cases, git, make_library, make_package, make_wheel
from tests.project import CELL, NOX, Project

BARE = 'Check("mine", ".", pytest=True)'
PASSES = "def test_a(): pass"


def commit(folder):
    for command in ("init", "add .", "commit -m one"):
        git(folder, *command.split())


def test_tracked_files_modes_and_links_are_as_git_has_them(project, tmp_path):
    for name in ("results/golden.txt", "build/lib/kept.py", "data/plain.txt", "run.sh"):
        project.write(name, name)
    (project.folder / "run.sh").chmod(0o755)
    (tmp_path / "outside.txt").write_text("outside")
    links = {"file": "data/plain.txt", "folder": "data", "data/up": "..", "dangling": "gone", "out": "../outside.txt"}
    for name, target in links.items():
        (project.folder / name).symlink_to(target)
    project.write(
        "test_a.py",
        f"""
        import os
        def test_tracked(): assert os.listdir("results") == ["golden.txt"] and os.path.exists("build/lib/kept.py")
        def test_modes(): assert [os.stat(name).st_mode & 0o100 for name in ("run.sh", "data/plain.txt")] == [0o100, 0]
        def test_links(): assert all(os.readlink(name) == to for name, to in {links}.items() if name != "out")
        def test_what_lies_outside(): assert open("out").read() == "outside"
        def test_its_name(): assert os.path.basename(os.getcwd()) == {project.folder.name!r}
        """,
    )
    commit(project.folder)
    project.write("results/earlier/result.txt", "")
    project.checks.append('Check("mine", "test_a.py")')
    done = project.run()

    assert list(cases(project).values()) == ["passed"] * 5, done.stdout


def test_nothing_is_sent_if_git_will_not_say_what_it_ignores(project):
    project.write("test_a.py", PASSES)
    project.checks.append(BARE)
    commit(project.folder)
    done = project.run(env={"GIT_TEST_ASSUME_DIFFERENT_OWNER": "1"})

    assert (done.returncode, "safe.directory" in done.stdout, project.result_files()) == (1, True, [])


@pytest.mark.parametrize("is_a_checkout", [True, False])
def test_a_monorepos_settings_hold_and_cases_keep_their_own_names(tmp_path, is_a_checkout):
    project = Project(tmp_path / "repository/packages/lib")
    project.write("../../pytest.ini", "[pytest]\nfilterwarnings = error")
    project.write("../conftest.py", "import pytest\n@pytest.fixture\ndef shared(): pass")
    project.write("../other/test_other.py", "raise SystemExit")
    project.write("tests/test_a.py", "import warnings\ndef test_a(shared): pass\ndef test_b(): warnings.warn('old')")
    if is_a_checkout:
        commit(tmp_path / "repository")
    project.checks.append(BARE)
    project.run()

    assert cases(project) == {"tests/test_a.py::test_a": "passed", "tests/test_a.py::test_b": "failed"}
    assert "tests/test_a.py::test_b" in project.outcome("mine")["rerun"]


@pytest.mark.parametrize(
    ("settings", "collected"),
    [
        ("testpaths = ['README.md', 'tests']\naddopts = '--doctest-glob=*.md'", ["README.md", "tests/test_a.py"]),
        (
            "addopts = '--doctest-modules'",
            ["other/test_b.py", "src/mylib/__init__.py", "tests/test_a.py"],
        ),
        ("python_files = ['*_tests.py']", ["tests/my_tests.py"]),
    ],
)
def test_bare_pytest_collects(project, settings, collected):
    doctest = ">>> 1\n1\n"
    make_package(project.folder, "mylib", settings=f"[tool.pytest.ini_options]\n{settings}", code=repr(doctest))
    project.write("README.md", doctest)
    for name in ("tests/test_a.py", "tests/my_tests.py", "other/test_b.py"):
        project.write(name, PASSES)
    project.checks += [BARE, 'Check("all", ".")']
    done = project.run("--with", ".")

    assert [name.partition("::")[0] for name in cases(project)] == collected, done.stdout
    assert project.statuses() == {"mine": "passed", "all": "passed"}
    assert "other/test_b.py::test_a" in cases(project, "all") or "python_files" in settings


def test_the_projects_tests_may_be_named_as_our_scripts_are(project):
    project.write("container_tests/__init__.py", "")
    project.write("container_tests/test_a.py", PASSES)
    project.checks.append(BARE)
    project.run()

    assert cases(project) == {"container_tests/test_a.py::test_a": "passed"}


def test_a_document_is_not_run_as_a_script(project):
    project.check("readme", "Install it with:\n\n    touch ran\n", ".md")
    done = project.run()

    assert (done.returncode, "readme.md is no program" in done.stdout) == (2, True)


@pytest.mark.parametrize(
    ("options", "is_partial"),
    [
        ("-vk fast", True),
        ("--ignore tests/test_b.py", True),
        ("-o python_functions=test_fast", True),
        ("tests/test_a.py", True),
        ("-n 2 -k fast", True),
        ("-v --color=no -k test", False),
    ],
)
def test_pytest_addopts_makes_a_result_partial_just_if_it_leaves_cases_out(project, options, is_partial):
    project.write("pytest.ini", "[pytest]\naddopts = -m 'not skip'")
    project.write("tests/test_a.py", "import pytest\ndef test_fast(): pass\n@pytest.mark.skip\ndef test_never(): pass")
    project.write("tests/test_b.py", "def test_slow(): pass")
    project.checks.append(BARE)

    assert project.run(env={"PYTEST_ADDOPTS": options}).returncode == 0
    assert project.outcome("mine")["partial"] is is_partial
    assert project.nox("-s", "report", "--", "--strict").returncode == is_partial


USES_SUB = "def test_a(): import mylib.sub"


@pytest.mark.parametrize(
    ("sources", "files", "settings", "variables"),
    [
        ("src", {"src/mylib/sub/__init__.py": "", "tests/test_a.py": USES_SUB}, "", {"PYTHONPATH": "src"}),
        ("source", {"source/mylib/sub.py": "", "tests/test_a.py": USES_SUB}, "pythonpath = ['source']", {}),
        (".", {"mylib/sub/__init__.py": "", "tests/test_a.py": USES_SUB}, "pythonpath = ['.']\naddopts = '-n 1'", {}),
        *(
            (".", {"mylib/__init__.py": f"import {module}", file: "", "conftest.py": ""}, "", {})
            for module, file in {
                "mylib.stat_tests": "mylib/stat_tests/__init__.py",
                "mylib.test_statistics": "mylib/test_statistics.py",
                "mylib.tests": "mylib/tests/__init__.py",
                "helper": "helper.py",
            }.items()
        ),
    ],
)
def test_the_sources_do_not_stand_in_for_what_the_wheel_lacks(project, sources, files, settings, variables):
    packed = f"!wheel.write('{sources}/mylib/__init__.py', 'mylib/__init__.py')"
    make_library(project, [packed], settings=f"[tool.pytest.ini_options]\n{settings}")
    for name, text in {
        f"{sources}/mylib/__init__.py": "",
        "tests/test_a.py": "def test_a(): import mylib",
        **files,
    }.items():
        project.write(name, text)
    project.checks.append('Check("mine", "tests")')
    inherited = {name: f"{project.folder / value}:{os.getcwd()}" for name, value in variables.items()}  # noqa: PTH109
    project.run("--with", ".", env=inherited)

    assert cases(project) == {"tests/test_a.py::test_a": "failed"}
    assert "No module named" in project.result()["reason"]


def test_a_wheel_with_nothing_in_it_or_without_its_data_fails(project):
    project.write("conftest.py", "")
    project.write("mylib/__init__.py", "open(__path__[0] + '/table.csv')")
    project.write("mylib/table.csv", "")
    project.write("tests/test_a.py", "def test_a(): import mylib")
    project.checks.append(BARE)
    codes = []
    for packed in ([], ["mylib/__init__.py"], ["mylib/__init__.py", "mylib/table.csv"]):
        make_library(project, packed)
        codes.append(project.run("--with", ".").returncode)

    assert codes == [1, 1, 0]


@pytest.mark.parametrize("test", ["mylib/layers/dense_test.py", "mylib/layers/tests/test_dense.py"])
def test_a_test_beside_a_forgotten_module_does_not_bring_it(project, test):
    make_library(project, ["mylib/__init__.py"])
    for name in ("mylib/__init__.py", "mylib/layers/__init__.py", "mylib/layers/dense.py", "conftest.py"):
        project.write(name, "")
    project.write(test, "def test_a(): import mylib.layers.dense")
    project.checks.append(BARE)
    project.run("--with", ".")

    assert cases(project) == {f"{test}::test_a": "failed"}


def test_the_build_is_where_an_install_puts_it_with_its_data_files(project):
    shared = "!wheel.writestr('mylib-1.0.data/data/share/mylib/k.txt', '')"
    make_library(project, ["src/mylib/__init__.py", shared])
    for name in ("src/mylib/__init__.py", "src/mylib/kernel.cu", "configs/default.yaml"):
        project.write(name, "")
    project.write(
        "tests/test_a.py",
        """
        import importlib.metadata, pathlib, sys, mylib
        file = pathlib.Path(mylib.__file__)
        def test_no_way_back(): assert not (file.resolve().parents[2] / "configs").exists()
        def test_located(): assert importlib.metadata.distribution("mylib").locate_file("mylib").samefile(file.parent)
        def test_shared(): assert pathlib.Path(sys.prefix, "share/mylib/k.txt").exists()
        def test_sources(): assert pathlib.Path("src/mylib/kernel.cu").exists()
        def test_program(): assert sys.argv[0].endswith("pytest")
        """,
    )
    project.checks.append(BARE)
    done = project.run("--with", ".")

    assert list(cases(project).values()) == ["passed"] * 5, done.stdout


def test_the_tests_may_stand_in_for_a_dependency(project):
    make_library(project, ["mylib.py"], settings="[tool.pytest.ini_options]\npythonpath = ['tests/fakes']")
    project.write("mylib.py", "import heavy")
    project.write("tests/fakes/heavy.py", "")
    project.write("tests/test_a.py", "def test_a(): import mylib")
    project.checks.append(BARE)

    assert project.run("--with", ".").returncode == 0


def test_tests_inside_the_package_keep_their_helpers_and_data(project):
    settings = "[tool.pytest.ini_options]\npython_files = '*_check.py'\ntestpaths = 'mylib/qa'"
    make_library(project, ["mylib/__init__.py"], settings=settings)
    for name in ("mylib/__init__.py", "mylib/qa/__init__.py", "mylib/qa/helper.py", "mylib/qa/data/x.csv"):
        project.write(name, "")
    project.write("mylib/qa/a_check.py", "from mylib.qa import helper\ndef test_a(): open('mylib/qa/data/x.csv')")
    project.checks.append(BARE)
    project.run("--with", ".")

    assert cases(project) == {"mylib/qa/a_check.py::test_a": "passed"}


@pytest.mark.parametrize("measured", ["--cov=src", "--cov", "--cov=mylib -n 1"])
def test_coverage_is_as_by_hand_and_comes_back_with_the_projects_paths(project, measured):
    options = f"{measured} --cov-fail-under=70 --cov-report=xml --junitxml=reports/out.xml"
    code = "def one():\n    return 1\ndef two():\n    return 2\n"
    make_package(project.folder, "mylib", settings=f"[tool.pytest.ini_options]\naddopts = '{options}'", code=code)
    project.write(".coveragerc", "[run]\nsource = src" * (measured == "--cov"))
    project.write("junit-of-last-year.xml", "<testsuite/>")
    for name in ("one", "two"):
        project.write(f"tests/test_{name}.py", f"import mylib\ndef test_it(): mylib.{name}()")
        project.checks.append(f'Check("{name}", "tests/test_{name}.py")')
    done = project.run("--with", ".")
    assert done.returncode == 0, done.stdout

    files = project.log("one").with_name("files")
    back = {str(path.relative_to(files)) for path in files.rglob("*") if path.is_file()}
    assert back == {".coverage", "coverage.xml", "reports/out.xml", "cases-0.jsonl"}
    assert "/site-packages" not in (files / "coverage.xml").read_text()
    assert str(project.folder) in (files / "coverage.xml").read_text()
    with closing(sqlite3.connect(files / ".coverage")) as data:
        assert data.execute("SELECT path FROM file").fetchall() == [(str(project.folder / "src/mylib/__init__.py"),)]
    for arguments in (["combine", *project.folder.glob("results/**/.coverage")], ["report", "--fail-under=100"]):
        subprocess.run([sys.executable, "-m", "coverage", *arguments], cwd=project.folder, check=True, env={})


@pytest.mark.parametrize("measured", ["--cov=src", "--cov=.", "--cov=src/mylib -n 1 --cov-branch"])
def test_coverage_of_the_sources_finds_no_file_that_the_wheel_lacks(project, measured):
    settings = f"[tool.pytest.ini_options]\naddopts = '{measured} --cov-fail-under=100'"
    code = (
        "from pathlib import Path\ndef load(): return (Path(__file__).resolve().parents[2] / 'table.csv').read_text()"
    )
    make_package(project.folder, "mylib", settings=settings, code=code)
    project.write("table.csv", "1,2")
    project.write("tests/test_a.py", "import mylib\ndef test_a(): mylib.load()")
    project.checks.append(BARE)
    project.run("--with", ".")

    assert cases(project) == {"tests/test_a.py::test_a": "failed"}
    assert re.search(r"src/mylib/__init__.py .* 100%", project.log("mine").read_text())


@pytest.mark.parametrize("measured", ["--cov=src", "--cov=mylib", "--cov=mylib -n 1"])
def test_coverage_follows_the_projects_path_patterns_and_its_subprocesses(project, measured):
    make_package(project.folder, "mylib", settings=f"[tool.pytest.ini_options]\naddopts = '{measured}'")
    project.write(".coveragerc", "[run]\npatch = subprocess\nomit = src/mylib/old.py\n[report]\ninclude = src/*")
    for name in ("cli", "old", "unused"):
        project.write(f"src/mylib/{name}.py", "print()")
    run_cli = "subprocess.run([sys.executable, '-m', 'mylib.cli'], check=True)"
    project.write("tests/test_a.py", f"import subprocess, sys, mylib\ndef test_a(): {run_cli}")
    project.checks.append(BARE)
    project.run("--with", ".")

    shares = re.findall(r"^(\S+\.py) .* (\d+)%$", project.log("mine").read_text(), re.MULTILINE)
    assert dict(shares) == {"src/mylib/__init__.py": "100", "src/mylib/cli.py": "100", "src/mylib/unused.py": "0"}


@pytest.mark.parametrize("workers", ["", "-n 1"])
def test_a_bare_cov_measures_no_installed_package_and_its_files_may_have_any_name(project, workers):
    project.write("pytest.ini", f"[pytest]\naddopts = --cov {workers} --cov-fail-under=100 --cov-report=json:out/c")
    project.write(".coveragerc", "[run]\ndata_file = out/data")
    project.write("test_a.py", "import friend\ndef test_a(): pass")
    project.checks.append(BARE)
    done = project.run("--with", make_wheel(project.folder.parent, "friend", "1.0", code="def unused():\n    pass"))
    assert done.returncode == 0, done.stdout

    files = project.log("mine").with_name("files")
    assert list(json.loads((files / "out/c").read_text())["files"]) == ["test_a.py"]
    assert (files / "out/data").exists()


def test_settings_hold_although_git_ignores_them(project):
    project.write("test_a.py", "import warnings\ndef test_a(): warnings.warn('old')")
    project.write(".gitignore", "pytest.ini")
    project.write("pytest.ini", "[pytest]\nfilterwarnings = error")
    project.checks.append(BARE)
    commit(project.folder)
    project.run()

    assert cases(project) == {"test_a.py::test_a": "failed"}


def test_declared_outputs_come_back_from_a_check_that_fails_too(project):
    project.check("plots", "mkdir -p a/b && touch a/b/loss.png a/other.txt && exit 3", outputs="**/*.png")
    project.write("test_a.py", "import os\ndef test_a(): os.mkdir('runs'); open('runs/log', 'w').close()")
    project.checks.append('Check("mine", "test_a.py", outputs=["runs"])')
    project.run()

    assert project.outcome("plots")["failure"]["exit_code"] == 3
    assert [path.name for path in project.log("plots").with_name("files").rglob("*.*")] == ["loss.png"]
    assert project.log("mine").with_name("files").joinpath("runs/log").exists()


@pytest.mark.parametrize("glob", ["/etc/*", "../*", "a**b", "", "."])
def test_outputs_stay_below_the_checks_folder(project, glob):
    project.check("any", "true", outputs=[glob])

    assert "Give a glob below the check's folder" in project.run().stdout


def test_sockets_work_under_a_long_tmpdir(project, tmp_path):
    (long := tmp_path / ("long" * 20)).mkdir()
    script = (
        "import multiprocessing.connection as c, os\nc.Listener(family='AF_UNIX').close()\nprint(os.environ['TMPDIR'])"
    )
    project.check("listens", script, ".py")

    assert project.run(env={"TMPDIR": long}).returncode == 0
    assert not os.path.lexists(project.log("listens").read_text().strip())
    assert not list(long.iterdir())


def test_a_colon_in_tmpdir_is_named(project, tmp_path):
    (tmp_path / "a:b").mkdir()
    project.check("any", "true")
    project.run(env={"TMPDIR": tmp_path / "a:b"})

    assert "Set TMPDIR to another folder" in project.result()["reason"]
    assert not list((tmp_path / "a:b").iterdir())


def test_a_read_only_folder_is_removed_with_the_workspace(project, tmp_path):
    (tmp_path / "tmp").mkdir()
    project.check("any", "mkdir closed && touch closed/file && chmod 555 closed")
    # Root may remove anything, so it gives up that right.
    as_a_user = [shutil.which("setpriv"), "--bounding-set=-dac_override,-fowner"] if os.geteuid() == 0 else []
    done = project.run(cell=CELL, program=[*as_a_user, *NOX], env={"TMPDIR": tmp_path / "tmp"})

    assert (done.returncode, list((tmp_path / "tmp").iterdir())) == (0, [])
