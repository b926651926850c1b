"""What is asked of EC2 for hosts that have EFA, and what their containers get. No EFA traffic flows in the lab."""

import signal

import pytest

from tests.lab.shell import wait_for
from tests.lab.test_several_hosts import own_group
from tests.project import CELL

slow = pytest.mark.slow

REPORT = 'echo "adapters: ${DLMATRIX_JOB_EFA:-none}" $(ls /dev/infiniband 2>/dev/null) "locked: $ASKED_MEMLOCK"'
P4D = ("--instance-type", "p4d.24xlarge", "--max-cost", "200")


@pytest.fixture
def run_pair(lab, project):
    def run(*flags):
        project.check("pair", REPORT, hosts=2)
        own = set(lab.leftovers())
        done = project.run(*P4D, *flags)
        assert done.returncode == 0, done.stdout
        assert set(lab.leftovers()) == own
        request = lab.calls_to("RunInstances")[-1].params
        return request, project.log("pair").read_text(), " ".join(project.result()["warnings"])

    return run


def layout(request):
    names = ("NetworkCardIndex", "DeviceIndex", "InterfaceType")
    return [tuple(map(interface.get, names)) for interface in request["NetworkInterfaces"]]


def test_hosts_share_a_placement_group_and_containers_get_the_adapter(lab, run_pair):
    lab.account.shutdown_delay = 0.5
    lab.faults.lose_reply(action="CreatePlacementGroup", times=1)
    request, log, warnings = run_pair()

    assert layout(request) == [(0, 0, "efa")]
    created = lab.calls_to("CreatePlacementGroup")[-1].params
    assert (created["Strategy"], created["GroupName"]) == ("cluster", request["Placement"]["GroupName"])
    to_itself = {"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": lab.instances[0].groups[0]["GroupId"]}]}
    for direction in ("Ingress", "Egress"):
        assert to_itself in lab.calls_to(f"AuthorizeSecurityGroup{direction}")[0].params["IpPermissions"]
    assert "adapters: 1 uverbs0 locked: unlimited" in log
    assert "1 of its 4 EFA adapters" in warnings


@slow
def test_a_private_subnet_gets_an_adapter_on_every_card(lab, run_pair):
    request, log, warnings = run_pair("--subnet", lab.private_subnet())

    assert layout(request) == [(0, 0, "efa"), (1, 1, "efa-only"), (2, 1, "efa-only"), (3, 1, "efa-only")]
    assert "adapters: 4 uverbs0 uverbs1 uverbs2 uverbs3" in log
    assert "EFA" not in warnings


@slow
def test_each_zone_that_is_tried_has_its_own_group(lab, run_pair):
    lab.faults.die_after_launch("Server.InsufficientInstanceCapacity", times=1)
    run_pair()

    assert len({call.params["Placement"]["GroupName"] for call in lab.calls_to("RunInstances")}) == 2


@slow
@pytest.mark.parametrize("sends_to_itself", [False, True])
def test_own_groups_get_efa_only_if_they_would_carry_it(lab, run_pair, sends_to_itself):
    group = own_group(lab, open_to_itself=True)
    if sends_to_itself:
        rule = {"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": group}]}
        lab.client("ec2").authorize_security_group_egress(GroupId=group, IpPermissions=[rule])
    _, log, warnings = run_pair("--security-group", group)

    assert ("adapters: 1" in log) == sends_to_itself
    assert ("your security groups would block" in warnings) != sends_to_itself


@slow
@pytest.mark.parametrize(
    ("denied", "adapters", "saying"),
    [("AuthorizeSecurityGroupEgress", "none", "without EFA"), ("CreatePlacementGroup", "1", "no placement group")],
)
def test_a_policy_without_efa_still_runs_the_check_and_says_so(lab, run_pair, denied, adapters, saying):
    lab.faults.error("UnauthorizedOperation", action=denied)
    request, log, warnings = run_pair()

    assert "Placement" not in request
    assert f"adapters: {adapters}" in log
    assert saying in warnings
    assert denied in warnings


@slow
def test_an_ami_without_the_driver_is_named(lab, run_pair):
    lab.account.efa_driver = False
    _, log, warnings = run_pair()

    assert "adapters: none" in log
    assert "--ami needs EFA's driver" in warnings


@slow
def test_cleanup_finds_the_placement_group_of_a_killed_run(lab, project):
    project.check("pair", "echo ready; sleep 600", hosts=2)
    process = project.start("-s", CELL, "--", *P4D, "--run-id", "killed")
    wait_for(lambda: project.has_logged("ready"))
    process.send_signal(signal.SIGKILL)
    project.finish(process)
    assert any("placement group" in leftover for leftover in project.result()["leftovers"])

    cleanup = project.nox("-s", "cleanup", "--", "--on", "ec2", "--run-id", "killed")
    assert "ended: placement group" in cleanup.stdout
    assert not lab.leftovers()


@slow
@pytest.mark.parametrize("is_private", [False, True])
def test_a_type_whose_first_card_takes_no_efa(lab, run_pair, is_private):
    lab.account.default_quota = 4096
    subnet = ["--subnet", lab.private_subnet()] if is_private else []
    request, log, warnings = run_pair("--instance-type", "p6-b300.48xlarge", "--max-cost", "2000", *subnet)

    on_every_other_card = [(0, 0, "interface"), *((card, 0, "efa-only") for card in range(1, 17))]
    assert layout(request) == (on_every_other_card if is_private else [(None, 0, None)])
    assert ("adapters: 16" if is_private else "adapters: none") in log
    assert ("no EFA on its first network card" in warnings) != is_private
