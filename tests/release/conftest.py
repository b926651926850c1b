import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.project import REPOSITORY, laptop_environment
from tests.release.recorded import RELEASES
from tests.release.user import Terminal, User
from tests.search.dated_index import DatedIndex


@pytest.fixture(scope="session")
def new_user(tmp_path_factory):
    """Makes a user with a folder of their own. One process runs the commands of them all."""
    command = [sys.executable, Path(__file__).with_name("many_commands.py")]
    environment = laptop_environment(tmp_path_factory.mktemp("home")) | {"PYTHONPATH": str(REPOSITORY)}
    with subprocess.Popen(
        command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        yield lambda **options: User(process, tmp_path_factory.mktemp("user"), **options)


@pytest.fixture(params=RELEASES, ids=str)
def release(request):
    return request.param


@pytest.fixture
def terminal(tmp_path):
    return Terminal(tmp_path / "project")


@pytest.fixture
def index(tmp_path):
    with closing(DatedIndex(tmp_path / "index")) as index:
        yield index
