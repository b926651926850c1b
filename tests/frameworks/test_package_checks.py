"""A package's own check runs beside any framework, and goes red there when the package is broken."""

import pytest

from tests.frameworks.faults import Fault
from tests.frameworks.product import assert_passed, run_cell
from tests.frameworks.stacks import Stack

pytestmark = [
    pytest.mark.frameworks,
    pytest.mark.parametrize("cell", ["pytorch-2.13-cpu-single", "jax-0.10-cpu-single"]),
]


def with_opencv(cell):
    return Stack.of(cell).plus("opencv-python-headless")


def test_opencv_passes_where_it_is_found(cell, tmp_path):
    assert_passed(run_cell(tmp_path, cell, "--check", "opencv", python=with_opencv(cell).python()), "opencv")


def test_a_fault_of_opencv_is_caught(cell, tmp_path):
    code = "cv2.warpAffine = lambda image, *a: image"
    fault = Fault("opencv", "", code, "the warped image: got", cell=cell, package="cv2", stack=with_opencv(cell))
    fault.assert_caught(tmp_path)
