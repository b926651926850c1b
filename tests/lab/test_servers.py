"""An image's own server is started, asked, blamed when it should be, and always ended. It is busybox's httpd."""

import signal

import pytest

from dlmatrix import Server
from tests.lab.derived import derive
from tests.lab.shell import wait_for
from tests.project import CELL

slow = pytest.mark.slow

ENTRYPOINT = """#!/bin/sh
echo "process $$ got $*, with ${TOKEN:-no token} and ${RANK:-no rank}"
case $1 in
    serve) sleep 1; exec httpd -f -v -p 127.0.0.1:8000 -h "${2:-/etc}" ;;
    die) echo "cannot map the weights"; exit 3 ;;
    hang) echo "still loading"; exec sleep 600 ;;
    crash) httpd -p 8000 -h /etc; until nc -l -p 9000; do :; done; killall httpd; echo "bad request"; exit 4 ;;
    *) echo "usage: entry serve"; exit 2 ;;
esac
"""
CONTAINERS = "docker ps -aq"


@pytest.fixture
def engine(lab, project):
    engine = lab.engine()
    script = f"cat > /entry <<'END'\n{ENTRYPOINT}END\nchmod +x /entry"
    base = lab.publish("busybox", "base:1", ecr=False)
    derive(lab, engine, base, "served:dev", script, 'ENTRYPOINT ["/entry"]', 'CMD ["serve"]')
    project.images = ['Image("toy", "1.0.0", "cpu", uri="served:dev")']
    engine.env = {"DOCKER_HOST": engine.docker_host, "DLMATRIX_ON": "local", "TOKEN": "a-long-secret-token"}
    return engine


def server(*args, **fields):
    return Server(ready="/passwd", args=args, **{"loopback": True, **fields})


def test_a_client_meets_its_server_and_a_server_that_fails_is_blamed(project, engine):
    project.write("fill.sh", 'echo weights > "$DLMATRIX_JOB_MODEL/passwd"')
    prepared = server("serve", "$DLMATRIX_JOB_MODEL", prepare="fill.sh")
    project.check("good", 'wget -qO- "$DLMATRIX_JOB_URL/passwd" | grep weights', server=prepared, secrets="TOKEN")
    project.check("dies", "true", server=server("die"))
    project.check("hangs", "true", server=server("hang", timeout=1))
    project.check("crashes", "until nc 127.0.0.1 9000 </dev/null; do sleep 0.1; done; exit 1", server=server("crash"))
    done = project.run(env=engine.env)

    assert project.statuses() == {"good": "passed", "dies": "failed", "hangs": "failed", "crashes": "failed"}
    log = project.log("good").with_name("server.log").read_text()
    assert "process 1 got serve /dlmatrix-model, with " in log
    assert "and no rank" in log
    assert "no token" not in log
    assert engine.env["TOKEN"] not in log + done.stdout
    for name, beginning, last_words in [
        ("dies", "the server exited with code 3", "cannot map the weights"),
        ("hangs", "the server was not ready within 1 s, at /passwd on port 8000", "still loading"),
        ("crashes", "the server exited with code 4", "bad request"),
    ]:
        reason = project.outcome(name)["reason"]
        assert reason.startswith(beginning), reason
        assert reason.endswith(last_words), reason
        assert project.log(name).name == "server.log"
    assert project.result()["warnings"] == []
    assert engine.run(CONTAINERS) == ""


@slow
def test_a_client_or_a_preparation_that_fails_speaks_for_itself(project, engine):
    project.write("fill.sh", "exit 5")
    project.check("client", 'wget -O- "$DLMATRIX_JOB_URL/absent"', server=server())
    project.check("stuck", "sleep 600", server=server(), timeout=1)
    project.check("unprepared", "true", server=server(prepare="fill.sh"))
    project.check("known", "true", server=server("die"), known_issue="cannot map")
    project.run(env=engine.env)

    assert {name: project.outcome(name)["reason"] for name in project.statuses()} == {
        "client": "exited with code 1",
        "stuck": "timed out after 1 s",
        "unprepared": "the script that prepares its server exited with code 5",
        "known": "known issue: cannot map",
    }
    assert "404" in project.log("client").with_name("server.log").read_text()
    assert project.log("unprepared").name == "prepare.log"
    assert engine.run(CONTAINERS) == ""


@slow
@pytest.mark.parametrize(("mode", "sign"), [("serve", "client began"), ("hang", "still loading")])
def test_a_signal_ends_the_server_and_gives_no_verdict(project, engine, mode, sign):
    project.check("long", "echo client began; sleep 600", server=server(mode))
    process = project.start("-s", CELL, env=engine.env)
    wait_for(lambda: project.has_logged(sign))
    process.send_signal(signal.SIGTERM)
    project.finish(process)

    assert project.statuses() == {"long": "error"}
    assert engine.run(CONTAINERS) == ""


@slow
def test_a_shell_has_the_server_too(project, engine):
    project.check("ask", 'wget -qO- "$DLMATRIX_JOB_URL/passwd"', server=server())
    done = project.nox("-s", "shell", "--", CELL, "--command", "run-check", env=engine.env)

    assert done.returncode == 0, done.stdout
    assert "root:x:0:0" in done.stdout
    assert engine.run(CONTAINERS) == ""


@slow
def test_it_serves_on_ec2_from_a_command_with_no_entrypoint(lab, project):
    project.write("site/page", "from the project")
    httpd = Server(port=80, ready="/page", args=["httpd", "-f", "-h", "${DLMATRIX_JOB_FILES}/site"])
    project.check("ask", 'wget -qO- "$DLMATRIX_JOB_URL/page" | grep project', server=httpd, files="site")
    done = project.run()

    assert done.returncode == 0, done.stdout
    assert not lab.leftovers()
