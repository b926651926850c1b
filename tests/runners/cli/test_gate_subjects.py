"""The gate opens for a pass of the very thing that was asked for, and for nothing else."""

import json
import resource
import shutil
import sys
import venv
import zipfile
from datetime import datetime, timedelta

import pytest

from tests.libraries.toys import Wheelhouse, git, make_package, make_wheel, run
from tests.project import CELL, OwnNoxfile, Project

WRITES = 'echo "{\\"speed\\": $SPEED}" > "$DLMATRIX_JOB_OUTPUT/metrics.json"'


@pytest.fixture
def wheelhouse(project):
    return Wheelhouse(project)


def gate(project, *arguments, **options):
    """The gate's own last line if it is shut, and None if it is open."""
    done = project.dlmatrix("report", "--strict", *arguments, **options)
    assert done.returncode in (0, 1), done.stdout
    return done.stdout.splitlines()[-1] if done.returncode else None


def edit_result(project, change):
    path = project.result_files()[-1]
    result = json.loads(path.read_text())
    change(result)
    path.write_text(json.dumps(result))


def test_a_wheel_counts_by_its_contents_wherever_it_lies(project, tmp_path):
    project.check("a", "import mylib", ".py")
    tested, other = (make_wheel(project.folder / "dist", "mylib", version) for version in ("1.0", "2.0"))
    project.run("--with", tested)

    assert "not run with just dist/mylib-2.0" in gate(project, "--with", other)
    assert gate(project, "--with", shutil.copy(tested, tmp_path)) is None
    make_wheel(project.folder / "dist", "mylib", "1.0", code="broken")
    for told in ([], ["--with", tested]):
        assert "dist/mylib-1.0-py3-none-any.whl has changed" in gate(project, *told)


@pytest.mark.parametrize("name", ["toy", "friend"])
def test_so_does_one_that_the_noxfile_names(project, wheelhouse, tmp_path, name):
    toy, friend = (f"{one} @ file://{make_wheel(tmp_path / 'own', one, '1.0.0')}" for one in ("toy", "friend"))
    project.images = [f'Image("toy", "1.0.0", "cpu", wheels=[{toy!r}])']
    project.check("a", "import toy, friend", ".py", companions=[friend])
    run(project, wheelhouse)
    assert gate(project) is None

    make_wheel(tmp_path / "own", name, "1.0.0", code="broken")
    assert f"own/{name}-1.0.0-py3-none-any.whl has changed" in gate(project)


def test_a_requirements_file_may_lie_above_the_project(project, tmp_path):
    (tmp_path / "more.txt").write_text(make_wheel(tmp_path, "mylib", "1.0"))
    project.check("a", "import mylib", ".py")
    project.run("--with-requirements", "../more.txt")

    assert gate(project, "--with-requirements", "../more.txt") is None


def test_one_build_of_a_wheel_does_not_answer_for_another(project):
    project.images.append('Image("toy", "2.0.0", "cpu")')
    project.check("a", "import ext", ".py")
    first, second = (make_wheel(project.folder / "dist", "ext", f"1.0+toy{major}") for major in "12")
    project.run("--with", first)
    project.run("--with", second, cell="toy-2.0-cpu-single")
    assert gate(project, "*") is None

    project.run("--with", make_wheel(project.folder / "dist", "ext", "1.0+avx512", code="raise OSError"))
    project.run("--with", first)
    assert "1 check failed" in gate(project, "*")
    assert gate(project, CELL, "--with", first) is None


@pytest.mark.parametrize("where", ["with", "wheels", "companions"])
def test_adding_a_missing_package_opens_it(project, wheelhouse, where):
    wheelhouse.add("needed", "1.0")
    project.check("a", "import needed", ".py")
    assert run(project, wheelhouse).returncode == 1

    if where == "with":
        project.write("pyproject.toml", "[tool.dlmatrix]\nwith = ['needed']")
    elif where == "wheels":
        project.images = ['Image("toy", "1.0.0", "cpu", wheels=["toy==1.0.0", "needed"])']
    else:
        project.checks = ["Check('a', 'a.py', companions=['needed'])"]
    assert "1 check did not run" in gate(project)
    repeated = project.dlmatrix("run", "--failed", env=wheelhouse.env)
    assert (repeated.returncode, len(project.result_files()), gate(project)) == (0, 2, None), repeated.stdout
    assert "Nothing to repeat" in project.dlmatrix("run", "--failed", env=wheelhouse.env).stdout


