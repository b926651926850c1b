"""Stacks that are broken as published, with no help from us. Each must go red."""

import json
import subprocess
import sys

import pytest

from tests import guides
from tests.frameworks.product import ROOT, assert_failed, environment, run_cell
from tests.frameworks.stacks import stack

pytestmark = pytest.mark.frameworks

OLD_LIGHTNING = "torch==1.13.1 pytorch-lightning==1.8.6 torchmetrics==0.11.4 numpy==1.26.4 six"

BREAKAGES = {
    "torch 2.0.1 with NumPy 2": (
        stack("==3.10.*", "torch==2.0.1 numpy==2.2.6"),
        "pytorch-2.0-cpu-single/standalone",
        "Numpy is not available",
    ),
    "torch 2.0.1 compiling on Python 3.11": (
        stack("==3.11.*", "torch==2.0.1 numpy==1.26.4 setuptools==69.5.1"),
        "pytorch-2.0-cpu-single/bert-inductor",
        "Python 3.11+ not yet supported for torch.compile",
    ),
    "Lightning 1.8.6 with a new setuptools": (
        stack("==3.10.*", f"{OLD_LIGHTNING} setuptools>=84"),
        "pytorch-1.13-cpu-gloo/lightning",
        "No module named 'pkg_resources'",
    ),
    "TensorFlow 1.15.5 with protobuf 4": (
        stack("==3.7.*", "tensorflow==1.15.5 protobuf==4.24.4 numpy==1.18.5 h5py==2.10.0"),
        "tensorflow-1.15-cpu-single/standalone",
        "Descriptors cannot not be created directly",
    ),
    "tensorflow-cpu 2.12.1 with Addons": (
        stack("==3.10.*", "tensorflow-cpu==2.12.1 numpy==1.24.3"),
        "tensorflow-2.12-cpu-single/addons",
        "undefined symbol",
    ),
    "TensorFlow 2.19 with a new setuptools": (
        stack("==3.12.*", "tensorflow-cpu==2.19.0 setuptools>=82"),
        "tensorflow-2.19-cpu-single/tensorboard",
        "the `tensorboard` command does not start",
    ),
}


@pytest.mark.parametrize(("broken", "job", "saying"), BREAKAGES.values(), ids=BREAKAGES)
def test_a_broken_stack_is_caught(broken, job, saying, tmp_path):
    cell, check = job.split("/")
    outcome = run_cell(tmp_path, cell, "--check", check, python=broken.python(), kind="sabotaged")

    assert_failed(outcome, check, saying)


def test_the_manuals_grid_of_pythons_and_numpys_is_red_for_numpy_2_alone(tmp_path):
    [noxfile], [grid] = guides.blocks("axes.md", "python"), guides.blocks("axes.md", "text")
    (tmp_path / "noxfile.py").write_text(noxfile)

    def nox(*arguments):
        command = [sys.executable, "-m", "nox", "-s", *arguments]
        variables = environment(PYTHONPATH=str(ROOT))
        return subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True).stdout

    nox("pytorch-2.0-cpu-single", "--", "--on", "local")

    assert grid in nox("report")
    [cause] = json.loads(nox("report", "--", "--format", "json"))["causes"]
    assert "built for another NumPy" in cause["cause"]
