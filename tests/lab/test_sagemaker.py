"""--on sagemaker. The lab runs each job for real, and refuses any request that botocore's model does not allow."""

import json
import re
import signal
import time

import pytest

from tests.lab import shapes
from tests.lab.shell import wait_for
from tests.lab.test_contract import (
    CHAINER_IMAGE,
    FORGIVEN_CRASH,
    MEET,
    MEETING,
    TORCH_IMAGE,
    as_stand_in_and_sabotaged,
    doubler,
    use_image,
)
from tests.project import CELL

ON = ("--on", "sagemaker")
LONG = "echo working; sleep 600"
NO_CAPACITY = "CapacityError: Unable to provision requested ML compute capacity."


@pytest.fixture(autouse=True)
def role(lab):
    return lab.client("iam").create_role(RoleName="SageMakerRole", AssumeRolePolicyDocument="{}")["Role"]["Arn"]


@pytest.fixture
def project(project):
    use_image(project)
    return project


def in_every_region(project):
    """An image that AWS publishes, and so one that each region has."""
    registry = "__import__('dlmatrix').matrix.model.image_uri.DEEP_LEARNING_CONTAINERS"
    project.images = [f'Image("toy", "1.0.0", "cpu", uri="toy:1-sagemaker", registry={registry})']


def test_training_plain_and_as_a_group(lab, project, role):
    project.check("plain", MEET, ".py", launcher="train", **MEETING)
    project.check("group", MEET, ".py", launcher="train-group", **MEETING)
    project.check("ordinary", "true")
    lab.faults.lose_reply(action="CreateTrainingJob", times=1)
    lab.faults.error("ThrottlingException", action="DescribeTrainingJob", times=2)
    run = project.run(*ON, "--run-id", "nightly_7." + "x" * 90, "--tag", "team=ml")

    assert run.returncode == 0, run.stdout
    assert project.statuses() == {"plain": "passed", "group": "passed", "ordinary": "skipped"}
    assert project.outcome("group")["metrics"] == {"heard": "algo-2"}
    assert project.outcome("plain")["hardware"].startswith("SageMaker in us-west-2: 2 x ml.c5.xlarge")
    assert project.log("plain").with_name("host-1.log").read_text() == "rank 1 is done\n"
    assert re.fullmatch(r"sha256:\w{64}", project.result()["tested"]["digest"])
    billed = {host["name"] for host in project.result()["hosts"]}
    assert [name[-6:] for name in project.outcome("plain")["ran_on"]["hosts"] if name in billed] == ["algo-1", "algo-2"]
    jobs = list(lab.sagemaker.jobs.values())
    assert project.result()["cost_usd"] == pytest.approx(sum(2 * job.seconds for job in jobs) * 0.238 / 3600, abs=1e-5)

    grouped, plain = sorted(
        (job.request for job in jobs), key=lambda request: "InstanceCount" in request["ResourceConfig"]
    )
    assert grouped["ResourceConfig"]["InstanceGroups"][0]["InstanceCount"] == plain["ResourceConfig"]["InstanceCount"]
    assert plain["RoleArn"] == role
    tags = {tag["Key"]: tag["Value"] for tag in plain["Tags"]}
    assert tags["team"] == "ml"
    assert tags["dlmatrix:run-id"].startswith("nightly_7")
    assert not lab.leftovers()


def test_only_completed_with_the_scripts_own_proof_is_a_pass(lab, project):
    project.check("crash", "echo 'ValueError: bad shape'; exit 3", launcher="train")
    project.check("known", "echo 'ValueError: bad shape'; exit 3", launcher="train", known_issue="bad shape")
    project.check("forgiven", FORGIVEN_CRASH, launcher="train")
    project.check("slow", LONG, launcher="train", timeout=2)
    project.run(*ON)

    assert project.statuses() == {"crash": "failed", "known": "xfailed", "forgiven": "failed", "slow": "failed"}
    assert re.search("AlgorithmError.*ValueError: bad shape", project.outcome("crash")["reason"])
    assert "did not run to its end" in project.outcome("forgiven")["reason"]
    assert project.outcome("slow")["reason"] == "timed out after 2 s"
    assert sorted(job.status for job in lab.sagemaker.jobs.values()) == ["Completed", "Failed", "Failed", "Stopped"]
    assert not lab.leftovers()


