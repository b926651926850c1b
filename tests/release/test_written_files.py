"""The noxfiles and workflows that a release wrote into users' repositories still work, although nobody updates them."""

import json
import re
import shutil
import sys

import pytest
import yaml

from tests.libraries.toys import make_library
from tests.release.recorded import SECOND

INIT = SECOND.folder / "init"
LIBRARY_CELLS = {"pytorch-2.12-cpu-single", "pytorch-2.13-cpu-single"}
PYPROJECT = """\
[project]
name = "mylib"
version = "1.0"
dependencies = ["torch>=2.12,<2.14"]

[dependency-groups]
test = ["pytest"]
"""
OWN_SESSIONS = "import nox\n\n@nox.session(venv_backend='none')\ndef report(session): pass\n\n"


def restore(name, folder):
    """Makes the folder the project in which `init` wrote these files."""
    for stored in (INIT / name).rglob("*.txt"):
        path = folder / stored.relative_to(INIT / name).with_suffix("")
        path.parent.mkdir(exist_ok=True)
        shutil.copy(stored, path)
    if name.startswith("library"):
        (folder / "pyproject.toml").write_text(PYPROJECT)
        (folder / "tests").mkdir()
        (folder / "tests/test_a.py").write_text("def test_a(): pass\n")


def planned(plan):
    return {(job["cell"], job["check"]) for host in plan["hosts"] for job in host["jobs"]}


class Workflow:
    """Runs the scripts of a stored workflow's steps, with the variables that GitHub would give them."""

    def __init__(self, path, terminal):
        self._parsed = yaml.safe_load(path.read_bytes())
        self._terminal = terminal

    def scripts(self, job):
        """All but that which installs dlmatrix."""
        return [
            step["run"] for step in self._parsed["jobs"][job]["steps"] if "run" in step and "pip " not in step["run"]
        ]

    def run(self, job, script, entry=None, **variables):
        env = self._parsed["env"] | self._parsed["jobs"][job].get("env", {})
        env = {name: self._filled(value, entry) for name, value in env.items()}
        env |= {"GITHUB_OUTPUT": "output", "GITHUB_STEP_SUMMARY": "summary.md"}
        return self._terminal.type(self._filled(script, entry), env | variables)

    def fan_out(self):
        [script] = self.scripts("plan")
        reply = self.run("plan", script)
        assert reply.code == 0, reply.stderr
        [line] = (self._terminal.folder / "output").read_text().splitlines()
        return json.loads(line.removeprefix("matrix="))["include"]

    def run_cells(self, entry):
        """The exit code of each step that calls dlmatrix. This machine stands in for EC2."""
        scripts = [script.replace("--on ec2", "--on local") for script in self.scripts("cells") if "exec " in script]
        return [self.run("cells", script, entry, DLMATRIX_PYTHON=sys.executable).code for script in scripts]

    @staticmethod
    def _filled(text, entry):
        values = {"github.run_id": 77, "github.run_attempt": 1}
        if entry:
            values |= {f"matrix.{key}": value for key, value in entry.items()}
            values["join(matrix.cells, ' ')"] = " ".join(entry["cells"])
        text = re.sub(r"\$\{\{ inputs\.cells \|\| '(.*)' \}\}", r"\1", text)
        return re.sub(r"\$\{\{ (.*?) \}\}", lambda expression: str(values[expression[1]]), text)


@pytest.mark.parametrize("runner", ["local", "ec2"])
def test_a_librarys_noxfile_plans_its_tests_where_it_says(new_user, runner):
    user = new_user(noxfile=None)
    restore(f"library-{runner}", user.folder)
    plan = user.type("plan", "*", "--format", "json").json()

    assert plan["on"] == runner
    assert planned(plan) == {(cell, "tests") for cell in LIBRARY_CELLS}


