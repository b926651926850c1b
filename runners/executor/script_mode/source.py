"""How an image's SageMaker toolkit is told to run a check. `harness/entry.py` is the other end."""

from __future__ import annotations

import gzip
import io
import json
import logging

from dlmatrix.matrix.planning.plan import Job
from dlmatrix.runners.executor.job_command import input_variable, job_variables, own_variables
from dlmatrix.runners.hosts.workspace import HARNESS
from dlmatrix.runners.snapshot import Snapshot
from dlmatrix.runners.support.archive import Archive

PROGRAM = "dlmatrix_entry.py"
GROUP = "ranks"  # the instance group, for the checks that ask for one
_MASTER_PORT = 7777  # each host has a network of its own, so any will do


def source_archive(job: Job, snapshot: Snapshot) -> bytes:
    """The sourcedir.tar.gz that holds a check, the harness, and our entry point."""
    own, file = snapshot.of(job), io.BytesIO()
    inputs = {name: value for name, value in snapshot.inputs.items() if isinstance(value, str)}
    variables = {
        **job_variables(job),
        **{input_variable(name): value for name, value in inputs.items()},
        "DLMATRIX_JOB_PROCESSOR": job.cell.processor,
        "DLMATRIX_JOB_CHANNELS": "mnist" if "mnist" in snapshot.inputs else "generated",
        "MASTER_PORT": str(_MASTER_PORT),
        **own_variables(job, snapshot),
    }
    orders = {
        "script": own.script,
        "files": own.root,
        "arguments": list(map(str, job.check.args)),
        "variables": variables,
    }
    with Archive(file) as archive:
        archive.add_stored({**snapshot.built_in, **own.files, PROGRAM: snapshot.built_in[f"{HARNESS}/entry.py"]})
        archive.add_bytes("dlmatrix_job.json", json.dumps(orders).encode())
    return gzip.compress(file.getvalue(), compresslevel=1)


def hyperparameters(job: Job, source: str, job_name: str, region: str) -> dict[str, str]:
    ranks = job.check.ranks_on(job.cell.backend)
    values: dict[str, object] = {
        "sagemaker_program": PROGRAM,
        "sagemaker_submit_directory": source,
        "sagemaker_job_name": job_name,
        "sagemaker_region": region,
        "sagemaker_container_log_level": logging.INFO,
    }
    # AWS's toolkits have two sets of names for the same thing, and each ignores the other's.
    if job.check.uses_mpi(job.cell.backend):
        values |= {"sagemaker_mpi_enabled": True, "sagemaker_mpi_num_of_processes_per_host": ranks}
        values |= {"sagemaker_use_mpi": True, "sagemaker_process_slots_per_host": ranks}
    if job.check.launcher == "train-group":
        values["sagemaker_distribution_instance_groups"] = [GROUP]
    # The toolkit decodes each value as JSON, so a bare 1.10 would become 1.1.
    return {name: json.dumps(value) for name, value in values.items()}


def hosting_variables(source: str, region: str) -> dict[str, str]:
    return {
        "SAGEMAKER_PROGRAM": PROGRAM,
        "SAGEMAKER_SUBMIT_DIRECTORY": source,
        "SAGEMAKER_REGION": region,
        "SAGEMAKER_CONTAINER_LOG_LEVEL": str(logging.INFO),
        "SAGEMAKER_MODEL_SERVER_WORKERS": "1",  # by default one for each core, each with the model on the GPU
    }
