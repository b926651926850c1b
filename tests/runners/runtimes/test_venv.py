"""Environments from wheels, companions and --with, on real uv."""

import os
import socket
import socketserver
import sys
import threading
from pathlib import Path

import pytest

from tests.libraries.toys import Wheelhouse, make_wheel
from tests.project import CELL


@pytest.fixture
def wheelhouse(project):
    return Wheelhouse(project).folder


def test_wheels_come_from_pips_settings_are_cached_and_take_companions(project, wheelhouse, tmp_path):
    make_wheel(wheelhouse, "friend", "1.0", requires="toy")
    make_wheel(wheelhouse, "rival", "1.0", requires="toy>=2")
    project.check(
        "with",
        "import friend, toy; assert toy.version == '1.0.0'",
        suffix=".py",
        companions="friend",
        timeout=600,
        alone=True,
    )
    project.check("without", "! python -c 'import friend'", alone=True)
    project.check("clash", "true", companions="rival")
    project.check("known", "true", companions="rival", known_issue="depends on toy>=2")
    env = {"PIP_CONFIG_FILE": tmp_path / "pip.conf"}
    project.nox("-s", CELL, env=env)

    assert project.statuses() == {"with": "passed", "without": "passed", "clash": "failed", "known": "xfailed"}
    assert "rival depends on toy>=2" in project.outcome("clash")["reason"]
    assert "toy==1.0.0" in project.result()["tested"]["wheels"]
    built = list(tmp_path.glob(".cache/dlmatrix/environments/*"))
    assert project.nox("-s", CELL, "--", "--check", "without", env=env).returncode == 0
    assert (len(built), list(tmp_path.glob(".cache/dlmatrix/environments/*"))) == (1, built)


def test_bytecode_is_kept_in_our_own_environments_and_not_forced_on_the_users(project, wheelhouse, tmp_path):
    project.check("tell", "import sys; print(sys.dont_write_bytecode)", suffix=".py")
    env = {"PIP_CONFIG_FILE": tmp_path / "pip.conf", "PYTHONDONTWRITEBYTECODE": "1"}

    project.nox("-s", CELL, env=env)
    assert project.log("tell").read_text() == "False\n"
    project.images = ['Image("toy", "1.0.0", "cpu")']
    project.run(env=env)
    assert project.log("tell").read_text() == "True\n"


def test_an_unreachable_index_is_an_error(project):
    project.images = ['Image("toy", "1.0.0", "cpu", wheels="its-wheel")']
    project.check("hello", "true", companions="friend")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        index = "--package-index", f"http://127.0.0.1:{closed.getsockname()[1]}/simple"
        env = {"PIP_CONFIG_FILE": os.devnull, "UV_HTTP_RETRIES": "0"}
        for runtime in ([], ["--python", sys.executable]):
            project.nox("-s", CELL, "--", *index, *runtime, env=env)

            assert project.statuses() == {"hello": "error"}
            assert "package index could not be reached" in project.result()["reason"]


def test_with_installs_on_top_and_a_conflict_names_both_sides(project, wheelhouse, tmp_path):
    make_wheel(wheelhouse, "friend", "1.0", requires="toy")
    make_wheel(wheelhouse, "rival", "1.0", requires="toy>=2")
    project.check("uses", "import friend, toy; assert toy.version == '1.0.0'", suffix=".py")
    env = {"PIP_CONFIG_FILE": tmp_path / "pip.conf"}

    assert project.nox("-s", CELL, "--", "--with", "friend>=1,<2", env=env).returncode == 0
    assert project.result()["tested"]["added"] == ["friend>=1,<2"]
    assert project.result()["packages"]["friend"] == "1.0"
    project.nox("-s", CELL, "--", "--with", "rival", env=env)
    assert project.statuses() == {"uses": "failed"}
    assert "rival depends on toy>=2" in project.result()["reason"]
    assert "toy==1.0.0" in project.result()["reason"]
    project.nox("-s", CELL, env=env)
    assert "No module named 'friend'" in project.result()["reason"]


def test_a_wheel_replaces_an_installed_copy_of_the_same_version(project, wheelhouse, tmp_path):
    make_wheel(wheelhouse, "friend", "1.0")
    project.images = ['Image("toy", "1.0.0", "cpu", wheels=["toy==1.0.0", "friend"])']
    rebuilt = make_wheel(tmp_path / "dist", "friend", "1.0", code="rebuilt = True")
    project.check("uses", "from friend import rebuilt", suffix=".py")

    run = project.nox("-s", CELL, "--", "--with", rebuilt, env={"PIP_CONFIG_FILE": tmp_path / "pip.conf"})
    assert run.returncode == 0, run.stdout


def test_a_nightly_from_its_own_index(project, wheelhouse, tmp_path):
    wheel = Path(make_wheel(tmp_path / "nightly" / "newt", "newt", "3.0.0.dev20261225"))
    wheel.with_name("index.html").write_text(f'<a href="{wheel.name}">{wheel.name}</a>')
    index = (tmp_path / "nightly").as_uri()
    project.images = [
        f'Image("amphibian", "3.0", "cpu", wheels="newt", package="newt", index="{index}", variant="nightly")'
    ]
    project.check("hello", "import newt", suffix=".py")

    run = project.nox("-s", "amphibian_nightly-3.0-cpu-single", env={"PIP_CONFIG_FILE": tmp_path / "pip.conf"})
    assert run.returncode == 0, run.stdout
    assert project.result()["version"] == "3.0.0.dev20261225"


def test_reuse_runs_again_for_other_packages_or_other_code(project, wheelhouse, tmp_path):
    project.check("uses", "import friend", suffix=".py")

    def reused(addition):
        flags = "--reuse", "--with", addition
        assert project.nox("-s", CELL, "--", *flags, env={"PIP_CONFIG_FILE": tmp_path / "pip.conf"}).returncode == 0
        return bool(project.outcome("uses")["reused_from"])

    wheel = make_wheel(tmp_path / "dist", "friend", "1.0")
    assert [reused(wheel), reused(wheel)] == [False, True]
    assert not reused(make_wheel(tmp_path / "dist", "friend", "1.0", code="changed = True"))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux's usual torch brings CUDA")
def test_a_cpu_cell_tries_the_cpu_build_of_torch_unless_the_user_has_an_index(project):
    asked = []

    class RefusingProxy(socketserver.StreamRequestHandler):
        def handle(self):
            asked.append(self.rfile.readline().split()[1].decode())
            self.wfile.write(b"HTTP/1.1 403 Forbidden\r\n\r\n")

    project.images = ['Image("pytorch", "2.13.0", "cpu", wheels="torch==2.13.0")']
    project.check("hello", "true")
    with socketserver.TCPServer(("127.0.0.1", 0), RefusingProxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        env = {"ALL_PROXY": f"http://127.0.0.1:{proxy.server_address[1]}", "UV_HTTP_RETRIES": "0"}
        env["PIP_CONFIG_FILE"] = os.devnull
        said = project.nox("-s", "pytorch-2.13-cpu-single", env=env).stdout
        by_default = asked.copy()
        asked.clear()
        project.nox("-s", "pytorch-2.13-cpu-single", "--", "--package-index", "https://mine.invalid/simple", env=env)
        proxy.shutdown()

    assert any("pytorch" in host for host in by_default)
    assert "pytorch" not in by_default[-1]
    assert "index of CPU builds could not be used" in said
    assert set(asked) == {"mine.invalid:443"}
