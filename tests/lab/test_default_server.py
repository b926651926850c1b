"""A default command that stays up is held to its image's EXPOSE and HEALTHCHECK, under Docker and under podman."""

import pytest

from dlmatrix.matrix.model.check import BUILT_IN_SCRIPTS
from tests.lab import images
from tests.lab.test_own_hardware import with_podman

SECOND = 10**9
ASKS = {"Test": ["CMD-SHELL", "wget -qO- http://127.0.0.1:8000/passwd"], "Interval": SECOND, "Retries": 1}


@pytest.fixture(params=["docker", pytest.param("podman", marks=pytest.mark.slow)])
def start(lab, project, tmp_path, request):
    """Gives the outcome of `entrypoint` on an image that runs this script."""
    project.checks.append(f'Check("entrypoint", "{BUILT_IN_SCRIPTS}/harness/entrypoint_verdict.sh", memory_gib=0.1)')

    def start(script, base=images.busybox, **settings):
        files = {"serve": f"#!/bin/sh\n{script}", "etc/passwd": "root:x:0:0::/root:/bin/sh\n"}
        settings = {"Cmd": ["/serve"], "ExposedPorts": {"8000/tcp": {}}, **settings}
        image = base().with_files(tmp_path / "image", files, **settings)
        uri = lab.publish(image, "served:1", ecr=False)
        env = with_podman(lab, uri) if request.param == "podman" else {"DOCKER_HOST": lab.engine().docker_host}
        project.run("--on", "local", "--image", uri, env=env)
        assert lab.run(request.param, "ps", "-aq", env=env).stdout == ""
        return project.outcome("entrypoint")

    return start


def test_a_healthy_server_passes_although_it_is_slow_to_start(project, start):
    outcome = start("sleep 23; exec httpd -f -h /etc -p 8000", Healthcheck=ASKS)

    assert (outcome["status"], outcome["warnings"]) == ("passed", [])
    assert project.result()["contents"]["start"] == "listens"


def test_the_user_of_a_server_is_the_one_that_listens(project, start):
    start("echo app:x:1000:1000::/:/bin/sh >>/etc/passwd; exec su app -c 'httpd -f -p 8000'")

    assert project.result()["contents"]["is_root"] is False


def test_a_server_that_dies_while_it_loads_fails(start):
    outcome = start("sleep 23; echo the weights are damaged; exit 1")

    assert outcome["status"] == "failed"
    assert "the weights are damaged" in outcome["reason"]


def test_a_server_on_loopback_fails(project, start):
    outcome = start("exec httpd -f -h /etc -p 127.0.0.1:8000")

    assert outcome["status"] == "failed"
    assert "port 8000/tcp of loopback alone" in outcome["reason"]
    assert project.result()["contents"]["start"] == "fails"


def test_a_server_that_stays_up_and_cannot_answer_fails(start):
    outcome = start("exec httpd -f -h /dev -p 8000", Healthcheck=ASKS, ExposedPorts={})

    assert outcome["status"] == "failed"
    assert "404 Not Found" in outcome["reason"]


@pytest.mark.parametrize(("script", "status"), [("httpd -p 8000", "failed"), ("sleep 1 &", "passed")])
def test_a_command_may_not_leave_its_server_in_the_background(start, script, status):
    outcome = start(f"{script}\necho started")

    assert outcome["status"] == status
    assert ("port 8000 is in the background" in (outcome["reason"] or "")) == (status == "failed")


@pytest.mark.parametrize(("guard", "status"), [("|| true", "passed"), ("", "failed")])
def test_a_script_may_let_a_step_fail(start, guard, status):
    assert start(f"warm-up {guard}\nseq 1", ExposedPorts={})["status"] == status


@pytest.mark.parametrize("user", ["0", "1000"])
def test_a_script_does_not_hide_a_step_that_fails_in_the_background(start, user):
    outcome = start("python -m absent >/tmp/log 2>&1 &\nwait\necho done", images.debian, ExposedPorts={}, User=user)

    assert "step `python -m absent` exits with code 1" in outcome["reason"]
    assert "No module named absent" in outcome["reason"]


def test_the_user_of_a_job_is_the_one_that_does_its_work(project, start):
    start("id; exec setpriv --reuid=1000 python -m this", images.debian, ExposedPorts={})

    assert project.result()["contents"]["is_root"] is False


def test_an_error_that_is_written_in_pieces_is_read_whole(start):
    # Only where the two streams are one does this error come out whole.
    tear = "[ /proc/$$/fd/1 -ef /proc/$$/fd/2 ] || echo torn >&2"
    outcome = start(f"printf '/serve: 2: ' >&2\n{tear}\necho 'warm: not found' >&2\necho done", ExposedPorts={})

    assert "/serve: 2: warm: not found" in outcome["reason"]
