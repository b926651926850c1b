"""Reading result folders, whatever is in them."""

import json
import os
import shutil
from pathlib import Path

import pytest

from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.results.result_set import ResultSet
from dlmatrix.matrix.results.serialize import dumps, loads
from dlmatrix.runners.store.reader import ResultFolder
from tests.matrix.report.tools import ask
from tests.matrix.samples import check, result_file, store

STORED = Path(__file__).with_name("format-1")


def test_a_stored_result_of_format_1_opens_whole():
    text = (STORED / "result.json").read_text()
    stored, rewritten = json.loads(text), json.loads(dumps(loads(text)))

    def holds(new, old):
        """Later versions may add keys."""
        if isinstance(old, dict):
            return all(holds(new[key], value) for key, value in old.items())
        return all(map(holds, new, old)) and len(new) == len(old) if isinstance(old, list) else new == old

    assert stored["format"] == 1
    assert holds({**rewritten, "format": 1}, stored)


def test_it_is_reported_with_its_log(project):
    text = ask(project, "report", "--results", STORED).stdout
    assert "likely cause: a package was built for another NumPy" in text
    assert "  | RuntimeError: Numpy is not available" in text


def test_only_the_documented_keys_are_needed_and_others_are_ignored(tmp_path, project):
    checks = [{"name": "a", "status": "passed", "from_the_future": 1}]
    (tmp_path / "result.json").write_text(
        json.dumps({"format": 1, "run_id": "r", "cell": "a-1.0-cpu-b", "checks": checks})
    )
    assert "1 cell: 1 passed" in ask(project, "report", "--results", tmp_path, "--format", "html").stdout


DAMAGE = {
    "empty": lambda text: "",
    "cut short": lambda text: text[:100],
    "a list": lambda text: "[]",
    "deep": lambda text: "[" * 100_000,
    "unknown status": lambda text: text.replace('"passed"', '"great"'),
    "not a cell": lambda text: text.replace("toy-1.0-cpu-single", "toy"),
    "markup for a name": lambda text: text.replace("toy-1.0", "<b>-1.0"),
    "not a number": lambda text: text.replace('"seconds": 0', '"seconds": NaN'),
    "before the calendar": lambda text: text.replace("2026-01-01T00:00:00+00:00", "0001-01-01T00:00:00+14:00"),
    "newer": lambda text: text.replace('"format": 1', '"format": 2'),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_file_is_named_and_hides_nothing(tmp_path, damage):
    path = store(tmp_path, result_file(a="failed"), result_file(a="passed"))
    path.write_text(DAMAGE[damage](path.read_text()))
    results = ResultFolder.read(tmp_path, tmp_path)
    assert [file.result.status for file in results.files] == ["failed"]
    [(named, why)] = results.unreadable
    assert tmp_path / named == path
    assert ("newer dlmatrix" if damage == "newer" else "damaged") in why


def test_loops_pipes_copies_and_a_checks_own_files_do_no_harm(tmp_path):
    folder = store(tmp_path, result_file(a="passed")).parent
    shutil.copytree(folder, tmp_path / "downloaded twice")
    (folder / "checks/a/files").mkdir(parents=True)
    (folder / "checks/a/files/result.json").write_text("{}")
    (tmp_path / "loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "result.json")
    results = ResultFolder.read(tmp_path, tmp_path)
    assert (len(results.files), [bad.path for bad in results.unreadable]) == (1, ["result.json"])


@pytest.mark.parametrize("log", ["own.log", "../../../secret", "{top}/secret", "link", "pipe", "nul\0", "gone"])
def test_a_log_is_read_only_within_its_results_folder(tmp_path, log):
    (tmp_path / "secret").write_text("secret")
    folder = store(tmp_path, result_file(check("a", "failed", log=log.format(top=tmp_path)))).parent
    (folder / "own.log").write_text("mine")
    (folder / "link").symlink_to(tmp_path / "secret")
    os.mkfifo(folder / "pipe")
    results = ResultFolder.read(tmp_path / "results", tmp_path)
    [outcome] = ResultSet.of(results.files).merged[0].checks
    assert results.log_tail(outcome, 100) == ("mine" if log == "own.log" else "")


def test_no_results_is_an_error_that_says_why(tmp_path):
    for folder, saying in [(tmp_path / "typo", "There is no folder"), (tmp_path, "There is no result.json below")]:
        with pytest.raises(UsageError, match=saying):
            ResultFolder.read(folder, tmp_path)
    (tmp_path / "result.json").write_text("?")
    with pytest.raises(UsageError, match=r"can be read.*\n  result.json: it is damaged"):
        ResultFolder.read(tmp_path, tmp_path)


@pytest.mark.parametrize(
    ("arguments", "saying"),
    [
        (["--format", "htm"], "Did you mean html?"),
        (["toy-9*"], "No cell matches 'toy-9*'"),
        (["--output", "."], "Choose another --output"),
        (["--results", "nowhere"], "There is no folder"),
    ],
)
def test_bad_usage_is_explained(project, arguments, saying):
    store(project.folder, result_file(a="passed"))
    reply = ask(project, "report", *arguments)
    assert (reply.returncode, reply.stdout) == (1, "")
    assert saying in reply.stderr
