"""The verdict on a script, from how it ended."""

import pytest

from dlmatrix.matrix.model.check import KnownIssue
from dlmatrix.matrix.results.result import CheckResult, Status
from dlmatrix.runners.executor.jobs import after_failure
from dlmatrix.runners.hosts.local import LocalHost
from dlmatrix.runners.hosts.workspace import Workspace
from dlmatrix.runners.runtimes.venv import Venv
from dlmatrix.runners.verdict.judge import judge, judge_suite
from tests.runners.executor.jobs import exited, job_of, output_in

TRACEBACK = 'Traceback (most recent call last):\n  File "c.py", line 1, in <module>\n    {source}\n{error}\n'
KNOWN = TRACEBACK.format(source="train()", error="RuntimeError: bug 12")
NEW = TRACEBACK.format(source="train()", error="KeyError: 'x'")
CAUSED = "\nThe above exception was the direct cause of the following exception:\n\n"


@pytest.fixture
def verdict_on(tmp_path):
    def verdict_on(ending, log="", files=(), **fields):
        for name, text in {"log": log, **dict(files)}.items():
            (tmp_path / name).write_text(text)
        runtime = Venv(Workspace(LocalHost(), str(tmp_path)), tmp_path / "python")
        return judge(job_of(**fields), ending, tmp_path / "log", output_in(tmp_path), runtime)

    return verdict_on


@pytest.mark.parametrize(
    ("ending", "status", "kind"),
    [
        (exited(0), "passed", None),
        (exited(0, started=False), "error", None),
        (exited(125, started=False), "error", None),
        (exited(137, "timeout", started=False), "error", None),
        (exited(1, disk_full=True), "error", None),
        *((exited(0, why), "error", None) for why in ("lost", "orphaned", "stopped")),
        (exited(125), "failed", "exit"),
        (exited(139), "failed", "signal"),
        (exited(137), "failed", "memory"),
        (exited(137, "oom"), "failed", "memory"),
        (exited(0, "timeout"), "failed", "timeout"),
    ],
)
def test_only_a_check_that_began_and_ended_by_itself_has_a_verdict(verdict_on, ending, status, kind):
    verdict = verdict_on(ending)

    assert (verdict.status.value, verdict.failure and verdict.failure.kind) == (status, kind)


@pytest.mark.parametrize(
    ("code", "log", "status"),
    [
        (1, "starting\nbug 12\n", "xfailed"),
        (1, "ERROR: these are wrong:\n  bug 12\n  and so on\n", "xfailed"),
        (1, KNOWN, "xfailed"),
        (1, KNOWN + "x.py:3: ResourceWarning: unclosed file\n  del file\n", "xfailed"),
        (1, TRACEBACK.format(source="f()", error="OSError: it broke:\nbug 12\nTry again."), "xfailed"),
        (1, "".join(f"[rank0]: {line}\n" for line in KNOWN.splitlines()), "xfailed"),
        (1, KNOWN + CAUSED + NEW, "xfailed"),
        (1, KNOWN + TRACEBACK.format(source="run()", error="subprocess.CalledProcessError: it returned 1"), "xfailed"),
        (134, "terminate called after throwing an instance of 'c10::Error'\n  what(): bug 12\nframe 0\n", "xfailed"),
        (1, "bug 12\nthe sums differ\n", "failed"),
        (1, KNOWN + NEW, "failed"),
        (1, KNOWN + "carrying on\nFAILED: the sums differ\n", "failed"),
        (1, KNOWN + "\nDuring handling of the above exception, another exception occurred:\n\n" + NEW, "failed"),
        (1, TRACEBACK.format(source="check(skip='bug 12')", error="AssertionError"), "failed"),
        (1, NEW + "x.py:3: UserWarning: bug 12\n", "failed"),
        (139, "x.py:3: UserWarning: bug 12\n", "failed"),
        (139, KNOWN, "failed"),
        (137, KNOWN, "failed"),
    ],
)
def test_a_known_issue_must_be_the_error_that_ended_the_script(verdict_on, code, log, status):
    verdict = verdict_on(exited(code), log, known_issue="bug 12")

    assert verdict.status.value == status
    assert bool(verdict.warnings) == (status == "failed")


def test_a_crash_can_be_known_but_a_hang_cannot(verdict_on):
    assert verdict_on(exited(139), known_issue="Segmentation fault").status is Status.XFAILED
    assert verdict_on(exited(137, "timeout"), KNOWN, known_issue="bug 12").status is Status.FAILED


def test_a_known_issue_holds_only_where_it_was_declared(verdict_on):
    elsewhere = KnownIssue("bug 12", versions=">=2")

    assert verdict_on(exited(1), KNOWN, known_issue=elsewhere).status is Status.FAILED
    assert verdict_on(exited(0), known_issue=elsewhere).status is Status.PASSED


@pytest.mark.parametrize(
    ("code", "log", "status"),
    [
        (1, KNOWN, "xfailed"),
        (0, "", "xfailed"),
        (143, "", "xfailed"),
        (1, TRACEBACK.format(source="f()", error="RuntimeError: Connection closed by peer"), "xfailed"),
        (1, NEW, "failed"),
        (139, "", "failed"),
    ],
)
def test_one_ranks_known_issue_excuses_no_other_ranks_own_failure(verdict_on, code, log, status):
    files = {"rank-0.exit": "1", "rank-0.log": KNOWN, "rank-1.exit": str(code), "rank-1.log": log}

    assert verdict_on(exited(1), log + KNOWN, files, ranks=2, known_issue="bug 12").status.value == status


def test_a_suite_without_its_record_is_never_green(tmp_path):
    (tmp_path / "log").write_text("3 passed")
    output = output_in(tmp_path)
    assert judge_suite(job_of(pytest=True), exited(0), tmp_path / "log", output).status is Status.FAILED

    output.is_whole = False
    assert judge_suite(job_of(pytest=True), exited(0), tmp_path / "log", output).status is Status.ERROR


@pytest.mark.parametrize(
    ("retry", "status"),
    [("passed", "flaky"), ("xpassed", "flaky"), ("failed", "failed"), ("error", "failed"), ("xfailed", "failed")],
)
def test_only_a_pass_lifts_a_failure(retry, status):
    result = after_failure(CheckResult("c", Status.FAILED, attempts=1), CheckResult("c", Status(retry), attempts=2))

    assert (result.status.value, result.attempts) == (status, 2)