def test_quota_and_capacity_move_on_to_the_next_region(lab, project):
    in_every_region(project)
    project.check("hello", "true", launcher="train")
    lab.faults.error("ResourceLimitExceeded", action="CreateTrainingJob", region="us-west-2")
    lab.faults.die_after_launch(NO_CAPACITY, region="us-east-1")
    lab.faults.never_boot(region="us-east-2")
    lab.faults.error("AccessDeniedException", service="logs")
    regions = [word for region in ("us-west-2", "us-east-1", "us-east-2") for word in ("--region", region)]
    project.run(*ON, *regions, "--boot-timeout", "1")

    assert project.statuses() == {"hello": "error"}
    causes = "us-west-2: .*Service Quotas.*us-east-1: CapacityError.*us-east-2: .*no capacity within 1 s"
    assert re.search(causes, project.result()["reason"])
    assert project.result()["cost_usd"] == 0
    assert not lab.leftovers()

    run = project.run(*ON, "--region", "us-west-2", "--region", "eu-west-1")
    assert run.returncode == 0, run.stdout
    assert ".eu-west-1." in project.result()["tested"]["image"]
    assert "could not read /aws/sagemaker/TrainingJobs" in project.log("hello").read_text()
    assert not lab.leftovers()


def test_a_job_waits_while_our_own_fill_the_quota(lab, project):
    project.check("one", "true", launcher="train")
    project.check("other", "true", launcher="train")
    quota = lab.faults.error("ResourceLimitExceeded", action="CreateTrainingJob", after=1, times=1)
    run = project.run(*ON)

    assert run.returncode == 0, run.stdout
    assert quota.hits == 1
    assert not lab.leftovers()


def test_an_interrupt_stops_the_job(lab, project):
    project.check("long", LONG, launcher="train")
    process = project.start("-s", CELL, "--", *ON)
    wait_for(lambda: project.has_logged("working"))
    process.send_signal(signal.SIGINT)
    project.finish(process)

    assert project.outcome("long")["reason"] == "interrupted by SIGINT"
    assert [job.status for job in lab.sagemaker.jobs.values()] == ["Stopped"]
    assert not lab.leftovers()


def test_cleanup_ends_a_killed_runs_job_and_objects_and_nothing_else(lab, project, role):
    project.check("long", LONG, launcher="train")
    s3 = lab.client("s3", "us-east-1")
    s3.create_bucket(Bucket="ours", CreateBucketConfiguration={"LocationConstraint": "us-west-2"})
    s3.put_object(Bucket="ours", Key="dlmatrix/notes/today", Body=b"")
    lab.client("sagemaker").create_model(ModelName="dlmatrix-theirs", ExecutionRoleArn=role)
    process = project.start("-s", CELL, "--", *ON, "--run-id", "killed", "--bucket", "ours", "--role", role)
    wait_for(lambda: project.has_logged("working"))
    process.kill()
    process.wait()
    left = lab.leftovers()

    assert "its run may be live" in project.nox("-s", "cleanup", "--", "--bucket", "ours").stdout
    assert lab.leftovers() == left
    lab.faults.error("AccessDeniedException", action="DescribeInstances")
    lab.faults.error("AccessDeniedException", action="ListEndpoints")
    assert project.nox("-s", "cleanup", "--", "--run-id", "killed", "--bucket", "ours").returncode == 1
    assert lab.leftovers() == ["Model dlmatrix-theirs", "s3://ours/dlmatrix/notes/today"]
    lab.faults.clear()
    run = project.nox("-s", "cleanup", "--", "--run-id", "killed", "--bucket", "ours")
    assert run.returncode == 0, run.stdout
    assert lab.leftovers() == ["Model dlmatrix-theirs", "s3://ours/dlmatrix/notes/today"]


def test_a_plain_cleanup_only_notes_that_sagemaker_is_denied(lab, project):
    project.check("hello", "true")
    lab.faults.error("AccessDeniedException", service="sagemaker")
    run = project.nox("-s", "cleanup")

    assert run.returncode == 0, run.stdout
    assert "note: SageMaker in us-west-2 could not be searched" in run.stdout
    assert project.nox("-s", "cleanup", "--", *ON).returncode == 1


def test_an_endpoint_is_invoked_and_deleted(lab, project):
    project.check("right", doubler(), ".py", launcher="endpoint")
    project.check("refusing", doubler("int('no model')"), ".py", launcher="endpoint")
    project.check("dying", doubler(loading="raise SystemExit('no weights')"), ".py", launcher="endpoint")
    lab.faults.lose_reply(action="CreateEndpoint", times=1)
    lab.faults.error("ValidationException", "Could not find model", action="CreateEndpointConfig", times=1)
    project.run(*ON)

    assert project.statuses() == {"right": "passed", "refusing": "failed", "dying": "failed"}
    assert re.search("500.*no model", project.outcome("refusing")["reason"])
    assert "ping health check" in project.outcome("dying")["reason"]
    assert "no weights" in project.log("dying").read_text()
    assert project.outcome("refusing")["failure"]["kind"] == "exit"
    assert project.result()["leftovers"] == []
    assert not lab.leftovers()


