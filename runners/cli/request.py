"""From a command's options, its noxfile and its checkout, to what it counts of the stored results."""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path

from dlmatrix.matrix.analysis.named_image import ImageNames
from dlmatrix.matrix.analysis.request import Request
from dlmatrix.matrix.model.image_uri import NamedImage
from dlmatrix.runners.cli.invocation import Invocation
from dlmatrix.runners.config.project import uv_settings_hash
from dlmatrix.runners.packages.changes import environment_hash
from dlmatrix.runners.packages.with_packages import origins_of, read_with_packages
from dlmatrix.runners.store.sources import Checkout
from dlmatrix.runners.support.errors import NoVerdict
from dlmatrix.runners.support.files import FileStore


def request_of(invocation: Invocation, now: datetime) -> Request:
    """What the options name. Nothing is read or asked."""
    settings = invocation.settings
    is_typed = any(flag[0] == "--on" for flag in invocation.command.flags)
    return Request(
        ImageNames(settings.image),
        runner=settings.on if is_typed and settings.on != "auto" else None,
        python="" if isinstance(settings.python, Path) else settings.python,
        added=dict.fromkeys(origins_of(settings, invocation.root)) or None,
        oldest=now - timedelta(days=settings.max_age) if settings.max_age else None,
        baseline=settings.baseline,
        noxfile=invocation.command.noxfile,
        root=invocation.root,
    )


def gates_request(invocation: Invocation, now: datetime, doubts: list[str]) -> Request:
    """The same by its contents, from the checkout and the registries. One that does not answer is added to `doubts`."""
    from dlmatrix.runners.images.resolver import ImageResolver

    settings, context = invocation.settings, invocation.new_context()
    resolver = ImageResolver(context.progress, context.redactor, context.cancel)

    @cache
    def ask(name: str) -> NamedImage | None:
        image, problem = None, f"The registry of {name} could not be asked"
        try:
            image = resolver.named(name)
        except NoVerdict:
            problem = f"The registry has no {name}"
        if not image:
            basis = "that digest alone" if "@" in name else "the image that was last tested under that name"
            doubts.append(f"{problem}, so the gate went by {basis}.")
        elif not image.platforms:
            doubts.append(f"The registry did not say which platforms {name} has, so it may have untested ones.")
        return image

    try:
        with FileStore() as store:
            labels = {package.origin: package.label for package in read_with_packages(settings, invocation.root, store)}
    except OSError as error:
        raise NoVerdict(f"Could not read {error.filename}: {error.strerror}.") from None
    checkout = Checkout(invocation.root, invocation.folder, invocation.command.noxfile)
    return replace(
        request_of(invocation, now),
        images=ImageNames(settings.image, ask),
        added=labels or None,
        environment=environment_hash(settings.python) if isinstance(settings.python, Path) else None,
        uv_settings=uv_settings_hash(invocation.root),
        checkout=checkout,
    )
