"""Getting an image onto a host."""

from __future__ import annotations

import re
import threading

from dlmatrix.matrix.model.image_uri import platform_of, without_tag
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
    wanted = uri
    if here and prefer_present and (moved := _where_the_tag_went(uri, here, resolver)):
        resolver.progress.say(f"The registry's {uri} is not the copy on this machine. Testing the registry's, {moved}.")
        here, wanted = None, f"{without_tag(uri)}@{moved}"  # by its digest, which leaves the user's own tag alone
    if here and (prefer_present or resolver.unpushed(uri)):
        image = _send(resolver, here, engine, cancel)
    else:
        try:
            image = _pull_in_time(engine, wanted, resolver.login(uri), workspace, cancel)
        except HostLost:
            raise
        except NoVerdict as problem:
            # An image that was built here or on the host is in no registry. The result names its digest.
            if not (stored := _send(resolver, here, engine, cancel) if here else engine.find(wanted, cancel)):
                raise
            resolver.progress.say(f"Using the copy on {'this machine' if here else machine.host.name}. {problem}")
            image = stored
    return Container(workspace, machine, engine, uri, image, run_id)


def _where_the_tag_went(uri: str, here: StoredImage, resolver: ImageResolver) -> str | None:
    """The digest that the registry has for a tag, if this machine's copy is of another image."""
    try:
        named = resolver.named(uri)
    except NoVerdict:
        named = None
    if not named:
        resolver.progress.say(f"The registry does not say what {uri} is now, so the copy on this machine is tested.")
        return None
    return None if named.find([here.digest, here.id], platform_of(here.arch)) else named.digest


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
