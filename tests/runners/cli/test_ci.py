"""The `ci` session, and the workflows that use it, played step by step on real runs."""

import json
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from contextlib import closing, redirect_stdout
from io import StringIO
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from dlmatrix import Check, Matrix
from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.cell import Cell
from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.planning.plan import CellPlan
from dlmatrix.matrix.planning.shards import fan_out
from dlmatrix.runners.cli.commands import ci
from dlmatrix.runners.cli.invocation import Invocation, Typed
from dlmatrix.runners.cli.registration import Registration
from dlmatrix.runners.config.options import OPTIONS, flag, option_named, runners_of, stray_flags
from dlmatrix.runners.config.runner_table import RUNNERS
from tests.matrix.report.tools import ask, tool
from tests.project import REPOSITORY, laptop_environment
from tests.runners.cli.actions import GitHub, filled


def step(workflow, job, name):
    return next(one for one in workflow["jobs"][job]["steps"] if one.get("name") == name)


class Machine:
    """A CI job's own checkout. It runs a step as written."""

    def __init__(self, project, name, **variables):
        self.folder = shutil.copytree(project.folder, project.folder.with_name(name))
        self.env = laptop_environment(self.folder) | {"PYTHONPATH": str(REPOSITORY), **variables}
        self.env |= {"PATH": f"{Path(sys.executable).parent}:{self.env['PATH']}", "DLMATRIX_PYTHON": sys.executable}

    def start(self, script):
        (self.folder / "step.sh").write_text(script)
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


def written(folder, *arguments):
    """What `ci` prints for a matrix of one cell, in this process."""
    (folder / "smoke.py").touch()
    checks = [Check("smoke", "smoke.py", pytest=True, secrets=["HF_TOKEN"])]
    matrix = Matrix([Image("toy", "1.0.0", "cpu", uri="toys/toy:1", wheels=["toy"])], checks).rooted(folder)
    typed = Typed(arguments, folder, folder / "noxfile.py", "dlmatrix", "", is_nox_form=False)
    with redirect_stdout(StringIO()) as printed:
        ci.main(Invocation.read(typed, Registration(matrix, {})))
    return printed.getvalue()


def workflow(folder, *arguments):
    return yaml.safe_load(written(folder, "--format", "github-workflow", *arguments))


def test_the_github_workflow_with_one_job_lost(small):
    """A check also leaves a file that GitHub refuses to upload, and one check is left out by a flag."""
    small.check("odd", 'touch "$DLMATRIX_JOB_OUTPUT/12:00 <why?>.txt"')
    small.check("never", "false")
    flags = "--on", "local", "--python", sys.executable, "--runs-on", "ours", "--skip-check", "never"
    text = ask(small, "ci", "toy-1.*", "toy-2.*", *flags, "--format", "github-workflow").stdout
    with closing(GitHub(small.folder)) as github:
        github.lost_jobs.add("toy-2.0-cpu-single")
        jobs = github.play(text)

    assert jobs == {"plan": "success", "cells": "failure", "report": "failure"}, github.log
    summary = github.summaries["report"]
    assert "| 1.0 | ✓ passed | ✓ passed |\n| 2.0 | ○ not run | ✗ **FAILED** |" in summary, github.log
    assert "The release gate FAILED: 1 check failed, 2 checks did not run." in summary
    assert "likely cause: a module is missing: wire" in summary
    assert b'aria-label="toy-2.0-cpu-single: not run"' in github.artifacts["report-1"]["report.html"]


def test_the_workflow_of_a_project_in_a_subfolder_combines_the_coverage_of_its_cells(project):
    project.images.append('Image("toy", "2.0.0", "cpu")')
    project.write("mine.py", "def pick(new):\n    if new:\n        return 2\n    return 1\n")
    project.write("test_a.py", "import mine, os\ndef test(): mine.pick(os.environ['DLMATRIX_JOB_VERSION'] > '2')")
    project.write(".coveragerc", "[run]\nplugins = only_for_tests")
    project.write("plugins/only_for_tests.py", "def coverage_init(*_): pass")
    project.checks.append('Check("tests", ".", pytest=True, args=["--cov=mine"], env={"PYTHONPATH": "plugins"})')
    top = project.folder.with_name("repository")
    top.mkdir()
    project.folder = project.folder.rename(top / "packages")
    subprocess.run(["git", "init", "--quiet", top], check=True)
    flags = "--on", "local", "--python", sys.executable, "--runs-on", "ours"
    text = ask(project, "ci", *flags, "--format", "github-workflow").stdout
    with closing(GitHub(top, {"COVERAGE_PROCESS_CONFIG": ""})) as github:
        jobs = github.play(text)

    assert (list(jobs), set(jobs.values())) == (["plan", "cells", "report", "coverage"], {"success"}), github.log
    assert re.search(r"mine.py +\| +4 \| +0 \| +100%", github.summaries["coverage"])
    assert "coverage.xml" in github.artifacts["coverage-1"]


