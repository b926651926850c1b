from dataclasses import replace
from datetime import datetime, timezone

import botocore.session
import pytest
from botocore.validate import validate_parameters

from dlmatrix.runners.aws.tags import DEADLINE, Tags, tags_of
from dlmatrix.runners.config.settings import Settings
from dlmatrix.runners.ec2.efa import warnings_about, with_efa
from dlmatrix.runners.ec2.launch_request import launch_request
from tests.runners.ec2.samples import TYPES, candidate

LOCKED_DOWN = {"kms_key": "alias/tests", "key_name": "own", "instance_profile": "tests"}


def request_for(spot=False, chosen=None, **settings):
    tags = Tags.for_new_lease("run", "owner", [f"cell-{number}" for number in range(99)], [("team", "ml")])
    deadline = datetime(2026, 6, 1, tzinfo=timezone.utc)
    return launch_request(chosen or candidate(spot=spot), 2, ["sg-1"], "data", tags, deadline, Settings(**settings))


@pytest.fixture(scope="module")
def shape():
    return botocore.session.Session().get_service_model("ec2").operation_model("RunInstances").input_shape


@pytest.mark.parametrize("spot", [False, True])
@pytest.mark.parametrize("settings", [{}, LOCKED_DOWN])
def test_nothing_outlives_the_instance_or_escapes_cleanup(shape, spot, settings):
    request = request_for(spot, **settings)

    validate_parameters(request, shape)
    assert (request["MinCount"], request["MaxCount"]) == (2, 2)
    assert request["InstanceInitiatedShutdownBehavior"] == "terminate"
    [disk], [interface] = request["BlockDeviceMappings"], request["NetworkInterfaces"]
    assert (disk["DeviceName"], disk["Ebs"]["Encrypted"]) == ("/dev/sda1", True)
    assert (disk["Ebs"]["DeleteOnTermination"], interface["DeleteOnTermination"]) == (True, True)
    tagged = {spec["ResourceType"]: tags_of(spec) for spec in request["TagSpecifications"]}
    assert set(tagged) - {"spot-instances-request"} == {"instance", "volume", "network-interface"}
    assert ("spot-instances-request" in tagged) == ("InstanceMarketOptions" in request) == spot
    for tags in tagged.values():
        assert (tags[DEADLINE], tags["team"]) == ("2026-06-01T00:00:00Z", "ml")
        assert max(map(len, tags.values())) == 256


def test_a_spot_host_is_never_replaced_or_merely_stopped():
    options = request_for(spot=True)["InstanceMarketOptions"]["SpotOptions"]

    assert options == {"SpotInstanceType": "one-time", "InstanceInterruptionBehavior": "terminate"}


def test_each_request_has_its_own_token():
    assert request_for()["ClientToken"] != request_for()["ClientToken"]


@pytest.mark.parametrize(
    ("profile", "sent", "hops"), [(None, None, 1), ("tests", {"Name": "tests"}, 2), ("arn:x", {"Arn": "arn:x"}, 2)]
)
def test_containers_reach_the_metadata_only_for_a_profile(profile, sent, hops):
    request = request_for(instance_profile=profile)

    assert request.get("IamInstanceProfile") == sent
    assert request["MetadataOptions"] == {"HttpTokens": "required", "HttpPutResponseHopLimit": hops}


@pytest.mark.slow  # moto takes seconds to load its list
def test_the_table_has_as_many_adapters_as_aws_lists():
    from moto.ec2.models.instance_types import INSTANCE_TYPES

    for name in TYPES.keys() & INSTANCE_TYPES.keys():
        network = INSTANCE_TYPES[name]["NetworkInfo"]
        assert TYPES[name].efa == network.get("EfaInfo", {}).get("MaximumEfaInterfaces", 0), name
        cards = [card["NetworkCardIndex"] for card in network["NetworkCards"] if "efa" in card["InterfaceTypes"]]
        assert TYPES[name].first_efa_card == min(cards, default=0), name


@pytest.mark.parametrize(("is_public", "cards"), [(True, []), (False, list(range(1, 17)))])
def test_a_b300_gets_no_adapter_on_its_first_card(shape, is_public, cards):
    usual = candidate("p6-b300.48xlarge")
    chosen = with_efa(replace(usual, subnet=replace(usual.subnet, public=is_public)))
    request = request_for(chosen=chosen)

    validate_parameters(request, shape)
    first, *others = request["NetworkInterfaces"]
    assert first.get("InterfaceType", "interface") == "interface"
    assert [(other["NetworkCardIndex"], other["InterfaceType"]) for other in others] == [
        (card, "efa-only") for card in cards
    ]
    assert ("name a private --subnet" in " ".join(warnings_about(chosen, []))) == is_public
