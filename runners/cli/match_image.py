"""What --image is: which cells it belongs to, and which CPU and CUDA its host must suit."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import replace

from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.model.image_name import cuda_in, has_word
from dlmatrix.matrix.model.image_uri import Reference
from dlmatrix.matrix.model.matrix import CellSpec
from dlmatrix.matrix.model.processor import PROCESSORS
from dlmatrix.runners.config.context import Context
from dlmatrix.runners.hosts.inventory import Machine
from dlmatrix.runners.hosts.local import LocalHost
from dlmatrix.runners.hosts.workspace import Workspace
from dlmatrix.runners.images.registry_client import RegistryApi
from dlmatrix.runners.images.resolver import ImageResolver
from dlmatrix.runners.prepare.name_check import claims_about
from dlmatrix.runners.prepare.probe import Contents, ProbeResult, look_inside
from dlmatrix.runners.runtimes.pull import pulled_container
from dlmatrix.runners.snapshot import built_in_files
from dlmatrix.runners.support.cancellation import NEVER
from dlmatrix.runners.support.errors import NoVerdict
from dlmatrix.runners.support.files import FileStore


def cells_for_image(uri: str, specs: Sequence[CellSpec], resolver: ImageResolver, context: Context) -> list[str]:
    """The cells of the declared image that has this name, or else of the one that the name or the contents fit."""
    images = list(dict.fromkeys(spec.image for spec in specs))
    found = [image for image in images if image.uri == uri]
    if not found:
        found = by_name(images, uri)
        # A version that may be a library's own is believed only where a look inside would cost a pull.
        if found and not claims_about(uri, found[0]).is_plain and resolver.on_this_machine(uri):
            found = []
    if not found:
        found = by_contents(images, uri, _contents_of(uri, resolver, context, images))
    return [spec.cell.name for spec in specs if spec.image in found]


def with_image_platform(uri: str, specs: Iterable[CellSpec], resolver: ImageResolver) -> dict[str, CellSpec]:
    """The cells with the image's own CPU and CUDA, as far as its name or its metadata tell them."""
    arch: str | None = "arm64" if has_word(uri, "arm64|aarch64|graviton") else None
    variables: Sequence[str] = ()
    if stored := resolver.on_this_machine(uri):
        arch, variables = stored.arch, stored.variables
    elif configuration := RegistryApi(uri, resolver.login(uri)).configuration():
        arch, variables = configuration.get("architecture"), configuration.get("config", {}).get("Env") or ()
    declared = re.search(r"^CUDA_VERSION=(\d+\.\d+)", "\n".join(variables), re.MULTILINE)
    cuda = declared[1] if declared else cuda_in(uri)

    def suited(image: Image) -> Image:
        if cuda and image.processor == "gpu":
            image = replace(image, cuda=cuda)
        if arch:
            image = replace(image, arch="arm64" if arch == "arm64" else "x86_64")
        return image

    return {spec.cell.name: replace(spec, image=suited(spec.image)) for spec in specs}


def by_name(images: Sequence[Image], uri: str) -> list[Image]:
    """The images whose framework, version and processor the name gives. A variant that it names is preferred."""
    repository = Reference.parse(uri).repository
    named = []
    for image in images:
        if image.software_axes:  # only a look inside tells those
            continue
        claims = claims_about(uri, image)
        if image.variant and not has_word(repository, re.escape(image.variant)):
            continue
        if claims.processor == image.processor and f"{claims.version}.".startswith(f"{image.series}."):
            named.append(image)
    return [image for image in named if image.variant] or named


def by_contents(images: Sequence[Image], uri: str, contents: Contents) -> list[Image]:
    """The images whose framework, version and processor were found inside. One with no variant is preferred."""
    fitting, held = [], set()
    for image in images:
        # Seen as a build for GPUs, a framework that does not name its own CUDA takes the image's.
        probed = contents.seen_as(replace(image, processor="gpu"))
        if probed.version is None:
            continue
        processor = _processor_of(probed, claims_about(uri, image).processor)
        held.add(f"{image.framework} {probed.version} ({processor})")
        if probed.unmet_axis(image):
            continue
        if image.processor == processor and f"{probed.version}.".startswith(f"{image.series}."):
            fitting.append(image)
    if not fitting:
        raise UsageError(
            f"No cell fits {uri}, which holds {', '.join(sorted(held)) or 'no framework of the matrix'}. "
            "Name a cell yourself, or declare an Image for it in your noxfile."
        )
    return [image for image in fitting if not image.variant] or fitting


def _processor_of(probed: ProbeResult, claimed: str | None) -> str:
    for name, processor in PROCESSORS.items():
        if processor.package_word and any(processor.package_word in package for package in probed.packages):
            return name
    if probed.cuda and claimed != "cpu":
        return "gpu"
    return "cpu"


def _contents_of(uri: str, resolver: ImageResolver, context: Context, images: Sequence[Image]) -> Contents:
    if context.settings.dry_run or not resolver.local_engine:
        obstacle = "--dry-run starts no container" if context.settings.dry_run else "there is no Docker here"
        raise UsageError(
            f"The name {uri} does not tell its cell, and {obstacle} to look inside it. "
            f"Name the cells, as in: {context.command.line('run', 'pytorch-2.0-gpu-*', '--image', uri)}"
        )
    machine = Machine.discover(LocalHost(), NEVER)
    workspace = Workspace(machine.host, tempfile.gettempdir())
    try:
        with FileStore() as store:
            workspace.create(built_in_files(store), NEVER)
        container = pulled_container(
            machine, workspace, uri, resolver, context.command.run_id, NEVER, prefer_present=True
        )
        try:
            container.prepare("cpu", (), NEVER)
            return look_inside(container, images, NEVER)
        finally:
            container.close(keep_files=False)
    except NoVerdict as problem:
        raise UsageError(f"Could not look inside {uri} to find its cells. {problem}") from None
    finally:
        workspace.remove()
