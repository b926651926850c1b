"""The lab's API behaves like AWS where moto does not, and its faults strike where they are aimed."""

import json
import re
import sys

import pytest
from botocore.exceptions import ClientError, ConnectionClosedError

from tests.lab.amis import ARCHITECTURES
from tests.lab.visitor import Visitor


@pytest.fixture
def visitor(lab):
    return Visitor(lab)


def refused(code):
    return pytest.raises(ClientError, match=re.escape(f"({code})"))


def in_zone(zone):
    return {"Placement": {"AvailabilityZone": zone}}


def tagged(value):
    return {"TagSpecifications": [{"ResourceType": "instance", "Tags": [{"Key": "run", "Value": value}]}]}


def test_the_product_finds_the_api_through_its_environment(lab):
    done = lab.run(sys.executable, "-c", "import boto3; boto3.client('ec2').describe_vpcs()")
    assert done.returncode == 0, done.stdout
    assert [(call.action, call.region, call.outcome) for call in lab.calls] == [("DescribeVpcs", "us-west-2", "ok")]


def test_every_address_is_the_labs(lab, visitor):
    subnet = lab.private_subnet()
    public = visitor.describe(visitor.launch())
    private = visitor.describe(visitor.launch(NetworkInterfaces=[{"DeviceIndex": 0, "SubnetId": subnet}]))
    assert "PublicIpAddress" in public
    assert "PublicIpAddress" not in private
    text = str([public, private, visitor.ec2.run_instances(**visitor.request())])
    assert set(re.findall(r"(\d+\.\d+)\.\d+\.\d+", text)) == {"198.18"}
    assert not re.search(r"amazonaws\.com|\.internal", text)


def test_a_lost_reply_launches_once_for_its_token(lab, visitor):
    lab.faults.lose_reply(action="RunInstances", times=1)
    request = visitor.request(ClientToken="one", **tagged("mine"), **in_zone("us-west-2a"))
    with pytest.raises(ConnectionClosedError):
        visitor.ec2.run_instances(**request)
    repeated = visitor.ec2.run_instances(**request)["Instances"][0]["InstanceId"]
    assert lab.leftovers("mine") == [repeated]
    assert [(call.params, call.reply_lost) for call in lab.calls] == [(request, True), (request, False)]
    visitor.launch(**request | in_zone("us-west-2b"))
    assert len(lab.instances) == 2


def test_no_capacity_uses_up_the_token(lab, visitor):
    lab.faults.error("InsufficientInstanceCapacity", zone="us-west-2a", type="c5.xlarge")
    request = visitor.request(ClientToken="one", **in_zone("us-west-2a"))
    with refused("InsufficientInstanceCapacity") as error:
        visitor.launch(**request)
    assert error.value.response["ResponseMetadata"]["HTTPStatusCode"] == 500
    with refused("IdempotentParameterMismatch"):
        visitor.launch(**request | {"InstanceType": "c5.large"})
    assert visitor.launch(**in_zone("us-west-2b")).zone == "us-west-2b"


def test_launches_that_ec2_would_refuse(lab, visitor):
    with refused("Unsupported"):
        visitor.launch(InstanceType="g4dn.xlarge", **in_zone("us-west-2d"))
    with refused("DryRunOperation"):
        visitor.launch(DryRun=True)
    with refused("InvalidParameterValue"):
        visitor.launch(IamInstanceProfile={"Name": "missing"})
    lab.client("ec2").delete_security_group(GroupId=visitor.group)
    lab.delete_default_vpc()
    with refused("VPCIdNotSpecified"):
        visitor.launch()
    assert not lab.instances


def test_a_group_is_in_use_until_its_instances_are_terminated(lab, visitor):
    lab.account.shutdown_delay = 3600
    instance = visitor.launch()
    visitor.ec2.terminate_instances(InstanceIds=[instance.id])
    assert visitor.describe(instance)["State"]["Name"] == "shutting-down"
    with refused("DependencyViolation"):
        visitor.ec2.delete_security_group(GroupId=visitor.group)


