"""Getting an image onto a host."""

from __future__ import annotations

import re
import threading

from dlmatrix.matrix.planning.cost import PULL_SECONDS
from dlmatrix.runners.hosts.inventory import Machine
from dlmatrix.runners.hosts.workspace import Workspace
from dlmatrix.runners.images.engine import Engine, RegistryLogin, StoredImage
from dlmatrix.runners.images.resolver import ImageResolver
from dlmatrix.runners.runtimes.container import Container
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import Cancelled, HostLost, NoVerdict


def pulled_container(
    machine: Machine,
    workspace: Workspace,
    uri: str,
    resolver: ImageResolver,
    run_id: str,
    cancel: CancelToken,
    *,
    prefer_present: bool = False,
) -> Container:
    engine = Engine.on(machine.host, cancel, just_booted=machine.dedicated)
    here = resolver.on_this_machine(uri)
    if here and (prefer_present or not here.pushed):
        image = _send(resolver, here, engine, cancel)
    else:
        try:
            image = _pull_in_time(engine, uri, resolver.login(uri), workspace, cancel)
        except HostLost:
            raise
        except NoVerdict as problem:
            # An image that was built here or on the host is in no registry. The result names its digest.
            if not (stored := _send(resolver, here, engine, cancel) if here else engine.find(uri, cancel)):
                raise
            resolver.progress.say(f"Using the copy on {'this machine' if here else machine.host.name}. {problem}")
            image = stored
    return Container(workspace, machine, engine, uri, image, run_id)


def _send(resolver: ImageResolver, image: StoredImage, engine: Engine, cancel: CancelToken) -> StoredImage:
    if engine.find(image.id, cancel):
        return image
    with resolver.saved(image).open("rb") as file:
        loaded = engine.host.check_output("load the image", engine.line("load", "-q"), file, cancel)
    # Engines with different stores give one image different ids.
    return image._replace(id=next(iter(re.findall(r"sha256:[0-9a-f]{64}", loaded)), image.id))


def _pull_in_time(
    engine: Engine, uri: str, login: RegistryLogin | None, workspace: Workspace, cancel: CancelToken
) -> StoredImage:
    with cancel.child() as overdue:
        timer = threading.Timer(PULL_SECONDS, overdue.set)
        timer.start()
        try:
            return engine.pull(uri, login, workspace.path, overdue)
        except Cancelled:
            cancel.check()
            minutes = PULL_SECONDS // 60
            raise NoVerdict(f"The pull of {uri} took over {minutes} minutes. Try a nearer registry.") from None
        finally:
            timer.cancel()