def test_a_failure_stands_until_it_passes_on_that_runner(project):
    project.check("a", 'test ! -e "$BROKEN"', env={"BROKEN": str(project.write("broken", ""))})
    project.run()
    edit_result(project, lambda result: result.update(runner="slurm"))
    (project.folder / "broken").unlink()
    project.run()

    report = json.loads(project.dlmatrix("report", "--format", "json").stdout)
    assert ("(a on slurm)" in report["verdict"], report["history"][0]["flaky"]) == (True, [])
    assert "1 check failed" in gate(project)
    assert "on slurm. Repeat that" in project.run("--failed").stdout
    assert gate(project, "--on", "local") is None
    assert "not run with --on ec2" in gate(project, "--on", "ec2")
    project.write("a.sh", "true")
    project.run()
    assert "has not passed with --on slurm" in gate(project)


def test_a_glob_does_not_take_in_a_cell_that_the_noxfile_has_dropped(project):
    project.images.append('Image("toy", "2.0.0", "cpu")')
    project.check("a", "case $DLMATRIX_JOB_VERSION in 1*) false; esac")
    project.dlmatrix("run", "*", "--python", sys.executable)
    del project.images[0]
    opened = project.dlmatrix("report", "*", "--strict")

    assert (opened.returncode, f"left out {CELL}," in " ".join(opened.stdout.split())) == (0, True)
    assert "1 check failed" in gate(project, "*", "toy-1.*")


def test_a_change_to_the_sources_is_named_and_a_new_report_is_none(project):
    make_package(project.folder, "mylib")
    project.write("tests/test_a.py", "def test_a(): import mylib")
    project.checks.append('Check("mine", "tests")')
    git(project.folder, "init")
    assert project.run("--with", ".").returncode == 0
    project.dlmatrix("report", "--format", "html", "--output", "report.html")
    git(project.folder, "add", "src", "tests", "noxfile.py")
    git(project.folder, "commit", "-m", "the same files")
    project.extra = "# a comment"
    assert gate(project) is gate(project, "--with", ".") is None

    project.write("src/mylib/__init__.py", "broken")
    assert "src/mylib/__init__.py has changed" in gate(project)
    project.write("src/mylib/__init__.py", "")
    assert gate(project) is None
    git(project.folder, "add", project.write("tests/test_b.py", ""))
    assert "tests/test_b.py has been added" in gate(project)
    git(project.folder, "rm", "-f", "tests/test_b.py", "tests/test_a.py")
    project.write("tests/.keep", "")
    assert "tests/test_a.py has gone" in gate(project)


def test_runs_before_and_after_an_untracked_file_came_complete_each_other(project):
    make_package(project.folder, "mylib")
    project.check("a", "true")
    project.check("b", "true")
    project.run("--with", ".", "--check", "a")
    project.write("notes.txt", "")
    project.run("--with", ".", "--check", "b")

    assert gate(project) is None


def test_another_checkout_will_do_and_so_will_none(project, tmp_path):
    project.first_lines = "import pathlib\n"
    make_package(project.folder, "mylib")
    project.write("a.sh", "true")
    project.checks.append("Check('a', 'a.sh', args=[pathlib.Path(__file__).parent / 'src'])")
    project.run("--with", ".")
    assert gate(OwnNoxfile(shutil.copytree(project.folder, tmp_path / "another name"))) is None

    # The built-in matrix has a cell of this name, with other checks.
    edit_result(project, lambda result: result.update(cell="pytorch-2.13-cpu-single", cell_parts=None))
    shutil.copytree(project.folder / "results", tmp_path / "bare/results")
    assert gate(OwnNoxfile(tmp_path / "bare")) is None


@pytest.mark.parametrize(
    "declared",
    [
        "known_issue='bug 12 on Tuesdays'",
        "known_issue=KnownIssue('bug 12', versions='>=2')",
        "known_issue='bug 12', args=['-x']",
    ],
)
def test_a_changed_declaration_has_not_run(project, declared):
    project.check("a", "echo bug 12; false", known_issue="bug 12")
    project.run()
    project.checks = ["Check('a', 'a.sh', known_issue='bug 12', description='only for people')"]
    assert gate(project) is None

    project.checks = [f"Check('a', 'a.sh', {declared})"]
    assert "its declaration has changed" in gate(project)


