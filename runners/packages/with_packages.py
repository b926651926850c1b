"""The --with packages, which are installed on top of each cell. --with-requirements and --group name more of them."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from dlmatrix.container_tests.harness.install_request import Build
from dlmatrix.runners.config.parsers import split_extras
from dlmatrix.runners.config.project import SETTINGS_FILES, Project
from dlmatrix.runners.config.settings import RunSettings
from dlmatrix.runners.packages.requirement_files import RequirementsFile
from dlmatrix.runners.support.files import FileStore, StoredFile, digest_of
from dlmatrix.runners.support.git import archival_file, project_files, top_of_checkout

_FIXED = re.compile(r"[\w.\[\],-]+ *== *[\w.+!-]+|.*git\+.*@[0-9a-f]{40}(#.*)?")
_VERSION_IN_A_FILE_NAME = re.compile(r"-\d[^-]*?(?=-|\.tar\.gz$|\.zip$)")
# Git does not travel. These tools read a file in its place, and the others do not.
_READS_ARCHIVAL = re.compile(r"setuptools.scm|hatch.vcs|flit.scm|vcs.versioning|use_scm_version")
_NEEDS_GIT = re.compile(r"versioneer|versioningit|dynamic.versioning|git.versioning|\bpbr\b|source *= *.scm")


@dataclass(frozen=True)
class WithPackage:
    """One thing to install on top. It is a requirement, a file, a source folder or a list of requirements."""

    label: str  # as results name it
    origin: str  # the same for every revision of one file or folder
    requirement: str = ""  # for uv; with `files`, a path below the workspace's files
    files: Mapping[str, StoredFile] = field(default_factory=dict)  # by their names in the workspace
    build: Build | None = None  # its `top` is below the workspace's files
    source: Path | None = None  # the folder that is built, on this machine
    listed: Sequence[str] = ()  # lines of a requirements file
    constraints: Sequence[str] = ()
    overrides: Sequence[str] = ()  # versions that hold whatever any package requires
    warning: str | None = None

    @property
    def is_fixed(self) -> bool:
        """Whether its label always means the same code. A branch or a range moves."""
        if self.listed:
            # What these resolve to is among the result's packages. That does not tell two commits apart.
            return all(_FIXED.fullmatch(line) for line in self.listed if "://" in line)
        return bool(self.files or not self.requirement or _FIXED.fullmatch(self.requirement))


def read_with_packages(settings: RunSettings, root: Path, store: FileStore) -> list[WithPackage]:
    """Reads all that is to be installed on top."""
    given, lists = list(settings.with_), []
    for name in settings.group:
        lists.append(_list(f"group {name}", Project(root).group(name), []))
    for path in settings.with_requirements:
        file = RequirementsFile.read(path, root)
        given += file.paths
        lists.append(_list(os.path.relpath(path, root), file.requirements, file.constraints))
    return [*(_package(value, root, settings.results, store) for value in dict.fromkeys(given)), *lists]


def _list(name: str, lines: Sequence[str], constraints: Sequence[str]) -> WithPackage:
    digest = hashlib.sha256(repr([lines, constraints]).encode()).hexdigest()[:16]
    return WithPackage(f"{name} ({digest})", name, listed=lines, constraints=constraints)


def _package(given: str | Path, root: Path, results: Path, store: FileStore) -> WithPackage:
    if isinstance(given, str):
        return WithPackage(given, given, given)
    location, extras = split_extras(str(given))
    path = Path(location)
    origin = (path.name if path == root else os.path.relpath(path, root)) + extras
    if path.is_dir():
        return _source_folder(Project(path), extras, origin, results, store)
    file = store.add(path)
    digest = digest_of({path.name: file})
    name = f"with/{digest}/{path.name}"
    origin = _VERSION_IN_A_FILE_NAME.sub("-*", path.name, count=1) + extras  # a later version is a later revision
    return WithPackage(f"{path.name}{extras} ({digest})", origin, name + extras, {name: file})


def _source_folder(project: Project, extras: str, origin: str, results: Path, store: FileStore) -> WithPackage:
    source = project.folder
    settings = "\n".join(map(project.text, SETTINGS_FILES))
    checkout = top_of_checkout(source) if _READS_ARCHIVAL.search(settings) else None
    # A project below the top of its checkout looks for its version up there.
    folder = PurePosixPath(source.relative_to(checkout.parent) if checkout else source.name)
    sent = {str(folder / path.relative_to(source)): store.add(path) for path in project_files(source, results)}
    if checkout and (archival := archival_file(checkout)):
        sent[f"{checkout.name}/.git_archival.txt"] = store.add_bytes(archival.encode())
    digest = digest_of(sent)
    system = project.table("build-system")
    build = Build(
        f"with/{digest}",
        str(folder),
        extras,
        system.get("requires", ["setuptools>=40.8.0"]),
        system.get("build-backend", "setuptools.build_meta:__legacy__"),
        system.get("backend-path", []),
        hashlib.sha256(settings.encode()).hexdigest(),
    )
    warning = None
    if not checkout and (tool := _NEEDS_GIT.search(settings)):
        warning = (
            f"{source.name} is built without its git history, so it may get another version than by hand "
            f"(its settings have {tool[0]!r}). If that matters, give --with a wheel."
        )
    files = {f"with/{digest}/{name}": file for name, file in sent.items()}
    label = f"{source.name}{extras} ({digest})"
    return WithPackage(label, origin, files=files, build=build, source=source, warning=warning)
