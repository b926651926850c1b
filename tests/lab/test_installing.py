"""Installing on top of an image that has no pip, and `shell` in a container."""

import platform
import shutil

import pytest

from dlmatrix.runners.packages.uv_program import static_uv
from dlmatrix.runners.support.cancellation import NEVER
from tests.lab.test_wheels import serving
from tests.libraries.toys import make_library, make_package, make_wheel
from tests.project import CELL


@pytest.fixture
def library(lab, project):
    """A library, and an image with a bare Python: no pip, and not the libraries that our own uv needs."""
    project.uri = lab.publish("contract", "bare:1")
    project.images = [f'Image("toy", "1.0.0", "cpu", uri="{project.uri}")']
    # The lab reaches no index.
    (lab.home / ".cache/dlmatrix/uv").mkdir(parents=True, exist_ok=True)
    shutil.copy(static_uv(platform.machine(), None, NEVER), lab.home / ".cache/dlmatrix/uv")
    make_library(project, ["!wheel.writestr('mylib.py', 'import friend')"], metadata="Requires-Dist: friend\n")
    return "--with", ".", "--with", make_wheel(lab.home / "dist", "friend", "1.0", command="friendrun")


def test_with_needs_no_pip_on_a_rented_host(project, library):
    project.write("worker.py", "import mylib")
    project.check("uses", '! python3 -c "import pip" && friendrun "$DLMATRIX_JOB_FILES/worker.py"', files="worker.py")
    run = project.run(*library)

    assert run.returncode == 0, run.stdout
    assert project.result()["packages"] == {"friend": "1.0", "mylib": "1.0"}


@pytest.mark.parametrize("where", ["PIP_CONSTRAINT", "uv.toml"])
def test_the_users_index_and_constraints_and_the_projects_sources_hold_on_a_rented_host(lab, project, library, where):
    make_package(lab.home / "sibling", "friend", code="import dep")
    needs = "dependencies = ['friend', 'dep']\n[tool.uv.sources]\nfriend.path = '../sibling'"
    make_package(project.folder, "mylib", settings=needs)
    for version in ("1.0", "2.0"):
        make_wheel(lab.home / "wheels", "dep", version)
    project.write("../pins.txt", "dep<2")
    project.write("../settings/uv/uv.toml", "constraint-dependencies = ['dep<2']")
    env = {where: lab.home / "pins.txt"} if where.isupper() else {"XDG_CONFIG_HOME": lab.home / "settings"}
    project.check("uses", "import friend; open('seen.txt', 'w').write(friend.dep.version)", ".py", outputs="*.txt")
    with serving(lab, lab.home / "wheels") as (_, index):
        run = project.run("--with", ".", env={**env, "PIP_INDEX_URL": index})

    assert run.returncode == 0, run.stdout
    assert project.log("uses").with_name("files").joinpath("seen.txt").read_text() == "1.0"
    assert 'path = "../../../../sibling"' in project.result_files()[-1].with_name("pylock.toml").read_text()


def test_a_shell_on_a_rented_host_has_the_checks_packages_and_ends_the_host(lab, project, library):
    project.check("uses", "import mylib; breakpoint()", ".py")
    line = "echo 'p mylib.friend.version\nc' | run-check; exit 7"
    run = project.nox("-s", "shell", "--", CELL, "--on", "ec2", *library, "--command", line)

    assert run.returncode == 7, run.stdout
    assert "(Pdb) '1.0'" in run.stdout
    assert [instance.state for instance in lab.instances] == ["terminated"]


def test_a_shell_in_a_container_on_this_machine_leaves_no_container(lab, project):
    engine = lab.engine()
    project.check("hello", 'echo "batch $BATCH"', env={"BATCH": "8"})
    flags = "--on", "local", "--image", project.uri, "--command", "test -x /bin/busybox && run-check"
    run = project.nox("-s", "shell", "--", CELL, *flags, env={"DOCKER_HOST": engine.docker_host})

    assert run.returncode == 0, run.stdout
    assert "batch 8\n" in run.stdout
    assert engine.run("docker ps -aq") == ""
