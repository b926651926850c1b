"""Searches in which a package is built from its source."""

import pytest

from tests.libraries.toys import make_library
from tests.search.toys import JUNE, LEFT, paste, wheels

NEEDS_AN_OLD_TOOL = "import tool\nassert tool.version < '2', 'the tool has changed'"
TOOL = {"package": "tool", "good": "1.1", "bad": "2.0", "left_open": []}
pytestmark = pytest.mark.slow


@pytest.fixture
def tool(project, index):
    """tool 2.0 comes out on 16 June, and cannot build the one release of `source`."""
    for version, day in {"1.0": "01-01", "1.1": "06-05", "2.0": "06-16", "2.1": "06-25"}.items():
        index.add("tool", version, f"2024-{day}")
    index.add_built("source", "1.0", "2024-01-01", tool="tool", before_building=NEEDS_AN_OLD_TOOL)
    project.check("works", "import source", ".py")


def test_a_build_tool_is_named(project, index, tool, search):
    found = search("bisect", "python works.py", "--with", "source", *JUNE)

    assert (found["culprits"], found["build_tools"], found["first_bad"]) == ([TOOL], ["tool"], "2024-06-16")
    assert found["failure"] == "source does not build: AssertionError: the tool has changed"
    assert "the tool has changed" in paste(project, index, found["reproduce"]).stderr


@pytest.mark.parametrize("is_on_top", [True, False])
def test_a_build_tool_is_named_in_a_cell(project, index, tool, ask, is_on_top):
    wheels(project, *["source"] * (not is_on_top))
    found = ask("bisect", *JUNE, *["--with", "source==1.0"] * is_on_top)

    assert (found["culprits"], found["pins"]) == ([TOOL], ["tool<2.0"]), found["said"]
    assert found["verdict"].startswith("tool 2.0, as a build tool, broke")
    assert "the tool has changed" in paste(project, index, found["reproduce"]).stderr


def test_a_tool_that_breaks_the_projects_own_build(project, tool, search):
    make_library(project, ["!import tool; assert tool.version < '2'"], requires=["tool"])
    found = search("bisect", "true", "--with", ".", *JUNE)

    assert (found["culprits"], found["failure"]) == ([TOOL], "the project does not build: AssertionError")


def test_a_project_that_never_builds_is_run_from_its_files(project, history, tool, search):
    make_library(project, ["!raise OSError('it never has')"], requires=["tool"])
    project.write("requirements.txt", "left")
    found = search("bisect", "python -c \"import left; assert left.version < '2'\"", *JUNE)

    assert (found["culprits"], "builds on none of these days" in found["warnings"][0]) == ([LEFT], True)


def test_a_release_that_does_not_build(project, index, history, search):
    index.add_built("right", "2.0", "2024-06-20", before_building="raise OSError('a file is missing')")
    found = search("bisect", "python -c 'import right'", "--with", "right", *JUNE)

    assert found["culprits"] == [{"package": "right", "good": "1.1", "bad": "2.0", "left_open": []}]


def test_a_project_that_is_too_new_for_the_good_days_tools_is_still_searched(project, history, tool, ask):
    make_library(project, ["!wheel.writestr('mylib.py', '')"], requires=["tool>=2.1"])
    project.checks.pop()
    project.write("works.py", "import left, mylib\nassert left.version < '2'")
    found = ask("bisect", "--with", ".", *JUNE)

    assert found["culprits"] == [LEFT]
    assert "was not built with the tools of 2024-06-01" in found["warnings"][0]
