"""`bisect` through real nox and uv, on toy packages from an index that has upload times."""

import json
import signal
import subprocess
from pathlib import Path

import pytest

from tests.lab.shell import wait_for
from tests.libraries.toys import make_library
from tests.project import CELL
from tests.search.toys import JUNE, LEFT, paste, wheels


def test_from_two_days_to_the_release_with_a_pin_that_cures_and_a_command_that_fails(project, index, history, ask):
    found = ask("bisect", *JUNE)

    assert (found["last_good"], found["first_bad"], found["culprits"]) == ("2024-06-15", "2024-06-16", [LEFT])
    assert (found["code"], found["pins"]) == (0, ["left<2.0"])
    assert found["runs"] == found["said"].count("works: running") - 1  # the first only looks at the cell
    assert "more runs)" in found["said"]
    assert not (project.folder / "results").exists()
    assert "left has changed" in paste(project, index, found["reproduce"]).stdout


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--good", "2024-06-31"], "There is no day 2024-06-31"),
        (["--good", "2024-06-02", "--bad", "2024-06-01"], "has to be before"),
        (["--good", "2024-06-02", "--bad", "nightly-3"], "not of one kind"),
        (["--good", "nightly-3"], "the cell has no image"),
        (["--bad", "2999-01-01"], "in the future"),
        (["--good", "a:1", "--bad", "b:2"], "not of one repository"),
        (["--package", "left", "--good", "june"], "june is none"),
        (["--package", "lefft"], "Did you mean left?"),
        (["--package", "left>=7"], "They go from 1.0 to 2.1"),
        (["--package", "left", "--good", "1.0", "--bad", "9"], "It cannot install left 9"),
        (["--bad", "2023-01-01"], "It cannot install the packages of 2023-01-01"),
        (["--on", "sagemaker"], "needs a host"),
        (["--format", "html"], "prints table, json"),
    ],
)
def test_bad_input_runs_no_check(project, index, history, flags, message):
    done = project.nox("-s", "bisect", "--", CELL, *flags, env=index.env)

    assert (done.returncode, message in done.stdout, "[1]" in done.stdout) == (1, True, False), done.stdout


def test_it_wants_one_check_and_leave_to_spend(project, history):
    assert "add --on ec2" in project.nox("-s", "bisect", "--", CELL, env={"CI": "true"}).stdout
    project.check("other", "true")
    assert "Name one of these with --check: works, other" in project.nox("-s", "bisect", "--", CELL).stdout


def test_the_report_of_a_new_failure_prints_a_command_that_finds_it(project, index, history, ask):
    project.first_lines = "import os\n"
    project.images = ['Image("toy", "1.0.0", "cpu", wheels=["toy==1.0.0", *os.getenv("AS", "left right").split()])']
    project.nox("-s", CELL, "--", "--run-id", "monday", env=index.env | {"AS": "left==1.0 right==1.0"})
    project.nox("-s", CELL, "--", "--run-id", "tuesday", env=index.env)
    before = project.nox("-s", "report", "--", "--strict").stdout
    [line] = [line.partition("Bisect: ")[2] for line in before.splitlines() if "Bisect: " in line]
    done = paste(project, index, line + " --confirm 1")

    assert done.stdout.startswith(f"left 2.0 broke {CELL}/works.\n"), done.stderr
    assert "last good monday, first bad tuesday" in done.stdout
    assert ask("bisect")["culprits"] == [LEFT]
    assert len(project.result_files()) == 2


@pytest.mark.slow
def test_with_no_pass_known_it_steps_back(history, ask):
    found = ask("bisect")

    assert (found["first_bad"], found["culprits"]) == ("2024-06-16", [LEFT])


def test_a_good_day_on_which_nothing_resolves_is_stepped_around(history, ask):
    found = ask("bisect", "--good", "2023-01-01", "--bad", "2024-06-30")

    assert found["culprits"] == [LEFT]
    assert "do not resolve on 2023-01-01" in found["warnings"][0]


@pytest.mark.slow
def test_two_that_break_only_together(project, history, ask):
    project.check("both", "import left, right\nassert left.version < '2' or right.version < '1.1'", ".py")
    found = ask("bisect", "--check", "both", *JUNE)

    right = {"package": "right", "good": "1.0", "bad": "1.1", "left_open": []}
    assert sorted(found["culprits"], key=str) == [LEFT, right]
    assert "together with" in found["verdict"]


