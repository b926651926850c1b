"""What --with, --group, --with-requirements and companions install, what they keep, and what they say."""

import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from uv import find_uv_bin

from dlmatrix.runners.packages.venv_cache import share_a_python
from tests.libraries.toys import make_library, make_wheel, run
from tests.project import CELL


def install_log(project):
    return project.result_files()[-1].with_name("install.log").read_text()


@pytest.fixture
def overridden(wheelhouse, tmp_path):
    """An environment with no pip, whose maker put in another dep than its private build of toy asks for."""
    toy = make_wheel(tmp_path / "private", "toy", "1.0.0a0+private", requires="dep==1.0")
    wheels = [wheelhouse.add("dep", version) for version in ("1.0", "2.0", "3.0")]
    spare = [wheelhouse.add("spare", version) for version in ("1.0", "2.0")]
    uv, folder = find_uv_bin(), tmp_path / "own"
    subprocess.run([uv, "venv", "-q", "--python", sys.executable, folder], check=True)
    subprocess.run([uv, "pip", "install", "-q", "--no-deps", "--python", folder, toy, wheels[1], spare[0]], check=True)
    return "--python", folder


def test_what_is_there_is_kept_even_if_a_newer_release_would_replace_it(project, wheelhouse, overridden):
    wheelhouse.add("friend", "1.0", requires="toy>=0.9\nRequires-Dist: dep")
    wheelhouse.add("friend", "2.0", requires="dep>=3")
    project.check("uses", "import dep, friend; print(dep.version, friend.version)", ".py")
    run(project, wheelhouse, *overridden, "--with", "friend")

    assert project.log("uses").read_text() == "2.0 1.0\n"
    assert project.result()["warnings"] == []


def test_a_forced_change_is_the_only_one_and_is_reported(project, wheelhouse, overridden):
    wheelhouse.add("needy", "1.0", requires="dep>=3\nRequires-Dist: spare")
    project.check("uses", "import dep, spare; print(dep.version, spare.version)", ".py")
    project.check("old", "import dep; print(dep.version)", ".py", companions="dep==1.0")
    run(project, wheelhouse, *overridden, "--with", "needy")

    assert project.log("uses").read_text() == "3.0 1.0\n"
    assert project.log("old").read_text() == "1.0\n"
    assert project.result()["tested"]["wheels"] == ["dep==3.0", "spare==1.0", "toy==1.0.0a0+private"]
    assert project.result()["warnings"] == [
        "What was installed on top replaced dep 2.0 with 3.0.",
        "For old alone, its companions replaced dep 3.0 with 1.0.",
    ]


def test_another_name_of_the_framework_does_not_replace_it(project, wheelhouse):
    wheelhouse.add("tensorflow_cpu", "2.19.0")
    wheelhouse.add("tensorflow", "2.21.0")
    wheelhouse.add("friend", "1.0", requires="tensorflow>=2")
    project.images = ['Image("tensorflow", "2.19.0", "cpu", wheels="tensorflow-cpu")']
    project.check("uses", "import friend", ".py")
    project.nox("-s", "tensorflow-2.19-cpu-single", "--", "--with", "friend", env=wheelhouse.env)

    assert project.statuses() == {"uses": "passed"}
    assert "tensorflow" not in project.result()["packages"]


def test_companions_are_installed_once_and_a_missing_one_is_an_error(project, wheelhouse):
    wheel = wheelhouse.add("friend", "1.0")
    for name in ("one", "two"):
        project.check(name, "import friend", ".py", companions="friend")
    project.check("lost", "true", companions="nowhere")
    run(project, wheelhouse)

    assert project.statuses() == {"one": "passed", "two": "passed", "lost": "error"}
    assert "nowhere was not found" in project.outcome("lost")["reason"]
    assert install_log(project).count("+ friend==1.0") == 1
    assert run(project, wheelhouse, "--check", "one").returncode == 0
    assert "+ friend==1.0" not in install_log(project)
    shutil.move(wheel, project.folder)
    assert run(project, wheelhouse, "--check", "one").returncode == 1


def test_extras_groups_and_requirements_files(project, wheelhouse):
    for name in ("by_extra", "by_group", "by_file", "included"):
        wheelhouse.add(name, "1.0")
    wheelhouse.add("included", "2.0")
    groups = "[dependency-groups]\nbase = ['by-group']\ntest = [{include-group = 'base'}, 'mylib']"
    extra = "Provides-Extra: test\nRequires-Dist: by-extra; extra == 'test'\n"
    make_library(project, [], metadata=extra, settings=groups)
    project.write("needs/test.txt", "by-file  # a comment\n-r more.txt\n-c pins.txt\n-e .[test]")
    project.write("needs/more.txt", "included\n-r test.txt")
    project.write("needs/pins.txt", "included<2")
    project.check("uses", "import by_extra, by_group, by_file, included; assert included.version == '1.0'", ".py")
    done = run(project, wheelhouse, "--group", "test", "--with-requirements", "needs/test.txt")

    assert done.returncode == 0, done.stdout
    assert project.result()["tested"]["added_from"] == ["group test", "needs/test.txt"]
    assert "Did you mean test?" in run(project, wheelhouse, "--group", "tests").stdout
    assert len(project.result_files()) == 1


def test_an_extra_that_does_not_exist_is_a_warning(project, wheelhouse):
    wheelhouse.add("other", "1.0")
    make_library(project, [], metadata="Provides-Extra: for_tests\n")
    project.check("a", "true")
    run(project, wheelhouse, "--with", ".[for-tests,tset]", "--with", "other[all]")

    asked = [warning.split()[3] for warning in project.result()["warnings"] if "no such extra" in warning]
    assert asked == ["mylib[tset],", "other[all],"]


