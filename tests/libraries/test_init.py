"""What `dlmatrix init` reads in a project, and what it writes."""

import re
import subprocess
import sys

import pytest
import yaml

from dlmatrix.runners.cli.init.command import init
from dlmatrix.runners.cli.init.noxfile_text import snippet
from dlmatrix.runners.cli.init.survey import survey
from tests.libraries.toys import git
from tests.matrix.report.tools import tool
from tests.runners.cli.actions import evaluate, filled

PYPROJECT = """
    [project]
    name = "mylib"
    requires-python = ">=3.10"
    dependencies = ["numpy", "torch>=2.10,<2.13"]
    optional-dependencies = {dev = ["ruff"], test = ["six"]}
"""
SETUP_CFG = "[options]\ninstall_requires =\n  tensorflow-cpu==2.19.*\n[tool:pytest]\ntestpaths = qa"
PLAIN = "[project]\nname = 'a'\nversion = '1'\n"
POETRY = "build-system.requires = ['poetry-core']\n[tool.poetry.dependencies]\npython = '^3.10'\n"
BY_SYSTEM = ["torch<2.3; os_name == 'nt'", "torch==2.12.*; os_name != 'nt'"]
THREE_EXTRAS = "optional-dependencies = {j = ['jax==0.9.*'], t = ['torch==2.8.*'], f = ['tensorflow==2.19.*']}"
TOX = "[testenv]\nextras = fast\ndeps =\n  pytest-cov  # ours\n  -r{toxinidir}/more.txt\n  old: numpy<2"


def surveyed(project, files):
    for name, text in {"tests/test_a.py": "", **files}.items():
        project.write(name, text)
    return survey(project.folder)


def cells(found):
    return [cell.removesuffix("-cpu-single") for one in found.covered for cell in one.versions.cells]


def series(framework, *versions):
    return [f"{framework}-{version}" for version in versions]


@pytest.mark.parametrize(
    ("files", "covered", "options"),
    [
        ({"pyproject.toml": PYPROJECT}, series("pytorch", "2.10", "2.11", "2.12"), {"with": [".[test]"]}),
        (
            {"pyproject.toml": PYPROJECT + "    [dependency-groups]\n    test = ['torch>=2.11']"},
            *(series("pytorch", "2.11", "2.12"), {"with": [".[test]"], "group": ["test"]}),
        ),
        pytest.param(
            {"setup.py": "import setuptools; setuptools.setup()", "setup.cfg": SETUP_CFG, "requirements/test.txt": ""},
            *(["tensorflow-2.19"], {"with": ["."], "with-requirements": ["requirements/test.txt"]}),
            marks=pytest.mark.lab,
        ),
        ({"requirements.txt": "torch==2.8.0  # pinned"}, ["pytorch-2.8"], {"with-requirements": ["requirements.txt"]}),
        (
            {
                "pyproject.toml": POETRY + "torch = {version = '>=2.8,<2.10', source = 'cpu'}\n"
                "[tool.poetry.group.test.dependencies]\nsix = '^1.16'\nclick = '^7.0 || ^8.0'"
            },
            *(series("pytorch", "2.8", "2.9"), {"with": [".", "six<2.0,>=1.16", "click<9.0,>=7.0"]}),
        ),
        (
            {"pyproject.toml": PLAIN + "dependencies = ['jax>=0.4.30,<0.7']", "tox.ini": TOX},
            *(
                series("jax", "0.4", "0.5", "0.6"),
                {"with": [".[fast]", "pytest-cov"], "with-requirements": ["more.txt"]},
            ),
        ),
        (
            {"pyproject.toml": f"{PLAIN}dependencies = {BY_SYSTEM}"},
            *(["pytorch-2.12"], {"with": ["."]}),
        ),
        (
            {"pyproject.toml": PLAIN + THREE_EXTRAS},
            *(["jax-0.9", "pytorch-2.8", "tensorflow-2.19"], {"with": ["."]}),
        ),
        (
            {"pyproject.toml": PLAIN + "dependencies = ['jax==0.9.*']\n[tool.uv]\npackage = false"},
            *(["jax-0.9"], {"with-requirements": ["pyproject.toml"]}),
        ),
    ],
    ids=[
        "an extra",
        "a group",
        "setup.cfg",
        "no package",
        "Poetry",
        "tox",
        "markers",
        "three extras",
        "an application",
    ],
)
def test_it_reads_the_frameworks_their_ranges_and_what_the_tests_need(project, files, covered, options):
    found = surveyed(project, files)

    assert (cells(found), found.options) == (covered, options)


