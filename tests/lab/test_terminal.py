"""`Host.interact`, on each kind of host."""

import os
import pty
import select
import subprocess
import sys
import termios

import pytest

from tests.lab.test_own_hardware import add_server

PROGRAM = """
import sys
import paramiko
from dlmatrix.runners.hosts.fabric_ssh import CloudState, FabricHost, Login
from dlmatrix.runners.hosts.local import LocalHost
from dlmatrix.runners.hosts.openssh import OpenSshHost

kind, address, user, key_file, host_key, script = sys.argv[1:]
if kind == "rented":
    login = Login(address, user, paramiko.PKey.from_path(key_file), host_key)
    host = FabricHost("rented", login, lambda: CloudState.RUNNING)
else:
    host = LocalHost() if kind == "local" else OpenSshHost("box", None)
code = host.interact(script)
host.close()
sys.exit(code)
"""
SCRIPT = 'test -t 0 && echo "a terminal" || echo "a pipe"; read -r line; echo "got $line"; exit 7'


@pytest.mark.parametrize("kind", ["local", "server", "rented"])
def test_a_script_has_the_users_streams_and_a_terminal_if_they_do(lab, kind):
    server = add_server(lab, "box")
    host_key = server.known_hosts_line.strip().partition(" ")[2]
    command = [sys.executable, "-c", PROGRAM, kind, server.address, server.user, server.identity_file, host_key, SCRIPT]

    piped = lab.spawn(*command, stdin=subprocess.PIPE)
    assert (piped.communicate("words\n", timeout=120)[0], piped.returncode) == ("a pipe\ngot words\n", 7)

    ours, theirs = pty.openpty()
    modes = termios.tcgetattr(theirs)
    process = lab.spawn(*command, stdin=theirs, stdout=theirs)
    read_until(ours, b"a terminal")
    os.write(ours, b"keys\r")
    read_until(ours, b"got keys")
    assert process.wait(120) == 7
    assert termios.tcgetattr(theirs) == modes
    os.close(ours)
    os.close(theirs)


def read_until(terminal, text):
    shown = b""
    while text not in shown:
        assert select.select([terminal], [], [], 120)[0], shown
        shown += os.read(terminal, 4096)
