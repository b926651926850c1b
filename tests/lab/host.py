"""A machine on the lab's network, whichever way it boots."""

import subprocess
import tempfile
from pathlib import Path

from tests.lab.sandbox import SYSTEM_PATH
from tests.lab.shell import LabError, sh, wait_for

GUEST = Path(__file__).parent / "guest"
USER = "ec2-user"

SILENCE = """
table ip silence {
    chain in { type filter hook input priority -10; policy accept; iifname eth0 drop; }
    chain out { type filter hook output priority -10; policy accept; oifname eth0 drop; }
}
"""


class Host:
    def __init__(self, sandbox, addresses):
        self.sandbox = sandbox
        self.addresses = addresses
        self.name = "ip-" + addresses[0].replace(".", "-")
        self.folder = Path(tempfile.mkdtemp(prefix=f"{self.name}-", dir=sandbox.folder))
        self.folder.chmod(0o755)
        self._process = None

    @property
    def exit_status(self):
        """None while it runs, and 0 once it has powered itself off."""
        return self._process.poll()

    @property
    def console(self):
        return (self.folder / "console").read_text(errors="replace")

    def run(self, script, check=True):
        """Run a shell command on the host as root, without SSH, and return its output."""
        enter = ["nsenter", f"--target={self.wait_until_up()}", "--mount", "--uts", "--ipc", "--net", "--pid"]
        done = subprocess.run(
            [*enter, "sh", "-c", script],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            env={"PATH": f"/usr/local/bin:{SYSTEM_PATH}", "HOME": "/root"},
        )
        if check and done.returncode:
            raise LabError(f"exit {done.returncode} from {script!r} on {self.name}:\n{done.stderr}")
        return done.stdout

    def wait_until_up(self):
        """The id of the host's first process, once that sees the host's files and no longer the machine's."""

        def first_process():
            if self.exit_status is not None:
                raise LabError(f"{self.name} is down:\n{self.console}")
            return self._first_process()

        return wait_for(first_process)

    def drop_connections(self):
        """Reset every live SSH connection. The host runs on, and takes new ones."""
        self._in_network("ss --kill state established sport = :22")

    def vanish(self):
        """Stop answering, without a word to anyone."""
        self.set_firewall(SILENCE)

    def reappear(self):
        self.set_firewall("delete table ip silence")

    def set_firewall(self, rules):
        self._in_network("nft --file -", input=rules)

    def power_off(self):
        self._process.kill()
        self._process.wait()

    def _boot(self, script, *args, firewall):
        """Return once the host is on the network. It refuses SSH for a little longer, as a real one does."""
        self._write({"firewall.nft": firewall})
        plug_in = ["sh", "-e", GUEST / "plug-in.sh", " ".join(self.addresses), GUEST / script, *args]
        with (self.folder / "console").open("w") as console:
            self._process = self.sandbox.spawn(
                "unshare",
                "--net",
                *plug_in,
                cwd=self.folder,
                stdout=subprocess.PIPE,
                stderr=console,
                umask=0o22,
            )
        with self._process.stdout as progress:
            if not progress.readline():
                raise LabError(f"{self.name} did not reach the network:\n{self.console}")

    def _write(self, files):
        for name, text in files.items():
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

    def _first_process(self):
        """Its id, or None while the host is still booting."""
        raise NotImplementedError

    def _in_network(self, command, **options):
        try:
            sh(f"nsenter --target {self._process.pid} --net {command}", env={"PATH": SYSTEM_PATH}, **options)
        except LabError:
            if self.exit_status is None:  # else it went down meanwhile, and has no network left to change
                raise


def descendant(pid, generations):
    """The youngest child of the youngest child ... or None."""
    for _ in range(generations):
        pid = pid and sh("pgrep --newest --parent $1 || true", pid).strip()
    return pid or None
