"""Real shells are traced, to find the step that has failed in a script that goes on."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from dlmatrix.matrix.model.check import BUILT_IN_SCRIPTS
from dlmatrix.runners.hosts.detached import Exit
from dlmatrix.runners.images.engine import StoredImage
from dlmatrix.runners.runtimes.entrypoint import NO_ENTRYPOINT, judge_default_command
from dlmatrix.runners.runtimes.failed_step import may_have_one, with_failed_step
from dlmatrix.runners.runtimes.trace import wrapper
from dlmatrix.runners.runtimes.trial import Trial

PROGRAMS = {
    "check.py": "import sys\nsys.exit(sys.argv[-1])",
    "validate": "import sys\nsys.exit(sys.argv[-1])",
    "work.py": "print('working')",
    "flaky.py": "import os\nos.path.exists('tried') and exit(os.remove('tried'))\nopen('tried', 'w')\nexit(1)",
    "server.py": "import signal, time\nsignal.signal(15, lambda *_: exit(3))\nprint('up', flush=True)\ntime.sleep(9)",
    "chatty.py": "import os, sys\nsys.excepthook = lambda *_: os._exit(1)\nwhile True: print('more')",
    "parent.py": "import subprocess, sys\nsubprocess.call(sys.argv[1:])",
    "train.py": "import sys\nif sys.argv[1] != '16': raise MemoryError('too large')\nprint('trained')",
    "has_gpu.py": "is_available = bool\nassert is_available(), 'no GPU'",
    "asserts.py": "assert not 'rows', 'no rows'",
    "crash.py": "import os\nos.abort()",
}


@pytest.fixture
def judged(tmp_path):
    """Runs a command as it is and then traced, in a folder of Python programs."""
    for name, code in PROGRAMS.items():
        (tmp_path / name).write_text(f"#!{sys.executable}\n{code}")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "python").symlink_to(sys.executable)

    def run(*command):
        variables = {"PATH": f"{tmp_path}:{Path(sys.executable).parent}:{os.environ['PATH']}"}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(command, cwd=tmp_path, env=variables, text=True, timeout=60, **pipes)
        return Trial(Exit(done.returncode, "exited", started=False, has_files=False, disk_full=False), done.stdout)

    def judged(*command, entrypoint=()):
        image, plain = StoredImage("id", "digest", entrypoint=entrypoint, command=command), run(*entrypoint, *command)
        assert plain.has_gone_on
        assert may_have_one(image)
        folder = tempfile.mkdtemp(dir=tmp_path)
        script = wrapper(f"{BUILT_IN_SCRIPTS}/harness/trace_programs.py", folder, command)
        traced = run("sh", "-c", script, "sh", *entrypoint, *command)
        assert (traced.ending.code, traced.output) == (0, "")
        trial = with_failed_step(plain, traced, Path(folder, "trace").read_text())
        return judge_default_command(image, NO_ENTRYPOINT, trial, "here")

    return judged


@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize(
    "script",
    [
        "python check.py invalid",
        "MODE=fast ./check.py invalid; work.py",
        "for _ in 1 2; do ./check.py invalid; done",
        "main() { cd .; check.py invalid; }; main; work.py",
        'check.py invalid; echo "status $?"; work.py',
        'work.py; check.py invalid; code=$?; echo "ended with $code"',
        'main() { check.py invalid; local code=$?; echo "ended with $code" >&2; }; main; work.py',
        "check.py invalid; code=$?; work.py",
        "check.py invalid || FAILED=1; work.py; exit ${FAIL:-0}",
        "failed=0; work.py; echo a | while read _; do check.py invalid || failed=1; done; [ $failed = 0 ] || exit 1",
        "check.py invalid || code=$?; work.py; exit ${CODE:-0}",
        "check.py invalid 2>log & a=$!\nwork.py & b=$!\nwait $a $b; code=$?; exit $code",
        'check.py invalid 2>log & a=$!\nwork.py & b=$!\nwait $a; if ! wait "$b"; then echo failed; fi',
        "check.py invalid 2>log &\nwork.py &\nif wait; then echo fine; fi",
        "for _ in 1 2; do check.py invalid && break; sleep 0; done; work.py",
        "for _ in 1 2; do check.py invalid && break || sleep 0; done; work.py",
        'retry() { for _ in 1 2; do if "$@"; then echo fine; break; fi; done; }; retry check.py invalid; work.py',
        "work.py; if ! check.py invalid; then echo failed; exit $?; fi",
        "work.py; if check.py invalid; then echo good; else echo bad; exit $?; fi",
        "prepare() { if ! check.py invalid; then return 1; fi; }; prepare; work.py",
        "grep absent work.py; check.py invalid",
        "trap 'echo bye' EXIT; check.py invalid; work.py",
        "check.py invalid 2>&1 | tee log; work.py",
        "check.py invalid >log 2>&1 &\nwork.py &\nwait",
        "export MODEL=$(check.py invalid); work.py",
        "set -e; work.py; check.py invalid && echo finished",
        "check.py invalid || true",
        "sh -c 'check.py invalid || exit 2'; work.py",
        """sh -c '. /dev/null; exec "$@"' shim check.py invalid; work.py""",
        """check.py "it's" --name='a "b"' invalid; work.py""",
        "check.py invalid; code=$?; [ $code -eq 0 ] || echo failed",
        "python -V; check.py invalid || echo failed; date",
        "if check.py invalid; then echo good; else echo bad; fi",
        "if ! check.py invalid; then exit 0; fi; work.py",
        "for _ in 1 2; do timeout 9 check.py invalid && break; done",
        "timeout 9 env A=1 python check.py invalid; work.py",
        "sh -c 'check.py invalid; echo inner'; work.py",
        'PYTHON=python; $PYTHON check.py "invalid"; work.py',
        'step() { "$@"; }; step check.py invalid; step work.py',
        "work.py || true; check.py invalid; work.py",
        "find work.py -exec python check.py {} invalid \\;",
        "echo invalid | xargs check.py; work.py",
        'STEP="check.py invalid"; eval "$STEP"; work.py',
        'ARGS=invalid; eval "python check.py $ARGS"; work.py',
        "eval 'check.py invalid 2>&1'; work.py",
        "check.py invalid 2>&1 | tee log\nif [ $? -ne 0 ]; then exit 1; fi; work.py",
        "if ! check.py invalid | tee log; then exit 1; fi; work.py",
        "if check.py invalid | tee log >/dev/null; then work.py; fi",
        "check.py invalid | tee log || exit 1; work.py",
        "check.py invalid | tee log && work.py",
        "work.py; check.py invalid | tee log || python train.py 16",
        "export MODEL=$(check.py invalid) || exit 1; work.py",
        "{ check.py invalid || exit 1; } | tee log; work.py",
        "(check.py invalid || { echo failed >&2; exit 1; }); work.py",
        'die() { echo "$1"; exit 1; }; echo a | while read _; do check.py invalid || die failed; done; work.py',
        "prepare() { check.py invalid || return 1; }; prepare; work.py",
    ],
)
def test_a_failure_that_a_script_does_not_handle_is_found(judged, shell, script):
    note = judged(shell, "-c", f"{script}\necho done").note

    assert "check.py` exits with code 1: invalid." in note


@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize(
    "script",
    [
        "validate invalid || true; work.py",
        "work.py; validate invalid || true",
        "validate invalid >/dev/null 2>&1 || :; seq 1",
        "if validate invalid; then echo valid; fi; work.py",
        "if false; then :; elif validate invalid; then :; fi; work.py",
        "validate invalid && export DEVICE=cuda; work.py",
        "validate invalid; [ $? = 1 ] && echo expected; work.py",
        'validate invalid; code=$?; work.py "$code"',
        'validate invalid; code=$?; echo "$code" >status; work.py',
        "validate invalid; code=$?; failures=$((code + 1)); work.py",
        "set -e; set +e; validate invalid; set -e; work.py",
        "has_gpu() { validate invalid; }; if has_gpu; then :; fi; work.py",
        "sh -c 'validate invalid; echo inner' || true; work.py",
        "for step in validate; do $step invalid || true; done; work.py",
        "python - <<END || true\nexit(1)\nEND\nwork.py",
        'COUNT=$(validate invalid); [ -n "$COUNT" ] || COUNT=1; work.py',
        'COUNT=$(validate invalid); work.py "${COUNT:-1}"',
        'echo "GPUs: $(validate invalid 2>/dev/null)"; work.py',
        "validate invalid &\nwait $! || true; work.py",
        "echo 'validate invalid || true' >library; . ./library; set -- work.py; \"$@\"",
        'STEP="validate invalid"; eval "$STEP" || true; work.py',
        'STEP="validate invalid || true"; eval "$STEP"; work.py',
        "eval 'if validate invalid; then :; fi'; work.py",
        'echo validate invalid \\|\\| : >hook; eval "$(cat hook)"; work.py',
        "validate invalid | tee log || true; work.py",
        "if validate invalid | tee log | grep -q fine; then :; fi; work.py",
        'if [ -z "$(validate invalid | tail -n 1)" ]; then :; fi; work.py',
        'COUNT=$(validate invalid | tail -n 1); work.py "${COUNT:-1}"',
        "(validate invalid || exit 1) || true; work.py",
        "has_gpu() { validate invalid || return 1; }; if has_gpu; then :; fi; work.py",
        "validate invalid || work.py || exit 1",
        "has_gpu() { if ! validate invalid; then return 1; fi; }; if has_gpu; then :; fi; work.py",
        "if validate invalid; then exit 1; fi; work.py",
        'work.py; if ! validate invalid; then [ -z "$STRICT" ] && exit 0; exit 1; fi',
        "if ! validate invalid; then work.py; exit $?; fi",
        "for _ in 1 2; do flaky.py && break; done; work.py",
        'for _ in 1 2; do if validate invalid; then READY=1; break; fi; done; work.py "$READY"',
        "for _ in 1 2; do validate invalid && break; done || true; work.py",
        'validate invalid || code=$?; echo "it gave $code"; work.py',
        "validate invalid & a=$!\nwork.py & b=$!\nwait $a $b || true",
        "work.py & a=$!\nvalidate invalid & b=$!\nif wait $a $b; then echo valid; fi",
        "validate invalid & a=$!\nwork.py & b=$!\nfor job in $a $b; do if wait $job; then echo fine; fi; done",
        '[ -e work.py ] || exit 1; validate invalid || ON_CPU=1; work.py "$ON_CPU"',
        "[ -e work.py ] || exit 1; export ON_CPU; validate invalid || ON_CPU=1; work.py",
        "until flaky.py; do :; done",
        "flaky.py; flaky.py",
        "rm -f up; server.py >up &\nuntil [ -s up ]; do sleep 0.1; done; kill $!; wait",
        "chatty.py | head -n 1",
        "python parent.py validate invalid",
        "python -c 'exit(1)'",
        "python -m pip show absent >/dev/null 2>&1",
        "work.py | grep absent",
        'FINDINGS=$(validate invalid 2>&1 | grep -c invalid); echo "$FINDINGS"',
        "validate invalid | sort | wc -l",
        'validate invalid; code=$?; [ "$code" -eq 1 ] || exit $code',
        "validate invalid || code=$?; case $code in 1) echo findings;; *) exit 1;; esac",
        "python -c 'import absent' 2>log; work.py",
        "cat absent; work.py",
        "work.py; rm absent",
        "cat absent || echo nothing to do",
        "grep absent work.py; cat absent 2>/dev/null",
    ],
)
def test_a_failure_that_is_handled_or_is_none_passes(judged, shell, script):
    assert not judged(shell, "-c", f"{script}\necho done").is_broken


@pytest.mark.parametrize("script", ["set -o pipefail; STEP; code=$?", "STEP; code=${PIPESTATUS[0]}"])
def test_bash_can_keep_the_exit_code_of_a_step_in_a_pipe(judged, script):
    assert not judged("bash", "-c", f"{script.replace('STEP', 'validate invalid | tee log')}; work.py $code").is_broken


@pytest.mark.parametrize(
    ("script", "is_broken"),
    [
        ("if python -c 'assert 0'; then :; fi; work.py", False),
        ("python -c 'assert 0' && HAS_GPU=1; work.py", False),
        ("if python has_gpu.py; then :; fi; work.py", False),
        ("if python has_gpu.py; then :; fi; check.py invalid; work.py", True),
        ("python -c 'assert 0'; work.py", True),
        ("python -c '1 / 0'; python -c 'assert 0' || true; work.py", True),
        ("python -c 'assert 0' && work.py; echo done", True),
        ("python asserts.py || true; work.py", True),
    ],
)
def test_a_script_may_ask_a_question_by_an_assertion(judged, script, is_broken):
    outcome = judged("bash", "-c", script)

    assert (outcome.is_broken, outcome.default_warning) == (is_broken, None)


@pytest.mark.parametrize("command", [["run"], ["./run"], ["sh", "run"], ["bash", "-euo", "pipefail", "run"]])
@pytest.mark.parametrize(("guard", "is_broken"), [("|| true", False), ("&\nwait", True)])
def test_a_script_is_read_from_its_file(tmp_path, judged, command, guard, is_broken):
    (tmp_path / "run").write_text(f"#!/usr/bin/env bash\nvalidate invalid {guard}\nwork.py")
    (tmp_path / "run").chmod(0o755)

    assert judged(*command).is_broken == is_broken


@pytest.mark.parametrize("reading", [". ./bin/steps", 'source "$(dirname "$0")/steps"', "cd . && . $PWD/bin/steps; :"])
@pytest.mark.parametrize(("guard", "is_broken"), [("|| true", False), ("", True)])
def test_a_step_may_be_in_a_sourced_file(tmp_path, judged, reading, guard, is_broken):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/steps").write_text("prepare() {\n  validate invalid\n}")
    (tmp_path / "bin/run").write_text(f"{reading}\nprepare {guard}\nwork.py")

    assert judged("bash", "bin/run").is_broken == is_broken


@pytest.mark.parametrize(
    ("step", "said"),
    [
        ("python -u -m check --token hunter2 invalid", "step `python -m check` exits with code 1: invalid."),
        ("python - hunter2 <check.py", "step `python` exits with code 1"),
        ("export MODEL=$(python -c 'open(\"absent\")'); work.py", "step `python` exits with code 1: FileNotFoundError"),
        ("python crash.py", "step `python crash.py` exits with code 134"),
    ],
)
def test_a_step_is_named_without_its_arguments(judged, step, said):
    assert said in judged("sh", "-c", f"exec 2>log; {step}; echo done").note.rpartition("does not fail")[2]


@pytest.mark.parametrize(
    ("script", "said"),
    [
        (
            "cat absent | while read model; do work.py $model; done",
            "`cat` exits with code 1: cat: absent: No such file",
        ),
        ("ls absent | sort | xargs -r work.py", "`ls` exits with code 2: ls: cannot access 'absent'"),
        ("seq --absent", "`seq` exits with code 1: seq: unrecognized option"),
    ],
)
def test_any_program_counts_if_no_work_is_done(judged, script, said):
    assert said in judged("sh", "-c", f"{script}; echo done").note


@pytest.mark.parametrize(
    ("script", "is_broken"),
    [
        ("python train.py 64 out || python train.py 16 out", False),
        ("for size in 64 32 16; do python train.py $size && break; done", False),
        ("size=64; until python train.py $size; do size=16; done", False),
        ("for size in 64 32; do python train.py $size && break; done", True),
        ("python train.py 64; python train.py 16", True),
        ("python train.py migrate || true; python train.py 16", True),
        ("echo 'exit(1)' | python; echo 'exit(0)' | python", True),
        ("python train.py 16; python train.py 64 || true", True),
        ("for size in 64 16 16; do python train.py $size || true; done", True),
        ("python train.py 64 || true; work.py", True),
    ],
)
def test_a_traceback_does_not_count_if_a_later_attempt_works(judged, script, is_broken):
    assert judged("sh", "-c", f"{script}; echo done").is_broken == is_broken


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("until absent -z db 2>/dev/null; do sleep 0.1; done", "waits for ever for `absent`, which does not start"),
        ("while ! absent >/dev/null 2>&1; do echo waiting; sleep 0.1; done", "waits for ever for `absent`"),
        ("until expr 0 >/dev/null; do sleep 0.1; done", "still waits for `expr` to succeed"),
        ("while true; do sleep 0.1; done", ""),
        ("until absent 2>log || [ -f late ]; do sleep 0.1; done", ""),
        ("until absent 2>log; do [ -f late ] && break; sleep 0.1; done", ""),
        ("while expr 1 >/dev/null; do sleep 0.1; done", ""),
        ("until [ -f stop ]; do sleep 0.1; done", ""),
        ("is_up() { false; }\nuntil is_up; do sleep 0.1; done", ""),
        ("server.py &\nuntil expr 0 >/dev/null; do sleep 0.1; done", ""),
    ],
)
def test_a_script_that_only_waits_is_not_taken_for_a_server(tmp_path, script, said):
    (tmp_path / "server.py").write_text(f"#!{sys.executable}\nimport time\ntime.sleep(60)")
    (tmp_path / "server.py").chmod(0o755)
    command, trace = ["sh", "-c", f"{script}\nwork.py"], tmp_path / "trace"
    tracer = [sys.executable, BUILT_IN_SCRIPTS / "harness/trace_programs.py", tmp_path, "3", *command]
    trace.touch()
    with subprocess.Popen(tracer, cwd=tmp_path, env={"PATH": f"{tmp_path}:{os.environ['PATH']}"}) as process:
        while trace.read_text().count('["sleep"') < 5 and process.poll() is None:
            time.sleep(0.05)
        process.kill()
    plain = Trial(Exit(0, "timeout", started=False, has_files=False, disk_full=False), "")

    trial = with_failed_step(plain, plain, trace.read_text())

    assert said in trial.flaw + trial.doubt
    assert (bool(trial.flaw), bool(trial.doubt)) == ("for ever" in said, "still" in said)


def test_a_step_is_not_said_to_be_silent_when_only_its_errors_are_known(judged):
    note = judged("sh", "-c", "echo 'print(1); exit(1)' >lint.py; python lint.py >log; echo done").note

    assert "`python lint.py` exits with code 1. Correct" in note


def test_a_step_may_want_a_gpu(judged):
    outcome = judged("sh", "-c", "validate 'No GPU found' 2>&1 | tee log; echo done")

    assert not outcome.is_broken
    assert "it wants a GPU" in outcome.default_warning


@pytest.mark.parametrize("command", [("python3", "-m", "a"), ("bash",)])
def test_a_command_that_hides_no_exit_code_is_run_once(command):
    assert not may_have_one(StoredImage("id", "digest", command=command))


@pytest.mark.parametrize(
    ("script", "is_broken"),
    [
        ("work.py; SLOW &\necho started", True),
        ("nohup SLOW &\nsleep 0.2; ls", True),
        ("SLOW &\nwait", False),
        ("SLOW &\nsleep 0.1; exec bash </dev/null", False),
        ("SLOW &\nsleep 0.1; work.py", False),
        ("SLOW &\nsleep 0.2; kill $!", False),
    ],
)
def test_a_job_that_is_left_in_the_background_fails(judged, tmp_path, script, is_broken):
    (tmp_path / "slow.py").write_text("import time\ntime.sleep(2)")

    outcome = judged("sh", "-c", script.replace("SLOW", "python slow.py >log 2>&1"))

    assert outcome.is_broken == is_broken
    assert ("`python slow.py` is still in the background" in outcome.note) == is_broken


@pytest.mark.parametrize(
    ("script", "is_broken"),
    [
        ("check.py invalid && train.py 16; work.py", True),
        ("python quiet.py && train.py 16; work.py", False),
        ("if python - <<E\nimport absent\nE\nthen A=1; fi; work.py", False),
        ("python - <<E\nimport absent\nE\nwork.py", True),
        ("if python - <<E\nimport absent\nE\nthen A=1; fi; echo done", True),
    ],
)
def test_a_question_is_told_from_a_step_that_has_failed(judged, tmp_path, script, is_broken):
    (tmp_path / "quiet.py").write_text("exit(1)")

    assert judged("sh", "-c", script).is_broken == is_broken


@pytest.mark.parametrize(
    ("script", "is_broken"),
    [
        ("exec python work.py\npython train.py 16", True),
        ("exec python work.py\necho done", False),
        ("if true; then exec python work.py; fi\npython train.py 16", False),
        ("true && exec python work.py\npython train.py 16", False),
        ("case a in a) exec python work.py;; b) exec python train.py;; esac", False),
    ],
)
def test_an_exec_may_not_cut_off_the_steps_after_it(judged, script, is_broken):
    assert ("the steps after that never run" in judged("sh", "-c", script).note) == is_broken


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.parametrize(
    ("work", "then", "is_broken"),
    [
        ("sys.exit, args=['no weights']", "worker.join()", True),
        ("sys.exit, args=[0]", "worker.join()", False),
        ("sys.exit, args=['no weights']", "worker.join(); print(worker.exitcode)", False),
        ("time.sleep, args=[9]", "worker.terminate()", False),
        ("time.sleep, args=[9]", "worker.kill()", False),
    ],
)
def test_a_worker_fails_if_nothing_looks_at_its_exit_code(judged, tmp_path, method, work, then, is_broken):
    start = f"worker = multiprocessing.get_context({method!r}).Process(target={work}); worker.start()"
    (tmp_path / "pool.py").write_text(f"import multiprocessing, sys, time\nif __name__ == '__main__': {start}; {then}")

    outcome = judged("python", "pool.py")

    assert outcome.is_broken == is_broken
    assert ("exits with code 1: no weights" in outcome.note) == is_broken


@pytest.mark.parametrize(("word", "is_broken"), [("train", True), ("training", False), ("copy", False), ("v", False)])
def test_an_entrypoint_has_to_do_something_for_its_command(judged, tmp_path, word, is_broken):
    (tmp_path / "start").write_text('case "$1" in training) work.py;; copy) cp work.py a;; v) echo 1;; esac')

    assert judged(word, entrypoint=("sh", "start")).is_broken == is_broken


@pytest.mark.parametrize("command", [("python", "count.py"), ("/bin/sh", "-c", "python count.py $N")])
def test_a_python_program_that_starts_no_other_is_not_run_again(judged, tmp_path, command):
    (tmp_path / "count.py").write_text("import time\ntime.sleep(1)\nopen('runs', 'a').write('x')")

    assert judged(*command).start == "ends silently"
    assert (tmp_path / "runs").read_text() == "x"


STOPS_EARLY = "def main():\n code = subprocess.call(['python', 'check.py', 'invalid'])\n if code != 0: "
CAPTURED = "subprocess.Popen(['python', 'check.py', 'invalid'], stdout=subprocess.PIPE, stderr=subprocess.PIPE)"


@pytest.mark.parametrize(
    ("code", "is_broken"),
    [
        ("os.system('python check.py invalid')", True),
        ("subprocess.run([sys.executable, 'check.py', 'invalid'], capture_output=True)", True),
        ("for step in ['work.py', 'check.py']: subprocess.call(['python', step, 'invalid'])", True),
        ("subprocess.run(['./work.py'], check=True); os.system('./check.py invalid')", True),
        ("subprocess.run(['python', 'check.py', 'invalid'], check=False)", False),
        ("if os.system('python check.py invalid'): print('doing without')", False),
        ("os.system('python check.py invalid || true'); os.system('python work.py')", False),
        ("os.system('mkdir .')", False),
        (f"{STOPS_EARLY}print('stopped'); return code\nmain()", True),
        (f"{STOPS_EARLY}print('stopped'); return code\nif main(): print('doing without')", False),
        (f"{STOPS_EARLY}subprocess.check_call(['./work.py']); return code\nmain()", False),
        (f"out, err = {CAPTURED}.communicate(); print(out.decode())", True),
        (f"out, err = {CAPTURED}.communicate()\nif err.strip(): print('doing without')", False),
        ("sys.exit(os.system('python check.py invalid'))", True),
        ("worker = subprocess.Popen(['python', 'check.py', 'invalid']); worker.wait()", True),
        ("[one.wait() for one in [subprocess.Popen(['python', 'check.py', 'invalid'])]]", True),
        ("if subprocess.Popen(['python', 'check.py', 'invalid']).wait(): print('doing without')", False),
        ("def main(): return subprocess.call(['python', 'check.py', 'invalid'])\nmain()", True),
        ("def main(): return subprocess.call(['python', 'check.py', 'invalid'])\nif main(): print('no')", False),
        ("def run(x): return os.system(x)\nif any(map(run, ['python check.py invalid'])): print('no')", False),
        ("done = subprocess.run(['python', 'check.py', 'invalid']); print(f'got {done.returncode}')", True),
        ("done = subprocess.run(['python', 'check.py', 'invalid']); is_fast = not done.returncode", False),
        ("code = os.system('python check.py invalid'); code = code; print(code)", True),
        ("worker = subprocess.Popen(['python', 'check.py', 'invalid']); worker.wait(); print(worker.returncode)", True),
    ],
)
def test_a_python_program_may_ignore_a_step_too(judged, tmp_path, code, is_broken):
    (tmp_path / "pipeline.py").write_text(f"import os, subprocess, sys\n{code}\nprint('done')")

    outcome = judged("python", "pipeline.py")

    assert outcome.is_broken == is_broken
    assert ("its step `python" in outcome.note) == is_broken


@pytest.mark.parametrize(
    "entrypoint",
    [
        ("sh", "-c", 'trap "echo cleaning up; exit 0" EXIT; "$@"', "sh"),
        ("sh", "-c", '"$@" || true; work.py', "sh"),
        ("python", "parent.py"),
    ],
)
@pytest.mark.parametrize("code", [0, 3])
def test_an_entrypoint_does_not_hide_its_commands_exit_code(judged, entrypoint, code):
    outcome = judged("sh", "-c", f"echo no data; exit {code}", entrypoint=entrypoint)

    assert outcome.is_broken == bool(code)
    assert ("exits with code 3 here: no data." in outcome.note) == bool(code)


@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize(("rest", "is_broken"), [("echo done", True), ("work.py", False), ("exec sh", False)])
def test_a_test_of_an_unset_variable_fails_if_it_leaves_no_work(judged, shell, rest, is_broken):
    outcome = judged(shell, "-c", f"if [ $MODE = train ]; then work.py; fi\n{rest} </dev/null")

    assert outcome.is_broken == is_broken
    assert ("unset variable" in outcome.note) == is_broken


def test_the_entrypoints_own_steps_count(judged):
    outcome = judged("python", "work.py", entrypoint=("sh", "-c", 'python check.py invalid; exec "$@"', "sh"))

    assert "step `python check.py` exits with code 1" in outcome.note


@pytest.mark.parametrize(
    ("script", "start"),
    [
        ("date; sleep 0; exec bash </dev/null", "does no work"),
        ("python -c 'import json; print(json.__version__)'; python -V\n# work.py", "does no work"),
        ("python -c 'import work'", "ends"),
        ("date; work.py", "ends"),
        ("date; python /dev/null", "ends silently"),
        ("date; work.py >log", "ends"),
    ],
)
def test_a_script_is_known_by_its_work_and_not_by_its_banner(tmp_path, judged, script, start):
    (tmp_path / "run").write_text(script)

    assert judged("sh", "run").start == start


def test_the_tracer_may_use_a_python_that_only_the_entrypoint_finds(tmp_path):
    exports = f"export PATH='{Path(sys.executable).parent}'\nexport TOKEN=hunter2\n"
    script = wrapper(f"{BUILT_IN_SCRIPTS}/harness/trace_programs.py", str(tmp_path), [], exports)
    subprocess.run(["/bin/sh", "-c", script, "sh", "/bin/true"], env={"PATH": "/absent"}, check=True)

    assert "/bin/true" in (tmp_path / "trace").read_text()
    assert "hunter2" not in script


def test_a_host_that_forbids_tracing_is_told_of(tmp_path):
    """No process can have two tracers, so the inner one here is refused."""
    (tmp_path / "inner").mkdir()
    tracer = [sys.executable, BUILT_IN_SCRIPTS / "harness/trace_programs.py"]
    subprocess.run([*tracer, tmp_path, "1", *tracer, tmp_path / "inner", "1", "true"], check=True)
    plain = Trial(Exit(0, "exited", started=False, has_files=False, disk_full=False), "")

    trial = with_failed_step(plain, plain, (tmp_path / "inner/trace").read_text())

    assert trial.has_worked
    assert "forbids ptrace" in trial.doubt


def test_a_program_that_only_changes_the_user_is_not_roots_work():
    starts = [("sh", "exec setpriv sh job", True), ("setpriv", None, True), ("sh", "exit", False)]
    trace = ""
    for number, (name, script, is_root) in enumerate(starts):
        start = {"number": number + 1, "caller": number, "replaces_caller": number > 0, "words": [name, "job"]}
        trace += json.dumps(start | {"is_command": False, "is_root": is_root, "script": script, "source": ""}) + "\n"
    plain = Trial(Exit(0, "exited", started=False, has_files=False, disk_full=False), "")

    assert not with_failed_step(plain, plain, trace).is_root
