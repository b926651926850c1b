import json
import subprocess
from contextlib import closing

import pytest

from tests.project import CELL
from tests.search.dated_index import DatedIndex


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
