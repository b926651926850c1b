"""Real runs on this machine, in which an exit code or a phrase in the log would mislead."""

import html
import json
import subprocess
import sys

import pytest

from tests.lab.shell import wait_for
from tests.project import CELL, REPOSITORY, laptop_environment


def test_a_suite_is_judged_by_its_cases(project):
    leaves = (
        "import os\ndef test_a(): pass\ndef test_b(): assert 0, 'wrong'\ndef test_c(): os._exit(0)\ndef test_d(): pass"
    )
    project.check("test_leaves", leaves, ".py")
    project.check("test_hangs", "import time\ndef test_a(): pass\ndef test_b(): time.sleep(600)", ".py", timeout=15)
    project.check("test_workers", "def test_a(): pass\ndef test_b(): pass", ".py", args=["-n", "1"])
    shaky = "tries = []\ndef test_a(): tries.append(1); assert len(tries) > 1"
    project.check("test_shaky", shaky, ".py", args=["--reruns", "1"])
    project.run()

    assert project.statuses() == {
        "test_leaves": "failed",
        "test_hangs": "failed",
        "test_workers": "passed",
        "test_shaky": "flaky",
    }
    cases = project.outcome("test_leaves")["cases"]
    assert [(case["status"], case["reason"]) for case in cases] == [
        ("passed", None),
        ("failed", "AssertionError: wrong"),
        ("error", "did not finish"),
        ("error", "did not run"),
    ]
    assert "assert 0, 'wrong'" in cases[1]["traceback"]
    assert "test_hangs.py::test_b" in project.outcome("test_hangs")["reason"]


def test_a_message_that_starts_on_its_second_line_still_heads_its_case(project):
    project.check("test_a", r"def test_a(): raise AssertionError('\nArrays are not equal\nx: 1')", ".py")
    project.run()

    assert project.outcome("test_a")["cases"][0]["reason"] == "AssertionError: Arrays are not equal"


def test_a_known_issue_is_matched_against_what_ended_each_rank(project):
    survives = "import sys, traceback\ntry: raise OSError('bug 12')\nexcept OSError: traceback.print_exc()\n"
    known = {"suffix": ".py", "known_issue": "bug 12"}
    project.check("raises", "import atexit; atexit.register(print, 'bye'); raise OSError('bug 12')", **known)
    project.check("survives", survives + "print('the sums differ'); sys.exit(1)", **known)
    project.check("crashes", "import os, warnings; warnings.warn('bug 12'); os.kill(os.getpid(), 11)", **known)
    slow_rank = "def test_a(): raise OSError('bug 12')\ndef test_b(): time.sleep(int(os.environ['RANK']))"
    project.check("test_ranks", f"import os, time\n{slow_rank}", ranks=2, **known)
    project.run()

    assert project.statuses() == {
        "raises": "xfailed",
        "survives": "failed",
        "crashes": "failed",
        "test_ranks": "xfailed",
    }


def test_an_error_and_its_explanation_are_one_known_issue(project):
    explains = (
        "from container_tests.common.verdict import explained\nwith explained(lambda _: 'bug 12'): open('absent')"
    )
    # These tests have no NumPy, which `explained` does not use.
    imports = f"import sys, unittest.mock as m; sys.modules['numpy'] = m.Mock(); sys.path += [{str(REPOSITORY)!r}]\n"
    survives = "import traceback\ntry: raise OSError('bug 13')\nexcept OSError: traceback.print_exc()\n"
    project.check("explains", imports + explains, suffix=".py", known_issue="bug 12")
    project.check("survives", imports + survives + explains, suffix=".py", known_issue="bug 12")
    project.run()

    assert project.statuses() == {"explains": "xfailed", "survives": "failed"}


def test_a_known_issue_is_not_found_in_source_nor_excuses_what_a_plugin_says(project):
    known = {"suffix": ".py", "known_issue": "bug 12"}
    expects = "import pytest\ndef test_a():\n    with pytest.raises(OSError, match='bug 12'): raise OSError('other')"
    project.check("test_expects", expects, **known)
    project.check("test_calls", "def test_a(): assert len('bug 12') == 2", **known)
    project.check("test_syntax", "x = 'bug 12' +", **known)
    project.check("test_compiles", "def test_a(): exec(chr(39).join(['', 'bug 12', ' +']))", **known)
    project.check("syntax", "x = 'bug 12' +", **known)
    project.write("too_little_coverage.py", "def pytest_sessionfinish(session): session.testsfailed += 1")
    raises = "def test_a(): raise OSError('bug 12')"
    project.check("test_plugin", f"pytest_plugins = 'too_little_coverage'\n{raises}", **known)
    project.check("test_known", raises, **known)
    project.run()

    assert {name for name, status in project.statuses().items() if status != "failed"} == {"test_known"}


