"""What each host of a job is told: the launcher, the script, and the variables that a check can rely on."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence
from typing import NamedTuple

from packaging.utils import canonicalize_name

from dlmatrix.matrix.planning.plan import Job
from dlmatrix.matrix.results.text import some
from dlmatrix.runners.config.settings import RunSettings
from dlmatrix.runners.executor.pytest_arguments import pytest_arguments
from dlmatrix.runners.executor.slots import Grant
from dlmatrix.runners.hosts.workspace import HARNESS
from dlmatrix.runners.prepare.host import PreparedHost
from dlmatrix.runners.prepare.installer import Installed
from dlmatrix.runners.prepare.lease_installer import Environments
from dlmatrix.runners.runtimes.base import Command
from dlmatrix.runners.snapshot import Snapshot
from dlmatrix.runners.support.redaction import SHORTEST

# The launcher sets these for each rank, whatever a check declares.
_SET_FOR_EACH_RANK = ("RANK", "LOCAL_RANK")
# A library that finds any of these takes it that its ranks have been started for it.
_SIGNS_OF_A_LAUNCHER = (
    *("MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "GROUP_RANK", "GROUP_WORLD_SIZE"),
)


class Placement(NamedTuple):
    """Where a job runs, and what it has there."""

    hosts: Sequence[PreparedHost]  # one for each of its nodes, the same one again where they share it
    environments: Environments
    grant: Grant


def job_commands(
    job: Job, snapshot: Snapshot, settings: RunSettings, placement: Placement, port: int, secret: str
) -> list[Command]:
    """A command for each of the job's nodes. Those that share a machine each take their own part of the grant."""
    hosts, environments, grant = placement
    are_apart = len(set(hosts)) > 1
    addresses = [host.machine.address if are_apart else "127.0.0.1" for host in hosts]
    launcher = launcher_of(job)
    shared = {
        **job_variables(job),
        "MASTER_ADDR": addresses[0],
        "MASTER_PORT": str(port),
        "DLMATRIX_JOB_KNOWN_ISSUES": "yes" if job.known_issues else "",
        "DLMATRIX_JOB_METRICS": "yes" if job.check.metrics else "",
        "DLMATRIX_JOB_UNCHECKED": " ".join(job.unchecked),
        "DLMATRIX_JOB_OUTPUTS": "\n".join(job.check.outputs),
        "DLMATRIX_JOB_PORT": str(port),
        "DLMATRIX_JOB_RANKS": str(job.check.ranks_on(job.cell.backend)),
        "DLMATRIX_JOB_HOSTS": str(len(hosts)),
    }
    if settings.package_index:  # for a check that runs pip itself
        shared["PIP_INDEX_URL"] = settings.package_index
    if len(hosts) > 1:
        shared |= {"DLMATRIX_JOB_PEERS": " ".join(addresses), "DLMATRIX_JOB_SECRET": secret}
    has_efa = are_apart and all(host.machine.efa_devices for host in hosts)
    commands = []
    for index, host in enumerate(hosts):
        files, machine = host.runtime.files, host.machine
        first_chip = 0 if are_apart else index * job.needs.chips
        variables = {
            **shared,
            "GROUP_RANK": str(index),
            "DLMATRIX_JOB_RUNTIME": host.runtime.kind,
            "DLMATRIX_JOB_ADDRESS": addresses[index],
            "DLMATRIX_JOB_FILES": f"{files}/{snapshot.of(job).root}",
            "DLMATRIX_JOB_COMMANDS": environments[host].commands,
            "DLMATRIX_JOB_NODE": str(index) if launcher == "none" else "",
            **_inputs(snapshot, files),
            **_project_variables(job, snapshot, host, environments[host]),
        }
        if has_efa:
            variables["DLMATRIX_JOB_EFA"] = str(len(machine.efa_devices))
        if launcher == "none":
            variables = {name: value for name, value in variables.items() if name not in _SIGNS_OF_A_LAUNCHER}
        command = Command(
            "launch.sh",
            [launcher, *_script_and_arguments(job, snapshot, settings.pytest_args or (), files)],
            {**variables, **own_variables(job, snapshot)},
            job.cell.processor,
            [machine.devices[chip] for chip in grant.chips[first_chip : first_chip + job.needs.chips]],
            machine.cores_to_pin(grant.cores),
            host_network=len(hosts) > 1,
            efa_devices=machine.efa_devices if has_efa else (),
            unset=[name for name, value in job.check.env.items() if value is None],
            for_entrypoint=job.check.variables,
            defaults={"OMP_NUM_THREADS": str(grant.threads)},
        )
        commands.append(command)
    return commands


