"""The --with packages of a search, as requirements that can be resolved beforehand."""

from __future__ import annotations

import re
import tempfile
import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name

from dlmatrix.container_tests.harness.distributions import Distribution, in_wheel
from dlmatrix.container_tests.harness.stubs import write_stub
from dlmatrix.matrix.analysis.search.outcome import Packages
from dlmatrix.runners.config.project import Project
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

    stubs: Path  # a folder for those
    listed: list[str] = field(default_factory=list)  # requirements and options
    constraints: list[str] = field(default_factory=list)
    own: list[Distribution] = field(default_factory=list)  # installed as they were given, in every trial
    extras: dict[str, str] = field(default_factory=dict)  # that are asked of those, with their brackets
    unread: list[str] = field(default_factory=list)  # the labels of those whose requirements could not be found out

    @classmethod
    def read(
        cls,
        with_packages: Sequence[WithPackage],
        wheels: Mapping[Path, Path],
        metadata_of: Callable[[str], Distribution | None],
        found: Packages,
        searched: Collection[str] | None,
        stubs: Path,
    ) -> ResolverInput:
        """`wheels` are those of the folders that have been built, and `found` is what an ordinary run holds.

        `searched` is None unless some packages' releases are to be tried.
        """
        read = cls(stubs)
        for with_package in with_packages:
            read.constraints += with_package.constraints
            if with_package.path:
                wheel = wheels.get(with_package.path)
                own = (
                    in_wheel(str(wheel))
                    if wheel
                    else _local_metadata(with_package, with_package.path, metadata_of, found)
                )
                read._add_own(with_package.label, own, with_package.extras)
                continue
            for line in with_package.requirements:
                line = re.sub(r"^(-e|--editable)[ =]*", "", line)
                requirement, name = parsed(line), indexed_name_in(line)
                # A library at one version is the subject of `supported`, just as a folder would be.
                is_fixed = line == with_package.label and _FIXED.fullmatch(line)
                is_subject = searched is not None and is_fixed and name not in searched
                if line.startswith("-") or (name and not is_subject):
                    read.listed.append(line.partition(" --hash")[0])
                    continue
                extras = f"[{','.join(requirement.extras)}]" if requirement and requirement.extras else ""
                read._add_own(line, metadata_of(line), extras)
        return read

    def freeing(self, names: Collection[str]) -> ResolverInput:
        """The same, with none of the user's bounds on these packages."""
        own = []
        for distribution in self.own:
            headers = [f"{REQUIRES} {line}" for line in unpinned(requirements_of(distribution), names)]
            headers += [line for line in distribution.headers if line.startswith("Provides-Extra:")]
            own.append(distribution._replace(headers=headers))
        constraints = [line for line in self.constraints if indexed_name_in(line) not in names]
        return replace(self, listed=unpinned(self.listed, names), constraints=constraints, own=own)

    @cached_property
    def lines(self) -> list[str]:
        """What the resolver is given."""
        lines, folder = list(self.listed), Path(tempfile.mkdtemp(dir=self.stubs))
        for own in self.own:
            path = folder / f"{own.stem}-py3-none-any.whl"
            write_stub(own, path)
            lines.append(f"{own.name}{self.extras[own.name]} @ {path.as_uri()}")
        return lines

    @property
    def options(self) -> list[str]:
        """The lines of the requirement files that are no requirements."""
        return [line for line in self.listed if line.startswith("-")]

    @property
    def named(self) -> set[str]:
        """The packages that they ask the index for by name."""
        return set(filter(None, map(indexed_name_in, self.listed)))

    @property
    def from_urls(self) -> set[str]:
        """The packages that the user's own require from an address. They have no releases to search."""
        required = [parsed(line) for own in self.own for line in requirements_of(own)]
        return {canonicalize_name(requirement.name) for requirement in required if requirement and requirement.url}

    def _add_own(self, label: str, own: Distribution | None, extras: str) -> None:
        if own is None:
            self.unread.append(label)
            return
        self.own.append(own)
        # One project may be given twice, as `.` and as `.[test]`.
        names = re.findall(r"[\w.-]+", self.extras.get(own.name, "") + extras)
        self.extras[own.name] = f"[{','.join(names)}]" if names else ""


@contextmanager
def copy_of(with_package: WithPackage) -> Iterator[str]:
    """A file or a folder of --with, somewhere else, as a build leaves files where it ran."""
    with tempfile.TemporaryDirectory() as scratch:
        write_out(with_package.files, Path(scratch))
        yield f"{scratch}/{MIRROR}{with_package.path}"


def _local_metadata(
    with_package: WithPackage, path: Path, metadata_of: Callable[[str], Distribution | None], found: Packages
) -> Distribution | None:
    project = Project(path)
    if path.is_dir() and (static := static_metadata(project, found.get(canonicalize_name(project.name), "0"))):
        return static
    with copy_of(with_package) as copy, suppress(zipfile.BadZipFile):
        return in_wheel(copy) if copy.endswith(".whl") else metadata_of(copy)
    return None
