"""Adds the frameworks' new releases to the catalog: python -m tools.refresh [FRAMEWORK...]

It asks uv, and so the index that pip or uv is set up to use. A row that is there already never changes, so that a
cell means the same from one release of dlmatrix to the next.
"""

import re
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from dlmatrix.matrix.catalog import CATALOG, wheels
from dlmatrix.matrix.catalog.releases import TABLE, Release
from dlmatrix.matrix.model.axis import version_order
from dlmatrix.matrix.model.image import series_of
from dlmatrix.matrix.tsv import read_table
from dlmatrix.runners.packages.environment_spec import range_of, why_none_fits
from dlmatrix.runners.packages.requirements import name_in
from dlmatrix.runners.packages.resolver import PYTHONS, Platform, Resolver
from dlmatrix.runners.packages.uv_host import LocalUv
from dlmatrix.runners.support.cancellation import NEVER
from dlmatrix.runners.support.errors import NoVerdict

PLATFORM = Platform("x86_64", glibc=34)  # a row has to install on the hosts that dlmatrix rents
ONLY_WHEELS = [":all:"]


class DoesNotInstall(NoVerdict):
    """A release and its companions resolve on no Python."""


class Tracked(NamedTuple):
    """How to follow one framework."""

    package: str
    since: str  # the oldest minor version to look at
    builds: Callable[[str, str], Sequence[str]]
    pinned: Sequence[str] = ()  # companions, which a row holds at the newest release that fits on all of its Pythons
    unpinned: Callable[[Version], Sequence[str]] = lambda version: ()
    names_architectures: str | None = None  # the file in its wheel that does


TRACKED = {
    "pytorch": Tracked(
        "torch",
        "2.14",
        wheels.pytorch_builds,
        ["torchvision", "torchaudio"],
        lambda version: ["numpy"],
        "torch/lib/libtorch_python.so",
    ),
    "tensorflow": Tracked(
        "tensorflow",
        "2.15",
        wheels.tensorflow_builds,
        ["opencv-python-headless", "tensorboard"],
        # Until 2.21, TensorBoard imports pkg_resources, which setuptools 82 dropped.
        lambda version: ["setuptools<82"] if version < Version("2.21") else [],
    ),
    "jax": Tracked("jax", "0.4", wheels.jax_builds),
}


def newest_of_each_minor(tracked, resolver):
    """The newest release of each minor version, the newest first."""
    below = ""
    while version := resolver.newest(f"{tracked.package}>={tracked.since}{below}"):
        yield version
        if series_of(str(version)) == tracked.since:
            return
        below = f",<{series_of(str(version))}"


def newest_row(framework, version, processor, resolver):
    """The row of this release, or else of the newest earlier patch that installs: a GPU's plugin may lag behind."""
    try:
        return row_for(framework, version, processor, resolver)
    except DoesNotInstall:
        earlier = resolver.newest(f"{TRACKED[framework].package}>={series_of(str(version))},<{version.public}")
        if earlier is None:
            raise
    return newest_row(framework, earlier, processor, resolver)


def row_for(framework, version, processor, resolver):
    """What the index says of one release. Raises DoesNotInstall if no Python will do."""
    tracked = TRACKED[framework]
    unpinned = tracked.unpinned(version)
    # With ===, as == would also take a local build that only this machine has.
    own = [re.sub(r"(?<!=)==(?=\d)", "===", wheel) for wheel in tracked.builds(version.public, processor)]

    def fitting(companions, pythons):
        tried = [resolver.resolve([*own, *unpinned, *companions], python, ONLY_WHEELS) for python in pythons]
        if all(resolution.refusal for resolution in tried):
            raise DoesNotInstall(f"it installs on no Python: {why_none_fits(tried)}")
        return [resolution for resolution in tried if not resolution.refusal]

    found = fitting(tracked.pinned, PYTHONS)
    # The oldest Python's choice is the one that the others are most likely to have too.
    pins = [f"{name}=={Version(found[-1].pins[name]).public}" for name in tracked.pinned]
    found = fitting(pins, [resolution.python for resolution in found])
    python = range_of([resolution.python for resolution in found])
    row = Release(framework, version.public, processor, python, " ".join([*pins, *unpinned]))
    if processor == "cpu":
        return row
    return row._replace(
        cuda=cuda_among(found[0].pins), architectures=architectures(tracked, own, found[0].python, resolver)
    )


def cuda_among(pins):
    """The version of the CUDA runtime that these packages hold."""
    runtimes = (version for name, version in pins.items() if re.fullmatch(r"nvidia-cuda-runtime(-cu\d+)?", name))
    return next(map(series_of, runtimes), "")


def architectures(tracked, own, python, resolver):
    """The GPUs that the wheel has code for, as it would tell `torch.cuda.get_arch_list`. This downloads it."""
    if not tracked.names_architectures:
        return ""
    with tempfile.TemporaryDirectory() as folder:
        reply = resolver.unpack(own, python, folder)
        if reply.code:
            raise NoVerdict(f"{name_in(own[0])} could not be downloaded: {reply.output.strip()}")
        path = Path(folder, tracked.names_architectures)
        return architectures_in(path.read_bytes()) if path.is_file() else ""


def architectures_in(library):
    """Reads a list such as `sm_75 sm_90a compute_90` in a compiled library. With none, or several, nothing is known."""
    lists = set(re.findall(rb"(?<=\0)sm_\d+[af]?(?: (?:sm|compute)_\d+[af]?)+(?=\0)", library))
    if len(lists) != 1:
        return ""
    found = {}
    for kind, major, minor in re.findall(r"(sm|compute)_(\d+)(\d[af]?)", lists.pop().decode()):
        found[major, minor] = f"{major}.{minor}" + ("+PTX" if kind == "compute" else "")
    return " ".join(found.values())


def refresh(frameworks, table=TABLE):
    """Adds a row for each minor version and processor that has no cell. Says what it could not add."""
    rows = [Release(**row) for row in read_table(table)]
    published = [image for image in CATALOG.images if image.uri and not image.variant]
    known = {(one.framework, series_of(one.version), one.processor) for one in [*published, *rows]}
    resolver = Resolver(LocalUv(None, NEVER), None, PLATFORM)
    problems = []
    for framework in frameworks:
        versions = list(newest_of_each_minor(TRACKED[framework], resolver))
        if not versions:
            problems.append(f"The index has no release of {framework} from {TRACKED[framework].since} on.")
        for version in versions:
            for processor in ("cpu", "gpu"):
                if (framework, series_of(str(version)), processor) in known:
                    continue
                try:
                    rows.append(newest_row(framework, version, processor, resolver))
                except NoVerdict as problem:
                    problems.append(f"{framework} {version} ({processor}) was not added, as {problem}.")
                    continue
                print("Added", *filter(None, rows[-1]), flush=True)
                write(rows, table)
    return problems


def write(rows, table):
    ordered = sorted(rows, key=lambda row: (row.framework, version_order(row.version), row.processor))
    table.write_text("".join("\t".join(value or "-" for value in row) + "\n" for row in [Release._fields, *ordered]))


def main(frameworks):
    if unknown := [name for name in frameworks if name not in TRACKED]:
        raise SystemExit(f"There is no framework {unknown[0]} to refresh. Choose from {', '.join(TRACKED)}.")
    try:
        problems = refresh(frameworks or list(TRACKED))
    except NoVerdict as problem:
        problems = [str(problem)]
    if problems:
        raise SystemExit("\n".join(problems))


if __name__ == "__main__":
    main(sys.argv[1:])
