"""A rerun of a real library's tests on real torch after a one-line edit, against tox with tox-uv doing the same."""

import ctypes
import itertools
import os
import resource
import shutil
import subprocess
import time
from contextlib import suppress

from benchmarks.figures import Comparison, in_rounds, passing
from dlmatrix.container_tests.harness.pip_config import uv_variables
from tests.libraries.by_hand import unpacked_sdist
from tests.project import DLMATRIX, REPOSITORY

LIBRARY, MODULE, TESTS = "torch-einops-utils==0.2.11", "torch_einops_utils", "tests/test_math.py"
CELL = "pytorch-2.13-cpu-single"
FILES = {
    "tox.ini": f"""
[testenv]
package = {{package}}
deps =
    torch==2.13.0
    numpy
extras = test
pass_env = UV_*
commands = pytest {TESTS} tests/test_edit.py
""",
    "noxfile.py": f"""
from dlmatrix import CATALOG, Check, Matrix, register
tests = Check("tests", "{TESTS}", args=["tests/test_edit.py"], framework="pytorch")
register(Matrix(CATALOG.images, [tests]).only("{CELL}"), options={{"on": "local", "with": [".[test]"]}})
""",
    "tests/test_edit.py": f"""
import {MODULE}
def test_the_edit_is_seen(): assert {MODULE}.EDIT == int(open("edit.txt").read())
""",
}
_PR_SET_CHILD_SUBREAPER = 36


def _rerun(source, folder, package, command, env):
    """A function that edits the library, runs the command, and gives its seconds on the clock and on the CPU."""
    shutil.copytree(source, folder)
    for name, text in FILES.items():
        (folder / name).write_text(text.replace("{package}", package))
    original, edits = (folder / MODULE / "__init__.py").read_text(), itertools.count()

    def rerun():
        edit = next(edits)
        (folder / "edit.txt").write_text(str(edit))
        (folder / MODULE / "__init__.py").write_text(f"{original}\nEDIT = {edit}\n")
        started, used = time.monotonic(), _cpu_seconds()
        passing(subprocess.run(command, cwd=folder, env=env, text=True, stdout=subprocess.PIPE))
        seconds = time.monotonic() - started
        _wait_for_orphans()
        return seconds, _cpu_seconds() - used

    return rerun


def _cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _adopt_orphans(adopt):
    """dlmatrix's jobs run detached. Their CPU time counts only if they become our children, which needs Linux."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, int(adopt), 0, 0, 0)


def _wait_for_orphans():
    with suppress(ChildProcessError):
        while True:
            os.wait()


def against_tox(folder, rounds=7):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    env |= {**uv_variables(env), "XDG_CACHE_HOME": str(folder / "cache"), "DOCKER_HOST": "unix:///none"}
    # Both sides get the index's own torch. With no source named, ours would take the CPU build, which loads sooner.
    (folder / "no-wheels").mkdir()
    env["UV_FIND_LINKS"] = str(folder / "no-wheels")
    source = unpacked_sdist(LIBRARY, folder, env)
    ways = [
        _rerun(source, folder / "ours", "", [*DLMATRIX, CELL], {**env, "PYTHONPATH": str(REPOSITORY)}),
        _rerun(source, folder / "tox", "wheel", [shutil.which("tox"), "run", "-e", "py"], env),
    ]
    _adopt_orphans(True)
    try:
        ours, theirs = (list(zip(*way, strict=True)) for way in in_rounds(rounds, *ways))
    finally:
        _adopt_orphans(False)
    yield "a rerun after an edit, against tox set to build only a wheel", Comparison(ours[0], theirs[0]).at_most(1)
    yield "the same in processor time", Comparison(ours[1], theirs[1]).at_most(1)


MEASURES = [against_tox]
