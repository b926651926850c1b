"""What is settled about SageMaker before anything is contacted."""

import gzip
import json
import struct
import subprocess

import botocore.session
import pytest

from container_tests.harness import proof
from dlmatrix.matrix.catalog import CATALOG
from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.check import Check
from dlmatrix.matrix.model.check_problems import check_problems
from dlmatrix.matrix.planning.plan import PlanOptions, make_plan
from dlmatrix.runners.config.runner_table import RUNNERS
from dlmatrix.runners.executor.script_mode.channels import channels
from dlmatrix.runners.sagemaker.plan import ml_types, plan_jobs
from dlmatrix.runners.support.files import FileStore
from tests.project import CELL, REPOSITORY

SPECS = CATALOG.specs()
SAGEMAKER = RUNNERS["sagemaker"].capabilities


def planned(cell, **request):
    [plan] = make_plan([SPECS[cell]], PlanOptions(**{"runner": RUNNERS["ec2"].capabilities, **request}), ()).cells
    return plan.image.flavour, {job.check.name for job in plan.jobs if job.check.uses_script_mode}


@pytest.mark.parametrize(
    ("request_", "flavour", "checks"),
    [
        ({}, "ec2", set()),
        ({"runner": SAGEMAKER}, "sagemaker", {"sagemaker-mnist", "sagemaker-mnist-groups"}),
        ({"expected": ["sagemaker"]}, "sagemaker", {"sagemaker-mnist"}),
        ({"image": "mine:1"}, "ec2", set()),
        ({"image": "mine:1-sagemaker"}, "ec2", {"sagemaker-mnist"}),
        ({"expected": ["sagemaker"], "runtime": "wheels"}, "sagemaker", set()),
        ({"expected": ["sagemaker"], "has_with_packages": True}, "sagemaker", set()),
    ],
)
def test_sagemakers_checks_go_with_its_flavour_of_image(request_, flavour, checks):
    assert planned("pytorch-2.0-gpu-nccl", **request_) == (flavour, checks)


def test_chainer_serves_on_a_host_or_from_an_endpoint():
    assert planned("chainer-5.0-cpu-single")[1] == {"sagemaker-mnist", "serve"}
    assert planned("chainer-5.0-cpu-single", runner=SAGEMAKER)[1] == {"sagemaker-mnist", "sagemaker-endpoint"}


def test_every_type_is_one_that_sagemaker_takes_and_every_cell_gets_one():
    model = botocore.session.get_session().get_service_model("sagemaker")
    for shape in ("TrainingInstanceType", "ProductionVariantInstanceType"):
        assert {kind.name for kind in ml_types()} <= set(model.shape_for(shape).enum)
    plan = plan_jobs(list(SPECS.values()), PlanOptions(runner=SAGEMAKER), None)
    assert {hosts.candidates[0].name for hosts in plan.allocations} == {"ml.c5.xlarge", "ml.g4dn.xlarge"}


def test_the_plan_prices_each_job_and_owns_up_to_the_endpoint(project):
    plan = ["-f", REPOSITORY / "noxfile.py", "-s", "plan", "--", "chainer-5.0-gpu-*", "--on", "sagemaker"]
    assert "An endpoint has no timer of its own" in project.nox(*plan).stdout

    said = json.loads(
        project.nox(*plan, "--format", "json", "--instance-type", "g4dn.2xlarge", stderr=subprocess.PIPE).stdout
    )
    assert sorted((hosts["instance_type"], hosts["count"]) for hosts in said["hosts"]) == [
        ("ml.g4dn.2xlarge", n) for n in (1, 1, 2)
    ]
    assert 0 < said["expected_usd"] < said["worst_usd"]
    assert "no timer" in said["caveats"][0]


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--image", "mine:1"], "pulls only from ECR"),
        (["--instance-type", "ml.c5.large"], "not a SageMaker type"),
        (["--role", "two words"], "Write it like SageMakerRole"),
        (["--tag", "a=b,c"], "SageMaker refuses --tag a=b,c"),
        (["--with", "numpy"], "Drop --with"),
    ],
)
def test_bad_input_is_refused(project, flags, complaint):
    project.check("hello", "true", launcher="train")
    run = project.nox("-s", CELL, "--", "--on", "sagemaker", *flags)

    assert run.returncode != 0
    assert complaint in run.stdout


def test_declarations_that_the_contract_cannot_honour():
    assert "Drop the companions" in next(check_problems(Check("a", __file__, launcher="train", companions="six")))
    assert "Drop hosts" in next(check_problems(Check("a", __file__, launcher="serve", hosts=2)))


def test_the_channels_are_mnists_files(tmp_path):
    images, labels = channels(None)["test"].values()
    assert struct.unpack_from(">4I", images) == (0x803, 1024, 28, 28)
    assert (len(images), len(labels)) == (16 + 1024 * 784, 8 + 1024)

    with pytest.raises(UsageError, match="neither train-images-idx3-ubyte nor"):
        channels({})
    drawn = channels(None)["train"] | channels(None)["test"]
    with FileStore() as store:
        given = {f"{name}.gz": store.add_bytes(gzip.compress(data, 0)) for name, data in drawn.items()}
        assert list(map(gzip.decompress, channels(given)["test"].values())) == [images, labels]


@pytest.mark.parametrize(
    ("answer", "complaint"),
    [
        (b'{"scores": [[0.50001, 2]], "label": 7}', None),
        (b'{"scores": [[0.6, 2]], "label": 7}', "['scores'][0][0] is 0.6, not 0.5"),
        (b'{"scores": [[NaN, 2]], "label": 7}', "is nan"),
        (b'{"scores": [[0.5]], "label": 7}', "has 1 items, not 2"),
        (b'{"scores": [[0.5, 2]], "label": 7.001}', "['label'] is 7.001"),
        (b"{}", "the answer is {}"),
        (b"<html>", "not JSON"),
    ],
)
def test_an_answer_is_held_to_the_expected_one(tmp_path, answer, complaint):
    (tmp_path / proof.EXPECTED).write_text('{"scores": [[0.5, 2.0]], "label": 7}')
    found = proof.wrong_answer(tmp_path, answer)

    assert complaint in found if complaint else found is None
