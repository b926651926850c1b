"""Released projects get, case for case, the outcomes that they get by hand."""

import shutil

import pytest

from dlmatrix.matrix.catalog import CATALOG
from dlmatrix.runners.cli.init.command import init
from dlmatrix.runners.packages.venv_cache import built_environment
from dlmatrix.runners.support.cancellation import NEVER
from tests.libraries.by_hand import outcomes_by_hand, unpacked_sdist
from tests.libraries.toys import cases

pytestmark = pytest.mark.slow
CELL = "pytorch-2.13-cpu-single"


@pytest.mark.parametrize(
    ("pin", "tests", "env"),
    [
        ("einops==0.8.2", "einops/tests/test_einsum.py", {"EINOPS_TEST_BACKENDS": "numpy,torch"}),
        ("linear-operator==0.6.1", "test/utils/test_toeplitz.py", {}),
        ("torch-einops-utils==0.2.11", "tests/test_shape.py", {}),
    ],
)
def test_case_for_case(project, tmp_path, pin, tests, env):
    python = built_environment(CATALOG.specs()[CELL].image, None, NEVER)
    source = unpacked_sdist(pin, tmp_path)
    expected = outcomes_by_hand(source, python, tmp_path, ["."], [tests], env)

    shutil.copytree(source, project.folder, dirs_exist_ok=True)
    project._write_noxfile = lambda: None
    # The cell is named in the noxfile, whatever versions init would choose.
    init(project.folder, [])
    noxfile = project.folder / "noxfile.py"
    noxfile.write_text(noxfile.read_text().replace(".only(", f".only({CELL!r},"))
    project.nox("-s", CELL, "--", "--python", python, "--pytest-args", tests, env=env)

    assert "passed" in expected.values()
    assert cases(project, "tests") == expected
