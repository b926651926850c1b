"""A run that is ended at any moment leaves nothing, and never reads as a pass."""

import json
import random
import signal
import time

import pytest

from tests.lab.shell import wait_for

ROUNDS = 30


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=lambda ending: ending.name)
def test_nothing_is_left(site, project, ending):
    small = {"memory_gib": 0.1}
    project.check("quick", "true", **small)
    project.check("long", "setsid sleep 999 & echo begun; sleep 999", secrets=["TOKEN"], **small)
    project.check("pair", "echo begun; sleep 999", hosts=2, **small)
    project.check("alone", "echo begun; sleep 999", alone=True, **small)
    env = {"TOKEN": "not-for-the-results"}
    chance = random.Random(ending.value)

    # The moments are spread over what a run takes here to get its checks going.
    began, process = time.monotonic(), site.start("--run-id", "timing", env=env)
    wait_for(lambda: project.has_logged("begun"))
    span = time.monotonic() - began + 1
    process.terminate()
    project.finish(process)

    rounds_with_jobs = 0
    for number in range(ROUNDS):
        process = site.start("--run-id", f"round-{number}", env=env)
        time.sleep(chance.uniform(0, span))
        rounds_with_jobs += bool(site.jobs())
        process.send_signal(ending)
        run = project.finish(process)
        assert run.returncode, run.stdout
        if ending is signal.SIGTERM:
            assert not site.jobs(), run.stdout
        else:
            # Every other time, cleanup has to find out by itself that the run is dead.
            cleanup = site.run(*(["--run-id", f"round-{number}"] if number % 2 else []), session="cleanup")
            assert cleanup.returncode == 0, cleanup.stdout
            assert not site.jobs(), cleanup.stdout
        # Kubernetes collects what a Job owned a moment after the Job.
        try:
            wait_for(lambda: not site.leftovers() and not site.lab.processes, timeout=10)
        except TimeoutError:
            pytest.fail(f"round {number} left {site.leftovers()} and {site.lab.processes}\n{run.stdout}")
    assert rounds_with_jobs >= ROUNDS // 3
    assert {json.loads(file.read_text())["status"] for file in project.result_files()} == {"error"}
