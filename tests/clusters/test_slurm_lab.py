"""The Slurm fixture itself."""

import hashlib
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.clusters.sites import only_on
from tests.clusters.slurm_lab import USER, Slurm
from tests.lab.images import busybox
from tests.lab.lab import Lab
from tests.lab.shell import LabError, wait_for

pytestmark = only_on("slurm")

CONTAINER = (
    "--cleanenv --no-eval --pid --writable-tmpfs --no-mount cwd,tmp"
    " --home $PWD/home:/home/x --bind $PWD/code:/dlmatrix:ro --bind /tmp/scratch:/tmp toy.sif"
)


@pytest.fixture(params=["root", USER])
def user(request):
    return request.param


@pytest.fixture
def shell(lab, cluster, user):
    """Runs a script in the user's home on a login node: root is on one already, and the other logs in."""
    cluster.add_login()

    def run(script):
        if user == "root":
            done = lab.run("sh", "-ec", script, env=cluster.environment, cwd=lab.home, stderr=subprocess.PIPE)
        else:
            ssh = ["ssh", "-F", lab.home / ".ssh/config", "login"]
            done = lab.run(*ssh, shlex.join(["sh", "-ec", script]), stderr=subprocess.PIPE)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_a_job_spans_both_nodes_and_takes_more_steps(cluster, shell, user):
    step = "echo $(hostname) $(id -un) $(nvidia-smi -L | head -1 | cut -d'(' -f1) > $(hostname).txt"
    script = f"srun --ntasks-per-node=1 sh -c {shlex.quote(step)}; touch done; sleep 600"
    job = shell(f"sbatch --parsable --nodes=2 --gres=gpu:2 --wrap {shlex.quote(script)}").strip()
    wait_for(lambda: "done" in shell("ls"))
    joined = f"srun --jobid={job} --overlap --nodes=1 --ntasks=1 --nodelist=n2"

    assert shell("cat n1.txt n2.txt") == f"n1 {user} GPU 0: Tesla T4\nn2 {user} GPU 0: NVIDIA A100-SXM4-40GB\n"
    assert shell(f"echo hello | {joined} sh -c 'cat; hostname; /usr/bin/python3 -c \"print(1)\"'") == "hello\nn2\n1\n"
    assert shell("getent hosts n1") == shell(f"{joined} getent hosts n1")


@pytest.mark.parametrize("verb", ["run", "exec"])
def test_an_image_from_the_registry_runs_on_a_node(lab, cluster, shell, verb):
    uri = lab.publish("busybox", "toy:1", ecr=False).removesuffix(":1")
    digest = hashlib.sha256(busybox().manifest).hexdigest()
    shell(f"apptainer build --disable-cache toy.sif docker://{uri}@sha256:{digest}")
    shell("mkdir home code; echo 'touch /new /tmp/made ~/made; ! touch /dlmatrix/made' > code/check")
    shell(f'srun --nodelist=n2 sh -c "mkdir /tmp/scratch; apptainer {verb} {CONTAINER} sh -e /dlmatrix/check"')

    assert shell("ls home") == "made\n"
    assert (cluster.nodes["n2"].tmp / "scratch/made").exists()
    wait_for(lambda: cluster.leftovers() == ["n2:/tmp/scratch"], 10)


def test_memory_is_enforced(lab, cluster):
    greedy = [sys.executable, "-c", "b'x' * 500_000_000"]
    done = lab.run("srun", "--mem=100M", *greedy, env=cluster.environment, cwd=lab.home)

    assert "Out Of Memory" in done.stdout


def test_reset_clears_what_leftovers_reports(cluster):
    cluster.run("sbatch --job-name=idler --nodelist=n1 --output=/tmp/log --wrap 'sleep 600'")
    wait_for(lambda: {"idler", "n1:/tmp/log", "n1: sleep 600"} <= set(cluster.leftovers()))
    cluster.run("scontrol update NodeName=n2 State=drain Reason=test")
    cluster.reset()

    assert not cluster.leftovers()
    assert cluster.run("srun --nodelist=n2 hostname") == "n2\n"


def test_requests_are_counted_even_when_refused(cluster):
    before = cluster.requests().get("REQUEST_SUBMIT_BATCH_JOB", 0)
    with pytest.raises(LabError, match="invalid partition"):
        cluster.run("sbatch --partition=none --wrap true")

    assert cluster.requests()["REQUEST_SUBMIT_BATCH_JOB"] == before + 1


@pytest.mark.usefixtures("running")  # which skips where there is no Slurm
def test_a_cluster_leaves_no_cgroup():
    with Lab() as lab:
        with Slurm(lab) as cluster:
            cluster.run("sbatch --output=/dev/null --wrap 'sleep 600'")
            wait_for(lambda: "n1: sleep 600" in cluster.leftovers())

        assert not list(Path("/sys/fs/cgroup").rglob(f"{lab.sandbox.cgroup}*"))
