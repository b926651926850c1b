import json
import re
import sys

import pytest

from dlmatrix.matrix.analysis.gate import Gate
from dlmatrix.matrix.results.result import Tested
from dlmatrix.matrix.results.result_set import ResultSet, Unreadable
from tests.matrix.report.tools import ask
from tests.matrix.samples import (
    DIGEST,
    OLD_DIGEST,
    OLD_IMAGE,
    TAG,
    WHEELS,
    check,
    of_image,
    result_file,
    statuses_of,
    store,
)

OTHER_CELL = "toy-1.0-cpu-gloo"


@pytest.mark.parametrize(
    ("status", "passes"),
    [
        ("failed", False),
        ("error", False),
        *((status, True) for status in ("xfailed", "flaky", "xpassed", "passed", "skipped")),
    ],
)
def test_only_failures_and_errors_close_the_gate(status, passes):
    assert Gate.of(ResultSet.of([result_file(a="passed", b=status)])).passed is passes


def test_so_does_whatever_might_have_hidden_one():
    partial = ResultSet.of([result_file(a="passed", fields={"left_out": ("b",)})])
    assert Gate.of(partial).obstacles == ["1 check did not run"]
    some_cases = ResultSet.of([result_file(check("a", "passed", partial=True))])
    assert Gate.of(some_cases).obstacles == ["1 check ran only some cases"]
    damaged = ResultSet.of([result_file(a="passed")], [Unreadable("x/result.json", "it is damaged")])
    assert Gate.of(damaged).obstacles == ["1 result file could not be read"]
    assert Gate.of(ResultSet.of([result_file(a="skipped")])).obstacles == ["no check ran"]


@pytest.mark.parametrize("image", [TAG, DIGEST, f"mirror.example.com/toy@{DIGEST}"])
def test_an_image_counts_only_its_own_digest(image):
    others = [result_file(a="failed", tested=OLD_IMAGE, at=1), result_file(a="failed", tested=WHEELS, at=3)]
    results = of_image([*others, result_file(a="passed", at=2)], image)
    assert [build.tested.digest for build in results.merged] == [DIGEST]
    assert Gate.of(results).passed


@pytest.mark.parametrize("tested", [OLD_IMAGE, Tested(image=TAG)])
def test_a_cell_that_was_meant_for_the_image_and_never_saw_the_digest_did_not_run(tested):
    results = [result_file(a="passed", at=2), result_file(a="passed", cell=OTHER_CELL, tested=tested, at=1)]
    assert list(map(statuses_of, of_image(results, DIGEST).merged)) == [{"a": "passed"}, {"a": "not run"}]


def test_a_later_try_that_never_saw_the_image_counts_for_its_tag_and_not_for_the_digest():
    results = [result_file(a="passed", at=1), result_file(a="error", tested=Tested(image=TAG), at=2)]
    assert Gate.of(of_image(results, DIGEST)).passed
    assert not Gate.of(of_image(results, TAG)).passed


def test_the_gate_on_real_runs(project):
    project.check("fine", "true")
    project.check("known", "echo old bug; exit 1", known_issue="old bug")
    project.check("elsewhere", "true", backends="gloo", ranks=1)

    project.run("--check", "fine")
    refused = ask(project, "report", "--strict")
    assert refused.returncode == 1
    assert "FAILED: 1 check did not run" in refused.stdout

    project.run("--check", "known")
    passed = ask(project, "report", "--strict")
    assert passed.returncode == 0
    assert "Let through by the gate\n  xfailed, known issue: old bug: toy-1.0-cpu-single (known)" in passed.stdout
    assert "did not look for 1 other cell" in passed.stdout
    assert ask(project, "report", "toy-*", "--strict").returncode == 1

    project.check("added-since", "true")
    gate = json.loads(ask(project, "report", "--strict", "--format", "json").stdout)["gate"]
    assert (gate["passed"], gate["obstacles"]) == (False, ["1 check did not run"])
    assert [entry["check"] for entry in gate["let_through"]] == ["known"]


def test_the_session_takes_an_image_and_names_those_it_has_when_there_is_no_match(project):
    project.images = ['Image("other", "1.0.0", "cpu")']
    project.check("a", "true")
    store(project.folder, result_file(a="failed", tested=OLD_IMAGE), result_file(a="passed", at=1))

    assert ask(project, "report", "--strict", "--image", f"{TAG}@{DIGEST}").returncode == 0
    assert ask(project, "report", "--strict", "--image", OLD_DIGEST).returncode == 1
    unknown = ask(project, "report", "--strict", "--image", "127.0.0.1:9/typo:1")
    assert unknown.returncode == 1
    assert "No result is of 127.0.0.1:9/typo:1" in unknown.stderr
    assert DIGEST in unknown.stderr


def test_the_gate_names_a_cell_that_has_none_of_the_checks_that_it_is_asked_about(project):
    project.images = ['Image("toy", "1.0.0", "cpu")', 'Image("other", "1.0.0", "cpu")']
    project.check("mine", "true", framework="toy")
    project.check("theirs", "false", framework="other")
    project.dlmatrix("run", "*", "--on", "local", "--python", sys.executable)

    said = " ".join(ask(project, "report", "--strict", "--check", "mine").stdout.split())

    assert "It left out other-1.0-cpu-single, for want of any check that it was asked about." in said


def test_the_gate_covers_the_checks_that_are_named_and_says_what_it_left_out(project):
    project.check("mine", "true")
    project.check("theirs", "false")
    project.check("never-run", "true")
    project.run("--skip-check", "never-run")

    named = ask(project, "report", "--strict", "--check", "mine")
    assert named.returncode == 0, named.stdout
    assert "As asked, it left out theirs, never-run." in " ".join(named.stdout.split())
    assert ask(project, "report", "--strict", "--check", "mine", "--expect", "theirs").returncode == 1
    skipping = ask(project, "report", "--strict", "--skip-check", "theirs")
    assert re.search(
        r"FAILED: 1 check did not run. Not run, because no run has included never-run. "
        r"As asked, it left out theirs( \(took .*\))?\.",
        skipping.stderr,
    )


def test_naming_only_checks_that_never_ran_opens_nothing():
    results = ResultSet.of([result_file(a="passed", b="skipped")])
    assert Gate.of(results.only_checks(lambda name: name == "b")).obstacles == ["no check ran"]
