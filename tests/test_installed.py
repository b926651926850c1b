"""dlmatrix as an installed package, used from a folder of the user's, on real torch."""

import json
import os
import subprocess
import sys
import zipfile

import pytest
from uv import find_uv_bin

from dlmatrix.runners.support.files import files_under
from tests import guides
from tests.project import REPOSITORY

pytestmark = pytest.mark.lab
MAIN_JOB = "dlmatrix -s pytorch-2.13-cpu-gloo -- --on local --check collectives"


def uv(*arguments):
    subprocess.run([find_uv_bin(), "--quiet", *map(str, arguments)], check=True)


def install(folder, source):
    uv("venv", "--python", sys.executable, folder)
    uv("pip", "install", "--python", folder, source)
    return folder


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    uv("build", "--out-dir", folder, REPOSITORY)
    return folder


@pytest.fixture(scope="module")
def installed(dist):
    return install(dist / "venv", next(dist.glob("*.whl")))


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "mes données").mkdir()
    return tmp_path / "mes données"


def shell(script, venv, folder, code=0):
    """With the user's own pip settings and cache, so that torch is installed once."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "DLMATRIX_", "PYTHON"))}
    env |= {"PATH": f"{venv}/bin:{env['PATH']}", "AWS_EC2_METADATA_DISABLED": "true", "DOCKER_HOST": "unix:///none"}
    done = subprocess.run(["sh", "-c", f"exec 2>&1\n{script}"], cwd=folder, env=env, text=True, stdout=subprocess.PIPE)
    assert done.returncode == code, done.stdout
    assert "Traceback" not in done.stdout
    return done.stdout


def statuses(folder):
    [path] = folder.glob("results/*/*/result.json")
    checks = json.loads(path.read_text())["checks"]
    return {check["name"]: check["status"] for check in checks if check["status"] != "skipped"}


def test_the_wheel_holds_one_package_with_every_file_of_the_three_folders(dist):
    with zipfile.ZipFile(next(dist.glob("*.whl"))) as wheel:
        names = {name for name in wheel.namelist() if ".dist-info/" not in name}
    folders = [REPOSITORY / name for name in ("matrix", "runners", "container_tests")]
    sources = {f"dlmatrix/{path.relative_to(REPOSITORY)}" for folder in folders for path in files_under(folder)}

    assert "dlmatrix/container_tests/harness/job.sh" in sources
    assert names == {"dlmatrix/__init__.py", "dlmatrix/py.typed", *sources}


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_the_main_job_from_any_folder(kind, dist, installed, folder):
    if kind == "git" and not (REPOSITORY / ".git").exists():
        pytest.skip("this is not a git checkout")
    source = f"git+{REPOSITORY.as_uri()}" if kind == "git" else next(dist.glob("*.tar.gz"))
    venv = installed if kind == "wheel" else install(dist / kind, source)
    (folder / "noxfile.py").write_text("raise SystemExit('a noxfile that is not for us')")
    (folder / "pyproject.toml").write_text("[tool.dlmatrix]\nrun-id = 'from-the-file'")

    def files_installed():
        return {path for path in venv.rglob("*") if "__pycache__" not in path.parts}

    before = files_installed()
    shell(MAIN_JOB, venv, folder)

    assert statuses(folder) == {"collectives": "passed"}
    assert (folder / "results/from-the-file").is_dir()
    assert files_installed() == before


def test_the_guide_to_your_own_matrix(installed, folder):
    shell(guides.script("your-matrix.md"), installed, folder)
    assert statuses(folder) == {"standalone": "passed", "smoke": "passed"}
    assert (folder / ".github/workflows/dlmatrix.yml").is_file()

    [extended] = guides.blocks("your-matrix.md", "python")
    (folder / "noxfile.py").write_text(extended)
    assert "kept   noxfile.py" in shell("dlmatrix init", installed, folder)
    listing = shell("dlmatrix -l", installed, folder)
    for cell in ("mlx-0.30-cpu-single", "pytorch-nightly-cpu-gloo", "pytorch-2.10-gpu-nccl"):
        assert cell in listing
    assert "pytorch-2.1-" not in listing


def test_the_guide_to_your_library(installed, folder):
    declared = '[project]\nname = "doubler"\nversion = "1"\ndependencies = ["torch>=2.12,<2.14"]\n'
    declared += '[dependency-groups]\ntest = ["six"]'
    (folder / "pyproject.toml").write_text(declared)
    (folder / "src").mkdir()
    (folder / "src/doubler.py").write_text("import torch\ndef double(x): return 2 * torch.tensor(x)")
    (folder / "tests").mkdir()
    (folder / "tests/test_it.py").write_text("import doubler, six\ndef test_double(): assert doubler.double(2) == 4")
    shell("dlmatrix init", installed, folder)
    [shown] = guides.blocks("your-library.md", "python")
    assert (folder / "noxfile.py").read_text().endswith(shown)

    # On one version, as each takes gigabytes.
    (folder / "noxfile.py").unlink()
    (folder / "pyproject.toml").write_text(declared.replace("2.12", "2.13"))
    said = shell(guides.script("your-library.md"), installed, folder)
    assert "Passed. 2 of 2 cells ran" in said
    assert "With no floor to go to: six" in " ".join(said.split())
    assert "tests/test_it.py::test_double" in shell("dlmatrix report --verbose", installed, folder)

    (folder / "src/doubler.py").write_text("def double(x): return x")
    shell("dlmatrix run '*'; dlmatrix report '*' --strict", installed, folder, code=1)


def test_help(installed, folder):
    assert "--max-cost USD" in shell("dlmatrix run --help", installed, folder)


@pytest.mark.parametrize("command", ["dlmatrix", "python -m nox -s"])
def test_a_cell_passes_beside_the_users_own_matrix_and_runners(installed, folder, command):
    (folder / "matrix.py").write_text("VERSION = '1.0.0'")
    (folder / "runners").mkdir()
    (folder / "runners/__init__.py").write_text("SCRIPT = 'check.py'")
    (folder / "container_tests").mkdir()
    (folder / "container_tests/__init__.py").write_text("NAME = 'mine'")
    (folder / "check.py").write_text("import six")
    (folder / "noxfile.py").write_text(
        "import sys; sys.path.insert(0, '.')\n"
        "import container_tests, matrix, runners\n"
        "from dlmatrix import Check, Image, Matrix, register\n"
        "register(Matrix([Image('toy', matrix.VERSION, 'cpu')], [Check(container_tests.NAME, runners.SCRIPT)]))"
    )
    shell(f"{command} toy-1.0-cpu-single -- --python {installed} --with six", installed, folder)

    assert statuses(folder) == {"mine": "passed"}