def test_a_case_that_any_plugin_tries_again_is_flaky(project):
    subtests = """
        tries = []
        def test_a(subtests):
            tries.append(1)
            with subtests.test(): assert len(tries) > 1
    """
    project.check("test_subtests", subtests, ".py", args=["--reruns", "1"])
    retries_in_silence = """
        def pytest_runtest_setup(item):
            try: item.ihook.pytest_runtest_call(item=item)
            except AssertionError: pass
    """
    project.write("quiet/conftest.py", retries_in_silence)
    project.write("quiet/test_a.py", "tries = []\ndef test_a(): tries.append(1); assert len(tries) > 1")
    project.checks.append("Check('quiet', 'quiet')")
    project.run()

    assert project.statuses() == {"test_subtests": "flaky", "quiet": "flaky"}


def test_neither_the_users_variables_nor_gitignore_hide_a_failure_in_silence(project):
    project.check("asserts", "assert 1 == 2", ".py")
    project.check("optimized", "assert 1 == 2", ".py", env={"PYTHONOPTIMIZE": "1"})
    project.write("suite/test_a.py", "def test_one(): pass\ndef test_two(): assert 0")
    project.write("suite/test_results.py", "def test_one(): assert 0")
    project.write(".gitignore", "*results*")
    project.checks.append("Check('suite', 'suite')")
    subprocess.run(["git", "init", "--quiet", project.folder], check=True)
    project.run(env={"PYTHONOPTIMIZE": "1", "PYTEST_ADDOPTS": "-k one"})

    assert project.outcome("asserts")["status"] == "failed"
    assert "ran no assert statement" in project.outcome("optimized")["warnings"][0]
    selected, ignored = project.outcome("suite")["warnings"]
    assert "Git ignores suite/test_results.py" in ignored
    assert "PYTEST_ADDOPTS left out suite/test_a.py::test_two" in selected
    assert project.outcome("suite")["partial"]


def test_a_secret_that_pytest_shortens_is_hidden_at_both_ends(project):
    project.check("test_a", "import os\ndef test_a(): assert os.environ['TOKEN'] == 'x'", ".py", secrets=["TOKEN"])
    project.run(env={"TOKEN": "hf_HEAD" + "m" * 40 + "TAIL"})

    stored = project.log("test_a").read_text() + json.dumps(project.result())
    assert "[hidden]...[hidden]" in stored
    assert "HEAD" not in stored
    assert "TAIL" not in stored


def test_secrets_are_hidden_in_decoded_values_and_file_names(project):
    secrets = {"A": 'p4ss"w0rd', "B": "pässw0rd", "C": "back\\slash9", "D": "passed"}
    script = """
        import json, os, pathlib, pytest
        @pytest.mark.parametrize("secret", [os.environ[name] for name in "ABC"])
        def test_login(secret):
            out = pathlib.Path(os.environ["DLMATRIX_JOB_OUTPUT"])
            (out / "metrics.json").write_text(json.dumps({secret: secret}))
            (out / f"for-{secret}").write_text(repr(secret.encode()))
            raise RuntimeError("no login for " + secret)
        def test_fine(): pass
    """
    project.check("test_secrets", script, ".py", secrets=list(secrets))
    said = project.run(env=secrets).stdout + html.unescape(
        project.nox("-s", "report", "--", "--format", "junit").stdout
    )

    outcome = project.outcome("test_secrets")
    assert {case["reason"] for case in outcome["cases"]} == {"RuntimeError: no login for [hidden]", None}
    assert outcome["cases"][-1]["status"] == "passed"
    assert outcome["metrics"] == {"[hidden]": "[hidden]"}
    stored = [path.name + path.read_text() for path in project.folder.glob("results/**/*") if path.is_file()]
    assert not [part for part in ("w0rd", "slash9") if part in said + "".join(stored)]


def test_no_file_metric_or_variable_is_dropped_in_silence(project):
    out = 'cd "$DLMATRIX_JOB_OUTPUT"; '
    project.check("whole", out + "head -c 2000000 /dev/zero >best.pt; ln best.pt last.pt; ln -s /etc/passwd outside")
    project.check("huge", out + "echo '{\"loss\": 1}' >metrics.json; head -c 6000000 /dev/zero >model.pt")
    project.write("metrics.json", json.dumps({"accuracy": 0.9, "losses": [0.123456789] * 100_000}))
    project.check("metrics", out + 'cp "$DLMATRIX_JOB_FILES/metrics.json" .', files="metrics.json")
    project.check("warns", out + "echo 'The data is old.' >warnings.txt")
    project.check("lora", '[ "$rank$code$pipe" = 8ab ]', ranks=2, env={"rank": 8, "code": "a", "pipe": "b", "RANK": 7})
    run = project.run("--max-log", "1")

    def files(name):
        return {path.name: path.stat().st_size for path in project.log(name).parent.glob("files/*")}

    def warned(name):
        return " ".join(project.outcome(name)["warnings"])

    assert run.returncode == 0, run.stdout
    assert files("whole") == {"best.pt": 2_000_000, "last.pt": 2_000_000}
    assert "outside was left out" in warned("whole")
    assert (list(files("huge")), project.outcome("huge")["metrics"]) == (["metrics.json"], {"loss": 1})
    assert "model.pt was left out" in warned("huge")
    assert project.outcome("metrics")["metrics"] == {"accuracy": 0.9}
    assert "leaves out losses" in warned("metrics")
    assert warned("warns") == "The data is old."
    assert "The launcher sets RANK" in warned("lora")


