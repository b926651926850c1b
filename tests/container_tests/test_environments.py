"""`health` has each further environment of an image examined by that environment's own Python."""

import os
import sys
import venv

import pytest

from container_tests.any_framework.environments import examine_below
from dlmatrix.runners.hosts.workspace import LIBRARY
from dlmatrix.runners.snapshot import built_in_files
from dlmatrix.runners.support.files import FileStore
from tests.container_tests.packages import EXTENSION, add_files, add_package, extension, library


@pytest.fixture(scope="module")
def sent(tmp_path_factory):
    """The folder of dlmatrix's own code, as a host gets it. No environment here has packaging, pip or setuptools."""
    folder = tmp_path_factory.mktemp("sent")
    with FileStore() as store:
        for name, file in built_in_files(store).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(b"".join(file.blocks()))
    return folder / LIBRARY


@pytest.fixture
def examine(tmp_path, monkeypatch, sent):
    monkeypatch.chdir(tmp_path)

    def examine(command="python app.py", **variables):
        facts = {"FRAMEWORK": "pytorch", "VERSION": "2.13", "PROCESSOR": "cpu", "BACKEND": "single"}
        variables |= {f"DLMATRIX_JOB_{name}": value for name, value in {**facts, "IMAGE_COMMAND": command}.items()}
        monkeypatch.setattr(os, "environ", {"PATH": f"{tmp_path}/bin:/bin", "PYTHONPATH": str(sent), **variables})
        return examine_below(tmp_path, {})

    return examine


def make(environment, code=""):
    venv.create(environment, symlinks=True)
    [site] = environment.glob("lib/*/site-packages")
    add_package(site, "cerberus", "1.3", code, requires=["absent; os_name == 'posix'"] if code else [])
    return site


@pytest.mark.parametrize("place", ["app/.venv", "opt/tools/lint", "root/.cache/pypoetry/virtualenvs/app-py3"])
def test_a_broken_package_fails_wherever_its_environment_is(tmp_path, examine, place):
    make(tmp_path / place, "import absent")

    report = examine()

    [fault] = report.faults
    assert fault.startswith(f"in {tmp_path / place}, cerberus 1.3 requires absent, which is not installed")
    assert report.imports[f"{tmp_path / place}:cerberus"] is False


def test_each_of_condas_environments_is_examined(tmp_path, examine):
    for place, code in {"opt/conda": "", "opt/conda/envs/ml": "import absent"}.items():
        make(tmp_path / place, code)
        (tmp_path / place / "conda-meta").mkdir()

    report = examine()

    assert [fault.partition(",")[0] for fault in report.faults] == [f"in {tmp_path}/opt/conda/envs/ml"]
    assert report.imports[f"{tmp_path}/opt/conda:cerberus"] is True
    assert report.versions[f"{tmp_path}/opt/conda:cerberus"] == "1.3"
    assert report.warnings == []


def test_an_environment_whose_python_was_left_in_another_stage_fails(tmp_path, examine):
    make(tmp_path / "app/.venv")
    (tmp_path / "app/.venv/bin/python").unlink()
    (tmp_path / "app/.venv/bin/python").symlink_to("/builder/python")

    assert "has no Python that starts" in examine().faults[0]


def test_an_environment_of_another_version_of_python_fails(tmp_path, examine):
    site = make(tmp_path / "app/.venv")
    site.parent.rename(site.parent.with_name("python3.7"))

    assert "its environment was made with another" in examine().faults[0]


@pytest.mark.parametrize(("command", "is_fault"), [("python app.py", False), (".venv/bin/python app.py", True)])
def test_a_developers_environment_that_was_copied_in_counts_only_if_it_is_used(tmp_path, examine, command, is_fault):
    make(tmp_path / "home/.venv", "import absent")
    (tmp_path / "home").rename(tmp_path / "app")

    report = examine(command)

    assert bool(report.faults) == is_fault
    assert any("was made elsewhere" in warning for warning in report.warnings) != is_fault


@pytest.mark.parametrize(
    ("command", "files", "is_fault"),
    [
        ("python app.py", {}, True),
        ("python app.py", {"root/.bashrc": ". /opt/venv/bin/activate"}, True),
        ("python app.py", {"app/README.md": "Run /opt/venv/bin/python"}, True),
        ("/bin/bash", {"root/.bashrc": ". /opt/venv/bin/activate"}, False),
        ("/opt/venv/bin/python app.py", {}, False),
        ("sh -c ${VIRTUAL_ENV}/bin/python app.py", {}, False),
        ("./run", {"app/run": "cd /opt\n. venv/bin/activate\npython app.py"}, False),
        ("python app.py", {"usr/local/bin/tool": "#!/opt/venv/bin/python\nimport tool"}, False),
    ],
)
def test_the_images_own_virtual_environment_fails_if_nothing_uses_it(tmp_path, examine, command, files, is_fault):
    make(tmp_path / "opt/venv")
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    report = examine(command, VIRTUAL_ENV=f"{tmp_path}/opt/venv")

    assert ["nothing activates it" in fault for fault in report.faults] == [True] * is_fault


def test_a_tools_environment_is_in_use_once_a_link_on_the_path_leads_there(tmp_path, examine):
    make(tmp_path / "opt/lint")
    assert "nothing activates it" in examine().warnings[0]

    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/check").symlink_to(tmp_path / "opt/lint/bin/activate")

    assert examine()[:2] == ([], [])


@pytest.fixture
def deps(tmp_path, monkeypatch):
    """A folder of packages, beside a Python that has none."""
    monkeypatch.setattr(sys, "executable", str(make(tmp_path / "a/b/c/d/e/f/bare").parents[2] / "bin/python"))
    (tmp_path / "deps").mkdir()
    return tmp_path / "deps"


@pytest.mark.parametrize("also", ["", "LD_LIBRARY_PATH=/opt/lib", "LD_LIBRARY_PATH=$HERE/lib"])
def test_a_folder_that_only_a_script_puts_on_the_path_is_examined(tmp_path, examine, deps, also):
    add_package(deps, "sniff", "1.0", "import absent", requires=["absent"])
    (tmp_path / "start.sh").write_text(f"export PYTHONPATH=/deps {also}\nexec python job.py")

    [fault] = examine("./start.sh").faults

    assert f"in {deps}, sniff 1.0 requires absent" in fault


@pytest.mark.parametrize(
    ("value", "faults", "warnings"),
    [
        ('"TOP/vendor:$LD_LIBRARY_PATH"', 0, 0),
        ("${LD_LIBRARY_PATH:+${LD_LIBRARY_PATH}:}TOP/vendor", 0, 0),
        ("TOP/other:${LD_LIBRARY_PATH}", 1, 0),
        ("$HERE/vendor", 0, 1),
    ],
)
def test_such_a_folder_gets_the_libraries_that_its_script_names(tmp_path, examine, deps, value, faults, warnings):
    add_files(deps, "sniff", {f"sniff{EXTENSION}": extension("sniff", "helper()", needs="libnose.so.1")})
    (tmp_path / "vendor").mkdir()
    (tmp_path / "vendor/libnose.so.1").write_bytes(library(name="libnose.so.1"))
    value = value.replace("TOP", str(tmp_path))
    (tmp_path / "start.sh").write_text(f"export PYTHONPATH=/deps LD_LIBRARY_PATH={value}\nexec python job.py")

    report = examine("./start.sh")

    assert (len(report.faults), len(report.warnings)) == (faults, warnings)
