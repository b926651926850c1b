"""What the cluster runners do where there is no cluster."""

import json
import shutil

import pytest
import yaml

from tests.project import CELL

BOTH = pytest.mark.parametrize("on", ["kubernetes", "slurm"])


@pytest.fixture
def bare(project, tmp_path):
    """The variables of a machine that has neither kubectl nor Slurm."""
    project.images = ['Image("toy", "1.0.0", "cpu", uri="127.0.0.1:9/toy:1")']
    project.check("one", "true")
    (tmp_path / "bin").mkdir()
    for program in ("sh", "env", "grep"):
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    return {"PATH": tmp_path / "bin"}


@BOTH
def test_plan_says_what_each_job_asks_for(project, bare, on):
    project.images = ['Image("toy", "1.0.0", "gpu", uri="127.0.0.1:9/toy:1")']
    project.check("pair", "true", hosts=2, ranks=2, memory_gib=1)
    flags = ["-s", "plan", "--", "toy-*", "--on", on, "--accelerator", "A100", "--extra-memory", "2"]
    assert "2 nodes of 3 cores, 12 GiB, 2 x A100" in project.nox(*flags, env=bare).stdout
    project.nox(*flags, "--format", "json", "--output", "plan.json", env=bare)
    plan = json.loads((project.folder / "plan.json").read_text())
    assert plan["hosts"][0]["jobs"][0]["request"] == {"nodes": 1, "cores": 2, "memory_gib": 9, "accelerators": 1}


@pytest.mark.parametrize(("on", "cause"), [("kubernetes", "needs kubectl"), ("slurm", "There is no sbatch on")])
def test_no_cluster_is_an_error_and_never_a_clean_bill(project, bare, on, cause):
    for session in (CELL, "doctor", "cleanup"):
        run = project.nox("-s", session, "--", "--on", on, env=bare)
        assert (run.returncode, cause in run.stdout) == (1, True), run.stdout
    assert project.statuses() == {"one": "error"}


def test_auto_picks_no_cluster(project):
    project.check("one", "true")
    env = {"KUBECONFIG": "config", "KUBERNETES_SERVICE_HOST": "127.0.0.1", "SLURM_CONF": "slurm.conf"}
    run = project.nox("-s", "doctor", env=env)
    assert "for this machine" in run.stdout, run.stdout


def test_a_cell_with_only_wheels_is_warned_of_on_kubernetes(project, bare):
    project.images = ['Image("toy", "1.0.0", "cpu", wheels="toy==1.0.0")']
    assert "Kubernetes runs images" in project.nox("-s", "plan", "--", "toy-*", "--on", "kubernetes", env=bare).stdout


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        ("--host login --partition gpu", "--partition is for a cluster: add --on slurm"),
        ("--namespace checks", "add --on kubernetes"),
        ("--on slurm --keep failed", "Use the shell command"),
        ("--on slurm --host a --host b", "takes one --host"),
        ("--on kubernetes --python 3.12", "Drop --python"),
        ("--on kubernetes --namespace My_Team", "like my-name"),
        ("--on kubernetes --node-selector gpu", "like nvidia.com/gpu.product=Tesla-T4"),
        ("--on kubernetes --toleration a=b:Never", "like dedicated=training:NoSchedule"),
        ("--on kubernetes --pod-template absent.yaml", "There is no file"),
        ("--on slurm --gpu-type a100:2", "as `sinfo -o %G` lists it"),
        ("--on slurm --sbatch-args --array=1-9", "cannot follow a job that is given --array=1-9"),
        ("--on slurm --sbatch-args job.sh", "Give options of sbatch"),
        ("--on slurm --shared-folder scratch", "like /scratch/me"),
    ],
)
def test_bad_options_are_refused_before_anything_runs(project, bare, flags, remedy):
    run = project.nox("-s", CELL, "--", *flags.split(), env=bare)
    assert (run.returncode, remedy in run.stdout) == (2, True), run.stdout
    assert not project.result_files()


def test_verbose_shows_what_the_cluster_would_be_sent_and_no_secret(project, bare):
    project.check("two", "true", secrets=["TOKEN"])
    project.write("pod.yaml", "priorityClassName: low\ncontainers: [{env: [{name: HF_TOKEN, value: hush-template}]}]")
    flags = ["--verbose", "--on", "kubernetes", "--pod-template", "pod.yaml", "--node-selector", "pool=large"]
    shown = project.dlmatrix("plan", *flags, env=bare | {"TOKEN": "hush-variable"}).stdout
    [manifest] = shown.split("\n---\n")[1:]
    pod = yaml.safe_load(manifest)["spec"]["template"]["spec"]
    assert (pod["priorityClassName"], pod["nodeSelector"]["pool"]) == ("low", "large")
    assert ("and 1 more" in manifest, "hush" in shown, "no effect" in shown) == (True, False, False)

    shown = project.dlmatrix("plan", "--verbose", "--on", "slurm", "--partition", "gpu", "--format", "json", env=bare)
    command = json.loads(shown.stdout)["hosts"][0]["jobs"][0]["manifest"].split()
    assert (command[0], command[-1]) == ("sbatch", "--partition=gpu")