def test_a_check_that_is_gone_or_no_longer_applies_is_history(project):
    project.check("a", "true")
    project.check("gone", "false")
    project.check("limited", "false")
    project.run()
    project.checks[1:] = ["Check('limited', 'limited.sh', versions='>=2')"]

    assert gate(project) is None


def test_another_noxfiles_check_of_the_same_name_is_another_check(project):
    project.check("a", "true")
    project.nox("-l")
    shutil.copy(project.folder / "noxfile.py", project.folder / "quick.py")
    project.checks = ["Check('a', 'a.sh', args=['--thorough'])"]
    assert project.dlmatrix("-f", "quick.py", CELL, "--python", sys.executable).returncode == 0

    assert "its declaration has changed" in gate(project)


def test_a_cell_whose_only_check_is_renamed_has_not_run(project):
    project.images.append('Image("toy", "2.0.0", "cpu")')
    project.check("a", "true")
    project.run(cell="toy-2.0-cpu-single")
    project.checks = ["Check('b', 'a.sh')"]
    project.run()

    assert "1 check did not run" in gate(project)


def test_a_run_of_other_sources_still_tells_what_latest_is(project, wheelhouse):
    project.images = ['Image("toy", "latest", "cpu", wheels="toy")']
    make_package(project.folder, "mylib")
    project.check("a", "true")
    project.dlmatrix("run", "*", "--with", ".", env=wheelhouse.env)
    wheelhouse.add("toy", "3.0.0")
    project.write("src/mylib/__init__.py", "# being worked on")
    project.dlmatrix("run", "*", "--with", ".", env=wheelhouse.env)
    project.write("src/mylib/__init__.py", "")

    assert "1 check did not run" in gate(project)
    project.dlmatrix("run", "*", "--with", ".", env=wheelhouse.env)
    assert gate(project) is None


def test_an_axis_that_was_never_released_is_an_error_and_one_that_no_longer_installs_has_not_run(project, wheelhouse):
    wheelhouse.add("dep", "1.26")
    project.check("a", "import dep", ".py")
    project.axes = {"dep": ["1.26", "1.62"]}
    project.dlmatrix("run", "*", env=wheelhouse.env)
    assert project.statuses("*dep1.62") == {"a": "error"}
    assert gate(project, "*dep1.26") is None

    wheelhouse.add("dep", "1.26", requires="toy>=2")
    project.dlmatrix("run", "*dep1.26", env=wheelhouse.env | {"UV_NO_CACHE": "1"})
    assert "it ran before, and now cannot exist" in gate(project, "*dep1.26")


@pytest.fixture
def measured(project):
    """A project whose check has a speed of $SPEED, and a baseline of 100."""
    project.write("a.sh", f'[ -z "$LOST" ] || exit 3\n{WRITES}')
    project.checks.append("Check('a', 'a.sh', metrics=[Metric('speed', better='higher', unit='ms')])")
    project.run(env={"SPEED": 100})
    project.dlmatrix("baseline", "--output", "baseline.json")
    return project


@pytest.mark.parametrize("between", ["error", "failed"])
def test_nothing_in_between_makes_it_forget_a_slowdown(measured, between):
    assert measured.run("--baseline", "baseline.json", env={"SPEED": 10}).returncode == 1
    measured.run(env={"LOST": 1})
    edit_result(measured, lambda result: result["checks"][0].update(status=between))
    assert measured.run(env={"SPEED": 10}).returncode == 0
    assert "1 check failed" in gate(measured)

    baseline = (measured.folder / "baseline.json").read_text()
    measured.write("slower.json", baseline.replace('"expected": 100', '"expected": 10'))
    assert gate(measured, "--baseline", "slower.json") is None
    measured.run(env={"SPEED": 95})
    assert gate(measured) is None


def test_a_baseline_has_to_have_the_figure_in_the_checks_unit(measured):
    baseline = (measured.folder / "baseline.json").read_text()
    assert gate(measured, "--baseline", "baseline.json") is None

    measured.write("seconds.json", baseline.replace('"ms"', '"s"'))
    refused = measured.run("--baseline", "seconds.json", env={"SPEED": 100})
    assert (refused.returncode, "in s, and the check has it in ms" in refused.stdout) == (1, True)
    assert (len(measured.result_files()), "in s, and" in gate(measured, "--baseline", "seconds.json")) == (1, True)
    measured.write("elsewhere.json", baseline.replace('"hardware": "', '"hardware": "not '))
    assert "--baseline has no speed" in gate(measured, "--baseline", "elsewhere.json")


