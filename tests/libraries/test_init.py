"""What `dlmatrix init` reads in a project, and what it writes."""

import subprocess
import sys

import pytest
import yaml

from dlmatrix.runners.cli.init.command import init, snippet
from dlmatrix.runners.cli.init.survey import survey
from dlmatrix.runners.cli.init.workflow import local_workflow

PYPROJECT = """
    [project]
    name = "mylib"
    requires-python = ">=3.10"
    dependencies = ["numpy", "torch>=2.10,<2.13"]
    optional-dependencies = {dev = ["ruff"], test = ["six"]}
"""
SETUP_CFG = "[options]\ninstall_requires =\n  tensorflow-cpu==2.19.*\n[tool:pytest]\ntestpaths = qa"


def versions(found):
    return [cell.split("-")[1] for cell in found.cells]


@pytest.mark.parametrize(
    ("files", "framework", "series", "tests", "options"),
    [
        (
            {"pyproject.toml": PYPROJECT, "tests/unit/test_a.py": ""},
            *("pytorch", ["2.10", "2.11", "2.12"], ["tests"], {"with": [".[test]"]}),
        ),
        (
            {"pyproject.toml": PYPROJECT + "    [dependency-groups]\n    test = []", "mylib/tests/test_a.py": ""},
            *("pytorch", ["2.10", "2.11", "2.12"], ["mylib/tests"], {"with": ["."], "group": ["test"]}),
        ),
        (
            {"setup.py": "", "setup.cfg": SETUP_CFG, "qa/check.py": "", "requirements/test.txt": ""},
            *("tensorflow", ["2.19"], ["qa"], {"with": ["."], "with-requirements": ["requirements/test.txt"]}),
        ),
        (
            {"requirements.txt": "torch==2.8.0  # pinned", "test_a.py": ""},
            *("pytorch", ["2.8"], ["."], {"with-requirements": ["requirements.txt"]}),
        ),
    ],
    ids=["an extra", "a group", "setup.cfg", "no package"],
)
def test_it_reads_the_framework_its_range_the_tests_and_what_they_need(
    project, files, framework, series, tests, options
):
    for name, text in files.items():
        project.write(name, text)
    found = survey(project.folder)

    assert (found.framework.name, versions(found), found.tests, found.options) == (framework, series, tests, options)


@pytest.mark.parametrize(("dynamic", "installed"), [([], "."), (["optional-dependencies"], ".[testing]")])
def test_an_extra_in_setup_py_counts_only_if_the_build_reads_it(project, dynamic, installed):
    project.write("pyproject.toml", f"[project]\nname = 'a'\ndependencies = ['torch']\ndynamic = {dynamic}")
    project.write("setup.py", "setup(extras_require={'testing': ['six']})")
    project.write("tests/test_a.py", "")

    assert survey(project.folder).options == {"with": [installed]}


def test_a_framework_that_is_only_imported_gets_its_two_newest_versions(project):
    project.write("tests/test_a.py", "def test_a():\n    import torch")
    newest = versions(survey(project.folder))
    project.write("requirements.txt", "torch>=1")

    assert newest == versions(survey(project.folder))[-2:]


def test_versions_that_need_a_python_which_the_project_refuses_are_left_out(project):
    project.write("setup.py", "setup(install_requires=['torch>=1.10'], python_requires='>=3.12')")
    project.write("tests/test_a.py", "")

    assert "2.0" not in versions(survey(project.folder))
    assert "2.8" in versions(survey(project.folder))


@pytest.fixture
def library(project):
    project.write("pyproject.toml", PYPROJECT)
    project.write("tests/test_a.py", "")
    project._write_noxfile = lambda: None
    return project


def test_it_names_the_tests_that_it_leaves_out(library, capsys):
    library.write("integration/test_whole.py", "")
    init(library.folder, [])

    assert "left   out integration/test_whole.py" in capsys.readouterr().out


def test_the_noxfile_has_just_the_projects_tests_and_its_workflow_needs_no_aws(library):
    init(library.folder, [])
    listed = library.nox("-l").stdout
    text = (library.folder / ".github/workflows/dlmatrix.yml").read_text()

    cells = [line.split()[1] for line in listed.splitlines() if line.endswith(": tests")]
    assert cells == ["pytorch-2.10-cpu-single", "pytorch-2.11-cpu-single", "pytorch-2.12-cpu-single"]
    assert listed.count("pytorch-2.1") == 3
    assert {"pull_request", "schedule"} <= set(yaml.safe_load(text)[True])  # as YAML reads `on`
    assert "aws-actions" not in text
    assert "ec2" not in text
    assert library.nox("-s", "ci", "--", "--format", "github").stdout.count('"cells"') == 3


def test_on_ec2_and_bad_arguments(library):
    with pytest.raises(SystemExit, match="Drop --on ssh"):
        init(library.folder, ["--on", "ssh"])
    assert not (library.folder / "noxfile.py").exists()

    init(library.folder, ["--on", "ec2"])
    assert "aws-actions" in (library.folder / ".github/workflows/dlmatrix.yml").read_text()
    assert '"on": "ec2"' in (library.folder / "noxfile.py").read_text()


def test_the_snippet_leaves_a_noxfile_working_without_dlmatrix(library):
    init(library.folder, [])
    own = "import nox\n@nox.session(python=False)\ndef lint(session): pass\n"
    noxfile = library.write("noxfile.py", own + snippet((library.folder / "noxfile.py").read_text()))
    assert "pytorch-2.12-cpu-single" in library.nox("-l").stdout

    without = "import sys; sys.modules['dlmatrix'] = None; from nox.__main__ import main; main()"
    subprocess.run([sys.executable, "-c", without, "-f", noxfile, "-s", "lint"], check=True)


def test_the_workflow_is_valid_and_keeps_options_as_text(tmp_path):
    (tmp_path / "workflow.yml").write_text(text := local_workflow(["toy-*"], ["--with=a b: 'c'"]))

    assert yaml.safe_load(text)["env"]["OPTIONS"] == """'--with=a b: '"'"'c'"'"''"""
    schema = ["--builtin-schema", "vendor.github-workflows"]
    subprocess.run([sys.executable, "-m", "check_jsonschema", *schema, tmp_path / "workflow.yml"], check=True)
