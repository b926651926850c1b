"""How nox lists and selects our sessions, with real nox."""

import json
import os
import pty
import re
import sys

import pytest

from dlmatrix import CATALOG
from dlmatrix.matrix.errors import UsageError
from tests.project import CELL, REPOSITORY

HERE = ("--", "--python", sys.executable)


@pytest.fixture
def twins(project):
    project.images = ['Image("toy", "2.1.0", "cpu")', 'Image("toy", "2.10.0", "cpu")']
    project.check("hello", "true")
    return project


def cells_run(project):
    return sorted(path.parent.name for path in project.result_files())


@pytest.mark.parametrize("parallel", [[], ["-j", "2"]])
@pytest.mark.parametrize("cell", ["toy-2.1-cpu-single", "toy-2.10-cpu-single"])
def test_2_1_is_not_2_10(twins, cell, parallel):
    assert twins.nox(*parallel, "-s", cell, *HERE).returncode == 0
    assert cells_run(twins) == [cell]


@pytest.mark.parametrize("parallel", [[], ["-j", "2"]])
def test_report_runs_last_and_each_cell_once(twins, parallel):
    run = twins.nox(*parallel, "-s", "report", "toy-2.1-cpu-single", "toy-2.10-cpu-single", *HERE)

    assert run.returncode == 0, run.stdout
    assert cells_run(twins) == ["toy-2.1-cpu-single", "toy-2.10-cpu-single"]
    assert run.stdout.index("Running session report") > run.stdout.rindex("hello: passed")


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        ([], 0, "No sessions selected"),
        (["--install-only", "-t", "cell"], 0, "runs nothing"),
        (["--", "--help"], 0, "--max-cost USD"),
        (["-s", "toy-2.1-cpu-single", "-t", "cell"], 2, "would ignore -s"),
        (["-s", "toy-2.1-cpu-single", "-k", "cpu"], 2, "would ignore -s"),
        (["-s", "toy-2.1-cpu-singel"], 3, "Did you mean toy-2.1-cpu-single"),
        (["-s", "toy-*"], 3, "nox -s run -- 'toy-*'"),
        (["-t", "cell", "--", "--retires", "1"], 2, "Did you mean --retries"),
        (["-t", "cell", "--", "--check", "helo"], 2, "Did you mean hello"),
        (["-t", "cell", "--", "--check", "hello", "bye"], 2, "Repeat a flag"),
        (["-s", "run", "--", "toy-2.1-cpu-singel"], 2, "Did you mean toy-2.1-cpu-single"),
        (["-s", "run"], 1, "Name the cells"),
    ],
)
def test_what_runs_no_cell(twins, arguments, code, said):
    run = twins.nox(*arguments)

    assert (run.returncode, said in run.stdout) == (code, True), run.stdout
    assert not cells_run(twins)


def test_a_second_check_after_one_flag_is_not_taken_for_a_cell(twins):
    twins.check("other", "true")
    done = twins.dlmatrix("run", "toy-2.1-cpu-single", "--check", "hello", "other")

    assert "Give each its own flag: --check other" in " ".join(done.stdout.split())
    assert cells_run(twins) == []


def test_listing_loads_nothing_heavy(project):
    run = project.nox("-f", REPOSITORY / "noxfile.py", "-l", env={"PYTHONPROFILEIMPORTTIME": "1"})

    imported = {line.rpartition("|")[2].strip() for line in run.stdout.splitlines() if line.startswith("import time")}
    assert "dlmatrix.matrix.catalog" in imported
    assert not imported & {"boto3", "botocore", "cattrs", "fabric", "jinja2", "paramiko", "rich", "tabulate", "uv"}
    assert "nox -s pytorch-2.13-cpu-gloo -- --on local" in run.stdout


def test_the_listing_for_ci(project):
    listed = json.loads(project.nox("-f", REPOSITORY / "noxfile.py", "-l", "--json", "-t", "cell").stdout)

    [session] = [session for session in listed if session["name"] == "pytorch-2.0-gpu-nccl"]
    assert session["tags"] == ["cell", "pytorch", "gpu", "nccl"]
    assert session["description"].startswith("2.0.1, CUDA 11.8: collectives, ddp")


def test_plan_needs_no_credentials(project):
    arguments = ["-s", "plan", "--", "pytorch-2.0-gpu-nccl", "--format", "json", "--output", "plan.json"]
    assert project.nox("-f", REPOSITORY / "noxfile.py", *arguments).returncode == 0

    plan = json.loads((project.folder / "plan.json").read_text())
    [cell] = plan["cells"]
    assert cell["image"].endswith("pytorch-training:2.0.1-gpu-py310-cu118-ubuntu20.04-ec2")
    assert {"name": "ddp", "skipped": None} in cell["checks"]
    assert {"name": "nccl-version", "skipped": "applies to versions <=2.0.0"} in cell["checks"]
    assert (plan["hosts"][0]["instance_type"], plan["hosts"][0]["count"]) == ("g4dn.12xlarge", 1)
    assert 0 < plan["expected_usd"] < plan["worst_usd"]


