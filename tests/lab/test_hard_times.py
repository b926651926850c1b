"""Expired credentials, outages, a sleeping laptop and a wrong clock: the verdict stands, and no host is left."""

import re
import signal
import time

import pytest

from dlmatrix.runners.aws.tags import deadline_of
from tests.lab.instance import SELF_SHUTDOWN
from tests.lab.shell import wait_for
from tests.project import CELL

UNTIL_TOLD = "echo working; until [ -e /go ]; do sleep 0.1; done"


def start_working(project, script=UNTIL_TOLD, *flags, timeout=600):
    project.check("work", script, timeout=timeout)
    process = project.start("-s", CELL, "--", *flags)
    wait_for(lambda: project.has_logged("working"))
    return process


def let_it_end(host):
    host.run("docker exec $(docker ps -q) touch /go")


def timer_seconds(lab):
    """How long the newest instance may live, by AWS's clock."""
    instance = lab.instances[-1]
    return deadline_of(instance.tags).timestamp() - (instance.launched - lab.account.clock_error)


def test_with_expired_credentials_the_host_is_powered_off_over_ssh(lab, project):
    process = start_working(project)
    [instance] = lab.instances
    lab.faults.expire_credentials()
    let_it_end(instance.host)
    run = project.finish(process)

    assert (run.returncode, project.statuses()) == (1, {"work": "passed"})
    [leftover] = project.result()["leftovers"]
    assert re.search(rf"{instance.id}, security group sg-.*Log in again.*told over SSH to power off", leftover)
    wait_for(lambda: instance.state == "terminated", timeout=40)
    assert instance.reason == SELF_SHUTDOWN
    assert project.result()["cost_usd"] < 0.01


def test_a_fast_clock_neither_lengthens_the_timer_nor_expires_a_live_run(lab, project):
    lab.account.clock_error = 14 * 60
    start_working(project)

    # To boot, to pull, to install, to start the check and to run it.
    assert timer_seconds(lab) == pytest.approx(600 + 1800 + 600 + 60 + 600, abs=30)
    assert "clock is 14 min ahead of AWS's" in " ".join(project.result()["warnings"])
    past_by_our_clock = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - 60))
    lab.client("ec2").create_tags(
        Resources=lab.leftovers(), Tags=[{"Key": "dlmatrix:deadline", "Value": past_by_our_clock}]
    )
    assert project.nox("-s", "cleanup", "--", "--on", "ec2").stdout.count("may be live") == 2


def test_a_clock_that_aws_refuses_is_named(lab, project):
    lab.account.clock_error = -2 * 3600
    project.check("hello", "true")
    project.run()

    assert "clock is 120 min behind AWS's" in project.result()["reason"]
    assert not lab.instances


def test_what_iam_cannot_see_yet_is_retried(lab, project):
    lab.account.tag_conditioned_policy = True
    lab.client("iam").create_instance_profile(InstanceProfileName="new")
    profile = lab.faults.new_instance_profile()
    lab.faults.lag(2, action="CreateSecurityGroup")
    lab.faults.lose_reply(action="DeleteSecurityGroup", times=1)
    project.check("hello", "true")
    run = project.run("--instance-profile", "new")

    assert run.returncode == 0, run.stdout
    assert profile.hits == 1
    denied = {call.action for call in lab.calls if call.outcome == "UnauthorizedOperation"}
    assert denied == {"AuthorizeSecurityGroupIngress", "DeleteSecurityGroup"}
    assert (lab.leftovers(), project.result()["leftovers"]) == ([], [])


@pytest.mark.slow
def test_an_outage_of_80_seconds_costs_no_verdict(lab, project):
    process = start_working(project)
    with lab.outage():
        let_it_end(lab.instances[0].host)
        time.sleep(80)
    run = project.finish(process)

    assert run.returncode == 0, run.stdout
    assert not lab.leftovers()


@pytest.mark.slow
def test_a_teardown_outlasts_an_outage_and_says_so(lab, project):
    process = start_working(project)
    with lab.outage():
        process.terminate()
        time.sleep(100)
    run = project.finish(process)

    assert "AWS does not answer. Trying for 10 more minutes to end i-" in run.stdout
    assert (lab.leftovers(), project.result()["leftovers"]) == ([], [])


@pytest.mark.slow
def test_checks_keep_their_verdicts_while_the_laptop_sleeps(lab, project):
    """One ends at once, and its time limit passes in our sleep. The other runs on with nobody following it."""
    project.check("long", "echo begun; sleep 150", timeout=600, memory_gib=1)
    project.check("short", "echo working; sleep 8", timeout=30, memory_gib=1)
    process = project.start("-s", CELL)
    wait_for(lambda: project.has_logged("working") and project.has_logged("begun"))
    process.send_signal(signal.SIGSTOP)
    host = lab.instances[0].host
    host.vanish()
    host.drop_connections()
    time.sleep(160)
    host.reappear()
    process.send_signal(signal.SIGCONT)
    project.finish(process)

    assert project.statuses() == {"long": "passed", "short": "passed"}, project.result()["reason"]
    assert not lab.leftovers()