def test_a_baseline_that_cannot_be_written_stays_as_it_was(measured):
    before = {path.name: path.read_bytes() for path in measured.folder.glob("*.json")}

    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    options = {"preexec_fn": fill_the_disk, "env": {"PYTHONDONTWRITEBYTECODE": 1}}
    done = measured.dlmatrix("baseline", "--output", "baseline.json", **options)
    assert "Cannot write" in done.stdout
    assert {path.name: path.read_bytes() for path in measured.folder.glob("*.json")} == before
    assert not list(measured.folder.glob(".dlmatrix*"))


def test_an_old_pass_does_not_count_under_max_age_even_when_it_is_reused(project):
    project.check("a", "true")
    project.run()

    def make_older(result):
        [check] = result["checks"]
        check["finished"] = (datetime.fromisoformat(check["finished"]) - timedelta(days=10)).isoformat()

    edit_result(project, make_older)
    assert gate(project, "--max-age", "11") is None
    assert "older than --max-age" in gate(project, "--max-age", "9")
    assert "reused" in project.run("--reuse").stdout
    assert "older than --max-age" in gate(project, "--max-age", "9")
    project.run()
    assert gate(project, "--max-age", "0.5") is None


def test_a_result_of_an_earlier_release_passes_for_no_declaration(project):
    project.check("a", "true")
    project.run()
    edit_result(project, lambda result: (result.pop("noxfile"), result["checks"][0].pop("declaration")))

    assert "Passed" in project.dlmatrix("report").stdout
    assert "earlier release" in gate(project)
    project.run()
    assert gate(project) is None


def test_python_names_what_has_to_have_run(project):
    project.check("a", "true")
    project.run()

    assert gate(project, "--python", "{}.{}".format(*sys.version_info)) is None
    assert "not run on Python 3.6" in gate(project, "--python", "3.6")


def test_so_does_the_path_of_an_environment(project, tmp_path):
    venv.create(tmp_path / "venv", symlinks=True)
    [site] = (tmp_path / "venv").glob("lib/*/site-packages")
    here = "--python", tmp_path / "venv"
    project.check("a", "import needed", ".py")
    assert project.dlmatrix(CELL, *here).returncode == 1

    with zipfile.ZipFile(make_wheel(tmp_path, "needed", "1.0")) as wheel:
        wheel.extractall(site)
    assert "the environment of --python has now" in gate(project, *here)
    project.dlmatrix(CELL, *here)
    assert gate(project, *here) is None
    assert "the environment of --python has now" in gate(project, "--python", sys.executable)


def test_new_settings_for_uv_or_above_the_project_are_a_change(tmp_path):
    project = Project(tmp_path / "repository/lib")
    project.write("test_a.py", "def test_a(): pass")
    project.checks.append('Check("mine", "test_a.py")')
    git(project.folder.parent, "init")
    project.run()
    project.write("../conftest.py", "")
    assert gate(project) is None

    git(project.folder.parent, "add", "conftest.py")
    assert "../conftest.py has been added" in gate(project)
    project.write("uv.toml", "override-dependencies = ['six==1.15']")
    assert "settings for uv have changed" in gate(project)


def test_a_rerun_line_needs_none_of_the_variables_that_the_run_had(project, tmp_path):
    project.check("a", "import mylib; raise SystemExit(mylib.version)", ".py")
    variables = {"PYTHON": sys.executable, "WITH": make_wheel(tmp_path, "mylib", "7.0"), "RESULTS": "results/kept"}
    project.nox("-s", CELL, env={f"DLMATRIX_{name}": value for name, value in variables.items()})
    [first] = project.folder.glob("results/kept/*/*/result.json")
    rerun = json.loads(first.read_text())["checks"][0]["rerun"]
    done = project.nox("-c", f"{sys.executable} -m {rerun}", program=["sh"])

    assert ("7.0" in done.stdout, len(list(project.folder.glob("results/kept/*/*/result.json")))) == (True, 2)


def test_a_report_reads_a_result_of_any_size(project):
    script = "import json, os\nanswers = {str(n): 'x' * 7000 for n in range(10000)}\n"
    project.check(
        "a", script + "json.dump(answers, open(os.environ['DLMATRIX_JOB_OUTPUT'] + '/metrics.json', 'w'))", ".py"
    )
    project.run()

    assert (project.result_files()[0].stat().st_size > 2**26, gate(project)) == (True, None)
