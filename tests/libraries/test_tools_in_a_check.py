"""pip, uv and git give a project's tests the answers that they give by hand."""

import os
import subprocess

import pytest
from uv import find_uv_bin

from dlmatrix.container_tests.harness.pip_config import uv_variables
from dlmatrix.matrix.model.check import BUILT_IN_SCRIPTS
from tests.libraries.by_hand import download
from tests.libraries.toys import cases, git, make_library, run

PIP = """
    import subprocess, sys
    def test_import(): import pip
    def test_module(): subprocess.run([sys.executable, "-m", "pip", "--version"], check=True)
    def test_command():
        subprocess.run("pip install extra && python -c 'import extra'", shell=True, check=True)
"""
GIT = """
    import os, subprocess, pytest
    def git(line): return subprocess.run("git " + line, shell=True, check=True, capture_output=True, text=True).stdout
    @pytest.mark.skipif(not os.path.exists(".git"), reason="no checkout")
    def test_that_fails(): assert "secret.txt" not in git("ls-files")
    def test_its_top(): assert git("rev-parse --show-toplevel").strip() == os.getcwd()
    def test_history(): assert git("describe --tags").startswith("v1.0-1-g")
    def test_changes(): assert git("diff --name-status HEAD").split() == ["M", "secret.txt", "A", "staged.txt"]
    def test_writing(): git("tag mine"), git("-c user.name=a -c user.email=a@invalid commit --allow-empty -m mine")
"""


@pytest.mark.parametrize(("flags", "status"), [((), "failed"), (("--with", "pip"), "passed")])
def test_tests_get_pip_only_if_it_is_declared(project, wheelhouse, flags, status):
    wheelhouse.add("extra", "1.0")
    download(["pytest"], wheelhouse.folder, "wheels", os.environ | uv_variables(os.environ))
    project.write("test_a.py", PIP)
    project.checks.append('Check("mine", ".", pytest=True)')
    # A cached environment outlives the dlmatrix that built it, so its programs may not name that one's Python.
    own_pip = '"$(dirname "$(command -v python)")"/../dlmatrix-pip/bin/pip'
    project.check("script", f"python -m pip --version && grep /packages/bin/python {own_pip}")
    done = run(project, wheelhouse, *flags)

    assert list(cases(project).values()) == [status, status, "passed"], done.stdout
    assert project.statuses()["script"] == "passed"


def test_uv_sees_every_layer(project, wheelhouse, tmp_path):
    wheelhouse.add("dep", "1.0")
    wheelhouse.add("dep", "2.0")
    make_library(project, ["mylib.py"], metadata="Requires-Dist: dep<2")
    project.write("mylib.py", "")
    script = f"""
        set -ex
        export UV_NO_INDEX=1 UV_OFFLINE=1
        [ "$(uv pip freeze | xargs)" = "dep==1.0 mylib==1.0 toy==1.0.0" ]
        uv pip check
        uv -q pip install --no-index --find-links {wheelhouse.folder} dep==2.0
        python -c 'import dep; assert dep.version == "2.0"'
        uv pip check && exit 1
        [ "$(cd "$VIRTUAL_ENV"/lib/*/site-packages && echo *.dist-info)" = dep-2.0.dist-info ]
        uv --version
    """
    project.check("mine", script)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/uv").symlink_to(find_uv_bin())
    done = run(project, wheelhouse, "--with", ".", PATH=f"{tmp_path}/bin:/usr/bin:/bin")

    assert project.statuses() == {"mine": "passed"}, done.stdout


def test_the_copy_is_a_checkout_with_the_projects_history(project):
    project.write("test_a.py", GIT)
    project.write("secret.txt", "")
    project.checks.append('Check("mine", "test_a.py")')
    for command in ("init", "add .", "commit -m one", "tag v1.0", "commit --allow-empty -m two"):
        git(project.folder, *command.split())
    project.write("secret.txt", "edited")
    git(project.folder, "add", project.write("staged.txt", "new"))
    before = git(project.folder, "show-ref")
    done = project.run()

    assert list(cases(project).values()) == ["failed", *["passed"] * 4], done.stdout
    assert git(project.folder, "show-ref") == before


def test_a_copy_far_from_its_history_gets_one_commit(tmp_path):
    own, copy = tmp_path / "own", tmp_path / "copy"
    for folder in (own, copy):
        folder.mkdir()
    git(own, "init")
    (copy / "file.txt").touch()
    as_in_a_hook = {"PATH": "/usr/bin:/bin", "GIT_DIR": own / ".git", "GIT_INDEX_FILE": own / ".git/index"}
    subprocess.run(["sh", BUILT_IN_SCRIPTS / "harness/checkout.sh", ""], cwd=copy, env=as_in_a_hook, check=True)

    assert git(copy, "ls-tree", "--name-only", "HEAD") == "file.txt\n"
    assert (git(copy, "status", "--short"), git(own, "ls-files")) == ("", "")
