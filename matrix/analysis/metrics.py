"""Holding a check's metrics against their limits and their baseline."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from dlmatrix.matrix.model.metric import Metric
from dlmatrix.matrix.results.result import CheckResult, Failure, Measurement, Status
from dlmatrix.matrix.results.text import figure, shortened, some

Expected = Mapping[tuple[str, str], float]  # by hardware and metric


def measure(run: Callable[[], CheckResult], metrics: Sequence[Metric], expected: Expected | None) -> CheckResult:
    """Runs a check, and judges its metrics. One that is off fails it only if a second run finds the same.

    `expected` is None without --baseline.
    """
    first = _with_measurements(run(), metrics, expected)
    if not any(measured.is_off for measured in first.measurements):
        return first
    second = _with_measurements(run(), metrics, expected)
    if not second.measurements:
        return second
    both = list(zip(first.measurements, second.measurements, strict=True))
    if confirmed := [_off_twice(one, other) for one, other in both if one.is_off and other.is_off]:
        return _failed(second, "; ".join(confirmed))
    noise = [_off_once(one, other) for one, other in both if one.is_off or other.is_off]
    kept = tuple(one if other.is_off else other for one, other in both)
    values = second.metrics | {measured.metric.name: measured.value for measured in kept}
    return replace(second, metrics=values, measurements=kept, warnings=(*second.warnings, *noise))


def describe(measured: Measurement) -> str:
    """A measurement, and how it stands to its baseline."""
    metric = measured.metric
    text = f"{metric.name} {figure(measured.value, metric.unit)}"
    if measured.expected is None:
        return text
    return f"{text} ({difference(measured.expected, measured.value)} on its baseline of {figure(measured.expected)})"


def difference(before: float, after: float) -> str:
    """The difference, with its sign: as a percentage, unless it began at nothing."""
    if before == 0:
        return f"{after:+.4g}"
    return f"{(after - before) / abs(before):+.1%}"


def _with_measurements(result: CheckResult, metrics: Sequence[Metric], expected: Expected | None) -> CheckResult:
    """The result of one run, with a measurement for every metric or else for none."""
    if metrics and result.status is Status.XFAILED:
        return replace(result, warnings=(*result.warnings, "No metric was judged, as the check met a known issue."))
    if not (metrics and result.status.works):
        return result
    values = {name: value for name, value in result.metrics.items() if not isinstance(value, str)}
    if unusable := [_why_unusable(metric.name, result) for metric in metrics if metric.name not in values]:
        if not result.partial:
            return _failed(result, "; ".join(unusable))
        warning = f"No metric was judged, as --pytest-args may have left out the cases that measure: {unusable[0]}."
        return replace(result, warnings=(*result.warnings, warning))
    hardware, known = result.measured_on or "", expected or {}
    measurements = [Measurement(metric, values[metric.name], known.get((hardware, metric.name))) for metric in metrics]
    warnings = list(result.warnings)
    unjudged = [measured.metric.name for measured in measurements if measured.expected is None]
    if unjudged and expected is not None:
        warnings.append(_no_baseline(unjudged, hardware, expected))
    return replace(result, measurements=tuple(measurements), warnings=tuple(warnings))


def _why_unusable(name: str, result: CheckResult) -> str:
    if name in result.metrics:
        return f"the metric {name} is {shortened(repr(result.metrics[name]), 60)}, which is not a finite number"
    return f"it wrote no number named {name} to $DLMATRIX_JOB_OUTPUT/metrics.json"


def _no_baseline(names: Sequence[str], hardware: str, expected: Expected) -> str:
    text = f"--baseline has no {some(names, 5)} for this check on {hardware}, so a slowdown would pass."
    if others := sorted({other for other, name in expected if name in names}):
        text += f" It has figures for: {'; '.join(others[:3])}."
    return text


def _failed(result: CheckResult, reason: str) -> CheckResult:
    return replace(result, status=Status.FAILED, reason=reason, failure=Failure("metric", error=reason))


def _both_values(first: Measurement, second: Measurement) -> str:
    metric = first.metric
    return f"{metric.name} was {figure(first.value)} and then {figure(second.value, metric.unit)}"


def _off_twice(first: Measurement, second: Measurement) -> str:
    return f"{_both_values(first, second)}, {_bound_broken_by(second)}"


def _off_once(first: Measurement, second: Measurement) -> str:
    bound = _bound_broken_by(first if first.is_off else second)
    return f"{_both_values(first, second)}. Only one of those is {bound}, so that counts as noise."


def _bound_broken_by(measured: Measurement) -> str:
    metric = measured.metric
    side = "below" if metric.better == "higher" else "above"
    if metric.limit is not None and metric.is_past_limit(measured.value):
        return f"{side} its limit of {figure(metric.limit, metric.unit)}"
    assert measured.expected is not None
    return (
        f"{side} its baseline of {figure(measured.expected, metric.unit)} by more than {100 * metric.tolerance:g}% "
        f"({difference(measured.expected, measured.value)})"
    )
