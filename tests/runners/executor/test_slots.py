from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from dlmatrix.matrix.model.check import Check
from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.model.matrix import Matrix
from dlmatrix.matrix.planning.hardware import Hardware, bundled_types
from dlmatrix.matrix.planning.plan import PlanOptions, make_plan
from dlmatrix.runners.executor.device_locks import DeviceLocks
from dlmatrix.runners.executor.slots import PORTS_EACH, Queue, Slots, reserved_ports
from dlmatrix.runners.hosts.inventory import Machine
from dlmatrix.runners.hosts.local import LocalHost

FOUR_GPUS = Hardware(48, 192, "x86_64", "gpu", "T4", 4)


def jobs_of(processor, needs):
    checks = [Check(f"c{n}", "c.py", ranks=ranks, alone=alone) for n, (ranks, alone) in enumerate(needs)]
    specs = Matrix([Image("toy", "1.0", processor)], checks).specs().values()
    return list(make_plan(specs, PlanOptions(), bundled_types()).allocations[0].jobs)


@given(
    st.sampled_from(["cpu", "gpu"]),
    st.integers(1, 48),
    st.lists(st.tuples(st.integers(1, 4), st.booleans()), min_size=1, max_size=12),
    st.randoms(),
)
def test_every_job_gets_its_turn_and_no_two_share_a_gpu_or_a_core(processor, cores, needs, random):
    waiting, running = jobs_of(processor, needs), []
    slots = Slots(replace(FOUR_GPUS, cores=cores), waiting)

    while waiting or running:
        for job in list(waiting):
            if grant := slots.take(job):
                assert len(grant.chips) == (job.needs.ranks if processor == "gpu" else 0)
                assert len(grant.cores) >= min(cores, job.needs.ranks)
                waiting.remove(job)
                running.append((job, grant))
        chips = [chip for _, grant in running for chip in grant.chips]
        held = [core for _, grant in running for core in grant.cores]
        assert (len(chips), len(held)) == (len(set(chips)), len(set(held) & set(range(cores))))
        assert len(running) == 1 or (running and not any(job.check.alone for job, _ in running))
        slots.give_back(running.pop(random.randrange(len(running)))[1])


def test_a_check_that_shares_its_cores_lets_another_start_but_none_that_runs_alone():
    compiling, other, third, alone = jobs_of("cpu", [(2, False), (2, False), (2, False), (1, True)])
    compiling = replace(compiling, check=replace(compiling.check, shares_cores=True))
    slots = Slots(replace(FOUR_GPUS, cores=2), [compiling, other, third, alone])

    assert [bool(slots.take(job)) for job in (compiling, alone, other, third)] == [True, False, True, False]


def test_a_long_queue_for_the_gpus_leaves_no_core_idle():
    jobs = jobs_of("gpu", [(2, False), (1, False), (1, False)] * 10)
    slots = Slots(FOUR_GPUS, jobs)

    assert [len(grant.cores) for grant in map(slots.take, jobs) if grant] == [24, 12, 12]


def test_blocks_of_ports_do_not_overlap():
    with reserved_ports() as one, reserved_ports() as other:
        assert abs(one - other) >= PORTS_EACH


def test_only_the_gpus_that_a_scheduler_gave_us_are_used():
    gpus = "".join(f"GPU {n}: NVIDIA A100-SXM4-40GB (UUID: GPU-{n}abc)\n" for n in range(4))
    machine = Machine.from_inventory(LocalHost(), f"arch x86_64\ncores 8\nkib 1048576\nvisible 1,GPU-3a,\n{gpus}")

    assert (machine.devices, str(machine.hardware)) == (("1", "3"), "2 x A100")


def test_cores_are_pinned_by_their_own_numbers_and_only_on_a_host_of_ours():
    machine = Machine.from_inventory(LocalHost(), "arch x86_64\ncores 4\nallowed 2-4,11\nkib 1048576\n")

    assert replace(machine, dedicated=True).cores_to_pin([0, 2, 3]) == [2, 4, 11]
    assert machine.cores_to_pin([0, 2, 3]) == []


def test_two_commands_never_hold_one_gpu_and_alone_means_all_of_them(tmp_path):
    host = LocalHost()
    host.name = str(tmp_path)  # a machine that no other test has
    machine = Machine(host, FOUR_GPUS, devices=("0", "1", "2", "3"))
    pair, alone = (jobs_of("gpu", [needs])[0] for needs in [(2, False), (1, True)])
    one, other, third = (Slots(FOUR_GPUS, [pair], locks=DeviceLocks([machine])) for _ in range(3))

    first, second = one.take(pair), other.take(pair)
    assert (first.chips, second.chips, third.take(pair)) == ((0, 1), (2, 3), None)
    one.give_back(first)
    assert third.take(alone) is None
    other.give_back(second)
    grant = third.take(alone)
    assert (grant.chips, one.take(pair)) == ((0,), None)
    third.give_back(grant)


def test_two_nodes_do_not_fit_on_one_neuron_chip():
    [job] = jobs_of("neuronx", [(1, False)])
    one_chip = Hardware(8, 32, "x86_64", "neuronx", "Trainium", 1)

    assert one_chip.cannot_run(job.needs) is None
    assert one_chip.cannot_run(job.needs.times(2)) == "has 1 of the 2 Neuron chips needed"


@given(st.lists(st.tuples(st.integers(1, 4), st.booleans()), min_size=1, max_size=12))
def test_the_queue_starts_what_trying_every_job_in_turn_would(needs):
    jobs = jobs_of("gpu", needs)
    slots = Slots(FOUR_GPUS, jobs)

    started = [job for job, _ in Queue(jobs).take_what_fits(Slots(FOUR_GPUS, jobs))]
    assert started == [job for job in jobs if slots.take(job)]


def test_ports_that_are_in_use_on_the_jobs_host_are_passed_over():
    with reserved_ports(in_use=set(range(20000, 31000))) as first:
        assert first >= 31000
