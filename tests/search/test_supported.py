"""`supported` through real nox and uv, on toy packages."""

import pytest

from tests.lab.shell import wait_for
from tests.libraries.toys import make_library
from tests.project import CELL, DLMATRIX

VERSIONS = "0.7.0", "0.8.0", "0.8.1", "0.9.0", "1.1.0", "1.2.0"


@pytest.fixture
def library(project, index):
    """A library that works with toy 0.8.1 to 1.1.0. It gives a function that declares its range."""
    for version in VERSIONS:
        index.add("toy", version)
    project.images = ['Image("toy", "1.0.0", "cpu", wheels="toy==1.0.0")']
    project.check("works", "import mylib, toy\nassert '0.8.1' <= toy.version < '1.2', 'no such function'", ".py")

    def declare(versions):
        settings, metadata = f"dependencies = ['toy{versions}']", f"Requires-Dist: toy{versions}\n"
        make_library(project, ["!wheel.writestr('mylib.py', '')"], metadata=metadata, settings=settings)

    return declare


def test_the_range_reaches_past_what_is_declared_and_says_what_was_assumed(library, ask):
    library("==1.0.0")
    found = ask("supported", "--package", "toy", "--with", ".", "--strict")

    assert (found["code"], found["range"]) == (0, ">=0.8.1,<1.2.0")
    assert [found["versions"][version] for version in ("0.8.0", "0.8.1")] == ["failed", "passed"]
    assumed = [*found["assumed"]["passed"], *found["assumed"]["failed"]]
    assert sorted([*found["versions"], *assumed]) == sorted([*VERSIONS, "1.0.0"])


@pytest.mark.slow
def test_strict_fails_on_a_declared_range_that_is_too_wide(project, index, library):
    library(">=0.8,<1.2")
    arguments = "-s", "supported", "--", CELL, "--package", "toy", "--with", ".", "--confirm", "1"
    lenient, strict = (project.nox(*arguments, *more, env=index.env) for more in ([], ["--strict"]))

    assert (lenient.returncode, strict.returncode) == (0, 1)
    assert "works with toy>=0.8.1,<1.2.0\n" in lenient.stdout
    assert "takes in what does not work: 0.8.0" in strict.stdout


def test_an_old_release_is_not_blamed_for_a_newer_neighbour(project, index, ask):
    index.add("toy", "0.9.0")
    index.add("friend", "1.0")
    index.add("friend", "2.0", "2024-06-16")
    project.images = ['Image("toy", "1.0.0", "cpu", wheels=["toy==1.0.0", "friend"])']
    project.check("works", "import friend, toy\nassert toy.version > '1' or friend.version < '2'", ".py")
    found = ask("supported", "--package", "toy")

    assert found["range"] == ">=0.9.0"
    assert "toy 0.9.0 works only beside the packages of its time (friend 2.0 -> 1.0)" in found["warnings"][0]


def test_a_new_release_is_not_blamed_for_a_neighbour_that_is_broken_today(index, search):
    for version, day in {"1.0": "2022-01-01", "1.1": "2022-06-01", "1.2": "2024-06-01"}.items():
        index.add("dep", version, day)
    index.add("friend", "1.0", "2022-05-01")
    index.add("friend", "2.0", "2024-01-01")
    command = """python -c 'import friend; assert friend.version < "2"' """
    found = search("supported", command, "--package", "dep", "--with", "dep", "--with", "friend")

    assert found["range"] == ">=1.0"
    assert "(friend 2.0 -> 1.0)" in found["warnings"][0]


def test_an_old_release_is_not_blamed_for_the_pytest_of_its_time(index, search):
    index.add("pytest", "4.0", "2019-01-01", code="raise SystemExit('not for this Python')")
    index.add("pytest", "9.0", "2024-01-01")
    for name in ("dep", "friend"):
        index.add(name, "1.0", "2019-06-01")
        index.add(name, "2.0", "2024-06-01")
    command = "python -c 'import pytest, dep, friend; assert dep.version == friend.version'"

    assert search("supported", command, "--package", "dep", "--with", "dep", "--with", "friend")["range"] == ">=1.0"


def test_a_release_is_not_helped_by_a_wheel_of_the_cell_that_nothing_requires(project, index, ask):
    index.add("numeric", "1.0")
    index.add_pytest()
    index.add("dep", "1.0", code="import numeric")
    index.add("dep", "2.0")
    project.images = ['Image("toy", "1.0.0", "cpu", wheels=["toy==1.0.0", "numeric"], is_built_in=True)']
    project.write("test_a.py", "def test_a(): import dep")
    project.write("requirements.txt", "dep")
    project.checks = ['Check("tests", ".", pytest=True)']

    assert ask("supported", "--package", "dep", "--with-requirements", "requirements.txt")["range"] == ">=2.0"


