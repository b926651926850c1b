"""What one host of a job is told: the launcher, the script, and the variables that a check can rely on."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from matrix.plan import Job
from runners.context import Context
from runners.layer import index_variables, install_request
from runners.runtimes.runtime import Command
from runners.slots import Grant
from runners.station import Station
from runners.workspace import HARNESS, input_name


def job_command(
    context: Context, job: Job, stations: Sequence[Station], index: int, grant: Grant, port: int
) -> Command:
    station, check = stations[index], job.check
    apart = len(set(stations)) > 1
    # Nodes that share a machine each take their own part of the grant.
    first = 0 if apart else index * job.needs.chips
    devices = [station.machine.devices[chip] for chip in grant.chips[first : first + job.needs.chips]]
    variables = {
        "DLMATRIX_JOB_FRAMEWORK": job.image.framework,
        "DLMATRIX_JOB_VERSION": job.cell.version,
        "DLMATRIX_JOB_BACKEND": job.cell.backend,
        "GROUP_RANK": index,
        "GROUP_WORLD_SIZE": len(stations),
        "LOCAL_WORLD_SIZE": job.needs.ranks,
        "WORLD_SIZE": len(stations) * job.needs.ranks,
        "MASTER_ADDR": stations[0].machine.address if apart else "127.0.0.1",
        "MASTER_PORT": port,
        "OMP_NUM_THREADS": grant.threads,
        "DLMATRIX_JOB_ADDRESS": station.machine.address if apart else "127.0.0.1",
        **_inputs(context, station),
        **_companions(context, job, station),
        "DLMATRIX_JOB_FILES": f"{station.runtime.files}/{station.workspace.place(Path.cwd())}",
        **check.env,
        **{name: os.environ[name] for name in check.secrets},
    }
    scripts = [*([f"{HARNESS}/cases.py"] if check.pytest else []), station.workspace.place(Path(check.script))]
    return Command(
        "launch.sh",
        [check.launcher_for(job.facts), *(f"{station.runtime.files}/{it}" for it in scripts), *map(str, check.args)],
        {name: str(value) for name, value in variables.items()},
        job.cell.processor,
        devices,
        host_network=len(stations) > 1,
    )


def _inputs(context: Context, station: Station) -> dict[str, str]:
    return {
        "DLMATRIX_JOB_" + option.upper().replace("-", "_"): (
            f"{station.runtime.files}/{input_name(option, value)}" if isinstance(value, Path) else value
        )
        for option, value in context.settings.inputs.items()
    }


def _companions(context: Context, job: Job, station: Station) -> dict[str, str]:
    lacking = job.check.lacks_companions(station.findings.packages)
    request = install_request(job.check.companions, station.findings) if lacking else ""
    return {**index_variables(context), "DLMATRIX_JOB_COMPANIONS": request}
