import os
from pathlib import Path

import pytest

from tests.lab.lab import Lab, obstacle
from tests.project import Project


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.lab)


@pytest.fixture(scope="session")
def _session_lab():
    if reason := obstacle():
        # A CI run that skipped the lab would be green without having tested anything real.
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    with Lab() as lab:
        yield lab


@pytest.fixture
def lab(_session_lab):
    yield _session_lab
    _session_lab.reset()


@pytest.fixture
def project(lab):
    """A user's project with one tiny image in ECR, run inside the lab."""
    project = Project(lab.home / "project", lab)
    project.uri = lab.publish("busybox", "toy:1")
    project.images = [f'Image("toy", "1.0.0", "cpu", uri="{project.uri}")']
    return project
