import json
import subprocess
from contextlib import closing

import pytest

from tests.project import CELL, OwnNoxfile
from tests.search.dated_index import DatedIndex
from tests.search.toys import wheels


@pytest.fixture
def index(tmp_path):
    with closing(DatedIndex(tmp_path / "index")) as index:
        yield index


@pytest.fixture
def ask(project, index):
    """Runs bisect or supported, and gives its JSON with the exit code and the progress among the keys."""

    def ask(session, *flags, cell=CELL):
        arguments = "-s", session, "--", cell, "--format", "json", "--confirm", "1", *flags
        done = project.nox(*arguments, env=index.env, stderr=subprocess.PIPE)
        assert done.stdout, done.stderr
        return {**json.loads(done.stdout), "code": done.returncode, "said": done.stderr}

    return ask


@pytest.fixture
def plain(project):
    """The project's folder, with no noxfile."""
    return OwnNoxfile(project.folder)


@pytest.fixture
def search(plain, index):
    """As `ask`, for the `dlmatrix` command with a --command and no cell."""

    def search(session, command, *flags, **variables):
        arguments = session, "--command", command, "--format", "json", "--confirm", "1", *flags
        done = plain.dlmatrix(*arguments, env=index.env | variables, stderr=subprocess.PIPE)
        assert done.stdout, done.stderr
        return {**json.loads(done.stdout), "code": done.returncode, "said": done.stderr}

    return search


@pytest.fixture
def history(project, index):
    """left 2.0 breaks the check on 16 June. It comes out on one day with a harmless release of right."""
    for version, day in {"1.0": "01-01", "1.1": "06-16", "2.0": "06-16", "2.1": "06-25"}.items():
        index.add("left", version, f"2024-{day}")
    for version, day in {"1.0": "01-01", "1.1": "06-16"}.items():
        index.add("right", version, f"2024-{day}")
    wheels(project, "left", "right")
    project.check("works", "import left\nassert left.version < '2', 'left has changed'", ".py")
