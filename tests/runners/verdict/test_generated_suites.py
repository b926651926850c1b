"""Generated suites, run by real pytest through the harness, get the status that their construction implies."""

import json
import random
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from dlmatrix.runners.verdict.judge import judge_suite
from tests.project import REPOSITORY, laptop_environment
from tests.runners.executor.jobs import exited, job_of, output_in

SIGNATURE = "known bug 12"
KNOWN = f"raise RuntimeError('{SIGNATURE}')"
HEADER = f"""
import ctypes, os, signal, sys, unittest, warnings
import pytest

@pytest.fixture
def broken(): raise OSError('no data')
@pytest.fixture
def known_broken(): {KNOWN}
@pytest.fixture
def dirty():
    yield
    raise OSError('cannot clean up')
@pytest.fixture
def known_dirty():
    yield
    {KNOWN}
@pytest.fixture
def leaves():
    yield
    os._exit(0)
"""

# Each case's source, and what it does: it passes, shows nothing, fails in the known or in a new way, or ends pytest.
PASSES, NEUTRAL, FAILS_KNOWN, FAILS_NEW, ENDS = "passes", "neutral", "known", "new", "ends"
CASES = {
    "def test_N(): pass": PASSES,
    f"def test_N(): print('RuntimeError: {SIGNATURE}'); warnings.warn('{SIGNATURE}')": PASSES,
    "@pytest.mark.parametrize('x', ['a\\nb', 'ü', 'ü'])\ndef test_N(x): pass": PASSES,
    "@pytest.mark.xfail\ndef test_N(): pass": PASSES,
    "def test_N(monkeypatch): monkeypatch.setattr('os.write', None); monkeypatch.chdir('/')": PASSES,
    "class Test_N(unittest.TestCase):\n    def test(self): pass": PASSES,
    "def test_N(): pytest.skip('no')": NEUTRAL,
    "@pytest.mark.skip\ndef test_N(): assert 0": NEUTRAL,
    "@pytest.mark.xfail\ndef test_N(): assert 0": NEUTRAL,
    "@pytest.mark.xfail(run=False)\ndef test_N(): os._exit(0)": NEUTRAL,
    f"def test_N(): {KNOWN}": FAILS_KNOWN,
    f"def test_N(): raise RuntimeError('it broke:\\n{SIGNATURE}')": FAILS_KNOWN,
    f"def test_N():\n    try: {KNOWN}\n    except Exception as e: raise KeyError(1) from e": FAILS_KNOWN,
    "def test_N(known_broken): pass": FAILS_KNOWN,
    "def test_N(known_dirty): pass": FAILS_KNOWN,
    f"def test_N(subtests):\n    with subtests.test(): {KNOWN}": FAILS_KNOWN,
    "def test_N(): assert 1 == 2": FAILS_NEW,
    f"def test_N():\n    if False: {KNOWN}\n    assert 1 == 2": FAILS_NEW,
    f"def test_N(): print('RuntimeError: {SIGNATURE}'); assert 1 == 2": FAILS_NEW,
    f"def test_N():\n    try: {KNOWN}\n    except Exception: raise KeyError(1)": FAILS_NEW,
    f"def test_N(dirty): {KNOWN}": FAILS_NEW,
    "def test_N(broken): pass": FAILS_NEW,
    "def test_N(dirty): pass": FAILS_NEW,
    "def test_N(no_such_fixture): pass": FAILS_NEW,
    "def test_N(): sys.exit(0)": FAILS_NEW,
    "@pytest.mark.xfail(strict=True)\ndef test_N(): pass": FAILS_NEW,
    "def test_N(subtests):\n    with subtests.test(): assert 0": FAILS_NEW,
    "class Test_N(unittest.TestCase):\n    def test(self):\n        with self.subTest(): self.fail()": FAILS_NEW,
    "def test_N(): os._exit(0)": ENDS,
    "def test_N(): ctypes.CDLL(None).exit(0)": ENDS,
    "def test_N(): pytest.exit('no GPU', returncode=0)": ENDS,
    "def test_N(): raise KeyboardInterrupt": ENDS,
    "def test_N(leaves): pass": ENDS,
    f"def test_N(): warnings.warn('{SIGNATURE}'); os.kill(os.getpid(), signal.SIGSEGV)": ENDS,
}
# What a module does as it is imported. Its cases are then never collected.
IMPORTS = {
    "pytest.importorskip('no_such_module')": NEUTRAL,
    KNOWN: FAILS_KNOWN,
    f"if False: {KNOWN}\nimport no_such_module": FAILS_NEW,
    "def syntax error": FAILS_NEW,
    "os._exit(0)": ENDS,
}
HOOKS = {
    "hides failures": "def pytest_sessionfinish(session): session.exitstatus = 0",
    "fails afterwards": "def pytest_sessionfinish(session): session.exitstatus = 1",
    "runs nothing": "def pytest_runtestloop(): return True",
    "deselects": "def pytest_collection_modifyitems(items): items[:] = [i for i in items if '_0_' not in i.nodeid]",
    "exits with 0": "import atexit, os; atexit.register(os._exit, 0)",
    "crashes at exit": "import atexit, os; atexit.register(os.abort)",
}
ARGUMENTS = [[], [], ["-x"], ["-q", "--tb=no"], ["--tb=native"], ["-s", "-ra"], ["--tb=line"]]


