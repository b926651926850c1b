"""What --image is: which cells it belongs to, and which CPU and CUDA its host must suit."""

from __future__ import annotations

import re
import sys
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from dlmatrix.matrix.catalog import FRAMEWORKS
from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.model.image_name import cuda_in, has_word
from dlmatrix.matrix.model.image_uri import Reference
from dlmatrix.matrix.model.matrix import CellSpec
from dlmatrix.matrix.model.processor import PROCESSORS
from dlmatrix.runners.cli.ending import run_to_its_end
from dlmatrix.runners.cli.select_runner import make_runner
from dlmatrix.runners.cluster.runner import ClusterRunner
from dlmatrix.runners.config.context import Context
from dlmatrix.runners.config.runner_table import RUNNERS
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
from dlmatrix.runners.support.errors import Cancelled, NoVerdict
from dlmatrix.runners.support.files import FileStore


def cells_for_image(
    uri: str, specs: Sequence[CellSpec], resolver: ImageResolver, context: Context, runner: str
) -> list[str]:
    """The cells of the declared image that has this name, or else of those that the contents and the name fit."""
    images = list(dict.fromkeys(spec.image for spec in specs))
    found = [image for image in images if image.uri == uri]
    if not found:
        try:
            found = by_contents_and_name(images, uri, _contents_of(uri, images, resolver, context, runner))
        except NoVerdict as obstacle:
            if not (found := by_name(images, uri)):
                example = context.command.line("run", "pytorch-2.0-gpu-*", "--image", uri)
                raise UsageError(
                    f"The name {uri} does not tell its cells, and dlmatrix could not look inside it. {obstacle} "
                    f"Name the cells, as in: {example}"
                ) from None
            context.progress.say(f"Going by the name of {uri} alone, which may miss a second framework. {obstacle}")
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


def by_contents_and_name(images: Sequence[Image], uri: str, contents: Contents) -> list[Image]:
    """The images of each framework that was found inside, and those that the name plainly claims.

    A false claim keeps its cells, so that they fail for it.
    """
    named, held = by_name(images, uri), _held(images, uri, contents)
    fitting = [image for image, build in held.items() if build.fits]
    if fitting and named and not claims_about(uri, named[0]).is_plain:
        named = []  # the version may be a library's own
    found = list(named)
    for framework in dict.fromkeys(image.framework for image in fitting):
        if all(image.framework != framework for image in named):
            own = [image for image in fitting if image.framework == framework]
            found += [image for image in own if not image.variant] or own
    if not found:
        titles = sorted({build.title for build in held.values()})
        raise UsageError(
            f"No cell fits {uri}, which holds {', '.join(titles) or 'no framework of the matrix'}. "
            "Name a cell yourself, or declare an Image for it in your noxfile."
        )
    return found


class _Build(NamedTuple):
    """The build of an image's framework that was found inside."""

    title: str
    fits: bool  # it has that image's version, processor and axes


def _held(images: Sequence[Image], uri: str, contents: Contents) -> dict[Image, _Build]:
    """The images whose framework was found inside, in whatever version."""
    held = {}
    for image in images:
        # Seen as a build for GPUs, a framework that does not name its own CUDA takes the image's.
        probed = contents.seen_as(replace(image, processor="gpu"))
        known = FRAMEWORKS.get(image.framework)
        if probed.version is None or (known and known.core and probed.lacks(known.core)):
            continue
        processor = _processor_of(probed, claims_about(uri, image).processor, known.cuda_plugin if known else None)
        is_that_version = f"{probed.version}.".startswith(f"{image.series}.")
        fits = is_that_version and image.processor == processor and not probed.unmet_axis(image)
        held[image] = _Build(f"{image.framework} {probed.version} ({processor})", fits)
    return held


def _processor_of(probed: ProbeResult, claimed: str | None, cuda_plugin: str | None) -> str:
    for name, processor in PROCESSORS.items():
        if processor.package_word and any(processor.package_word in package for package in probed.packages):
            return name
    if cuda_plugin and not any(package.startswith(cuda_plugin) for package in probed.packages):
        return "cpu"
    if probed.cuda and claimed != "cpu":
        return "gpu"
    return "cpu"


def _contents_of(uri: str, images: Sequence[Image], resolver: ImageResolver, context: Context, runner: str) -> Contents:
    """Looks inside the image here if it is here already, and else where it has to be pulled anyway."""
    if context.settings.dry_run:
        raise NoVerdict("--dry-run starts no container.")
    if RUNNERS[runner].is_cluster and not resolver.on_this_machine(uri):
        return _contents_on_a_cluster(uri, images, context, runner)
    if not resolver.local_engine:
        raise NoVerdict("There is no Docker or podman here.")
    context.progress.say(f"Looking inside {uri} on this machine, to find its cells.")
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
    finally:
        workspace.remove()


def _contents_on_a_cluster(uri: str, images: Sequence[Image], context: Context, runner: str) -> Contents:
    cluster = make_runner(runner, context)
    assert isinstance(cluster, ClusterRunner)

    def look() -> Contents | Exception:
        try:
            return cluster.contents_of(uri, images)
        except (Cancelled, NoVerdict) as problem:
            return problem

    context.progress.say(f"Looking inside {uri} on {RUNNERS[runner].place}, to find its cells.")
    outcome, signal_code = run_to_its_end(look, cluster, context, None)
    if signal_code:
        sys.exit(signal_code)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
