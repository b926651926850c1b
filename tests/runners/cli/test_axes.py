"""Axes, moving versions and --accelerator, from a noxfile to the report, on real uv."""

import json
import os
import shutil
import sys
import venv
from contextlib import closing
from pathlib import Path

import pytest

from tests.libraries.toys import Wheelhouse, make_wheel
from tests.project import CELL, Project
from tests.search.dated_index import DatedIndex

HERE = "{}.{}".format(*sys.version_info)
GPU_CELL = "toy-1.0-gpu-single"


def report(project, *flags):
    project.nox("-s", "report", "--", "--format", "json", "--output", "report.json", *flags)
    return json.loads((project.folder / "report.json").read_text())


def wheel_for_python(folder, name, version, tag):
    wheel = Path(make_wheel(folder, name, version))
    wheel.rename(wheel.with_name(f"{name}-{version}-{tag}-none-any.whl"))


@pytest.fixture(scope="module")
def across_digits(tmp_path_factory):
    """One run of a framework whose check breaks with digits 2, and which cannot have digits 3 or 4."""
    project = Project(tmp_path_factory.mktemp("axes") / "project")
    wheelhouse = Wheelhouse(project)
    for version in ("1.0", "1.5", "2.0"):
        wheelhouse.add("digits", version)
    wheelhouse.add("digits", "3.0", requires="toy>=2")
    wheel_for_python(wheelhouse.folder, "digits", "4.0", "py2")
    project.images = ['Image("toy", "1.0.0", "cpu", wheels=["toy==1.0.0", "digits==1.0"])']
    project.axes = {"python": HERE, "digits": ["1", "2", "3", "4"]}
    project.check("adds", "import digits; assert digits.version < '2'", ".py")
    project.env = wheelhouse.env
    project.nox("-s", "run", "--", CELL, env=wheelhouse.env)
    return project


def test_each_cell_holds_what_its_name_says_or_says_why_it_cannot_exist(across_digits):
    results = [across_digits.result(f"{CELL}-py{HERE}-digits{major}") for major in "1234"]

    assert [result["status"] for result in results] == ["passed", "failed", "skipped", "skipped"]
    assert [result["packages"].get("digits") for result in results[:2]] == ["1.5", "2.0"]
    assert results[0]["cell_parts"]["axes"] == {"python": HERE, "digits": "1"}
    assert results[2]["reason"].startswith(f"cannot exist: on Python {HERE}, ")
    assert "depends on toy>=2" in results[2]["reason"]
    assert "no wheels with a matching Python" in results[3]["reason"]
    assert "\n" not in results[2]["reason"]


def test_the_gate_excuses_what_cannot_exist(across_digits):
    whole = report(across_digits, "--strict", "*-digits[134]")

    assert whole["gate"]["passed"]
    assert [bool(cell["impossible"]) for cell in whole["cells"]] == [False, True, True]


@pytest.mark.slow
def test_the_session_of_a_cell_that_cannot_exist_is_skipped(across_digits):
    run = across_digits.nox("-s", f"{CELL}-py{HERE}-digits3", env=across_digits.env)

    assert run.returncode == 0, run.stdout
    assert "skipped: it cannot exist" in run.stdout


@pytest.mark.slow
def test_a_skip_is_void_once_the_cell_has_other_wheels(across_digits, monkeypatch):
    monkeypatch.setattr(across_digits, "images", ['Image("toy", "1.0.1", "cpu", wheels="toy==1.0.1")'])

    assert report(across_digits, "--strict", "*-digits3")["gate"]["obstacles"] == ["1 check did not run"]


@pytest.mark.slow
def test_what_only_the_machine_lacks_is_an_error(project):
    wheelhouse = Wheelhouse(project)
    project.axes = {"python": "3.99"}
    project.check("hello", "true")
    project.nox("-s", CELL, env=wheelhouse.env | {"UV_PYTHON_DOWNLOADS": "never"})

    assert project.result()["status"] == "error"
    assert "could neither find nor download" in project.result()["reason"]


def test_an_interpreter_of_another_python_than_the_cell_is_an_error(project, tmp_path):
    venv.create(tmp_path / "venv", symlinks=True)
    wheel = make_wheel(tmp_path / "wheels", "toy", "1.0.0")
    shutil.unpack_archive(wheel, tmp_path / f"venv/lib/python{HERE}/site-packages", "zip")
    project.images = ['Image("toy", "1.0.0", "cpu", wheels="toy==1.0.0")']
    project.axes = {"python": "3.99"}
    project.check("hello", "true")
    project.nox("-s", CELL, "--", "--python", tmp_path / "venv/bin/python")

    assert project.result()["status"] == "error"
    assert "and this cell is for Python 3.99" in project.result()["reason"]


