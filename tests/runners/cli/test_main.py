import re
import shlex
import shutil
import sys

import pytest

from dlmatrix.runners.cli.invocation import BUILT_IN_NOXFILE
from dlmatrix.runners.cli.main import nox_arguments
from tests.project import CELL, REPOSITORY, OwnNoxfile

HERE = ("--python", sys.executable)


@pytest.mark.parametrize(
    ("typed", "for_nox"),
    [
        ("plan a-* --on ec2", "-s dlmatrix-plan -- a-* --on ec2"),
        ("toy-1.0-cpu-single --check -f", "-s toy-1.0-cpu-single -- --check -f"),
        ("run -- a-*", "-s dlmatrix-run -- a-*"),
        ("-f other.py report --strict", "-f other.py -s dlmatrix-report -- --strict"),
        ("-s plan -- a-*", "-s plan -- a-*"),
        ("-j 2 -t cpu", "-j 2 -t cpu"),
    ],
)
def test_a_session_can_be_typed_as_a_command(tmp_path, typed, for_nox):
    (tmp_path / "noxfile.py").write_text("from dlmatrix import register")

    assert nox_arguments(typed.split(), tmp_path) == for_nox.split()


def test_without_a_noxfile_of_ours_the_built_in_matrix_is_meant(tmp_path):
    (tmp_path / "noxfile.py").write_text("import nox")

    assert nox_arguments(["plan"], tmp_path) == ["--noxfile", str(BUILT_IN_NOXFILE), "-s", "dlmatrix-plan", "--"]


def test_list_gives_the_cells_one_a_line(project):
    project.images = ['Image("toy", "2.1.0", "cpu")', 'Image("toy", "2.10.0", "cpu")']
    project.check("hello", "true")

    assert project.dlmatrix("list").stdout == "toy-2.1-cpu-single\ntoy-2.10-cpu-single\n"
    assert project.dlmatrix("list", "*.10-*").stdout == "toy-2.10-cpu-single\n"
    assert project.dlmatrix("list", "toy-3*").returncode == 1


@pytest.mark.parametrize(("script", "code"), [("true", 0), ("false", 1)])
def test_a_nox_whose_internals_have_changed_stops_no_command(project, script, code):
    project.check("hello", script)
    project.first_lines = "import nox.manifest, nox.tasks\ndel nox.manifest.Manifest, nox.tasks.Manifest\n"
    answers = [project.dlmatrix(CELL, *HERE), project.dlmatrix("report", "--strict", *HERE)]

    assert [answer.returncode for answer in answers] == [code, code]
    assert not any("nox >" in answer.stdout for answer in answers)
    assert project.nox("-l").returncode == 2


def test_the_line_that_repeats_a_failure_is_in_the_form_that_was_typed(project):
    project.check("hello", "false")
    project.dlmatrix(CELL, *HERE)
    [line] = re.findall(rf"dlmatrix ({CELL} .*--check hello)", project.dlmatrix("report").stdout)

    assert project.dlmatrix(*shlex.split(line)).returncode == 1
    assert len(project.result_files()) == 2


@pytest.mark.parametrize(
    ("typed", "code", "said"),
    [
        ("reprot", 3, "dlmatrix: There is no command or cell reprot. Did you mean report?"),
        ("toy-*", 3, "dlmatrix run 'toy-*'"),
        ("run toy-* --retires 1", 2, "Did you mean --retries"),
        ("--on local run", 2, "Options follow the command"),
        ("-f gone.py list", 2, "There is no file"),
    ],
)
def test_what_is_mistyped_is_named(project, typed, code, said):
    project.check("hello", "true")
    done = project.dlmatrix(*typed.split())

    assert (done.returncode, said in done.stdout) == (code, True), done.stdout


def test_the_noxfiles_own_session_is_handed_to_nox(project):
    project.check("hello", "true")
    project.extra = """
        @nox.session(python=False)
        def lint(session):
            print("mine", session.posargs)
    """

    assert "mine ['--fix']" in project.dlmatrix("lint", "--fix").stdout


@pytest.mark.parametrize(
    ("pretence", "said"),
    [
        ("sys.version_info = (3, 9, 20)", "dlmatrix needs Python 3.10 or later"),
        ("import dlmatrix.runners.cli.main; sys.platform = 'win32'", "run it inside WSL"),
    ],
)
def test_a_system_that_it_does_not_run_on_gets_one_sentence(project, pretence, said):
    program = sys.executable, "-c", f"import sys; {pretence}; import dlmatrix; dlmatrix.main()"
    done = project.nox("plan", program=program)

    assert (done.returncode > 0, said in done.stdout, len(done.stdout.splitlines())) == (True, True, 1), done.stdout


def test_a_clone_without_links_gets_one_sentence(project, tmp_path):
    clone = tmp_path / "clone"
    (clone / "dlmatrix").mkdir(parents=True)
    for name in ("noxfile.py", "dlmatrix/__init__.py"):
        shutil.copy(REPOSITORY / name, clone / name)
    (clone / "dlmatrix/matrix").write_text("../matrix")  # as git writes a link on Windows
    done = project.nox("-l", cwd=clone, env={"PYTHONPATH": None})

    assert (done.returncode, "WSL" in done.stdout, len(done.stdout.splitlines())) == (1, True, 1), done.stdout


@pytest.mark.parametrize("form", [["list"], ["-l"]])
@pytest.mark.parametrize("noxfile", ["import nox, dlmatrix\n{}", "import sys; sys.path.append('.')\nimport ours"])
def test_a_noxfile_is_ours_however_it_imports_dlmatrix(tmp_path, noxfile, form):
    project = OwnNoxfile(tmp_path)
    call = "dlmatrix.register(dlmatrix.CATALOG.only('jax-0.9-cpu-single'))"
    project.write("ours.py", f"import dlmatrix\n{call}")
    project.write("noxfile.py", noxfile.format(call))

    assert re.findall(r"(?m)^\W*(\w+-\S+-single)", project.dlmatrix(*form).stdout) == ["jax-0.9-cpu-single"]


@pytest.mark.parametrize(
    ("line", "said"), [("import nowhere", "at line 1: ModuleNot"), ("(", "SyntaxError"), ("exit(0)", "SystemExit")]
)
def test_a_noxfile_that_does_not_load_is_named_and_opens_no_gate(project, line, said):
    project.first_lines = f"{line}\n"
    done = project.dlmatrix("report", "--strict")

    assert (done.returncode, said in done.stdout) == (2, True), done.stdout


def test_a_broken_noxfile_does_not_leave_cleanup_without_a_remedy(project):
    project.extra = "1 / 0"
    done = project.dlmatrix("cleanup", "--on", "local")
    assert (done.returncode, "ZeroDivisionError" in done.stdout) == (2, True)
    assert "Nothing was cleaned up. Run `dlmatrix cleanup` in an empty folder" in done.stdout
