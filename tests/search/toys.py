"""What the tests of searches share."""

import shlex
import subprocess
import sys

from tests.project import REPOSITORY, laptop_environment

JUNE = "--good", "2024-06-01", "--bad", "2024-06-30"
LEFT = {"package": "left", "good": "1.1", "bad": "2.0", "left_open": []}


def wheels(project, *requirements):
    project.images = [f'Image("toy", "1.0.0", "cpu", wheels={["toy==1.0.0", *requirements]})']


def paste(project, index, line):
    """Runs a line that was printed, as a user would."""
    env = laptop_environment(project.folder.parent) | index.env | {"PYTHONPATH": str(REPOSITORY)}
    line = line.replace("nox -s", f"{shlex.quote(sys.executable)} -m nox -s")
    return subprocess.run(line, shell=True, cwd=project.folder, env=env, capture_output=True, text=True)