@pytest.mark.slow
def test_a_misspelt_package_is_an_error_and_never_a_skip(project):
    wheelhouse = Wheelhouse(project)
    project.axes = {"nunpy": "2"}
    project.check("hello", "true")
    project.nox("-s", CELL, env=wheelhouse.env)

    assert project.result()["status"] == "error"
    assert "Check the package's name" in project.result()["reason"]


@pytest.mark.slow
def test_with_cannot_replace_the_package_of_an_axis(project):
    wheelhouse = Wheelhouse(project)
    for version in ("1.0", "2.0"):
        wheelhouse.add("digits", version)
    wheelhouse.add("modern", "1.0", requires="digits>=2")
    project.axes = {"digits": "1"}
    project.check("hello", "true")
    project.nox("-s", CELL, "--", "--with", "modern", env=wheelhouse.env)

    assert project.result()["status"] == "failed"
    assert "modern depends on digits>=2" in project.result()["reason"]


def test_latest_and_nightly_follow_the_index(project):
    wheelhouse = Wheelhouse(project)
    project.images = [f'Image("toy", "{version}", "cpu", wheels="toy")' for version in ("latest", "nightly")]
    project.check("tell", 'echo "$DLMATRIX_JOB_VERSION"')

    def found():
        run = project.nox("-s", "run", "--", "toy-*", env=wheelhouse.env)
        assert run.returncode == 0, run.stdout
        return [project.result(f"toy-{version}-cpu-single")["version"] for version in ("latest", "nightly")]

    wheelhouse.add("toy", "2.15.0.dev1")
    assert found() == ["2.0.0", "2.15.0.dev1"]
    wheelhouse.add("toy", "2.15.0")
    wheelhouse.add("toy", "2.16.0.dev1")
    assert found() == ["2.15.0", "2.16.0.dev1"]
    assert project.log("tell", "toy-nightly-cpu-single").read_text() == "2.16\n"


def test_each_model_is_run_required_and_repeated_by_itself(project):
    project.images = ['Image("toy", "1.0.0", "gpu")']
    project.check("hello", "true")

    def run_on(product, *flags):
        program = project.write("bin/nvidia-smi", f'#!/bin/sh\necho "GPU 0: {product} (UUID: GPU-1)"')
        program.chmod(0o755)
        path = f"{program.parent}:{os.environ['PATH']}"
        return project.nox("-s", "run", "--", GPU_CELL, "--python", sys.executable, *flags, env={"PATH": path})

    def gate(models):
        whole = report(project, "--strict", "--accelerator", models)
        return whole["gate"]["obstacles"]

    assert run_on("Tesla T4", "--accelerator", "t4,a100").returncode == 1
    assert [project.result(f"{GPU_CELL}.{model}")["status"] for model in ("t4", "a100")] == ["passed", "error"]
    assert project.outcome("hello", f"{GPU_CELL}.a100")["rerun"].endswith("--check hello --accelerator A100")
    assert gate("T4,A100") == ["1 check had no verdict", "1 check did not run"]

    again = run_on("NVIDIA A100-SXM4-40GB", "--failed")
    assert again.returncode == 0, again.stdout
    assert len(project.result_files(f"{GPU_CELL}.t4")) == 1
    assert gate("T4,A100") == []
    assert gate("T4,A100,H100") == ["1 check did not run"]


@pytest.mark.slow
def test_a_cell_that_only_the_python_flag_rules_out_is_an_error(across_digits):
    across_digits.axes, axes = {"digits": "4"}, across_digits.axes
    across_digits.nox("-s", CELL, "--", "--python", HERE, "--results", "flagged", env=across_digits.env)
    across_digits.axes = axes

    [path] = across_digits.folder.glob("flagged/*/*/result.json")
    assert json.loads(path.read_text())["reason"].endswith("Drop --python.")


@pytest.mark.slow
def test_latest_never_settles_for_an_older_patch_nor_for_a_package_of_another_name(project):
    wheelhouse = Wheelhouse(project)
    wheel_for_python(wheelhouse.folder, "toy", "2.0.1", "py315")
    project.images = [f'Image("{name}", "latest", "cpu", wheels="toy")' for name in ("toy", "other")]
    project.axes = {"python": HERE}
    project.check("hello", "true")
    project.nox("-s", "run", "--", "*", env=wheelhouse.env)

    assert project.result("toy-*")["status"] == "skipped"
    assert "declare package=" in project.result("other-*")["reason"]


@pytest.mark.slow
def test_an_exact_version_runs_although_it_was_yanked(project, tmp_path):
    with closing(DatedIndex(tmp_path / "index")) as index:
        index.add("digits", "1.2.3")
        index.yanked.add("digits-1.2.3-py3-none-any.whl")
        project.images = ['Image("toy", "1.0.0", "cpu", wheels="toy==1.0.0")']
        project.axes = {"python": HERE, "digits": "1.2.3"}
        project.check("hello", "import digits", ".py")
        project.nox("-s", CELL, env=index.env)

    assert project.result()["status"] == "passed"