def test_a_range_for_each_python_gives_a_cell_the_python_that_allows_it(library):
    needs = ["jax>=0.9,<0.10; python_version < '3.12'", "jax>=0.9,<0.11; python_version >= '3.12'"]
    library.write("pyproject.toml", f"{PLAIN}dependencies = {needs}")
    init(library.folder, [])

    plain, _lowest, with_a_python = library.dlmatrix("list").stdout.split()
    assert plain == "jax-0.9-cpu-single"
    assert re.fullmatch(r"jax-0.10-cpu-single-py3.1[2-9]", with_a_python)


def test_keras_is_run_on_each_of_its_back_ends_and_an_extra_brings_its_other_packages(project):
    found = surveyed(project, {"pyproject.toml": PLAIN + "dependencies = ['keras>=3']"})
    assert [one.env["KERAS_BACKEND"] for one in found.covered] == ["jax", "torch", "tensorflow"]

    extras = "optional-dependencies = {all = ['jax', 'flax', 'six'], jax = ['jax', 'flax']}"
    assert surveyed(project, {"pyproject.toml": PLAIN + extras}).options == {"with": [".[jax]"]}
    several = surveyed(project, {"pyproject.toml": PLAIN + THREE_EXTRAS})
    assert [one.companions for one in several.covered] == [["a[j]"], ["a[t]"], ["a[f]"]]


def test_a_framework_that_comes_with_a_dependency_or_that_has_no_cell_is_found_on_the_index(library, wheelhouse):
    wheelhouse.add("flax", "1.0", requires="jax")
    wheelhouse.add("jax", "0.3.25")
    wheelhouse.add("jax", "0.6.0")
    for needs, version in {"flax": "0.12", "jax<0.4": "0.3", "jax==0.6.0": "0.6"}.items():
        library.write("pyproject.toml", f"{PLAIN}dependencies = ['{needs}']")
        (library.folder / "noxfile.py").unlink(missing_ok=True)
        library.dlmatrix("init", env=wheelhouse.env)

        assert f"jax-{version}-cpu-single" in library.dlmatrix("list").stdout


@pytest.mark.lab
@pytest.mark.parametrize(("declared", "installed"), [("", "."), ("'optional-dependencies'", ".[testing]")])
def test_the_build_back_end_says_what_setup_py_declares(project, declared, installed):
    arguments = "install_requires=['tor' + 'ch==2.8.*'], extras_require={'testing': ['six']}"
    code = f"import setuptools; setuptools.setup({arguments})"
    found = surveyed(project, {"pyproject.toml": f"{PLAIN}dynamic = ['dependencies', {declared}]", "setup.py": code})

    assert (cells(found), found.options) == (["pytorch-2.8"], {"with": [installed]})
    assert not list(project.folder.glob("*.egg-info"))


def test_tests_that_only_the_settings_above_tell_of_are_found(project):
    project.write("../pytest.ini", "[pytest]\npython_files = *_checks.py")
    project.write("qa/all_checks.py", "import jax")

    assert survey(project.folder)


def test_a_framework_that_is_only_imported_gets_its_two_newest_versions(project):
    newest = cells(surveyed(project, {"tests/test_a.py": "def test_a():\n    import torch"}))

    assert newest == cells(surveyed(project, {"requirements.txt": "torch>=1"}))[-2:]


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ("requires-python = '>=3.12'\ndependencies = ['torch>=2']", "PyTorch 2.0, 2.1, 2.2"),
        ("dependencies = ['torch>=1.4']", "PyTorch before 1.10"),
        (
            "dependencies = ['torch>=2.12']\noptional-dependencies.test = []\n[tool.tox.env_run_base]\nset_env.A = '1'",
            "tox's set_env",
        ),
        ("dependencies = ['torch']", "older versions of PyTorch"),
        ("dependencies = ['torch>=2.12']\noptional-dependencies.export = ['jax']", "JAX, which only the extra export"),
        ("dependencies = ['torch>=2.12']\n[tool.tox.env_run_base]\ndeps = ['old: numpy']", "'old: numpy' of tox's"),
    ],
)
def test_it_says_what_it_leaves_out(library, capsys, settings, said):
    library.write("pyproject.toml", PLAIN + settings)
    init(library.folder, [])

    assert f"left   out {said}" in capsys.readouterr().out


@pytest.mark.parametrize("settings", ["dependencies = [{name = 'torch'}]", "dependencies = 'torch'"])
def test_requirements_of_the_wrong_type_are_named(library, settings):
    library.write("pyproject.toml", PLAIN + settings)

    with pytest.raises(SystemExit, match="Write a list of requirements"):
        init(library.folder, [])


def test_the_starter_rents_nothing(library):
    (library.folder / "tests/test_a.py").unlink()
    init(library.folder, [])
    planned = library.dlmatrix("run", "*", "--dry-run", env={"CI": "true"}).stdout

    assert ("--on local" in planned, "-cpu-" in planned, "-gpu-" in planned) == (True, True, False), planned


@pytest.fixture
def library(project):
    project.write("pyproject.toml", PYPROJECT)
    project.write("tests/test_a.py", "")
    project._write_noxfile = lambda: None
    return project


