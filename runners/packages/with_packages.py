"""The --with packages, which are installed on top of each cell. --with-requirements and --group name more of them."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.utils import canonicalize_name

from dlmatrix.container_tests.harness.install_request import Packages
from dlmatrix.matrix.results.text import without_logins
from dlmatrix.runners.config.parsers import split_extras
from dlmatrix.runners.config.project import Project
from dlmatrix.runners.config.settings import RunSettings
from dlmatrix.runners.packages.mirror import Mirror
from dlmatrix.runners.store.sources import Sources
from dlmatrix.runners.support.files import FileStore, StoredFile

_HASHED = re.compile(r"^ *([\w.-]+)[^\n#;]*--hash[^\n#]*", re.MULTILINE)


@dataclass(frozen=True)
class WithPackage:
    """One thing to install on top: a requirement, a wheel, a source folder, a group or a requirements file."""

    name: str
    origin: str  # the same for every revision of one file or folder
    requirements: Sequence[str] = ()
    path: Path | None = None  # of the wheel or the folder
    extras: str = ""
    group: str = ""
    requirements_file: Path | None = None
    is_a_project: bool = False  # it declares all that the user's own code needs
    constraints: Sequence[str] = ()
    overrides: Sequence[str] = ()  # versions that hold whatever any package requires
    files: Mapping[str, StoredFile] = field(default_factory=dict)  # all that uv may read, by name in the workspace
    texts: Sequence[str] = ()  # of its requirement files
    with_sources: Sequence[str] = ()
    projects: Sequence[Path] = ()  # the source folders that it leads to
    warnings: Sequence[str] = ()
    sources: Sources | None = None
    digest: str = ""  # of its contents, where its name does not say what they are

    @property
    def label(self) -> str:
        """As results name it."""
        return f"{self.name} ({self.digest})" if self.digest else self.name

    @property
    def named_extras(self) -> list[str]:
        """The extras that it asks for itself."""
        lists = re.findall(r"\[(.*?)\]", " ".join([self.extras, *self.requirements]))
        return [canonicalize_name(name) for name in re.findall(r"[\w.-]+", ",".join(lists))]


def read_with_packages(settings: RunSettings, root: Path, store: FileStore) -> list[WithPackage]:
    """Reads all that is to be installed on top."""
    found = [with_package(given, root, settings.results, store) for given in dict.fromkeys(settings.with_)]
    for name in settings.group:
        mirror = Mirror(root, settings.results, store)
        mirror.add_settings(root)
        digest = hashlib.sha256(repr([Project(root).group(name), []]).encode()).hexdigest()[:16]
        group = WithPackage(f"group {name}", f"group {name}", group=name, digest=digest)
        found.append(_with_files(group, mirror, root / "pyproject.toml"))
    for path in settings.with_requirements:
        mirror, name = Mirror(root, settings.results, store), os.path.relpath(path, root)
        mirror.add_requirements(path)
        file = WithPackage(name, name, requirements_file=path, is_a_project=True, digest=mirror.digest(root))
        found.append(_with_files(file, mirror, path))
    return found


def origins_of(settings: RunSettings, root: Path) -> list[str]:
    """The origin of all that is to be installed on top, with nothing read."""
    given = [_origin_of(one, root) for one in (*settings.with_, *settings.with_requirements)]
    return [*given, *(f"group {name}" for name in settings.group)]


def _origin_of(given: str | Path, root: Path) -> str:
    if isinstance(given, Path):
        location, extras = split_extras(str(given))
        return os.path.relpath(location, root) + extras
    # A query is not shown, as it may be a token. But it may also be what chooses the file.
    if queries := re.findall(r"://[^\s?]+\?([^\s#]+)", given):
        return f"{without_logins(given)} ({hashlib.sha256(repr(queries).encode()).hexdigest()[:8]})"
    return without_logins(given)


def with_package(given: str | Path, root: Path, results: Path, store: FileStore) -> WithPackage:
    """What one value of --with stands for."""
    origin = _origin_of(given, root)
    if isinstance(given, str):
        return WithPackage(origin, origin, [given])
    location, extras = split_extras(str(given))
    path, mirror = Path(location), Mirror(root, results, store)
    mirror.add(path)
    digest = mirror.digest(path if path.is_dir() else path.parent)
    package = WithPackage(path.name + extras, origin, path=path, extras=extras, is_a_project=True, digest=digest)
    return _with_files(package, mirror, path)


def _with_files(package: WithPackage, mirror: Mirror, path: Path) -> WithPackage:
    sources = Sources.of([path, *mirror.named], mirror.read, mirror.root, has_settings_above=path.is_dir())
    return replace(
        package,
        files=mirror.files,
        texts=mirror.texts,
        with_sources=sorted(map(canonicalize_name, mirror.with_sources)),
        projects=[folder for folder in mirror.named if folder.is_dir() and Project(folder).is_installable],
        warnings=mirror.warnings,
        sources=replace(sources, tracked=tuple(os.path.relpath(file, mirror.root) for file in mirror.tracked)),
    )


def as_request(with_packages: Sequence[WithPackage]) -> Packages:
    """The packages, as a runtime is asked for them."""
    extras: dict[str, list[str]] = {}
    hashes: dict[str, list[str]] = {}
    for package in with_packages:
        if package.path:
            extras.setdefault(str(package.path), []).extend(re.findall(r"[\w.-]+", package.extras))
        # uv holds a file to its hashes when it installs from that file, but not when it locks it.
        for text in package.texts:
            for line in _HASHED.finditer(re.sub(r"\\\r?\n", " ", text)):
                hashes.setdefault(canonicalize_name(line[1]), []).extend(re.findall(r"sha256:(\w+)", line[0]))
    return Packages(
        requirements=[line for package in with_packages for line in package.requirements],
        paths={path: f"[{','.join(names)}]" if names else "" for path, names in extras.items()},
        requirement_files=[str(package.requirements_file) for package in with_packages if package.requirements_file],
        groups=[package.group for package in with_packages if package.group],
        constraints=[line for package in with_packages for line in package.constraints],
        overrides=[line for package in with_packages for line in package.overrides],
        hashes={name: found for name, found in hashes.items() if found},
        with_sources=[name for package in with_packages for name in package.with_sources],
    )
