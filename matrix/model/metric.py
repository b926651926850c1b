"""A figure that a check reports, and that can fail it."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from dlmatrix.matrix.model.validation import TEXT, Kind, bad_choices, bad_types

_KINDS = {
    "name": TEXT,
    "better": TEXT._replace(example='"higher" or "lower"'),
    "tolerance": Kind((int, float), "a fraction, such as 0.1 for 10%"),
    "limit": Kind((int, float, type(None)), "a number"),
    "unit": TEXT,
}


@dataclass(frozen=True)
class Metric:
    """A number in the check's metrics.json. It has to be there, and near enough to its baseline and its limit."""

    name: str
    # Not KW_ONLY, whose annotation cattrs cannot read on Python 3.10.
    better: str = field(default="", kw_only=True)  # higher or lower. It has to be given: a guess could pass a slowdown
    tolerance: float = field(default=0.1, kw_only=True)  # how much worse than the baseline it may be, as a fraction
    limit: float | None = field(default=None, kw_only=True)  # the worst that it may be on any hardware
    unit: str = field(default="", kw_only=True)

    def is_past_tolerance(self, value: float, reference: float) -> bool:
        return self._is_worse(value, reference - self._sign * self.tolerance * abs(reference))

    def is_past_limit(self, value: float) -> bool:
        return self.limit is not None and self._is_worse(value, self.limit)

    def _is_worse(self, value: float, bound: float) -> bool:
        # A value that is exactly on the bound must not fail by a rounding error.
        return self._sign * (value - bound) < 0 and not math.isclose(value, bound)

    @property
    def _sign(self) -> int:
        return 1 if self.better == "higher" else -1

    def problems(self) -> Iterator[str]:
        """A sentence for each thing that is wrong with the declaration."""
        if wrong_types := list(bad_types(self, _KINDS)):
            yield from wrong_types
            return
        if not self.name.strip():
            yield "A metric has no name. Give its key in metrics.json."
        if not self.better:
            yield f'The metric {self.name} does not say which way is better. Add better="higher" or better="lower".'
        else:
            yield from bad_choices(f"For the metric {self.name}, better", [self.better], ("higher", "lower"))
        # Nothing that is positive can fall by 100% or more, so such a metric could never fail.
        most = 1 if self.better == "higher" else math.inf
        if not 0 <= self.tolerance < most:
            yield f"For the metric {self.name}, tolerance={self.tolerance!r} is not usable. Give 0.1 for 10%."
        if self.limit is not None and not math.isfinite(self.limit):
            yield f"For the metric {self.name}, limit={self.limit!r} is not usable. Give a finite number."


def metric_problems(metrics: Sequence[Metric]) -> Iterator[str]:
    """A sentence for each thing that is wrong with one check's metrics."""
    if problems := [problem for metric in metrics for problem in metric.problems()]:
        yield from problems
        return
    for name, times in Counter(metric.name for metric in metrics).items():
        if times > 1:
            yield f"The metric {name} is declared twice. Drop one."
