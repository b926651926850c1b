"""Running a cell as a user does, through nox, and reading its result."""

import json
import os
import subprocess
import sys
import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parents[1]

# Nothing may ask a cloud's metadata service who we are.
OFFLINE = {"NO_GCE_CHECK": "true", "AWS_EC2_METADATA_DISABLED": "true"}


@dataclass(frozen=True)
class Patch:
    """Code that runs inside each rank, just after the check has imported this package."""

    package: str
    code: str


@dataclass(frozen=True)
class Outcome:
    """How a cell's session ended."""

    exit_code: int
    result: dict
    folder: Path

    @property
    def statuses(self):
        """The status of each check that was not skipped."""
        return {check["name"]: check["status"] for check in self.result["checks"] if check["status"] != "skipped"}

    def check(self, name):
        [check] = (check for check in self.result["checks"] if check["name"] == name)
        return check

    def log(self, name):
        path = self.check(name)["log"]
        if not path:
            return ""
        return (self.folder / path).read_text(errors="replace")

    def explain(self):
        """The reason and the end of the log of each red check."""
        red = (name for name, status in self.statuses.items() if status in ("failed", "error"))
        return "\n".join(f"{name}: {self.check(name)['reason']}\n{self.log(name)[-3000:]}" for name in red)


def environment(**variables):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("DLMATRIX_", "AWS_"))}
    inherited.pop("PYTHONDONTWRITEBYTECODE", None)  # it would double the time of every import
    return {**inherited, **OFFLINE, **variables}


def run_cell(
    folder,
    cell,
    *options,
    python=None,
    noxfile=ROOT / "noxfile.py",
    lifted=False,
    stand_ins=False,
    patch=None,
    on_path=(),
    env=None,
    kind=None,
    offline=False,
):
    """Run a cell on this machine. `kind` becomes the run's id, by which tools/record.py tells what it proves."""
    results = Path(tempfile.mkdtemp(dir=folder))
    path, variables, usual_kind = [ROOT, *on_path], {}, "as-declared"
    if lifted:
        noxfile, usual_kind = HERE / "lifted_noxfile.py", "on-cpu"
    if stand_ins:
        path.append(HERE / "stand_ins")
        usual_kind = "stand-in"
    if patch:
        path.append(HERE / "saboteur")
        variables = {"SABOTAGE_PACKAGE": patch.package, "SABOTAGE_CODE": textwrap.dedent(patch.code)}
    if python:
        options = (*options, "--python", python)
    variables |= {"PYTHONPATH": os.pathsep.join(map(str, path)), **(env or {})}

    command = [sys.executable, "-m", "nox", "-f", noxfile, "-s", cell, "--", "--on", "local"]
    command += ["--results", results, "--run-id", kind or usual_kind, *options]
    if offline:  # some packages look for their own updates when they are imported
        command = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *command]
    nox = subprocess.run(command, cwd=results, env=environment(**variables), capture_output=True, text=True)
    found = list(results.rglob("result.json"))
    assert len(found) == 1, nox.stdout + nox.stderr
    return Outcome(nox.returncode, json.loads(found[0].read_text()), found[0].parent)


def assert_passed(outcome, *names):
    """Exactly these checks ran, and passed."""
    assert outcome.statuses == dict.fromkeys(names, "passed"), outcome.explain()
    assert outcome.exit_code == 0


def assert_failed(outcome, name, saying):
    """The check failed with this message. A crash for some other reason would prove nothing about it."""
    assert outcome.statuses == {name: "failed"}, outcome.explain()
    assert saying in outcome.log(name), outcome.explain()
    assert outcome.exit_code != 0
