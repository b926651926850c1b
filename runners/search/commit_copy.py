"""A check and its options, moved from the user's checkout to a copy of another commit."""

from __future__ import annotations

import shutil
from dataclasses import replace
from pathlib import Path

from dlmatrix.matrix.model.check import Check
from dlmatrix.runners.config.parsers import split_extras
from dlmatrix.runners.config.project import Project
from dlmatrix.runners.config.settings import Settings
from dlmatrix.runners.search.commits import Checkout


class CommitCopy:
    """The commit's own files, under the declarations of today's noxfile."""

    def __init__(self, checkout: Checkout, commit: str, folder: Path) -> None:
        assert checkout.top
        self._top = checkout.top
        self._folder = folder
        if not folder.exists():
            checkout.write(commit, folder)
        self.root = self._moved(checkout.root)

    def check(self, check: Check) -> Check:
        """A check that is newer than the commit keeps today's script and files."""
        server = check.server
        if server and server.prepare:
            server = replace(server, prepare=self._borrowed(Path(server.prepare)))
        files = [self._borrowed(Path(path)) for path in check.files]
        script = check.script if check.is_built_in else self._borrowed(Path(check.script))
        return replace(check, script=script, files=files, server=server)

    def settings(self, settings: Settings) -> Settings:
        """What is installed comes from the commit, which may have fewer lists and groups."""
        with_: list[str | Path] = []
        for given in settings.with_:
            location, extras = split_extras(str(given))
            if isinstance(given, str) or not Path(location).is_dir():
                with_.append(given)
            elif Project(moved := self._moved(Path(location))).is_installable:
                with_.append(Path(f"{moved}{extras}"))
        files = tuple(filter(Path.is_file, map(self._moved, settings.with_requirements)))
        groups = tuple(name for name in settings.group if name in Project(self.root).table("dependency-groups"))
        return replace(settings, with_=tuple(with_), with_requirements=files, group=groups)

    def _moved(self, path: Path) -> Path:
        return self._folder / path.relative_to(self._top) if path.is_relative_to(self._top) else path

    def _borrowed(self, path: Path) -> Path:
        moved = self._moved(path)
        if not moved.exists():
            moved.parent.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if path.is_dir() else shutil.copy)(path, moved)
        return moved
