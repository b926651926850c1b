"""job.sh and its other end, on this machine."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from dlmatrix.runners.config.settings import Settings
from dlmatrix.runners.hosts.detached import DetachedProcess, Scripts
from dlmatrix.runners.hosts.local import LocalHost
from dlmatrix.runners.hosts.workspace import Workspace
from dlmatrix.runners.runtimes.cleanup import clean_host
from dlmatrix.runners.snapshot import built_in_files
from dlmatrix.runners.support.cancellation import NEVER
from dlmatrix.runners.support.files import FileStore
from tests.lab.shell import wait_for
from tests.project import REPOSITORY

CONTROLLER = """
import sys
from dlmatrix.runners.hosts.detached import DetachedProcess, Scripts
from dlmatrix.runners.support.cancellation import NEVER
from tests.runners.hosts.test_detached import new_workspace
workspace = new_workspace(sys.argv[1])
workspace.host.orphan_seconds = int(sys.argv[2])
scripts = Scripts(run="echo working; exec sleep 60", inside="export TOKEN=secret")
DetachedProcess(workspace).run(scripts, lambda data: print(data, flush=True), NEVER, setup=60)
"""


def new_workspace(folder, variables=None):
    workspace = Workspace(LocalHost(variables), str(folder))
    with FileStore() as store:
        workspace.create(built_in_files(store), NEVER)
    workspace.label("killed", NEVER)
    return workspace


def kill_a_run(folder, orphan_seconds):
    """Starts a job from another process, kills that, and gives the job's folder."""
    command = [sys.executable, "-c", CONTROLLER, folder, str(orphan_seconds)]
    with subprocess.Popen(command, cwd=REPOSITORY, stdout=subprocess.PIPE) as controller:
        assert b"working" in controller.stdout.readline()
        controller.kill()
    [job] = folder.glob("dlmatrix-*/jobs/1")
    return job


def clean(folder, **settings):
    said = []
    host = LocalHost({"TMPDIR": str(folder)})
    assert clean_host(host, None, str(folder), Settings(**settings), said.append) == []
    return said[0].partition(":")[0]


def test_a_killed_runs_job_ends_and_forgets_its_secrets(tmp_path):
    job = kill_a_run(tmp_path, orphan_seconds=1)

    wait_for(lambda: not (job / "shared/inside.sh").exists(), timeout=30)
    assert (job / "verdict").read_text().split() == ["137", "orphaned"]
    assert clean(tmp_path) == "ended"
    assert not list(tmp_path.iterdir())


def test_cleanup_ends_a_job_that_may_be_live_only_by_its_run_id(tmp_path):
    job = kill_a_run(tmp_path, orphan_seconds=60)
    pid = int((job / "pid").read_text())

    assert clean(tmp_path) == "left alone"
    assert clean(tmp_path, run_id="other").startswith("Nothing to end")
    assert clean(tmp_path, run_id="killed", dry_run=True) == "would end"
    os.kill(pid, 0)
    assert clean(tmp_path, run_id="killed") == "ended"
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)
    assert not list(tmp_path.iterdir())


def test_time_that_the_host_slept_does_not_count_against_a_job(tmp_path):
    clock = tmp_path / "date"
    clock.write_text(f'#!/bin/sh\necho >>"$0.calls"\necho $(({int(time.time())} + 3600 * $(wc -l <"$0.calls")))\n')
    clock.chmod(0o755)
    workspace = new_workspace(tmp_path, {"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    job = f'touch shared/started; until [ "$(wc -l <{clock}.calls)" -ge 3 ]; do sleep 0.1; done'
    Path(f"{clock}.calls").touch()

    assert DetachedProcess(workspace).run(Scripts(job), len, NEVER, setup=60, timeout=60).succeeded
