import pytest
from hypothesis import given
from hypothesis import strategies as st

from dlmatrix.runners.aws.quota_wait import OverQuota
from dlmatrix.runners.ec2.failover import Failover, quota_for
from tests.runners.ec2.samples import candidate

FAMILIES = {
    "c5.large": "standard",
    "c5.xlarge": "standard",
    "m6i.large": "standard",
    "g4dn.xlarge": "g",
    "g5.xlarge": "g",
}
ZONES = ["us-west-2a", "us-west-2b", "us-east-1a"]
CANDIDATES = st.builds(candidate, st.sampled_from(list(FAMILIES)), st.sampled_from(ZONES), st.booleans())


@given(st.lists(CANDIDATES, unique_by=str), st.integers(0, 5), st.sets(st.sampled_from(ZONES)), st.data())
def test_nothing_that_could_launch_is_passed_over_and_no_quota_is_asked_twice(candidates, usual, full_zones, data):
    def quota(wanted):
        return wanted.region, FAMILIES[wanted.type.name], wanted.spot

    limits = {key: data.draw(st.sampled_from([0, usual])) for key in sorted(set(map(quota, candidates)))}

    def refusal(wanted):
        if wanted.type.hardware.cores > limits[quota(wanted)]:
            return "VcpuLimitExceeded"
        return "InsufficientInstanceCapacity" if wanted.subnet.zone in full_zones else None

    failover, launched, over_quota = Failover(), None, []
    for wanted in filter(failover.worth_trying, candidates):
        if not (code := refusal(wanted)):
            launched = wanted
            break
        assert failover.refused(wanted, code, "")
        if code == "VcpuLimitExceeded":
            over_quota.append((quota(wanted), wanted.type.hardware.cores))

    assert launched == next((wanted for wanted in candidates if not refusal(wanted)), None)
    assert len(over_quota) == len(set(over_quota))
    assert isinstance(failover.error(), OverQuota) == bool(over_quota)


@pytest.mark.parametrize(
    "code", ["UnauthorizedOperation", "OptInRequired", "InvalidAMIID.NotFound", "Client.InternalError"]
)
def test_a_refusal_that_holds_everywhere_ends_the_search(code):
    assert not Failover().refused(candidate(), code, "")


@pytest.mark.parametrize(
    ("code", "ruled_out", "still_tried"),
    [
        ("PendingVerification", candidate(zone="us-west-2b"), candidate(zone="us-east-1a")),
        ("AuthFailure.ServiceLinkedRoleCreationNotPermitted", candidate(zone="us-east-1a", spot=True), candidate()),
    ],
)
def test_a_refusal_rules_out_what_shares_its_cause(code, ruled_out, still_tried):
    failover = Failover()

    assert failover.refused(candidate(spot=True), code, "")
    assert (failover.worth_trying(ruled_out), failover.worth_trying(still_tried)) == (False, True)


def test_the_error_is_short_and_has_every_cause():
    failover = Failover()
    for letter in "abcdef":
        failover.refused(candidate(zone=f"us-east-1{letter}"), "InsufficientInstanceCapacity", "")
    failover.over_budget(candidate("g5.xlarge"), "It costs too much.")
    failover.over_budget(candidate("g4dn.xlarge"), "So does this.")

    text = str(failover.error())
    assert "us-east-1d and 2 more. g5.xlarge was not launched. It costs too much. Try again later" in text


@pytest.mark.parametrize(
    ("name", "family"),
    [
        *[("c5.large", "Standard"), ("t3.small", "Standard"), ("d3.xlarge", "Standard"), ("i4i.large", "Standard")],
        *[("g4dn.xlarge", "G and VT"), ("p5.48xlarge", "P"), ("dl1.24xlarge", "DL"), ("inf2.xlarge", "Inf")],
        ("trn1.2xlarge", "Trn"),
    ],
)
def test_each_type_has_its_familys_quotas(name, family):
    on_demand, spot = quota_for(name, spot=False), quota_for(name, spot=True)

    assert on_demand.name.startswith(f"Running On-Demand {family} ")
    assert spot.name.startswith(f"All {family} ")
    assert on_demand.code != spot.code
