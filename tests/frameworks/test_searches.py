"""Real breakages and a real library's oldest torch, found on the real package index."""

import subprocess
import sys

import pytest

from tests.frameworks.product import ROOT, environment

pytestmark = pytest.mark.frameworks


def search(folder, image, script, *arguments):
    """Runs a session in a project that has this image, with the catalog's checks and the script as `mine`."""
    (folder / "mine.py").write_text(script)
    (folder / "noxfile.py").write_text(
        "from dlmatrix import CATALOG, Check, Image, Matrix, register\n"
        f"register(Matrix([{image}], [*CATALOG.checks, Check('mine', 'mine.py')]))"
    )
    session, *rest = arguments
    command = [sys.executable, "-m", "nox", "-s", session, "--", *rest, "--on", "local"]
    done = subprocess.run(command, cwd=folder, env=environment(PYTHONPATH=str(ROOT)), stdout=subprocess.PIPE, text=True)
    print(done.stdout)
    return done


def test_numpy_2_broke_torch_2_0(tmp_path):
    image = 'Image("pytorch", "2.0.1", "cpu", wheels=["torch==2.0.1", "numpy"], python="==3.10.*")'
    ends = "--good", "2024-06-01", "--bad", "2024-08-01"
    said = search(tmp_path, image, "", "bisect", "pytorch-2.0-cpu-single", "--check", "standalone", *ends).stdout

    assert "last good 2024-06-15, first bad 2024-06-16" in said
    assert "numpy: last good 1.26.4, first bad 2.0.0" in said


def test_protobuf_4_broke_tensorflow_1(tmp_path):
    image = 'Image("tensorflow", "1.15.5", "cpu", wheels=["tensorflow==1.15.5"], python="==3.7.*")'
    ends = "--good", "2022-03-01", "--bad", "2022-09-01"
    said = search(tmp_path, image, "", "bisect", "tensorflow-1.15-cpu-single", "--check", "standalone", *ends).stdout

    assert said.startswith("protobuf 4.21.")
    assert "last good 3.20." in said


def test_pyarrow_21_broke_datasets_2_14(tmp_path):
    image = 'Image("datasets", "2.14.4", "cpu", wheels=["datasets==2.14.4"], python="==3.11.*")'
    ends = "--good", "2025-06-01", "--bad", "2025-09-01"
    said = search(tmp_path, image, "import datasets", "bisect", "*-single", "--check", "mine", *ends).stdout

    assert "pyarrow: last good 20.0.0, first bad 21.0.0" in said


def test_opacus_needs_a_newer_torch_than_it_declares(tmp_path):
    """It uses nn.RMSNorm, which came with torch 2.4.0."""
    image = 'Image("pytorch", "2.4.1", "cpu", wheels=["torch==2.4.1", "numpy"], python="==3.11.*")'
    script = "import opacus, torch\nopacus.GradSampleModule(torch.nn.Linear(2, 1))(torch.ones(3, 2)).sum().backward()"
    flags = "--check", "mine", "--with", "opacus==1.5.4", "--package", "torch<2.5", "--strict", "--confirm", "1"
    done = search(tmp_path, image, script, "supported", "pytorch-2.4-cpu-single", *flags)

    assert "works with torch>=2.4.0,<=2.4.1\n" in done.stdout
    assert (done.returncode, "torch>=2.0, takes in what does not work" in done.stdout) == (1, True)


def test_cython_3_broke_the_build_of_pyyaml_5(tmp_path):
    image = 'Image("six", "1.16.0", "cpu", wheels=["six==1.16.0"], python="==3.11.*")'
    flags = "--check", "mine", "--with", "pyyaml==5.4.1", "--good", "2023-07-01", "--bad", "2023-07-31"
    said = search(tmp_path, image, "import yaml", "bisect", "*-single", *flags, "--confirm", "1").stdout

    assert said.startswith("cython 3.0.0, as a build tool, broke")
    assert "first bad 2023-07-17" in said