def test_another_failure_on_the_way_is_left_open_and_not_blamed(index, history, ask):
    index.add("left", "1.5", "2024-06-16", code="raise ImportError('half an upload')")
    found = ask("bisect", "--package", "left", "--good", "1.0", "--bad", "2.1")

    assert found["culprits"] == [LEFT | {"left_open": ["1.5"]}]
    assert found["pins"] == ["left<=1.1"]


def test_a_flaky_check_is_inconclusive(project, tmp_path, history, ask):
    project.check("coin", f"echo >> {tmp_path}/tosses; [ $(($(wc -l < {tmp_path}/tosses) % 2)) = 0 ]")
    found = ask("bisect", "--check", "coin", "--confirm", "4", "--retries", "3", *JUNE)

    assert (found["code"], found["culprits"], found["first_bad"]) == (1, [], None)
    assert "flaky" in found["inconclusive"]


@pytest.mark.slow
def test_a_dependency_of_the_library_on_top(project, index, history, ask):
    wheels(project)
    needs = {"metadata": "Requires-Dist: left\n"}
    make_library(project, ["!wheel.writestr('mylib.py', 'import left')"], **needs)
    project.check("uses", "import mylib\nassert mylib.left.version < '2'", ".py")
    found = ask("bisect", "--check", "uses", "--with", ".", *JUNE)

    assert found["culprits"] == [LEFT]
    assert "AssertionError" in paste(project, index, found["reproduce"]).stdout


@pytest.mark.slow
@pytest.mark.parametrize("has_its_cell", [True, False])
def test_the_framework_itself_across_minor_versions(project, index, history, ask, has_its_cell):
    project.images += ['Image("toy", "1.2.0", "cpu", wheels="toy==1.2.1")'] * has_its_cell
    for version in ("1.1.0", "1.2.0", "1.2.1"):
        index.add("toy", version)
    project.check("old", "import toy\nassert toy.version < '1.2', 'toy has changed'", ".py")
    found = ask("bisect", "--check", "old", "--package", "toy", "--good", "1.0.0")

    assert (found["last_good"], found["first_bad"]) == ("1.1.0", "1.2.0")
    assert "toy has changed" in paste(project, index, found["reproduce"]).stdout


@pytest.mark.slow
def test_an_index_without_upload_times_is_refused_for_days_and_serves_for_releases(project, index, history, ask):
    index.is_dated = False

    assert "gives no upload times" in project.nox("-s", "bisect", "--", CELL, *JUNE, env=index.env).stdout
    assert ask("bisect", "--package", "left")["culprits"] == [LEFT]


@pytest.mark.slow
def test_after_an_interrupt_it_repeats_nothing(project, tmp_path, index, history):
    runs = tmp_path / "runs"
    runs.touch()
    script = f"""
        echo >> {runs}
        [ $(wc -l < {runs}) != 3 ] || sleep 600
        python -c "import left; assert left.version < '2'"
    """
    project.check("counted", script)
    arguments = "-s", "bisect", "--", CELL, "--check", "counted", "--format", "json", *JUNE
    process = project.start(*arguments, env=index.env)
    wait_for(lambda: len(runs.read_text()) == 3)
    process.send_signal(signal.SIGINT)
    stopped = project.finish(process)
    found = json.loads(project.nox(*arguments, env=index.env, stderr=subprocess.PIPE).stdout)

    assert (stopped.returncode, "goes on from here" in stopped.stdout) == (130, True)
    assert (found["culprits"], found["resumed"]) == ([LEFT], 2)
    assert len(runs.read_text()) == found["runs"] + 1


@pytest.mark.slow
def test_it_tells_of_a_second_fault_and_leaves_out_a_list_that_rules_the_culprit_out(project, history, ask):
    project.write(
        "works.py", "import left, right\nassert left.version < '2', 'left'\nassert right.version < '1.1', 'right'"
    )
    project.write("needs.txt", "left==2.1")
    by_days = ask("bisect", *JUNE)
    by_releases = ask(
        "bisect", "--package", "left", "--good", "1.0", "--with-requirements", "needs.txt", "--with", "right==1.0"
    )

    assert "The pin alone does not make it pass" in by_days["warnings"][0]
    assert "a second fault. To find its cause, bisect again with --with 'left<2.0'" in by_days["warnings"][0]
    assert ("left==2.0" in by_releases["reproduce"], "needs.txt" in by_releases["reproduce"]) == (True, False)


