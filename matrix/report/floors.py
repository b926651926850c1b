"""The floors of all of a project's dependencies, for a terminal and as JSON."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version
from tabulate import tabulate

from dlmatrix.matrix.analysis.search.floors import Floors
from dlmatrix.matrix.report.bisection import Effort
from dlmatrix.matrix.report.json_report import as_json
from dlmatrix.matrix.report.supported import SupportReport
from dlmatrix.matrix.results.text import printable

_UPPER_BOUNDS = ("<", "<=", "!=")


@dataclass(frozen=True)
class FloorsReport:
    """Each dependency's own search, and the floors that work together."""

    declared: Sequence[Requirement]  # all of the project's dependencies
    applying: Sequence[Requirement]  # those of them that were searched
    packages: Mapping[str, SupportReport]
    floors: Floors
    notes: Sequence[str]
    effort: Effort

    @property
    def verdict(self) -> str:
        if self.floors.inconclusive:
            return f"Inconclusive. {self.floors.inconclusive}"
        floors = ", ".join(f"{name} {version}" for name, version in self.floors.versions.items())
        return f"{self.effort.subject} works with these floors together: {floors}"

    @property
    def objections(self) -> list[str]:
        """Why the declared ranges cannot be relied on."""
        found = list(filter(None, (report.objection for report in self.packages.values())))
        for name, floor in self.floors.versions.items():
            report = self.packages[name]
            within = list((report.declared or SpecifierSet()).filter(report.support.working, prereleases=True))
            if within and Version(within[0]) < Version(floor):
                found.append(f"The declared floor, {name} {within[0]}, does not work beside the others' floors.")
        return found

    @property
    def dependencies(self) -> list[str]:
        """The project's dependencies, with each floor that was found and no release that was seen to fail."""
        return [self._with_its_floor(one) if one in self.applying else str(one) for one in self.declared]

    def text(self) -> str:
        rows = [
            (name, str(report.declared or "any"), report.support.range or "none", self.floors.versions.get(name, ""))
            for name, report in self.packages.items()
        ]
        table = tabulate(rows, ["package", "declared", "works", "floor"], disable_numparse=True)
        lines = [self.verdict, "", table, ""]
        if not self.floors.inconclusive:
            quoted = ['    "{}",'.format(line.replace('"', "'")) for line in self.dependencies]
            lines += ["For pyproject.toml:", "", "dependencies = [", *quoted, "]", ""]
        on_ranges = filter(None, (report.on_the_declared_range for report in self.packages.values()))
        lines += dict.fromkeys([*on_ranges, *self.objections])
        lines += [f"Warning: {note}" for note in self._warnings]
        return printable("\n".join([*lines, f"It took {self.effort}"]))

    def json(self) -> str:
        return as_json(
            {
                "verdict": self.verdict,
                "inconclusive": self.floors.inconclusive,
                "packages": {name: report.fields for name, report in self.packages.items()},
                "floors": self.floors.versions,
                "dependencies": None if self.floors.inconclusive else self.dependencies,
                "warnings": self._warnings,
                **self.effort.fields,
            }
        )

    @property
    def _warnings(self) -> list[str]:
        return [*(note for report in self.packages.values() for note in report.support.notes), *self.notes]

    def _with_its_floor(self, requirement: Requirement) -> str:
        name = canonicalize_name(requirement.name)
        floor, support = self.floors.versions[name], self.packages[name].support
        parts = [f">={floor}", *(str(part) for part in requirement.specifier if part.operator in _UPPER_BOUNDS)]
        for part in requirement.specifier:
            if part.operator in ("==", "~="):  # each is an upper bound too
                parts.append(_upper_bound(part.operator, part.version))
        for part in SpecifierSet(support.range or ""):
            if part.operator in _UPPER_BOUNDS and Version(part.version) >= Version(floor):
                is_needed = any(
                    SpecifierSet(",".join(parts)).contains(one) and one not in part for one in support.failing
                )
                parts += [str(part)] * is_needed
        changed = Requirement(str(requirement))
        changed.specifier = SpecifierSet()
        text, semicolon, marker = str(changed).partition(";")
        return f"{text}{','.join(dict.fromkeys(parts))}{semicolon}{marker}"


def _upper_bound(operator: str, version: str) -> str:
    if operator == "==" and not version.endswith(".*"):
        return f"<={version}"
    *same, last = Version(version.removesuffix(".*")).release[: -1 if operator == "~=" else None]
    return "<" + ".".join(map(str, [*same, last + 1]))
