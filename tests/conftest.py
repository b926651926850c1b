import signal

import pytest
from hypothesis import settings

from tests.project import Project

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--examples", type=int, help="how many examples the long property tests try")
    parser.addoption("--gpu-python", help="the interpreter on which the tests of a real GPU run the checks")
    parser.addoption("--no-skips", action="store_true", help="fail a test that would be skipped")


def pytest_configure():
    # `nohup` and a shell's `&` ignore these, and every process that a test starts would inherit that.
    # A signal that has a handler is back at its default in a child.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("no_skips") and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"This session skips nothing. {report.longrepr[2]}"
    return report


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "my projéct")
