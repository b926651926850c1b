"""dlmatrix: one session for each framework, version, processor and backend.

Runs on a laptop:   nox -s pytorch-2.13-cpu-gloo -- --on local
All cells, for CI:  nox -l --json -t cell
Every option:       nox -- --help
"""

import sys
from pathlib import Path

import nox

if not Path(__file__).with_name("dlmatrix").joinpath("matrix").is_dir():
    sys.exit("dlmatrix runs on Linux and macOS, from a clone with symbolic links, so on Windows clone it inside WSL.")

# nox does not put this folder on the path.
sys.path.insert(0, str(Path(__file__).parent))

from dlmatrix import CATALOG, register

nox.options.default_venv_backend = "uv|virtualenv"
nox.options.reuse_venv = "yes"

register(CATALOG)


def _install(session: nox.Session, group: str) -> None:
    project = nox.project.load_toml("pyproject.toml")
    session.install(*project["project"]["dependencies"], *nox.project.dependency_groups(project, group))


def _install_system(session: nox.Session, *parts: str) -> None:
    for part in parts:
        session.run(f".ci/install-{part}", external=True)


def _pytest(session: nox.Session, *selection: str, workers: int, shared_by: str = "loadfile") -> None:
    _install(session, "test")
    session.run("pytest", *selection, *(session.posargs or ["-n", str(workers), "--dist", shared_by]))


@nox.session(default=False)
def tests(session: nox.Session) -> None:
    """Run the tests that need no root, Docker or framework. Arguments go to pytest."""
    _pytest(session, "--no-skips", workers=3)


@nox.session(default=False, python="3.10", reuse_venv=False)
def floors(session: nox.Session) -> None:
    """Run the quick tests on the oldest Python, and the oldest release of each dependency, that are declared."""
    _install_system(session, "lab", "report-tools")
    project = nox.project.load_toml("pyproject.toml")
    oldest = [requirement.replace(">=", "==") for requirement in project["project"]["dependencies"]]
    session.install(*oldest, *nox.project.dependency_groups(project, "test"))
    session.run("pytest", "--no-skips", *(session.posargs or ["-n", "3", "--dist", "loadfile"]))


@nox.session(default=False)
def lab(session: nox.Session) -> None:
    """Run the tests on real hosts, real torch and a real browser. Needs root, on Debian."""
    _install_system(session, "lab", "report-tools")
    _pytest(session, "--no-skips", "-m", "lab and not slow and not frameworks", workers=3)


@nox.session(default=False)
def slow(session: nox.Session) -> None:
    """Run the tests that take minutes each: long outages and real images. Needs root, on Debian."""
    _install_system(session, "lab", "report-tools", "frameworks")
    _pytest(session, "--no-skips", "-m", "slow", workers=2)


@nox.session(default=False)
def projects(session: nox.Session) -> None:
    """Run real projects from PyPI by hand and through dlmatrix, and compare. Needs root, on Debian."""
    _install_system(session, "frameworks")
    _pytest(session, "-m", "projects", "tests/libraries", workers=2, shared_by="load")


@nox.session(default=False)
def clusters(session: nox.Session) -> None:
    """Run the tests on a real Kubernetes and a real Slurm, which it installs. Needs root, on Debian."""
    _install_system(session, "clusters")
    _pytest(session, "--no-skips", "-m", "clusters", "tests/clusters", workers=2, shared_by="loadgroup")


@nox.session(default=False)
def properties(session: nox.Session) -> None:
    """Try 500 generated projects, 300 images, 2,000 pytest suites, 10,000 histories on the gate, 8,000 on bisect."""
    _install(session, "test")
    session.run("pytest", "tests/libraries/test_generated_projects.py", "-m", "lab", "-n", "2", "--examples=500")
    session.run("pytest", "tests/lab/test_as_docker_run.py", "-m", "lab", "--examples=300")
    session.run("pytest", "tests/runners/verdict/test_generated_suites.py", "--examples=2000")
    session.run("pytest", "tests/runners/test_secrets.py", "-n", "2", "--examples=40")
    session.run("pytest", "tests/matrix/analysis/test_gate_histories.py", "--examples=10000")
    session.run("pytest", "tests/matrix/analysis/search/test_simulation.py", "--examples=1000")


@nox.session(default=False)
def coverage(session: nox.Session) -> None:
    """Run the quick tests and the lab's, and print which lines they have run. Needs root, on Debian."""
    _install_system(session, "lab", "report-tools")
    _install(session, "test")
    data = f"--data-file={Path(session.create_tmp()).resolve() / 'lines'}"
    selection = "-m", "not (slow or frameworks or clusters or projects or gpu)", "-n", "3", "--dist", "loadfile"
    session.run("coverage", "erase", data)
    session.run("coverage", "run", data, "--module", "pytest", *selection, *session.posargs)
    session.run("coverage", "combine", "--quiet", data)
    session.run("coverage", "report", data)


@nox.session(default=False)
def frameworks(session: nox.Session) -> None:
    """Run and sabotage the checks on every real framework. Needs root, on Debian, and many gigabytes."""
    _install_system(session, "frameworks")
    _install(session, "test")
    session.run("pytest", "-m", "not gpu", "-k", "frameworks", *session.posargs)


@nox.session(default=False)
def gpu(session: nox.Session) -> None:
    """Run and sabotage the checks on this machine's GPU. Give --gpu-python, with torch and JAX for CUDA."""
    _install(session, "test")
    session.run("pytest", "-m", "gpu", "tests/frameworks/test_on_gpu.py", *session.posargs)


@nox.session(default=False)
def chaos(session: nox.Session) -> None:
    """Run 200 cells in the lab, each with random faults and a signal. Needs root, on Debian."""
    _install_system(session, "lab")
    _install(session, "test")
    session.run("python", "-m", "benchmarks.chaos", *session.posargs)


@nox.session(default=False)
def bench(session: nox.Session) -> None:
    """Measure dlmatrix's overhead in the lab, beside the alternatives. Needs root, on Debian."""
    session.run(".ci/install-clusters", "rsync", external=True)
    _install(session, "bench")
    session.run("python", "-m", "benchmarks.speed", *session.posargs)


@nox.session(default=False)
def refresh(session: nox.Session) -> None:
    """Add the frameworks' new releases to the catalog, from the package index, and write docs/checks.md anew."""
    session.install(*nox.project.load_toml("pyproject.toml")["project"]["dependencies"])
    try:
        session.run("python", "-m", "tools.refresh", *session.posargs)
    finally:  # one release that does not install keeps no other out
        session.run("python", "-m", "tools.page")


@nox.session(default=False)
def lint(session: nox.Session) -> None:
    """Check style, types and the import rules."""
    _install(session, "lint")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports", "--no-logo")
