"""Checks that are pytest files, and checks that bring files and secrets."""


def test_a_pytest_folder_shows_each_case(project):
    project.write("conftest.py", "import pytest\n@pytest.fixture\ndef answer(): return 42")
    cases = """
        import os, pytest
        def test_right(answer): assert answer == 42
        def test_one_rank(): assert os.environ["RANK"] == "0", "only rank 0 is right"
        def test_later(): pytest.skip("not today")
    """
    project.write("suite/test_it.py", cases.replace("def test_one_rank():", "def test_one_rank(wait):"))
    # The first rank to fail ends the others, so it has to be the last.
    project.write("suite/conftest.py", WAIT_FOR_RANK_0)
    project.checks.append('Check("suite", "suite", ranks=2)')
    run = project.run()

    outcome = project.outcome("suite")
    assert outcome["status"] == "failed"
    assert {case["name"]: case["status"] for case in outcome["cases"]} == {
        "suite/test_it.py::test_right": "passed",
        "suite/test_it.py::test_one_rank": "failed",
        "suite/test_it.py::test_later": "skipped",
    }
    assert "only rank 0 is right" in outcome["cases"][1]["reason"]
    assert run.returncode == 1


WAIT_FOR_RANK_0 = """
    import os, pathlib, time, pytest
    @pytest.fixture
    def wait():
        first = pathlib.Path(os.environ["DLMATRIX_JOB_OUTPUT"], "cases-0.jsonl")
        while os.environ["RANK"] != "0" and not (first.exists() and "not today" in first.read_text()):
            time.sleep(0.05)
"""


def test_a_pytest_file_in_which_nothing_passed_is_not_green(project):
    project.write("test_skips.py", "import pytest\ndef test_it(): pytest.skip('no')")
    project.write("test_empty.py", "")
    project.write("test_script.py", "print('a plain script')")
    project.checks += ['Check("skips", "test_skips.py")', 'Check("empty", "test_empty.py")']
    project.checks.append('Check("script", "test_script.py", pytest=False)')
    project.run()

    assert project.statuses() == {"skips": "failed", "empty": "failed", "script": "passed"}


def test_files_keep_their_places(project):
    project.write("data/é sample.txt", "brought along")
    project.write("../common data/outside.txt", "from above")
    project.check("reads", 'cd "$DLMATRIX_JOB_FILES"; cat data/* ../common*/*', files=["data", "../common data"])
    project.run()

    assert project.log("reads").read_text() == "brought alongfrom above"


def test_a_secret_reaches_the_check_and_nothing_else(project):
    project.check("leaky", 'echo "ValueError: $TOKEN"; test ${#TOKEN} != 12', secrets="TOKEN")
    run = project.run(env={"TOKEN": "hf_123456789"})

    assert project.log("leaky").read_text() == "ValueError: [hidden]\n"
    assert project.statuses() == {"leaky": "failed"}
    assert "hf_123456789" not in run.stdout + project.result_files()[0].read_text()

    project.run()
    assert project.result()["reason"] == "It needs the secret TOKEN. Set that variable where dlmatrix runs."


def test_a_check_starts_in_an_empty_folder_although_its_tmpdir_has_been_used(project, tmp_path):
    project.check("fresh", "mkdir out", env={"TMPDIR": str(tmp_path / "volume")})
    for _ in range(2):
        project.run()
        assert project.statuses() == {"fresh": "passed"}


def test_a_check_may_signal_its_own_process_group(project):
    project.check("tidy", 'sleep 50 & trap "" TERM; kill 0')
    project.run()

    assert project.statuses() == {"tidy": "passed"}
