"""Which steps a start-up script lets fail."""

import random
import subprocess

import pytest

from dlmatrix.runners.runtimes.shell_script import guard_of
from dlmatrix.runners.runtimes.start_failure import without_tolerated_steps


@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize(
    ("script", "is_tolerated"),
    [
        ("absent --warm || true\nseq 1", True),
        ("absent --warm >/dev/null || :; seq 1", True),
        ("cd . && absent \\\n  --warm || echo 'absent; so what'\nexec seq 1", True),
        ("# absent warms the cache\nif absent; then\n  echo absent ran\nfi\nseq 1", True),
        ("if ! ./absent; then seq 1; fi", True),
        ("NAME=$(absent) || NAME=none\nseq 1", True),
        ("absent || seq 1", True),
        ("absent && echo warm || echo cold\nseq 1", True),
        ('for file in ./absent; do "$file" || true; done\nseq 1', True),
        ("warm() { absent; }\nwarm || true\nseq 1", True),
        ("seq 1 <absent || true\nseq 1", True),
        ('absent || true\nif [ -n "$1" ]; then exit 1; fi\nseq 1', True),
        ("absent\nseq 1", False),
        ("absent || exit 0\nseq 1", False),
        ("absent || { echo failed; exit 0; }\nseq 1", False),
        ("if ! absent; then exit; fi\nseq 1", False),
        ("if absent; then seq 1; else echo skipped; fi", False),
        ("absent && seq 1 || true\nseq 2", False),
        ("absent || true\nabsent --train\nseq 1", False),
        ("absent; true || true\nseq 1", False),
        ("absent & true || true\nwait; seq 1", False),
        ("seq 1\nabsent || true\necho done; date", False),
        ("seq 1\nabsent || true\nif [ -f out ]; then cp out kept; fi", False),
        ("if absent; then echo trained; else echo failed; fi", False),
        ("for try in 1 2 3; do absent && break || sleep 0; done\nseq 1", False),
        ("PROGRAM=absent\n$PROGRAM\nseq 1", False),
    ],
)
def test_a_missing_program_is_tolerated_if_the_script_says_so_and_has_other_work(tmp_path, shell, script, is_tolerated):
    (tmp_path / "run.sh").write_text(script)
    output = subprocess.getoutput(f"cd {tmp_path} && {shell} run.sh")

    assert "run.sh: " in output
    assert ("run.sh: " not in without_tolerated_steps([script, "./run.sh"], output)) == is_tolerated


@pytest.mark.parametrize(("guard", "left"), [("|| true", "Trained"), ("", None)])
def test_a_folder_that_cannot_be_made_is_tolerated_likewise(guard, left):
    output = "mkdir: cannot create directory '/cache': Permission denied\nTrained"

    assert without_tolerated_steps([f"mkdir /cache {guard}\npython a.py"], output) == (left or output)


def test_a_test_that_only_bash_has_is_not_tolerated():
    output = "run.sh: 1: [[: not found"

    assert without_tolerated_steps(["if [[ -z $A ]]; then python a.py; fi; python b.py"], output) == output


@pytest.mark.parametrize(("script", "left"), [("python -m fast.ext || true; seq 1", ""), ("python -m fast.ext", None)])
def test_a_missing_module_is_tolerated_as_a_missing_program_is(script, left):
    output = "/usr/bin/python: No module named fast.ext"

    assert without_tolerated_steps([script], output) == (output if left is None else left)


# Ways to put a step inside something else. `set -e` stops at a failure in each but the last five.
AROUND = [
    "{ %s; }",
    "( %s )",
    "{ :; %s; } >/dev/null 2>&1",
    "for _ in 1; do %s; done",
    "if true; then %s; fi",
    "if false; then :; else %s; fi",
    "case a in a) %s;; esac",
    "while true; do %s; break; done",
    "true && { %s; }",
    "false || { %s; }",
    "NAME() { %s; }; NAME",
    "{ %s; } || true",
    "! ( %s )",
    "if %s; then :; fi",
    "if false; then :; elif %s; then :; fi",
    "until %s; do break; done",
]


@pytest.mark.parametrize("seed", range(4))
def test_a_step_has_no_guard_exactly_if_the_shell_would_stop_at_it(seed):
    choose = random.Random(seed).choice
    for _ in range(50):
        script = "ls /absent"
        for depth in range(choose([1, 2, 3])):
            script = choose(AROUND).replace("NAME", f"step{depth}") % script
        goes_on = subprocess.run(["bash", "-ec", f"{script}\ntrue"], capture_output=True).returncode == 0

        assert guard_of(script, ["ls", "/absent"]) == ("on failure" if goes_on else None), script
