"""The oracle: what uv and bare pytest give by hand, in a fresh environment. Nothing here uses dlmatrix."""

import json
import re
import shutil
import subprocess
import sys
import tarfile
import urllib.request
from pathlib import Path
from typing import NamedTuple

from uv import find_uv_bin

# Writes down what pytest's terminal would show of each case, under the name that it shows.
PLUGIN = """
import json, os
outcomes = {}
def pytest_configure(config):
    global root, start, is_worker
    root, start, is_worker = str(config.rootpath), os.getcwd(), hasattr(config, "workerinput")
def name_of(nodeid):
    path, separator, rest = nodeid.partition("::")
    return os.path.relpath(os.path.join(root, path), start) + separator + rest
def note(report):
    status = report.outcome
    if hasattr(report, "wasxfail") and not report.failed:
        status = "xpassed" if report.passed else "xfailed"
    if outcomes.get(name_of(report.nodeid)) in (None, "passed") or report.failed:
        outcomes[name_of(report.nodeid)] = status
def pytest_collectreport(report):
    if not report.passed:
        note(report)
def pytest_runtest_logreport(report):
    if report.when == "call" or not report.passed:
        note(report)
def pytest_unconfigure():
    if not is_worker:
        with open(os.environ["OUTCOMES"], "w") as file:
            json.dump(outcomes, file)
"""


class Outcome(NamedTuple):
    """What came of one run. If the install failed, there are no packages."""

    passed: bool
    packages: dict
    cases: dict


def uv(*arguments, **options):
    command = [find_uv_bin(), "--quiet", *map(str, arguments)]
    return subprocess.run(command, check=True, text=True, capture_output=True, **options).stdout


def download(requirements, folder, kind, env, *options):
    """Fetches the "wheels" or the "sdist" of each package that uv locks, from the user's package index."""
    lock = folder / "pylock.toml"
    uv("pip", "compile", "-", "--python", sys.executable, "-o", lock, *options, input=" \n".join(requirements), env=env)
    urls = re.findall(rf'{kind} = \[?\s*\{{ url = "(.+?)"', lock.read_text())
    lock.unlink()
    return [Path(urllib.request.urlretrieve(url, folder / url.rpartition("/")[2])[0]) for url in urls]


def unpacked_sdist(pin, folder, env):
    [archive] = download([pin], folder, "sdist", env, "--no-deps", "--python-version", "3.12")
    with tarfile.open(archive) as tar:
        tar.extractall(folder / "sdist", filter="data")
    [source] = (folder / "sdist").iterdir()
    return source


def by_hand(project, scratch, python, install, env, pytest_arguments=(), before_pytest=lambda: None):
    """Runs `uv pip install` and then `pytest` in the project's folder. Gives the outcome, and what was printed."""
    venv, outcomes = scratch / "venv", scratch / "outcomes.json"
    try:
        uv("venv", "--no-project", "--python", python, venv, env=env)
        uv("pip", "install", "--python", venv, "pytest", *install, cwd=project, env=env)
    except subprocess.CalledProcessError as error:
        return Outcome(False, {}, {}), error.stderr
    listed = json.loads(uv("pip", "list", "--python", venv, "--format", "json", env=env))
    (next(venv.glob("lib/*/site-packages")) / "note_outcomes.py").write_text(PLUGIN)
    before_pytest()
    env = {**env, "PATH": f"{venv}/bin:{env['PATH']}", "VIRTUAL_ENV": str(venv), "OUTCOMES": str(outcomes)}
    command = ["pytest", "-p", "note_outcomes", *pytest_arguments]
    done = subprocess.run(command, cwd=project, env=env, text=True, errors="replace", capture_output=True)
    shutil.rmtree(venv)
    packages = {re.sub(r"[-_.]+", "-", one["name"]).lower(): one["version"] for one in listed}
    cases = json.loads(outcomes.read_text()) if outcomes.exists() else {}
    return Outcome(done.returncode == 0, packages, cases), done.stdout + done.stderr


def as_recorded(result):
    """The same of one of dlmatrix's results."""
    [check] = result["checks"]
    if not check["attempts"]:
        return Outcome(False, {}, {})
    cases = {case["name"]: case["status"] for case in check["cases"] if case["status"] != "error"}
    return Outcome(check["status"] == "passed", result["packages"] | check["companions"], cases)
