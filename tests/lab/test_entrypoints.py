"""Images are started as their users start them, whatever their entrypoints do. Each is busybox with a few lines."""

import pytest

from dlmatrix.matrix.model.check import BUILT_IN_SCRIPTS
from tests.lab.derived import derive

ACTIVATE = "export ACTIVE='yes, it is'; touch /tmp/prepared"


@pytest.fixture
def run_with(lab, project):
    engine = lab.engine()
    base = lab.publish("busybox", "base:1", ecr=False)
    project.check("seen", 'echo "${ACTIVE:-no}, $(ls /tmp/prepared 2>/dev/null)" > "$DLMATRIX_JOB_OUTPUT/seen"')
    project.check("fails", "exit 3")
    project.checks.append(f'Check("entrypoint", "{BUILT_IN_SCRIPTS}/harness/entrypoint_verdict.sh")')

    def run(text, mode="755"):
        script = f"cat > /entry <<'END'\n#!/bin/sh\n{text}\nEND\nchmod {mode} /entry"
        derive(lab, engine, base, "mine:dev", script, 'ENTRYPOINT ["/entry"]', "CMD []", "VOLUME /data")
        done = project.run("--on", "local", "--image", "mine:dev", env={"DOCKER_HOST": engine.docker_host})
        assert project.outcome("fails")["failure"]["exit_code"] == 3, done.stdout
        assert not engine.run("docker ps -aq; docker volume ls -q").strip()
        seen = (project.log("seen").parent / "files/seen").read_text().strip()
        return project.outcome("entrypoint"), seen, " ".join(project.result()["warnings"])

    return run


def test_checks_start_through_an_entrypoint_that_runs_its_command(run_with):
    outcome, seen, warnings = run_with(f'{ACTIVATE}; exec "$@"')

    assert (outcome["status"], seen, warnings) == ("passed", "yes, it is, /tmp/prepared", "")


def test_an_image_whose_entrypoint_leaves_root_is_not_recorded_as_root(project, run_with):
    run_with('exec "$@"')
    assert project.result()["contents"]["is_root"] is True

    run_with('echo "app:x:1000:1000::/:/bin/sh" >>/etc/passwd; exec su app -c \'exec "$@"\' -- sh "$@"')
    assert project.result()["contents"]["is_root"] is False


def test_an_entrypoint_sees_the_env_of_the_check(project, run_with):
    project.check("chosen", """[ "$ACTIVE" = 'it is $(chosen)' ]""", env={"MODE": "it is $(chosen)"})
    _, seen, _ = run_with('export ACTIVE=${MODE:-default}; exec "$@"')

    assert (project.outcome("chosen")["status"], seen) == ("passed", "default,")


@pytest.mark.parametrize("rest", ['"$@"; exit 0', '"$@"; sleep 999', 'said=$("$@"); code=$?; echo $said; exit $code'])
def test_an_entrypoint_that_would_hide_a_failure_or_a_log_only_lends_its_variables(run_with, rest):
    outcome, seen, warnings = run_with(f"{ACTIVATE}; {rest}")

    assert (outcome["status"], seen) == ("passed", "yes, it is,")
    assert "Checks got the variables that it sets" in warnings


@pytest.mark.parametrize(("first", "status"), [('[ "$1" = --help ] && exit', "passed"), ("", "failed")])
def test_a_usage_message_alone_does_not_make_it_a_working_program(run_with, first, status):
    outcome, _, _ = run_with(f'{first}\necho "usage: setup --name NAME"; exit 2')

    assert outcome["status"] == status


def test_a_server_does_not_get_in_the_way(run_with):
    outcome, seen, warnings = run_with("exec httpd -f -p 8000")

    assert (outcome["status"], seen) == ("passed", "no,")
    assert "as a server's does" in warnings


def test_a_server_whose_workers_keep_dying_fails(run_with):
    worker = "echo \"ModuleNotFoundError: No module named 'cv2'\"; echo 'INFO: Child process [9] died'"
    outcome, _, _ = run_with(f"while sleep 1; do {worker}; done")

    assert outcome["status"] == "failed"
    assert "its workers die: ModuleNotFoundError: No module named 'cv2'" in outcome["reason"]


@pytest.mark.parametrize(
    ("text", "mode", "cause"),
    [('exec "$@"', "644", "permission denied"), (ACTIVATE, "755", "without running its command")],
    ids=["not executable", "no exec"],
)
def test_an_entrypoint_that_runs_nothing_fails_its_own_check_alone(run_with, text, mode, cause):
    outcome, seen, _ = run_with(text, mode=mode)

    assert (outcome["status"], seen) == ("failed", "no,")
    assert cause in outcome["reason"]


def test_health_is_told_of_packages_in_roots_home_that_the_images_user_cannot_see(lab, project):
    engine, folder = lab.engine(), "/root/.local/lib/python3.11/site-packages/sniff-1.0.dist-info"
    settings = ["USER 1000", "ENV PATH=/root/.local/bin:$PATH PYTHONPATH=/root/deps:/app"]
    step = f"mkdir -p {folder} /root/deps/tidy-1.0.dist-info; chmod 700 /root"
    derive(lab, engine, lab.publish("torch", "base:1", ecr=False), "mine:dev", step, *settings)
    project.images = ['Image("pytorch", "2.13.0", "cpu")']
    project.checks.append(f'Check("health", "{BUILT_IN_SCRIPTS}/any_framework/health.py")')

    flags = "--on", "local", "--image", "mine:dev"
    done = project.run(*flags, cell="pytorch-2.13-cpu-single", env={"DOCKER_HOST": engine.docker_host})

    said = " ".join(done.stdout.split())
    assert "may not enter /root, which holds sniff" in said
    assert "Python looks for packages in /root/deps, but user 1000 may not enter /root" in said


def test_checks_are_told_of_the_images_workdir(lab, project):
    engine, base = lab.engine(), lab.publish("busybox", "base:1", ecr=False)
    derive(lab, engine, base, "mine:dev", "mkdir -p /srv/app", "WORKDIR /srv/app")
    project.check("told", '[ "$DLMATRIX_JOB_IMAGE_WORKDIR" = /srv/app ]')

    project.run("--on", "local", "--image", "mine:dev", env={"DOCKER_HOST": engine.docker_host})

    assert project.statuses() == {"told": "passed"}
