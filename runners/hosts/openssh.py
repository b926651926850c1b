"""A user's own server, reached by their own `ssh`, so that every line of their SSH set-up holds."""

from __future__ import annotations

import io
import os
import pwd
import re
import shlex
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path
from typing import IO

from dlmatrix.runners.hosts.base import Disconnected, Sink, explain
from dlmatrix.runners.hosts.local import run_attached, run_process
from dlmatrix.runners.hosts.remote import RECONNECT_SECONDS, SILENCE_SECONDS, RemoteHost, shell_line
from dlmatrix.runners.support.cancellation import NEVER, CancelToken
from dlmatrix.runners.support.errors import HostLost, NoVerdict
from dlmatrix.runners.support.waiting import polls

_SSH_FAILED = 255
_TETHERED_SSH = str(Path(__file__).with_name("tethered_ssh.sh"))
_OPTIONS = {
    "BatchMode": "yes",
    "ConnectTimeout": "10",
    "ControlMaster": "auto",
    "ControlPersist": "60",
    "RemoteCommand": "none",
    "ServerAliveCountMax": "2",
    "ServerAliveInterval": str(SILENCE_SECONDS // 3),
}


class OpenSshHost(RemoteHost):
    """A server, named as `--host` names it. All commands share one connection."""

    def __init__(self, address: str, config: Path | None) -> None:
        if not shutil.which("ssh"):
            raise NoVerdict("--on ssh needs the ssh command. Install OpenSSH's client.")
        self.name = address
        match = re.fullmatch(r"(.*?)(?::(\d+))?", address)
        assert match
        destination, port = re.sub(r"[][]", "", match[1]), match[2]
        port_flags = ["-p", port] if port else []
        self.login = ["ssh", *_user_files(config), *port_flags, destination]
        # In /tmp because a socket's path is limited to about 100 bytes.
        self._sockets = tempfile.TemporaryDirectory(prefix="dlmatrix-ssh-", dir="/tmp")
        options = [f"-o{name}={value}" for name, value in _OPTIONS.items()]
        self._socket = f"{self._sockets.name}/master"
        self._arguments = ["-S", self._socket, *options, *self.login[1:]]
        self._lock = threading.Lock()
        self._dropped = False
        self._lost: str | None = None

    def connect(self, cancel: CancelToken) -> None:
        if problem := self._try_login(cancel):
            raise NoVerdict(
                f"Could not log in to {self.name}: {problem} "
                f"`{shlex.join(self.login)}` has to work without asking anything."
            )

    def interact(self, script: str, cancel: CancelToken = NEVER) -> int:
        self._reconnect(cancel)
        terminal = "-t" if os.isatty(0) else "-T"
        code = run_attached(["ssh", terminal, "-oLogLevel=ERROR", *self._arguments, shell_line(script)], cancel)
        # ssh has one code for its own failures, which the script may also exit with.
        if code == _SSH_FAILED and (problem := self._try_login(cancel)):
            raise HostLost(f"{self.name} stopped answering: {problem}")
        return code

    def close(self) -> None:
        subprocess.run(["ssh", "-O", "exit", *self._arguments], capture_output=True, check=False)
        self._sockets.cleanup()

    def _send(self, line: str, stdin: IO[bytes], output: Sink, errors: Sink, cancel: CancelToken) -> int:
        self._reconnect(cancel)
        code = self._ssh(line, stdin, output, errors, cancel)
        if code == _SSH_FAILED:
            self._dropped = True
            raise Disconnected
        return code

    def _ssh(self, line: str, stdin: IO[bytes], output: Sink, errors: Sink, cancel: CancelToken) -> int:
        """Runs ssh so that it cannot outlive us."""
        lifeline, our_end = os.pipe()
        command = ["sh", _TETHERED_SSH, str(lifeline), self._socket, "ssh", "-T", *self._arguments, line]
        try:
            return run_process(command, stdin, output, errors, cancel, pass_fds=[lifeline])
        finally:
            os.write(our_end, b"\n")
            os.close(our_end)
            os.close(lifeline)

    def _reconnect(self, cancel: CancelToken) -> None:
        with self._lock:
            if self._dropped and not self._lost:
                for _ in polls(RECONNECT_SECONDS, cancel, longest_pause=1):
                    if not (problem := self._try_login(cancel)):
                        self._dropped = False
                        return
                self._lost = f"{self.name} stopped answering: {problem} Check the server and rerun."
            if self._lost:
                raise HostLost(self._lost)

    def _try_login(self, cancel: CancelToken) -> str | None:
        """Says what stood in the way, or None once we are in."""
        said = bytearray()
        if self._ssh("true", io.BytesIO(), said.extend, said.extend, cancel):
            return explain(said.decode(errors="replace"))
        return None


def _user_files(config: Path | None) -> list[str]:
    if config:
        return ["-F", str(config)]
    # ssh ignores $HOME, which is where CI containers and sudo keep the user's files.
    folder = Path.home() / ".ssh"
    if Path.home() == Path(pwd.getpwuid(os.getuid()).pw_dir):
        return []
    own_config = folder / "config"
    arguments = ["-F", str(own_config)] if own_config.is_file() else []
    if (folder / "known_hosts").is_file():
        arguments.append(f'-oGlobalKnownHostsFile="{folder}/known_hosts" /etc/ssh/ssh_known_hosts')
    return arguments
