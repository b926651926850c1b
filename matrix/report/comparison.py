"""A comparison, for a terminal, in Markdown and as JSON."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterator

from dlmatrix.matrix.analysis.comparison import Change, ChangeKind, Comparison, MetricChange, metric_changes_of
from dlmatrix.matrix.analysis.difference import ContentsComparison, Difference
from dlmatrix.matrix.analysis.failure_groups import Problem, problems_of
from dlmatrix.matrix.analysis.metrics import difference
from dlmatrix.matrix.analysis.packages import changed_packages, describe_packages
from dlmatrix.matrix.report import contents, markdown, terminal
from dlmatrix.matrix.report.json_report import as_json
from dlmatrix.matrix.results.merged import MergedCheck
from dlmatrix.matrix.results.result import Status
from dlmatrix.matrix.results.text import commit, count, duration, figure, some, what_was_tested

LogOf = Callable[[MergedCheck], str]
_MOST_PACKAGES = 20
_MOST_CASES = 3
_MOST_NAMES = 10


def table(comparison: Comparison, log_of: LogOf) -> str:
    blocks = [terminal.listed(heading, entries) for heading, entries in _sections(comparison, log_of)]
    for pair in _worth_notes(comparison):
        blocks.append(terminal.wrapped(contents.title(pair), indent=0))
        blocks += [terminal.listed(heading, entries) for heading, entries in contents.notes(pair)]
    return "\n\n".join([terminal.wrapped(conclusion(comparison), indent=0), *filter(None, blocks)])


def in_markdown(comparison: Comparison, log_of: LogOf) -> str:
    blocks = [f"**{markdown.escaped(conclusion(comparison))}**", "## Comparison"]
    for heading, entries in _sections(comparison, log_of):
        blocks += markdown.listed(heading, entries)
    for pair in _worth_notes(comparison):
        blocks.append(f"## {markdown.escaped(contents.title(pair))}")
        for heading, entries in contents.notes(pair):
            blocks += markdown.listed(markdown.escaped(heading), entries)
    return markdown.within_limit(blocks)


def in_json(comparison: Comparison, log_of: LogOf) -> str:
    changes = [
        {
            "change": change.kind,
            "cell": change.check.cell.name,
            "check": change.check.name,
            "regression": comparison.is_regression(change),
            "allow": change.allow,
            "likely_cause": _likely_cause(_problems(change, log_of)),
            "before": _side(change.before),
            "after": _side(change.after),
        }
        for change in comparison.changes
    ]
    return as_json(
        {
            "verdict": conclusion(comparison),
            "passed": comparison.passed,
            "changes": changes,
            "contents": [contents.as_data(pair, comparison) for pair in comparison.contents],
            "metrics": list(map(_metric_json, comparison.metric_changes)),
            "warnings": list(dict.fromkeys(_warnings(comparison))),
            "unreadable": [*comparison.before.unreadable, *comparison.after.unreadable],
        }
    )


def conclusion(comparison: Comparison) -> str:
    """The comparison in one line."""
    is_whole = not any(pair.not_compared and pair.is_of_images for pair in comparison.contents)
    verdict = "No regression" if is_whole else "No regression in what could be compared"
    if regressions := comparison.regressions:
        verdict = count(len(regressions), "regression")
    counts = [f"{len(changes)} {kind.value}" for kind in ChangeKind if (changes := comparison.of_kind(kind))]
    counts += _about_contents(comparison)
    if unreadable := comparison.after.unreadable:
        counts.append(f"{count(len(unreadable), 'later result')} could not be read")
    shared = count(len(comparison.shared_cells), "cell")
    is_the_same = all(before.build == after.build for before, after in comparison.pairs if before and after)
    otherwise = "nothing changed" if is_the_same else "no check changed"
    line = f"{verdict}, with {shared} on both sides: {', '.join(counts) or otherwise}."
    if names := list(dict.fromkeys(one.allow for one in regressions if one.allow)):
        also = "" if all(one.allow for one in regressions) else " also"
        line += f" Under --strict it{also} fails for {some(names, _MOST_NAMES)}."
    return line


def _about_contents(comparison: Comparison) -> Iterator[str]:
    if differences := comparison.differences:
        yield f"{count(len(differences), 'difference')} in the contents"
    of_images = [pair for pair in comparison.contents if pair.is_of_images]
    if any(pair.not_compared for pair in of_images):
        yield "some parts not compared" if differences else "the images differ and some parts were not compared"
    elif not differences and any(not pair.is_of_one_image for pair in of_images):
        yield "the images differ but not in what is recorded of them"
    elif not differences and any(pair.before.tested.digest != pair.after.tested.digest for pair in of_images):
        yield "the same image has another digest"


def _worth_notes(comparison: Comparison) -> list[ContentsComparison]:
    return [pair for pair in comparison.contents if pair.differences or (pair.not_compared and pair.is_of_images)]


def _sections(comparison: Comparison, log_of: LogOf) -> Iterator[tuple[str, list[str]]]:
    for kind in ChangeKind:
        changes = comparison.of_kind(kind)
        yield kind.value.capitalize(), [_describe(one, log_of) + _allowance(one.allow, comparison) for one in changes]
    worse = [one for one in dict.fromkeys(comparison.differences) if one.allow and comparison.strict]
    yield "Worse in the contents", [_judged(one, comparison) for one in worse]
    yield "Metrics", [f"{change.check.label}: {_describe_metric(change)}" for change in comparison.metric_changes]
    yield "Warnings", list(dict.fromkeys(_warnings(comparison)))
    yield "Tested", list(dict.fromkeys(_tested(comparison)))
    unreadable = [*comparison.before.unreadable, *comparison.after.unreadable]
    yield "Unreadable, and so left out", [f"{path}: {why}" for path, why in unreadable]


def _judged(difference: Difference, comparison: Comparison) -> str:
    manager = f" in {difference.manager}" if difference.manager else ""
    return contents.describe(difference) + manager + _allowance(difference.allow, comparison)


def _allowance(name: str | None, comparison: Comparison) -> str:
    """What to type if a regression is intended."""
    if not (name and comparison.strict):
        return ""
    return f" [--allow {shlex.quote(name)}]" if comparison.needs_allowing(name) else " [allowed]"


def _describe(change: Change, log_of: LogOf) -> str:
    before, after, label = change.before, change.after, change.check.label
    if change.kind is ChangeKind.SLOWED and before and after:
        if worse := [metric for metric in metric_changes_of(before, after) if metric.is_past_tolerance]:
            return f"{label}: {'; '.join(map(_describe_metric, worse))}"
        return f"{label}: {duration(before.check.seconds)} -> {duration(after.check.seconds)}"
    text = f"{label}: {_status(before)} -> {_status(after)}"
    problems = _problems(change, log_of)
    if cases := [f"{problem.case.name}: {problem.error}" for problem in problems if problem.case]:
        text += f" ({some(cases, _MOST_CASES)})"
    elif after and after.check.reason:
        text += f" ({after.check.reason})"
    if cause := _likely_cause(problems):
        text += f". Likely cause: {cause}"
    return text


def _describe_metric(change: MetricChange) -> str:
    metric, before, after = change.metric, change.before, change.after
    return f"{metric.name} {figure(before)} -> {figure(after, metric.unit)} ({difference(before, after)})"


def _metric_json(change: MetricChange) -> dict[str, object]:
    return {
        "cell": change.check.cell.name,
        "check": change.check.name,
        "hardware": change.check.check.measured_on,
        "metric": change.metric,
        "before": change.before,
        "after": change.after,
        "past_tolerance": change.is_past_tolerance,
    }


def _status(check: MergedCheck | None) -> str:
    if check is None:
        return "absent"
    if check.accelerator:
        return f"{check.status.value} on {check.accelerator}"
    return check.status.value


def _problems(change: Change, log_of: LogOf) -> list[Problem]:
    if not change.after or change.after.status is not Status.FAILED:
        return []
    return problems_of(change.after.check, log_of(change.after))


def _likely_cause(problems: list[Problem]) -> str | None:
    causes = dict.fromkeys(problem.diagnosis.cause for problem in problems if problem.diagnosis)
    return "; ".join(causes) or None


def _warnings(comparison: Comparison) -> Iterator[str]:
    """Both sides' warnings about dates, and those of the later results."""
    if comparison.allowed and not comparison.strict:
        yield "--allow has no effect without --strict."
    else:
        yield from (f"--allow {glob} matches no regression." for glob in comparison.unused_globs)
    yield from comparison.before.warnings
    yield from comparison.after.warnings
    for merged in comparison.after.merged:
        yield from (f"{merged.cell.name}: {sentence}" for sentence in merged.warnings)
    for outcome in comparison.after.outcomes():
        yield from (f"{outcome.label}: {sentence}" for sentence in outcome.check.warnings)


def _tested(comparison: Comparison) -> Iterator[str]:
    for before, after in comparison.pairs:
        if not (before and before.latest and after and after.latest):
            continue
        if not (before.tested.confirmed or after.tested.confirmed):
            continue
        old, new, cell = before.latest, after.latest, after.cell
        text = " ".join([cell.framework, cell.version, cell.processor, *cell.labels]) + ": "
        if before.build == after.build:
            text += f"{what_was_tested(new)}, both times."
        else:
            text += f"{what_was_tested(old)} -> {what_was_tested(new)}."
            if any(one.tested.digest and one.tested.added for one in (old, new)):
                # An image's contents leave out what went on top.
                text += f" {describe_packages(changed_packages(old, new), _MOST_PACKAGES)}"
        if old.git and new.git and old.git != new.git:
            text += f" Commit {commit(old.git)} -> {commit(new.git)}."
        yield text


def _side(check: MergedCheck | None) -> dict[str, object] | None:
    if check is None:
        return None
    return {
        "status": check.status,
        "reason": check.check.reason,
        "seconds": check.check.seconds,
        "accelerator": check.accelerator,
        "tested": check.file and check.file.result.tested,
        "git": check.file and check.file.result.git,
    }