def test_nothing_runs_at_night_or_is_published_unless_asked(tmp_path):
    assert not re.search("schedule|pages|history|issues", str(workflow(tmp_path)))
    assert "pages" not in str(workflow(tmp_path, "--history"))
    assert "aws" not in str(workflow(tmp_path, "--publish", "--on", "local")).lower()


def test_every_job_has_the_files_that_it_needs(tmp_path):
    with pytest.raises(UsageError, match="--python names a path that GitHub's machines lack"):
        workflow(tmp_path, "--python", sys.executable)
    jobs = workflow(tmp_path, "--python", sys.executable, "--runs-on", "ours", "--history")["jobs"]

    assert [name for name, job in jobs.items() if job["runs-on"] != ["ours"]] == ["issue"]
    assert {job["steps"][0]["with"]["submodules"] for job in jobs.values()} == {"recursive"}


def test_a_workflow_for_an_image_needs_its_cells_named(project):
    refused = ask(project, "ci", "--image", "team/train:7", "--format", "github-workflow", cwd=REPOSITORY)

    assert (refused.stdout, "Name the cells" in refused.stderr) == ("", True)


def test_a_checks_secrets_reach_only_the_steps_that_run_it(tmp_path):
    jobs = workflow(tmp_path, "--history")["jobs"]
    steps = [one["name"] for job in jobs.values() for one in job["steps"] if "HF_TOKEN" in one.get("env", {})]

    assert steps == ["Run", "Find what broke it"]
    assert [name for name, job in jobs.items() if "issues" in job.get("permissions", {})] == ["issue"]


@pytest.mark.parametrize(
    ("flags", "secrets", "variable"),
    [
        (["--on", "kubernetes"], {"KUBECONFIG": "kind: Config"}, "KUBECONFIG"),
        (["--on", "slurm", "--host", "login"], {"SSH_KEY": "key", "SSH_KNOWN_HOSTS": "h"}, "DLMATRIX_SSH_CONFIG"),
    ],
)
def test_signing_in_to_a_cluster_keeps_the_secret_in_a_private_file(project, flags, secrets, variable):
    parsed = workflow(project.folder, *flags)
    [signing] = [one for one in parsed["jobs"]["cells"]["steps"] if one.get("id") == "sign-in"]
    telling = {"run": f'echo "${{{variable}:-its own}}"; find "$RUNNER_TEMP" -perm 600 -exec cat {{}} +'}
    parsed["jobs"] = {"only": {"steps": [signing, telling]}}
    with closing(GitHub(project.folder)) as github:
        github.play(yaml.safe_dump(parsed))
        assert github.log.endswith("its own\n")
        github.secrets = secrets
        github.play(yaml.safe_dump(parsed))

    assert github.log.endswith(f"config\n{next(iter(secrets.values()))}\n")


ODD = """it's "${{ github.token }}" $HOME `x` *"""
VALUES = {
    "--image": "team/train:7",
    "--python": "3.12",
    "--with": "six>=1",
    "--group": "test",
    "--expect": "smoke",
    "--check": "smo*",
    "--skip-check": "other",
    "--accelerator": "T4",
    "--pytest-args": f"-k {shlex.quote(ODD)}",
    "--package-index": "https://index.invalid/simple",
    "--s3-endpoint": ODD,
    "--tag": f"note={ODD}",
    "--ami": "ami-0123abcd",
    "--subnet": "subnet-0123abcd",
    "--security-group": "sg-0123abcd",
    "--keep": "failed",
    "--region": "eu-west-1",
    "--ssh-cidr": "10.0.0.0/8",
    "--instance-type": "c5.4xlarge",
    "--job-per": "host",
    "--node-selector": "a=b",
    "--sbatch-args": "--qos=high",
    "--shared-folder": "/scratch",
    "--host": "box",
    "--max-cost": "777",
    "--max-hosts": "3",
    "--baseline": "baseline.json",
    "--runs-on": "big-gpu",
    "--pod-template": "pod.yaml",
}
BY_METAVAR = {"FILE": "smoke.py", "DIR": ".", "PATH": ".", "N": "2", "GIB": "200", "MIB": "9", "DAYS": "9"}
BY_METAVAR |= {"SECONDS": "99", "MINUTES": "99"}
FLAGS = [flag(name) for name in OPTIONS if name not in ("format", "output", "on")]


