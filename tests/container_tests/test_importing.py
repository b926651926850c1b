"""An import that hangs, or that starts a daemon, leaves nothing running."""

import fcntl
import sys

from container_tests.any_framework import findings, importing, installed, modules
from tests.container_tests.packages import add_package

# The lock is free only when every process that shares it has ended.
WITH_A_DAEMON = """
import fcntl, os, time
lock = open(__file__)
fcntl.flock(lock, fcntl.LOCK_EX)
if not os.fork():
    os.setsid()
    time.sleep(1000)
"""


def examine(site, monkeypatch, **options):
    monkeypatch.setenv("PYTHONPATH", str(site))
    with monkeypatch.context() as patch:
        patch.setattr(sys, "path", [str(site)])
        present = installed.packages()
    return importing.examine(modules.modules_of(present), "pytorch", **options)


def test_an_import_that_hangs_is_stopped_and_is_a_warning(tmp_path, monkeypatch):
    add_package(tmp_path, "waiter", "1.0", "import time; time.sleep(1000)")

    [finding] = findings.findings_of(examine(tmp_path, monkeypatch, seconds=0.2), [], [])

    assert str(finding) == "waiter 1.0: `import waiter` fails: Python was stopped after 0.2 s"
    assert not finding.is_fault


def test_a_daemon_that_an_import_starts_is_ended(tmp_path, monkeypatch):
    add_package(tmp_path, "server", "1.0", WITH_A_DAEMON + "time.sleep(0.1)")

    [outcome] = examine(tmp_path, monkeypatch)

    assert outcome.imports == {"server": []}
    with (tmp_path / "server.py").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
