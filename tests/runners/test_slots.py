from hypothesis import given
from hypothesis import strategies as st

from matrix.check import Check
from matrix.hardware import Hardware, bundled_types
from matrix.image import Image
from matrix.matrix import Matrix
from matrix.plan import Request, make_plan
from runners.hosts.local import LocalHost
from runners.hosts.machine import Machine
from runners.slots import PORTS_EACH, Slots, reserved_ports


@given(st.lists(st.tuples(st.integers(1, 4), st.booleans()), min_size=1, max_size=12), st.randoms())
def test_every_job_gets_its_turn_and_no_two_share_a_gpu(needs, random):
    checks = [Check(f"c{n}", "c.py", ranks=ranks, alone=alone) for n, (ranks, alone) in enumerate(needs)]
    squares = Matrix([Image("toy", "1.0", "gpu")], checks).squares().values()
    waiting = list(make_plan(squares, Request(), bundled_types()).allocations[0].jobs)
    slots, running = Slots(Hardware(48, 192, "x86_64", "gpu", "T4", 4), waiting), []

    while waiting or running:
        for job in list(waiting):
            if grant := slots.take(job):
                assert len(grant.chips) == job.needs.ranks
                waiting.remove(job)
                running.append(grant)
        chips = [chip for grant in running for chip in grant.chips]
        assert len(chips) == len(set(chips))
        assert len(running) == 1 or (running and not any(grant.alone for grant in running))
        slots.give_back(running.pop(random.randrange(len(running))))


def test_blocks_of_ports_do_not_overlap():
    with reserved_ports() as one, reserved_ports() as other:
        assert abs(one - other) >= PORTS_EACH


def test_only_the_gpus_that_a_scheduler_gave_us_are_used():
    gpus = "".join(f"GPU {n}: NVIDIA A100-SXM4-40GB (UUID: GPU-{n}abc)\n" for n in range(4))
    machine = Machine.from_inventory(LocalHost(), f"arch x86_64\ncores 8\nkib 1048576\nvisible 1,GPU-3a,\n{gpus}")

    assert (machine.devices, str(machine.hardware)) == (("1", "3"), "2 x A100")