def test_a_dependency_within_a_range_gets_no_open_end(project, index, ask):
    for version in ("1.0", "2.0", "3.0", "4.0"):
        index.add("friend", version)
    project.images = ['Image("toy", "1.0.0", "cpu", wheels=["toy==1.0.0", "friend==3.0"])']
    project.check("works", "import friend\nassert friend.version > '2'", ".py")

    assert ask("supported", "--package", "friend")["range"] == ">=2.0"
    assert ask("supported", "--package", "friend<4")["range"] == ">=2.0,<=3.0"


def test_no_pass_is_no_range_and_strict_needs_a_declaration(project, index, library, ask):
    found = ask("supported", "--package", "toy")

    assert (found["code"], found["range"]) == (1, None)
    assert "--package torch" in project.nox("-s", "supported", "--", CELL, env=index.env).stdout
    done = project.nox("-s", "supported", "--", CELL, "--package", "toy", "--strict", env=index.env)
    assert "or drop --strict" in done.stdout


@pytest.mark.slow
def test_strict_does_not_vouch_for_what_was_left_out(project, index, library):
    library(">=0.9")
    done = project.nox("-s", "supported", "--", CELL, "--package", "toy<1.2", "--with", ".", "--strict", env=index.env)

    assert done.returncode == 1
    assert "takes in what --package left out: 1.2.0" in done.stdout


def declare(project, *dependencies):
    table = f"[project]\nname = 'mylib'\nversion = '1'\ndependencies = {list(dependencies)}"
    project.write("pyproject.toml", f"{table}\n[tool.uv]\npackage = false")


def test_strict_runs_each_minor_and_a_floor_that_has_to_be_built(project, index, search):
    index.add_built("dep", "0.9.0")
    for version in ("1.0", "1.1", "1.2", "1.3"):
        index.add("dep", version)
    declare(project, "dep>=0.9")
    line = "python -c \"import dep; assert dep.version != '1.1'\""
    found = search("supported", line, "--package", "dep", "--strict")

    assert (found["code"], found["declared_but_failing"], found["range"]) == (1, ["1.1"], ">=0.9.0,!=1.1")
    assert (found["versions"]["0.9.0"], found["assumed"]) == ("passed", {"passed": [], "failed": []})


@pytest.mark.slow
def test_a_range_is_not_said_to_hold_until_each_minor_has_run(project, plain, index):
    for version in ("1.0", "1.1", "1.2"):
        index.add("dep", version)
    declare(project, "dep>=1")
    arguments = "supported", "--command", "python -c 'import dep'", "--package", "dep"

    assert "passed where it was tried. --strict also runs 1.1." in plain.dlmatrix(*arguments, env=index.env).stdout
    assert "The declared range, dep>=1, holds." in plain.dlmatrix(*arguments, "--strict", env=index.env).stdout


@pytest.mark.slow
def test_with_no_package_it_finds_floors_that_work_together(project, index, search):
    for name in ("left", "right"):
        for version in ("1.0", "2.0", "3.0"):
            index.add(name, version)
    declare(project, "left>=1,<9", "right", "other; python_version < '3'")
    works = "left.version > '2' and (left.version, right.version) != ('2.0', '1.0')"
    found = search("supported", f'python -c "import left, right; assert {works}"')

    assert {name: one["oldest"] for name, one in found["packages"].items()} == {"left": "2.0", "right": "1.0"}
    assert found["dependencies"] == ["left>=2.0,<9", "right>=2.0", 'other; python_version < "3"']
    assert (found["code"], found["packages"]["left"]["declared_but_failing"]) == (0, ["1.0"])


@pytest.mark.slow
def test_the_floors_of_a_library_in_a_cell_are_printed_for_pyproject(project, index, library):
    library(">=0.8")
    done = project.nox("-s", "supported", "--", CELL, "--with", ".", "--confirm", "1", "--strict", env=index.env)

    assert 'dependencies = [\n    "toy>=0.8.1,<1.2.0",\n]' in done.stdout
    assert (done.returncode, "takes in what does not work: 0.8.0, 1.2.0" in done.stdout) == (1, True)


def test_a_search_is_not_resumed_under_other_variables(project, plain, tmp_path, index, search):
    for version in ("1.0", "1.1"):
        index.add("dep", version)
    declare(project, "dep>=1")
    stuck = tmp_path / "stuck"
    script = f"""
        import dep, os, time
        if "QUICK" in os.environ and dep.version == "1.0":
            open({str(stuck)!r}, "w")
            time.sleep(600)
        assert "QUICK" in os.environ or dep.version == "1.0"
    """
    project.write("works.py", script)
    flags = "--package", "dep", "--strict"
    arguments = "supported", "--command", "python works.py", *flags
    process = plain.start(*arguments, program=DLMATRIX, env=index.env | {"QUICK": "1"})
    wait_for(stuck.exists)
    process.terminate()

    assert "dep 1.1: passed" in plain.finish(process).stdout
    found = search("supported", "python works.py", *flags)
    assert (found["resumed"], found["declared_but_failing"]) == (0, ["1.1"])
