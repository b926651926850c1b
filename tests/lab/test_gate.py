"""An image is its digest for one platform, and a tag is asked of its registry."""

import hashlib
import json

import pytest

from tests.lab.derived import derive
from tests.lab.images import busybox
from tests.lab.registry import OPEN_REGISTRY
from tests.lab.shell import wait_for
from tests.project import CELL

TAG = f"{OPEN_REGISTRY}/team/toy:1"


@pytest.fixture
def engine(lab, project):
    project.check("whole", "test ! -e /broken")
    return lab.engine()


def run_here(project, engine, image=TAG):
    return project.run("--on", "local", "--image", image, env={"DOCKER_HOST": engine.docker_host})


def gate(project, *arguments, **options):
    project.dlmatrix("report", "--strict", "--format", "json", "--output", "gate.json", *arguments, **options)
    report = json.loads((project.folder / "gate.json").read_text())
    reasons = [check["reason"] for cell in report["cells"] for check in cell["checks"] if check["status"] == "not run"]
    return report["gate"] | {"reasons": " ".join(reasons)}


def digest_of(manifest):
    return f"sha256:{hashlib.sha256(manifest).hexdigest()}"


def test_a_tag_that_has_moved_has_not_run_and_a_stale_copy_is_not_tested(lab, project, engine):
    lab.publish("busybox", "team/toy:1")
    good = f"{OPEN_REGISTRY}/team/toy@{digest_of(busybox().manifest)}"
    project.images = [f'Image("toy", "1.0.0", "cpu", uri="{TAG}")']
    assert run_here(project, engine).returncode == 0
    assert gate(project, "--image", TAG)["images"] == gate(project)["images"] == [good]

    lab.publish(busybox().with_files(lab.home / "broken", {"broken": ""}), "team/toy:1")
    for told in ([], ["--image", TAG]):
        assert f"{TAG} is now sha256:" in gate(project, *told, env={"DOCKER_HOST": engine.docker_host})["reasons"]
    assert run_here(project, engine).returncode == 1
    assert gate(project, "--image", good)["passed"]
    assert engine.run(f"docker run --rm {TAG} sh -c 'test -e /broken || echo untouched'") == "untouched\n"
    with lab.outage():
        assert f"registry of {good} could not be asked" in gate(project, "--image", good)["doubts"][0]


def test_a_tag_that_was_moved_here_to_a_pushed_candidate_is_not_taken_for_the_last_release(lab, project, engine):
    candidate = f"{OPEN_REGISTRY}/team/toy:1-rc"
    base = lab.publish("busybox", "team/base:1", ecr=False)
    for tag, step in {TAG: "touch /sound", candidate: "touch /broken"}.items():
        derive(lab, engine, base, tag, step)
        engine.run(f"docker push {tag}")
    assert run_here(project, engine).returncode == 0

    engine.run(f"docker tag {candidate} {TAG}")

    gated = project.dlmatrix("report", "--strict", "--image", TAG, env={"DOCKER_HOST": engine.docker_host})
    for ended in (gated, run_here(project, engine)):
        said = " ".join(ended.stdout.split())
        assert ended.returncode
        assert f"{TAG} is a newer image on this machine than in its registry" in said
        assert "Traceback" not in said
    engine.run(f"docker pull {TAG}")
    assert run_here(project, engine).returncode == 0


def test_an_image_is_the_same_after_its_push(lab, project, engine):
    derive(lab, engine, lab.publish("busybox", "team/toy:1", ecr=False), TAG, "touch /new")
    assert run_here(project, engine).returncode == 0
    here = gate(project, "--image", TAG, env={"DOCKER_HOST": engine.docker_host})
    assert here["images"] == [project.result()["tested"]["image_id"]]
    said = project.dlmatrix("report", "--strict", "--image", TAG, env={"DOCKER_HOST": engine.docker_host}).stdout
    assert "not known to be pushed" in " ".join(said.split())
    assert not gate(project, "--image", TAG)["passed"]

    engine.run(f"docker tag {TAG} {OPEN_REGISTRY}/released:7 && docker push {OPEN_REGISTRY}/released:7")
    pushed = engine.run(f"docker inspect -f '{{{{index .RepoDigests 0}}}}' {OPEN_REGISTRY}/released:7").strip()
    assert gate(project, "--image", pushed)["images"] == [pushed]
    assert gate(project, "--image", f"{OPEN_REGISTRY}/released:7")["images"] == [pushed]


