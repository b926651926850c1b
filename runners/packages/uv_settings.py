"""The user's own settings for uv and pip. They hold on every runner."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from dlmatrix.container_tests.harness.install_request import Setup
from dlmatrix.container_tests.harness.pip_config import config_home, list_files, uv_variables
from dlmatrix.matrix.errors import UsageError
from dlmatrix.runners.config.settings import PackageSettings

_WHAT_TO_INSTALL = re.compile(
    r"UV_(RESOLUTION|PRERELEASE|FORK_STRATEGY|EXCLUDE_NEWER|NO_SOURCES|NO_BINARY|NO_BUILD|INDEX_STRATEGY).*"
    r"|UV_INDEX_\w+_(USERNAME|PASSWORD)"
)
_WHERE_FROM = ("UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS")
_ON_THE_NETWORK = re.compile(r"([\w.-]+=)?https?://(?!([^/]*@)?(localhost|127\.[\d.]+|\[::1\])([:/]|$))")


@dataclass(frozen=True)
class UvSettings:
    """The options, and what this machine's variables and files say, for the project in `root`."""

    options: PackageSettings
    root: Path
    build_constraints: Sequence[str] = ()

    @cached_property
    def variables(self) -> dict[str, str]:
        """Those that mean the same on another machine. An index on this one's disk or loopback does not."""
        environ = {**os.environ, **uv_variables(os.environ, self.root)}
        variables = {name: value for name, value in environ.items() if _WHAT_TO_INSTALL.fullmatch(name)}
        for name in _WHERE_FROM:
            separator = "," if name == "UV_FIND_LINKS" else " "
            if urls := list(filter(_ON_THE_NETWORK.match, environ.get(name, "").split(separator))):
                variables[name] = separator.join(urls)
        return variables

    @cached_property
    def lists(self) -> dict[str, list[str]]:
        """The files of constraints and the like, by uv's option for them. Each is an absolute path, or a URL."""
        return {option: list(map(self._located, names)) for option, names in list_files(os.environ).items()}

    @property
    def config_file(self) -> Path | None:
        path = config_home(os.environ) / "uv/uv.toml"
        return path if path.is_file() else None

    def setup(
        self, uv: str, cache: str, workspace: str, mirror: str, variables: Mapping[str, str], is_users_machine: bool
    ) -> Setup:
        """How a runtime is to run uv. `variables` are the cell's own, for its index."""
        index = {"UV_DEFAULT_INDEX": self.options.package_index} if self.options.package_index else {}
        return Setup(
            uv,
            cache,
            self.options.most_cache_bytes,
            workspace,
            mirror,
            str(self.root),
            {**index, **variables},
            self.variables,
            dict(self.lists),
            str(self.config_file.parents[1]) if self.config_file else "",
            is_users_machine,
            self.build_constraints,
        )

    def _located(self, name: str) -> str:
        if "://" in name:
            return name
        if not (self.root / name).is_file():
            raise UsageError(
                f"Your settings for pip or uv name {self.root / name} as a list of constraints or overrides, and there "
                "is no such file. Look at PIP_CONSTRAINT, UV_CONSTRAINT, UV_OVERRIDE and pip's configuration."
            )
        return os.path.normpath(self.root / name)
