"""All that a run takes from this machine, read once. This copy is what is hashed, sent and named."""

from __future__ import annotations

import codecs
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path, PurePosixPath

import packaging

from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.axis import RESOLUTION, value_on
from dlmatrix.matrix.model.check import BUILT_IN_SCRIPTS, Check, is_test_file
from dlmatrix.matrix.planning.plan import Job
from dlmatrix.matrix.results.result import Source
from dlmatrix.runners.config.project import Project, settings_above, settings_in
from dlmatrix.runners.config.settings import RunSettings
from dlmatrix.runners.hosts.workspace import LIBRARY, Files
from dlmatrix.runners.packages.mirror import MIRROR, Mirror
from dlmatrix.runners.packages.own_lines import OwnCode
from dlmatrix.runners.packages.resolution import Resolution
from dlmatrix.runners.packages.uv_settings import UvSettings
from dlmatrix.runners.packages.with_packages import WithPackage, read_with_packages
from dlmatrix.runners.store.sources import PROJECTS_LOCK, Sources
from dlmatrix.runners.support.files import FileStore, StoredFile, digest_of, files_under
from dlmatrix.runners.support.git import checkout_state, project_files, top_of_checkout

_NOT_ENTERED = ("__pycache__", "build", "dist", "node_modules", "venv", "results")


@dataclass(frozen=True)
class CheckFiles:
    """What one check brings, by names in the workspace. No other check's files are beside them."""

    files: Files
    script: str
    root: str  # where the project's root is among them
    folder: str  # that holds them all
    top: Path = Path()  # what that folder is a copy of
    ignored_tests: Sequence[str] = ()  # test files in its folder that stay at home, because git ignores them
    prepare: str | None = None  # the script that prepares its server
    sources: Sources | None = None  # a built-in check has none of its own

    @property
    def digest(self) -> str | None:
        """A hash of the check's script and files."""
        return PurePosixPath(self.folder).name if self.sources else None


@dataclass(frozen=True)
class Snapshot:
    """The scripts, files, inputs, --with sources and variables of a run, as they were when it began."""

    built_in: Mapping[str, StoredFile]
    by_job: Mapping[str, CheckFiles]
    inputs: Mapping[str, str | PurePosixPath]  # by option; a path is a name in the workspace
    input_files: Files
    with_packages: Sequence[WithPackage]
    resolutions: Mapping[str, Resolution]  # by the axis's value
    uv_files: Files  # the user's settings for uv, and what those name
    environ: Mapping[str, str]
    git: Source | None
    root: Path
    project_name: str  # as it is installed, if a pytest check needs to know
    is_checkout: bool  # the same

    @classmethod
    def take(cls, jobs: Sequence[Job], root: Path, settings: RunSettings, store: FileStore) -> Snapshot:
        checks = {job.name: job.check for job in jobs}
        installs = settings.has_with_packages or any(job.check.companions or job.image.wheels for job in jobs)
        has_pytest = any(check.pytest for check in checks.values())
        files_at = cache(partial(project_files, results=settings.results))
        # Every cell has the same checks, and a project can have thousands of files.
        files_of = cache(partial(_check_files, root=root, store=store, files_at=files_at))
        try:
            inputs, input_files = _inputs(settings.inputs, store)
            with_packages = read_with_packages(settings, root, store)
            values = filter(None, {value_on(RESOLUTION, job.cell.axes) for job in jobs})
            return cls(
                built_in_files(store),
                {name: files_of(check) for name, check in checks.items()},
                inputs,
                input_files,
                with_packages,
                {value: Resolution.read(value, with_packages, root, settings.results, store) for value in values},
                _uv_files(UvSettings(settings, root), settings.results, store) if installs else {},
                dict(os.environ),
                checkout_state(root, ignoring=settings.results),
                root,
                Project(root).name if has_pytest else "",
                has_pytest and bool(top_of_checkout(root)),
            )
        except OSError as error:
            raise UsageError(f"Could not read {error.filename}: {error.strerror}. Nothing was launched.") from None

    def of(self, job: Job) -> CheckFiles:
        return self.by_job[job.name]

    def own_code(self, job: Job) -> OwnCode:
        brought = self.of(job)
        return OwnCode(self.root, brought.top, brought.folder, brought.files, [one.files for one in self.with_packages])

    def resolution_of(self, job: Job) -> Resolution | None:
        return self.resolutions.get(value_on(RESOLUTION, job.cell.axes) or "")

    def sources_for(self, jobs: Sequence[Job]) -> dict[str, Sources]:
        """The project's files that these jobs rest on, by the hashes and the labels that results have for them."""
        found = [(package.label, package.sources) for package in self.with_packages]
        found += [(PROJECTS_LOCK, resolution.lock_file) for resolution in filter(None, map(self.resolution_of, jobs))]
        found += [(files.digest or "", files.sources) for files in map(self.of, jobs)]
        return {name: sources for name, sources in found if sources}

    def files_for(self, jobs: Sequence[Job]) -> Files:
        """All that a host needs to run these jobs."""
        files = {**self.built_in, **self.input_files}
        if self.with_packages or any(job.check.companions or job.image.is_wheels_only for job in jobs):
            files.update(self.uv_files)  # which may hold an index's password, and so go only where uv runs
        for with_package in self.with_packages:
            files.update(with_package.files)
        for job in jobs:
            files.update(self.of(job).files)
        return files

    def input_folder(self, option: str) -> dict[str, StoredFile] | None:
        """The files of the folder that an option names, by their names in it."""
        if option not in self.inputs:
            return None
        prefix = f"{self.inputs[option]}/"
        files = self.input_files.items()
        return {name.removeprefix(prefix): file for name, file in files if file and name.startswith(prefix)}

    @property
    def settings_text(self) -> str:
        """All the user's settings for uv, and the project's, as they may name an index with its password."""
        texts = []
        for files in (self.uv_files, *(package.files for package in self.with_packages)):
            for name, file in files.items():
                if file and name.endswith(("uv.toml", "pyproject.toml")):
                    texts.append(b"".join(file.blocks()).decode(errors="replace"))
        return " ".join(texts)

    def secrets_of(self, check: Check) -> dict[str, str]:
        return {name: self.environ.get(name, "") for name in check.secrets}


