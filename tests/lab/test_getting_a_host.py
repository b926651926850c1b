"""Scarce capacity, quotas, and an API that is slow, forgetful or rude."""

import json
import re

import pytest

from tests.lab.shell import wait_for
from tests.project import CELL

ONE_TYPE = ("--instance-type", "c5.large")


@pytest.fixture(autouse=True)
def _nothing_is_ever_left(lab, project):
    project.check("hello", "echo hello")
    yield
    assert not lab.leftovers()


def tried(lab):
    return [(call.type, call.zone) for call in lab.calls_to("RunInstances")]


def test_fails_over_zones_then_types_then_regions_with_one_request_each(lab, project):
    lab.faults.error("InsufficientInstanceCapacity", region="us-west-2")
    lab.faults.error("InsufficientInstanceCapacity", zone="us-east-1a")
    run = project.run("--region", "us-west-2", "--region", "us-east-1")

    assert run.returncode == 0, run.stdout
    assert tried(lab)[:5] == [*(("c5.large", f"us-west-2{zone}") for zone in "abcd"), ("c6i.large", "us-west-2a")]
    assert len(set(tried(lab))) == len(tried(lab))
    assert [(instance.type, instance.zone) for instance in lab.instances] == [("c5.large", "us-east-1b")]
    assert project.result()["hosts"][0]["region"] == "us-east-1"


def test_no_capacity_anywhere_is_an_error_with_a_remedy(lab, project):
    lab.faults.error("InsufficientInstanceCapacity")
    run = project.run(*ONE_TYPE)

    assert run.returncode == 1
    assert re.search(r"no capacity.*c5.large in us-west-2a.*--region", project.result()["reason"])


def test_a_quota_is_regional_and_named(lab, project):
    lab.faults.error("VcpuLimitExceeded")
    project.run("--region", "us-west-2,us-east-1")

    assert [call.region for call in lab.calls_to("RunInstances")] == ["us-west-2", "us-east-1"]
    assert re.search(r'"Running On-Demand Standard.*L-1216C47A\) in us-west-2', project.result()["reason"])


def test_a_quota_filled_by_our_own_host_is_waited_out(lab, project):
    project.images.append(f'Image("toy", "2.0.0", "cpu", uri="{project.uri}")')
    lab.faults.error("VcpuLimitExceeded", after=1, times=1)
    run = project.nox("-s", "run", "--", "toy-*")

    assert run.returncode == 0, run.stdout
    assert [call.outcome for call in lab.calls_to("RunInstances")].count("VcpuLimitExceeded") == 1


def test_throttling_and_eventual_consistency(lab, project):
    faults = [lab.faults.rate_limit(2), lab.faults.lag(2), lab.faults.error("InternalError", times=2, service="ec2")]
    run = project.run(*ONE_TYPE)

    assert run.returncode == 0, run.stdout
    assert all(fault.hits for fault in faults)
    assert len(lab.instances) == 1


def test_a_lost_reply_never_creates_anything_twice(lab, project):
    for action in ("RunInstances", "CreateSecurityGroup", "AuthorizeSecurityGroupIngress", "DeleteSecurityGroup"):
        lab.faults.lose_reply(action=action, times=1)
    run = project.run()

    assert run.returncode == 0, run.stdout
    first, second = lab.calls_to("RunInstances")
    assert first.params == second.params
    assert len(lab.instances) == 1


def test_a_launch_left_in_doubt_is_found_and_ended_and_no_other_is_tried(lab, project):
    lab.faults.lose_reply(action="RunInstances", times=1)
    lab.faults.error("Unsupported", action="RunInstances", after=1)
    run = project.run()

    assert run.returncode == 1
    assert len(set(tried(lab))) == 1
    assert [instance.state for instance in lab.instances] == ["terminated"]


