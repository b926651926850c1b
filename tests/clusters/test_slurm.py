"""What only Slurm has: a login node, wheels, converted images and partitions."""

from tests.clusters.sites import only_on
from tests.clusters.slurm_lab import SQUEUE_OF_23_11
from tests.lab import images
from tests.lab.shell import wait_for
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


def test_a_reason_that_slurm_takes_back_is_waited_out(site, project, cluster):
    cluster.set_up_user("", {"squeue": SQUEUE_OF_23_11})
    project.check("any", "true", **SMALL)
    run = site.run("--sbatch-args=--begin=now+18")
    assert project.statuses() == {"any": "passed"}, run.stdout
    assert "waiting on Slurm: InvalidAccount" in run.stdout


def test_an_image_is_unpacked_where_the_site_says_and_a_lack_of_room_there_is_named(site, project, cluster):
    project.check("any", "true", **SMALL)
    cluster.set_up_user("export APPTAINER_TMPDIR=/run/scratch")
    cluster.run("mount --mkdir -t tmpfs -o size=200k scratch /run/scratch")
    try:
        site.run()
        assert project.statuses() == {"any": "error"}
        reason = project.outcome("any")["reason"]
        assert "no space left on device. It unpacks the whole image in /run/scratch" in reason
        assert "--shared-folder" in reason
        cluster.run("mount -o remount,size=100m /run/scratch")
        run = site.run()
        assert project.statuses() == {"any": "passed"}, run.stdout
        assert cluster.run("ls -A /run/scratch") == ""
    finally:
        cluster.run("umount /run/scratch")


def test_a_conversion_that_is_interrupted_leaves_nothing_in_the_login_nodes_tmp(site, project, cluster):
    site.use("torch", "large:1")
    project.check("any", "true", **SMALL)
    process = site.start()
    wait_for(lambda: list(cluster.login.tmp.glob("dlmatrix-*/*")))
    process.terminate()
    project.finish(process)
    assert cluster.login.files() == []
    assert not site.leftovers()


def test_the_driver_is_where_each_triton_looks_for_it(site, project):
    site.use("debian", "toy:gpu", "gpu")
    # From 2.1 on, Triton takes the folders that ldconfig lists. 2.0 leaves it to the compiler.
    script = """
        folder=$(dirname "$(/sbin/ldconfig -p | awk '/libcuda.so/ { print $NF; exit }')")
        ls "$folder/libcuda.so" "${LIBRARY_PATH##*:}/libcuda.so" && /sbin/ldconfig -p | grep libc.so.6
    """
    project.check("links", script, **SMALL)
    run = site.run(session="toy-1.0-gpu-single")
    assert project.statuses() == {"links": "passed"}, run.stdout + project.log("links").read_text()


def test_doctor_names_a_wrong_partition_once_and_vouches_for_no_gaudi(site, project):
    project.images.append(f"Image('toy', '1.0.0', 'hpu', uri={site.uri!r})")
    project.check("small", "true", **SMALL)
    project.check("pair", "true", hosts=2, ranks=2, **SMALL)
    run = site.run("--partition", "absent", session="doctor")
    assert (run.returncode, run.stdout.count("PROBLEM")) == (1, 1), run.stdout
    assert "invalid partition" in run.stdout
    run = site.run("--partition", "short", session="doctor")
    assert (run.returncode, "time limit" in run.stdout) == (1, True), run.stdout
    run = site.run("--image", f"{site.uri}-absent", session="doctor")
    assert (run.returncode, run.stdout.count("does not exist")) == (1, 1), run.stdout
    [gaudi] = [line for line in run.stdout.splitlines() if "Gaudi" in line]
    assert "not checked" in gaudi
