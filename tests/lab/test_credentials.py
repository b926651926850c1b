"""The `credentials` check, on images that real engines have built."""

import shutil

import pytest

from tests.lab import images
from tests.lab.test_own_hardware import CONTAINERS_AND_FOLDERS, add_server, with_podman
from tests.planted import Planter
from tests.project import CELL, REPOSITORY

# The catalog's own check, for the toy framework.
CHECK = "*(replace(check, framework='toy') for check in CATALOG.checks if check.name == 'credentials'"
CHECK += " and check.framework == 'pytorch')"
LEAKY = """
FROM localhost/base:1
COPY credentials /root/.aws/credentials
RUN rm -r /root/.aws
WORKDIR /work
ARG GIT_TOKEN
RUN true
ENV HF_TOKEN={token}
"""


@pytest.fixture(autouse=True)
def _only_the_check(project):
    project.first_lines = "from dataclasses import replace\n"
    project.checks = [CHECK]


def all_that_was_written(project, run):
    files = (path for path in (project.folder / "results").rglob("*") if path.is_file())
    return "\n".join([run.stdout, *(path.read_text(errors="replace") for path in files)])


@pytest.mark.parametrize("engine", ["docker", pytest.param("podman", marks=pytest.mark.slow)])
def test_a_deleted_file_a_variable_and_a_build_argument_are_named_and_never_shown(lab, project, engine):
    plant = Planter()
    env = with_podman(lab, project.uri) if engine == "podman" else {"DOCKER_HOST": lab.engine().docker_host}
    lab.run(engine, "import", "--change=ENV PATH=/bin", images.busybox().folder / "layer", "localhost/base:1", env=env)
    project.write("image/credentials", plant.aws_file())
    project.write("image/Dockerfile", LEAKY.format(token=plant.hugging_face_token()))
    flags = ["--isolation=chroot", "--layers"] if engine == "podman" else []
    flags += [f"--build-arg=GIT_TOKEN={plant.github_token()}", "--tag=localhost/leaky:1"]
    built = lab.run(engine, "build", *flags, project.folder / "image", env=env)
    assert built.returncode == 0, built.stdout

    run = project.run("--on", "local", "--image", "localhost/leaky:1", env=env)

    assert (run.returncode, project.statuses()) == (1, {"credentials": "failed"}), run.stdout
    log = project.log("credentials").read_text()
    assert "an AWS secret key in /root/.aws/credentials (layer 2 of " in project.outcome("credentials")["reason"]
    assert "from build step 2, COPY; layer 3 only hides it" in log
    assert "a Hugging Face token in the variable HF_TOKEN" in log
    assert "a GitHub token in the history of build step" in log
    assert plant.shown_in(all_that_was_written(project, run)) == []


def test_cells_that_share_an_image_read_it_once_and_pass_with_a_warning_for_its_own_key(lab, project, tmp_path):
    plant, server = Planter(), add_server(lab, "box")
    private, public = plant.ssh_keys()
    image = images.busybox().with_files(
        tmp_path / "mpi", {"root/.ssh/id": private, "root/.ssh/authorized_keys": public}
    )
    uri = lab.publish(image, "mpi:1", ecr=False)
    project.images = [f'Image("toy", "{version}", "cpu", uri="{uri}")' for version in ("1.0.0", "2.0.0")]

    run = project.dlmatrix("run", "*", "--host", "box")

    assert run.returncode == 0, run.stdout
    for cell in (CELL, "toy-2.0-cpu-single"):
        [warning] = project.outcome("credentials", cell)["warnings"]
        assert "/root/.ssh/id (layer 2 of 2): the image accepts this key itself" in warning
    assert len(server.run("docker events --since=1 --until=0s --filter=event=save").splitlines()) == 1
    assert plant.shown_in(all_that_was_written(project, run)) == []
    assert server.run(CONTAINERS_AND_FOLDERS) == ""


@pytest.mark.slow
def test_on_a_host_with_no_python_the_images_own_reads_it(lab, project, tmp_path):
    add_server(lab, "box").run("mount --bind /dev/null $(readlink -f /usr/bin/python3)")
    files = {"app/.env": f"TOKEN={Planter().github_token()}", "start": '#!/bin/sh\ncat >/dev/null\nexec "$@"'}
    with_python = images.contract().with_files(tmp_path / "image", files, Entrypoint=["/start"], User="1234")

    run = project.run("--host", "box", "--image", lab.publish(with_python, "leaky:1", ecr=False))
    assert "a GitHub token in /app/.env (layer 2 of 2)" in project.outcome("credentials")["reason"], run.stdout

    project.run("--host", "box", "--image", lab.publish("busybox", "bare:1", ecr=False))
    assert project.statuses() == {"credentials": "error"}
    assert "Install python3 on the host" in project.outcome("credentials")["reason"]


@pytest.mark.slow
def test_an_engine_with_no_room_to_save_the_image_gives_an_error_and_no_pass(lab, project):
    server = add_server(lab, "box")
    server.run("docker ps && mount -t tmpfs -o size=64m full /var/lib/docker/tmp")
    uri = lab.publish("busybox", "toy:1", ecr=False)
    server.run(f"docker pull {uri} && mount -o remount,size=64k /var/lib/docker/tmp")

    run = project.run("--host", "box", "--image", uri)

    assert project.statuses() == {"credentials": "error"}, run.stdout
    assert "no space left" in project.outcome("credentials")["reason"]


@pytest.mark.slow
def test_an_image_of_debian_and_real_torch_passes_until_a_key_is_added(lab, project, tmp_path):
    leaky = images.torch().with_files(tmp_path / "image", {"root/.aws/credentials": Planter().aws_file()})
    env = {"DOCKER_HOST": lab.engine().docker_host}

    def outcome(image, run_id):
        uri = lab.publish(image, f"team/{run_id}:7", ecr=False)
        flags = "--on", "local", "--image", uri, "--check", "credentials", "--run-id", run_id
        project.dlmatrix(
            "-f", REPOSITORY / "noxfile.py", "run", *flags, "--results", project.folder / "results", env=env
        )
        shutil.copytree(project.folder / "results", tmp_path, dirs_exist_ok=True)  # for tools/record.py
        return project.outcome("credentials", "pytorch-2.13-cpu-single")

    healthy = outcome("torch", "healthy")
    assert (healthy["status"], healthy["warnings"]) == ("passed", [])
    assert "an AWS secret key in /root/.aws/credentials" in outcome(leaky, "sabotaged")["reason"]


def test_a_variables_secret_that_the_entrypoint_prints_reaches_no_log(lab, project):
    plant, env = Planter(), {"DOCKER_HOST": lab.engine().docker_host}
    settings = ["ENV PATH=/bin", f"ENV HF_TOKEN={plant.hugging_face_token()}"]
    settings.append('ENTRYPOINT ["sh", "-xc", "echo token $HF_TOKEN; exec \\"$@\\"", "sh"]')
    changes = [f"--change={setting}" for setting in settings]
    lab.run("docker", "import", *changes, images.busybox().folder / "layer", "localhost/chatty:1", env=env)
    project.checks = []
    project.check("fails", "false")

    written = all_that_was_written(project, project.run("--on", "local", "--image", "localhost/chatty:1", env=env))

    assert ("token [hidden]" in written, plant.shown_in(written)) == (True, [])