@pytest.mark.slow
@pytest.mark.parametrize("was_launched", [False, True])
def test_a_launch_that_is_not_listed_is_settled_through_its_group(lab, project, was_launched):
    if was_launched:
        lab.faults.lose_reply(action="RunInstances", times=1)
        lab.faults.lag(70, action="RunInstances")
    else:
        lab.faults.error("InternalError", action="RunInstances", times=1)
    lab.faults.error("Unsupported", action="RunInstances", after=int(was_launched))
    run = project.run()

    assert [instance.state for instance in lab.instances] == ["terminated"] * was_launched
    assert not lab.leftovers(), run.stdout
    assert not project.result()["leftovers"]


def test_a_launch_that_is_accepted_and_dies_moves_on(lab, project):
    lab.faults.die_after_launch(times=1)
    run = project.run()

    assert run.returncode == 0, run.stdout
    assert [instance.zone for instance in lab.instances] == ["us-west-2a", "us-west-2b"]


def test_no_default_vpc(lab, project):
    lab.delete_default_vpc()
    project.run()
    assert re.search(r"us-west-2 has no default VPC.*--subnet", project.result()["reason"])

    assert project.run("--region", "us-west-2", "--region", "us-east-1").returncode == 0


def test_a_denied_launch_stops_at_once(lab, project):
    lab.faults.error("UnauthorizedOperation", action="RunInstances")
    project.run()

    assert len(tried(lab)) == 1
    assert "IAM denies RunInstances" in project.result()["reason"]


def test_spot_falls_back_to_on_demand(lab, project):
    lab.faults.error("MaxSpotInstanceCountExceeded", market="spot")
    run = project.run("--spot")

    assert run.returncode == 0, run.stdout
    assert [call.market for call in lab.calls_to("RunInstances")] == ["spot", "on-demand"]


def test_a_spot_interruption_reruns_only_the_unfinished_checks(lab, project):
    project.check("slow", "echo working; sleep 3", timeout=100, alone=True)
    process = project.start("-s", "toy-1.0-cpu-single", "--", "--spot")
    wait_for(lambda: project.has_logged("working"))
    lab.instances[0].interrupt()
    run = project.finish(process)

    assert run.returncode == 0, run.stdout
    assert [instance.market for instance in lab.instances] == ["spot", "on-demand"]
    assert (run.stdout.count("/hello: running"), run.stdout.count("/slow: running")) == (1, 2)
    assert [host["spot"] for host in project.result()["hosts"]] == [True, False]


def test_live_prices_choose_the_type_and_are_cached(lab, project):
    lab.account.prices.update({"c5.large": 0.2, "c6i.large": 0.05})

    def planned():
        plan = project.nox("-s", "plan", "--", "--format", "json", "--output", "plan.json")
        assert plan.returncode == 0, plan.stdout
        return json.loads((project.folder / "plan.json").read_text())["hosts"][0]["instance_type"]

    assert planned() == "c6i.large"
    asked = len(lab.calls_to("GetProducts"))
    assert project.run().returncode == 0
    assert [instance.type for instance in lab.instances] == ["c6i.large"]
    assert len(lab.calls_to("GetProducts")) == asked


def test_the_bundled_table_stands_in_when_aws_gives_no_prices_or_offerings(lab, project):
    lab.faults.error("AccessDeniedException", action="GetProducts")
    lab.faults.error("UnauthorizedOperation", action="DescribeInstanceTypeOfferings")

    assert project.run().returncode == 0
    assert [instance.type for instance in lab.instances] == ["c5.large"]


def test_a_type_outside_the_bundled_table(lab, project):
    lab.account.prices["r6i.large"] = 0.126

    assert project.run("--instance-type", "R6i.Large").returncode == 0
    assert project.result()["hosts"][0]["instance_type"] == "r6i.large"


@pytest.mark.parametrize("command", [["run", CELL], [CELL], ["shell", CELL], ["bisect", CELL, "--good", "1"]])
def test_a_dry_run_rents_nothing(lab, project, command):
    done = project.dlmatrix(*command, "--on", "ec2", "--dry-run")

    assert (done.returncode, "Nothing is launched" in done.stdout) == (0, True), done.stdout
    assert not lab.calls_to("RunInstances")
    assert not lab.leftovers()
