"""A check's process is like one that was started by hand."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.project import REPOSITORY

HEARS_INTERRUPTS = """
    import signal
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert signal.getsignal(signal.SIGQUIT) is signal.SIG_DFL
"""


def test_writing_to_dev_stderr_loses_nothing_and_shows_no_secret(project):
    script = 'echo starting; sleep 1; echo "token: $TOKEN" >/dev/stderr; echo "ERROR: why" | tee /dev/stdout; exit 1'
    project.check("reopens", script, secrets=["TOKEN"])
    project.run(env={"TOKEN": "hf_ABCDEFGHIJKLMNOPQRSTUVWXYZ"})
    assert project.log("reopens").read_text() == "starting\ntoken: [hidden]\nERROR: why\nERROR: why\n"


def test_a_daemon_that_keeps_the_output_open_does_not_hold_up_the_verdict(project):
    project.check("leaves", 'env -i setsid sleep 999 & echo $! >"$DLMATRIX_JOB_OUTPUT/pid"; sleep 1; echo done; exit 3')
    project.run()
    with suppress(ProcessLookupError):
        os.kill(int((project.log("leaves").parent / "files/pid").read_text()), signal.SIGKILL)
    assert project.outcome("leaves")["failure"]["exit_code"] == 3
    assert project.log("leaves").read_text() == "done\n"


def test_ctrl_c_works_in_each_rank(project):
    project.check("one", HEARS_INTERRUPTS, ".py")
    project.check("two", HEARS_INTERRUPTS, ".py", ranks=2)
    project.run()
    assert project.statuses() == {"one": "passed", "two": "passed"}


@pytest.mark.parametrize("ctype", [{}, {"LC_CTYPE": "POSIX"}])
def test_python_brings_ctrl_c_back_where_env_cannot_and_changes_nothing_else(tmp_path, ctype):
    older_env = tmp_path / "env"
    older_env.write_text(f'#!/bin/sh\ncase $1 in --default*) exit 1 ;; esac\nexec {shutil.which("env")} "$@"')
    older_env.chmod(0o755)
    script = f'trap "" INT QUIT; . {REPOSITORY}/container_tests/harness/interruptible.sh; exec "$@"'
    shown = 'echo "${LC_CTYPE-unset}"; exec grep SigIgn /proc/self/status'
    env = {"PATH": f"{tmp_path}:/usr/bin:/bin", "DLMATRIX_JOB_PYTHON": sys.executable, **ctype}
    words = subprocess.check_output(["sh", "-c", script, "sh", "sh", "-c", shown], env=env, text=True).split()
    assert words == [ctype.get("LC_CTYPE", "unset"), "SigIgn:", "0" * 16]


def test_none_unsets_a_variable_and_a_suite_that_minds_our_threads_is_told_so(project):
    project.write("test_it.py", "import os\ndef test_it(): assert 'OMP_NUM_THREADS' not in os.environ")
    project.checks.append('Check("minds", "test_it.py")')
    project.checks.append('Check("unset", "test_it.py", env={"OMP_NUM_THREADS": None})')
    project.run()
    assert project.statuses() == {"minds": "failed", "unset": "passed"}
    assert '"OMP_NUM_THREADS": None' in project.outcome("minds")["warnings"][0]
