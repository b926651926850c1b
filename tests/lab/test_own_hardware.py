"""--on ssh, and --image on this machine."""

import os
import re
import shutil
import signal
import time

import pytest

from tests.lab.shell import wait_for
from tests.project import CELL, Project

FOLDERS = "ls -d /tmp/dlmatrix-?????????? /var/tmp/dlmatrix-* 2>/dev/null; true"
CONTAINERS_AND_FOLDERS = f"docker ps -aq; {FOLDERS}"
PODMAN = """
[containers]
netns = "host"
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
init_path = "/usr/bin/tini-static"
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
tmp_dir = "{home}/podman"
"""


def add_server(lab, alias):
    server = lab.server()
    folder = lab.home / ".ssh"
    folder.mkdir(exist_ok=True)
    with (folder / "config").open("a") as config, (folder / "known_hosts").open("a") as known_hosts:
        config.write(
            f"Host {alias}\nHostName {server.address}\nUser {server.user}\nIdentityFile {server.identity_file}\n"
        )
        known_hosts.write(server.known_hosts_line + "\n")
    return server


@pytest.fixture
def server(lab):
    return add_server(lab, "box")


def test_a_cell_runs_by_the_users_ssh_config_and_leaves_nothing(lab, project, server):
    project.check("hello", 'mkdir -p "$DLMATRIX_JOB_OUTPUT/../roots"; touch "$DLMATRIX_JOB_OUTPUT/../roots/own"')
    run = project.run("--host", "box")

    assert run.returncode == 0, run.stdout
    assert project.outcome("hello")["hardware"].startswith("box (")
    assert server.run(CONTAINERS_AND_FOLDERS) == ""
    assert "auth" not in server.run("cat /home/*/.docker/config.json; true")
    assert not lab.instances


def test_an_unknown_host_key_is_refused(lab, project, server):
    project.check("hello", "true")
    (lab.home / ".ssh/known_hosts").write_text("")
    project.run("--host", "box")

    assert re.search("Could not log in to box.*Host key verification failed", project.result()["reason"])


def test_checks_are_matched_to_the_accelerators_found(lab, project, server):
    with_gpu = add_server(lab, "gpu-box")
    # The lab has no GPU, so the engine goes on to refuse the one that this server claims.
    with_gpu.run(
        "mount -t tmpfs tmpfs /usr/local/bin && cd /usr/local/bin && "
        "printf '#!/bin/sh\\necho \"GPU 0: Tesla T4 (UUID: GPU-1)\"' > nvidia-smi && chmod a+rx nvidia-smi"
    )
    project.images.append(f'Image("toy", "1.0.0", "gpu", uri="{project.uri}")')
    project.check("one", "true")
    project.check("two", "true", backends="nccl")
    project.nox("-s", "run", "--", "toy-*", "--host", "gpu-box", "--host", "box")

    assert project.outcome("one", CELL)["hardware"].startswith("box")
    assert "on gpu-box could not provide GPUs" in project.result("toy-1.0-gpu-single")["reason"]
    assert "gpu-box has 1 of the 2 GPUs needed" in project.result("toy-1.0-gpu-nccl")["reason"]


def test_a_dropped_connection_resumes_and_a_signal_leaves_no_container(lab, project, server):
    project.check("long", "echo one; until [ -e /go ]; do sleep 0.1; done; echo two; sleep 600", timeout=600)
    process = project.start("-s", CELL, "--", "--host", "box")
    wait_for(lambda: project.has_logged("one"))
    server.drop_connections()
    server.run("docker exec $(docker ps -q) touch /go")
    wait_for(lambda: project.has_logged("two"))
    process.send_signal(signal.SIGTERM)
    project.finish(process)

    assert project.log("long").read_text() == "one\ntwo\n"
    assert server.run(CONTAINERS_AND_FOLDERS) == ""


def test_cleanup_removes_the_containers_of_a_killed_run(lab, project, server):
    project.check("long", "echo working; sleep 600", timeout=600)
    process = project.start("-s", CELL, "--", "--host", "box", "--run-id", "killed")
    wait_for(lambda: project.has_logged("working"))
    process.kill()
    process.wait()
    server.run(f"docker create --name theirs {project.uri} true")

    assert project.nox("-s", "cleanup", "--", "--host", "box", "--run-id", "killed").returncode == 0
    assert server.run("docker ps -a --format '{{.Names}}'") == "theirs\n"
    assert server.run(FOLDERS) == ""
    wait_for(lambda: not lab.processes, timeout=20)


