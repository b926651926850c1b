"""The report's sections, in order. The terminal, Markdown and the page each lay out this one list."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from heapq import nlargest
from typing import NamedTuple

from dlmatrix.matrix.analysis.failure_groups import NO_REASON, Cause
from dlmatrix.matrix.analysis.history import Flaky, History, Streak
from dlmatrix.matrix.analysis.metrics import describe
from dlmatrix.matrix.analysis.packages import describe_floors, describe_packages
from dlmatrix.matrix.analysis.search.past_runs import bisect_command
from dlmatrix.matrix.report import contents
from dlmatrix.matrix.report.model import Report
from dlmatrix.matrix.results.merged import LONG_AGO, MergedCell, MergedCheck
from dlmatrix.matrix.results.result import OwnLine, Status
from dlmatrix.matrix.results.text import (
    age,
    commit,
    count,
    date_and_time,
    day,
    dollars,
    duration,
    some,
    what_was_tested,
    worst_first,
)

OLD_AFTER = timedelta(days=30)
_MOST_NAMES = 8
_MOST_CASES = 20
_MOST_CHANGES = 40
_EXCERPT_LINES = 15


class Place(NamedTuple):
    """A cell, which the page links to, and what in it is meant."""

    cell: str
    note: str = ""

    def __str__(self) -> str:
        if self.note:
            return f"{self.cell} ({self.note})"
        return self.cell


@dataclass(frozen=True)
class Entry:
    """One item of a section."""

    text: str
    places: Sequence[Place] = ()
    runs: Sequence[Status] = ()  # oldest first
    details: Sequence[str] = ()
    command: str | None = None  # that puts it right

    def line(self, most_places: int, symbols: Mapping[Status, str]) -> str:
        """The entry as one line of text, with a symbol for each run."""
        places = some(list(map(str, self.places)), most_places)
        if self.runs:
            return f"{''.join(symbols[status] for status in self.runs)} {places}"
        text = " ".join([self.text, *self.details])
        if places:
            text += f" In: {places}" if text.endswith(".") else f": {places}"
        if self.command:
            text += f". To end it: {self.command}"
        return text


@dataclass(frozen=True)
class FailureEntry:
    """One cause, with an example of it in enough detail to act on."""

    status: Status
    heading: str
    extent: str
    places: Sequence[Place]
    own_line: OwnLine | None
    remedy: str | None
    example: str | None  # its name and its error, unless the heading has said that
    excerpt: Sequence[str]
    log: str | None
    rerun: str | None
    bisect: str | None  # the command that finds what broke it, if it has passed before

    def where(self, most_cells: int) -> str:
        """The cells, each with its checks and cases. What is the same in all is said once."""
        notes = {place.note for place in self.places}
        if len(self.places) > 1 and len(notes) == 1:
            return f"{some([place.cell for place in self.places], most_cells)} (in each, {notes.pop()})"
        return some(list(map(str, self.places)), most_cells)


@dataclass(frozen=True)
class Section:
    """A heading, and either entries or failures."""

    key: str
    heading: str
    entries: Sequence[Entry] = ()
    failures: Sequence[FailureEntry] = ()
    urgent: bool = False  # it goes above the grid
    is_detail: bool = False  # a terminal shows it only with --verbose


def sections(report: Report, most_packages: int | None = None) -> list[Section]:
    """Every section that has something to say, the bad news first."""
    leftovers = [
        Entry(what, [Place(cell) for cell in cells], command=cleanup)
        for (what, cleanup), cells in report.left_behind.items()
    ]
    unreadable = [Entry(f"{path}: {why}") for path, why in report.results.unreadable]
    notable = "Let through by the gate" if report.gate else "Known issues and retries"
    every = [
        Section("leftovers", "TEARDOWN FAILED: these may still be running, and cost money", leftovers, urgent=True),
        Section("unreadable", "Unreadable, and so left out", unreadable, urgent=True),
        Section("failures", "Failures, by cause", failures=[_failure(cause, report) for cause in report.causes]),
        Section("warnings", "Warnings", list(_warnings(report))),
        Section("since", "Failing since", list(_failing_since(report, most_packages))),
        Section("boundaries", "Version boundaries", list(_boundaries(report, most_packages))),
        Section("deprecations", "New deprecations", list(_deprecations(report))),
        Section("flaky", "Flaky", list(_flaky(report))),
        Section("not-run", "Not run", list(_not_run(report))),
        Section("impossible", "Skipped combinations", list(_impossible(report))),
        Section("old", "Old results", list(_old_results(report))),
        Section("older", "Older builds", list(_older_builds(report))),
        Section("notable", notable, list(_notable(report))),
        Section(
            "recent",
            "Recent runs, oldest first",
            [_recent_runs(history) for history in report.histories],
            is_detail=True,
        ),
        Section("images", "Changes since the image before", list(_image_changes(report)), is_detail=True),
        Section("floors", "Floors", list(_floors(report))),
        Section("metrics", "Metrics", list(_metrics(report)), is_detail=True),
        Section("cases", "Test cases", list(_cases(report)), is_detail=True),
        Section("accelerators", "Accelerators", list(_accelerators(report)), is_detail=True),
        Section("tested", "Tested", list(_tested(report)), is_detail=True),
        Section("spending", "Time and cost", [Entry(line) for line in time_and_cost(report)], is_detail=True),
    ]
    return [section for section in every if section.entries or section.failures]


def _places(named: Iterable[tuple[str, str | None]]) -> list[Place]:
    """Gathers names under their cells."""
    cells: dict[str, dict[str, None]] = {}
    for cell, name in named:
        names = cells.setdefault(cell, {})
        if name:
            names[name] = None
    return [Place(cell, some(list(names), _MOST_NAMES)) for cell, names in cells.items()]


def _featured(report: Report) -> Iterator[MergedCell]:
    for builds in report.featured.values():
        yield from builds


def _failure(cause: Cause, report: Report) -> FailureEntry:
    named = []
    for check, problem in cause.members:
        name = check.name_and_place
        if problem.case:
            name += f": {problem.case.name}"
        if report.is_from_an_older_build(check):
            name += " in an older build"
        named.append((check.cell.name, name))
    check, problem = cause.members[0]
    remedy = example = None
    if cause.diagnosis:
        remedy = cause.diagnosis.remedy
        example = f"{problem.case.name if problem.case else check.label}: {problem.error}"
    return FailureEntry(
        cause.status,
        cause.heading,
        cause.extent,
        _places(named),
        problem.own_line,
        remedy,
        example,
        report.excerpt(check, problem, _EXCERPT_LINES),
        check.log_path,
        check.check.rerun,
        next(_bisect_commands(cause, report), None),
    )


def _bisect_commands(cause: Cause, report: Report) -> Iterator[str]:
    failing = {(check.cell, check.name) for check in cause.checks if check.status is Status.FAILED}
    for history in report.histories:
        for streak in history.streaks:
            names = [name for name in streak.checks if (history.cell, name) in failing]
            if names and (command := bisect_command(streak, names[0])):
                yield command


def _warnings(report: Report) -> Iterator[Entry]:
    for sentence, where in report.warnings.items():
        yield Entry(sentence, _places((cell.name, check) for cell, check in where))


def _failing_since(report: Report, most_packages: int | None) -> Iterator[Entry]:
    alike: dict[str, list[Place]] = {}
    for history in report.histories:
        for streak in history.streaks:
            alike.setdefault(describe_streak(streak, most_packages), []).append(Place(history.cell.name, streak.names))
    for text, places in alike.items():
        yield Entry(text, places)


def describe_streak(streak: Streak, most_packages: int | None = None) -> str:
    """Says when a run of failures began, and what changed then."""
    first = streak.first_failure
    is_one_day = streak.last_pass and day(streak.last_pass.last_active) == day(first.last_active)
    when = date_and_time if is_one_day else day
    text = f"Failing since {when(first.last_active)}, in {count(streak.failures, 'run')}"
    if streak.last_pass is None:
        return f"{text}, with no pass just before."
    text += f"; last passed on {when(streak.last_pass.last_active)}."
    before, after = streak.last_pass.result.git, first.result.git
    if before and after and before != after:
        text += f" The commit went from {commit(before)} to {commit(after)}."
    return f"{text} {describe_packages(streak.packages, most_packages)}"


def _boundaries(report: Report, most_packages: int | None) -> Iterator[Entry]:
    for boundary in report.boundaries:
        yield Entry(f"{boundary}. {describe_packages(boundary.packages, most_packages)}")


def _deprecations(report: Report) -> Iterator[Entry]:
    for new in report.deprecations:
        text = f"{str(new.deprecation).rstrip('.')}. Not in {new.not_in.name}."
        yield Entry(text, _places((check.cell.name, None) for check in new.checks))


def _flaky(report: Report) -> Iterator[Entry]:
    for history in report.histories:
        for flaky in history.flaky:
            yield Entry(describe_flaky(flaky), [Place(history.cell.name, flaky.check)])


def describe_flaky(flaky: Flaky) -> str:
    return f"Passed after a failure with nothing changed, {count(flaky.times, 'time')} in {count(flaky.tries, 'run')}"


def _not_run(report: Report) -> Iterator[Entry]:
    by_reason: dict[str, list[tuple[str, str]]] = {}
    for check in report.results.outcomes(Status.NOT_RUN):
        by_reason.setdefault(check.check.reason or NO_REASON, []).append((check.cell.name, check.name_and_place))
    for reason, named in by_reason.items():
        yield Entry(reason, _places(named))
    if partial := [(check.cell.name, check.name) for check in report.results.checks() if check.check.partial]:
        yield Entry("the cases that --pytest-args left out", _places(partial))


def _impossible(report: Report) -> Iterator[Entry]:
    by_reason: dict[str, list[tuple[str, None]]] = {}
    for merged in report.results.merged:
        if reason := merged.impossible:
            by_reason.setdefault(reason, []).append((merged.cell.name, None))
    for reason, named in by_reason.items():
        yield Entry(f"It {reason}.", _places(named))


def _old_results(report: Report) -> Iterator[Entry]:
    if report.now is None:
        return
    dated = sorted((merged.oldest_verdict, merged.cell.name) for merged in report.newest.values())
    by_age: dict[str, list[tuple[str, None]]] = {}
    for moment, cell in dated:
        if moment != LONG_AGO and report.now - moment > OLD_AFTER:
            by_age.setdefault(age(report.now - moment), []).append((cell, None))
    for span, named in by_age.items():
        yield Entry(f"{span} old", _places(named))


def _notable(report: Report) -> Iterator[Entry]:
    """The checks that fail no session, but that a reader should know of, by their reason."""
    by_reason: dict[str, list[tuple[str, str]]] = {}
    outcomes = report.results.outcomes(Status.XFAILED, Status.FLAKY, Status.XPASSED)
    for outcome in sorted(outcomes, key=lambda outcome: outcome.status.rank):
        reason = outcome.check.reason or NO_REASON
        if outcome.status is Status.FLAKY:
            reason = "passed on a retry"
        named = outcome.cell.name, outcome.name_and_place
        by_reason.setdefault(f"{outcome.status.value}, {reason}", []).append(named)
    for text, names in by_reason.items():
        yield Entry(text, _places(names))


def _recent_runs(history: History) -> Entry:
    recent = history.recent
    note = f"{history.kind}, since {day(recent[0].last_active)}"
    return Entry("", [Place(history.cell.name, note)], [history.status_of(file) for file in recent])


def _image_changes(report: Report) -> Iterator[Entry]:
    for change in report.image_changes:
        details = [f"{heading}: {some(lines, _MOST_CHANGES)}." for heading, lines in contents.notes(change) if lines]
        yield Entry(f"{contents.title(change)}.", [Place(cell) for cell in change.cells], details=details)


def _floors(report: Report) -> Iterator[Entry]:
    alike: dict[str, list[tuple[str, None]]] = {}
    for merged in report.newest.values():
        if merged.latest and (sentences := describe_floors(merged.latest)):
            alike.setdefault(" ".join(sentences), []).append((merged.cell.name, None))
    for text, named in alike.items():
        yield Entry(text, _places(named))


def _metrics(report: Report) -> Iterator[Entry]:
    """The declared metrics, each beside its baseline if it was held against one."""
    for merged in _featured(report):
        for outcome in (outcome for check in merged.checks for outcome in check.everywhere):
            if figures := list(map(describe, outcome.check.measurements)):
                name = f"{report.titles[merged]}/{outcome.name}"
                yield Entry(f"{name} on {outcome.check.measured_on}: {some(figures, _MOST_NAMES)}")


def _cases(report: Report) -> Iterator[Entry]:
    """The tests within each check that is a pytest file or folder."""
    for merged in _featured(report):
        for check in merged.checks:
            cases = check.check.cases
            if len(cases) > _MOST_CASES and all(case.status is Status.PASSED for case in cases):
                yield Entry(f"{report.titles[merged]}/{check.name}: all {len(cases):,} passed")
            elif named := [f"{case.name} {case.status.value}" for case in worst_first(cases)]:
                yield Entry(f"{report.titles[merged]}/{check.name}: {some(named, _MOST_CASES)}")


def _accelerators(report: Report) -> Iterator[Entry]:
    by_model: dict[str, list[tuple[str, str]]] = {}
    for merged in _featured(report):
        for model, status in merged.accelerators.items():
            by_model.setdefault(model, []).append((merged.cell.name, status.value))
    for model, named in sorted(by_model.items()):
        yield Entry(model, _places(named))


def _tested(report: Report) -> Iterator[Entry]:
    """Each thing that was tested, and its cells. A cell that tested several gives its status on each."""
    things: dict[str, list[tuple[str, str | None]]] = {}
    for merged in _featured(report):
        if (result := merged.latest) and not merged.impossible:
            thing = what_was_tested(result)
            if result.git:
                thing += f", at commit {commit(result.git)}"
            note = None
            if len(report.results.cells[merged.cell]) > 1:
                note = f"{merged.status.value}, {day(merged.last_active)}"
            things.setdefault(thing, []).append((merged.cell.name, note))
    for thing, named in things.items():
        yield Entry(thing, _places(named))


def _older_builds(report: Report) -> Iterator[Entry]:
    if others := len(report.results.merged) - sum(map(len, report.featured.values())):
        yield Entry(f"Older builds of cells count too: {others:,} of them. With --latest they are only history.")


def time_and_cost(report: Report) -> Iterator[str]:
    totals = report.totals
    parts = {"checks": totals.check_seconds, **totals.phase_seconds}
    times = ", ".join(f"{name} {duration(seconds)}" for name, seconds in parts.items())
    yield f"Time, summed over {count(totals.runs, 'run')}: {times}"
    checks = report.results.checks()
    ran = [check for check in checks if not check.check.reused_from]
    if reused := len(checks) - len(ran):
        yield f"Reused from earlier runs, and not counted again: {count(reused, 'check')}"
    if slowest := _slowest(ran):
        yield f"Slowest: {slowest}"
    if totals.usd_by_type:
        types = ", ".join(f"{name} {dollars(usd)}" for name, usd in totals.usd_by_type.items())
        yield f"Estimated cost: {dollars(totals.usd)} ({types})"
        by_run: dict[str, float] = defaultdict(float)
        for file in reversed(report.results.files):
            by_run[file.result.run_id] += file.result.cost_usd
        if len(by_run) > 1:
            runs = [f"{run} {dollars(usd)}" for run, usd in by_run.items() if usd]
            yield f"By run, the newest first: {some(runs, _MOST_NAMES)}"
    else:
        yield "Cost: none recorded"


def _slowest(checks: Iterable[MergedCheck]) -> str:
    slowest = nlargest(3, checks, key=lambda check: check.check.seconds)
    return ", ".join(f"{check.label} {duration(check.check.seconds)}" for check in slowest if check.check.seconds)
