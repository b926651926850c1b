"""Stubs: wheels with a package's metadata and no code. They tell uv's resolver of what is installed already."""

import zipfile
from pathlib import Path
from typing import Dict, Iterable

from .cache import Cache, digest
from .distributions import Distribution


def stub_requirements(distributions: Iterable[Distribution], cache: Cache) -> Dict[str, str]:
    """For each package, the requirement that stands for its stub."""
    files = {one.stem + "-py3-none-any.whl": one for one in distributions}

    def fill(entry: Path) -> None:
        for name, distribution in files.items():
            write_stub(distribution, entry / name)

    # In the cache, since uv keeps a copy of each new file that it reads.
    key = digest(sorted((name, one.stub_metadata) for name, one in files.items()))
    entry = cache.entry("layers", key, "the names of {} packages".format(len(files)), fill)
    return {one.name: "{} @ {}".format(one.name, (entry / name).as_uri()) for name, one in files.items()}


def stub_files(distribution: Distribution) -> Dict[str, str]:
    """The text of each file in the stub's .dist-info folder."""
    record = "".join("{}.dist-info/{},,\n".format(distribution.stem, name) for name in ("METADATA", "WHEEL", "RECORD"))
    wheel = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    return {"METADATA": distribution.stub_metadata, "WHEEL": wheel, "RECORD": record}


def write_stub(distribution: Distribution, path: Path) -> None:
    with zipfile.ZipFile(str(path), "w") as wheel:
        for name, text in stub_files(distribution).items():
            wheel.writestr("{}.dist-info/{}".format(distribution.stem, name), text)