def launcher_of(job: Job) -> str:
    """How the job's ranks are started. A pytest check with one rank runs as it would by hand."""
    check = job.check
    is_one_rank = check.hosts * check.ranks_on(job.cell.backend) == 1
    if check.pytest and is_one_rank and not check.launcher:
        return "none"
    return check.launcher_for(job.facts)


def _script_and_arguments(job: Job, snapshot: Snapshot, pytest_args: Sequence[str], files: str) -> list[str]:
    brought, declared = snapshot.of(job), list(map(str, job.check.args))
    if not job.check.pytest:
        return [f"{files}/{brought.script}", *declared]
    tests = posixpath.relpath(brought.script, brought.root)
    # --doctest-modules would import it, where there is no dlmatrix.
    ignored = ["--ignore=noxfile.py"] if tests == "." else []
    return [f"{files}/{HARNESS}/cases.py", *ignored, *pytest_arguments(tests, declared, pytest_args, snapshot.root)]


def _project_variables(job: Job, snapshot: Snapshot, host: PreparedHost, installed: Installed) -> dict[str, str]:
    """What `harness/launch.sh` needs to give a pytest check its own copy of the project."""
    if not job.check.pytest:
        return {"DLMATRIX_JOB_PROJECT": ""}
    brought = snapshot.of(job)
    names = dict.fromkeys([*installed.wheels, canonicalize_name(snapshot.project_name)])
    own_packages = [name for name in names if name in host.probed.packages or name in installed.added]
    return {
        "DLMATRIX_JOB_PROJECT": f"{host.runtime.files}/{brought.folder}",
        "DLMATRIX_JOB_ORIGINAL": str(brought.top),
        "DLMATRIX_JOB_IS_CHECKOUT": "yes" if snapshot.is_checkout else "",
        "DLMATRIX_JOB_HISTORY": str(brought.top) if host.runtime.is_users_machine else "",
        "DLMATRIX_JOB_OWN_PACKAGES": " ".join(own_packages),
        "DLMATRIX_JOB_OWN_ADDOPTS": "yes" if "PYTEST_ADDOPTS" in job.check.env else "",
        "DLMATRIX_JOB_SECONDS": str(job.check.timeout),
    }


def job_variables(job: Job) -> dict[str, str]:
    """The variables that are the same wherever the job runs."""
    ranks = job.check.ranks_on(job.cell.backend)
    return {
        "DLMATRIX_JOB_FRAMEWORK": job.image.framework,
        "DLMATRIX_JOB_VERSION": job.facts.series,
        "DLMATRIX_JOB_BACKEND": job.cell.backend,
        "GROUP_WORLD_SIZE": str(job.check.hosts),
        "LOCAL_WORLD_SIZE": str(ranks),
        "WORLD_SIZE": str(job.check.hosts * ranks),
    }


def own_variables(job: Job, snapshot: Snapshot) -> dict[str, str]:
    """The check's own `env`, and its secrets."""
    return job.check.variables | snapshot.secrets_of(job.check)


def declaration_warnings(job: Job, snapshot: Snapshot) -> list[str]:
    """What the user should know of variables and files that are not handled as they were declared."""
    warnings = [
        f"The launcher sets {name} for each rank, so the value in env is not used."
        for name in job.check.env
        if name in _SET_FOR_EACH_RANK
        if launcher_of(job) != "none"
    ]
    if ignored := snapshot.of(job).ignored_tests:
        warnings.append(f"Git ignores {some(ignored, 3)}, so those tests did not run. Name them in the check's files.")
    for name, value in snapshot.secrets_of(job.check).items():
        if len(value.strip()) < SHORTEST:
            warnings.append(f"The secret {name} has under {SHORTEST} characters, too few to be hidden in the output.")
    return warnings


def input_variable(option: str) -> str:
    return "DLMATRIX_JOB_" + option.upper().replace("-", "_")


def _inputs(snapshot: Snapshot, files: str) -> dict[str, str]:
    return {
        input_variable(option): value if isinstance(value, str) else f"{files}/{value}"
        for option, value in snapshot.inputs.items()
    }
