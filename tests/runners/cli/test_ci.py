"""The `ci` session, and the workflows that use it, played step by step on real runs."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.cell import Cell
from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.planning.plan import CellPlan
from dlmatrix.matrix.planning.shards import fan_out
from dlmatrix.matrix.report.ci import github_workflow
from tests.matrix.report.tools import ask, tool
from tests.matrix.samples import nightly, store
from tests.project import REPOSITORY, laptop_environment

WORKFLOW = yaml.safe_load(github_workflow())


def step(job, name, workflow=WORKFLOW):
    return next(one for one in workflow["jobs"][job]["steps"] if one.get("name") == name)


def filled(text, job, attempt=1):
    """With the expressions in it as GitHub would evaluate them for this job of the matrix."""
    values = {"github.run_id": 77, "github.run_attempt": attempt, "join(matrix.cells, ' ')": " ".join(job["cells"])}
    values |= {f"matrix.{key}": value for key, value in job.items()}
    return re.sub(r"\$\{\{ (.*?) \}\}", lambda expression: str(values[expression[1]]), text)


class Machine:
    """A CI job's own checkout. It runs a step as written, but on this machine in place of EC2."""

    def __init__(self, project, name, **variables):
        self.folder = shutil.copytree(project.folder, project.folder.with_name(name))
        self.env = laptop_environment(self.folder) | {"PYTHONPATH": str(REPOSITORY), **variables}
        self.env |= {"PATH": f"{Path(sys.executable).parent}:{self.env['PATH']}", "DLMATRIX_PYTHON": sys.executable}

    def start(self, script):
        (self.folder / "step.sh").write_text(script.replace("--on ec2", "--on local"))
        command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "step.sh"]
        return subprocess.Popen(command, cwd=self.folder, env=self.env, stdin=subprocess.DEVNULL)

    def run(self, script):
        return self.start(script).wait(300)


@pytest.fixture
def small(project):
    """Four cells, of which toy-2.0-cpu-gloo fails."""
    project.images.append('Image("toy", "2.0.0", "cpu")')
    project.check("smoke", "true")
    broken_in_2 = "case $DLMATRIX_JOB_VERSION in 2*) echo \"No module named 'wire'\"; exit 1;; esac"
    project.check("talk", broken_in_2, backends="gloo", ranks=1)
    project.nox("-l")
    return project


def emitted(project, *arguments, **options):
    reply = ask(project, "ci", *arguments, **options)
    assert reply.returncode == 0, reply.stderr
    return yaml.safe_load(reply.stdout) if "gitlab" in arguments else json.loads(reply.stdout)["include"]


def test_the_github_workflow_with_one_job_lost(small):
    planner = Machine(small, "plan", CELLS="toy-1.* toy-2.*", GITHUB_OUTPUT="output")
    assert planner.run(step("plan", "Fan out")["run"]) == 0
    [output] = (planner.folder / "output").read_text().splitlines()
    jobs = json.loads(output.removeprefix("matrix="))["include"]
    assert [job["name"] for job in jobs] == [f"toy-{v}-cpu-{b}" for v in ("1.0", "2.0") for b in ("single", "gloo")]

    merger = Machine(small, "report", CELLS="toy-1.* toy-2.*", GITHUB_STEP_SUMMARY="summary.md")
    for job in jobs:
        run_id = filled(WORKFLOW["jobs"]["cells"]["env"]["DLMATRIX_RUN_ID"], job)
        worker = Machine(small, run_id, DLMATRIX_RUN_ID=run_id)
        assert worker.run(filled(step("cells", "Run")["run"], job)) == (job["name"] == "toy-2.0-cpu-gloo")
        if job["name"] != "toy-2.0-cpu-single":
            shutil.copytree(worker.folder / "results", merger.folder / "results" / f"results-{run_id}")

    assert merger.run(step("report", "Merge")["run"]) == 1
    summary = (merger.folder / "summary.md").read_text()
    assert "| 1.0 | ✓ passed | ✓ passed |\n| 2.0 | ○ not run | ✗ **FAILED** |" in summary
    assert "The release gate FAILED: 1 check failed, 1 check did not run." in summary
    assert "likely cause: a module is missing: wire" in summary
    assert "talk passes on toy 1.0 and fails on 2.0" in summary
    assert 'aria-label="toy-2.0-cpu-single: not run"' in (merger.folder / "report.html").read_text()
    merged = json.loads(ask(small, "report", "*", "--format", "json", cwd=merger.folder).stdout)
    assert [(cell["cell"], cell["status"], cell["checks"][0]["run_id"]) for cell in merged["cells"]] == [
        ("toy-1.0-cpu-single", "passed", "github-77-1-001"),
        ("toy-1.0-cpu-gloo", "passed", "github-77-1-002"),
        ("toy-2.0-cpu-single", "not run", None),
        ("toy-2.0-cpu-gloo", "failed", "github-77-1-004"),
    ]


