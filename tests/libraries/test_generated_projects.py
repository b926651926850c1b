"""Each generated project gets, from `init` and `run`, the packages, the cases and the outcomes that it gets by hand."""

import compileall
import os
import py_compile
import shutil
import sys
import zipfile

import pytest

from dlmatrix.container_tests.harness.pip_config import uv_variables
from tests.libraries.by_hand import as_recorded, by_hand, download
from tests.libraries.generated import BACK_ENDS, Generated, fill_wheelhouse
from tests.project import OwnNoxfile, laptop_environment

pytestmark = pytest.mark.lab


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(metafunc.config.getoption("examples") or 8))


def with_bytecode(wheel):
    """Packs a wheel anew with its modules compiled, which would otherwise be most of each project's time."""
    folder = wheel.with_suffix("")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    compileall.compile_dir(folder, quiet=2, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
    with zipfile.ZipFile(wheel, "w") as archive:
        for path in filter(os.path.isfile, folder.rglob("*")):
            archive.write(path, path.relative_to(folder))
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    """One user's variables. All the projects share that user's caches."""
    home, wheels = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("wheels")
    real = ["pytest", "editables", *(name for name in BACK_ENDS if name != "setup.py")]
    for wheel in download(real, wheels, "wheels", os.environ | uv_variables(os.environ)):
        if wheel.name.endswith("-any.whl"):
            with_bytecode(wheel)
    fill_wheelhouse(wheels)
    (home / ".config/uv").mkdir(parents=True)
    (home / ".config/uv/uv.toml").write_text(f"index = [{{url = '{wheels}', format = 'flat', default = true}}]")
    return laptop_environment(home) | {"PIP_CONFIG_FILE": os.devnull, "UV_OFFLINE": "1", "AWS_REGION": "us-west-2"}


def test_as_by_hand(seed, env, tmp_path):
    generated = Generated(seed, tmp_path / "ours/top")
    project = OwnNoxfile(generated.folder)
    done = project.dlmatrix("init", env=env | generated.env)
    assert done.returncode == 0, done.stdout

    for turn in ("first", "second"):
        shutil.copytree(tmp_path / "ours", tmp_path / turn, symlinks=True, ignore=shutil.ignore_patterns("results"))
        copy = tmp_path / turn / generated.folder.relative_to(tmp_path / "ours")
        expected, printed = by_hand(
            copy,
            tmp_path / turn,
            sys.executable,
            generated.install,
            env | generated.env_by_hand,
            before_pytest=lambda copy=copy: generated.remove_what_the_wheel_lacks(copy),
        )
        done = project.dlmatrix("run", generated.cell, "--reuse", env=env | generated.env)
        found = as_recorded(project.result(generated.cell))

        story = f"{generated.choices}\n{done.stdout}\n{printed}"
        assert expected.cases or generated.choices["fault"] == "a conflict", story
        assert (found, done.returncode == 0) == (expected, expected.passed), story
        if not generated.edit():
            break
