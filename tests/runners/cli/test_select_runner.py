import os
from pathlib import Path

import pytest

from dlmatrix.runners.cli.select_runner import select_runner
from dlmatrix.runners.config.settings import Settings


@pytest.mark.parametrize(
    ("settings", "environ", "config", "runner"),
    [
        ({}, {}, "", "local"),
        ({}, {"CI": "false"}, "[default]\nregion = us-east-1", "local"),
        ({}, {}, "[profile other]\nsso_session = work", "local"),
        ({}, {}, "[default]\nsso_session = work", "ec2"),
        ({}, {"AWS_PROFILE": "work"}, "", "ec2"),
        ({}, {"CI": "true"}, "", "ec2"),
        ({"python": Path("python")}, {"CI": "true", "AWS_ACCESS_KEY_ID": "a"}, "", "local"),
        ({"host": ("box",)}, {"AWS_ACCESS_KEY_ID": "a"}, "", "ssh"),
    ],
)
def test_where_auto_runs(settings, environ, config, runner, tmp_path, monkeypatch):
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/config").write_text(config)
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path), **environ})

    assert select_runner(Settings(**settings)).runner == runner
