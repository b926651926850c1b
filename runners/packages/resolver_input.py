"""The --with packages of a search, as requirements that can be resolved beforehand."""

from __future__ import annotations

import re
import tempfile
import zipfile
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.utils import canonicalize_name

from dlmatrix.container_tests.harness.distributions import Distribution, in_wheel
from dlmatrix.container_tests.harness.stubs import write_stub
from dlmatrix.matrix.analysis.search.outcome import Packages
from dlmatrix.runners.config.project import Project
from dlmatrix.runners.packages.index import Index
from dlmatrix.runners.packages.mirror import MIRROR
from dlmatrix.runners.packages.requirements import (
    REQUIRES,
    indexed_name_in,
    parsed,
    requirements_of,
    static_metadata,
    unpinned,
)
from dlmatrix.runners.packages.with_packages import WithPackage
from dlmatrix.runners.support.files import write_out

_FIXED = re.compile(r"[\w.\[\],-]+ *== *[\w.+!-]+|.*git\+.*@[0-9a-f]{40}(#.*)?")


def without(with_packages: Iterable[WithPackage], names: Collection[str]) -> list[WithPackage]:
    """The --with packages, less all that they ask or forbid of these packages."""
    kept = []
    for with_package in with_packages:
        requirements = [line for line in with_package.requirements if indexed_name_in(line) not in names]
        constraints = [line for line in with_package.constraints if indexed_name_in(line) not in names]
        if with_package.path or requirements:
            kept.append(replace(with_package, requirements=requirements, constraints=constraints))
    return kept


@dataclass
class ResolverInput:
    """The values of --with and its like. The user's own packages are read once, and then stood in for by stubs."""

    lines: list[str] = field(default_factory=list)  # for the resolver
    constraints: list[str] = field(default_factory=list)
    own: list[Distribution] = field(default_factory=list)  # installed as they were given, in every trial
    unread: list[str] = field(default_factory=list)  # the labels of those whose requirements could not be found out

    @classmethod
    def read(
        cls, with_packages: Sequence[WithPackage], index: Index, found: Packages, package: str | None, stubs: Path
    ) -> ResolverInput:
        """`found` is what an ordinary run holds. No bound on the `package` whose releases are searched is kept."""
        read = cls()
        for with_package in with_packages:
            read.constraints += [
                line for line in with_package.constraints if not package or indexed_name_in(line) != package
            ]
            if with_package.path:
                own = _local_metadata(with_package, with_package.path, index, found)
                read._add_own(with_package.label, own, with_package.extras, package, stubs)
                continue
            for line in with_package.requirements:
                line = re.sub(r"^(-e|--editable)[ =]*", "", line)
                requirement = parsed(line)
                # A library at one version is the subject of `supported`, just as a folder would be.
                is_subject = (
                    package
                    and line == with_package.label
                    and _FIXED.fullmatch(line)
                    and indexed_name_in(line) != package
                )
                if line.startswith("-") or (indexed_name_in(line) and not is_subject):
                    read.lines += unpinned([line.partition(" --hash")[0]], [package or ""])
                    continue
                extras = f"[{','.join(requirement.extras)}]" if requirement and requirement.extras else ""
                read._add_own(line, index.metadata(line), extras, package, stubs)
        return read

    @property
    def named(self) -> set[str]:
        """The packages that they ask the index for by name."""
        return set(filter(None, map(indexed_name_in, self.lines)))

    def _add_own(self, label: str, own: Distribution | None, extras: str, package: str | None, stubs: Path) -> None:
        if own is None:
            self.unread.append(label)
            return
        self.own.append(own)
        headers = [f"{REQUIRES} {line}" for line in unpinned(requirements_of(own), [package or ""])]
        headers += [line for line in own.headers if line.startswith("Provides-Extra:")]
        path = stubs / f"{own.stem}-py3-none-any.whl"
        write_stub(own._replace(headers=headers), path)
        self.lines.append(f"{own.name}{extras} @ {path.as_uri()}")


def _local_metadata(with_package: WithPackage, path: Path, index: Index, found: Packages) -> Distribution | None:
    project = Project(path)
    if path.is_dir() and (static := static_metadata(project, found.get(canonicalize_name(project.name), "0"))):
        return static
    # From a copy, as a build leaves files where it ran.
    with tempfile.TemporaryDirectory() as scratch:
        write_out(with_package.files, Path(scratch))
        copy = f"{scratch}/{MIRROR}{path}"
        with suppress(zipfile.BadZipFile):
            return in_wheel(copy) if copy.endswith(".whl") else index.metadata(copy)
    return None
