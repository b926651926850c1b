"""The mirror: a copy of the files that uv may read, each at its own path below one folder of the workspace.

uv reads them there as it would here. So this only has to find what they may name. If it finds too much, no harm is
done, and if it misses something, uv says so.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from dlmatrix.matrix.errors import UsageError
from dlmatrix.runners.config.parsers import split_extras
from dlmatrix.runners.config.project import SETTINGS_FILES, Project, settings_above
from dlmatrix.runners.hosts.base import explain
from dlmatrix.runners.packages.uv_program import run_own_uv
from dlmatrix.runners.support.files import FileStore, StoredFile, digest_of
from dlmatrix.runners.support.git import archival_file, project_files, top_of_checkout, tracked_files

MIRROR = "with"
# Git does not travel. These tools read a file in its place, and the others do not.
_READS_ARCHIVAL = re.compile(r"setuptools.scm|hatch.vcs|flit.scm|vcs.versioning|use_scm_version")
_NEEDS_GIT = re.compile(r"versioneer|versioningit|dynamic.versioning|git.versioning|\bpbr\b|source *= *.scm")
_INCLUDE = re.compile(r"-r|-c|--requirement|--constraint")
# What a line gives to an option such as -r, or after `NAME @`, or else the line itself.
_LINE = re.compile(r"\s*(?:(?P<option>--[\w-]+|-\w)[ =]*|[^\s@/]+ *@ *)?(?P<value>[^;#]*?)\s*([;#]| --|\\$|$)")


class Mirror:
    """The files that one thing to install needs. uv is run in `root`."""

    def __init__(self, root: Path, results: Path, store: FileStore) -> None:
        self.warnings: list[str] = []
        self.with_sources: set[str] = set()  # the packages for which a project names a source
        self.texts: list[str] = []  # of the requirement files
        self.named: list[Path] = []  # the files and folders that were added whole
        self.read: dict[Path, StoredFile] = {}  # the user's own files, as they were
        self.tracked: list[Path] = []  # those that are packaged because git tracks them
        self.root = root
        self._results = results
        self._store = store
        self._written: dict[Path, StoredFile] = {}  # ours, beside those or in their place
        self._seen: set[Path] = set()
        self._followed: set[tuple[Path, bool]] = set()  # each member of a workspace leads to the same settings

    @property
    def files(self) -> dict[str, StoredFile]:
        """By their names in the workspace."""
        return {f"{MIRROR}{path}": file for path, file in (self.read | self._written).items()}

    def digest(self, folder: Path) -> str:
        """A hash of the files, which is the same wherever this folder is."""
        return digest_of({os.path.relpath(path, folder): file for path, file in (self.read | self._written).items()})

    def add(self, path: Path) -> None:
        """Adds a file, a folder, or a project with all that its settings name."""
        if path in self._seen:
            return
        self._seen.add(path)
        self.named.append(path)
        self.read |= self._store.add_all(project_files(path, self._results))
        if Project(path).is_installable:
            self._add_version(Project(path))
            self.add_settings(path)

    def add_settings(self, folder: Path, with_members: bool = True) -> None:
        """Adds the settings in a folder and above it. Without members, only the folders of wheels that they name."""
        own = [folder / name for name in ("pyproject.toml", "uv.toml") if (folder / name).is_file()]
        for path in [*settings_above(folder), *own]:
            self.read[path] = self._store.add(path)
            if path.name in ("pyproject.toml", "uv.toml") and (path, with_members) not in self._followed:
                self._followed.add((path, with_members))
                self._add_what_uv_is_told(path, with_members)

    def add_requirements(self, path: Path) -> None:
        """Adds a requirements file, and what it names. An absolute path in it is made to lead into the mirror."""
        if path in self._seen:
            return
        if path.name == "pyproject.toml":
            self.add_settings(path.parent)
            return
        self._seen.add(path)
        self.read[path] = self._store.add(path)
        data = b"".join(self.read[path].blocks())
        text = data.decode(json.detect_encoding(data), errors="replace")
        self.texts.append(text)
        lines = [self._add_line(line, path.parent) for line in text.splitlines()]
        if lines != text.splitlines():
            self._written[path] = self._store.add_bytes("\n".join(lines).encode())

    def _add_line(self, line: str, folder: Path) -> str:
        parts = _LINE.match(line)
        assert parts
        option, value = parts["option"] or "", split_extras(parts["value"].strip("'\""))[0]
        name = re.sub(r"^(file:(//)?)?(\$\{PROJECT_ROOT\}/)?", "", value)
        is_include = bool(_INCLUDE.fullmatch(option))
        is_source = option not in ("", "-e", "--editable") and not is_include
        if not (option or re.search(r"/|^\.|\.(whl|zip|gz)$", name)) or (is_source and name.startswith("/")):
            return line
        start = folder if is_include else self.root
        for base in dict.fromkeys([start, folder]):
            path = Path(os.path.normpath(base / name))
            if name and os.path.exists(path):  # noqa: PTH110  # pathlib's raises on a long name
                (self.add_requirements if is_include else self.add)(path)
                if name.startswith("/"):
                    return line.replace(value, f"./{os.path.relpath(path, start)}", 1)
        return line

    def _add_what_uv_is_told(self, path: Path, with_members: bool) -> None:
        project = Project(path.parent)
        table = project.table("tool", "uv") if path.name == "pyproject.toml" else project.toml(path.name)
        named = list(_values_of(table, ["find-links", "url", "index-url", "extra-index-url"]))
        if with_members:
            self.with_sources.update(_table(table, "sources"))
            named += _values_of(_table(table, "sources"), ["path"])
            if "workspace" in table:
                named += _members_of(path.parent)
        for name in named:
            if not PurePosixPath(name).is_absolute() and (found := Path(os.path.normpath(path.parent / name))).exists():
                self.add(found)

    def _add_version(self, project: Project) -> None:
        settings = "\n".join(map(project.text, SETTINGS_FILES))
        checkout = top_of_checkout(project.folder) if _READS_ARCHIVAL.search(settings) else None
        if checkout and (archival := archival_file(checkout)):
            self._written[checkout / ".git_archival.txt"] = self._store.add_bytes(archival.encode())
            self._keep_untracked_out(project)
        elif (tool := _NEEDS_GIT.search(settings)) and top_of_checkout(project.folder):
            self.warnings.append(
                f"{project.folder.name} is built without its git history, so it may get another version than by hand "
                f"(its settings have {tool[0]!r}). If that matters, give --with a wheel."
            )

    def _keep_untracked_out(self, project: Project) -> None:
        """In a checkout setuptools-scm packages the files that git tracks, and in an archive it packages all.

        These lines go first in MANIFEST.in, so that what the project itself includes still gets in.
        """
        tracked = set(tracked_files(project.folder))
        own = [path for path in self.read if path.is_relative_to(project.folder)]
        self.tracked += [path for path in own if path in tracked]
        names = [str(path.relative_to(project.folder)) for path in own if path not in tracked]
        if names:
            patterns = [re.sub(r"[^\w./-]", "?", name) for name in names]
            lines = [*(f"exclude {pattern}" for pattern in patterns), project.text("MANIFEST.in")]
            self._written[project.folder / "MANIFEST.in"] = self._store.add_bytes("\n".join(lines).encode())


def _table(table: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    return table[key] if isinstance(table.get(key), dict) else {}


def _values_of(settings: object, keys: list[str], key: str = "") -> Iterator[str]:
    """The texts that these keys have, at any depth."""
    if isinstance(settings, str) and key in keys:
        yield settings
    elif isinstance(settings, list):
        for item in settings:
            yield from _values_of(item, keys, key)
    elif isinstance(settings, dict):
        for name, value in settings.items():
            yield from _values_of(value, keys, name)


def _members_of(workspace: Path) -> list[str]:
    reply = run_own_uv(["workspace", "list", "--paths", "--offline"], workspace)
    if reply.code:
        raise UsageError(f"uv cannot read the workspace in {workspace}: {explain(reply.errors)}")
    return [os.path.relpath(member, workspace) for member in reply.output.splitlines()]
