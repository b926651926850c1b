"""The control namespaces: a network with no route out, and a process tree that ends with its owner."""

import ctypes
import itertools
import os
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.lab.shell import LabError

NETWORK = "198.18.0.0/16"
CONTROL = "198.18.0.1"
INSTANCES = "198.18.128.0/17"
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"

# Everything in the lab lives in one PID namespace, whose first process waits on a pipe from the owner. When
# the owner goes, however it goes, the kernel ends the rest, and with them their mounts and interfaces.
# Only cgroups and files outlive processes, so this script stays outside to remove them.
KEEPER = """
sh -c 'echo $$; exec unshare --net --mount --pid --fork --mount-proc --kill-child tini -- sh -ec "$0"' "$2"
find /sys/fs/cgroup -depth -type d -path "*/${1##*/}*" -delete
rm -rf "$1"
"""
FIRST_PROCESS = f"""
ip link set lo up
ip link add br0 address 02:00:00:00:00:01 up type bridge
ip address add {CONTROL}/16 dev br0
echo ready
read -r line
"""

_libc = ctypes.CDLL(None, use_errno=True)


class Sandbox:
    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="dlmatrix-lab-"))
        self.folder.chmod(0o755)
        self.cgroup = self.folder.name
        self._children = []
        self._serials = itertools.count()
        self._keeper = subprocess.Popen(
            ["sh", "-c", KEEPER, "sh", self.folder, FIRST_PROCESS],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"PATH": SYSTEM_PATH},
            start_new_session=True,
        )
        self._namespaces = Path("/proc", self._keeper.stdout.readline().decode().strip(), "ns")
        if not self._keeper.stdout.readline():
            self.close()
            raise LabError("could not make the lab's namespaces")

    def close(self):
        for child in self._children:
            child.kill()
            child.wait()  # a PID namespace cannot end while it holds a zombie
        self._keeper.communicate(b"\n")

    def addresses(self):
        """Three new addresses: an instance's private and public ones, and one for a server."""
        high, low = divmod(next(self._serials) % (60 * 250), 250)
        return tuple(f"198.18.{base + high}.{low + 1}" for base in (128, 192, 1))

    def entered(self):
        """Within this block the calling thread, and the threads that it starts, are on the lab's network."""
        return _joined(self._namespaces / "net", "net")

    def dial(self, address, port, timeout=10):
        with self.entered():
            return socket.create_connection((address, port), timeout)

    def spawn(self, *command, cwd="/", **options):
        """Start a process in the lab. Nothing forks on the way, so signals reach the command itself."""
        enter = [f"--net={self._namespaces}/net", f"--mount={self._namespaces}/mnt"]
        prefix = ["/usr/bin/nsenter", *enter, "/usr/bin/env", "--default-signal", f"--chdir={cwd}"]
        defaults = {"stdin": subprocess.DEVNULL, "env": {"PATH": SYSTEM_PATH}, "start_new_session": True}
        with _joined(self._namespaces / "pid_for_children", "pid"):
            child = subprocess.Popen([*prefix, *map(str, command)], **defaults | options)
        self._children.append(child)
        return child


@contextmanager
def _joined(namespace, kind):
    with Path("/proc/thread-self/ns", kind).open() as home, namespace.open() as away:
        _setns(away)
        try:
            yield
        finally:
            _setns(home)


def _setns(file):
    # os.setns needs Python 3.12.
    if _libc.setns(file.fileno(), 0):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
