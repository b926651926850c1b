"""SageMaker's container contract on a host of ours. `harness/contract.py` is the other end."""

from __future__ import annotations

import json
from collections.abc import Sequence

from dlmatrix.matrix.planning.plan import Job
from dlmatrix.runners.aws.config import DEFAULT_REGION
from dlmatrix.runners.executor.script_mode.channels import channels
from dlmatrix.runners.executor.script_mode.source import hosting_variables, hyperparameters, source_archive
from dlmatrix.runners.executor.slots import Grant
from dlmatrix.runners.hosts.inventory import Machine
from dlmatrix.runners.runtimes.base import Command, ScriptModeLayout
from dlmatrix.runners.snapshot import Snapshot

_CODE = "/opt/ml/code"
_GROUP = "homogeneousCluster"  # what SageMaker calls the hosts of a job that names no group
_CHANNEL = {"TrainingInputMode": "File", "S3DistributionType": "FullyReplicated", "RecordWrapperType": "None"}


def emulator_commands(job: Job, snapshot: Snapshot, machine: Machine, grant: Grant, name: str) -> list[Command]:
    """A command for each of the job's hosts, which share a machine and divide the grant's devices."""
    devices = [machine.devices[chip] for chip in grant.chips]
    hosts = sorted(f"algo-{number}" for number in range(1, job.check.hosts + 1))
    files = _shared_files(job, snapshot, name)
    each = len(devices) // len(hosts)
    variables = {
        "TRAINING_JOB_NAME": name,
        "DLMATRIX_JOB_RANKS": str(job.check.ranks_on(job.cell.backend)),
        "DLMATRIX_JOB_HOSTING": json.dumps(hosting_variables(_CODE, DEFAULT_REGION)),
    }
    return [
        Command(
            "contract.sh",
            [job.check.launcher_for(job.facts)],
            variables,
            job.cell.processor,
            devices[index * each : (index + 1) * each],
            machine.cores_to_pin(grant.cores),
            layout=ScriptModeLayout(name, host, files | _configuration("resourceconfig", _resources(host, hosts))),
            defaults={"OMP_NUM_THREADS": str(grant.threads)},
        )
        for index, host in enumerate(hosts)
    ]


def _shared_files(job: Job, snapshot: Snapshot, name: str) -> dict[str, bytes]:
    data = channels(snapshot.input_folder("mnist"))
    return {
        "input/sourcedir.tar.gz": source_archive(job, snapshot),
        **_configuration("hyperparameters", hyperparameters(job, _CODE, name, DEFAULT_REGION)),
        **_configuration("inputdataconfig", dict.fromkeys(data, _CHANNEL)),
        **{f"input/data/{channel}/{file}": content for channel in data for file, content in data[channel].items()},
    }


def _resources(host: str, hosts: Sequence[str]) -> dict[str, object]:
    return {
        "current_host": host,
        "current_instance_type": "local",
        "current_group_name": _GROUP,
        "hosts": hosts,
        "instance_groups": [{"instance_group_name": _GROUP, "instance_type": "local", "hosts": hosts}],
        "network_interface_name": "eth0",
    }


def _configuration(name: str, content: object) -> dict[str, bytes]:
    return {f"input/config/{name}.json": json.dumps(content).encode()}