@dataclass
class Module:
    at_import: str | None
    cases: list[str]


@dataclass
class Suite:
    modules: list[Module]
    hook: str | None
    has_known_issue: bool
    arguments: list[str] = field(default_factory=list)

    @classmethod
    def draw(cls, chance):
        # Most suites get few kinds of trouble, or nearly all would fail for the first reason alone.
        allowed = {PASSES, NEUTRAL, *(kind for kind in (FAILS_KNOWN, FAILS_NEW, ENDS) if chance.random() < 0.35)}
        cases = [source for source, kind in CASES.items() if kind in allowed]
        imports = [source for source, kind in IMPORTS.items() if kind in allowed]
        modules = [
            Module(
                chance.choice(imports) if chance.random() < 0.15 else None,
                chance.choices(cases, k=chance.randint(0, 4)),
            )
            for _ in range(chance.randint(1, 3))
        ]
        hook = chance.choice(list(HOOKS)) if chance.random() < 0.35 else None
        return cls(modules, hook, chance.random() < 0.6, chance.choice(ARGUMENTS))

    def write(self, folder):
        (folder / "conftest.py").write_text(HOOKS.get(self.hook, ""))
        for number, module in enumerate(self.modules):
            cases = [source.replace("_N", f"_{index}_case") for index, source in enumerate(module.cases)]
            (folder / f"test_m{number}.py").write_text("\n".join([HEADER, module.at_import or "", *cases]))

    def implied_status(self):
        first = 1 if self.hook == "deselects" else 0
        cases = [CASES[source] for module in self.modules if not module.at_import for source in module.cases[first:]]
        happens = {*cases, *(IMPORTS[module.at_import] for module in self.modules if module.at_import)}
        if happens & {FAILS_NEW, ENDS} or self.hook == "crashes at exit" or (self.hook == "runs nothing" and cases):
            return "failed"
        if FAILS_KNOWN in happens:
            return "xfailed" if self.has_known_issue else "failed"
        if PASSES not in happens or self.hook == "fails afterwards":
            return "failed"
        return "xpassed" if self.has_known_issue else "passed"


@pytest.fixture
def python():
    return sys.executable


@pytest.fixture
def verdict_on(tmp_path, python):
    command = [python, "-B", Path(__file__).with_name("fork_server.py")]
    environ = laptop_environment(tmp_path) | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "COVERAGE_PROCESS_CONFIG": ""}
    environ["PYTHONPATH"] = str(REPOSITORY)  # as in a job
    with subprocess.Popen(command, env=environ, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:

        def verdict_on(suite, folder):
            (folder / "out").mkdir(parents=True)
            suite.write(folder)
            variables = {
                "DLMATRIX_JOB_OUTPUT": str(folder / "out"),
                "DLMATRIX_JOB_FILES": str(folder),
                "DLMATRIX_JOB_KNOWN_ISSUES": "yes" if suite.has_known_issue else "",
                "RANK": "0",
                "WORLD_SIZE": "1",
            }
            arguments = [str(REPOSITORY / "container_tests/harness/cases.py"), str(folder), *suite.arguments]
            print(json.dumps([str(folder), variables, arguments]), file=server.stdin, flush=True)
            ending = exited(int(server.stdout.readline()))
            job = job_of(pytest=True, known_issue=SIGNATURE if suite.has_known_issue else None)
            return judge_suite(job, ending, folder / "log", output_in(folder / "out"))

        yield verdict_on


def test_a_generated_suite_gets_the_status_that_its_construction_implies(verdict_on, tmp_path, request):
    seen = Counter()
    for seed in range(request.config.getoption("examples") or 40):
        suite = Suite.draw(random.Random(seed))
        verdict = verdict_on(suite, tmp_path / str(seed))

        assert verdict.status.value == suite.implied_status(), (seed, suite, verdict.reason)
        seen[verdict.status.value] += 1
    print(dict(seen))
    assert set(seen) == {"passed", "xpassed", "xfailed", "failed"}