def test_a_check_sees_only_its_own_files_as_they_were_when_the_run_began(project):
    project.images.append('Image("toy", "2.0.0", "cpu")')
    helper, edited = project.write("helper.py", "OK = False"), project.folder.parent / "edited"
    waits = f"import helper, os, time\nprint('working')\nwhile not os.path.exists({str(edited)!r}): time.sleep(0.05)\n"
    project.check("brings", waits + "assert helper.OK", ".py", files="helper.py")
    project.check("borrows", "import helper", ".py")
    process = project.start("-s", "run", "--", "toy-*", "--python", sys.executable)
    wait_for(lambda: project.has_logged("working"))
    helper.write_text("OK = True")
    edited.touch()
    project.finish(process)

    for cell in ("toy-1.0-*", "toy-2.0-*"):
        assert "AssertionError" in project.outcome("brings", cell)["reason"]
        assert "No module named 'helper'" in project.outcome("borrows", cell)["reason"]


def test_a_result_names_the_commit_and_whether_the_tree_was_dirty(project):
    def git(*arguments):
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com", *arguments]
        return subprocess.check_output(command, cwd=project.folder, text=True).strip()

    project.check("a", "true")
    project.run()
    assert project.result()["git"] is None
    git("init", "--quiet")
    git("add", "a.sh", "noxfile.py")
    git("commit", "--quiet", "--message", "first")

    project.run()
    assert project.result()["git"] == {"commit": git("rev-parse", "HEAD"), "dirty": False}
    project.write("a.sh", "true # edited")
    project.run()
    assert project.result()["git"]["dirty"]


@pytest.mark.parametrize(
    "selection", [["-s", "run", "--", "toy-*"], ["-t", "cell", "--"], ["-j", "2", "-t", "cell", "--"]]
)
def test_fail_fast_ends_every_cell_and_what_did_not_run_is_not_green(project, selection):
    project.images.append('Image("toy", "2.0.0", "cpu")')
    project.check("fails", '[ "$DLMATRIX_JOB_VERSION" = 2.0 ] && sleep 600', timeout=900, alone=True)
    project.check("later", "true", timeout=1000)
    run = project.nox(*selection, "--python", sys.executable, "--fail-fast")

    assert run.returncode == 1
    assert project.statuses(CELL) == {"fails": "failed", "later": "error"}
    assert project.statuses("toy-2.0-*") == {"fails": "error", "later": "error"}
    assert f"--fail-fast ended the run when {CELL}/fails failed" in project.result("toy-2.0-*")["reason"]


def test_a_closed_or_full_standard_stream_gives_no_traceback(project):
    project.check("a", "true")
    project.run()

    def in_shell(line):
        environ = laptop_environment(project.folder.parent) | {"PYTHONPATH": str(REPOSITORY), "AWS_PROFILE": "work"}
        command = ["sh", "-c", f'"$0" -m nox {line}', sys.executable]
        return subprocess.run(command, cwd=project.folder, env=environ, capture_output=True, text=True)

    closed = in_shell(f'-s {CELL} report -- --python "$0" <&-')
    assert closed.returncode == 0, closed.stderr
    full = in_shell("-s report >/dev/full")
    assert (full.returncode, "Traceback" in full.stderr, "No space left" in full.stderr) == (1, False, True)


@pytest.mark.lab  # needs root, to mount
def test_a_temporary_folder_that_runs_no_programs_is_no_verdict(project, tmp_path):
    project.check("a", "true")
    project.nox("-l")
    environ = laptop_environment(tmp_path) | {"PYTHONPATH": str(REPOSITORY), "TMPDIR": str(tmp_path / "tmp")}
    script = f'mkdir "$TMPDIR" && mount -t tmpfs -o noexec none "$TMPDIR" && "$0" -m nox -s {CELL} -- --python "$0"'
    subprocess.run(["unshare", "--mount", "sh", "-c", script, sys.executable], cwd=project.folder, env=environ)

    assert project.statuses() == {"a": "error"}
    assert "noexec" in project.result()["reason"]
