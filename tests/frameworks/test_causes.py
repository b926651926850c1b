"""A stack that lacks something fails with the cause and the remedy, and a harmless gap is only a warning."""

import os
import shutil
from pathlib import Path

import pytest

from dlmatrix.matrix.catalog import CATALOG
from dlmatrix.runners.packages.venv_cache import built_environment
from dlmatrix.runners.support.cancellation import NEVER
from tests.container_tests.packages import add_package
from tests.frameworks import replicas, stacks
from tests.frameworks.product import Patch, assert_failed, assert_passed, run_cell

CELL = "pytorch-2.13-cpu-single"
slow = pytest.mark.frameworks


@pytest.fixture
def site(tmp_path):
    """A folder of packages on top of the stack's."""
    folder = tmp_path / "site"
    folder.mkdir()
    return folder


def path_without(program, folder):
    """A PATH that has every program of this one's but one."""
    folder.mkdir()
    for entry in map(Path, os.environ["PATH"].split(os.pathsep)):
        for path in entry.glob("*"):
            if path.name != program and not (folder / path.name).is_symlink():
                (folder / path.name).symlink_to(path)
    assert not shutil.which(program, path=folder)
    return str(folder)


@pytest.mark.lab
@pytest.mark.parametrize(
    ("package", "error"),
    [
        ("torchaudio", "OSError('libtorchaudio.so: undefined symbol: _ZN2at3foo')"),
        ("torchvision", "RuntimeError('operator torchvision::nms does not exist')"),
    ],
)
def test_a_package_that_is_installed_and_does_not_load_fails(package, error, site):
    """The cell's own wheels have neither, so only finding it makes its check run."""
    add_package(site, package, "1.0", f"raise {error}")

    outcome = run_cell(site.parent, CELL, "--check", package, on_path=[site], kind="sabotaged")

    assert_failed(outcome, package, "Traceback")
    assert f"Install the build of {package} that was made for this torch" in outcome.check(package)["reason"]


@pytest.mark.lab
def test_an_error_that_is_not_of_compiled_code_is_not_blamed_on_the_build(site):
    refusal = "huggingface-hub<1.0 is required for a normal functioning of this module"
    add_package(site, "torchvision", "1.0", f"raise ImportError({refusal!r})")

    outcome = run_cell(site.parent, CELL, "--check", "torchvision", on_path=[site], kind="sabotaged")

    assert_failed(outcome, "torchvision", refusal)
    assert "made for this torch" not in outcome.log("torchvision")


@pytest.mark.lab
@pytest.mark.parametrize(("name", "status"), [("OLD", "passed"), ("NEW", "failed")])
def test_a_conflict_is_a_warning_until_it_breaks_an_import(name, status, site):
    add_package(site, "cloudcore", "1.0", "OLD = 1")
    add_package(site, "cloudsdk", "2.0", f"from cloudcore import {name}", requires=["cloudcore>=2"])

    health = run_cell(site.parent, CELL, "--check", "health", on_path=[site], kind="sabotaged").check("health")

    assert health["status"] == status
    [said] = health["warnings"] or [health["reason"]]
    assert "cloudsdk 2.0 requires cloudcore>=2, but cloudcore 1.0 is installed" in said


@pytest.mark.lab
def test_a_shipped_package_with_no_check_of_its_own_has_to_import(site):
    add_package(site, "frames", "1.0", "raise ValueError('numpy.dtype size changed')")
    noxfile = site.parent / "noxfile.py"
    image = f'Image("pytorch", "2.13.0", "cpu", wheels={CATALOG.specs()[CELL].image.wheels!r}, ships=["frames"])'
    noxfile.write_text(f"from dlmatrix import *\nregister(Matrix([{image}], CATALOG.checks))")
    python = built_environment(CATALOG.specs()[CELL].image, None, NEVER)

    outcome = run_cell(site.parent, CELL, "--check", "health", python=python, noxfile=noxfile, on_path=[site])

    assert_failed(outcome, "health", "the image ships frames, but `import frames` fails: ValueError")


@slow
def test_compiling_names_the_compiler_that_it_lacks(tmp_path):
    outcome = run_cell(tmp_path, CELL, "--check", "bert-inductor", env={"CXX": "no-such-c++"}, kind="sabotaged")

    assert_failed(outcome, "bert-inductor", "needs a C++ compiler, and finds no no-such-c++. Install")