def test_an_endpoint_that_is_still_being_created_is_left_to_cleanup(lab, project):
    project.check("stuck", doubler(), ".py", launcher="endpoint")
    lab.faults.never_boot(action="CreateEndpoint")
    run = project.run(*ON, "--boot-timeout", "1", "--run-id", "stuck")

    assert project.statuses() == {"stuck": "error"}
    assert re.search("TEARDOWN FAILED: .*endpoint dlmatrix-.*no timer.*cleanup -- --run-id stuck", run.stdout)
    [endpoint] = lab.sagemaker.endpoints.values()
    refused = len(lab.calls_to("DeleteEndpoint"))
    process = project.start("-s", "cleanup", "--", "--run-id", "stuck", *ON)
    wait_for(lambda: len(lab.calls_to("DeleteEndpoint")) > refused)
    endpoint.instances_found.set()

    assert project.finish(process).returncode == 0
    assert not lab.leftovers()


def test_an_endpoint_that_a_second_signal_abandons_is_in_the_result(lab, project):
    project.check("stuck", doubler(), ".py", launcher="endpoint")
    lab.faults.never_boot(action="CreateEndpoint")
    process = project.start("-s", CELL, "--", *ON)
    wait_for(lambda: lab.sagemaker.endpoints)
    process.send_signal(signal.SIGINT)
    wait_for(lambda: lab.calls_to("DeleteEndpoint"))
    time.sleep(1.5)  # a signal that follows within a second is taken for an echo
    process.send_signal(signal.SIGINT)
    project.finish(process)

    [name] = lab.sagemaker.endpoints
    assert re.search(f"endpoint {name} in us-west-2.*no timer", " ".join(project.result()["leftovers"]))


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--role", "Typo"], "There is no IAM role Typo.*--role"),
        (["--bucket", "typo"], "There is no bucket typo"),
        (["--region", "us-east-1"], "pulls only from ECR in us-east-1"),
        (["--max-cost", "0.01"], "--max-cost 0.\\d+ would allow it"),
    ],
)
def test_what_cannot_work_creates_nothing(lab, project, flags, complaint):
    project.check("hello", "true", launcher="train")
    run = project.run(*ON, *flags)

    assert run.returncode == 1
    assert re.search(complaint, project.result()["reason"])
    assert not lab.sagemaker.jobs
    assert not lab.leftovers()


def test_doctor_names_the_role_and_the_bucket_and_creates_neither(lab, project, role):
    project.check("hello", "true", launcher="train")
    run = project.nox("-s", "doctor", "--", *ON)

    assert run.returncode == 0, run.stdout
    assert role in run.stdout
    assert "sagemaker-us-west-2-123456789012 would be created" in run.stdout
    assert lab.client("s3").list_buckets()["Buckets"] == []


def test_the_lab_holds_requests_to_the_model():
    request = {"TrainingJobName": "a_b", "RoleArn": "Role", "ResourceConfig": {"InstanceType": "ml.c5.large"}}
    request["HyperParameters"] = {"long": "x" * 2501}
    problems = " ".join(shapes.violations("sagemaker", "CreateTrainingJob", request))

    for field in ("TrainingJobName", "RoleArn", "InstanceType", "OutputDataConfig", "HyperParameters[long]"):
        assert field in problems


@pytest.mark.frameworks
def test_awss_toolkit_trains_torch_from_our_requests(lab, project, tmp_path):
    uri = lab.publish("sagemaker-torch", TORCH_IMAGE)
    as_stand_in_and_sabotaged(project, tmp_path, "pytorch-2.13-cpu-gloo", *ON, "--max-hosts", "1")

    passed = {name for name, status in project.statuses().items() if status == "passed"}
    assert passed == {"sagemaker-mnist", "sagemaker-mnist-groups"}
    assert {job.request["AlgorithmSpecification"]["TrainingImage"] for job in lab.sagemaker.jobs.values()} == {uri}
    assert not lab.leftovers()


@pytest.mark.frameworks
def test_chainer_trains_and_an_endpoint_answers_100_inputs(lab, project, tmp_path):
    lab.publish("chainer", CHAINER_IMAGE)
    as_stand_in_and_sabotaged(project, tmp_path, "run", "chainer-5.0-cpu-*", *ON)

    assert project.outcome("sagemaker-mnist", "*-mpi")["status"] == "passed"
    assert project.outcome("sagemaker-endpoint", "*-single")["status"] == "passed"
    [invocation] = lab.calls_to("InvokeEndpoint")
    assert len(json.loads(invocation.params["Body"])) == 100
    assert not lab.leftovers()
