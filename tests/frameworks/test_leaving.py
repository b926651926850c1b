"""Leaving a gloo group never hangs. The race behind that is lost about once in twenty, so this runs it often."""

import pytest

from tests.frameworks.stacks import Stack

AGAIN_AND_AGAIN = """
    import functools, os
    import torch
    from container_tests.common import job
    from container_tests.pytorch.support import group, training

    def join_and_leave():
        with group.joined() as device:
            model = torch.nn.parallel.DistributedDataParallel(training.mlp())
            group.require_same_weights(model, device)

    # On one core, gloo's worker is most often cut short by the thread that it wakes.
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    join = torch.distributed.init_process_group
    for number in range(100):
        meeting = {"init_method": f"file://{os.getcwd()}/{number}", "rank": job.RANK, "world_size": job.WORLD_SIZE}
        torch.distributed.init_process_group = functools.partial(join, **meeting)
        join_and_leave()
"""


@pytest.mark.frameworks
@pytest.mark.parametrize("version", ["1.13", "2.0", "2.13"])
def test_a_model_that_outlives_its_group_does_not_hang_the_rank(version, project):
    project.check("leave", AGAIN_AND_AGAIN, suffix=".py", backends="gloo", launcher="processes", timeout=120)
    python = Stack.of(f"pytorch-{version}-cpu-gloo").python()

    run = project.nox("-s", "toy-1.0-cpu-gloo", "--", "--python", python)
    assert run.returncode == 0, run.stdout
