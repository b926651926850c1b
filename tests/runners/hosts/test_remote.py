import io
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dlmatrix.runners.hosts.remote import RemoteHost
from dlmatrix.runners.support.cancellation import NEVER
from dlmatrix.runners.support.errors import NoVerdict


class LoginShell(RemoteHost):
    """Runs lines as sshd does, after a start-up file, and delivers the output in pieces of one size."""

    name = "box"
    interact = close = None

    def __init__(self, start_up, piece=4096):
        self._start_up, self._piece = start_up, piece

    def _send(self, line, stdin, output, errors, cancel):
        done = subprocess.run(["sh", "-c", f"{self._start_up}\n{line}"], input=stdin.read(), capture_output=True)
        for data, sink in ((done.stdout, output), (done.stderr, errors)):
            for start in range(0, len(data), self._piece):
                sink(data[start : start + self._piece])
        return done.returncode


START_UP = ["", "echo Welcome", "printf ::dlmatrix; printf :: >&2", "seq 3000", "trap 'echo Goodbye' EXIT"]


@settings(max_examples=30)
@given(st.sampled_from(START_UP), st.integers(1, 40), st.binary() | st.just(b"::dlmatrix-begins::"))
def test_a_commands_bytes_arrive_and_no_others(start_up, piece, data):
    output, errors = bytearray(), bytearray()
    host = LoginShell(start_up, piece)

    code = host.stream("cat; echo oops >&2; exit 3", io.BytesIO(data), output.extend, errors.extend, NEVER)

    assert (code, output, errors) == (3, data, b"oops\n")


def test_a_login_that_runs_nothing_is_no_success():
    with pytest.raises(NoVerdict, match="ran no command: Please log in as ubuntu"):
        LoginShell("echo Please log in as ubuntu; exit 0").run("true")
