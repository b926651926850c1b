"""What each metric is expected to be on each kind of hardware, and the file that holds that."""

from __future__ import annotations

import json
import math
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import NamedTuple

from dlmatrix.matrix.model.metric import Metric
from dlmatrix.matrix.results.merged import MergedCheck
from dlmatrix.matrix.results.result import CellResult, CheckResult, Measurement, Status
from dlmatrix.matrix.results.text import count, figure

FORMAT = 1
ENOUGH_RUNS = 3
_REMEDY = "Write one with the `baseline` command."


class Key(NamedTuple):
    """What a figure belongs to."""

    cell: str  # in a file, it may be a glob
    check: str
    hardware: str
    metric: str

    def __str__(self) -> str:
        return f"{self.metric} of {self.cell}/{self.check} on {self.hardware}"


class Expectation(NamedTuple):
    """One line of the file."""

    expected: float
    unit: str = ""
    runs: int = 0


@dataclass(frozen=True)
class Baseline:
    """The contents of a --baseline file."""

    entries: dict[Key, Expectation]

    @classmethod
    def of(cls, samples: dict[Key, list[Measurement]]) -> Baseline:
        """Expects the median of each metric's runs."""
        entries = {}
        for key, runs in samples.items():
            runs = [run for run in runs if run.metric.unit == runs[-1].metric.unit]
            median = statistics.median(run.value for run in runs)
            entries[key] = Expectation(median, runs[-1].metric.unit, len(runs))
        return cls(entries)

    @classmethod
    def parse(cls, data: bytes) -> Baseline:
        """Reads a file's contents. Raises ValueError with what is wrong, and what to do."""
        try:
            document = json.loads(data, parse_int=float)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"It is not JSON: {error}. {_REMEDY}") from None
        if not (isinstance(document, dict) and isinstance(document.get("baseline"), list)):
            raise ValueError(f'It has no list named "baseline". {_REMEDY}')
        if document.get("format", FORMAT) != FORMAT:
            raise ValueError("It has the format of a newer dlmatrix. Upgrade to read it.")
        entries = {}
        for number, entry in enumerate(document["baseline"], 1):
            key, expectation = _read_entry(number, entry)
            if key in entries:
                raise ValueError(f"It gives {key} twice. Drop one of them.")
            entries[key] = expectation
        return cls(entries)

    def text(self) -> str:
        """The file's contents. Each figure has a line, so that a diff shows which have changed."""
        lines = [
            json.dumps(key._asdict() | expectation._asdict(), ensure_ascii=False)
            for key, expectation in sorted(self.entries.items())
        ]
        return f'{{"format": {FORMAT}, "baseline": [\n ' + ",\n ".join(lines) + "\n]}"

    def for_check(self, cell: str, check: str) -> dict[tuple[str, str], float]:
        """What is expected of one check, by hardware and metric."""
        return {where: entry.expected for where, entry in self._entries_for(cell, check).items()}

    def other_unit(self, cell: str, check: str, metric: Metric) -> str | None:
        """Why its figures for a metric cannot be used, if one is in another unit."""
        for (_, name), entry in self._entries_for(cell, check).items():
            if name == metric.name and entry.unit not in ("", metric.unit):
                declared = metric.unit or "no unit"
                return f"--baseline has {name} of {cell}/{check} in {entry.unit}, and the check has it in {declared}"
        return None

    def applied_to(self, result: CellResult) -> CellResult:
        """The result with its figures beside this baseline's, whichever its run had."""
        checks = []
        for check in result.checks:
            expected = self.for_check(result.cell, check.name) if check.measurements else {}
            figures = [expected.get((check.measured_on or "", one.metric.name)) for one in check.measurements]
            pairs = zip(check.measurements, figures, strict=True)
            checks.append(replace(check, measurements=tuple(replace(one, expected=figure) for one, figure in pairs)))
        return replace(result, checks=tuple(checks))

    def acquits(self, check: CheckResult) -> bool:
        """Whether a check, to which this baseline has been applied, failed only by another."""
        is_within = [one.expected is not None and not one.is_off for one in check.measurements]
        return check.status is Status.FAILED and bool(is_within) and all(is_within)

    def why_void(self, outcome: MergedCheck, needs_figures: bool) -> str | None:
        """Why a pass, to which this baseline has been applied, is no pass by it."""
        for measured in outcome.check.measurements:
            if reason := self.other_unit(outcome.cell.name, outcome.name, measured.metric):
                return reason
            if measured.is_off:
                return "it passed without this --baseline, which its figures fall short of"
            if needs_figures and measured.expected is None:
                return f"--baseline has no {measured.metric.name} for it on {outcome.check.measured_on}"
        return None

    def _entries_for(self, cell: str, check: str) -> dict[tuple[str, str], Expectation]:
        """The entry that says most about the cell wins."""
        matching = [key for key in self.entries if key.check == check and fnmatchcase(cell, key.cell)]
        matching.sort(key=lambda key: (key.cell == cell, len(key.cell.replace("*", ""))))
        return {(key.hardware, key.metric): self.entries[key] for key in matching}


def samples_of(checks: Iterable[MergedCheck]) -> dict[Key, list[Measurement]]:
    """The measurements of those checks that passed, whole and by really running."""
    samples: dict[Key, list[Measurement]] = {}
    for outcome in checks:
        check = outcome.check
        if not check.status.works or check.partial or check.reused_from:
            continue
        for measured in check.measurements:
            key = Key(outcome.cell.name, check.name, check.measured_on or "", measured.metric.name)
            samples.setdefault(key, []).append(measured)
    return samples


def doubts(samples: dict[Key, list[Measurement]]) -> Iterator[str]:
    """A warning for each way in which a baseline of these could give a wrong verdict."""
    if few := [key for key, runs in samples.items() if len(runs) < ENOUGH_RUNS]:
        yield (
            f"There are fewer than {ENOUGH_RUNS} runs of {count(len(few), 'metric')}, such as {few[0]}. "
            "One unusual run would skew every verdict: run the checks again, and then write the baseline anew."
        )
    for key, runs in samples.items():
        if _is_noisy(runs):
            values = [run.value for run in runs]
            yield (
                f"{key} went from {figure(min(values))} to {figure(max(values))}, which its tolerance does not cover. "
                "Use a quieter machine, a wider tolerance, or only the newest build's runs with --latest."
            )


def _is_noisy(runs: Sequence[Measurement]) -> bool:
    metric, median = runs[-1].metric, statistics.median(run.value for run in runs)
    return any(abs(run.value - median) > metric.tolerance * abs(median) for run in runs)


def _read_entry(number: int, entry: object) -> tuple[Key, Expectation]:
    if not isinstance(entry, dict) or not all(isinstance(entry.get(name), str) for name in Key._fields):
        raise ValueError(f"Its entry {number} needs a string for each of {', '.join(Key._fields)}.")
    key, expected, runs = Key(*(entry[name] for name in Key._fields)), entry.get("expected"), entry.get("runs")
    if unknown := sorted(entry.keys() - {*Key._fields, *Expectation._fields}):
        raise ValueError(f'For {key}, "{unknown[0]}" means nothing here. A tolerance or a limit goes in the Metric.')
    if not _is_finite(expected):
        raise ValueError(f'For {key}, "expected" has to be a finite number, with no quotes.')
    return key, Expectation(
        entry["expected"], str(entry.get("unit", "")), int(entry["runs"]) if _is_finite(runs) else 0
    )


def _is_finite(value: object) -> bool:
    return isinstance(value, float) and math.isfinite(value)
