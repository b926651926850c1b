"""Tests that take `site` run on both clusters, unless their module names one with `only_on`."""

import os
from pathlib import Path

import pytest

from tests.clusters.sites import SITES
from tests.lab.lab import Lab


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.clusters)
            item.add_marker(pytest.mark.xdist_group(item.callspec.params["running"]))  # one worker for each cluster


@pytest.fixture(scope="session", params=list(SITES))
def running(request):
    """The kind of site, the lab, and the cluster in it."""
    kind = SITES[request.param]
    if reason := kind.obstacle():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    with Lab() as lab, kind.cluster_type(lab) as cluster:
        yield kind, lab, cluster


@pytest.fixture
def lab(running):
    _, lab, cluster = running
    yield lab
    lab.reset()
    cluster.reset()


@pytest.fixture
def cluster(running, lab):
    return running[2]


@pytest.fixture
def site(running, lab, cluster):
    with running[0](lab, cluster) as site:
        yield site


@pytest.fixture
def project(site):
    return site.project