def typed_with_a_value(name):
    metavar = OPTIONS[option_named(name)].metavar
    return f"{name}={VALUES.get(name) or BY_METAVAR.get(metavar, 'some-name')}" if metavar else name


def given_to_the_jobs(style, printed):
    """All the words that the jobs give to dlmatrix, as their shell reads them."""
    if style == "github":
        return [word for job in json.loads(printed)["include"] for word in shlex.split(job["options"])]
    parsed = yaml.safe_load(printed)
    if style == "gitlab":
        return shlex.split(parsed["toy-1.0-cpu-single"]["script"][-1])
    return shlex.split(filled(parsed["env"]["OPTIONS"], {}))


def check_that_none_is_dropped(folder, style, runner, names):
    """Each flag reaches the jobs, or changes the pipeline, or is refused, or is said to have no effect."""
    (folder / "smoke.py").touch()
    (folder / "pod.yaml").write_text("runtimeClassName: nvidia")
    (folder / "baseline.json").write_bytes(next((REPOSITORY / "tests/release").glob("*/baseline*.json")).read_bytes())
    usual = ["--format", style, "--on", runner, *["--host=box"] * (runner == "ssh"), "--ssh-key=smoke.py"]
    words = list(map(typed_with_a_value, names))
    try:
        printed = written(folder, *usual, *words)
    except UsageError as refusal:
        if "cannot be '" in str(refusal):  # this test's own value is wrong
            raise
        return
    if '"include": []' in printed or "nothing to run" in printed:
        return
    carried = given_to_the_jobs(style, printed)
    assert f"--on={runner}" in carried
    for name, word in zip(names, words, strict=True):
        if word in carried or list(stray_flags([[name]], ["ci"], runner)):
            continue
        if name == "--job-per":  # one cell is one job either way
            assert style != "github-workflow"
        elif not (name == "--history" and "--publish" in names):
            assert printed != written(folder, *usual, *(other for other in words if other != word)), name


@pytest.mark.parametrize("style", ["github", "gitlab", "github-workflow"])
def test_no_flag_alone_is_dropped(tmp_path, style):
    for name in FLAGS:
        runners = runners_of(option_named(name))
        check_that_none_is_dropped(tmp_path, style, "local" if "local" in runners else runners[0], [name])


@settings(max_examples=40)
@given(
    st.sampled_from(["github", "gitlab", "github-workflow"]),
    st.sampled_from(list(RUNNERS)),
    st.lists(st.sampled_from(FLAGS), max_size=5, unique=True),
)
def test_no_flag_is_dropped_beside_others_on_any_runner(tmp_path_factory, style, runner, names):
    check_that_none_is_dropped(tmp_path_factory.mktemp("flags"), style, runner, names)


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
    [job] = emitted(project, "--on", "local")
    script = step(yaml.safe_load(ask(project, "ci", "--format", "github-workflow").stdout), "cells", "Run")["run"]
    machine = Machine(project, "worker")
    with machine.start(filled(script, {"matrix": job})) as shell:
        while shell.poll() is None and not any(log.stat().st_size for log in machine.folder.glob("results/**/*.log")):
            time.sleep(0.05)
        shell.send_signal(signal.SIGTERM)
    [result] = machine.folder.glob("results/*/*/result.json")
    assert json.loads(result.read_text())["reason"] == "interrupted by SIGTERM"


