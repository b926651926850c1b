"""Nodes side by side on this machine, with mpirun reaching them through the relay."""

import json
import os
import subprocess
import sys

import pytest

from dlmatrix.runners.executor.slots import reserved_ports
from tests.project import REPOSITORY


def rank_logs(project, name):
    return [path.read_text() for path in sorted(project.log(name).parent.glob("files/rank-*.log"))]


@pytest.mark.lab  # needs Open MPI
def test_mpirun_starts_each_nodes_ranks_and_counts_every_exit_code(project):
    shape = {"hosts": 2, "ranks": 2, "launcher": "mpirun", "memory_gib": 0.1}
    project.check("places", 'echo "$RANK $LOCAL_RANK $GROUP_RANK $1 $DLMATRIX_JOB_SECRET"', args=["a 'b"], **shape)
    project.check("last", '[ "$RANK" = 3 ] || exec sleep 600; echo "ERROR: no"; exit 5', **shape)
    project.run()

    assert project.statuses() == {"places": "passed", "last": "failed"}
    assert rank_logs(project, "places") == [f"{rank} {rank % 2} {rank // 2} a 'b [hidden]\n" for rank in range(4)]
    assert project.outcome("places")["hardware"].endswith("2 nodes side by side on one machine")
    assert project.outcome("last")["reason"] == "exited with code 5: ERROR: no"


def test_a_ranks_daemon_does_not_hold_up_its_verdict(project):
    project.check("daemon", "sleep 600 & echo started", hosts=2, timeout=600)

    assert project.run().returncode == 0
    assert rank_logs(project, "daemon") == ["started\n"] * 2


def test_a_node_takes_a_command_only_with_the_secret(tmp_path):
    relay = [sys.executable, "-m", "container_tests.harness.relay"]
    with reserved_ports() as port:
        env = os.environ | {"PYTHONPATH": str(REPOSITORY), "MASTER_PORT": str(port), "GROUP_RANK": "1"}
        env |= {"DLMATRIX_JOB_PEERS": "127.0.0.1 127.0.0.1", "DLMATRIX_JOB_INTERFACE": ""}

        def send(secret, command):
            line = [*relay, "dlmatrix-node-1", command]
            return subprocess.run(line, env=env | {"DLMATRIX_JOB_SECRET": secret}, timeout=60).returncode

        with subprocess.Popen([*relay, "node"], cwd=tmp_path, env=env | {"DLMATRIX_JOB_SECRET": "right"}) as node:
            try:
                assert send("wrong", "touch refused") == 1
                assert send("right", "touch taken; exit 4") == 4
                assert node.wait(60) == 0
            finally:
                node.kill()
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]


def test_the_plan_rents_hosts_for_a_check_of_their_own(project):
    project.images = ['Image("toy", "1.0.0", "cpu", uri="toy:1")']
    project.check("pair", "true", hosts=2)
    project.check("contract", "true", hosts=2, launcher="train")
    run = project.nox("-s", "plan", "--", "--format", "json", stderr=subprocess.PIPE)

    assert {hosts["jobs"][0]["check"]: hosts["count"] for hosts in json.loads(run.stdout)["hosts"]} == {
        "pair": 2,
        "contract": 1,
    }
