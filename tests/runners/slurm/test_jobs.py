import subprocess

import pytest

from dlmatrix.matrix.planning.request import Request
from dlmatrix.runners.cluster.job import Stage
from dlmatrix.runners.config import parsers
from dlmatrix.runners.config.settings import SlurmSettings
from dlmatrix.runners.slurm.sbatch import batch_script, gpu_type_for, sbatch_options
from dlmatrix.runners.slurm.states import read_queue, seconds_in, state_of
from dlmatrix.runners.support.errors import NoVerdict
from tests.runners.cluster.schedulers import described

ON_GPUS = described(request=Request(2, 4, 29, "gpu", 4, "A100"))
TYPES = ["a100_1g.5gb", "nvidia_a100_80gb", "l40s", "tesla_t4"]


def options(job, **settings):
    return sbatch_options(job, "nightly", "a100", SlurmSettings(**settings))


def test_what_a_job_asks_for():
    assert options(ON_GPUS, partition="gpu", account="physics", sbatch_args=("--qos=short",)) == [
        *(f"--job-name={ON_GPUS.name}", "--comment=nightly a check", "--no-requeue", "--nodes=2"),
        *("--ntasks-per-node=1", "--cpus-per-task=5", "--mem=29696M", "--time=10", "--deadline=now+255minutes"),
        *("--gres=gpu:a100:4", "--partition=gpu", "--account=physics", "--qos=short"),
    ]


@pytest.mark.parametrize(
    ("own", "dropped"),
    [
        ("--mem-per-cpu=2G", {"--mem"}),
        ("-t 5", {"--time", "--deadline"}),
        ("--gpus-per-node=4", {"--gres"}),
        ("--mem-bind=local --time-min=1 --gres-flags=enforce-binding", set()),
    ],
)
def test_the_users_options_take_the_place_of_ours(own, dropped):
    given = parsers.sbatch_arguments(own)
    kept = options(ON_GPUS, sbatch_args=given)[: -len(given)]
    assert {option.partition("=")[0] for option in set(options(ON_GPUS)) - set(kept)} == dropped


@pytest.mark.parametrize("needs", [Request(1, 1, 4, exclusive=True), Request(1, 2, 11, "neuronx", 1)])
def test_a_whole_node_is_taken(needs):
    asked = options(described(request=needs))
    assert "--exclusive" in asked
    assert not [option for option in asked if option.startswith("--gres")]


@pytest.mark.parametrize(
    ("model", "given", "listed", "expected"),
    [
        ("A100", [], TYPES, "nvidia_a100_80gb"),
        ("T4", [], TYPES, "tesla_t4"),
        (None, [], TYPES, None),
        ("A100", [], [], None),
        (None, ["big"], TYPES, "big"),
        ("A100", ["big", "a100:ampere"], TYPES, "ampere"),
        ("T4", ["A100:ampere"], TYPES, "tesla_t4"),
    ],
)
def test_the_gpu_type(model, given, listed, expected):
    settings = SlurmSettings(gpu_type=tuple(map(parsers.gpu_type, given)))
    assert gpu_type_for(Request(1, 1, 8, "gpu", 1, model), settings, lambda: listed) == expected


def test_an_l4_is_not_an_l40s():
    with pytest.raises(NoVerdict, match="--gpu-type L4:TYPE"):
        gpu_type_for(Request(1, 1, 8, "gpu", 1, "L4"), SlurmSettings(), lambda: TYPES)


@pytest.mark.parametrize("nodes", [1, 2])
def test_the_batch_script_is_a_shell_script_whatever_the_folder_is_called(nodes):
    script = batch_script(described(nodes=nodes), "/home/it's \"$(mine)")
    assert script.startswith("#!/bin/sh\n")
    assert ("srun" in script) == (nodes > 1)
    subprocess.run(["sh", "-n"], input=script, text=True, check=True)


@pytest.mark.parametrize(
    ("state", "reason", "stage", "patience"),
    [
        ("PENDING", "Priority", Stage.QUEUED, None),
        ("PENDING", "InvalidAccount", Stage.QUEUED, None),
        ("PENDING", "QOSMaxGRESPerUser", Stage.QUEUED, None),
        ("PENDING", "AssocMaxJobsLimit", Stage.QUEUED, None),
        ("PENDING", "ReqNodeNotAvail, Reserved for maintenance", Stage.QUEUED, None),
        ("PENDING", "QOSMaxGRESPerJob", Stage.QUEUED, 10),
        ("PENDING", "QOSMaxWallDurationPerJobLimit", Stage.QUEUED, 10),
        ("PENDING", "PartitionTimeLimit", Stage.QUEUED, 10),
        ("CONFIGURING", "None", Stage.STARTING, 3600),
        ("RUNNING", "Prolog", Stage.STARTING, 3600),
        ("RUNNING", "None", Stage.RUNNING, None),
        ("COMPLETING", "TimeLimit", Stage.ENDED, None),
        ("PREEMPTED", "None", Stage.GONE, None),
        ("NODE_FAIL", "NodeDown", Stage.GONE, None),
        ("OUT_OF_MEMORY", "OutOfMemory", Stage.GONE, None),
    ],
)
def test_states(state, reason, stage, patience):
    others = "CLUSTER: lab\n6|my|own|job|RUNNING|n1|None|\n8|dlmatrix-like|RUNNING|n1|None|\n"
    [job] = read_queue(f"{others}7|{ON_GPUS.name}|{state}|n[1-2]|{reason}|nightly a|b\n")
    read = state_of(job)
    assert (read.stage, read.patience, read.out_of_memory) == (stage, patience, state == "OUT_OF_MEMORY")
    assert reason in ("None", "Prolog") or reason in read.reason


def test_time_limits_are_read_as_sinfo_prints_them():
    limits = ["1:00", "2:00:00", "1-12:00:30", "infinite"]
    assert list(map(seconds_in, limits)) == [60, 7200, 129630, float("inf")]
