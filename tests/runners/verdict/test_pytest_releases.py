"""The harness on each major release of pytest that an image or a project may hold."""

import pytest

from tests.frameworks.stacks import stack
from tests.libraries.toys import make_package
from tests.project import CELL
from tests.runners.verdict.test_generated_suites import (  # noqa: F401
    ARGUMENTS,
    CASES,
    HOOKS,
    IMPORTS,
    Module,
    Suite,
    verdict_on,
)

pytestmark = pytest.mark.slow

# The first release and the last of each major version, on a Python of its time.
RELEASES = {
    "6.0.*": "3.9",
    "6.2.*": "3.9",
    "7.0.*": "3.10",
    "7.4.*": "3.11",
    "8.0.*": "3.11",
    "8.4.*": "3.11",
    "9.*": "3.11",
}
PASSING = "def test_N(): pass"
TESTS = """
    import mylib, pytest
    def test_the_build_is_imported(): assert "site-packages" in mylib.__spec__.origin
    def test_warns(): mylib.old()
    def test_fails(): raise OSError("bug 12")
    @pytest.mark.skip(reason="no GPU")
    def test_skips(): pass
"""


@pytest.fixture(params=RELEASES)
def release(request):
    return request.param


@pytest.fixture
def python(release):
    return stack(f"=={RELEASES[release]}.*", f"pytest=={release}").python()


def test_every_kind_of_case_gets_its_status(verdict_on, release, tmp_path):  # noqa: F811
    # Before 9, pytest has no subtests of its own.
    cases = [case for case in CASES if release == "9.*" or "subtests" not in case]
    suites = [Suite([Module(None, [PASSING, case])], None, True) for case in cases]
    suites += [Suite([Module(line, []), Module(None, [PASSING])], None, True) for line in IMPORTS]
    suites += [Suite([Module(None, [PASSING, PASSING])], hook, False) for hook in HOOKS]
    suites += [
        Suite([Module(None, ["def test_N(known_broken): pass", PASSING])], None, True, given) for given in ARGUMENTS[2:]
    ]
    wrong = []
    for number, suite in enumerate(suites):
        verdict = verdict_on(suite, tmp_path / str(number))
        if verdict.status.value != suite.implied_status():
            wrong.append((suite, verdict.status.value, verdict.reason))

    assert wrong == []


def test_a_projects_own_suite_from_end_to_end(project, python, release):
    code = "import warnings\ndef old(): warnings.warn('going', DeprecationWarning)"
    make_package(project.folder, "mylib", code=code)
    project.write("tests/test_all.py", TESTS)
    project.checks.append('Check("tests", ".", pytest=True, known_issue="bug 12")')
    run = project.dlmatrix(CELL, "--python", python, "--with", ".")

    outcome = project.outcome("tests")
    assert outcome["status"] == "xfailed", run.stdout
    assert f"pytest-{release.rstrip('*')}" in project.log("tests").read_text()
    assert [case["status"] for case in outcome["cases"]] == ["passed", "passed", "failed", "skipped"]
    assert [(one["file"], one["line"]) for one in outcome["deprecations"]] == [("src/mylib/__init__.py", 2)]
