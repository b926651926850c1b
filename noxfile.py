"""dlmatrix: one session for each framework, version, processor and backend.

Runs on a laptop:   nox -s pytorch-2.13-cpu-gloo -- --on local
All cells, for CI:  nox -l --json -t cell
Every option:       nox -- --help
"""

import sys
from pathlib import Path

import nox

# nox does not put this folder on the path.
sys.path.insert(0, str(Path(__file__).parent))

from dlmatrix import CATALOG, register

nox.needs_version = ">=2026.8.17"
nox.options.default_venv_backend = "uv|virtualenv"
nox.options.reuse_venv = "yes"

register(CATALOG)


def _install(session: nox.Session, group: str) -> None:
    project = nox.project.load_toml("pyproject.toml")
    session.install(*project["project"]["dependencies"], *nox.project.dependency_groups(project, group))


@nox.session(default=False)
def tests(session: nox.Session) -> None:
    """Run dlmatrix's own tests. Arguments go to pytest."""
    _install(session, "test")
    session.run("pytest", *(session.posargs or ["-n", "3", "--dist", "loadfile"]))


@nox.session(default=False)
def frameworks(session: nox.Session) -> None:
    """Run and sabotage the checks on every real framework. Takes long, and many gigabytes."""
    _install(session, "test")
    session.run("pytest", "-m", "frameworks or not frameworks", "-k", "frameworks", *session.posargs)


@nox.session(default=False)
def chaos(session: nox.Session) -> None:
    """Run 200 cells in the lab, each with random faults and a signal. Needs root."""
    _install(session, "test")
    session.run("python", "-m", "benchmarks.chaos", *session.posargs)


@nox.session(default=False)
def bench(session: nox.Session) -> None:
    """Measure dlmatrix's overhead in the lab, beside the alternatives. Needs root."""
    _install(session, "bench")
    session.run("python", "-m", "benchmarks.speed", *session.posargs)


@nox.session(default=False)
def lint(session: nox.Session) -> None:
    """Check style, types and the import rules."""
    _install(session, "lint")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports")
