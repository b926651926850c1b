"""Real shells tell of the step that has failed in a script that goes on."""

import os
import subprocess
import sys

import pytest

from dlmatrix.matrix.model.check import BUILT_IN_SCRIPTS
from dlmatrix.runners.hosts.detached import Exit
from dlmatrix.runners.images.engine import StoredImage
from dlmatrix.runners.runtimes.entrypoint import NO_ENTRYPOINT, judge_default_command
from dlmatrix.runners.runtimes.failed_step import may_have_one, reporting_its_code, with_failed_step, with_hidden_code
from dlmatrix.runners.runtimes.trial import Trial


@pytest.fixture
def judged(tmp_path):
    """Runs a command as it is and then traced, in a folder with two Python programs that fail."""
    for name in ("check.py", "validate"):
        (tmp_path / name).write_text(f"#!{sys.executable}\nimport sys\nsys.exit(sys.argv[-1])")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "python").symlink_to(sys.executable)

    def run(*command):
        variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(command, cwd=tmp_path, env=variables, text=True, **pipes)
        return Trial(Exit(done.returncode, "exited", started=False, has_files=False, disk_full=False), done.stdout)

    def judged(*command):
        image, plain = StoredImage("id", "digest", command=command), run(*command)
        assert plain.has_worked
        assert may_have_one(image)
        traced = run("sh", BUILT_IN_SCRIPTS / "harness/stop_on_error.sh", *command)
        return judge_default_command(image, NO_ENTRYPOINT, with_failed_step(plain, traced), "here")

    return judged


@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize(
    ("step", "named"),
    [
        ("python check.py invalid", "python check.py"),
        ("MODE=fast validate invalid", "validate"),
        ("for _ in 1 2; do ./check.py invalid; done", "./check.py"),
        ("main() { cd .; validate invalid; }; main", "validate"),
        ("validate invalid || true", None),
        ("if validate invalid; then echo valid; fi", None),
        ("validate invalid; [ $? = 1 ] && echo expected", None),
        ("python -c 'exit(1)'", None),
        ("python -V; grep absent check.py", None),
        ("python -V | grep absent", None),
        ("python -V & grep absent check.py", None),
        ("python -V; (grep absent check.py) 2>/dev/null", None),
        ("printf ready; validate invalid", "validate"),
        ("python -u -m check invalid", "python -m check"),
        ("python -m pip show absent >/dev/null 2>&1", None),
        ('validate invalid; echo "status $?"', "validate"),
        ("python -V", None),
    ],
)
def test_a_python_program_may_fail_only_if_its_script_handles_that(tmp_path, judged, shell, step, named):
    script = f"#!/usr/bin/env {shell}\n{step}\necho done"
    (tmp_path / "run").write_text(script)
    (tmp_path / "run").chmod(0o755)

    for command in (["run"], [shell, "run"], [shell, "-c", script]):
        outcome = judged(*command)

        assert outcome.is_broken == bool(named)
        assert (f"step `{named}` exits with code 1: invalid." in outcome.note) == bool(named)


def test_bash_tells_of_a_failure_before_tee(judged):
    assert judged("bash", "-c", "validate invalid | tee log").is_broken


def test_a_step_may_want_a_gpu(judged):
    outcome = judged("sh", "-c", "validate 'No GPU found'; echo done")

    assert not outcome.is_broken
    assert "it wants a GPU" in outcome.default_warning


@pytest.mark.parametrize("command", [(), ("python3", "a.py"), ("bash",), ("/bin/sh", "-c", "python a.py && echo done")])
def test_a_command_that_hides_no_exit_code_is_run_once(command):
    assert not may_have_one(StoredImage("id", "digest", command=command))


@pytest.mark.parametrize(("code", "has_worked"), [(0, True), (3, False)])
def test_an_entrypoint_does_not_hide_its_commands_exit_code(code, has_worked):
    entrypoint = ["sh", "-c", 'trap "echo cleaning up; exit 0" EXIT; "$@"', "sh"]
    output = subprocess.check_output([*entrypoint, *reporting_its_code(["sh", "-c", f"echo no data; exit {code}"])])
    plain = Trial(Exit(0, "exited", started=False, has_files=False, disk_full=False), output.decode())

    trial = with_hidden_code(plain, plain)

    assert (trial.has_worked, trial.ending.code) == (has_worked, code)
    assert has_worked or trial.failure("here") == "exits with code 3 here: no data."
