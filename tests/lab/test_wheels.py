"""Cells without an image, on rented hosts and on a server that has no Docker."""

import functools
import http.server
import json
import shutil
import subprocess
from contextlib import closing, contextmanager

import pytest
from packaging.utils import canonicalize_name

from tests.frameworks.stacks import stack
from tests.lab.sandbox import CONTROL
from tests.lab.test_own_hardware import FOLDERS, add_server
from tests.lab.web import WebServer
from tests.libraries.toys import Wheelhouse
from tests.project import CELL


class Listing(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@contextmanager
def serving(lab, wheels):
    """Serves a folder of wheels as a package index that the lab's hosts reach, and gives the option for it."""
    for wheel in list(wheels.iterdir()):
        folder = wheels / canonicalize_name(wheel.name.partition("-")[0])
        folder.mkdir(exist_ok=True)
        shutil.move(wheel, folder)
    with lab.sandbox.entered():
        server = WebServer((CONTROL, 0), functools.partial(Listing, directory=wheels), None)
    with closing(server):
        yield "--package-index", server.url


@pytest.fixture
def index(lab, project):
    """It has the toy framework, and digits 1 and 2."""
    wheelhouse = Wheelhouse(project)
    wheelhouse.add("digits", "1.0")
    wheelhouse.add("digits", "2.0", requires="toy>=2")
    with serving(lab, wheelhouse.folder) as option:
        yield option


def server_without_docker(lab):
    server = add_server(lab, "box")
    server.run("for engine in docker podman; do mount --bind /dev/null $(command -v $engine); done")
    return server


def test_wheels_run_on_ec2_and_nothing_is_rented_for_a_cell_that_cannot_exist(lab, project, index):
    project.axes = {"digits": ["1", "2"]}
    project.check("both", "import digits, toy", ".py", backends="gloo")
    run = project.nox("-s", "run", "--", "toy-*", "--on", "ec2", *index, env={"PIP_CONFIG_FILE": "/dev/null"})

    assert run.returncode == 0, run.stdout
    assert project.statuses("*-digits1") == {"both": "passed"}
    assert "digits==1.0" in project.result("*-digits1")["tested"]["wheels"]
    assert project.statuses("*-digits2") == {"both": "skipped"}
    assert [instance.state for instance in lab.instances] == ["terminated"]
    assert not lab.leftovers()


def test_a_server_needs_no_docker_and_keeps_only_its_cache(lab, project, index):
    server = server_without_docker(lab)
    project.check("uses", "import digits, toy", ".py")
    run = project.run("--host", "box", "--with", "digits<2", *index)

    assert run.returncode == 0, run.stdout
    assert project.result()["packages"]["digits"] == "1.0"
    assert server.run(FOLDERS) == ""
    assert len(server.run("ls /home/*/.cache/dlmatrix/environments/*/seal.json").split()) == 1
    for session in ("doctor", "cleanup"):
        run = project.nox("-s", session, "--", "--host", "box")
        assert run.returncode == 0, run.stdout
    assert "neither Docker nor podman" in project.run("--host", "box", "--image", project.uri).stdout


@pytest.mark.slow
def test_each_model_gets_its_instance_within_one_budget(lab, project):
    project.images = [f'Image("toy", "1.0.0", "gpu", uri="{project.uri}", architectures=["8.0"])']
    project.check("hello", "true")
    cell, models = CELL.replace("cpu", "gpu"), ("--accelerator", "T4,A10G,L4")

    assert "Nothing was launched" in project.run(*models, "--max-cost", "0.9", cell=cell).stdout
    assert not lab.instances
    project.run(*models, cell=cell)
    assert sorted(instance.type for instance in lab.instances) == ["g5.xlarge", "g6.xlarge"]
    assert "no code for T4" in project.result(f"{cell}.t4")["reason"]
    assert not lab.leftovers()


@pytest.mark.slow
def test_real_jax_passes_on_ec2_and_on_a_server_without_docker(lab, tmp_path):
    python = stack("==3.11.*", "").python()  # as the hosts have
    subprocess.run([python, "-m", "pip", "download", "--quiet", "--dest", tmp_path, "pip", "jax==0.10.2"], check=True)
    server_without_docker(lab)
    results = lab.home / "results"
    with serving(lab, tmp_path) as index:
        for where in (["--on", "ec2"], ["--host", "box"]):
            run = lab.nox("-s", "run", "--", "jax-0.10-cpu-*", *where, *index, "--results", results)
            assert run.returncode == 0, run.stdout

    stored = [json.loads(path.read_text()) for path in results.rglob("result.json")]
    assert sorted((result["runner"], result["version"], result["status"]) for result in stored) == [
        (runner, "0.10.2", "passed") for runner in ("ec2", "ec2", "ssh", "ssh")
    ]
    assert not lab.leftovers()
