"""An account with rules, `doctor`, and the policy in the docs."""

import json
import re

from dlmatrix.runners.ec2.userdata import KeyPair
from tests.project import REPOSITORY

SERVICE_PREFIXES = {"service-quotas": "servicequotas"}


def test_a_cell_passes_with_no_egress_and_no_right_to_create_keys_or_groups(lab, project):
    for action in ("CreateKeyPair", "ImportKeyPair", "CreateSecurityGroup", "AuthorizeSecurityGroupIngress"):
        lab.faults.error("UnauthorizedOperation", action=action)
    project.check("hello", "true")
    assert "With your own --security-group" in project.run().stdout

    ec2, bastion, subnet = lab.client("ec2"), lab.server(), lab.private_subnet()
    vpc = ec2.describe_subnets(SubnetIds=[subnet])["Subnets"][0]["VpcId"]
    group = ec2.create_security_group(GroupName="own", Description="own", VpcId=vpc)["GroupId"]
    ec2.authorize_security_group_ingress(
        GroupId=group, IpProtocol="tcp", FromPort=22, ToPort=22, CidrIp=f"{bastion.address}/32"
    )
    key = KeyPair.generate()
    ec2.import_key_pair(KeyName="own", PublicKeyMaterial=key.public)
    (project.folder / "own.pem").write_text(key.private)
    (project.folder / "known_hosts").write_text(bastion.known_hosts_line + "\n")
    lab.client("iam").create_instance_profile(InstanceProfileName="tests")
    mirror = lab.publish("busybox", "dlc/pytorch:2.13.0-cpu-amzn2023", ecr=False).partition("/pytorch")[0]
    project.images = ["*CATALOG.images"]
    proxy = f"ssh -i {bastion.identity_file} -oUserKnownHostsFile=known_hosts -W %h:%p {bastion.user}@{bastion.address}"
    (project.folder / "pyproject.toml").write_text(f"""
        [tool.dlmatrix]
        subnet = "{subnet}"
        security-group = "{group}"
        key-name = "own"
        ssh-key = "own.pem"
        ssh-user = "ec2-user"
        ssh-proxy = "{proxy}"
        instance-profile = "tests"
        kms-key = "alias/tests"
        registry-mirror = "{mirror}"
        tag = {{ team = "ml platform", cost-centre = 17 }}
    """)
    own = set(lab.leftovers())
    run = project.run(cell="pytorch-2.13-cpu-single")

    assert run.returncode == 0, run.stdout
    assert project.result()["tested"]["image"].startswith(mirror)
    [request] = [call.params for call in lab.calls_to("RunInstances")]
    assert request["IamInstanceProfile"] == {"Name": "tests"}
    assert request["BlockDeviceMappings"][0]["Ebs"]["KmsKeyId"] == "alias/tests"
    for tagged in request["TagSpecifications"]:
        assert {"Key": "team", "Value": "ml platform"} in tagged["Tags"]
    assert set(lab.leftovers()) == own


def test_mandatory_tags_are_on_the_group_too(lab, project):
    project.check("hello", "true")

    assert project.run("--tag", "team=ml", "--ssh-user", "ec2-user").returncode == 0
    [tagged] = lab.calls_to("CreateSecurityGroup")[0].params["TagSpecifications"]
    assert {"Key": "team", "Value": "ml"} in tagged["Tags"]


def test_doctor_names_each_problem_and_launches_nothing(lab, project):
    project.check("hello", "true")
    assert project.nox("-s", "doctor").returncode == 0

    lab.faults.error("UnauthorizedOperation", action="RunInstances")
    lab.account.quotas["L-1216C47A"] = 1
    run = project.nox("-s", "doctor")

    assert run.returncode == 1
    assert re.search(r"PROBLEM.*IAM denies RunInstances", run.stdout)
    assert re.search(r"PROBLEM.*allows 1 vCPUs and this takes 2", run.stdout)
    assert not lab.instances
    assert not lab.leftovers()


def test_the_documented_policy_is_exactly_the_calls_that_are_made(lab, project):
    project.check("hello", "true")
    project.check("pair", "true", hosts=2)
    lab.account.prices["c5n.9xlarge"] = 1.944  # not in the bundled table, and with EFA
    lab.faults.lose_reply(action="CreateSecurityGroup", times=1)
    assert project.run("--spot", "--instance-type", "c5n.9xlarge").returncode == 0
    assert project.nox("-s", "doctor", "cleanup", "--", "--on", "ec2").returncode == 0

    made = {f"{SERVICE_PREFIXES.get(call.service, call.service)}:{call.action}" for call in lab.calls}
    policy = json.loads(re.search(r"```json\n(.*?)```", (REPOSITORY / "docs/aws.md").read_text(), re.DOTALL)[1])
    allowed = {action for statement in policy["Statement"] for action in statement["Action"]}
    needs_no_permission = {"sts:GetCallerIdentity"}
    # Tagging at creation, and the host's pull with our token.
    implied = {"ec2:CreateTags", "ecr:GetDownloadUrlForLayer"}
    assert allowed == (made - needs_no_permission) | implied
