"""--reuse takes over a pass only where everything can be shown to be the same."""

import json
import os
import venv
from dataclasses import replace

import pytest

from dlmatrix.runners.config.settings import Settings
from dlmatrix.runners.executor.fingerprint import Fingerprints
from dlmatrix.runners.hosts.local import LocalHost
from dlmatrix.runners.hosts.workspace import Workspace
from dlmatrix.runners.runtimes.venv import Venv
from dlmatrix.runners.snapshot import Snapshot
from dlmatrix.runners.support.files import FileStore
from tests.project import CELL, REPOSITORY
from tests.runners.executor.jobs import job_of


@pytest.fixture
def fingerprint(tmp_path, monkeypatch):
    """Of a check with a helper and a secret, in a project of that name. The keyword arguments change something."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def fingerprint(project="one", script="", helper="", data="", python=None, environ=(), **fields):
        root = tmp_path / project
        (root / "mnist").mkdir(parents=True, exist_ok=True)
        for name, text in {"c.py": script, "helper.py": helper, "mnist/digits": data}.items():
            (root / name).write_text(text)
        job = job_of(files="helper.py", secrets="TOKEN", **fields)
        job = replace(job, check=job.check.rooted(root))
        runtime = python and Venv(Workspace(LocalHost(), "/tmp"), python)
        with FileStore() as store:
            snapshot = Snapshot.take([job], root, Settings(mnist=root / "mnist"), store)
        return Fingerprints(replace(snapshot, environ={"TOKEN": "good", **dict(environ)})).of(job, runtime)

    return fingerprint


@pytest.mark.parametrize(
    "change",
    [
        {"script": "1"},
        {"helper": "1"},
        {"data": "1"},
        {"args": "--fast"},
        {"env": {"A": "1"}},
        {"environ": {"TOKEN": "revoked"}},
        {"environ": {"PYTEST_ADDOPTS": "-k one"}},
        {"python": "/other/python"},
    ],
    ids=str,
)
def test_whatever_a_verdict_rests_on_changes_the_fingerprint(fingerprint, change):
    assert fingerprint(**{"python": "/my/python", **change}) != fingerprint(python="/my/python")


def test_what_a_check_cannot_see_does_not(fingerprint):
    assert fingerprint(project="elsewhere") == fingerprint()
    assert fingerprint(environ={"PYTEST_ADDOPTS": "not in a container"}) == fingerprint()
    assert fingerprint(python="/my/python", environ={"OLDPWD": "/"}) == fingerprint(python="/my/python")


def test_a_secret_cannot_be_guessed_from_a_fingerprint_without_this_users_key(fingerprint, monkeypatch, tmp_path):
    ours = fingerprint()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another user"))

    assert fingerprint() != ours


def test_an_edit_to_the_environment_or_an_editable_install_runs_the_check_again(project, tmp_path):
    venv.create(tmp_path / "venv", symlinks=True)
    [site] = (tmp_path / "venv").glob("lib/*/site-packages")
    (site / "mylib.py").write_text("OK = True")
    project.check("uses", "import mylib; assert mylib.OK", ".py")

    def outcome():
        project.nox("-s", CELL, "--", "--python", tmp_path / "venv", "--reuse", env=env)
        return project.outcome("uses")["status"], bool(project.outcome("uses")["reused_from"])

    # The checks inherit PYTHONPATH, so it must not lead to this repository, which other tests write to.
    env = {"PYTHONPATH": None}
    project.first_lines = f"import sys; sys.path.insert(0, {str(REPOSITORY)!r})\n"
    assert [outcome(), outcome()] == [("passed", False), ("passed", True)]
    before = (site / "mylib.py").stat()
    (site / "mylib.py").write_text("OK = False")
    os.utime(site / "mylib.py", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert outcome() == ("failed", False)

    (site / "mylib.py").unlink()
    (tmp_path / "elsewhere").mkdir()
    (site / "mylib").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/__init__.py").write_text("OK = True")
    assert [outcome(), outcome()] == [("passed", False), ("passed", True)]
    (tmp_path / "elsewhere/__init__.py").write_text("OK = False")
    assert outcome() == ("failed", False)

    (site / "mylib").unlink()
    (site / "mylib.py").write_text("OK = True")
    (site / "mylib-1.dist-info").mkdir()
    (site / "mylib-1.dist-info/direct_url.json").write_text(json.dumps({"dir_info": {"editable": True}}))
    assert [outcome(), outcome()] == [("passed", False)] * 2
    assert "editable install" in project.result()["warnings"][0]
