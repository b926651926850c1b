"""Broken stacks from public reports fail `health`, with the error that their users saw."""

import pytest

from tests.frameworks.large_stacks import LargeStack, installing, losing
from tests.frameworks.product import assert_failed, assert_passed, run_cell

pytestmark = pytest.mark.frameworks


def on_torch(packages):
    return LargeStack("pytorch-2.13-cpu-single", f"torch==2.13.0 {packages}")


def on_tensorflow(packages, python_version="3.9"):
    return LargeStack("tensorflow-2.18-cpu-single", f"tensorflow-cpu==2.18.0 {packages}", "", python_version)


# The stack, the changes to it, and the cause.
REPORTS = {
    "pytorch/ignite#1615": (
        on_torch("opencv-python==4.12.0.88"),
        [losing("libGL.so.1", "opencv_python.libs/libQt*")],
        "`import cv2` fails: ImportError: libGL.so.9: cannot open",
    ),
    "scikit-learn/scikit-learn#30714": (on_torch("numpy==2.2.6 scikit-learn==1.2.2"), [], "numpy.dtype size changed"),
    "huggingface/transformers#36410": (on_tensorflow("transformers==4.49.0 setuptools<80", "3.11"), [], "Keras 3"),
    "bitnami/containers#53931": (on_torch("numpy"), [installing("torchaudio==2.6.0")], "requires torch==2.6.0"),
    "huggingface/datasets#7742": (on_torch("datasets==2.14.4 pyarrow==21.0.0"), [], "no attribute 'PyExtensionType'"),
    "huggingface/transformers#30402": (
        on_torch("jax==0.4.23 jaxlib==0.4.23 optax==0.1.8 chex==0.1.85 scipy==1.13.0 numpy==1.26.4"),
        [],
        "module 'scipy.linalg' has no attribute 'tril'",
    ),
    "wandb/wandb#10864": (on_torch("numpy wandb==0.22.3 pydantic==1.9.2"), [], "cannot import name 'ConfigDict'"),
    "princeton-nlp/WebShop#51": (
        on_tensorflow("spacy==3.3.0 pydantic==1.8.2 numpy==1.26.4 setuptools==69.5.1"),
        [],
        "`import spacy` fails: TypeError: issubclass() arg 1 must be a class",
    ),
    "nicolaipre/softphone#5": (on_torch("numpy sounddevice==0.4.6"), [], "PortAudio library not found"),
    "google/hypernerf#53": (
        on_tensorflow("numpy==1.26.4 opencv-python-headless==4.5.4.60"),
        [installing("opencv-python==4.6.0.66")],
        "`import cv2` fails: AttributeError: partially initialized module 'cv2' has no attribute 'gapi_wip_gst",
    ),
    "lightgbm-org/LightGBM#2223": (
        on_torch("lightgbm==4.6.0"),
        [losing("libgomp.so.1", "lightgbm/lib/*.so")],
        "libgomp.so.9: cannot open",
    ),
    "XPixelGroup/BasicSR#663": (
        LargeStack("pytorch-2.16-cpu-single", "torch==2.16.0 torchvision==0.29.2 basicsr==1.4.2"),
        [],
        "No module named 'torchvision.transforms.functional_tensor'",
    ),
    "wandb/wandb#3709": (
        on_torch("numpy==1.26.4 wandb==0.12.16 protobuf==4.21.1 setuptools==80.9.0"),
        [],
        "`import wandb` fails: TypeError: Descriptors cannot",
    ),
}


@pytest.mark.parametrize("report", REPORTS)
def test_it_fails_with_the_cause(report, tmp_path):
    stack, changes, cause = REPORTS[report]

    outcome = stack.health(tmp_path, *changes)

    assert_failed(outcome, "health", cause)
    assert cause in outcome.check("health")["reason"]


def test_an_opencv_that_works_beside_a_numpy_outside_its_range_is_a_warning(tmp_path):
    outcome = on_torch("opencv-python-headless==4.12.0.88").health(tmp_path, installing("numpy==2.3.*"))

    assert_passed(outcome, "health")
    [warning] = outcome.check("health")["warnings"]
    assert warning.startswith("opencv-python-headless 4.12.0.88 requires numpy")


def test_a_refused_hub_is_not_blamed_on_the_build_of_torch(tmp_path):
    stack = on_torch("numpy transformers==4.57.1")
    hub = LargeStack(stack.cell, "huggingface-hub==1.2.3").folder().glob("lib/*/site-packages")
    python = stack.folder() / "bin/python"

    outcome = run_cell(tmp_path, stack.cell, "--check", "health,transformers", python=python, on_path=list(hub))

    assert outcome.statuses == {"health": "failed", "transformers": "failed"}
    for name in outcome.statuses:
        assert "huggingface-hub==1.2.3" in outcome.check(name)["reason"]
        assert "made for this torch" not in outcome.log(name)
