"""`health` passes ten large stacks, and names each thing that is then broken in them."""

import pytest

from tests.frameworks.large_stacks import STACKS, cutting_short, installing, losing, removing
from tests.frameworks.product import assert_failed, assert_passed

pytestmark = pytest.mark.frameworks

# A change, and what the failure has to say of it.
FOR_NUMPY_1 = installing("scikit-learn==1.2.2"), "`import sklearn` fails: ValueError: numpy.dtype size changed"
FOR_PROTOBUF_3 = installing("tensorboardx==2.4", "six"), "`import tensorboardX` fails: TypeError: Descriptors cannot"
NO_LIBGL = losing("libGL.so.1", "opencv_python.libs/libQt*"), "libGL.so.9: cannot open"
NO_LIBGOMP = losing("libgomp.so.1", "lightgbm/lib/*.so"), "`import lightgbm` fails: OSError: libgomp.so.9: cannot open"
NO_MARKUPSAFE = removing("markupsafe"), "`import jinja2` fails: ModuleNotFoundError: No module named 'markupsafe'"
NEW_JINJA = installing("flask==1.1.4"), "`import flask` fails: ImportError: cannot import name 'escape' from 'jinja2'"
NO_TF_KERAS = removing("tf-keras"), "Keras 3, but this is not yet supported in Transformers"
OLD_DATASETS = installing("datasets==2.14.4"), "`import datasets` fails: ImportError: cannot import name 'HfFolder'"
OTHER_TORCH = installing("torchvision==0.21.0"), "operator torchvision::nms does not exist"
OTHER_TENSORFLOW = installing("tensorflow-addons==0.21.0"), "_distort_image_ops.so: undefined symbol"
CUT_H5PY = cutting_short("h5py/_errors.*.so"), "file too short"
CUT_SENTENCEPIECE = cutting_short("sentencepiece/*.so"), "file too short"

BREAKS = {
    "notebook": [FOR_NUMPY_1, NEW_JINJA, CUT_H5PY],
    "kaggle": [FOR_PROTOBUF_3, NO_LIBGOMP, OLD_DATASETS],
    "hugging face": [FOR_PROTOBUF_3, OLD_DATASETS, CUT_SENTENCEPIECE],
    "hugging face on tensorflow": [NO_TF_KERAS, FOR_PROTOBUF_3, CUT_SENTENCEPIECE],
    "tensorflow of 2023": [FOR_PROTOBUF_3, NO_MARKUPSAFE, OTHER_TENSORFLOW],
    "jax": [FOR_NUMPY_1, FOR_PROTOBUF_3, CUT_SENTENCEPIECE],
    "cuda": [OTHER_TORCH, FOR_NUMPY_1, NO_MARKUPSAFE],
    "serving": [FOR_NUMPY_1, FOR_PROTOBUF_3, NEW_JINJA],
    "simulation": [NO_LIBGL, FOR_NUMPY_1, NO_MARKUPSAFE],
    "conda": [FOR_PROTOBUF_3, NEW_JINJA, CUT_H5PY],
}


@pytest.mark.parametrize("name", STACKS)
def test_a_healthy_stack_passes(name, tmp_path):
    assert_passed(STACKS[name].health(tmp_path), "health")


@pytest.mark.parametrize("name", STACKS)
def test_each_break_is_named(name, tmp_path):
    changes, causes = zip(*BREAKS[name], strict=True)

    outcome = STACKS[name].health(tmp_path, *changes)

    assert_failed(outcome, "health", "FAILED: ")
    failure = outcome.log("health").rpartition("FAILED: ")[2]
    assert [cause for cause in causes if cause not in failure] == [], failure