def test_the_users_own_sessions_keep_their_names_and_arguments(project):
    project.check("hello", "true")
    project.extra = """
        @nox.session(python=False)
        def report(session):
            print("mine", session.posargs)
    """

    assert "mine ['--whatever']" in project.nox("-s", "report", "--", "--whatever").stdout
    assert "dlmatrix-report" in project.nox("-l").stdout
    for style in ("gitlab", "github-workflow"):
        pipeline = project.nox("-s", "dlmatrix-ci", "--", "*", "--on", "local", "--format", style).stdout
        assert "nox -s dlmatrix-report" in pipeline
        assert "nox -s report" not in pipeline


def test_a_noxfiles_default_of_not_slow_selects_none_of_ours(project):
    project.check("hello", "true")
    project.extra = """
        nox.options.keywords = "not slow"
        @nox.session(python=False)
        def lint(session): pass
    """

    assert re.findall(r"Running session (\S+)", project.nox().stdout) == ["lint"]


@pytest.mark.parametrize(
    ("declaration", "said"),
    [
        ('Check("c", "hello.sh", versions="2.0")', "Check c: versions='2.0' is not a version range"),
        ('Check("c", "gone.sh")', "Check c: there is no script"),
        ('Check("c", "hello.sh", processors="gpus")', "Did you mean gpu"),
        ('Check("c", "hello.sh", known_issue=" ")', "would excuse every failure"),
        ('Check("hello", "hello.sh")', f"Two checks are named hello in {CELL}"),
    ],
)
def test_a_wrong_declaration_is_named(project, declaration, said):
    project.check("hello", "true")
    project.checks.append(declaration)
    run = project.nox("-l")

    assert (run.returncode, said in run.stdout) == (2, True), run.stdout


def test_a_terminal_shows_live_progress(project):
    project.check("hello", "sleep 0.5")
    ours, theirs = pty.openpty()
    process = project.start("-s", CELL, *HERE, stdout=theirs, env={"TERM": "xterm"})
    os.close(theirs)
    shown = b""
    while b"Tested:" not in shown:
        shown += os.read(ours, 4096)

    assert process.wait() == 0
    assert shown.count(b"hello: running") > 1


@pytest.mark.parametrize(
    "change",
    [
        "del nox.manifest.Manifest.add_dependencies",
        "nox.manifest.Manifest.filter_by_name = lambda self, names, exactly: None",
        "del nox.tasks.Manifest",
    ],
)
def test_a_nox_whose_internals_have_changed_runs_nothing(project, change):
    project.check("hello", "true")
    project.first_lines = f"import nox.manifest, nox.tasks\n{change}\n"
    run = project.run()

    assert (run.returncode, "This release of nox has changed" in run.stdout) == (2, True), run.stdout
    assert not cells_run(project)


@pytest.mark.parametrize("method", ["__init__", "filter_by_name", "add_dependencies"])
def test_a_nox_whose_method_has_gained_an_optional_parameter_still_runs(project, method):
    project.check("hello", "true")
    project.first_lines = (
        "import nox.manifest\n"
        f"old = nox.manifest.Manifest.{method}\n"
        f"nox.manifest.Manifest.{method} = lambda *args, new=None: old(*args)\n"
    )
    run = project.run()

    assert (run.returncode, cells_run(project)) == (0, [CELL]), run.stdout


def test_a_notified_session_with_prerequisites_does_not_select_the_cells_anew(twins):
    twins.extra = """
        nox.options.keywords = "not slow"
        @nox.session(python=False)
        def first(session):
            session.notify("toy-2.1-cpu-single")
            session.notify("slow")
        @nox.session(python=False, requires=["first"])
        def slow(session): pass
    """
    run = twins.nox(*HERE)

    assert re.findall(r"Running session (\S+)", run.stdout) == ["first", "toy-2.1-cpu-single", "slow"], run.stdout
    assert (run.returncode, cells_run(twins)) == (0, ["toy-2.1-cpu-single"])


def test_registering_twice_is_refused(project):
    project.check("hello", "true")
    project.extra = "register(CATALOG)"
    run = project.nox("-l")

    assert (run.returncode, "register(one + other)" in run.stdout) == (2, True), run.stdout


def test_expect_takes_globs():
    assert CATALOG.expected(["ape*"]) == ("apex",)
    with pytest.raises(UsageError, match="No check matches"):
        CATALOG.expected(["gorilla*"])
