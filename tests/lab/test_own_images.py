"""--image, wherever the image lives and however it is built."""

import base64
import json

import pytest

from tests import guides
from tests.lab.derived import follow_guide
from tests.lab.generated_images import TWO_FRAMEWORKS, with_two_frameworks
from tests.project import CELL


@pytest.fixture(autouse=True)
def _nothing_is_ever_left(lab, project):
    project.check("hello", 'echo "uid $(id -u)" > "$DLMATRIX_JOB_OUTPUT/who"')
    yield
    assert not lab.leftovers()


def build(lab, engine, name, *changes):
    """An image that exists only on this engine: busybox, with these lines of a Dockerfile."""
    base = lab.publish("busybox", "base:1", ecr=False)
    flags = " ".join(f"--change '{change}'" for change in changes)
    engine.run(f"docker commit {flags} $(docker create {base} true) {name}")


def test_an_unpushed_image_with_an_odd_entrypoint_and_user_is_sent_to_the_host(lab, project):
    engine = lab.engine()
    build(lab, engine, "mine:dev", 'ENTRYPOINT ["/bin/false"]', "USER 4321")
    run = project.run("--image", "mine:dev", env={"DOCKER_HOST": engine.docker_host})

    assert run.returncode == 0, run.stdout
    assert (project.log("hello").parent / "files/who").read_text() == "uid 4321\n"
    assert project.result()["tested"]["digest"] == engine.run("docker inspect -f '{{.Id}}' mine:dev").strip()


def test_ecr_in_another_region_and_by_digest(lab, project):
    elsewhere = project.uri.replace("us-west-2", "eu-west-1")
    assert project.run("--image", elsewhere).returncode == 0
    assert [call.region for call in lab.calls_to("GetAuthorizationToken")][-1] == "eu-west-1"

    digest = project.result()["tested"]["digest"]
    assert project.run("--image", f"{project.uri.rpartition(':')[0]}@{digest}").returncode == 0
    assert project.result()["tested"]["digest"] == digest


def test_a_private_registry_by_the_users_docker_credentials(lab, project):
    server, anonymous = lab.server(), {"AWS_ACCESS_KEY_ID": None}
    (lab.home / "config").write_text(
        f"User {server.user}\nIdentityFile {server.identity_file}\nUserKnownHostsFile {lab.home}/known\n"
    )
    (lab.home / "known").write_text(server.known_hosts_line)
    flags = "--host", server.address, "--ssh-config", lab.home / "config"
    project.run(*flags, env=anonymous)
    assert "denied the pull" in project.result()["reason"]

    # Without AWS credentials, the lab's ECR is a private registry like any other.
    token = lab.client("ecr").get_authorization_token()["authorizationData"][0]["authorizationToken"]
    (lab.home / ".docker").mkdir()
    (lab.home / ".docker/config.json").write_text(json.dumps({"auths": {project.uri.split("/")[0]: {"auth": token}}}))
    run = project.run(*flags, env=anonymous)
    assert run.returncode == 0, run.stdout
    assert base64.b64decode(token).decode().partition(":")[2] not in run.stdout


def test_a_missing_image_in_another_registry_launches_nothing(lab, project):
    project.run("--image", lab.publish("busybox", "toy:1", ecr=False) + "-typo")

    assert "does not exist" in project.result()["reason"]
    assert not lab.instances


def test_the_tag_finds_the_cells(lab, project):
    project.images.append('Image("toy", "1.0.0", "gpu")')
    run = project.nox("-s", "run", "--", "--image", lab.publish("busybox", "team/toy-training:1.0.3-cpu-py311"))

    assert run.returncode == 0, run.stdout
    assert [path.parent.name for path in project.result_files()] == [CELL]


@pytest.mark.slow
def test_the_contents_find_the_cells_of_a_framework_that_the_tag_leaves_out(lab, project, tmp_path):
    project.images = [f'Image("{name}", "{version}", "cpu", package="{name}")' for name, version in TWO_FRAMEWORKS]
    uri = lab.publish(with_two_frameworks(tmp_path / "image"), "toy:1.0-cpu", ecr=False)
    run = project.dlmatrix("run", "--image", uri, "--on", "local", env={"DOCKER_HOST": lab.engine().docker_host})

    assert run.returncode == 0, run.stdout
    assert {path.parent.name for path in project.result_files()} == {CELL, "other-2.0-cpu-single"}
    assert project.result("other-*")["warnings"] == []


def test_a_name_that_tells_nothing_is_refused_without_docker(lab, project):
    run = project.nox("-s", "run", "--", "--image", lab.publish("busybox", "train:7"))

    assert (run.returncode, "Name the cells" in run.stdout) == (2, True)


def test_the_images_own_cpu_and_cuda_choose_the_host(lab, project):
    engine = lab.engine()
    project.images = ['Image("toy", "1.0.0", "gpu", cuda="12.1")']
    build(lab, engine, "old:1", "ENV CUDA_VERSION=10.2.89")

    def planned(image):
        flags = "--image", image, "--format", "json", "--output", "plan.json"
        project.nox("-s", "plan", "--", "toy-*", *flags, env={"DOCKER_HOST": engine.docker_host})
        return json.loads((project.folder / "plan.json").read_text())["hosts"][0]

    assert planned("old:1")["rejected"]["g6.xlarge"] == "has L4, which runs CUDA >=11.8 and not 10.2"
    assert planned(project.uri + "-arm64")["instance_type"] == "g5g.xlarge"


def test_the_guide_to_your_image(lab, project):
    engine = lab.engine()
    quick_start = guides.blocks("your-image.md", "sh")[0]
    image = lab.publish("torch", "team/train:7", ecr=False)  # the lab's ECR is in the account of AWS's own images
    run = follow_guide(lab, engine, image, f"set -e\n{quick_start}", project.folder)

    assert run.returncode == 0, run.stdout
    assert project.outcome("standalone", "pytorch-2.13-cpu-single")["status"] == "passed"
    assert "belongs to pytorch-2.13-cpu-single, pytorch-2.13-cpu-gloo" in run.stdout
    assert not project.result_files("*-gpu-*")

    report = follow_guide(lab, engine, "", "dlmatrix report --format markdown", project.folder).stdout
    assert "1 of 3 cells ran" in report
    assert "AWS" not in report