def test_the_workflow_adds_each_night_to_the_history_and_drops_what_is_old(project):
    project.check("a", "true")
    project.nox("-l")
    machine = Machine(project, "history", CELLS="toy-*")
    kept = store(machine.folder / "history", nightly(0, "failed"), nightly(1, "passed"))
    expired = store(machine.folder / "history", nightly(-400, "passed"))
    old_log = kept.with_name("output.log")
    old_log.write_text("old")
    for path, days in [(kept, 20), (old_log, 20), (expired, 400)]:
        os.utime(path, (time.time() - days * 86400,) * 2)
    store(machine.folder, nightly(2, "failed", numpy="2.0"))

    assert machine.run(step("history", "Add to the history", yaml.safe_load(github_workflow(history=True)))["run"]) == 0
    assert [path.exists() for path in (kept, old_log, expired.parent)] == [True, False, False]
    assert "Failing since 2026-01-03" in (machine.folder / "site/index.html").read_text()
    assert "| 1.0 | ✗ **FAILED** |" in (machine.folder / "site/grid.md").read_text()
    assert "1 of 1 failed, 2026-01-03" in (machine.folder / "site/badge.svg").read_text()


def test_nothing_runs_at_night_or_is_published_unless_asked():
    assert not re.search("schedule|pages|history", github_workflow())
    assert "pages" not in github_workflow(history=True)


def test_the_gitlab_pipeline_with_one_job_lost(small):
    pipeline = emitted(small, "--format", "gitlab", "--job-per", "host", "--on", "local")
    [kept, lost] = [job for job in pipeline.values() if isinstance(job, dict) and job.get("extends") == ".cells"]
    assert "toy-2.0-cpu-single toy-2.0-cpu-gloo" in lost["script"][0]

    machine = Machine(small, "runner")
    assert machine.run("\n".join(kept["script"])) == 0
    assert machine.run("\n".join(pipeline["report"]["script"])) == 1
    assert re.findall(r'<error [^>]*type="([^"]*)"', (machine.folder / "junit.xml").read_text()) == ["not run"] * 2


def test_the_signal_that_cancels_a_job_reaches_nox(project):
    project.check("long", "echo begun; sleep 600")
    [job] = emitted(project)
    machine = Machine(project, "worker")
    with machine.start(filled(step("cells", "Run")["run"], job)) as shell:
        while shell.poll() is None and not any(log.stat().st_size for log in machine.folder.glob("results/**/*.log")):
            time.sleep(0.05)
        shell.send_signal(signal.SIGTERM)
    [result] = machine.folder.glob("results/*/*/result.json")
    assert json.loads(result.read_text())["reason"] == "interrupted by SIGTERM"


def test_what_keeps_the_workflow_from_leaking_hosts(small):
    cells, jobs = WORKFLOW["jobs"]["cells"], emitted(small)
    run_ids = {filled(cells["env"]["DLMATRIX_RUN_ID"], job, attempt) for job in jobs for attempt in (1, 2)}
    assert len(run_ids) == 2 * len(jobs)
    assert step("cells", "Clean up")["if"].startswith("always()")
    assert all(step("cells", name)["run"].endswith("--on ec2") for name in ("Run", "Clean up"))
    assert step("cells", "Run")["timeout-minutes"] < cells["timeout-minutes"]
    assert (cells["strategy"]["fail-fast"], cells["strategy"]["max-parallel"]) == (False, 8)
    assert [name for name, job in WORKFLOW["jobs"].items() if "id-token" in job.get("permissions", {})] == ["cells"]


def test_the_workflows_own_cells_fit_its_own_budget(project):
    cells = re.search(r"'(.*)'", WORKFLOW["env"]["CELLS"])[1]
    assert emitted(project, cells, "--max-cost", WORKFLOW["env"]["DLMATRIX_MAX_COST"], cwd=REPOSITORY)


def test_actionlint_accepts_every_workflow(project):
    project.check("smoke", "true")
    written = ask(project, "ci", "toy-*", "--format", "github-workflow", "--publish", "--output", "published.yml")
    assert written.returncode == 0
    published = yaml.safe_load((project.folder / "published.yml").read_text())
    assert (list(published["jobs"])[-2:], "'toy-*'" in published["env"]["CELLS"]) == (["history", "publish"], True)
    (project.folder / "plain.yml").write_text(github_workflow())
    (project.folder / "nightly.yml").write_text(github_workflow(history=True))
    files = [*project.folder.glob("*.yml"), *(REPOSITORY / ".github/workflows").iterdir()]
    reply = subprocess.run(
        [tool("actionlint"), "-shellcheck", tool("shellcheck"), *files], capture_output=True, text=True
    )
    assert (reply.returncode, reply.stdout) == (0, "")


