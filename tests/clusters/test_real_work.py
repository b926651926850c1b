"""Real torch, and a real library's own tests."""

import subprocess
import tarfile

from tests.lab.test_main_job import CPU_IMAGE
from tests.lab.test_wheels import serving
from tests.project import REPOSITORY
from tests.runners.executor.test_several_hosts import rank_logs


def download(folder, *arguments):
    # The environments that nox makes have no pip.
    subprocess.run(["/usr/bin/python3", "-m", "pip", "download", "--quiet", "--dest", folder, *arguments], check=True)


def test_a_torch_gloo_cell_passes_with_its_checks_on_two_hosts_and_without_root(site, project):
    uri = site.lab.publish("torch", CPU_IMAGE, ecr=False)
    # Unlike AWS's, the image has no compiler and no mpirun, and the lab has no package index.
    left_out = "ddp-inductor,mpi-launch,lightning,deepspeed,fsdp"
    # The nodes claim more cores than the machine has.
    flags = [*site.flags, "--image", uri, "--skip-check", left_out, "--max-hosts", "2"]
    if site.name == "kubernetes":  # Slurm's user is an ordinary one already
        site.cluster.enforce("restricted")
        flags += ["--pod-template", project.write("pod.yaml", "securityContext: {runAsUser: 1000}")]
    run = project.nox("-f", REPOSITORY / "noxfile.py", "-s", "pytorch-2.13-cpu-gloo", "--", *flags, env=site.env)

    assert run.returncode == 0, run.stdout
    passed = {name for name, status in project.statuses().items() if status == "passed"}
    assert passed >= {"collectives", "ddp", "bandwidth", "multinode-mnist", "multinode-bandwidth"}
    training = project.outcome("multinode-mnist")
    assert training["metrics"]["accuracy"] >= 0.9
    assert sorted(training["ran_on"]["hosts"]) == sorted(site.cluster.nodes)
    assert project.outcome("multinode-bandwidth")["metrics"]["transport"].startswith("TCP on eth")
    assert project.result()["packages"]["torch"].startswith("2.13.0")
    assert ("restricted Pod Security" in " ".join(project.result()["warnings"])) == (site.name == "kubernetes")
    assert not site.leftovers()


def test_the_suite_of_einops_passes_on_its_own_source_and_fails_once_that_is_broken(site, project, tmp_path):
    download(tmp_path, "--no-deps", "--no-binary=einops", "einops==0.8.1")
    with tarfile.open(tmp_path / "einops-0.8.1.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    for path in (tmp_path / "einops-0.8.1").iterdir():
        subprocess.run(["cp", "-R", path, project.folder], check=True)
    wheels = tmp_path / "wheels"
    download(wheels, "--python-version=3.11", "--only-binary=:all:", "hatchling", "pytest")
    site.use("torch", "team/train:7", framework="pytorch", version="2.13.0")
    project.checks = [
        'Check("suite", "einops/tests/test_ops.py", pytest=True, args=["-k", "not compile"],'
        ' env={"EINOPS_TEST_BACKENDS": "numpy,torch"})'
    ]

    with serving(site.lab, wheels) as index:
        run = site.run("--with", ".", *index, session="pytorch-2.13-cpu-single")
        assert project.statuses() == {"suite": "passed"}, run.stdout
        assert project.result()["packages"]["einops"] == "0.8.1"
        assert sum(case["status"] == "passed" for case in project.outcome("suite")["cases"]) > 10

        backends = project.folder / "einops/_backends.py"
        backends.write_text(backends.read_text().replace("x.amax(dim=reduced_axes)", "x.amin(dim=reduced_axes)"))
        run = site.run("--with", ".", *index, session="pytorch-2.13-cpu-single")
        assert project.outcome("suite")["failure"]["kind"] == "cases", run.stdout
    assert not site.leftovers()


def test_mpirun_starts_ranks_on_two_nodes(site, project):
    site.use("open-mpi", "mpi:1")
    shape = {"hosts": 2, "ranks": 2, "launcher": "mpirun", "memory_gib": 0.1}
    project.check("places", 'echo "$RANK $GROUP_RANK"', **shape)
    project.check("last", '[ "$RANK" = 3 ] || exec sleep 600; echo "ERROR: no"; exit 5', **shape)
    run = site.run()
    assert project.statuses() == {"places": "passed", "last": "failed"}, run.stdout
    assert rank_logs(project, "places") == [f"{rank} {rank // 2}\n" for rank in range(4)]
    assert project.outcome("last")["reason"] == "exited with code 5: ERROR: no"
    assert not site.leftovers()