def test_a_tag_that_only_this_machine_has_means_the_image_that_it_was_put_on(lab, project, engine):
    lab.publish("busybox", "team/toy:1")
    lab.publish(busybox().with_files(lab.home / "other", {"other": ""}), "team/toy:2")
    candidate, here = f"{OPEN_REGISTRY}/team/toy:candidate", {"DOCKER_HOST": engine.docker_host}
    assert run_here(project, engine).returncode == 0
    engine.run(f"docker tag {TAG} {candidate}")
    assert gate(project, "--image", candidate, env=here)["passed"]
    assert run_here(project, engine, candidate).returncode == 0

    engine.run(f"docker pull {OPEN_REGISTRY}/team/toy:2 && docker tag {OPEN_REGISTRY}/team/toy:2 {candidate}")

    assert not gate(project, "--image", candidate, env=here)["passed"]


def test_a_tag_that_is_given_after_the_run_has_to_be_true(lab, project, engine):
    project.images = ['Image("pytorch", "2.13.0", "cpu")']
    candidate, here = lab.publish("torch", "team/candidate:1", ecr=False), {"DOCKER_HOST": engine.docker_host}
    arguments = "pytorch-2.13-cpu-single", "--check", "whole"
    assert project.dlmatrix("run", *arguments, "--on", "local", "--image", candidate, env=here).returncode == 0

    def obstacles(tag):
        return " ".join(gate(project, *arguments, "--image", lab.publish("torch", tag, ecr=False))["obstacles"])

    assert obstacles("team/pytorch:2.13.0-cpu-py311") == ""
    assert "says 2.12.0, but it holds pytorch 2.13.0" in obstacles("team/pytorch:2.12.0-cpu")
    assert "says Python 3.12, but it holds Python 3.11" in obstacles("team/pytorch:2.13.0-py312")
    assert "built without CUDA" in obstacles("team/pytorch:2.13.0-gpu")
    doubtful = gate(project, *arguments, "--image", lab.publish("torch", "team/acme-pytorch:2.12", ecr=False))
    assert doubtful["passed"]
    assert "says 2.12, but it holds pytorch 2.13.0" in doubtful["doubts"][0]

    untrue = lab.publish("torch", "team/pytorch:2.12.0-cpu", ecr=False)
    assert project.dlmatrix("run", *arguments, "--on", "local", "--image", untrue, env=here).returncode == 1
    assert obstacles("team/pytorch:2.13.0-cpu-py311") == ""
    assert "1 check failed" in obstacles("team/pytorch:2.12.0-cpu")


def test_every_platform_has_to_have_run_unless_cells_leave_it_out(lab, project, engine):
    other = busybox().with_files(lab.home / "arm", {"for-arm": ""})
    index = lab.publish_index({"amd64": busybox(), "arm64": other}, "team/toy:1")
    own = f"{OPEN_REGISTRY}/team/toy@{digest_of(busybox().manifest)}"
    assert run_here(project, engine).returncode == 0

    for name in (TAG, index, index.partition("@")[2]):
        assert "also for linux/arm64" in gate(project, "toy-*", "--image", name)["reasons"]
    assert f"It passed {own} for linux/amd64." in " ".join(
        project.dlmatrix("report", "--strict", "--image", own).stdout.split()
    )
    project.images.append('Image("toy", "1.0.0", "cpu", variant="arm", arch="arm64")')
    assert not gate(project, "--image", TAG)["passed"]
    assert gate(project, CELL, "--image", TAG)["images"] == [own]


def test_the_reports_cleanup_command_works_from_any_shell(lab, project):
    project.check("hello", "echo working; sleep 100")
    process = project.start("-s", CELL, env={"AWS_DEFAULT_REGION": "eu-west-1"})
    wait_for(lambda: project.has_logged("working"))
    process.kill()
    process.wait()
    [leftover, *_] = json.loads(project.dlmatrix("report", "--format", "json").stdout)["leftovers"]
    assert lab.leftovers()

    assert project.nox(*leftover.partition("To end it: nox ")[2].split()).returncode == 0
    assert not lab.leftovers()
