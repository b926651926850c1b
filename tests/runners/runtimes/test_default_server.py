"""What a server's sockets and its engine's reports of its health make of a trial."""

import json
import socket
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from dlmatrix.matrix.results.result import ImageContents
from dlmatrix.runners.hosts.detached import Exit
from dlmatrix.runners.images.engine import Healthcheck, StoredImage
from dlmatrix.runners.runtimes.default_server import State, seconds_to_wait, with_state
from dlmatrix.runners.runtimes.trial import Trial

UP = Trial(Exit(137, "timeout", started=False, has_files=False, disk_full=False), "Serving")
REFUSED = json.dumps({"Status": "unhealthy", "Log": [{"Output": "early"}, {"Output": "curl: (7) refused"}]})
DEAF = "stays up on no exposed port"
ANY, LOOPBACK = "00000000", "0100007F"


def image(ports=(), healthcheck=None):
    return StoredImage("id", "digest", contents=ImageContents(ports=tuple(ports)), healthcheck=healthcheck)


def with_listeners(trial, sockets, ports):
    return with_state(trial, image(ports), State.parse(f"null\n{sockets}"))


def with_health(trial, health, healthcheck):
    return with_state(trial, image(healthcheck=healthcheck), State.parse(f"{health}\n{table((ANY, 80))}"))


def table(*listeners):
    lines = [f"   0: {address}:{port:04X} {'0' * len(address)}:0000 0A 0:0 00:0 0  1000" for address, port in listeners]
    return "\n".join(["  sl  local_address rem_address   st", "   9: 0200110A:1F40 0100007F:9C40 01 0:0", *lines])


@pytest.mark.parametrize(
    ("listeners", "ports", "start", "is_doubted"),
    [
        ([(ANY, 8000)], ["8000/tcp"], "listens", False),
        ([(LOOPBACK, 8000)], ["8000/tcp"], "fails", False),
        ([("0" * 24 + "01000000", 8000)], ["8000"], "fails", False),
        ([("0" * 16 + "FFFF0000" + LOOPBACK, 8000), (ANY, 9090)], ["8000/tcp"], "fails", False),
        ([(LOOPBACK, 8000), ("0" * 32, 8000)], ["8000/tcp"], "listens", False),
        ([(ANY, 8080), (LOOPBACK, 8081)], ["8080/tcp", "8081/tcp"], "listens", False),
        ([(ANY, 8080)], ["8000/tcp"], DEAF, True),
        ([(LOOPBACK, 5000)], [], DEAF, True),
        ([(LOOPBACK, 53)], ["53/udp"], DEAF, True),
        ([(ANY, 29500), (LOOPBACK, 40000)], [], "listens", False),
        ([], ["8888/tcp"], DEAF, True),
        ([], [], DEAF, False),
    ],
)
def test_an_exposed_port_has_to_be_reachable(listeners, ports, start, is_doubted):
    trial = with_listeners(UP, table(*listeners), ports)

    assert (trial.start, bool(trial.doubt)) == (start, is_doubted)
    assert trial.is_root is (False if start == "listens" else None)


@pytest.mark.skipif(sys.platform != "linux", reason="the table is Linux's")
def test_the_kernels_own_table_is_read():
    with ExitStack() as stack:
        port = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
        trial = with_listeners(UP, Path("/proc/net/tcp").read_text(), [f"{port}/tcp"])

    assert f"port {port}/" in trial.flaw
    assert "of loopback alone" in trial.flaw


@pytest.mark.parametrize(("patience", "start"), [(90, "fails"), (600, "listens")])
def test_a_healthcheck_fails_only_when_the_engine_would_have_given_up(patience, start):
    trial = with_health(UP, REFUSED, Healthcheck(("curl", "-f"), 30, patience))

    assert trial.start == start
    assert "curl: (7) refused" in trial.flaw + trial.doubt


@pytest.mark.parametrize("health", ["", "null", '{"Status": "starting", "Log": []}'])
def test_a_healthcheck_that_never_answers_fails(health):
    assert with_health(UP, health, Healthcheck(("curl",), 300, 90)).start == "fails"


@pytest.mark.parametrize(("code", "start"), [(0, "ends"), (1, "fails")])
def test_a_server_may_die_while_it_is_waited_for(code, start):
    watched = Trial(Exit(code, "exited", started=False, has_files=False, disk_full=False), "out of memory")

    assert with_health(watched, REFUSED, Healthcheck(("curl",), 30, 90)).start == start


@pytest.mark.parametrize(("health", "start"), [('{"Status": "healthy"}', "listens"), (REFUSED, "fails")])
def test_an_error_in_answer_to_an_early_healthcheck_is_none_once_it_passes(health, start):
    trial = Trial(UP.ending, "Serving\nRuntimeError: the model is still loading")

    assert with_health(trial, health, Healthcheck(("curl",), 30, 90)).start == start


@pytest.mark.parametrize(
    ("ports", "patience", "seconds"),
    [([], None, 20), (["53/udp"], None, 20), (["80/tcp"], None, 60), (["80"], 3, 60), ([], 90, 110), ([], 900, 300)],
)
def test_a_server_has_time_to_become_what_its_image_declares(ports, patience, seconds):
    assert seconds_to_wait(image(ports, patience and Healthcheck(("curl",), 30, patience))) == seconds


@pytest.mark.parametrize(("exposed", "start"), [("5005/udp", "listens"), ("5005/tcp", "fails")])
def test_a_server_may_be_reached_over_udp_alone(exposed, start):
    sockets = f"{table((LOOPBACK, 9100))}\n{table((ANY, 5005)).replace(' 0A ', ' 07 ')}"

    assert with_listeners(UP, sockets, [exposed, "9100/tcp"]).start == start


@pytest.mark.parametrize(("exposed", "start"), [(["5005/udp"], "fails"), ([], DEAF)])
def test_a_udp_port_on_loopback_fails_only_if_it_is_exposed(exposed, start):
    assert with_listeners(UP, table((LOOPBACK, 5005)).replace(" 0A ", " 07 "), exposed).start == start


def test_the_exposed_ports_that_can_be_reached_are_recorded():
    sockets = table((ANY, 8000), (LOOPBACK, 8001), (ANY, 29500))

    assert with_listeners(UP, sockets, ["8000/tcp", "8001/tcp", "8002/tcp"]).open_ports == ("8000/tcp",)
