"""`run -- --failed`."""

import sys

from dlmatrix.matrix.analysis.rerun import still_red
from dlmatrix.matrix.results.ordering import in_order
from dlmatrix.matrix.results.result import Tested
from tests.matrix.report.tools import ask
from tests.matrix.samples import OLD_IMAGE, WHEELS, check, minute, on_gpu, result_file, store, with_library

HERE = ("--python", sys.executable)


def red(*files):
    return [outcome.name for outcome in still_red(in_order(files))]


def test_what_is_still_red():
    assert red(result_file(a="failed", b="error", c="xfailed", d="flaky", e="skipped")) == ["a", "b"]
    assert red(result_file(a="failed", tested=OLD_IMAGE), result_file(a="passed", at=1)) == []
    assert red(result_file(a="failed"), result_file(a="passed", tested=WHEELS, at=1)) == ["a"]
    assert red(result_file(a="error", tested=Tested(wheels=("toy",))), result_file(a="passed", at=1)) == []


def test_each_model_that_a_check_failed_on_is_gone_back_to():
    runs = [on_gpu("T4", "failed", 1), on_gpu("L4", "failed", 2), on_gpu("A100", "passed", 3)]
    assert sorted(outcome.accelerator for outcome in still_red(in_order(runs))) == ["L4", "T4"]


def test_a_failure_of_an_older_revision_is_repeated_until_a_newer_one_passes():
    failed = result_file(a="failed", b="failed", tested=with_library("1e"))
    assert red(failed, result_file(a="passed", tested=with_library("2f"), at=1)) == ["b"]


def test_a_pass_from_the_future_on_another_build_does_not_call_off_a_repeat():
    runs = [result_file(a="passed", tested=OLD_IMAGE, at=10), result_file(a="failed", at=1)]
    assert len(still_red(in_order(runs, minute(2)))) == 1


def test_only_what_failed_runs_again_and_completes_the_report(project):
    project.images.append('Image("toy", "2.0.0", "cpu")')
    project.check("steady", "true")
    project.check("shaky", '[ "$DLMATRIX_JOB_VERSION" != "${DLMATRIX_JOB_VERSION#1}" ]')
    assert ask(project, "run", "toy-*", *HERE).returncode == 1
    assert "Nothing to repeat" in project.run("--failed").stdout

    (project.folder / "shaky.sh").write_text("true")
    assert ask(project, "run", "--failed", *HERE).returncode == 0
    again = project.result()
    assert len(project.result_files()) == 3
    assert (again["cell"], project.statuses(), again["left_out"]) == (
        "toy-2.0-cpu-single",
        {"shaky": "passed"},
        ["steady"],
    )
    assert ask(project, "report", "toy-2.0-*", "--strict").returncode == 0
    assert "shaky.sh has changed since it ran" in ask(project, "report", "toy-1.0-*", "--strict").stderr
    assert "Nothing to repeat" in ask(project, "run", "--failed", *HERE).stdout


def test_a_pass_on_something_else_settles_nothing(project):
    project.check("a", "true")
    store(project.folder, result_file(check("a", "failed", rerun="the original command")))
    reply = ask(project, "run", "--failed", *HERE)
    assert reply.returncode == 1
    assert "still failed where it tested 127.0.0.1:9/toy:1" in reply.stderr
    assert "the original command" in reply.stderr


def test_it_needs_results_of_this_matrix(project):
    project.check("a", "true")
    assert "There is no folder" in ask(project, "run", "--failed", *HERE).stderr
    store(project.folder, result_file(renamed="failed"))
    assert "What failed is not in this noxfile" in ask(project, "run", "--failed", *HERE).stderr
