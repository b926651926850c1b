"""uv makes one lock, in the project and with the user's settings, and exactly that is installed."""

import hashlib
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.libraries.toys import git, make_package, make_wheel, run
from tests.project import laptop_environment
from tests.search.dated_index import DatedIndex

NEEDS_DEP = "dependencies = ['dep>=1']\n"


@pytest.fixture
def dep(project, wheelhouse):
    """The index has two releases of `dep`, and the check prints the one that it gets."""
    for version in ("1.0", "2.0"):
        wheelhouse.add("dep", version)
    project.check("tell", "import dep; print(dep.version)", ".py")

    def dep(*flags, **variables):
        done = run(project, wheelhouse, *flags, **variables)
        assert done.returncode == 0, done.stdout
        return project.log("tell").read_text().strip()

    return dep


@pytest.mark.parametrize("kind", ["member", "sibling", "git", "wheel", "index", "workspace above"])
@pytest.mark.parametrize("beneath", ["the cell's wheels", "an environment that has it"])
def test_the_projects_own_source_beats_the_index(project, wheelhouse, dep, tmp_path, kind, beneath):
    fork = project.folder / "packages/dep" if kind == "member" else tmp_path / "fork"
    make_package(fork, "dep", code="version = 'the fork'")
    make_wheel(project.folder / "own/dep", "dep", "1.0", code="version = 'the fork'")
    settings = {
        "member": "sources.dep.workspace = true\nworkspace.members = ['packages/*']",
        "sibling": "sources.dep.path = '../fork'",
        "git": f"sources.dep.git = '{fork.as_uri()}'",
        "wheel": "sources.dep.path = 'own/dep/dep-1.0-py3-none-any.whl'",
        "index": "sources.dep.index = 'a'\nindex = [{name = 'a', url = 'own/dep', format = 'flat', explicit = true}]",
        "workspace above": "",
    }
    make_package(project.folder, "mylib", settings=f"{NEEDS_DEP}[tool.uv]\n{settings[kind]}")
    if kind == "git":
        for command in ("init", "add .", "commit -m one"):
            git(fork, *command.split())
    if kind == "workspace above":
        members = f"workspace.members = ['fork', '{project.folder.name}']"
        (tmp_path / "pyproject.toml").write_text(f"[tool.uv]\nsources.dep.workspace = true\n{members}")
    flags = ["--with", "."]
    if beneath != "the cell's wheels":
        flags += ["--python", environment_with(tmp_path / "own", wheelhouse, "toy==1.0.0", "dep==1.0")]

    assert dep(*flags, PIP_NO_INDEX="0", UV_NO_INDEX="1" if kind == "git" else "0") == "the fork"


def environment_with(folder, wheelhouse, *arguments):
    uv, env = find_uv_bin(), laptop_environment(folder.parent)
    subprocess.run([uv, "venv", "-q", "--python", sys.executable, folder], check=True, env=env)
    sources = ["--offline", "--find-links", wheelhouse.folder]
    subprocess.run([uv, "pip", "install", "-q", "--python", folder, *sources, *arguments], check=True, env=env)
    return folder


@pytest.mark.parametrize(
    "where", ["PIP_CONSTRAINT", "UV_CONSTRAINT", "UV_OVERRIDE", "pip.conf", "uv.toml", "constraint", "override"]
)
def test_constraints_and_overrides_hold(project, wheelhouse, dep, tmp_path, where):
    own = f"[tool.uv]\n{where}-dependencies = ['dep==1.0']" if where in ("constraint", "override") else ""
    make_package(project.folder, "mylib", settings=NEEDS_DEP + own)
    (tmp_path / "pins.txt").write_text("-r more.txt")
    (tmp_path / "more.txt").write_text("dep==1.0")
    if where == "pip.conf":
        with wheelhouse.env["PIP_CONFIG_FILE"].open("a") as file:
            file.write(f"constraint = {tmp_path}/pins.txt")
    if where == "uv.toml":
        (tmp_path / ".config/uv").mkdir(parents=True)
        (tmp_path / ".config/uv/uv.toml").write_text("constraint-dependencies = ['dep==1.0']")

    assert dep("--with", ".", **({where: "../pins.txt"} if where.isupper() else {})) == "1.0"


