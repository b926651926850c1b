"""The two tutorials, command by command, with the output that they show."""

import os
import subprocess

import pytest

from tests.guides import follow_tutorial
from tests.lab.derived import derive, dlmatrix_variables, follow_guide

pytestmark = pytest.mark.slow


def test_the_tutorial_for_a_library(tmp_path):
    (tmp_path / "tokens").mkdir()
    env = {**os.environ, **dlmatrix_variables(tmp_path)}

    def run(script):
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.run(["sh", "-c", script], cwd=tmp_path / "tokens", env=env, **output)

    assert follow_tutorial("tutorial-library.md", run) == [0, 0, 1, 0, 0, 1]


def test_the_tutorial_for_an_image(lab):
    engine, wheels, folder = lab.engine(), lab.home / "wheels", lab.home / "train"
    folder.mkdir()
    download = "/usr/bin/python3", "-m", "pip", "download", "--quiet", "--no-deps", "--dest", wheels
    subprocess.run([*download, "opencv-python", "opencv-python-headless"], check=True)
    # The lab reaches no registry and no index. So its Debian, which has torch already, stands in for the base image.
    offline = "cp -r /from/wheels /wheels; printf '[global]\\nno-index = yes\\nfind-links = /wheels' > /etc/pip.conf"
    derive(lab, engine, lab.publish("torch", "base:1", ecr=False), "python:3.11-slim", offline, mounts=[wheels])

    codes = follow_tutorial("tutorial-image.md", lambda script: follow_guide(lab, engine, "", script, folder))
    assert codes == [0, 0, 1, 0, 0, 1]
