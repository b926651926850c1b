"""A day's limit can be lifted for one package. `nox -s floors` holds the oldest uv that we declare to that."""

import platform
from datetime import date

from dlmatrix.runners.packages.index import Index
from dlmatrix.runners.packages.resolver import Resolver
from dlmatrix.runners.packages.uv_host import LocalUv
from dlmatrix.runners.support.cancellation import NEVER
from tests.project import laptop_environment


def test_the_day_does_not_hold_for_an_undated_package(index, tmp_path, monkeypatch):
    for name in ("left", "right"):
        index.add(name, "1.0")
        index.add(name, "2.0", "2026-06-10")
    monkeypatch.setattr("os.environ", laptop_environment(tmp_path) | index.env)
    asked = Index(Resolver(LocalUv(index.url, NEVER), None), platform.python_version(), NEVER)

    assert asked.resolve(["left", "right"], day=date(2026, 6, 1), undated=["right"]) == {"left": "1.0", "right": "2.0"}