def test_a_constraint_holds_for_the_cells_wheels_and_for_companions(project, wheelhouse, dep):
    project.write("pins.txt", "dep==1.0")
    project.checks = ['Check("tell", "tell.py", companions="dep")']
    assert dep(PIP_CONSTRAINT="pins.txt") == "1.0"

    project.images, project.checks = (
        ['Image("toy", "1.0.0", "cpu", wheels=["toy<2", "dep"])'],
        ['Check("tell", "tell.py")'],
    )
    assert (dep(), dep(PIP_CONSTRAINT="pins.txt")) == ("2.0", "1.0")


@pytest.mark.parametrize(
    ("settings", "variables", "status", "said"),
    [
        ("", {"UV_CONSTRAINT": "pins.txt"}, "error", "hold for the cell's wheels too"),
        ("dependencies = ['toy>=2']", {}, "failed", "depends on toy>=2"),
        ("dependencies = ['toy']", {"UV_OVERRIDE": "pins.txt"}, "failed", "toy==1.0.0"),
    ],
)
def test_a_conflict_with_the_framework_is_named(project, wheelhouse, settings, variables, status, said):
    make_package(project.folder, "mylib", settings=settings)
    project.write("pins.txt", "toy>=2")
    project.check("any", "true")
    run(project, wheelhouse, "--with", ".", **variables)

    assert (project.result()["status"], said in project.result()["reason"]) == (status, True), project.result()[
        "reason"
    ]


def test_a_constraint_never_makes_a_cell_one_that_cannot_exist(project, wheelhouse, dep):
    project.axes = {"dep": ["2"]}
    project.write("pins.txt", "dep<2")
    run(project, wheelhouse, UV_CONSTRAINT="pins.txt")

    assert project.statuses() == {"tell": "error"}


@pytest.mark.parametrize("resolution", ["lowest", "lowest-direct"])
def test_each_resolution_gets_its_own_packages(project, dep, resolution):
    make_package(project.folder, "mylib", settings=NEEDS_DEP)

    assert [dep("--with", ".", UV_RESOLUTION=one) for one in (resolution, None, resolution)] == ["1.0", "2.0", "1.0"]


def test_what_the_framework_brings_is_resolved_with_the_project(project, wheelhouse, dep):
    wheelhouse.add("toy", "1.0.0", requires="dep>=1")
    wheelhouse.add("friend", "1.0")
    wheelhouse.add("friend", "2.0", requires="dep<2")
    wheelhouse.add("dep", "0.5")
    assert dep("--with", "friend>=2") == "1.0"

    run(project, wheelhouse, "--with", "dep<1")
    assert "conflicts with what is under test" in project.result()["reason"]


@pytest.mark.parametrize("way", ["the cell's URL", "the cell's folder", "--with a pin", "--with a URL", "a companion"])
def test_a_wheel_that_is_built_again_at_its_version_is_the_one_tested(project, wheelhouse, way):
    url = Path(wheelhouse.add("mylib", "1.0")).as_uri()
    wheels = {"the cell's URL": [f"mylib @ {url}"], "the cell's folder": ["mylib==1.0"]}.get(way, [])
    project.images = [f'Image("toy", "1.0.0", "cpu", wheels={["toy==1.0.0", *wheels]})']
    project.check("ok", "import mylib; assert mylib.OK", ".py", companions=["mylib==1.0"] * (way == "a companion"))
    flags = {"--with a pin": ["--with", "mylib==1.0"], "--with a URL": ["--with", f"mylib @ {url}"]}.get(way, [])
    codes = []
    for value in ("1", "0"):
        wheelhouse.add("mylib", "1.0", code=f"OK = {value}")
        codes.append(run(project, wheelhouse, "--reuse", *flags).returncode)

    assert (codes, project.statuses()) == ([0, 1], {"ok": "failed"})


def test_torchvision_takes_the_build_that_torch_has(project, wheelhouse):
    for build in ("+cpu", "+cu126"):
        wheelhouse.add("torch", f"2.13.0{build}")
        wheelhouse.add("torchvision", f"0.28.0{build}", requires="torch==2.13.0")
    project.images = ['Image("toy", "1.0.0", "cpu", wheels=["toy==1.0.0", "torch==2.13.0+cpu"])']
    project.check("any", "true")
    run(project, wheelhouse, "--with", "torchvision")
    assert project.result()["packages"]["torchvision"] == "0.28.0+cpu"

    next(wheelhouse.folder.glob("torchvision*cpu*")).unlink()
    run(project, wheelhouse, "--with", "torchvision")
    assert "The index has no torchvision==0.28.0+cpu" in project.result()["warnings"][0]


