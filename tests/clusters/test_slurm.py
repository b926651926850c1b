"""What only Slurm has: a login node, wheels, converted images and partitions."""

from tests.clusters.sites import only_on
from tests.lab import images
from tests.lab.test_bisect import dated_index, pass_and_failure_on_wheels
from tests.lab.test_wheels import serving
from tests.libraries.toys import Wheelhouse
from tests.project import CELL

pytestmark = only_on("slurm")
SMALL = {"memory_gib": 0.1}


def test_wheels_run_from_the_login_node_whatever_the_user_has_set(site, project):
    site.move_to_the_login_node()
    wheelhouse = Wheelhouse(project)
    wheelhouse.add("extra", "3.0")
    script = "import os, extra, toy; assert not [name for name in os.environ if name.startswith('SLURM_')]"
    project.check("imports", script, ".py", hosts=2, **SMALL)
    env = {**wheelhouse.env, "SQUEUE_PARTITION": "short", "SLURM_JOB_ID": "99999", "SLURM_CPUS_PER_TASK": "64"}
    env |= {"SBATCH_WAIT": "1", "SBATCH_ARRAY_INX": "0-1", "SBATCH_EXPORT": "NONE"}
    run = site.run("--with", "extra", env=env)  # the jobs also inherit a TMPDIR that all the nodes share
    assert project.statuses() == {"imports": "passed"}, run.stdout
    assert "toy==1.0.0" in project.result()["tested"]["wheels"]
    assert not site.leftovers()


def test_a_job_may_have_another_tmpdir_than_its_steps(site, project):
    site.move_to_the_login_node()
    project.check("any", "true", **SMALL)
    run = site.run("--sbatch-args=--export=PATH,SLURM_CONF")
    assert project.statuses() == {"any": "passed"}, run.stdout
    assert not site.leftovers()


def test_wheels_run_through_host_in_another_shared_folder(site, project, cluster):
    wheelhouse = Wheelhouse(project)
    project.check("imports", "import toy; print(toy.__file__)", ".py", **SMALL)
    folder = cluster.user_home / "my 100% scratch"
    with serving(site.lab, wheelhouse.folder) as index:
        run = site.run(*index, "--shared-folder", folder)
    assert project.statuses() == {"imports": "passed"}, run.stdout
    assert project.has_logged(str(folder))
    assert not list(folder.glob("dlmatrix/runs/*"))


def test_a_folder_that_the_nodes_do_not_share_is_named(site, project):
    project.check("any", "true", **SMALL)
    site.run("--shared-folder", "/tmp/only-here")
    assert project.statuses() == {"any": "error"}
    assert "may not see /tmp/only-here" in project.outcome("any")["reason"]


def test_an_image_is_converted_once_with_a_login_that_stays_secret(site, project, cluster):
    uri = site.lab.publish("busybox", "private:1")
    project.check("any", "true", **SMALL)
    run = site.run("--image", uri)
    assert project.statuses() == {"any": "passed"}, run.stdout
    [sif] = cluster.user_home.glob(".cache/dlmatrix/images/*.sif")
    assert project.result()["tested"]["digest"].replace(":", "-") in sif.name
    made = sif.stat().st_mtime_ns
    site.run()  # the same digest, by another name
    assert project.statuses() == {"any": "passed"}
    assert [file.stat().st_mtime_ns for file in sif.parent.glob("*.sif")] == [made]


def test_a_file_system_that_hangs_is_not_blamed_on_the_image(site, project, tmp_path):
    # Not busybox, whose shell would call its own `stat`.
    site.use(images.torch().with_files(tmp_path / "image", {"usr/local/bin/stat": "#!/bin/sh\nsleep 999"}), "own:1")
    project.check("looks", "stat /", timeout=5, **SMALL)
    site.run()
    assert project.statuses() == {"looks": "error"}
    assert "libfuse3" in project.outcome("looks")["reason"]
    assert not site.leftovers()


def test_a_partition_that_is_too_short_is_an_error_until_the_time_is_given(site, project):
    project.check("quick", "true", **SMALL)
    project.check("slow", "sleep 999", timeout=900, **SMALL)
    site.run("--partition", "short")
    assert "PartitionTimeLimit" in project.outcome("quick")["reason"]

    run = site.run("--partition", "short", "--account", "physics", "--sbatch-args", "--time=1 --mem-per-cpu=500")
    assert project.statuses() == {"quick": "passed", "slow": "error"}, run.stdout
    assert "TIMEOUT" in project.outcome("slow")["reason"]
    assert not site.leftovers()


def test_what_sbatch_refuses_is_passed_on(site, project):
    project.check("any", "true", **SMALL)
    assert "invalid partition" in site.run("--partition", "absent", session="doctor").stdout
    site.run("--sbatch-args", "--no-such-option")
    assert "unrecognized option" in project.outcome("any")["reason"]
    assert not site.leftovers()


def test_more_checks_run_at_once_than_one_ssh_connection_has_channels(site, project, cluster):
    # Each waits for all the others. A check's two cores would leave room for only eight.
    marks = cluster.user_home / "marks"
    for number in range(12):
        script = f"mkdir -p {marks}; touch {marks}/{number}; until [ $(ls {marks} | wc -l) = 12 ]; do sleep 1; done"
        project.check(f"check{number}", script, timeout=120, **SMALL)
    bind = f"--export=ALL,APPTAINER_BIND={cluster.user_home}"
    run = site.run("--sbatch-args", f"--cpus-per-task=1 {bind}")
    assert set(project.statuses().values()) == {"passed"}, run.stdout
    assert not project.has_logged("mux")


def test_bisect_between_two_runs_on_wheels(site, project):
    site.move_to_the_login_node()
    with dated_index(site.lab) as index:
        flags = "--package-index", index.url
        pass_and_failure_on_wheels(project, index, lambda *more: site.run(*flags, *more, env=index.env))
        ends = "--good", "good", "--bad", "bad", "--confirm", "1"
        done = site.run(CELL, *flags, *ends, session="bisect", env=index.env)

    assert "left 2.0 broke" in done.stdout, done.stdout
    assert not site.leftovers()
