"""A user's project in a scratch folder, run through real nox."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

REPOSITORY = Path(__file__).parents[1]
CELL = "toy-1.0-cpu-single"
NOX = (sys.executable, "-m", "nox")
# As with an installed command, the current folder is not on the path.
DLMATRIX = (sys.executable, "-c", "import sys; del sys.path[0]; import dlmatrix; dlmatrix.main()")


def coverage_variables():
    """What lets coverage follow a test into the commands that it starts."""
    return {name: value for name, value in os.environ.items() if name.startswith("COVERAGE_PROCESS_")}


def laptop_environment(home):
    """No AWS, no CI, no Docker, and no way to a metadata address."""
    return {
        "PATH": os.environ["PATH"],
        "LANG": "C.UTF-8",
        "HOME": str(home),
        "XDG_CACHE_HOME": str(home / ".cache"),
        "DOCKER_HOST": f"unix://{home}/no-engine.sock",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
        "NO_GCE_CHECK": "true",
        **coverage_variables(),
    }


class Project:
    def __init__(self, folder, lab=None):
        self.folder = folder
        self.lab = lab
        self.images = ['Image("toy", "1.0.0", "cpu")']
        self.checks = []
        self.axes = {}
        self.first_lines = ""
        self.extra = ""
        folder.mkdir(parents=True)

    def check(self, name, script, suffix=".sh", **fields):
        """Declares a check whose script has this text."""
        (self.folder / f"{name}{suffix}").write_text(textwrap.dedent(script))
        arguments = "".join(f", {field}={value!r}" for field, value in fields.items())
        self.checks.append(f"Check({name!r}, {name + suffix!r}{arguments})")

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def start(self, *arguments, program=NOX, env=None, cwd=None, **options):
        self._write_noxfile()
        command = [*program, *map(str, arguments)]
        env, cwd = {"PYTHONPATH": str(REPOSITORY), **(env or {})}, cwd or self.folder
        if self.lab:
            return self.lab.spawn(*command, cwd=cwd, env=env, **options)
        env = laptop_environment(self.folder.parent) | env
        env = {name: str(value) for name, value in env.items() if value is not None}
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(command, cwd=cwd, env=env, text=True, errors="replace", **streams | options)

    def nox(self, *arguments, **options):
        return self.finish(self.start(*arguments, **options))

    def dlmatrix(self, *arguments, **options):
        return self.nox(*arguments, program=DLMATRIX, **options)

    def run(self, *flags, cell=CELL, **options):
        """Runs a cell: in the lab if there is one, else on this interpreter."""
        where = [] if self.lab else ["--python", sys.executable]
        return self.nox("-s", cell, "--", *where, *flags, **options)

    def finish(self, process):
        with process:
            try:
                stdout, stderr = process.communicate(timeout=600)
            finally:
                process.kill()
        # The lines that quote a check's own log may hold its traceback.
        own = [line for line in f"{stdout}{stderr}".splitlines() if not line.startswith("  | ")]
        assert not any("Traceback (most" in line for line in own), f"{stdout}{stderr}"
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def result_files(self, cell="*"):
        return sorted(self.folder.glob(f"results/*/{cell}/result.json"), key=lambda path: path.stat().st_mtime_ns)

    def result(self, cell="*"):
        """The newest result."""
        return json.loads(self.result_files(cell)[-1].read_text())

    def outcome(self, name, cell="*"):
        return next(check for check in self.result(cell)["checks"] if check["name"] == name)

    def statuses(self, cell="*"):
        return {check["name"]: check["status"] for check in self.result(cell)["checks"]}

    def log(self, name, cell="*"):
        return self.result_files(cell)[-1].parent / self.outcome(name, cell)["log"]

    def has_logged(self, text):
        return any(text in log.read_text(errors="replace") for log in self.folder.glob("results/**/*.log"))

    def _write_noxfile(self):
        across = f".across(**{self.axes!r})" if self.axes else ""
        # Python would take an edit of the same length within the same second for no edit.
        for bytecode in self.folder.glob("__pycache__/noxfile.*"):
            bytecode.unlink(missing_ok=True)
        (self.folder / "noxfile.py").write_text(
            f"{self.first_lines}import nox\nfrom dlmatrix import *\n"
            f"register(Matrix(images=[{', '.join(self.images)}], checks=[{', '.join(self.checks)}]){across})\n"
            + textwrap.dedent(self.extra)
        )


class OwnNoxfile(Project):
    """A folder that is there already, and whose noxfile is its own."""

    def __init__(self, folder):
        self.folder = folder
        self.lab = None

    def _write_noxfile(self):
        pass
