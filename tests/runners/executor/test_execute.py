"""The executor on this machine, with real processes."""

import json
import os
import signal
import sys
import venv

import pytest

from tests.lab.shell import wait_for
from tests.project import CELL, REPOSITORY


def is_alive(pid):
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return False
    return True


def test_every_status(project):
    project.check("good", "true")
    project.check("bad", "echo 'ValueError: the sum is wrong'; exit 1")
    project.check("known", "echo 'no MPI here'; exit 1", known_issue="no MPI")
    project.check("unknown", "echo 'something else'; exit 1", known_issue="no MPI")
    project.check("mended", "true", known_issue="no MPI")
    project.check("shaky", f"! mkdir '{project.folder}/tried'", retries=2)
    project.check("newer", "false", versions=">=2")
    project.check("docker-like", "exit 125")
    run = project.run()

    assert run.returncode == 1
    assert project.statuses() == {
        "good": "passed",
        "bad": "failed",
        "known": "xfailed",
        "unknown": "failed",
        "mended": "xpassed",
        "shaky": "flaky",
        "newer": "skipped",
        "docker-like": "failed",
    }
    assert project.outcome("shaky")["attempts"] == 2
    assert project.result()["reason"] == "exited with code 1: ValueError: the sum is wrong"
    assert "  | ValueError: the sum is wrong" in run.stdout
    assert f"Rerun: nox -s {CELL} -- --on local --python {sys.executable} --check bad" in run.stdout


def test_a_check_that_says_why_it_fails_has_that_as_its_reason(project):
    project.check("bad", "echo 'FAILED: it skipped the sum'; exit 1")
    project.run()

    assert project.outcome("bad")["reason"] == "it skipped the sum"


def test_a_known_issue_never_shows_as_working_but_does_not_fail_the_session(project):
    project.check("good", "true")
    project.check("known", "echo broken; false", known_issue="broken")

    assert project.run("--retries", "3").returncode == 0
    assert (project.result()["status"], project.outcome("known")["attempts"]) == ("xfailed", 1)


def test_a_filter_makes_a_cell_partial_and_running_nothing_fails(project):
    project.check("one", "true")
    project.check("two", "false")

    assert project.run("--skip-check", "t*").returncode == 0
    assert (project.result()["partial"], project.result()["left_out"]) == (True, ["two"])
    run = project.run("--skip-check", "*")
    assert (run.returncode, "no check ran" in run.stdout) == (1, True)


def test_what_a_check_is_told_and_what_it_hands_back(project):
    script = """
        import json, os
        names = "FRAMEWORK", "VERSION", "PROCESSOR", "BACKEND"
        print(*(os.environ["DLMATRIX_JOB_" + name] for name in names), os.environ["RANK"], os.environ["WORLD_SIZE"])
        with open(os.environ["DLMATRIX_JOB_OUTPUT"] + "/metrics.json", "w") as file:
            json.dump({"accuracy": 0.5, "data": "generated", "loss": float("nan"), "nested": {}}, file)
    """
    project.check("tell", script, suffix=".py")
    project.run()

    assert project.log("tell").read_text() == "toy 1.0 cpu single 0 1\n"
    assert project.outcome("tell")["metrics"] == {"accuracy": 0.5, "data": "generated", "loss": "NaN"}
    assert {"format", "run_id", "cell", "status", "reason", "tested", "checks"} <= set(project.result())


def test_a_script_as_windows_saves_it(project):
    project.check("crlf", "")
    (project.folder / "crlf.sh").write_bytes(b"\xef\xbb\xbf#!/bin/sh\r\nif true; then\r\n echo fine\r\nfi\r\n")

    assert project.run().returncode == 0


@pytest.mark.parametrize(
    ("fields", "reason"), [({"ranks": 2}, "code 4"), ({"hosts": 2}, "code 4"), ({"timeout": 2}, "timed out")]
)
def test_a_failure_or_a_timeout_ends_every_process_of_the_job(project, fields, reason):
    script = """
        import os, pathlib, subprocess, sys, time
        pid = pathlib.Path(sys.argv[1])
        if os.environ["RANK"] == "0":
            pid.with_suffix(".new").write_text(str(subprocess.Popen(["sleep", "600"], start_new_session=True).pid))
            pid.with_suffix(".new").rename(pid)
            time.sleep(600)
        while not pid.exists():
            time.sleep(0.05)
        sys.exit(4)
    """
    project.check("doomed", script, suffix=".py", args=[str(project.folder / "pid")], **fields)
    project.run()

    assert project.statuses() == {"doomed": "failed"}
    assert reason in project.result()["reason"]
    wait_for(lambda: not is_alive((project.folder / "pid").read_text()), timeout=20)


def test_ctrl_c_keeps_the_verdicts_so_far_and_leaves_nothing(project, tmp_path):
    project.check("done", "true", alone=True, timeout=60)
    project.check("long", "echo $$; echo working; exec sleep 600")
    (tmp_path / "tmp").mkdir()
    process = project.start("-s", CELL, "--", "--python", sys.executable, env={"TMPDIR": tmp_path / "tmp"})
    wait_for(lambda: project.has_logged("working"))
    assert project.result()["reason"] == "did not finish"
    process.send_signal(signal.SIGINT)

    assert project.finish(process).returncode == 130
    assert project.statuses() == {"done": "passed", "long": "error"}
    wait_for(lambda: not is_alive(project.log("long").read_text().split()[0]), timeout=20)
    assert not list((tmp_path / "tmp").iterdir())


def test_a_run_id_used_twice_overwrites_nothing_and_paths_count_from_the_users_folder(project, tmp_path):
    project.check("hello", "true")
    for _ in range(2):
        flags = "--python", sys.executable, "--run-id", "same", "--results", "out"
        project.nox("-f", project.folder / "noxfile.py", "-s", CELL, "--", *flags, cwd=tmp_path)

    assert [json.loads(path.read_text())["status"] for path in tmp_path.glob("out/same/*/result.json")] == [
        "passed"
    ] * 2


def test_a_runtime_without_the_framework_or_with_another_version_is_an_error(project, tmp_path):
    venv.create(tmp_path / "empty")
    project.images = ['Image("pytorch", "2.0.1", "cpu")', 'Image("nox", "1.0", "cpu")']
    project.check("hello", "true")

    project.nox("-s", "pytorch-2.0-cpu-single", "--", "--python", tmp_path / "empty")
    assert "does not hold pytorch" in project.result()["reason"]
    project.run(cell="nox-1.0-cpu-single")
    assert ", not 1.0" in project.result()["reason"]
    assert project.statuses() == {"hello": "error"}


def test_a_cell_that_this_machine_cannot_serve_downloads_nothing(project, tmp_path):
    run = project.nox("-f", REPOSITORY / "noxfile.py", "-s", "pytorch-2.0-gpu-nccl", env={"CUDA_VISIBLE_DEVICES": ""})

    assert run.returncode == 1
    assert "Running on this machine, because no AWS credentials" in run.stdout
    for said in ("has no GPU", "g4dn.12xlarge", "-s pytorch-2.0-cpu-gloo -- --on local"):
        assert said in project.result()["reason"]
    assert not (tmp_path / ".cache/dlmatrix/environments").exists()