@pytest.mark.slow
@pytest.mark.parametrize("unsuitable", ["a release candidate", "a source distribution"])
def test_a_run_and_a_search_agree_on_what_latest_is(project, index, history, ask, unsuitable):
    if unsuitable == "a release candidate":
        index.add("toy", "2.0rc1")
    else:
        index.add_source("toy", "2.0")
    cell = "toy-latest-cpu-single"
    project.images = [f'Image("toy", "latest", "cpu", wheels=["toy", "left"], index="{index.url}")']
    project.check("tell", "import left, toy\nprint('toy is', toy.version)\nassert left.version < '2'", ".py")
    project.nox("-s", cell, "--", "--check", "tell", env=index.env)
    found = ask("bisect", "--check", "tell", *JUNE, cell=cell)

    assert project.result()["version"] == "1.0.0"
    assert found["culprits"] == [LEFT]
    logs = list(project.folder.parent.glob(".cache/dlmatrix/searches/**/output.log"))
    assert len(logs) == found["runs"]
    assert {log.read_text().splitlines()[0] for log in logs} == {"toy is 1.0.0"}


@pytest.mark.slow
def test_a_search_of_a_cell_at_lowest_holds_the_floors(project, index, history, ask):
    """`floored` 2.0 would fail the check too, and came out first."""
    index.add("floored", "1.0", "2024-01-01", requires="left")
    index.add("floored", "2.0", "2024-06-05", requires="left")
    wheels(project)
    project.axes = {"resolution": "lowest"}
    project.write("works.py", "import floored, left\nassert floored.version < '2'\nassert left.version < '2', 'left'")
    found = ask("bisect", *JUNE, "--with", "floored>=1", cell=f"{CELL}-lowest")

    assert found["culprits"] == [LEFT], found["said"]


@pytest.mark.slow
def test_the_line_to_reproduce_it_keeps_what_the_noxfile_installs(project, index, history, ask):
    wheels(project, "left")
    project.first_lines = "import dlmatrix, functools\n"
    project.first_lines += "dlmatrix.register = functools.partial(dlmatrix.register, options={'with': ['right']})\n"
    project.write("works.py", "import left, right\nassert left.version < '2', 'left has changed'")
    found = ask("bisect", *JUNE)

    assert "--with right --with left==2.0" in found["reproduce"]
    assert "left has changed" in paste(project, index, found["reproduce"]).stdout


@pytest.mark.slow
def test_the_line_to_reproduce_it_shows_this_failure_when_another_has_come_since(project, index, history, ask):
    index.add("right", "2.0", "2024-08-01", code="raise ImportError('a later fault')")
    project.write("works.py", "import left, right\nassert left.version < '2', 'left has changed'")

    assert "left has changed" in paste(project, index, ask("bisect", *JUNE)["reproduce"]).stdout


@pytest.mark.slow
def test_the_line_to_reproduce_it_where_the_culprit_is_a_patch_of_the_cells_own_package(project, index, ask):
    for version, day in {"1.0.1": "06-16", "1.0.2": "08-01"}.items():
        index.add("toy", version, f"2024-{day}")
    index.add("left", "1.0")
    project.images = ['Image("toy", "1.0.0", "cpu", wheels="toy==1.0.*")']
    project.check("works", "import left, toy\nassert toy.version != '1.0.1', 'toy has changed'", ".py")
    found = ask("bisect", "--with", "left", *JUNE)

    assert "toy has changed" in paste(project, index, found["reproduce"]).stdout


@pytest.mark.slow
@pytest.mark.parametrize("fails_alone", [True, False])
def test_trials_run_only_the_failing_case_if_it_fails_alone(project, index, history, ask, fails_alone):
    index.add_pytest()
    suite = f"""
        import left, time
        ran = [{fails_alone}]
        def test_slow():
            ran.append(time.sleep(2.1) or True)
        def test_left():
            assert left.version < "2" or not any(ran)
    """
    project.check("test_it", suite, ".py")
    found = ask("bisect", "--check", "test_it", *JUNE)

    assert found["culprits"] == [LEFT]
    assert ("collected 1 item" in Path(found["trials"][3]["log"]).read_text()) is fails_alone


@pytest.mark.slow
def test_the_environments_of_trials_stay_within_the_caches_bound(project, history, ask):
    assert ask("bisect", *JUNE, "--max-cache", "0.000001")["culprits"] == [LEFT]
    assert len(list(project.folder.parent.glob(".cache/dlmatrix/environments/*"))) == 1