def test_what_keeps_the_workflow_from_leaking_hosts(small):
    parsed, jobs = workflow(small.folder, "--history"), emitted(small)
    cells, history = parsed["jobs"]["cells"], parsed["jobs"]["history"]
    runs = [{"run_id": 77, "run_attempt": attempt} for attempt in (1, 2)]
    run_ids = [filled(cells["env"]["DLMATRIX_RUN_ID"], {"matrix": job, "github": run}) for job in jobs for run in runs]
    run_ids += [filled(history["env"]["DLMATRIX_RUN_ID"], {"github": run}) for run in runs]
    assert len(set(run_ids)) == len(run_ids)
    assert all(step(parsed, job, "Clean up")["if"].startswith("always()") for job in ("cells", "history"))
    assert {job["cleanup_options"] for job in jobs} == {"--on=ec2"}
    assert step(parsed, "cells", "Run")["timeout-minutes"] < cells["timeout-minutes"]
    assert (cells["strategy"]["fail-fast"], cells["strategy"]["max-parallel"]) == (False, 8)
    signed_in = [name for name, job in parsed["jobs"].items() if "id-token" in job.get("permissions", {})]
    assert signed_in == ["cells", "history"]


def test_the_workflows_own_cells_fit_its_own_budget(project):
    env = yaml.safe_load(ask(project, "ci", "--format", "github-workflow", cwd=REPOSITORY).stdout)["env"]
    cells = filled(env["CELLS"], {"inputs": {}})
    assert emitted(project, cells, "--max-cost", env["DLMATRIX_MAX_COST"], cwd=REPOSITORY)


def test_actionlint_accepts_every_workflow(tmp_path):
    variants = [[], ["--history", "--runs-on=self-hosted,linux", f"--tag=note={ODD}"], ["--publish"]]
    for number, runner in enumerate(RUNNERS):
        for flags in variants if runner in ("local", "ec2") else [variants[number % 3]]:
            text = written(tmp_path, "--format=github-workflow", f"--on={runner}", "--host=box", *flags)
            (tmp_path / f"{runner}-{len(flags)}.yml").write_text(text)
    files = [*tmp_path.glob("*.yml"), *(REPOSITORY / ".github/workflows").iterdir()]
    reply = subprocess.run(
        [tool("actionlint"), "-shellcheck", tool("shellcheck"), *files], capture_output=True, text=True
    )
    assert (reply.returncode, reply.stdout) == (0, "")


def test_gitlabs_schema_accepts_every_pipeline(small):
    variants = {"ec2": ["--tag", 'note=it\'s: #1 "x"'], "empty": ["--skip-check", "*"]}
    variants["slurm"] = ["--on", "slurm", "--runs-on", "login-node"]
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
    assert shlex.split(job["options"]) == [
        "--spot",
        "--tag=note=it's mine",
        "--on=ec2",
        "--max-cost",
        f"{job['max_cost']:.2f}",
    ]
    plan = json.loads(ask(small, "plan", *job["cells"], *shlex.split(job["options"]), "--format", "json").stdout)
    assert 0 < plan["worst_usd"] <= job["max_cost"]


def test_too_small_a_budget_names_the_least_that_will_do(small):
    refused = ask(small, "ci", "--max-cost", "0.01")
    assert (refused.returncode, refused.stdout) == (1, "")
    least = re.search(r"give --max-cost (\d+\.\d\d)", refused.stderr)[1]
    assert round(sum(job["max_cost"] for job in emitted(small, "--max-cost", least)), 2) == float(least)


def test_an_empty_selection_is_an_empty_matrix_that_opens_no_gate_and_a_mistyped_one_is_an_error(small):
    assert emitted(small, "*-single", "--check", "talk") == []
    text = ask(small, "ci", "*-single", "--check", "talk", "--format", "github-workflow").stdout
    with closing(GitHub(small.folder)) as github:
        assert github.play(text) == {"plan": "success", "cells": "skipped", "report": "failure"}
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


def test_every_session_that_needs_no_gpu_runs_in_ci_or_each_week():
    sessions = re.findall(r"@nox.session.*\ndef (\w+)", (REPOSITORY / "noxfile.py").read_text())
    in_ci = re.findall(r"^nox -s (\w+)", (REPOSITORY / ".ci/run").read_text(), re.MULTILINE)
    weekly = yaml.safe_load((REPOSITORY / ".github/workflows/weekly.yml").read_text())
    each_week = [*weekly["jobs"]["session"]["strategy"]["matrix"]["session"], "refresh"]

    assert sorted(sessions) == sorted([*in_ci, *each_week, "gpu"])