def workflow_of(library):
    path = library.folder / ".github/workflows/dlmatrix.yml"
    subprocess.run([tool("actionlint"), "-shellcheck", tool("shellcheck"), path], check=True)
    return yaml.safe_load(path.read_text())


def cells_on(event, library, workflow):
    globs = filled(workflow["env"]["CELLS"], {"inputs": {}, "github": {"event_name": event}}).split()
    return library.dlmatrix("list", *globs).stdout.split()


def test_a_change_runs_the_oldest_at_its_floors_and_the_newest_and_the_nightly_runs_all(library):
    init(library.folder, [])
    workflow = workflow_of(library)
    declared = [f"pytorch-{version}-cpu-single" for version in ("2.10", "2.11", "2.12")]

    assert cells_on("pull_request", library, workflow) == [f"{declared[0]}-lowest", declared[-1]]
    assert sorted(cells_on("schedule", library, workflow)) == sorted([*declared, f"{declared[0]}-lowest"])
    assert {"pull_request", "push", "schedule"} <= set(workflow[True])  # as YAML reads `on`
    assert list(workflow["jobs"]) == ["plan", "cells", "report", "coverage", "history", "issue"]
    assert not re.search("aws|ec2", str(workflow))


def test_an_open_range_gets_latest_at_night_and_a_python_of_its_own_joins_a_name(library):
    by_python = ["torch>=2.11; python_version < '3.13'", "torch>=2.12; python_version >= '3.13'"]
    library.write("pyproject.toml", f"{PLAIN}dependencies = {by_python}")
    init(library.folder, [])
    workflow = workflow_of(library)
    oldest, newest = cells_on("push", library, workflow)

    assert re.fullmatch(r"pytorch-2.11-cpu-single-py3.1[12]-lowest", oldest)
    assert cells_on("schedule", library, workflow)[-2:] == [newest, "pytorch-latest-cpu-single"]


def test_a_runners_own_options_go_into_the_noxfile_and_strangers_do_not_run_there(library):
    init(library.folder, ["--on", "slurm", "--host", "login", "--partition", "gpu", "--runs-on", "self-hosted"])
    job = workflow_of(library)["jobs"]["cells"]

    assert '"on": "slurm", "host": ["login"], "partition": "gpu"' in (library.folder / "noxfile.py").read_text()
    assert job["runs-on"] == ["self-hosted"]
    for head, runs in [("us/lib", True), ("stranger/lib", False)]:
        github = {"event_name": "pull_request", "repository": "us/lib"}
        github["event"] = {"pull_request": {"head": {"repo": {"full_name": head}}}}
        needs = {"plan": {"outputs": {"matrix": '{"include": [{"name": "a"}]}'}}}
        assert evaluate(job["if"], {"github": github, "needs": needs}) == runs


def test_kubernetes_gets_only_the_cells_that_have_an_image(library, capsys):
    library.write("pyproject.toml", f"{PLAIN}dependencies = ['torch>=2.8']")
    init(library.folder, ["--on", "kubernetes"])
    fanned_out = library.dlmatrix("ci", "*", stderr=subprocess.PIPE)

    assert "for which dlmatrix has no image" in capsys.readouterr().out
    assert ("-lowest" in fanned_out.stdout, "No job" in fanned_out.stderr) == (True, False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--on", "ssh"], "needs a server"),
        (["--on", "sagemaker"], "cannot install your project"),
        (["--image", "a:1"], "Drop --image"),
        (["--spot"], "Drop --spot"),
        (["cell"], "Drop cell"),
    ],
)
def test_bad_arguments_write_nothing(library, arguments, message):
    with pytest.raises(SystemExit, match=message):
        init(library.folder, arguments)

    assert not (library.folder / "noxfile.py").exists()


def test_it_says_if_git_ignores_a_file_that_it_wrote(library, capsys):
    git(library.folder, "init")
    library.write(".gitignore", ".*\nnox*\n!*file.py")
    init(library.folder, ["--on", "ec2"])
    said = capsys.readouterr().out

    assert re.findall("git ignores (.*), so", said) == [".github/workflows/dlmatrix.yml, because of .gitignore:1:.*"]
    assert "aws-actions" in str(workflow_of(library))


def test_the_snippet_leaves_a_noxfile_working_without_dlmatrix(library):
    init(library.folder, [])
    own = "import nox\n@nox.session(python=False)\ndef lint(session): pass\n"
    noxfile = library.write("noxfile.py", own + snippet((library.folder / "noxfile.py").read_text()))
    assert "pytorch-2.12-cpu-single" in library.nox("-l").stdout

    without = "import sys; sys.modules['dlmatrix'] = None; from nox.__main__ import main; main()"
    subprocess.run([sys.executable, "-c", without, "-f", noxfile, "-s", "lint"], check=True)
