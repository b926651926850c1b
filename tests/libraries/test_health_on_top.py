"""`health` examines what `--with` has installed."""

from tests.libraries.toys import run
from tests.project import REPOSITORY


def test_a_broken_package_on_top_fails_health(project, wheelhouse):
    wheelhouse.add("frames", "1.0", code="raise ValueError('numpy.dtype size changed')")
    project.checks.append(f"Check('health', {str(REPOSITORY / 'container_tests/any_framework/health.py')!r})")

    run(project, wheelhouse, "--with", "frames")

    assert project.statuses() == {"health": "failed"}
    assert "frames 1.0: `import frames` fails: ValueError: numpy.dtype" in project.outcome("health")["reason"]