RECORD_TOY = "!import toy; wheel.writestr('mylib.py', f'built_against = {toy.version!r}')"
SAME_TOY = "import mylib, toy; assert mylib.built_against == toy.version == '1.0.0'"


@pytest.mark.parametrize("requires", [["toy"], []], ids=["declared", "undeclared"])
def test_a_folder_is_built_against_the_cells_framework(project, wheelhouse, requires):
    wheelhouse.add("tool", "1.0")
    make_library(project, ["!import tool", RECORD_TOY], requires=requires, asks_for=["tool"])
    project.check("same", SAME_TOY, ".py")
    project.check("no-tool", "! python -c 'import tool'")

    done = run(project, wheelhouse, "--with", ".")
    assert done.returncode == 0, done.stdout


def test_a_source_distribution_from_the_index_is_built_for_each_framework(project, wheelhouse):
    make_library(project, [RECORD_TOY], requires=["toy"])
    with tarfile.open(wheelhouse.folder / "mylib-1.0.tar.gz", "w:gz") as archive:
        archive.add(project.folder, "mylib-1.0")
    project.images.append('Image("toy", "2.0.0", "cpu", wheels="toy==2.0.0")')
    project.check("same", "import mylib, toy; assert mylib.built_against == toy.version", ".py")

    done = project.nox("-s", "run", "--", "toy-*", "--with", "mylib", env=wheelhouse.env)
    assert done.returncode == 0, done.stdout


def test_a_failed_build_keeps_its_whole_log_without_secrets(project, wheelhouse):
    noise = "!import os; print('the first line', os.environ['TOKEN']); print('noise\\n' * 20000)"
    make_library(project, [noise, "!raise RuntimeError('no compiler')"])
    project.check("uses", "true", secrets="TOKEN")
    project.nox("-s", CELL, "--", "--with", ".", env={**wheelhouse.env, "TOKEN": "hf_123456789"})

    assert project.statuses() == {"uses": "error"}
    assert "RuntimeError: no compiler" in project.result()["reason"]
    assert "the first line [hidden]\n" + "noise\n" * 20000 in project.log("uses").read_text()


def test_the_environments_commands_see_what_is_on_top(project, wheelhouse):
    wheelhouse.add("friend", "1.0", command="friendrun")
    make_library(project, ["mylib.py"])
    project.write("mylib.py", "")
    project.write("worker.py", "import friend, mylib, toy")
    script = 'for command in python toyrun friendrun; do $command "$DLMATRIX_JOB_FILES/worker.py" || exit; done'
    project.check("starts", script, files="worker.py", companions="friend")

    done = run(project, wheelhouse, "--with", ".")
    assert done.returncode == 0, done.stdout


@pytest.mark.lab
def test_the_python_is_one_that_the_project_accepts_or_that_is_asked_for(project, wheelhouse):
    other = "3.13" if sys.version_info[:2] == (3, 12) else "3.12"
    make_library(project, [], settings=f"requires-python = '=={other}.*'")
    project.check("hello", "true")
    env = {**wheelhouse.env, "PYENV_ROOT": Path.home() / ".pyenv", "UV_PYTHON_DOWNLOADS": "never"}

    for flags in (["--with", "."], ["--python", other]):
        project.nox("-s", CELL, "--", *flags, env=env)
        assert project.statuses() == {"hello": "passed"}
        assert project.result()["python"].startswith(f"{other}.")

    make_library(project, [])
    project.write(".python-version", f"# for uv\n{other}\n")
    project.nox("-s", CELL, "--", "--with", ".", env=env)
    assert project.result()["python"].startswith(f"{other}.")


@pytest.mark.lab
def test_the_oldest_python_takes_packages_too(project, wheelhouse):
    wheelhouse.add("friend", "1.0", requires="toy")
    make_library(project, [RECORD_TOY], metadata="Requires-Dist: friend\n")
    project.check("same", f"import friend; {SAME_TOY}", ".py")
    env = {**wheelhouse.env, "PYENV_ROOT": Path.home() / ".pyenv", "UV_PYTHON_DOWNLOADS": "never"}
    (pip,) = wheelhouse.folder.glob("pip-*")
    pip.unlink()  # it is too new
    wheelhouse.add("pip", "1.0")

    done = project.nox("-s", CELL, "--", "--python", "3.6", "--with", ".", env=env)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("wheels", "accepted", "shared"),
    [(">=3.8,<3.11", ">=3.12", False), (">=3.8,<3.11", ">=3.10.4", True), ("", "==3.12.1.*", True), ("", "", True)],
)
def test_two_ranges_share_a_python(wheels, accepted, shared):
    assert share_a_python(wheels, accepted) is shared


def test_the_project_and_its_dependencies_meet_as_in_one_folder(project, wheelhouse):
    with zipfile.ZipFile(wheelhouse.add("friend", "1.0"), "a") as wheel:
        wheel.writestr("shared/theirs.py", "")
        wheel.writestr("clash/__init__.py", "WHOSE = 'theirs'")
    packed = {"shared/__init__.py": "", "clash.py": "WHOSE = 'ours'", "early.pth": "import toy"}
    for name, text in packed.items():
        project.write(name, text)
    make_library(project, packed, metadata="Requires-Dist: friend\n")
    project.check("a", """test "$(python -c 'import shared.theirs, clash; print(clash.WHOSE)' 2>&1)" = theirs""")
    done = run(project, wheelhouse, "--with", ".")

    assert done.returncode == 0, done.stdout