def test_gitlabs_schema_accepts_every_pipeline(small):
    variants = {"ec2": ["--tag", 'note=it\'s: #1 "x"'], "empty": ["--skip-check", "*"]}
    for name, arguments in variants.items():
        assert ask(small, "ci", "--format", "gitlab", "--output", f"{name}.yml", *arguments).returncode == 0
    [parent] = re.findall(r"```yaml\n(# \.gitlab-ci\.yml.*?)```", (REPOSITORY / "docs/ci.md").read_text(), re.S)
    (small.folder / "parent.yml").write_text(parent)
    (small.folder / "wrong.yml").write_text("job: {script: [a], when: sometimes}")
    files = [f"{name}.yml" for name in [*variants, "parent", "wrong"]]
    command = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.gitlab-ci", "-o", "json", *files]
    verdict = json.loads(subprocess.run(command, cwd=small.folder, capture_output=True, text=True).stdout)
    assert ({error["filename"] for error in verdict["errors"]}, verdict["parse_errors"]) == ({"wrong.yml"}, [])


def test_options_reach_each_job_with_a_share_that_covers_its_plan(small):
    jobs = emitted(small, "--spot", "--tag", "note=it's mine", "--max-cost", "3", "--run-id", "shared", "--on", "ec2")
    assert 2.9 < sum(job["max_cost"] for job in jobs) <= 3
    job = jobs[-1]
    assert shlex.split(job["options"]) == ["--spot", "--tag=note=it's mine", "--max-cost", f"{job['max_cost']:.2f}"]
    plan = json.loads(ask(small, "plan", *job["cells"], *shlex.split(job["options"]), "--format", "json").stdout)
    assert 0 < plan["worst_usd"] <= job["max_cost"]


def test_too_small_a_budget_names_the_least_that_will_do(small):
    refused = ask(small, "ci", "--max-cost", "0.01")
    assert (refused.returncode, refused.stdout) == (1, "")
    least = re.search(r"give --max-cost (\d+\.\d\d)", refused.stderr)[1]
    assert round(sum(job["max_cost"] for job in emitted(small, "--max-cost", least)), 2) == float(least)


def test_an_empty_selection_is_an_empty_matrix_but_a_mistyped_one_is_an_error(small):
    assert emitted(small, "*-single", "--check", "talk") == []
    assert WORKFLOW["jobs"]["cells"]["if"] == "fromJSON(needs.plan.outputs.matrix).include[0] != null"
    mistyped = ask(small, "ci", "tyo-*")
    assert (mistyped.returncode, mistyped.stdout) == (1, "")


def test_a_secret_is_never_printed(small):
    reply = ask(small, "ci", "--package-index", "https://me:hunter22@index.example.com/simple")
    assert "Set DLMATRIX_PACKAGE_INDEX in the jobs" in reply.stderr
    assert "hunter22" not in reply.stdout + reply.stderr


def test_more_cells_than_github_has_jobs(project):
    project.images = [f'Image("toy", "1.{minor}", "cpu")' for minor in range(300)]
    project.check("smoke", "true")
    jobs = emitted(project, "--max-cost", "1000")
    assert len(jobs) == len({job["name"] for job in jobs}) == 256
    assert [cell for job in jobs for cell in job["cells"]] == [f"toy-1.{minor}-cpu-single" for minor in range(300)]


@given(st.lists(st.integers(1, 4), max_size=30), st.booleans(), st.integers(1, 12), st.integers(0, 4000))
def test_no_cell_is_dropped_or_doubled_and_no_limit_is_passed(backends, per_host, most, cents):
    plans = [
        CellPlan(Cell("toy", f"1.{minor}", "cpu", f"b{number}"), Image("toy", f"1.{minor}", "cpu"), (), {}, ())
        for minor, count in enumerate(backends)
        for number in range(count)
    ]
    try:
        shards = fan_out(plans, per_host, cents / 100, lambda cells: 0.25 * len(cells), most)
    except UsageError:
        shards = None
    assert (shards is None) == (25 * len(plans) > cents)
    if shards is not None:
        assert [cell for shard in shards for cell in shard.cells] == [plan.cell for plan in plans]
        assert (
            len({shard.id for shard in shards}) == len(shards) == min(most, len(backends) if per_host else len(plans))
        )
        assert sum(round(100 * shard.max_cost) for shard in shards) <= cents
        assert all(shard.max_cost >= 0.25 * len(shard.cells) for shard in shards)
        if per_host:
            assert sum(len({cell.version for cell in shard.cells}) for shard in shards) == len(backends)


def test_every_session_of_our_own_runs_in_ci_or_each_week():
    sessions = re.findall(r"@nox.session.*\ndef (\w+)", (REPOSITORY / "noxfile.py").read_text())
    in_ci = re.findall(r"^nox -s (\w+)", (REPOSITORY / ".ci/run").read_text(), re.MULTILINE)
    weekly = yaml.safe_load((REPOSITORY / ".github/workflows/weekly.yml").read_text())

    assert sorted(sessions) == sorted([*in_ci, *weekly["jobs"]["session"]["strategy"]["matrix"]["session"], "refresh"])
