"""A user's folder, and the `dlmatrix` command typed in it."""

import json
import os
import subprocess
import sys
from typing import NamedTuple

from tests.project import REPOSITORY, Project, laptop_environment

# Its own matrix, so that a new built-in check changes nothing that these tests see.
NOXFILE = """\
from dlmatrix import Check, Image, Matrix, register

images = [
    Image("toy", "1.0.0", "cpu", uri="registry.invalid/toy:cpu"),
    Image("toy", "1.0.0", "gpu", uri="registry.invalid/toy:gpu", cuda="11.8"),
]
checks = [
    Check("first", "check.sh", backends=["single", "nccl"]),
    Check("second", "check.sh"),
    Check("third", "check.sh"),
    Check("too-new", "check.sh", versions=">=2"),
    Check("training", "check.sh", launcher="train"),
    Check("hosting", "check.sh", launcher="endpoint"),
]
register(Matrix(images, checks))
"""
NOXFILE_WITH_AXES = """\
from dlmatrix import Check, Image, Matrix, register

checks = [Check("first", "check.sh")]
cpu = Image("toy", "1.0.0", "cpu", wheels="toy==1.0.0")
gpu = Image("toy", "1.0.0", "gpu", wheels="toy==1.0.0", cuda="12.1", architectures=["8.0", "9.0+PTX"])
latest, nightly = (Image("toy", version, "cpu", wheels="toy") for version in ("latest", "nightly"))
register(
    Matrix([cpu], checks).across(python=["3.11", "3.12"], numpy=["1.26", "2", "2.1.3", "2.3.0rc1", "latest"])
    + Matrix([gpu], checks).across(accelerator=["T4", "H100"])
    + Matrix([latest], checks).across(**{"scikit-learn": "1.5"}, python="3.12")
    + Matrix([nightly], checks)
)
"""
# What pip writes for a command.
LAUNCHER = "import sys\nfrom {module} import main\nsys.exit(main())\n"


class Reply(NamedTuple):
    code: int
    stdout: str
    stderr: str

    def json(self, code=0):
        """What the command printed, provided that it exited with this code."""
        assert self.code == code, self.stderr
        return json.loads(self.stdout)


class User:
    """Has no credentials and no Docker. Without a noxfile, the command uses the built-in matrix."""

    def __init__(self, process, folder, noxfile=NOXFILE):
        self._process = process
        self.folder = folder
        if noxfile:
            (folder / "noxfile.py").write_text(noxfile)
            (folder / "check.sh").write_text("true\n")

    def type(self, *arguments, variables=None):
        request = json.dumps([str(self.folder), arguments, variables or {}])
        print(request, file=self._process.stdin, flush=True)
        return Reply(*json.loads(self._process.stdout.readline()))

    def type_each(self, commands):
        """A reply for each pair of arguments and variables."""
        return [self.type(*arguments, variables=variables) for arguments, variables in commands]


class Terminal(Project):
    """A project on a machine where `dlmatrix` and `nox` are commands. Unlike a User's, these can run checks."""

    def __init__(self, folder):
        super().__init__(folder)
        self._commands = folder.with_name("bin")
        self._commands.mkdir()
        for name, module in {"dlmatrix": "dlmatrix", "nox": "nox.__main__"}.items():
            (self._commands / name).write_text(f"#!{sys.executable}\n{LAUNCHER.format(module=module)}")
            (self._commands / name).chmod(0o755)

    def begin(self, script, variables=None):
        """Starts these lines as GitHub starts a step. The noxfile is written anew only if checks were declared."""
        if self.checks:
            self._write_noxfile()
        env = laptop_environment(self.folder.parent) | {"PYTHONPATH": str(REPOSITORY)} | (variables or {})
        env["PATH"] = f"{self._commands}{os.pathsep}{env['PATH']}"
        command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", script]
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, cwd=self.folder, env=env, text=True, **streams)

    def type(self, script, variables=None):
        done = self.finish(self.begin(script, variables))
        return Reply(done.returncode, done.stdout, done.stderr)
