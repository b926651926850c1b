"""Every released session is still there, under its name and with its tags."""

import pytest

from tests.release.recorded import SECOND, each
from tests.release.user import NOXFILE, NOXFILE_WITH_AXES

AXES = SECOND.table("axes.tsv")


def listed(user, *arguments):
    return {session["session"]: set(session["tags"]) for session in user.type("-l", "--json", *arguments).json()}


@pytest.fixture
def user(new_user):
    return new_user(noxfile=None)


def expectations(release):
    return sorted({row["expect"] for row in release.table("sessions.tsv")})


@pytest.mark.parametrize(("release", "expected"), each(expectations), ids=str)
def test_no_cell_has_lost_its_name_or_a_tag(user, release, expected):
    options = ["--", "--expect", expected] if expected else []
    cells = listed(user, "-t", "cell", *options)

    rows = release.table("sessions.tsv")
    released = {row["session"]: set(row["tags"].split()) for row in rows if row["expect"] == expected}
    assert [name for name, tags in released.items() if tags and not tags <= cells.get(name, set())] == []


def test_every_command_is_still_a_session(user, release):
    commands = [row["session"] for row in release.table("sessions.tsv") if not row["tags"]]

    assert set(commands) == set(listed(user, "-s", *commands))


def test_a_command_makes_way_for_the_users_own_session(project):
    project.check("hello", "true")
    project.extra = "@nox.session(venv_backend='none')\ndef plan(session): print('their own plan')"
    run = project.nox("-s", "plan", "dlmatrix-plan", "--", "--on", "local", "--format", "json")

    assert run.returncode == 0, run.stdout
    assert "their own plan" in run.stdout
    assert '"cells"' in run.stdout


def test_a_subcommand_is_ours_whatever_the_users_sessions_are_called(new_user):
    own = "import nox\n@nox.session(venv_backend='none')\ndef plan(session): print('their own plan')\n"
    user = new_user(noxfile=own + NOXFILE)

    assert user.type("plan", "--on", "local", "--format", "json").json()["cells"]


def test_cells_with_axes_keep_their_names_and_tags(new_user):
    cells = listed(new_user(noxfile=NOXFILE_WITH_AXES), "-t", "cell")

    assert set(cells) == {row["session"] for row in AXES}
    assert [row["session"] for row in AXES if not set(row["tags"].split()) <= cells[row["session"]]] == []


@pytest.mark.parametrize("short", sorted({name for row in AXES for name in row["short names"].split()}))
def test_a_name_without_its_last_axes_selects_all_that_begin_so(new_user, short):
    user = new_user(noxfile=NOXFILE_WITH_AXES)
    plan = user.type("plan", short, "--on", "local", "--format", "json").json()

    released = {row["session"] for row in AXES if short in row["short names"].split()}
    assert set(listed(user, "-s", short)) == released
    assert {cell["cell"] for cell in plan["cells"]} == released
