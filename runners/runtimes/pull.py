"""Getting an image onto a host."""

from __future__ import annotations

import threading

from matrix.cost import PULL_SECONDS
from runners.context import Context
from runners.errors import HostLost, NoVerdict, Stopped
from runners.hosts.machine import Machine
from runners.runtimes.container import Container
from runners.runtimes.engine import Engine, RegistryLogin, StoredImage
from runners.stop import Stop
from runners.workspace import Workspace


def pulled_container(
    context: Context, machine: Machine, workspace: Workspace, uri: str, login: RegistryLogin | None, stop: Stop
) -> Container:
    engine = Engine.on(machine.host, stop, just_booted=machine.dedicated)
    try:
        image = _pull_in_time(engine, uri, login, workspace, stop)
    except HostLost:
        raise
    except NoVerdict as problem:
        # An image that was built on this host is in no registry. The result names the digest either way.
        if not (stored := engine.find(uri, stop)):
            raise
        context.progress.say(f"Using the copy that is already on {machine.host.name}. {problem}")
        image = stored
    return Container(workspace, machine, engine, uri, image, context.invocation.run_id)


def _pull_in_time(
    engine: Engine, uri: str, login: RegistryLogin | None, workspace: Workspace, stop: Stop
) -> StoredImage:
    with stop.child() as overdue:
        timer = threading.Timer(PULL_SECONDS, overdue.set)
        timer.start()
        try:
            return engine.pull(uri, login, workspace.path, overdue)
        except Stopped:
            stop.check()
            minutes = PULL_SECONDS // 60
            raise NoVerdict(f"The pull of {uri} took over {minutes} minutes. Try a nearer registry.") from None
        finally:
            timer.cancel()
