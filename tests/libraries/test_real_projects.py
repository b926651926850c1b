"""Released projects get from `init` and `run` the verdict, the cases and the packages that they get by hand.

Each row of real_projects.tsv is a source distribution on PyPI: the framework to try it on, what its maintainer would
give `uv pip install`, the subset of a long suite, a variable that its tests read, and the flags that stand for an edit
which the noxfile needs. It runs on the newest pinned cell of that framework that `init` writes.
"""

import os
import re
import shlex
import shutil
import textwrap
from pathlib import Path

import pytest
from platformdirs import user_cache_path

from dlmatrix import CATALOG
from dlmatrix.matrix.tsv import read_table
from dlmatrix.runners.config.project import Project
from tests.libraries.by_hand import as_recorded, by_hand, unpacked_sdist
from tests.project import REPOSITORY, OwnNoxfile

pytestmark = pytest.mark.projects
ROWS = list(read_table(Path(__file__).with_name("real_projects.tsv")))


@pytest.fixture
def env():
    """The user's own home, for its caches and its Pythons. pip's settings would reach only one of the two sides."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "PIP_", "PYTEST_"))}
    env["XDG_CACHE_HOME"] = str(user_cache_path())
    return env | {"PIP_CONFIG_FILE": os.devnull, "NO_GCE_CHECK": "true", "PYTHONDONTWRITEBYTECODE": ""}


def framework_by_hand(result, scratch):
    """The Python of the cell, and the arguments that pin its framework."""
    python = next(Path.home().glob(f".pyenv/versions/{result['python']}/bin/python"), result["python"])
    name = {"pytorch": "torch", "jax": "jax", "tensorflow": "tensorflow-cpu"}[result["cell_parts"]["framework"]]
    (scratch / "excluded.txt").write_text("tensorflow" if name == "tensorflow-cpu" else "")
    (scratch / "cell.txt").write_text("\n".join(CATALOG.specs()[result["cell"]].image.wheels))
    files = ["--constraints", scratch / "cell.txt", "--excludes", scratch / "excluded.txt"]
    return python, [f"{name}=={result['version']}", *files]


@pytest.mark.parametrize("row", ROWS, ids=[row["release"] for row in ROWS])
def test_as_by_hand(row, env, tmp_path, tmp_path_factory, request):
    if row["release"] == "entmax==1.0":
        reason = "its setup.py imports torch without declaring it, which only dlmatrix gives to a build"
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    env |= dict([row["variable"].split("=")] if row["variable"] else [])
    source = unpacked_sdist(row["release"], tmp_path, env)
    # A project's own sources may be any host.
    assert "UV_NO_SOURCES" in env or not {"sources", "index"} & set(Project(source).table("tool", "uv"))
    project = OwnNoxfile(shutil.copytree(source, tmp_path / "ours" / source.name))
    (project.folder / "noxfile.py").unlink(missing_ok=True)  # beside which `init` would only print its lines
    started = project.dlmatrix("init", env=env)
    assert "found  tests" in started.stdout, started.stdout
    cells = project.dlmatrix("list", f"{row['framework']}-[0-9]*", env=env).stdout.split()
    cell = [name for name in cells if not name.endswith("-lowest")][-1]
    subset = ["--pytest-args", row["subset"]] if row["subset"] else []
    done = project.dlmatrix(cell, *subset, *shlex.split(row["edit"]), env=env)
    result = project.result()
    found = as_recorded(result)

    # Always at one path, so that the framework's bytecode is compiled once.
    scratch = tmp_path_factory.getbasetemp() / "by-hand"
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    python, pins = framework_by_hand(result, scratch)
    env["PYTHONPYCACHEPREFIX"] = str(tmp_path_factory.getbasetemp() / "bytecode")
    install = [*shlex.split(row["by_hand"]), *pins]
    expected, printed = by_hand(source, scratch, python, install, env, shlex.split(row["subset"]))

    story = f"{started.stdout}\n{done.stdout[-3000:]}\nBy hand:\n{printed[-3000:]}"
    print(f"{cell}: {'passed' if expected.passed else 'failed'} by hand, with {len(expected.cases)} cases")
    assert expected.packages or "Failed to build" in printed, story
    assert (found.passed, found.cases) == (expected.passed, expected.cases), story
    assert (done.returncode == 0) == expected.passed, story
    in_both = found.packages.keys() & expected.packages.keys()
    assert not [name for name in in_both if found.packages[name] != expected.packages[name]], story


def test_skorchs_floor_for_scikit_learn_is_false(env, tmp_path):
    project = OwnNoxfile(unpacked_sdist("skorch==1.4.0", tmp_path, env))
    arguments = ["skorch/tests/test_history.py", "-k", "not Multiprocessing", "--no-cov"]
    tests = f"Check('tests', '.', pytest=True, framework='pytorch', args={arguments}, timeout=1800)"
    cells = f"Matrix(CATALOG.images, [{tests}]).only('pytorch-2.13-cpu-single')"
    project.write("noxfile.py", f"from dlmatrix import *\nregister({cells}.across(resolution=['lowest', 'highest']))")
    done = project.dlmatrix("run", "*", "--on", "local", "--with", ".", "--with", "pytest-cov", env=env)

    assert [project.statuses(cell)["tests"] for cell in ("*-lowest", "*-highest")] == ["failed", "passed"], done.stdout
    assert "No module named 'sklearn.utils.metadata_routing'" in project.log("tests", "*-lowest").read_text()
    assert project.result("*-lowest")["packages"]["tqdm"] == "4.14.0"


def test_the_guide_from_tox(env, tmp_path):
    project = OwnNoxfile(unpacked_sdist("torch-kmeans==0.2.0", tmp_path, env))
    guide = (REPOSITORY / "docs/your-library.md").read_text().partition("## From tox")[2]
    shown = textwrap.dedent(re.search(r"\$ dlmatrix init\n(.*?) *```", guide, re.DOTALL)[1])
    assert project.dlmatrix("init", env=env).stdout.startswith(shown)

    noxfile = project.folder / "noxfile.py"
    noxfile.write_text(re.sub(r"Check\(.*\)", re.search(r"`(Check\(.*?\))`", guide)[1], noxfile.read_text()))
    done = project.dlmatrix("run", "*-lowest", env=env)
    assert (done.returncode, project.result()["floors"]["numpy"]) == (0, ">=1.18"), done.stdout
    assert list(project.folder.glob("results/**/.coverage"))