def test_new_resources_lag(lab, visitor):
    lab.faults.lag(3)
    instance = visitor.launch(**tagged("mine"))
    search = {"Filters": [{"Name": "tag:run", "Values": ["mine"]}]}
    with refused("InvalidInstanceID.NotFound"):
        visitor.describe(instance)
    with refused("InvalidInstanceID.NotFound"):
        visitor.ec2.terminate_instances(InstanceIds=[instance.id])
    assert not visitor.ec2.describe_instances(**search)["Reservations"]
    assert visitor.ec2.describe_instances(**search)["Reservations"]
    group = visitor.ec2.create_security_group(GroupName="new", Description="new")["GroupId"]
    with refused("InvalidGroup.NotFound"):
        visitor.launch(NetworkInterfaces=[{"DeviceIndex": 0, "Groups": [group]}])


def test_instances_die_with_a_reason(lab, visitor):
    lab.faults.die_after_launch("Server.InternalError", market="on-demand")
    spot = visitor.launch(InstanceMarketOptions={"MarketType": "spot"})
    assert visitor.describe(visitor.launch())["StateReason"]["Code"] == "Server.InternalError"
    running = {"Filters": [{"Name": "instance-state-name", "Values": ["running"]}]}
    assert len(visitor.ec2.describe_instances(**running)["Reservations"]) == 1
    spot.interrupt()
    assert visitor.describe(spot)["StateReason"]["Code"] == "Server.SpotInstanceTermination"
    assert not visitor.ec2.describe_instances(**running)["Reservations"]


def test_errors_and_throttling_in_each_protocol(lab, visitor):
    lab.faults.rate_limit(0.001, service="ec2")
    lab.faults.error("AccessDenied", service=["sts", "ecr"], after=1)
    visitor.ec2.describe_vpcs()
    with refused("RequestLimitExceeded"):
        visitor.ec2.describe_vpcs()
    sts = lab.client("sts", as_product=True)
    sts.get_caller_identity()
    for call in (sts.get_caller_identity, lab.client("ecr", as_product=True).get_authorization_token):
        with refused("AccessDenied"):
            call()
    assert [call.outcome for call in lab.calls] == ["ok", "RequestLimitExceeded", "ok", *["AccessDenied"] * 2]


def test_a_fault_strikes_only_its_tag(lab, visitor):
    fault = lab.faults.slow_reply(0.01, action="RunInstances", tag="mine")
    visitor.launch(**tagged("other"))
    visitor.launch(**tagged("mine"))
    assert fault.hits == 1


def test_published_amis_exist(lab):
    ssm, ec2 = lab.client("ssm", "us-east-1"), lab.client("ec2", "us-east-1")
    for name, architecture in ARCHITECTURES.items():
        (image,) = ec2.describe_images(ImageIds=[ssm.get_parameter(Name=name)["Parameter"]["Value"]])["Images"]
        assert (image["Architecture"], image["RootDeviceName"]) == (architecture, "/dev/xvda")


def test_ecr_knows_what_the_registry_holds(lab):
    lab.publish("busybox", "train:1")
    wanted = [{"imageTag": "1"}, {"imageTag": "2"}]
    reply = lab.client("ecr").batch_get_image(registryId="763104351884", repositoryName="train", imageIds=wanted)
    assert [image["imageId"]["imageTag"] for image in reply["images"]] == ["1"]
    assert [failure["failureCode"] for failure in reply["failures"]] == ["ImageNotFound"]


def test_prices_and_quotas_come_from_the_account(lab):
    lab.account.prices["g4dn.xlarge"] = 0.5
    lab.account.quotas["us-west-2", "L-DB2E81BA"] = 8
    wanted = [{"Type": "TERM_MATCH", "Field": "instanceType", "Value": "g4dn.xlarge"}]
    (product,) = lab.client("pricing", "us-east-1").get_products(ServiceCode="AmazonEC2", Filters=wanted)["PriceList"]
    (term,) = json.loads(product)["terms"]["OnDemand"].values()
    assert [float(rate["pricePerUnit"]["USD"]) for rate in term["priceDimensions"].values()] == [0.5]
    history = lab.client("ec2").describe_spot_price_history(InstanceTypes=["g4dn.xlarge"])["SpotPriceHistory"]
    assert {float(entry["SpotPrice"]) for entry in history} == {0.2}
    quota = lab.client("service-quotas").get_service_quota(ServiceCode="ec2", QuotaCode="L-DB2E81BA")
    assert quota["Quota"]["Value"] == 8
