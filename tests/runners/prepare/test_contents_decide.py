"""A built-in check applies by what the probe finds. Absence fails only where something says that it must be there."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from dlmatrix import CATALOG, Image, Matrix
from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.planning.plan import PlanOptions, make_plan
from dlmatrix.runners.config.runner_table import RUNNERS
from dlmatrix.runners.prepare.host import verdict_from_contents
from dlmatrix.runners.prepare.probe import Contents, Interpreter

CONTAINER = SimpleNamespace(kind="image", from_aws=False)


def own(**fields):
    return CATALOG + Matrix([Image("pytorch", "2.13.0", "cpu", uri="team/train:7", **fields)])


def planned(cell, matrix=CATALOG, **options):
    return make_plan([matrix.specs(options.get("expected", ()))[cell]], PlanOptions(**options), ()).cells[0]


def outcome(plan, name, packages=(), programs=()):
    """What becomes of the check in an image that holds torch 2.13, and these."""
    python = Interpreter("python", "3.12.1", {"torch": "2.13.0", **dict.fromkeys(packages, "1.0")})
    probed = Contents([python], [], frozenset(programs), None).seen_as(plan.image)
    [job] = (job for job in plan.jobs if job.check.name == name)
    verdict = verdict_from_contents(replace(job, facts=probed.refine(job.facts, CONTAINER)), probed)
    return verdict.status.value if verdict else "runs"


@pytest.mark.parametrize(
    ("backend", "check", "needed"),
    [
        ("single", "torchvision", "torchvision"),
        ("single", "dgl", "dgl"),
        ("single", "opencv", "opencv"),
        ("mpi", "collectives", "mpirun"),
    ],
)
def test_what_is_found_runs_and_what_is_absent_fails_only_if_it_was_promised(backend, check, needed):
    cell = f"pytorch-2.13-cpu-{backend}"
    other_image = planned(cell, image="team/train:7")

    assert outcome(other_image, check, [needed], [needed]) == "runs"
    assert outcome(other_image, check) == "skipped"
    assert outcome(planned(cell, own()), check) == "skipped"
    assert outcome(planned(cell, own(ships=[needed])), check) == "failed"
    assert outcome(planned(cell, image="team/train:7", expected=[needed]), check) == "failed"


@pytest.mark.parametrize("cell", ["pytorch-2.13-cpu-single", "pytorch-2.13-cpu-gloo"])
def test_only_a_promise_that_no_check_of_the_image_needs_falls_on_every_check(cell):
    assert {job.unchecked for job in planned(cell, own(ships=["torchvision", "rsync"])).jobs} == {("rsync",)}
    assert {job.unchecked for job in planned(cell).jobs} == {()}


def test_a_promised_package_that_has_no_check_is_still_missed(project):
    project.images = ['Image("toy", "1.0.0", "cpu", ships=["pytest", "sh", "left-out"])']
    project.check("a", "true")

    assert project.run().returncode == 1
    assert project.statuses() == {"a": "failed"}
    assert "has no left-out, although" in project.outcome("a")["reason"]


@pytest.mark.parametrize("framework", ["pytorch-2.13", "tensorflow-2.21", "jax-0.10"])
def test_opencv_is_checked_under_any_framework(framework):
    plan = planned(f"{framework}-cpu-single", image="team/train:7")

    assert outcome(plan, "opencv", ["opencv-python-headless"]) == "runs"
    assert outcome(plan, "opencv") == "skipped"


@pytest.mark.parametrize(
    ("backend", "checks", "expected", "held", "failing"),
    [
        ("single", [], "opencv", "opencv-contrib-python", {"opencv"}),
        ("single", ["health", "mnist"], "opencv", "opencv-python", {"health", "mnist"}),
        ("gloo", ["ddp"], "opencv", "opencv-python", {"ddp"}),
        ("single", ["health", "mnist"], "Pandas", "pandas", {"health", "mnist"}),
    ],
)
def test_what_is_expected_must_be_there_whichever_checks_run(backend, checks, expected, held, failing):
    names = CATALOG.expected([expected])
    plan = planned(f"pytorch-2.13-cpu-{backend}", image="team/train:7", expected=names, checks=checks)

    def failed(*packages):
        return {job.check.name for job in plan.jobs if outcome(plan, job.check.name, packages) == "failed"}

    assert (failed(), failed(held)) == (failing, set())


def test_an_expected_package_that_has_no_check_is_missed_by_name(project):
    project.check("a", "true")

    assert project.run("--expect", "pytest,sh,left-out").returncode == 1
    assert project.outcome("a")["reason"] == "There is no left-out, although --expect says that it must be there."


def test_expect_refuses_what_is_no_name():
    with pytest.raises(UsageError, match="Give a name alone"):
        CATALOG.expected(["pandas>=2"])


def test_a_runner_that_does_not_look_inside_says_that_nothing_confirms_a_package():
    plan = planned("pytorch-2.13-cpu-gloo", expected=["pandas"], runner=RUNNERS["sagemaker"].capabilities)

    assert plan.warnings == ("This runner does not look inside the image, so nothing confirms --expect pandas.",)


def test_a_published_image_must_hold_what_its_row_lists():
    assert outcome(planned("pytorch-2.13-cpu-single"), "torchaudio") == "failed"


def test_an_image_that_is_not_made_for_sagemaker_is_not_planned_its_checks():
    assert "sagemaker-mnist" in planned("pytorch-2.13-cpu-gloo", own()).skipped
    assert "sagemaker-mnist" not in planned("pytorch-2.13-cpu-gloo", own(flavour="sagemaker")).skipped


def test_telemetry_is_skipped_before_a_launch_and_names_its_option():
    assert planned("pytorch-2.0-gpu-single").skipped["telemetry"] == "needs --instance-profile"


def test_nothing_is_rented_for_an_image_whose_python_is_known_to_be_too_old():
    plan = planned("chainer-4.0-cpu-single")

    assert "the image has Python 3.5" in plan.skipped["mnist"]
    assert not plan.jobs


def test_a_framework_is_found_by_what_provides_its_module():
    python = Interpreter("python", "3.11.2", {"tf-odd-build": "2.19.0"}, providers={"tensorflow": ["tf-odd-build"]})

    assert python.framework_of(Image("tensorflow", "2.19", "gpu")) == {"tf-odd-build": "2.19.0"}


def test_the_frameworks_cuda_is_not_taken_from_another_package():
    packages = {"tensorflow": "2.21.0", "torch": "2.13.0", "nvidia-cuda-runtime": "13.0.96"}
    python = Interpreter("python", "3.12.1", packages, built_with={"tensorflow": "12.9"}, toolkit="13.0")

    assert Contents([python], [], frozenset(), None).seen_as(Image("tensorflow", "2.21", "gpu")).cuda == "12.9"


def test_a_framework_that_its_own_wheels_name_must_be_there(project):
    project.images = ['Image("toy", "1.0.0", "cpu", wheels="toy==1.0.0")']
    project.check("a", "true")
    project.run()

    assert project.statuses() == {"a": "error"}
    assert "it has no package toy" in project.result()["reason"]


def test_a_python_that_lacks_the_framework_beside_one_that_has_it_is_noted():
    pythons = [Interpreter("python", "3.11.2", {}), Interpreter("python3", "3.11.2", {"torch": "2.13.0"})]
    probed = Contents(pythons, [], frozenset(), None).seen_as(Image("pytorch", "2.13", "cpu"))

    assert (probed.python.executable, probed.python_without) == ("python3", "python")
