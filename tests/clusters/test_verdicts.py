"""Each way that a check can end gets the same status and cause on both clusters."""

import hashlib
import platform

from dlmatrix.matrix.model.image_uri import platform_of
from tests.lab import images
from tests.lab.shell import wait_for

SMALL = {"memory_gib": 0.1}


def test_a_pass_a_failure_a_timeout_and_a_kill_for_memory(site, project):
    project.check("passes", 'echo hello; printf "\\377\\036bytes" >"$DLMATRIX_JOB_OUTPUT/made"', **SMALL)
    project.check("fails", "echo ValueError: wrong sum; exit 3", **SMALL)
    project.check("hangs", "echo waiting; sleep 999", timeout=3, **SMALL)
    project.check("grows", "tail /dev/zero; exit 1", **SMALL)
    run = site.run("--extra-memory", "0", "--run-id", "first")
    assert run.returncode == 1
    assert project.statuses() == {"passes": "passed", "fails": "failed", "hangs": "failed", "grows": "failed"}, (
        run.stdout
    )
    kinds = {name: project.outcome(name)["failure"]["kind"] for name in ("fails", "hangs", "grows")}
    assert kinds == {"fails": "exit", "hangs": "timeout", "grows": "memory"}
    assert project.outcome("fails")["reason"] == "exited with code 3: ValueError: wrong sum"
    assert "--extra-memory" in project.outcome("grows")["warnings"][-1]
    assert "waiting" in project.log("hangs").read_text()
    assert project.log("passes").read_text().strip().endswith("hello")
    assert (project.log("passes").parent / "files/made").read_bytes() == b"\xff\x1ebytes"
    result = project.result()
    assert result["runner"] == site.name
    assert result["tested"]["digest"] == "sha256:" + hashlib.sha256(images.busybox().manifest).hexdigest()
    assert result["tested"]["platform"] == platform_of(platform.machine())
    assert f"--on {site.name}" in result["cleanup"]
    assert set(project.outcome("passes")["ran_on"]["hosts"]) <= set(site.cluster.nodes)
    assert not site.leftovers()
    assert "ValueError: wrong sum" in project.nox("-s", "report").stdout


def test_an_impossible_request_is_an_error_that_spares_the_other_checks(site, project):
    project.check("huge", "true", memory_gib=5000)
    project.check("small", "true", **SMALL)
    run = site.run()
    assert project.statuses() == {"huge": "error", "small": "passed"}, run.stdout
    cause = {"kubernetes": "2 Insufficient memory", "slurm": "Memory specification can not be satisfied"}[site.name]
    assert cause in project.outcome("huge")["reason"]
    assert not site.leftovers()


def test_a_missing_image_is_an_error(site, project):
    project.check("any", "true", **SMALL)
    site.run("--image", site.uri + "-absent")
    assert project.statuses() == {"any": "error"}
    assert "toy:1-absent does not exist" in project.outcome("any")["reason"]
    assert not site.leftovers()


def test_a_job_that_the_cluster_ends_is_an_error_and_no_failure(site, project):
    project.check("long", "echo begun; sleep 999", **SMALL)
    process = site.start("--retries", "1")
    wait_for(lambda: project.has_logged("begun"))
    cause = site.end_the_running_job()
    run = project.finish(process)
    assert project.statuses() == {"long": "error"}, run.stdout
    assert cause in project.outcome("long")["reason"]
    assert "begun" in project.log("long").read_text()
    assert not site.leftovers()


def test_a_check_that_kills_itself_has_failed(site, project):
    project.check("aborts", "kill -ABRT $$", **SMALL)
    project.check("exits-as-ssh-does", "exit 255", **SMALL)
    site.run()
    assert project.outcome("aborts")["failure"]["kind"] == "signal"
    assert project.outcome("exits-as-ssh-does")["failure"]["exit_code"] == 255


def test_each_retry_has_a_fresh_job_and_a_pass_is_reused(site, project):
    project.check("again", "[ ! -e /tmp/mark ] || exit 0; touch /tmp/mark; exit 1", retries=1, **SMALL)
    project.check("fine", "true", **SMALL)
    site.run("--run-id", "first")
    assert (project.outcome("again")["status"], project.outcome("again")["attempts"]) == ("failed", 2)
    site.run("--reuse", "--check", "fine")
    assert project.outcome("fine")["reused_from"] == "first"


def test_a_secret_reaches_its_check_alone_and_no_result(site, project):
    secret = 'it\'s $(a) "secret"\nof two lines'
    digest = hashlib.sha256(secret.encode()).hexdigest()
    script = f'echo "$TOKEN"; printf %s "$TOKEN" | sha256sum | grep {digest}'
    project.check("knows", script, secrets=["TOKEN"], **SMALL)
    project.check("does-not", '[ -z "$TOKEN" ]', **SMALL)
    run = site.run(env={"TOKEN": secret})
    assert project.statuses() == {"knows": "passed", "does-not": "passed"}, run.stdout
    assert not project.has_logged("of two lines")
    wait_for(lambda: not site.leftovers())


def test_hosts_of_one_check_are_on_two_nodes_and_reach_each_other(site, project):
    script = """
        if [ "$RANK" = 0 ]; then
            nc -l -p "$MASTER_PORT" | grep 'from rank 1'
        else
            until echo "from rank $RANK" | nc "$MASTER_ADDR" "$MASTER_PORT"; do sleep 0.2; done
        fi
    """
    project.check("meet", script, hosts=2, timeout=60, **SMALL)
    run = site.run()
    assert project.statuses() == {"meet": "passed"}, run.stdout
    assert sorted(project.outcome("meet")["ran_on"]["hosts"]) == sorted(site.cluster.nodes)
    wait_for(lambda: not site.leftovers())


def test_one_host_that_fails_ends_its_check_on_the_other(site, project):
    project.check("split", '[ "$RANK" = 1 ] || sleep 999; exit 7', hosts=2, **SMALL)
    site.run()
    assert project.outcome("split")["failure"]["exit_code"] == 7
    wait_for(lambda: not site.leftovers())


def test_shell_runs_a_line_where_the_check_would_run(site, project):
    project.check("any", "true", env={"GREETING": "hello there"}, **SMALL)
    run = site.run("toy-1.0-cpu-single", "--command", 'echo "$GREETING"; exit 9', session="shell")
    assert (run.returncode, "hello there" in run.stdout) == (9, True), run.stdout
    assert not site.leftovers()
