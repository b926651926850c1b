"""`cleanup` for a machine that is not ours to end: the jobs, containers and folders of a run that was killed."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Sequence

from dlmatrix.runners.config.settings import CleanupSettings
from dlmatrix.runners.hosts.base import Host, explain
from dlmatrix.runners.hosts.workspace import FoundWorkspace, find_workspaces, stop_jobs
from dlmatrix.runners.images.engine import Engine
from dlmatrix.runners.runtimes.container import RUN_LABEL


def clean_host(
    host: Host, engine: Engine | None, temp_folder: str, settings: CleanupSettings, say: Callable[[str], None]
) -> list[str]:
    """Removes all of --run-id, or else the folders whose runs are known to be gone. Says what it could not."""
    return clean_workspaces(host, find_workspaces(host, temp_folder), engine, settings, say)


def clean_workspaces(
    host: Host,
    found: Sequence[FoundWorkspace],
    engine: Engine | None,
    settings: CleanupSettings,
    say: Callable[[str], None],
) -> list[str]:
    """As `clean_host`, for folders that have been listed already."""
    workspaces = []
    for workspace in found:
        if workspace.run_id == settings.run_id or (workspace.abandoned and not settings.run_id):
            workspaces.append(workspace)
        elif not settings.run_id:
            remedy = f"--run-id {workspace.run_id} ends it now"
            say(f"left alone: {_describe(workspace, host)}: its run may be live, or may have kept it ({remedy})")
    containers = []
    if engine and settings.run_id:
        listing = engine.line("ps", "-aq", f"--filter=label={RUN_LABEL}={settings.run_id}")
        containers = host.check_output("list containers", listing).split()
    if not workspaces and not containers:
        say(f"Nothing to end on {host.name}.")
        return []

    problems = {}
    if not settings.dry_run:
        for workspace in workspaces:
            stop_jobs(host, workspace)
        if engine:
            _remove_containers(engine, containers)
        problems = {workspace: _remove_folder(host, workspace) for workspace in workspaces}
    verb = "would end" if settings.dry_run else "ended"
    for container in containers:
        say(f"{verb}: container {container} on {host.name}")
    for workspace in workspaces:
        if not problems.get(workspace):
            say(f"{verb}: {_describe(workspace, host)}")
    return [problem for problem in problems.values() if problem]


def _remove_containers(engine: Engine, containers: Sequence[str]) -> None:
    for container in containers:
        # Its job may be removing it at this very moment.
        remove, inspect = engine.line("rm", "--force", "--volumes", container), engine.line("inspect", container)
        engine.host.check_output("remove a container", f"{remove} || {{ sleep 2; ! {inspect}; }}")


def _remove_folder(host: Host, workspace: FoundWorkspace) -> str | None:
    reply = host.run(shlex.join(["rm", "-rf", workspace.path]))
    if reply.code:
        return f"Could not remove all of {_describe(workspace, host)}: {explain(reply.errors)} Remove it as root."
    return None


def _describe(workspace: FoundWorkspace, host: Host) -> str:
    return f"folder {workspace.path} on {host.name}, of run {workspace.run_id}"