def test_the_starter_plans_our_checks_and_its_own(new_user):
    user = new_user(noxfile=None)
    restore("starter-local", user.folder)
    jobs = planned(user.type("plan", "*", "--format", "json").json())

    for version in ("2.12", "2.13"):
        for processor, backend in [("cpu", "gloo"), ("gpu", "nccl")]:
            stem = f"pytorch-{version}-{processor}"
            assert {(f"{stem}-single", "smoke"), (f"{stem}-single", "standalone")} <= jobs
            assert (f"{stem}-{backend}", "collectives") in jobs


def test_the_snippet_adds_cells_beside_a_noxfiles_own_sessions(new_user):
    user = new_user(noxfile=None)
    restore("library-local", user.folder)
    (user.folder / "noxfile.py").write_text(OWN_SESSIONS + (INIT / "snippet.py.txt").read_text())
    sessions = {session["session"] for session in user.type("-l", "--json", "-s", "report", "dlmatrix-report").json()}

    assert sessions == {"report", "dlmatrix-report"}
    assert planned(user.type("plan", "*", "--format", "json").json()) == {(cell, "tests") for cell in LIBRARY_CELLS}


def test_the_options_that_a_librarys_noxfile_gives_install_the_project_and_its_group(terminal, index):
    """On toy wheels, as the real ones are gigabytes."""
    [options] = re.findall(r"options=\{.*\}", (INIT / "library-local/noxfile.py.txt").read_text())
    index.add("helper", "1.0")
    make_library(terminal, ["!wheel.writestr('mylib.py', '')"], settings="[dependency-groups]\ntest = ['helper']\n")
    terminal.write("imports.py", "import helper, mylib")
    matrix = 'Matrix([Image("toy", "1.0.0", "cpu", wheels="toy==1.0.0")], [Check("imports", "imports.py")])'
    terminal.write("noxfile.py", f"from dlmatrix import *\nregister({matrix}, {options})\n")
    reply = terminal.type("dlmatrix run '*'", index.env)

    assert reply.code == 0, reply.stdout + reply.stderr
    assert terminal.statuses() == {"imports": "passed"}


@pytest.mark.parametrize("name", ["library-local", "library-ec2", "starter-local", "starter-ec2"])
def test_a_workflow_fans_out_the_noxfile_that_came_with_it(terminal, name):
    restore(name, terminal.folder)
    entries = Workflow(INIT / name / "dlmatrix.yml", terminal).fan_out()

    assert {cell for entry in entries for cell in entry["cells"]} >= LIBRARY_CELLS


@pytest.fixture
def two_cells(terminal):
    terminal.images.append('Image("toy", "2.0.0", "cpu")')
    terminal.check("smoke", 'test ! -e "$HOME/broken"')
    return terminal


@pytest.mark.parametrize("name", ["library-local", "library-ec2"])  # the starters' differ only in their cells
def test_a_workflows_gate_opens_only_if_all_its_cells_have_passed(two_cells, name):
    folder, workflow = two_cells.folder, Workflow(INIT / name / "dlmatrix.yml", two_cells)
    first, _ = workflow.fan_out()
    [merge] = workflow.scripts("report")

    assert set(workflow.run_cells(first)) == {0}
    assert workflow.run("report", merge).code == 1  # as if the other job were lost
    assert "toy" in (folder / "summary.md").read_text()
    assert "toy" in (folder / "report.html").read_text()

    assert workflow.run("report", merge, CELLS="toy-1.*").code == 0
    assert two_cells.result()["run_id"] == f"github-77-1-{first['id']}"


def test_the_publishing_workflow_fails_a_broken_cell_and_still_makes_its_site(two_cells):
    folder, workflow = two_cells.folder, Workflow(SECOND.folder / "published.yml", two_cells)
    first, _ = workflow.fan_out()
    folder.with_name("broken").touch()

    assert workflow.run_cells(first) == [1, 0]  # the run, and the cleanup
    [history] = workflow.scripts("history")
    reply = workflow.run("history", history)
    assert reply.code == 0, reply.stderr
    assert {path.name for path in folder.glob("site/*") if path.stat().st_size} == {
        "index.html",
        "grid.md",
        "badge.svg",
    }
