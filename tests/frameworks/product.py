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
    exit_code: int
    result: dict
    folder: Path

    @property
    def statuses(self):
        """Of the checks that were not skipped."""
        return {it["name"]: it["status"] for it in self.result["checks"] if it["status"] != "skipped"}

    def check(self, name):
        [check] = (it for it in self.result["checks"] if it["name"] == name)
        return check

    def log(self, name):
        path = self.check(name)["log"]
        return (self.folder / path).read_text(errors="replace") if path else ""

    def explain(self):
        red = (it for it in self.result["checks"] if it["status"] in ("failed", "error"))
        return "\n".join(f"{it['name']}: {it['reason']}\n{self.log(it['name'])[-3000:]}" for it in red)


def environment(**variables):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("DLMATRIX_", "AWS_"))}
    inherited.pop("PYTHONDONTWRITEBYTECODE", None)  # it would double the time of every import
    return {**inherited, **OFFLINE, **variables}


def run_cell(
    folder, cell, *options, python=None, lifted=False, stand_ins=False, patch=None, on_path=(), env=None, kind=None
):
    """`kind` becomes the run's id, from which docs/checks tells a real run from a staged one."""
    results = Path(tempfile.mkdtemp(dir=folder))
    kind = kind or ("stand-in" if stand_ins else "on-cpu" if lifted else "as-declared")
    path = [ROOT, *on_path, *([HERE / "stand_ins"] if stand_ins else []), *([HERE / "saboteur"] if patch else [])]
    variables = {"PYTHONPATH": os.pathsep.join(map(str, path)), **(env or {})}
    if patch:
        variables |= {"SABOTAGE_PACKAGE": patch.package, "SABOTAGE_CODE": textwrap.dedent(patch.code)}

    noxfile = HERE / "lifted_noxfile.py" if lifted else ROOT / "noxfile.py"
    command = [sys.executable, "-m", "nox", "-f", noxfile, "-s", cell, "--", "--on", "local"]
    command += ["--results", results, "--run-id", kind, *options, *(["--python", python] if python else [])]
    nox = subprocess.run(command, cwd=results, env=environment(**variables), capture_output=True, text=True)
    found = list(results.rglob("result.json"))
    assert len(found) == 1, nox.stdout + nox.stderr
    return Outcome(nox.returncode, json.loads(found[0].read_text()), found[0].parent)


def assert_passed(outcome, *names):
    """Exactly these checks ran, and passed."""
    assert outcome.statuses == dict.fromkeys(names, "passed"), outcome.explain()
    assert outcome.exit_code == 0


def assert_failed(outcome, name, saying):
    """The message matters: a crash for some other reason proves nothing about the check."""
    assert outcome.statuses == {name: "failed"}, outcome.explain()
    assert saying in outcome.log(name), outcome.explain()
    assert outcome.exit_code != 0