@slow
def test_compiling_names_openssl(tmp_path):
    variables = {"PATH": path_without("openssl", tmp_path / "bin")}

    outcome = run_cell(tmp_path, CELL, "--check", "bert-inductor", env=variables, kind="sabotaged")

    assert_failed(outcome, "bert-inductor", "runs the `openssl` program")


@slow
def test_compiling_names_pythons_headers(tmp_path):
    without_headers = """
        import sysconfig
        real = sysconfig.get_path
        sysconfig.get_path = lambda name, *a, **k: "/no/headers" if name == "include" else real(name, *a, **k)
    """
    outcome = run_cell(
        tmp_path, CELL, "--check", "bert-inductor", patch=Patch("torch", without_headers), kind="sabotaged"
    )

    assert_failed(outcome, "bert-inductor", "needs Python.h, which is not in /no/headers. Install")


@slow
class TestAudioFiles:
    """torchaudio 2.8 has no backend of its own, and AWS's image adds none."""

    CELL = "pytorch-2.8-cpu-single"
    # Whatever this machine has of FFmpeg and SoX, the image has neither.
    ONLY_SOUNDFILE = (("TORIO_USE_FFMPEG", "0"), ("TORCHAUDIO_USE_SOX", "0"))

    def run(self, folder, *more_wheels, **how):
        python = replicas.replica_of(self.CELL).plus(*more_wheels).python()
        return run_cell(folder, self.CELL, "--check", "torchaudio", python=python, env=dict(self.ONLY_SOUNDFILE), **how)

    def test_no_backend_is_a_warning(self, tmp_path):
        outcome = self.run(tmp_path)

        assert_passed(outcome, "torchaudio")
        assert "cannot load or save files" in outcome.check("torchaudio")["warnings"][0]

    def test_a_backend_is_used(self, tmp_path):
        outcome = self.run(tmp_path, "soundfile")

        assert_passed(outcome, "torchaudio")
        assert outcome.check("torchaudio")["metrics"]["file_round_trip"] == "checked"

    def test_a_backend_that_does_not_load_fails(self, site):
        add_package(site, "soundfile", "0.13", "raise OSError('cannot load library libsndfile.so')")

        outcome = self.run(site.parent, on_path=[site], kind="sabotaged")

        assert_failed(outcome, "torchaudio", "soundfile is installed, but torchaudio cannot use it")


@slow
def test_a_torchvision_that_was_built_for_another_torch_fails(tmp_path):
    """The real thing: the wheel is installed without the torch that it asks for."""
    other = replicas.replica_of("pytorch-2.8-cpu-single").python().parents[1]
    site = tmp_path / "site"
    site.mkdir()
    for path in other.glob("lib/*/site-packages/torchvision*"):
        (site / path.name).symlink_to(path)
    python = replicas.replica_of("pytorch-2.6-cpu-single").python()

    outcome = run_cell(
        tmp_path, "pytorch-2.6-cpu-single", "--check", "torchvision", python=python, on_path=[site], kind="sabotaged"
    )

    assert_failed(outcome, "torchvision", "torchvision does not load beside torch 2.6.0")


@slow
def test_a_horovodrun_that_does_not_start_fails(site):
    """Only the launcher imports PyYAML."""
    add_package(site, "yaml", "1.0", "import sys\nif 'horovodrun' in sys.argv[0]: raise ImportError('no libyaml')")
    python = stacks.WITH_HOROVOD.python()

    outcome = run_cell(site.parent, "tensorflow-2.12-cpu-horovod", python=python, on_path=[site], kind="sabotaged")

    assert_failed(outcome, "horovod", "the `horovodrun` command does not start")


@slow
def test_tf32_is_off_in_tensorflow(tmp_path):
    """It is on by default, and on an Ampere GPU would spoil the comparisons. The switch can be read anywhere."""
    spy = """
        import atexit
        atexit.register(lambda: print("TF32:", tensorflow.config.experimental.tensor_float_32_execution_enabled()))
    """
    python = stacks.Stack.of("tensorflow-2.21-cpu-single").python()
    outcome = run_cell(
        tmp_path, "tensorflow-2.21-cpu-single", "--check", "standalone", python=python, patch=Patch("tensorflow", spy)
    )

    assert "TF32: False" in outcome.log("standalone")
