"""A server is reachable from outside its container, passes its HEALTHCHECK, and ends when it is asked to."""

import pytest

from dlmatrix import Server
from tests.lab import images

slow = pytest.mark.slow

SECOND = 10**9
ENTRYPOINT = """#!/bin/sh
httpd -p "$1" -h /etc
case $2 in
    deaf) trap '' TERM ;;
    stuck) trap 'echo draining' TERM ;;
    leisurely) trap 'sleep 3; exit 0' TERM ;;
    quits) trap 'exit 0' QUIT ;;
    *) trap 'exit 143' TERM ;;
esac
touch /tmp/serving
while :; do sleep 0.1; done
"""
KILLED = "does not end when `docker stop` asks it to"


@pytest.fixture
def serve(lab, project, tmp_path):
    """Runs the checks on an image with these settings."""
    engine = lab.engine()

    def serve(**settings):
        image = images.busybox().with_files(
            tmp_path / "image", {"entry": ENTRYPOINT}, Entrypoint=["/entry"], **settings
        )
        flags = "--on", "local", "--image", lab.publish(image, "served:1", ecr=False)
        done = project.run(*flags, env={"DOCKER_HOST": engine.docker_host, "TOKEN": "a-long-secret-token"})
        assert engine.run("docker ps -aq") == ""
        return done

    return serve


def client(project, name, address="8000", manner="polite", loopback=False, **fields):
    server = Server(ready="/passwd", args=[address, manner], loopback=loopback)
    project.check(name, "true", server=server, memory_gib=0.1, **fields)


def healthcheck(*test, **settings):
    return {"Test": test, "Interval": SECOND // 10, **settings}


def warnings_of(project, name):
    return " ".join(project.outcome(name).get("warnings", []))


def test_a_server_is_held_to_its_address_its_healthcheck_and_sigterm(project, serve):
    client(project, "good")
    client(project, "hidden", "127.0.0.1:8000")
    client(project, "deaf", "127.0.0.1:8000", "deaf", loopback=True)
    client(project, "unhealthy", env={"PROBED": "9999"})
    probe = '[ -f /tmp/serving ] && wget -qO- "http://127.0.0.1:$PROBED/passwd"'
    done = serve(Env=["PATH=/bin", "PROBED=8000"], Healthcheck=healthcheck("CMD-SHELL", probe))

    expected = {"good": "passed", "hidden": "failed", "deaf": "passed", "unhealthy": "failed"}
    assert project.statuses() == expected, done.stdout
    assert "declare Server(loopback=True)" in project.outcome("hidden")["reason"]
    assert "HEALTHCHECK" in project.outcome("unhealthy")["reason"]
    assert "Connection refused" in project.outcome("unhealthy")["reason"]
    assert KILLED in warnings_of(project, "deaf")
    assert warnings_of(project, "good") == ""


@slow
def test_every_way_to_write_loopback_is_seen_and_a_known_issue_excuses_it(project, serve):
    client(project, "mapped", "[::ffff:127.0.0.1]:8000")
    client(project, "all", "0.0.0.0:8000")
    client(project, "known", "127.0.0.1:8000", known_issue="loopback alone")
    done = serve()

    assert project.statuses() == {"mapped": "failed", "all": "passed", "known": "xfailed"}, done.stdout
    assert "loopback alone" in project.outcome("mapped")["reason"]


@slow
@pytest.mark.parametrize(
    ("declared", "cause"),
    [
        (healthcheck("NONE"), None),
        (healthcheck("CMD", "test", "a b", "=", "a b"), None),
        (healthcheck("CMD-SHELL", "[ -f /tmp/warm ] || ! touch /tmp/warm", StartPeriod=60 * SECOND), None),
        (healthcheck("CMD-SHELL", '[ "$(id -u):$PWD" = 1234:/etc ] && [ -n "$TOKEN" ]'), None),
        (healthcheck("CMD", "curl", "localhost"), "not found"),
        (healthcheck("CMD-SHELL", 'echo "refused $TOKEN"; exit 1'), "exits with code 1: refused"),
        (healthcheck("CMD", "sleep", "600", Timeout=SECOND), "longer than its timeout of 1 s"),
    ],
    ids=["off", "words", "warms up", "as the server", "no curl", "says a secret", "hangs"],
)
def test_a_healthcheck_runs_as_an_engine_runs_it(project, serve, declared, cause):
    client(project, "ask", secrets="TOKEN")
    done = serve(Healthcheck=declared, User="1234", WorkingDir="/etc")

    outcome = project.outcome("ask")
    assert outcome["status"] == ("failed" if cause else "passed"), done.stdout
    assert (cause or "") in (outcome["reason"] or "")
    assert "a-long-secret-token" not in done.stdout + project.result_files()[-1].read_text()


@slow
def test_a_server_has_as_long_to_end_as_docker_gives_it(project, serve):
    client(project, "leisurely", manner="leisurely")
    client(project, "stuck", manner="stuck")
    done = serve()

    assert set(project.statuses().values()) == {"passed"}, done.stdout
    assert warnings_of(project, "leisurely") == ""
    assert KILLED in warnings_of(project, "stuck")


@slow
def test_the_images_own_stop_signal_is_the_one_that_is_sent(project, serve):
    client(project, "quits", manner="quits")
    done = serve(StopSignal="SIGQUIT")

    assert project.statuses() == {"quits": "passed"}, done.stdout
    assert warnings_of(project, "quits") == ""
