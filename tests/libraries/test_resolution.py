"""The `resolution` axis: a project's own dependencies at their floors, as its lock file has them, or newest."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from dlmatrix import CATALOG
from dlmatrix.matrix.errors import UsageError
from dlmatrix.runners.packages.resolution import Resolution
from dlmatrix.runners.packages.with_packages import with_package
from dlmatrix.runners.support.files import FileStore
from tests.libraries.toys import git, make_package, make_wheel
from tests.project import CELL

LOWEST, LOCKED, HIGHEST = (f"{CELL}-{value}" for value in ("lowest", "locked", "highest"))
SOURCE_BACKEND = """
import pathlib, shutil
def build_wheel(folder, *_, **__):
    [wheel] = pathlib.Path().glob("*.whl")
    return pathlib.Path(shutil.copy(wheel, folder)).name
"""


def library(project, wheelhouse, requirements, settings="", value="lowest"):
    """A project with these requirements, and a check that passes."""
    make_package(project.folder, "mylib", settings=f"dependencies = {requirements}\n{settings}")
    project.axes = {"resolution": value}
    project.check("works", "import mylib", ".py")


def releases(wheelhouse, name, *versions, **more):
    for version in versions:
        wheelhouse.add(name, version, **more)


def add_source(wheelhouse, name, version, builds=True):
    """A release that has no wheel."""
    folder = wheelhouse.folder.with_name("sources") / f"{name}-{version}"
    make_wheel(folder, name, version)
    (folder / "backend.py").write_text(SOURCE_BACKEND if builds else "raise SystemExit('this does not build')")
    system = "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']"
    (folder / "pyproject.toml").write_text(system)
    subprocess.run(["tar", "czf", wheelhouse.folder / f"{folder.name}.tar.gz", folder.name], cwd=folder.parent)


def add_compiled(wheelhouse, name, version, python):
    wheel = Path(wheelhouse.add(name, version))
    wheel.rename(str(wheel).replace("py3-none-any", f"{python}-none-linux_x86_64"))


def versions(project, cell, *names):
    return [project.result(cell)["packages"].get(name) for name in names]


def test_a_false_floor_is_red_at_lowest_and_green_at_highest(project, wheelhouse):
    releases(wheelhouse, "dep", "0.9", "1.0", "1.1")
    wheelhouse.add("dep", "2.0", code="new = 1")
    releases(wheelhouse, "loose", "0.1", "3.0")
    library(project, wheelhouse, ["toy>=0.5", "dep>=1", "loose<4"], value=["lowest", "highest"])
    project.check("uses", "import dep\nraise SystemExit(not hasattr(dep, 'new'))", ".py")
    ran = project.dlmatrix("run", "*", "--with", ".", env=wheelhouse.env | {"UV_RESOLUTION": "lowest-direct"})

    assert [project.statuses(cell)["uses"] for cell in (LOWEST, HIGHEST)] == ["failed", "passed"], ran.stdout
    assert versions(project, LOWEST, "toy", "dep", "loose") == ["1.0.0", "1.0", "3.0"]
    assert "At their floors: dep 1.0 for >=1. With no floor to go to: loose 3.0." in " ".join(ran.stdout.split())
    report = project.dlmatrix("report", "--format", "json", stderr=subprocess.PIPE).stdout
    lowest, highest = json.loads(report)["cells"]
    assert lowest["floors"] == {
        "dep": {"declared": ">=1", "version": "1.0"},
        "loose": {"declared": None, "version": "3.0"},
    }
    assert (highest["floors"], [fix["axis"] for fix in json.loads(report)["fixes"]]) == ({}, ["resolution"])


def test_each_floor_is_the_oldest_release_that_installs_here_beside_the_others(project, wheelhouse):
    here = "cp{}{}".format(*sys.version_info)
    add_source(wheelhouse, "compiled", "1.0", builds=False)
    add_source(wheelhouse, "optional", "1.0")
    for name in ("compiled", "optional"):
        for version, python in [("1.0", "cp27"), ("1.1", here), ("1.2", here)]:
            add_compiled(wheelhouse, name, version, python)
    add_source(wheelhouse, "unbuilt", "1.0", builds=False)
    add_source(wheelhouse, "unbuilt", "1.5")
    for name in ("unbuilt", "lifted", "base", "marked", "extra", "grouped", "pinned", "indirect"):
        releases(wheelhouse, name, "2.0", "3.0", "4.0")
    wheelhouse.add("lifter", "1.0", requires="lifted>=3\nRequires-Dist: indirect>=2")
    # After a few such conflicts, uv's own lowest-direct raises the floor of base to let this one be new.
    releases(wheelhouse, "eager", *(f"2.{minor}" for minor in range(12)), requires="base>=4")
    wheelhouse.add("eager", "1.0", requires="base")
    declared = [f"{name}>=1" for name in ("compiled", "optional", "unbuilt", "lifted", "lifter", "base", "pinned")]
    declared += ["eager", "marked>=2; python_version < '3'", "marked>=3; python_version >= '3'"]
    extras = "optional-dependencies = {all = ['mylib[more]'], more = ['extra~=3.0']}"
    library(project, wheelhouse, declared, f"{extras}\n[dependency-groups]\ntest = ['grouped>2']")
    project.images = ['Image("toy", "1.0.0", "cpu", wheels=["toy==1.0.0", "pinned==4.0"])']
    ran = project.dlmatrix(LOWEST, "--with", ".[all]", "--group", "test", env=wheelhouse.env)

    assert ran.returncode == 0, ran.stdout
    expected = {"compiled": "1.1", "optional": "1.0", "unbuilt": "1.5", "lifted": "3.0", "base": "2.0", "eager": "1.0"}
    expected |= {"marked": "3.0", "extra": "3.0", "grouped": "3.0", "pinned": "2.0", "indirect": "4.0"}
    assert {name: project.result()["packages"].get(name) for name in expected} == expected
    assert (project.result()["floors"]["marked"], project.result()["warnings"]) == (">=3", [])


def test_floors_go_on_top_of_an_environment_and_hold_for_a_workspaces_members(project, wheelhouse, tmp_path):
    releases(wheelhouse, "dep", "1.0", "2.0", "3.0", "4.0")
    releases(wheelhouse, "other", "1.0", "2.0", "3.0")
    wheelhouse.add("toy", "1.0.1", requires="other>=2")
    workspace = "[tool.uv]\nworkspace.members = ['member']\nsources.member.workspace = true"
    library(project, wheelhouse, ["dep>=1", "other>=1", "member"], workspace)
    make_package(project.folder / "member", "member", settings="dependencies = ['dep>=2']")
    uv, python = find_uv_bin(), tmp_path / "own/bin/python"
    subprocess.run([uv, "venv", "--python", sys.executable, tmp_path / "own"], check=True)
    from_wheelhouse = ["--no-index", "--find-links", wheelhouse.folder]
    subprocess.run([uv, "pip", "install", "--python", python, *from_wheelhouse, "toy==1.0.1", "dep"], check=True)
    ran = project.dlmatrix(LOWEST, "--with", ".", "--python", python, env=wheelhouse.env)

    assert ran.returncode == 0, ran.stdout
    assert versions(project, LOWEST, "dep", "other", "member") == ["2.0", "2.0", "1.0"]


def test_a_conflict_with_the_framework_is_a_failure_at_lowest_too(project, wheelhouse):
    wheelhouse.add("dep", "1.0", requires="toy>=2")
    library(project, wheelhouse, ["dep>=1"])
    project.dlmatrix(LOWEST, "--with", ".", env=wheelhouse.env)

    assert project.outcome("works")["status"] == "failed"
    assert "The cell holds toy==1.0.0" in project.outcome("works")["reason"]


def test_locked_takes_the_lock_files_versions_and_commits_beside_the_cells_framework(project, wheelhouse, tmp_path):
    fork = tmp_path / "fork"
    make_package(fork, "forked", "1.0")
    git(fork, "init")
    git(fork, "add", ".")
    git(fork, "commit", "-m", "first")
    wheelhouse.add("dep", "1.0", requires="indirect")
    wheelhouse.add("indirect", "1.0")
    wheelhouse.add("vision", "1.0", requires="toy==1.0.0")
    wheelhouse.add("vision", "2.0", requires="toy==2.0.0")
    source = f"[tool.uv.sources]\nforked.git = '{fork.as_uri()}'"
    library(project, wheelhouse, ["toy", "dep", "vision", "forked"], source, "locked")
    locking = [find_uv_bin(), "lock", "--no-index", "--find-links", wheelhouse.folder, "--python", sys.executable]
    subprocess.run(locking, cwd=project.folder, check=True)
    wheelhouse.add("dep", "2.0", requires="indirect")
    wheelhouse.add("indirect", "2.0")
    make_package(fork, "forked", "2.0")
    git(fork, "commit", "-am", "second")
    wheelhouse.add("unlocked", "1.0")
    git(project.folder, "init")
    project.write(".gitignore", "uv.lock")
    additions = "--with", ".", "--with", "unlocked"
    ran = project.dlmatrix(LOCKED, *additions, env=wheelhouse.env)

    assert ran.returncode == 0, ran.stdout
    assert versions(project, LOCKED, "toy", "dep", "indirect", "vision", "forked") == ["1.0.0", *["1.0"] * 4]
    moved, lacking = project.result()["warnings"]
    assert moved.endswith("the checks ran with vision 1.0 (locked at 2.0).")
    assert lacking.startswith("The lock file lacks unlocked,")

    assert project.dlmatrix("report", "--strict", *additions).returncode == 0
    subprocess.run([*locking, "--upgrade-package", "dep"], cwd=project.folder, check=True)
    assert "uv.lock has changed since it ran" in project.dlmatrix("report", "--strict", *additions).stdout


def read(folder, value):
    with FileStore() as store:
        with_packages = [with_package(folder, folder, folder / "results", store)]
        return Resolution.read(value, with_packages, folder, folder / "results", store)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "pylock.toml",
            """packages = [
                {name = "a", version = "1.0", marker = "os_name == 'posix'"},
                {name = "b", vcs = {type = "git", url = "https://example.invalid/b", commit-id = "abc"}},
                {name = "c", version = "1.0", directory = {path = "c"}},
            ]""",
        ),
        (
            "poetry.lock",
            """[[package]]\nname = "a"\nversion = "1.0"\nmarkers = "os_name == 'posix'"
            source = {type = "legacy", url = "https://example.invalid/simple"}
            [[package]]\nname = "b"\nversion = "1"
            source = {type = "git", url = "https://example.invalid/b", resolved_reference = "abc"}
            [[package]]\nname = "c"\nversion = "1.0"\nsource = {type = "directory", url = "c"}""",
        ),
        (
            "pdm.lock",
            """package = [
                {name = "a", version = "1.0", marker = "os_name == 'posix'"},
                {name = "b", version = "1", git = "https://example.invalid/b", revision = "abc"},
                {name = "c", version = "1.0", path = "c"},
            ]""",
        ),
    ],
)
def test_other_tools_lock_files_are_read_too(tmp_path, name, text):
    make_package(tmp_path, "mylib")
    (tmp_path / name).write_text(text)

    assert read(tmp_path, "locked").locked == ['a==1.0; os_name == "posix"', "b @ git+https://example.invalid/b@abc"]


@pytest.mark.parametrize(
    ("text", "message"), [(None, "needs a lock file"), ("package = [{version = '1'}]", "Lock again"), ("[", "be TOML")]
)
def test_a_lock_file_that_is_missing_or_broken_is_refused(tmp_path, text, message):
    make_package(tmp_path, "mylib")
    if text:
        (tmp_path / "uv.lock").write_text(text)

    with pytest.raises(UsageError, match=message):
        read(tmp_path, "locked")


@pytest.mark.parametrize("requirement", ["new", "dep>=2"])
def test_a_lock_file_that_lacks_what_the_project_requires_is_refused(tmp_path, requirement):
    (tmp_path / "pylock.toml").write_text('packages = [{name = "dep", version = "1.0"}]')
    make_package(tmp_path, "mylib", settings="dependencies = ['dep>=1', 'colorama; os_name == \"nt\"']")
    assert read(tmp_path, "locked").locked == ["dep==1.0"]

    make_package(tmp_path, "mylib", settings=f"dependencies = ['{requirement}']")
    with pytest.raises(UsageError, match=f"out of date: no release in it fits the project's {requirement}"):
        read(tmp_path, "locked")


@pytest.mark.parametrize(
    "declared",
    [
        "dependencies = ['dep @ git+ssh://git@example.invalid/dep@{}']",
        "dependencies = ['dep']\n[tool.uv.sources]\ndep.git = 'https://example.invalid/dep'\ndep.rev = '{}'",
    ],
)
@pytest.mark.parametrize(
    "locked",
    [
        "vcs = {url = 'https://example.invalid/dep', requested-revision = 'v1', commit-id = 'abcdef12'}",
        "source = {type='git', url='https://example.invalid/dep', reference='v1', resolved_reference='abcdef12'}",
        "git = 'https://example.invalid/dep'\nref = 'v1'\nrevision = 'abcdef12'",
    ],
)
def test_a_lock_file_must_have_the_git_revision_that_the_project_names(tmp_path, declared, locked):
    (tmp_path / "pylock.toml").write_text(f"[[packages]]\nname = 'dep'\nversion = '1'\n{locked}")
    for revision in ("v1", "abcdef"):
        make_package(tmp_path, "mylib", settings=declared.format(revision))
        assert read(tmp_path, "locked").locked == ["dep @ git+https://example.invalid/dep@abcdef12"]

    make_package(tmp_path, "mylib", settings=declared.format("v2"))
    with pytest.raises(UsageError, match="out of date"):
        read(tmp_path, "locked")


@pytest.mark.parametrize("requirements", [["dep", "docs"], ["dep[fast]"], ["dep", "windows"]])
def test_a_lock_file_of_uvs_must_have_each_requirement_as_the_project_declares_it(tmp_path, wheelhouse, requirements):
    releases(wheelhouse, "dep", "1.0")
    releases(wheelhouse, "docs", "1.0")
    releases(wheelhouse, "windows", "1.0")
    folder = tmp_path / "mylib"
    groups = "\noptional-dependencies = {Fast_Docs = ['docs'], all = ['mylib[fast-docs]']}"
    declared = ["dep; python_version >= '3.7'", "windows; os_name == 'nt'"]
    make_package(folder, "mylib", settings=f"dependencies = {declared}{groups}")
    (folder / "uv.toml").write_text(f"no-index = true\nfind-links = ['{wheelhouse.folder}']")
    subprocess.run([find_uv_bin(), "lock", "--python", sys.executable], cwd=folder, check=True)
    assert "dep==1.0" in read(folder, "locked").locked

    make_package(folder, "mylib", settings=f"dependencies = {requirements}{groups}")
    with pytest.raises(UsageError, match="out of date"):
        read(folder, "locked")


def test_lowest_with_no_project_is_refused_before_anything_runs(project, wheelhouse):
    library(project, wheelhouse, [])
    ran = project.dlmatrix(LOWEST, env=wheelhouse.env)

    assert (ran.returncode, "Add --with ." in ran.stdout, project.result_files()) == (1, True, [])


def test_the_value_joins_the_name_and_the_cell_keeps_its_image():
    plain = CATALOG.only("pytorch-2.4-cpu-single")
    specs = plain.across(resolution=["highest", "lowest", "locked"]).specs()

    assert list(specs) == [f"pytorch-2.4-cpu-single-{value}" for value in ("lowest", "locked", "highest")]
    assert {spec.image.uri for spec in specs.values()} == {plain.specs()["pytorch-2.4-cpu-single"].image.uri}
    with pytest.raises(SystemExit, match="Give lowest, locked or highest"):
        plain.across(resolution="oldest")


def test_a_lock_file_that_lacks_an_indirect_dependency_gives_no_verdict(project, wheelhouse):
    wheelhouse.add("dep", "1.0", requires="fast")
    wheelhouse.add("fast", "1.0")
    library(project, wheelhouse, ["dep"], value="locked")
    project.write("pylock.toml", 'packages = [{name = "dep", version = "1.0"}]')
    project.dlmatrix(LOCKED, "--with", ".", env=wheelhouse.env)

    assert project.statuses() == {"works": "error"}
    assert project.outcome("works")["reason"].startswith("The lock file lacks fast, which the project needs.")


@pytest.mark.parametrize(
    ("settings", "requirement"),
    [
        ("test = ['dep>=2']", "dep>=2"),
        ("test = ['mylib', 'other']", "other"),
        ("test = ['dep']\n[tool.uv]\nconstraint-dependencies = ['unused<1', 'dep>1']", "dep>1"),
    ],
)
def test_another_tools_lock_file_must_fit_installed_groups_and_constraints(project, wheelhouse, settings, requirement):
    library(project, wheelhouse, [], f"[dependency-groups]\n{settings}", value="locked")
    project.write("pylock.toml", 'packages = [{name = "dep", version = "1.0"}]')
    ran = project.dlmatrix(LOCKED, "--with", ".", "--group", "test", env=wheelhouse.env)

    assert ran.returncode == 1
    assert f"no release in it fits the project's {requirement}." in " ".join(ran.stdout.split())


@pytest.mark.parametrize(
    ("name", "group"),
    [
        ("poetry.lock", "[tool.poetry.group.test.dependencies]\nattrs = '^{}'"),
        ("pdm.lock", "[tool.pdm.dev-dependencies]\ntest = ['attrs>={}']"),
    ],
)
def test_a_lock_file_must_fit_its_own_tools_groups(tmp_path, name, group):
    (tmp_path / name).write_text('package = [{name = "attrs", version = "22.2.0"}]')
    make_package(tmp_path, "mylib", settings=group.format("22.1"))
    assert read(tmp_path, "locked").locked == ["attrs==22.2.0"]

    make_package(tmp_path, "mylib", settings=group.format("23.1"))
    with pytest.raises(UsageError, match="out of date"):
        read(tmp_path, "locked")
