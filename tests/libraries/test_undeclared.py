"""A project's own tests get only what it declares, although the catalog's cell has more wheels."""

from tests.libraries.toys import make_package, run

CATALOGS = 'Image("toy", "1.0.0", "cpu", wheels=["toy==1.0.0", "numeric<2", "vision==1.0"], is_built_in=True)'
TESTS = """
    import importlib.metadata, importlib.util, os, subprocess, sys
    def test_what_is_there():
        for name in ("toy", "needed", "numeric", "vision", "pictures"):
            is_expected = name in os.environ["EXPECTED"].split()
            assert bool(importlib.util.find_spec(name)) == is_expected, name
            assert any(importlib.metadata.distributions(name=name)) == is_expected, name
            assert (subprocess.call([sys.executable, "-c", f"import {name}"]) == 0) == is_expected, name
"""


def test_a_wheel_of_the_cell_is_there_only_if_something_requires_it(project, wheelhouse):
    wheelhouse.add("toy", "1.0.0", requires="needed")
    wheelhouse.add("vision", "1.0", requires="pictures")
    for name, version in [("needed", "1.0"), ("pictures", "1.0"), ("numeric", "1.0"), ("numeric", "2.0")]:
        wheelhouse.add(name, version)
    wheelhouse.add_pytest()
    project.images = [CATALOGS]
    project.write("tests/test_a.py", TESTS)
    project.checks = [
        'Check("bare", ".", pytest=True, env={"EXPECTED": "toy needed"})',
        'Check("more", ".", pytest=True, env={"EXPECTED": "toy needed vision pictures"}, companions=["mylib[see]"])',
    ]
    make_package(project.folder, "mylib", settings="optional-dependencies.see = ['vision']")
    ran = run(project, wheelhouse, "--with", ".")

    assert project.statuses() == {"bare": "passed", "more": "passed"}, ran.stdout
    assert "numeric" not in project.result()["packages"]
    assert "numeric" not in project.result_files()[-1].with_name("pylock.toml").read_text()

    make_package(project.folder, "mylib", settings="dependencies = ['numeric']\noptional-dependencies.see = ['toy>1']")
    run(project, wheelhouse, "--with", ".")
    assert (project.statuses(), project.result()["packages"]["numeric"]) == (
        {"bare": "failed", "more": "failed"},
        "1.0",
    )
    assert "conflicts with what is under test" in project.outcome("more")["reason"]

    run(project, wheelhouse, "--with", "needed", "--check", "more")
    assert "is an extra of this project. Add --with ." in project.outcome("more")["reason"]


def test_a_package_that_replaces_one_of_the_cells_is_listed_once(project, wheelhouse):
    wheelhouse.add("toy", "1.0.0", requires="needed")
    for name, version in [("needed", "1.0"), ("needed", "2.0"), ("numeric", "1.0"), ("vision", "1.0")]:
        wheelhouse.add(name, version)
    wheelhouse.add_pytest()
    project.images = [CATALOGS]
    listed = "[found.version for found in importlib.metadata.distributions(name='needed')]"
    project.write("test_a.py", f"import importlib.metadata\ndef test_a(): assert {listed} == ['1.0']")
    project.checks = ['Check("bare", ".", pytest=True)']
    make_package(project.folder, "mylib", settings="dependencies = ['needed<2']")
    ran = run(project, wheelhouse, "--with", ".")

    assert project.statuses() == {"bare": "passed"}, ran.stdout