def with_hashes(*wheels):
    hashes = [hashlib.sha256(data).hexdigest() for data in (*wheels, *(b"%d" % number for number in range(1700)))]
    return "dep==1.0 \\\n" + " \\\n".join(f"    --hash=sha256:{one}" for one in hashes) + "\n"


FILES = {
    "140 KB of hashes": lambda wheel: with_hashes(wheel.read_bytes()).encode(),
    "-c and -r of one file": lambda wheel: b"-c base.txt\n-r base.txt\n",
    "a folder of wheels": lambda wheel: b"--find-links ./dist\ndep==0.9\n",
    "a wheel's path": lambda wheel: b"dist/dep-0.9-py3-none-any.whl  # ours\n",
    "an absolute path": lambda wheel: f"-r {wheel.parents[1]}/absolute.txt".encode(),
    "UTF-16": lambda wheel: "-r base.txt\r\n".encode("utf-16"),
}


@pytest.mark.parametrize("form", FILES)
def test_a_requirements_file_is_read_as_uv_reads_it(project, wheelhouse, dep, tmp_path, form):
    git(project.folder, "init")
    project.write(".gitignore", "dist/")
    project.write("base.txt", "dep==1.0")
    (tmp_path / "absolute.txt").write_text("dep==1.0")
    make_wheel(project.folder / "dist", "dep", "0.9")
    (project.folder / "needs.txt").write_bytes(FILES[form](next(wheelhouse.folder.glob("dep-1.0-*"))))

    assert dep("--with-requirements", "needs.txt") == ("0.9" if "wheel" in form else "1.0")


def test_a_file_with_another_hash_is_not_installed(project, wheelhouse, dep):
    project.write("needs.txt", with_hashes())
    run(project, wheelhouse, "--with-requirements", "needs.txt")

    assert "No file of dep has a hash that the requirements file allows" in project.result()["reason"]


def test_the_stored_lock_rebuilds_what_was_tested_and_holds_no_login(project, wheelhouse, tmp_path):
    make_package(project.folder, "mylib", settings=NEEDS_DEP)
    project.check("any", "true", companions="friend")
    with closing(DatedIndex(tmp_path / "index")) as index:
        for name in ("dep", "friend"):
            index.add(name, "1.0")
        with_login = index.url.replace("://", "://me:a-long-password@")
        assert run(project, wheelhouse, "--with", ".", "--package-index", with_login, PIP_NO_INDEX="0").returncode == 0
        folder = project.result_files()[-1].parent
        index.add("dep", "2.0")
        rebuilt = environment_with(
            tmp_path / "rebuilt", wheelhouse, "--no-offline", "-r", folder / "checks/any/pylock.toml"
        )

    installed = {path.name.removesuffix(".dist-info") for path in rebuilt.glob("lib/*/site-packages/*.dist-info")}
    tested = project.result()["packages"] | project.outcome("any")["companions"]
    assert installed == {f"{name}-{version}" for name, version in tested.items()}
    assert "dep" in (folder / "pylock.toml").read_text()
    assert not [path for path in folder.rglob("*.*") if path.is_file() and "a-long-password" in path.read_text()]
    assert "me:" not in (folder / "pylock.toml").read_text().replace("name:", "")


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ("[project]\nname = 'a'\nversion = '1'\ndependencies = [{name = 'dep'}]", "expected a string"),
        ("[build-system]\nrequires = 'setuptools'", "expected a sequence"),
        (None, "broken-1.0-py3-none-any.whl"),
    ],
)
def test_what_cannot_be_installed_gets_a_clear_error(project, wheelhouse, settings, said):
    project.write("pyproject.toml", settings or "")
    wheel = project.write("broken-1.0-py3-none-any.whl", "no zip file")
    project.check("any", "true")
    run(project, wheelhouse, "--with", "." if settings else wheel)

    assert (project.result()["status"], said in project.result()["reason"]) == ("error", True), project.result()[
        "reason"
    ]
