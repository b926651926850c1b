"""Reading what a check left in its output folder. The files themselves are kept whatever they hold."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from dlmatrix.matrix.model.metric import Metric
from dlmatrix.matrix.results.text import some

_RECORD = re.compile(
    r"(rank-\d+/)?(metrics\.json|warnings\.txt)|(imports|deleted|other_packages)\.json|(cases|whole)-\d+\.jsonl|rank-\d+\.(exit|error)"
)
_MOST_METRICS = 10_000
_MOST_WARNINGS = 50


def is_record(name: str) -> bool:
    """Whether an output file is one that we read. It is read as it was written, as hiding a secret can garble it."""
    return bool(_RECORD.fullmatch(name))


@dataclass
class CheckOutput:
    """The output folders of all of a job's hosts, as far as they were fetched."""

    folder: Path
    redact: Callable[[str], str] = str  # for text from the records that is about to be shortened
    records: dict[str, bytes] = field(default_factory=dict)  # by file name
    warnings: list[str] = field(default_factory=list)
    is_whole: bool = True

    def text(self, name: str) -> str:
        return self.records.get(name, b"").decode(errors="replace")

    def metrics(self, declared: Sequence[Metric] = ()) -> tuple[dict[str, float | str], list[str]]:
        """The metrics of all ranks, with the worst figure for each that is declared. And warnings about the files."""
        files = {file: self._metrics_in(file) for file in self._of_each_rank("metrics.json")}
        metrics: dict[str, float | str] = {}
        for own, _ in reversed(files.values()):
            metrics |= own
        unreadable = [f"unreadable in {file}" for file, (own, warnings) in files.items() if warnings and not own]
        for metric in declared:
            if figures := [own[metric.name] for own, _ in files.values() if metric.name in own]:
                metrics[metric.name] = _worst([*figures, *unreadable], metric)
        return metrics, [warning for _, warnings in files.values() for warning in warnings]

    def _of_each_rank(self, name: str) -> list[str]:
        """The records of this name, the first rank's first."""
        return sorted((file for file in self.records if file.rpartition("/")[2] == name), key=len)

    def _metrics_in(self, file: str) -> tuple[dict[str, float | str], list[str]]:
        """The numbers and strings at the top of one file, and a warning for whatever else it holds."""
        try:
            written = json.loads(self.records[file], parse_constant=str)
        except (ValueError, RecursionError) as error:
            return {}, [f"metrics.json is not JSON ({error}), so the result has no metrics."]
        if not isinstance(written, dict):
            return {}, ['metrics.json is not an object such as {"accuracy": 0.9}, so the result has no metrics.']
        metrics = {name: _metric(value) for name, value in written.items() if type(value) in (int, float, str)}
        warnings = []
        if others := [name for name in written if name not in metrics]:
            warnings.append(f"Only numbers and strings are metrics, so the result leaves out {some(others, 5)}.")
        if len(metrics) > _MOST_METRICS:
            warnings.append(f"The result holds the first {_MOST_METRICS:,} of the {len(metrics):,} in metrics.json.")
        return dict(list(metrics.items())[:_MOST_METRICS]), warnings

    def imports(self) -> dict[str, bool] | None:
        """Whether each module that `health` tried has imported. None if it did not get as far as saying so."""
        try:
            return {module: works is True for module, works in json.loads(self.text("imports.json")).items()}
        except (ValueError, RecursionError, AttributeError):
            return None

    def deleted(self) -> dict[str, tuple[str, ...]] | None:
        """The files that `health` has found deleted from each package."""
        try:
            return {name: tuple(map(str, paths)) for name, paths in json.loads(self.text("deleted.json")).items()}
        except (ValueError, RecursionError, AttributeError, TypeError):
            return None

    def other_packages(self) -> dict[str, str] | None:
        """The versions that `health` has found in the image's other environments."""
        try:
            return {name: str(version) for name, version in json.loads(self.text("other_packages.json")).items()}
        except (ValueError, RecursionError, AttributeError):
            return None

    def own_warnings(self) -> list[str]:
        """The lines of warnings.txt."""
        text = "\n".join(map(self.text, self._of_each_rank("warnings.txt")))
        lines = list(dict.fromkeys(filter(None, map(str.strip, text.splitlines()))))
        if len(lines) > _MOST_WARNINGS:
            return [*lines[:_MOST_WARNINGS], f"warnings.txt has {len(lines) - _MOST_WARNINGS:,} more."]
        return lines


def _worst(figures: Sequence[float | str], metric: Metric) -> float | str:
    """Text is worse than any number."""
    numbers = [figure for figure in figures if not isinstance(figure, str)]
    if len(numbers) < len(figures):
        return next(figure for figure in figures if isinstance(figure, str))
    return min(numbers) if metric.better == "higher" else max(numbers)


def _metric(value: float | str) -> float | str:
    """The value as a result can hold it: text for a number that JSON or a float cannot."""
    if isinstance(value, str):
        return value
    try:
        return value if math.isfinite(value) else str(value)
    except OverflowError:
        return str(value)
