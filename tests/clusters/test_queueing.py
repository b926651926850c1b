"""GPUs, waiting, `doctor` and `cleanup`."""

import time

import pytest

from tests.lab import images
from tests.lab.shell import wait_for

GPU_CELL = "toy-1.0-gpu-single"
SMALL = {"memory_gib": 0.1}
# A pod gets this from NVIDIA's runtime, and a container under Apptainer from --nv.
NVIDIA_SMI = """#!/bin/sh
[ "$1" = -L ] && echo "GPU 0: Tesla T4 (UUID: GPU-0)" || echo 550.54.15
"""


@pytest.fixture
def gpu_image(site, tmp_path):
    site.use(images.busybox().with_files(tmp_path / "image", {"bin/nvidia-smi": NVIDIA_SMI}), "toy:gpu", "gpu")


def read_until(process, text):
    lines = []
    for line in process.stdout:
        lines.append(line)
        if text in line:
            return line
    raise AssertionError("".join(lines))


@pytest.mark.usefixtures("gpu_image")
def test_a_model_of_gpu_is_asked_for_and_confirmed(site, project):
    project.check("any", "true", **SMALL)
    run = site.run("--accelerator", "T4", session=GPU_CELL)
    assert project.statuses() == {"any": "passed"}, run.stdout
    ran_on = project.outcome("any")["ran_on"]
    assert (ran_on["hosts"], ran_on["model"], ran_on["driver"]) == ([site.t4_node], "T4", "550.54.15")

    lie = {"kubernetes": ["--node-selector", "nvidia.com/gpu.product=Tesla-T4"], "slurm": ["--gpu-type", "tesla_t4"]}
    site.run("--accelerator", "A100", *lie[site.name], session=GPU_CELL)
    assert project.statuses() == {"any": "error"}
    assert "has T4, not A100" in project.outcome("any")["reason"]


@pytest.mark.usefixtures("gpu_image")
def test_the_wait_is_explained_and_is_not_the_time_of_the_check(site, project):
    project.check("quick", "true", timeout=5, **SMALL)
    free = site.fill()
    process = site.start(session=GPU_CELL)
    line = read_until(process, "1 job is waiting")
    assert {"kubernetes": "2 Insufficient nvidia.com/gpu", "slurm": "Resources"}[site.name] in line
    free()
    run = project.finish(process)
    assert project.statuses() == {"quick": "passed"}, run.stdout
    assert not site.leftovers()


@pytest.mark.usefixtures("gpu_image")
def test_a_busy_cluster_is_an_error_at_the_queue_timeout(site, project):
    project.check("any", "true", **SMALL)
    site.fill()
    site.run("--queue-timeout", "1", session=GPU_CELL)
    assert "at --queue-timeout" in project.outcome("any")["reason"]
    assert not site.jobs()


def test_max_hosts_bounds_what_is_submitted(site, project):
    for number in range(4):
        project.check(f"check{number}", "sleep 2", **SMALL)
    process = site.start("--max-hosts", "2")
    most = 0
    while process.poll() is None:
        most = max(most, len(site.jobs()))
        time.sleep(0.2)
    assert project.finish(process).returncode == 0
    assert most == 2


def test_doctor_submits_nothing(site, project):
    project.check("any", "true", **SMALL)
    if site.name == "kubernetes":
        site.add_doctors_rights()
    run = site.run("toy-*", session="doctor")
    assert run.returncode == 0, run.stdout
    assert run.stdout.count("ok  ") >= 4
    assert not site.leftovers()


def test_cleanup_spares_a_live_run_and_ends_a_dead_one(site, project):
    project.check("long", "echo begun; sleep 999", **SMALL)
    process = site.start("--run-id", "nightly-17")
    wait_for(lambda: project.has_logged("begun"))
    assert "left alone: the jobs of run nightly-17" in site.run(session="cleanup").stdout
    process.kill()
    project.finish(process)
    assert "would end: job dlmatrix-" in site.run("--dry-run", session="cleanup").stdout
    assert site.jobs()
    run = site.run(session="cleanup")
    assert (run.returncode, "ended: job dlmatrix-" in run.stdout) == (0, True), run.stdout
    assert not site.leftovers()
    assert project.statuses() == {"long": "error"}


def test_a_job_outlives_the_silence_limit_only_while_its_run_lives(site, project):
    project.check("long", "echo begun; sleep 135; echo still here; sleep 999", timeout=2000, **SMALL)
    process = site.start()
    wait_for(lambda: project.has_logged("still here"), timeout=200)
    process.kill()
    project.finish(process)
    wait_for(lambda: not site.running_jobs(), timeout=200)
