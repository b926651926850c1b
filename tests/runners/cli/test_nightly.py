"""The nightly run of a written workflow: its history, its search for a culprit, and the one issue that it keeps."""

import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.report.issue import Finding, Issue, issue_of
from dlmatrix.runners.nightly.github import IssueTracker
from tests.libraries.toys import make_package
from tests.matrix.samples import nightly, store
from tests.project import CELL
from tests.runners.cli.actions import BOT, GitHub
from tests.search.dated_index import DatedIndex

MAY_WRITE = {"issues": "write"}


@pytest.fixture
def index(tmp_path):
    with closing(DatedIndex(tmp_path / "index")) as index:
        yield index


@pytest.fixture
def github(project, index):
    with closing(GitHub(project.folder, index.env)) as github:
        yield github


def workflow_of(project, *flags):
    arguments = "ci", "--on", "local", "--format", "github-workflow", "--history", *flags
    written = project.dlmatrix(*arguments, stderr=subprocess.PIPE)
    assert written.returncode == 0, written.stderr
    return written.stdout


@pytest.fixture
def library(project, index):
    """A library that uses `left.old`, which left 2.0 is going to remove."""
    index.add("left", "1.0", code="old = 1")
    index.add("right", "1.0")
    make_package(project.folder, "mylib", settings="dependencies = ['left>=1', 'right']", code="from left import old")
    project.images = ['Image("toy", "1.0.0", "cpu", wheels="toy==1.0.0")']
    project.check("works", "print('@everyone see #1 ```', flush=True)\nimport mylib", ".py")
    return project


@pytest.mark.slow
def test_five_nights_on_which_a_release_breaks_the_library_and_another_mends_it(library, index, github):
    workflow = workflow_of(library, "--with", ".")

    assert github.play(workflow, "schedule")["report"] == "success", github.log
    assert github.issues == []

    index.add("left", "1.1", code="old = 1")
    index.add("left", "2.0")
    index.add("right", "1.1")
    assert github.play(workflow, "schedule")["issue"] == "success", github.log
    [issue] = github.issues
    assert issue["title"] == f"The nightly run fails: left 2.0 broke {CELL}/works", github.log
    assert "Culprit: left: last good 1.1, first bad 2.0\nPin:     left<2.0" in issue["body"]
    [reproduce] = [block.content for block in MarkdownIt().parse(issue["body"]) if block.info == "sh"]
    pasted = subprocess.run(reproduce, shell=True, cwd=library.folder, env=github.environment({}), capture_output=True)
    assert (pasted.returncode, b"cannot import name 'old'" in pasted.stdout) == (1, True), pasted
    shutil.rmtree(library.folder / "results")

    index.add("right", "1.2")
    github.play(workflow, "schedule")
    assert "works: running" not in github.log.partition("Find what broke it")[2]
    assert (len(github.issues), github.comments, "left<2.0" in issue["body"]) == (1, [], True)
    assert f"/actions/runs/{github.run_id})" in issue["body"]

    index.add("left", "2.1", code="old = 1")
    github.play(workflow, "schedule")
    assert (issue["state"], [number for number, _ in github.comments]) == ("closed", [1])

    assert set(github.play(workflow, "schedule").values()) == {"success"}
    assert (len(github.issues), len(github.comments)) == (1, 1)


def test_a_search_ends_at_its_time_limit_and_a_lost_job_never_closes_the_issue(project, github, tmp_path):
    script = 'if [ -e "$MARK" ]; then sleep 600; fi; touch "$MARK"; false'
    project.check("works", script, env={"MARK": str(tmp_path / "has-run")})
    project.images = ['Image("toy", "1.0.0", "cpu", wheels="toy==1.0.0")']
    workflow = workflow_of(project).replace('BISECT_MINUTES: "60"', 'BISECT_MINUTES: "0.1"')
    kept = store(project.folder / "history", nightly(0, "failed"), nightly(1, "passed"))
    expired = store(project.folder / "history", nightly(-400, "passed"))
    (old_log := kept.with_name("output.log")).write_text("old")
    for path, days in [(kept, 20), (old_log, 20), (expired, 400)]:
        os.utime(path, (time.time() - days * 86400,) * 2)
    jobs = github.play(workflow, "schedule")

    assert (jobs["report"], jobs["history"], jobs["issue"]) == ("failure", "success", "success"), github.log
    [issue] = github.issues
    assert re.search("(?s)(ran out of time|no time left).*FAILED", issue["body"]), github.log
    in_the_history = [
        github.history / path.relative_to(project.folder / "history") for path in (kept, old_log, expired)
    ]
    assert [path.exists() for path in in_the_history] == [True, False, False]
    assert set(github.artifacts["history-1"]) == {"index.html", "grid.md", "badge.svg"}

    github.lost_jobs.add("plan")
    github.play(workflow, "schedule")
    assert (issue["state"], "ended before it could report" in issue["body"]) == ("open", True), github.log


def test_the_issue_is_found_among_many_and_only_a_change_gets_a_comment(github):
    tracker = IssueTracker(github.environment(MAY_WRITE))
    tracker.keep_open(Issue("first", "a"))
    [own] = github.issues
    imitation = github.open_issue("someone", "first", own["body"])
    for number in range(150):
        github.open_issue(BOT, f"another workflow's {number}", None)
    tracker.keep_open(Issue("first", "b"))
    assert (own["body"][-1], github.comments) == ("b", [])

    tracker.keep_open(Issue("second", "c"))
    tracker.close()
    tracker.close()
    assert (own["title"], own["state"], imitation["state"]) == ("second", "closed", "open")
    assert (len(github.issues), [number for number, _ in github.comments]) == (152, [1, 1])


def test_a_refusal_names_its_remedy_and_not_the_token(github):
    github.has_issues = False
    with pytest.raises(UsageError, match="Turn on Issues"):
        IssueTracker(github.environment(MAY_WRITE)).keep_open(Issue("a", "b"))

    env = github.environment({})
    command = [sys.executable, "-m", "dlmatrix.runners.nightly", "issue", "--gate", "success", "absent.json"]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr.endswith("`issues: write`.\n")) == (1, True), done.stderr
    assert env["GITHUB_TOKEN"] not in done.stderr


PIECES = ["@owner", "#12", "\n", "\r", "```", "`" * 30, "~~~", "</details>", "<img src=x>", "[a](b)", "x" * 30_000]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)


@settings(max_examples=60)
@given(st.lists(st.builds(Finding, TEXTS, st.lists(TEXTS, max_size=4), TEXTS, st.booleans()), max_size=8), TEXTS)
def test_text_from_logs_stays_in_code_blocks_and_within_githubs_limits(findings, report):
    issue = issue_of(findings, "", report)
    outside = "".join(block.content for block in MarkdownIt().parse(issue.body) if block.type != "fence")

    assert not any(piece in outside for piece in ("@owner", "#12", "<img", "[a]", "xxx"))
    assert outside.count("</details>") == 1
    assert (len(issue.body) < 65_000, len(issue.title) <= 256, "\n" in issue.title) == (True, True, False)