@pytest.mark.slow
def test_a_killed_runs_job_ends_by_itself_and_keeps_no_secret(lab, project, server):
    engine = lab.engine()
    places = {
        "quiet": (server, "echo working; sleep 3000", ["--host", "box"]),
        "noisy": (add_server(lab, "other"), "while echo working; do sleep 1; done", ["--host", "other"]),
        "local": (engine, "echo working; sleep 3000", ["--on", "local", "--image", project.uri]),
    }
    environment = {"TOKEN": "hf_supersecret", "DOCKER_HOST": engine.docker_host}
    for name, (_, script, flags) in places.items():
        killed = Project(lab.home / name, lab)
        killed.images = project.images
        killed.check("long", script, timeout=3600, secrets=["TOKEN"])
        process = killed.start("-s", CELL, "--", *flags, env=environment)
        wait_for(lambda killed=killed: killed.has_logged("working"))
        process.kill()
        process.wait()

    def traces():
        search = f"docker ps -aq; grep -rl hf_supersecret /var/tmp {lab.home}/tmp 2>/dev/null; true"
        return "".join(host.run(search) for host, *_ in places.values())

    assert "inside.sh" in traces()
    time.sleep(90)
    wait_for(lambda: not traces() and not lab.processes, timeout=60)
    project.check("unused", "true")
    for host, _, flags in places.values():
        run = project.nox("-s", "cleanup", "--", *flags, env=environment)
        assert "ended: folder" in run.stdout
        assert host.run(FOLDERS) == ""


def test_a_login_shell_may_print_what_it_likes(lab, project, server):
    greet = "echo cores 0; printf 'no newline'; echo ended code=0 why=exited started=yes files=no free= >&2"
    (server.folder / "bashrc").write_text(f"{greet}\ntrap 'echo Goodbye' EXIT\n")
    server.run("cp /lab/bashrc /home/ec2-user/.bashrc")
    ssh = ["ssh", "-F", lab.home / ".ssh/config", f"-oUserKnownHostsFile={lab.home}/.ssh/known_hosts", "box"]
    assert "Goodbye" in lab.run(*ssh, "true").stdout
    script = 'echo one; until [ -e /go ]; do sleep 0.1; done; echo two; echo kept > "$DLMATRIX_JOB_OUTPUT/file"; exit 3'
    project.check("steps", script)
    process = project.start("-s", CELL, "--", "--host", "box")
    wait_for(lambda: project.has_logged("one"))
    server.drop_connections()
    server.run("docker exec $(docker ps -q) touch /go")
    project.finish(process)

    assert project.outcome("steps")["reason"] == "exited with code 3"
    assert project.log("steps").read_text() == "one\ntwo\n"
    assert (project.log("steps").parent / "files/file").read_text() == "kept\n"


def test_an_image_on_this_machines_docker(lab, project):
    engine = lab.engine()
    project.check("ranks", 'echo "rank $RANK of $WORLD_SIZE"; test -x /bin/busybox', ranks=2)
    run = project.run("--on", "local", "--image", project.uri, env={"DOCKER_HOST": engine.docker_host})

    assert run.returncode == 0, run.stdout
    assert sorted(project.log("ranks").read_text().splitlines()) == ["rank 0 of 2", "rank 1 of 2"]
    assert engine.run("docker ps -aq") == ""

    # Now that the image is present, it is used without being asked for.
    assert project.run("--on", "local", env={"DOCKER_HOST": engine.docker_host}).returncode == 0
    assert project.result()["tested"]["image"] == project.uri


def with_podman(lab, uri):
    """The variables for a machine that has podman and no Docker, and that may pull from this image's registry."""
    (lab.home / "containers.conf").write_text(PODMAN.format(home=lab.home))
    (lab.home / "storage.conf").write_text(f'[storage]\ndriver="vfs"\nrunroot="{lab.home}/r"\ngraphroot="{lab.home}/g"')
    (lab.home / "registries.conf").write_text(f'[[registry]]\nlocation="{uri.split("/")[0]}"\ninsecure=true')
    (lab.home / "bin").mkdir()
    (lab.home / "bin/docker").symlink_to(shutil.which("false"))
    return {
        "DOCKER_HOST": None,
        "PATH": f"{lab.home}/bin:{os.environ['PATH']}",
        "CONTAINERS_CONF": lab.home / "containers.conf",
        "CONTAINERS_STORAGE_CONF": lab.home / "storage.conf",
        "CONTAINERS_REGISTRIES_CONF": lab.home / "registries.conf",
    }


def test_an_image_on_podman(lab, project):
    uri = lab.publish("busybox", "toy:1", ecr=False)
    env = with_podman(lab, uri)
    project.check("inside", 'test "$container" = podman')
    run = project.run("--on", "local", "--image", uri, env=env)

    assert run.returncode == 0, run.stdout
    assert project.result()["tested"]["digest"].startswith("sha256:")
    assert lab.run("podman", "ps", "-aq", env=env).stdout == ""