def built_in_files(store: FileStore) -> dict[str, StoredFile]:
    """dlmatrix's own checks and harness, and packaging, which `health` needs and an image may lack."""
    paths = {_built_in_name(path): path for path in files_under(BUILT_IN_SCRIPTS)}
    for path in Path(packaging.__file__).parent.glob("*.py"):
        paths[f"{LIBRARY}/container_tests/_packaging/{path.name}"] = path
    # An installer need not keep their modes.
    return {name: store.add(path)._replace(is_executable=True) for name, path in paths.items()}


def _uv_files(settings: UvSettings, results: Path, store: FileStore) -> Files:
    mirror = Mirror(settings.root, results, store)
    mirror.add_settings(settings.root, with_members=False)
    for paths in settings.lists.values():
        for path in paths:
            if "://" not in path:
                mirror.add_requirements(Path(path))
    if settings.config_file:
        mirror.add(settings.config_file)
    return {f"{MIRROR}{settings.root}": None, **mirror.files}


def _built_in_name(path: Path) -> str:
    return str(PurePosixPath(LIBRARY, "container_tests", path.relative_to(BUILT_IN_SCRIPTS)))


def _check_files(check: Check, root: Path, store: FileStore, files_at: Callable[[Path], dict[Path, str]]) -> CheckFiles:
    """A check brings its script and its files. A pytest check brings the whole project, and the settings above it."""
    script = Path(check.script)
    prepare = Path(check.server.prepare) if check.server and check.server.prepare else None
    own_scripts = [path for path in (script, prepare) if path and not path.is_relative_to(BUILT_IN_SCRIPTS)]
    if not own_scripts:
        prepare_name = _built_in_name(prepare) if prepare else None
        none = "checks/none"
        return CheckFiles({none: None}, _built_in_name(script), none, none, prepare=prepare_name)
    brought = [*own_scripts, *map(Path, check.files)]
    if check.pytest:
        brought = [root, *settings_in(root), *settings_above(root), *brought]
    stored = store.add_all(_all_files(brought, files_at))
    sources = Sources.of(brought, stored, root, has_settings_above=bool(check.pytest))
    for path in own_scripts:
        if path in stored and path.suffix != ".py" and not (check.pytest and path == script):
            stored[path] = store.add_bytes(_runnable(b"".join(stored[path].blocks())))._replace(is_executable=True)
    ignored_tests = [os.path.relpath(path, root) for path in _tests_under(script) if path not in stored]
    # The files keep their places below the lowest folder that holds them all.
    top = Path(os.path.commonpath([root, *brought]))
    relative = {path.relative_to(top).as_posix(): file for path, file in stored.items()}
    folder = PurePosixPath("checks", digest_of(relative))
    root_name = str(folder / root.relative_to(top))
    files: Files = {root_name: None, **{str(folder / name): file for name, file in relative.items()}}

    def name_of(path: Path) -> str:
        return str(folder / path.relative_to(top)) if path in own_scripts else _built_in_name(path)

    prepare_name = name_of(prepare) if prepare else None
    return CheckFiles(files, name_of(script), root_name, str(folder), top, ignored_tests, prepare_name, sources)


def _all_files(paths: Sequence[Path], files_at: Callable[[Path], dict[Path, str]]) -> dict[Path, str]:
    files: dict[Path, str] = {}
    for path in paths:
        # A link that something else lies behind travels as a folder.
        for link in [folder for folder in (path, *path.parents) if files.get(folder)]:
            del files[link]
            files |= files_at(link)
        files |= files_at(path)
    return files


def _tests_under(path: Path) -> Iterator[Path]:
    """The test files that pytest would come to by hand, whether or not git ignores them."""
    for parent, subfolders, files in os.walk(path):
        folder = Path(parent)
        subfolders[:] = [
            name
            for name in subfolders
            if not (name.startswith(".") or name in _NOT_ENTERED or (folder / name / "pyvenv.cfg").exists())
        ]
        yield from filter(is_test_file, (folder / name for name in sorted(files)))


def _runnable(script: bytes) -> bytes:
    """The script as a shell takes it: with a #! line, and with neither a byte-order mark nor CRLF."""
    if b"\0" in script:
        return script
    script = script.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
    if script.startswith(b"#!"):
        return script
    return b"#!/bin/sh\n" + script


def _inputs(given: Mapping[str, str | Path], store: FileStore) -> tuple[dict[str, str | PurePosixPath], Files]:
    inputs: dict[str, str | PurePosixPath] = {}
    files: dict[str, StoredFile | None] = {}
    for option, value in given.items():
        if isinstance(value, str):
            inputs[option] = value
            continue
        stored = {path.relative_to(value).as_posix(): store.add(path) for path in files_under(value)}
        name = inputs[option] = PurePosixPath("inputs", option, digest_of(stored), value.resolve().name)
        if value.is_dir():
            files[str(name)] = None
        files.update({str(name / relative): file for relative, file in stored.items()})
    return inputs, files
