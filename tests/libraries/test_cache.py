"""Nothing that a run does reaches a later one, and the cache keeps under its bound."""

import os
import random
from pathlib import Path

import pytest

from dlmatrix.container_tests.harness.cache import Cache, size_of
from tests.lab.shell import wait_for
from tests.libraries.toys import make_wheel, run
from tests.project import CELL, DLMATRIX

UNTOUCHED = """
import importlib.util, dep, toy
assert (toy.version, dep.version, importlib.util.find_spec("extra")) == ("1.0.0", "1.0", None)
"""
FILE_OF = "$(python -c 'import {0}; print({0}.__file__)')"
CHANGES = {
    "pip install": "pip install extra && python -c 'import extra'",
    "pip upgrade": "pip install toy==2.0.0",
    "an edit": f"echo 'version = 9' >>{FILE_OF.format('toy')}",
    "an edit that keeps the size and the date": (
        f"f={FILE_OF.format('dep')} && cp -p $f old && sed s/1.0/9.9/ old >$f && touch -r old $f"
    ),
    "a new file": f"touch $(dirname {FILE_OF.format('toy')})/extra.py",
    "a removal": f"rm {FILE_OF.format('dep')}",
}


@pytest.fixture
def cache(project):
    return project.folder.parent / ".cache/dlmatrix"


@pytest.mark.parametrize("change", CHANGES)
def test_what_a_check_changes_reaches_no_later_run(project, wheelhouse, change):
    for name in ("dep", "extra"):
        wheelhouse.add(name, "1.0")
    project.check("changes", CHANGES[change])
    project.check("untouched", UNTOUCHED, ".py")

    for check in ("changes", "untouched"):
        done = run(project, wheelhouse, "--with", "dep", "--check", check)
        assert done.returncode == 0, done.stdout


def test_what_a_shell_or_a_check_installs_reaches_no_other_check(project, wheelhouse):
    wheelhouse.add("extra", "1.0")
    project.check("installs", "pip install extra", alone=True, timeout=60)
    project.check("then", "! python -c 'import extra'", alone=True, timeout=61)
    shell = "shell", CELL, "--check", "then", "--command", "pip install extra && ! run-check"

    assert project.dlmatrix(*shell, env=wheelhouse.env).returncode == 0
    assert run(project, wheelhouse).returncode == 0


def test_the_same_run_again_adds_nothing(project, wheelhouse, cache):
    wheel = make_wheel(project.folder / "dist", "mylib", "1.0", code="#" * 5_000_000)
    project.check("uses", "import mylib", ".py")
    sizes = []
    for _ in range(3):
        assert run(project, wheelhouse, "--with", wheel).returncode == 0
        sizes.append(size_of(cache))

    assert sizes[-1] - sizes[0] < 100_000


def test_it_keeps_under_its_bound_and_drops_what_was_used_longest_ago(project, wheelhouse):
    project.check("any", "true")
    for name in ("first", "second", "third"):
        wheelhouse.add(name, "1.0", code=f"# {name}" + "#" * 20_000_000)
    for name in ("first", "second", "first"):
        run(project, wheelhouse, "--with", name, UV_LINK_MODE="hardlink")
    before = project.dlmatrix("cache").stdout
    run(project, wheelhouse, "--with", "third", "--max-cache", "0.11")
    after = project.dlmatrix("cache").stdout

    assert ("toy==1.0.0 on Python" in before, "second" in before) == (True, True)
    assert ("first" in after, "second" in after, "third" in after) == (True, False, True), after


def test_pruning_spares_what_a_running_command_uses(project, wheelhouse, tmp_path):
    wheelhouse.add("dep", "1.0")
    script = 'touch "$MARKS/waiting"; until [ -e "$MARKS/go" ]; do sleep 0.05; done; python -c "import dep, toy"'
    project.check("waits", script, env={"MARKS": str(tmp_path)})
    process = project.start(CELL, "--with", "dep", program=DLMATRIX, env=wheelhouse.env)
    wait_for((tmp_path / "waiting").exists)
    meanwhile = project.dlmatrix("cache", "--prune").stdout
    (tmp_path / "go").touch()

    assert project.finish(process).returncode == 0
    assert "Removed 0" in meanwhile
    assert "in use" in meanwhile
    assert "holds 0.0 MiB" in project.dlmatrix("cache", "--prune").stdout


@pytest.mark.parametrize("seed", range(20))
def test_any_history_leaves_the_newest_entries_that_fit_and_all_that_are_in_use(tmp_path, seed):
    rng, sizes, order, held = random.Random(seed), {}, [], set()
    for step in range(30):
        key = f"{rng.randrange(12):016}"
        size = sizes.setdefault(key, rng.randrange(1, 1000))
        (workspace := tmp_path / f"run-{step}").mkdir()
        cache = Cache(tmp_path / "cache", str(workspace))
        entry = cache.entry("layers", key, key, lambda folder, size=size: (folder / "file").write_bytes(bytes(size)))
        os.utime(entry, (step, step))
        order = [*(other for other in order if other != key), key]
        if rng.random() < 0.1:
            held.add(key)
        else:
            workspace.rmdir()
    bound = rng.randrange(1, 6000)
    Cache(tmp_path / "cache").prune(bound)

    for key in [key for key in order if key not in held]:
        if sum(sizes[kept] for kept in order) > bound:
            order.remove(key)
    assert [entry.contents for entry in Cache(tmp_path / "cache").entries()] == order


def test_an_earlier_runs_bytecode_hides_no_warning(project):
    friend = make_wheel(project.folder.parent / "own", "friend", "1.0", code="pattern = '\\S'")
    project.check("a", 'python -W "$WARNINGS" -c "import friend"')
    variables = {"UV_FIND_LINKS": Path(friend).parent, "UV_OFFLINE": "1"}

    for action, code in [("ignore", 0), ("error", 1), ("ignore", 0), ("error", 1)]:
        assert project.run("--with", "friend", env=variables | {"WARNINGS": action}).returncode == code
