"""Real runs, one after another, and what the release gate makes of them."""

import json
import os
import sys
from datetime import datetime, timedelta

import pytest

from dlmatrix import CATALOG
from tests.lab.shell import wait_for
from tests.project import CELL


def gate_is_open(project, *arguments):
    return project.nox("-s", "report", "--", "toy-*", "--strict", *arguments).returncode == 0


def with_gpu(folder, model):
    """The variables for a machine on which nvidia-smi lists one GPU of this model."""
    program = folder / model / "nvidia-smi"
    program.parent.mkdir()
    program.write_text(f'#!/bin/sh\n[ "$1" = -L ] && echo "GPU 0: NVIDIA {model} (UUID: GPU-0)" || echo 580.1\n')
    program.chmod(0o755)
    return {"PATH": f"{program.parent}{os.pathsep}{os.environ['PATH']}"}


def test_a_failure_on_one_gpu_model_stands_and_failed_goes_back_to_it(project, tmp_path):
    project.images = ['Image("toy", "1.0.0", "gpu")']
    project.check("a", '[ -z "$BREAK" ]')
    t4, a100 = with_gpu(tmp_path, "T4"), with_gpu(tmp_path, "A100")

    def run(*flags, env):
        return project.run(*flags, cell="toy-1.0-gpu-single", env=env).returncode

    assert (run(env={**t4, "BREAK": "1"}), run(env=a100), gate_is_open(project)) == (1, 0, False)
    assert project.outcome("a")["ran_on"].items() >= {"kind": "gpu", "model": "A100", "driver": "580.1"}.items()
    assert run("--failed", env=a100) == 1
    assert "has A100, not T4" in project.result()["reason"]
    assert (run("--failed", env=t4), gate_is_open(project)) == (0, True)


def test_a_pass_from_a_fast_clock_hides_no_later_failure_and_is_not_reused(project):
    project.check("a", 'test ! -e "$BROKEN"', env={"BROKEN": str(project.folder / "broken")})
    project.run("--run-id", "ahead")
    [path] = project.result_files()
    result = json.loads(path.read_text())
    for dated, key in ((result, "started"), (result["checks"][0], "finished")):
        dated[key] = (datetime.fromisoformat(dated[key]) + timedelta(minutes=10)).isoformat()
    path.write_text(json.dumps(result))
    project.write("broken", "")

    assert project.run("--reuse").returncode == 1
    assert project.result()["follows"] == ["ahead"]
    assert not gate_is_open(project)


def test_an_old_skip_answers_nothing_once_the_check_applies(project):
    project.check("a", "true")
    project.check("b", "false", versions=">=2")
    project.run()
    assert gate_is_open(project)

    project.checks.pop()
    project.check("b", "false")
    assert not gate_is_open(project)
    project.run("--check", "a")
    assert (project.result(CELL)["left_out"], gate_is_open(project)) == (["b"], False)
    assert gate_is_open(project, "--check", "a")


def test_a_built_in_check_that_fails_on_hardware_it_has_never_met_is_suspected_too(project, tmp_path):
    project.images = ['Image("toy", "1.0.0", "gpu")']
    project.check("untried", "false", untried_on=["gpu"])
    project.check("tried", "false", untried_on=["hpu"])
    project.check("passing", "true", untried_on=["gpu"])
    project.run(cell="toy-1.0-gpu-single", env=with_gpu(tmp_path, "T4"))

    assert [check["name"] for check in project.result()["checks"] if check["warnings"]] == ["untried"]
    assert "so suspect the check too" in " ".join(project.nox("-s", "report").stdout.split())
    assert all("gpu" in check.untried_on for check in CATALOG.checks if check.name in ("standalone", "ddp"))


def test_a_reused_pass_settles_no_later_failure(project):
    project.check("a", 'test ! -e "$BROKEN"', env={"BROKEN": str(project.folder / "broken")})
    project.run()
    project.write("broken", "")
    project.run(env={"UNRELATED": "1"})

    assert project.run("--reuse").returncode == 1
    assert not gate_is_open(project)


def test_a_slow_pass_of_older_code_settles_no_failure_of_newer(project):
    go = project.folder / "go"
    project.check("a", f"echo waiting; until [ -e '{go}' ]; do sleep 0.1; done")
    slow = project.start("-s", CELL, "--", "--python", sys.executable, "--run-id", "slow")
    wait_for(lambda: project.has_logged("waiting"))
    project.write("a.sh", "false")
    project.run("--run-id", "newer")
    go.touch()

    assert project.finish(slow).returncode == 0
    said = " ".join(project.nox("-s", "report", "--", "--strict").stdout.split())
    assert "gate FAILED: 1 check failed. Later runs have not settled what went wrong in newer" in said
    assert "is for with --latest or --image or --on." in said
    told = " ".join(project.nox("-s", "report", "--", "--strict", "--on", "local").stdout.split())
    assert "is for with --latest or --image." in told


def test_a_known_issue_excuses_nothing_once_it_is_no_longer_declared(project):
    project.check("a", "echo bug 12; false", known_issue="bug 12")
    project.run()
    assert gate_is_open(project)

    project.checks = ["Check('a', 'a.sh')"]
    assert not gate_is_open(project)


def test_a_check_that_was_added_since_or_is_now_expected_has_not_run(project):
    project.check("a", "true")
    project.check("vision", "true", package="left-out")
    project.run()
    assert gate_is_open(project)
    assert not gate_is_open(project, "--expect", "left-out")

    project.check("new", "true")
    assert "1 only in part" in " ".join(project.nox("-s", "report").stdout.split())


def test_the_gate_requires_a_result_that_shows_what_is_expected(project):
    project.check("a", "true")
    project.run()
    assert not gate_is_open(project, "--expect", "sh")  # no run has looked for that program

    project.run("--expect", "sh", "--reuse")
    assert gate_is_open(project, "--expect", "sh,pytest")  # every run lists the packages
    assert not gate_is_open(project, "--expect", "left-out")


@pytest.mark.parametrize("excuse", [{"versions": ">=2"}, {"known_issue": "bug 12"}])
def test_an_excuse_lapses_too_in_a_result_that_has_no_hash_of_the_declaration(project, excuse):
    project.check("a", "true")
    project.check("b", "echo bug 12; false", **excuse)
    project.run()
    [path] = project.result_files()
    result = json.loads(path.read_text())
    for check in result["checks"]:
        del check["conditions"], check["skipped_by"]
        if check["status"] == "skipped":
            check["finished"] = result["started"]
    path.write_text(json.dumps(result))
    assert gate_is_open(project)

    project.checks[1] = "Check('b', 'b.sh')"
    assert not gate_is_open(project)
