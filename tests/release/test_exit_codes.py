"""`dlmatrix COMMAND` ends as the manual says, and as `-s COMMAND --` does. For the searches, see test_json.py."""

import shlex
import shutil
import signal
import sys

import pytest

from tests.lab.shell import wait_for
from tests.project import CELL
from tests.release.recorded import SECOND
from tests.release.user import NOXFILE

HERE = {"DLMATRIX_PYTHON": sys.executable}


@pytest.fixture(scope="module")
def user(new_user):
    # --check takes only names that the noxfile has.
    user = new_user(noxfile=NOXFILE.replace('"second"', '"cases"').replace('"third"', '"old-api"'))
    shutil.copytree(SECOND.results, user.folder / "results")
    shutil.copytree(SECOND.earlier_results, user.folder / "earlier")
    shutil.copytree(SECOND.results / "as-fast", user.folder / "damaged/as-fast")
    (user.folder / "damaged/result.json").write_text("{")
    (user.folder / "empty").mkdir()
    return user


def in_both_forms(user, line):
    command, *arguments = shlex.split(line)
    return [user.type(command, *arguments), user.type("-s", command, "--", *arguments)]


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("plan 'toy-*'", 0),
        ("ci --format github", 0),
        ("ci --format gitlab", 0),
        ("ci --format github-workflow --history", 0),
        ("report", 0),
        ("report --strict", 1),
        ("report 'speed-*' --strict", 0),
        ("report 'speed-*' 'toy-*' --strict", 1),  # a cell that has not run
        ("report 'narrowed-*' --check cases --strict", 1),  # only some of its cases ran
        ("report 'axes-*' --check old-api --strict", 1),
        ("report 'axes-*-left1' 'axes-*-left3' --check old-api --strict", 0),  # a cell that cannot exist
        ("report 'models-*' --accelerator T4,A100 --strict", 0),
        ("report 'models-*' --accelerator T4,H100 --strict", 1),
        ("report --results damaged", 0),
        ("report --results damaged --strict", 1),
        ("compare earlier results 'speed-*'", 0),
        ("compare earlier results 'slowed-*'", 1),
        ("compare earlier damaged", 1),
        ("baseline --results earlier", 0),
        ("run --failed --results earlier --on local", 0),
    ],
)
def test_a_command_that_runs_no_check(user, line, code):
    for reply in in_both_forms(user, line):
        assert reply.code == code, reply.stderr


@pytest.mark.parametrize(
    "line",
    ["report --results empty", "ci 'tyo-*' --format github", "ci --format github --max-cost 0.01", "plan --no-such"],
)
def test_what_the_manual_calls_an_error(user, line):
    for reply in in_both_forms(user, line):
        assert reply.code in (1, 2), reply.stderr


@pytest.mark.parametrize("line", ["plan --format json", "ci --format github", "baseline --results earlier"])
def test_both_forms_print_the_same_json_and_nothing_else(user, line):
    short, long = in_both_forms(user, line)

    assert short.json() == long.json()


def test_shell_ends_with_the_code_of_its_line_and_stores_no_result(terminal):
    terminal.check("hello", 'exit "$1"')
    typed = terminal.type(f"dlmatrix shell {CELL} --check hello --command 'run-check 9'", HERE)
    from_variable = terminal.type(f"nox -s shell -- {CELL}", HERE | {"DLMATRIX_COMMAND": "exit 7"})

    assert (typed.code, from_variable.code) == (9, 7), typed.stderr + from_variable.stderr
    assert terminal.result_files() == []


def test_a_cell_fails_at_once_under_fail_fast(terminal):
    terminal.check("fails", "exit 3", timeout=10, alone=True)
    terminal.check("waits", "sleep 30", alone=True)
    reply = terminal.type(f"dlmatrix {CELL} --fail-fast", HERE)

    assert reply.code == 1, reply.stderr
    assert terminal.statuses() == {"fails": "failed", "waits": "error"}


def test_a_signal_gives_128_plus_its_number(terminal):
    terminal.check("long", "echo begun; sleep 30")
    process = terminal.begin("exec dlmatrix run '*'", HERE)
    wait_for(lambda: process.poll() is not None or terminal.has_logged("begun"))
    process.send_signal(signal.SIGTERM)

    assert terminal.finish(process).returncode == 128 + signal.SIGTERM
    assert terminal.statuses() == {"long": "error"}
