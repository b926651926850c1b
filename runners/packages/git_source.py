"""Where in git a package of a lock file comes from. Each of the four formats has its own keys for that."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple


class GitSource(NamedTuple):
    """One commit of a repository."""

    url: str
    commit: str
    subdirectory: str | None
    revision: str | None = None  # the tag, branch or commit that was asked for

    @property
    def pinned_url(self) -> str:
        fragment = f"#subdirectory={self.subdirectory}" if self.subdirectory else ""
        return f"git+{self.url}@{self.commit}{fragment}"


def git_source_of(package: Mapping[str, Any]) -> GitSource | None:
    source, vcs = package.get("source", {}), package.get("vcs", {})
    if "git" in source:  # uv, which judges the revision itself
        address, _, commit = source["git"].partition("#")
        url, _, query = address.partition("?")
        return GitSource(url, commit, next(iter(re.findall(r"subdirectory=([^&]+)", query)), None))
    if source.get("type") == "git":  # Poetry
        commit = source["resolved_reference"]
        return GitSource(source["url"], commit, source.get("subdirectory"), source.get("reference"))
    if "git" in package:  # PDM
        return GitSource(package["git"], package["revision"], package.get("subdirectory"), package.get("ref"))
    if vcs:  # pylock.toml
        return GitSource(vcs["url"], vcs["commit-id"], vcs.get("subdirectory"), vcs.get("requested-revision"))
    return None
