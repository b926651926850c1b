"""From --good and --bad to the days, tags, releases or runs that a bisection searches."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from functools import cache, cached_property
from pathlib import Path

from packaging.version import InvalidVersion, Version

from dlmatrix.matrix.analysis.packages import with_companions
from dlmatrix.matrix.analysis.search.bisection import Question
from dlmatrix.matrix.analysis.search.culprits import Stacks, releases_between
from dlmatrix.matrix.analysis.search.halving import Row
from dlmatrix.matrix.analysis.search.outcome import THE_CELL, Packages, Stack
from dlmatrix.matrix.analysis.search.past_runs import PastRuns, other_differences
from dlmatrix.matrix.analysis.search.tags import series
from dlmatrix.matrix.errors import UsageError, did_you_mean
from dlmatrix.matrix.model.image_uri import Reference, without_tag
from dlmatrix.matrix.results.result import CellResult
from dlmatrix.runners.config.runner_table import RUNNERS
from dlmatrix.runners.packages.index import Unresolvable
from dlmatrix.runners.search.stack_builder import StackBuilder
from dlmatrix.runners.search.trials import TrialExecutor
from dlmatrix.runners.store.writer import now
from dlmatrix.runners.support.errors import NoVerdict

_DATE = re.compile(r"\d{4}-\d\d?-\d\d?")
_TAG = re.compile(r"\w[\w.-]{0,127}")
_FURTHEST_BACK = timedelta(days=2047)  # eleven strides
_FORMS = "Give two dates like 2024-06-01, two run ids in --results, two tags of an image, or two versions of --package."


@dataclass
class QuestionBuilder:
    """Works out the question. A bad end that is not given is the newest, and a good one is searched for."""

    executor: TrialExecutor
    past: PastRuns
    scratch: Path
    notes: list[str] = field(default_factory=list)  # for the report

    def question(self) -> Question:
        settings = self.executor.context.settings
        good, bad = settings.good, settings.bad
        given = [end for end in (good, bad) if end]
        if good and good == bad:
            raise UsageError(f"--good and --bad are both {good}. {_FORMS}")
        if settings.package:
            return self._of_releases(good, bad)
        if all(end in self.past.ids for end in given):
            return self._of_runs(good, bad)
        if all(map(_DATE.fullmatch, given)):
            return self._of_days(_day(good) if good else None, _day(bad) if bad else now().date())
        if any(end in self.past.ids or _DATE.fullmatch(end) for end in given):
            raise UsageError(f"--good {good} and --bad {bad} are not of one kind. {_FORMS}{self._like_a_run(given)}")
        return self._of_tags(self._image_named(given), good and _tag(good), bad and _tag(bad))

    @cached_property
    def _builder(self) -> StackBuilder:
        builder = StackBuilder(self.executor, self.executor.look(), self.scratch)
        self.notes += builder.caveats()
        return builder

    def _of_releases(self, good: str | None, bad: str | None) -> Question:
        for end in filter(None, (good, bad)):
            _version(end)
        builder = self._builder
        package, releases = str(builder.package), builder.releases()
        if not bad:
            usual = builder.usual.packages.get(package, "").partition("+")[0]
            has_moved_on = usual and not (good and _version(usual) <= _version(good))
            bad = usual if has_moved_on else str(releases[-1])
        if good and _version(good) == _version(bad):
            raise UsageError(f"No release of {package} is newer than {good}. Give --bad, or an earlier --good.")
        listed = {release: str(release) for release in builder.index.releases(package)}
        good, bad = good and listed.get(_version(good), good), listed.get(_version(bad), bad)
        if good:
            names = releases_between(releases, good, bad)
        else:
            names = [*(str(release) for release in releases if release < _version(bad)), bad]
        stack_of = self._resolving(builder.at_release, f"{package} ", *filter(None, (bad, good)))
        return Question(
            Row(names, stack_of, f"{package} "), bool(good), lambda *_: builder.resolved, "release", package
        )

    def _of_days(self, good: date | None, bad: date) -> Question:
        if bad > now().date():
            raise UsageError(f"--bad {bad} is in the future. Leave it out to mean today.")
        if good and good >= bad:
            raise UsageError(f"--good {good} has to be before --bad {bad}.")
        resolved = self._builder.resolved
        if not (resolved.wheels or resolved.resolver_input.lines or resolved.companions):
            raise UsageError(
                f"{self._builder.usual.tested.image or '--python'} is the same on every day, and nothing goes on top "
                "of it. Give two tags, or --package with two versions. For tags that are dates, write :2024-06-01."
            )
        self.notes += resolved.caveats()
        first = good or bad - _FURTHEST_BACK
        names = [str(first + timedelta(days)) for days in range((bad - first).days + 1)]
        stack_of = self._resolving(lambda day: resolved.on(_day(day)), "the packages of ", str(bad))
        is_known = bool(good and stack_of(str(good)))
        if good and not is_known:
            self.notes.append(f"The requirements do not resolve on {good}, so it stepped back from {bad} instead.")
        return Question(Row(names, stack_of), is_known, lambda *_: resolved, "day")

    def _resolving(self, make: Callable[[str], Stack], prefix: str, *ends: str) -> Callable[[str], Stack | None]:
        """Gives each name's stack, or None where it does not resolve. The `ends` have to."""

        @cache
        def stack_of(name: str) -> Stack | None:
            try:
                return make(name)
            except Unresolvable as why:
                if name in ends:
                    raise UsageError(f"It cannot install {prefix}{name}: {why} Give another --good or --bad.") from None
                return None

        for end in ends:
            stack_of(end)
        return stack_of

    def _of_tags(self, image: str, good: str | None, bad: str | None) -> Question:
        repository, registry = without_tag(image), self.executor.runner.registry()
        try:
            tags = registry.tags(f"{repository}:{bad or good}")
        except NoVerdict as problem:
            if not (good and bad):
                raise
            tags = []
            self.notes.append(f"No tag between the two was tried. {problem}")
        names = series(tags, good, bad)
        if len(names) < 2:
            raise UsageError(f"{repository} has no other tag like {names[0]} to set beside it. {_FORMS}")

        @cache
        def stack_of(tag: str) -> Stack | None:
            uri = f"{repository}:{tag}"
            try:
                return Stack(registry.digest(uri) or uri, image=uri)
            except NoVerdict as problem:
                if tag in (good, bad):
                    raise UsageError(f"{problem}{did_you_mean(tag, tags)}{self._like_a_run([tag])}") from None
                return None

        for end in filter(None, (bad, good)):
            stack_of(end)
        return Question(Row(names, stack_of), bool(good), self._on_images, "tag")

    def _on_images(self, stack: Stack, found: Packages) -> Stacks:
        base = replace(stack, pins=frozenset(), packages={})
        return StackBuilder(self.executor, self.executor.seen(base), self.scratch).layered(stack, found)

    def _image_named(self, ends: list[str]) -> str:
        """The image whose tags these are: one that they name in full, or else the cell's."""
        named = {without_tag(end) for end in ends if ":" in end} - {""}
        if len(named) > 1:
            raise UsageError(f"{' and '.join(ends)} are not of one repository. {_FORMS}")
        runner, settings, image = self.executor.runner, self.executor.context.settings, self.executor.job.image
        if uri := next(iter(named), None) or settings.image or runner.asked_for(replace(image, wheels=())).image:
            return uri
        raise UsageError(
            f"{ends[0]} is no date and no run in {settings.results}, and the cell has no image that it could be "
            f"a tag of. {_FORMS}{self._like_a_run(ends)}"
        )

    def _like_a_run(self, ends: list[str]) -> str:
        return "".join(did_you_mean(end, self.past.ids) for end in ends if end not in self.past.ids)

    def _of_runs(self, good_id: str | None, bad_id: str | None) -> Question:
        for run_id in filter(None, (good_id, bad_id)):
            if not self.past.has_verdict(run_id):
                raise UsageError(f"Run {run_id} has no verdict on {self.executor.job.name}. Name a run that has one.")
        good, bad = self.past.ends(good_id, bad_id)
        if good and not bad:
            raise UsageError(f"No run in --results has a failure of {self.executor.job.name}. Run it, or give --bad.")
        if not (good and bad):
            return self._with_no_pass(bad)
        self.executor.context.progress.say(f"It passed in run {good.run_id}, and failed in run {bad.run_id}.")
        self._require_like_this_command(good, bad)
        self.notes += other_differences(good, bad)
        builder = StackBuilder(self.executor, bad, self.scratch)
        self.notes += builder.caveats()
        if builder.is_built_from_wheels:
            check = [self.executor.job.check.name]
            stacks = {run.run_id: builder.resolved.holding(with_companions(run, check)) for run in (good, bad)}
            return Question(Row(list(stacks), stacks.get, "run "), True, lambda *_: builder.resolved, "run")
        images = [self._image_of(run) for run in (good, bad)]
        tags = list(map(_tag_of, images))
        is_one_repository = len({without_tag(image or "") for image in images}) == 1
        if all(tags) and tags[0] != tags[1] and is_one_repository and not bad.tested.added:
            return self._of_tags(str(images[0]), *tags)
        stacks = {run.run_id: self._as_in(run, image, builder) for run, image in zip((good, bad), images, strict=True)}
        return Question(Row(list(stacks), stacks.get, "run "), True, builder.layered, "run")

    def _with_no_pass(self, bad: CellResult | None) -> Question:
        """Steps back from the failure, or from today, through the image's tags or else through the days."""
        self.executor.context.progress.say("No pass before a failure is known, so it steps back until it finds one.")
        run = bad or self.executor.look()
        if tag := _tag_of(run.tested.image):
            with suppress(UsageError, NoVerdict):
                return self._of_tags(str(run.tested.image), None, tag)
        return self._of_days(None, min(now(), run.started or now()).date())

    def _require_like_this_command(self, good: CellResult, bad: CellResult) -> None:
        runner = self.executor.runner
        for run in (good, bad):
            if not run.tested.confirmed:
                raise UsageError(f"Run {run.run_id} did not get as far as recording what it held. Name another.")
        if good.tested.kind.is_image != bad.tested.kind.is_image:
            raise UsageError(f"Of runs {good.run_id} and {bad.run_id}, only one was on an image. Name two of a kind.")
        if not (bad.tested.digest or RUNNERS[runner.name].capabilities.runs_wheels):
            raise UsageError(f"Run {bad.run_id} was on wheels, which --on {runner.name} does not run. Add --on local.")
        origins = {with_package.origin for with_package in self.executor.snapshot.with_packages}
        if lacking := [origin for origin in bad.tested.added_from if origin not in origins]:
            self.notes.append(f"Run {bad.run_id} had {', '.join(lacking)} on top, and this command has not.")

    def _image_of(self, run: CellResult) -> str | None:
        """A name for the very image that a run had, although its tag may have moved since."""
        name, digest = run.tested.image, run.tested.digest
        if not (name and digest):
            return None
        registry = self.executor.runner.registry()
        with suppress(NoVerdict):
            if registry.digest(name) == digest:
                return name
        return digest if registry.on_this_machine(digest) else f"{without_tag(name)}@{digest}"

    def _as_in(self, run: CellResult, image: str | None, builder: StackBuilder) -> Stack:
        """The run's image or environment, with the versions that it had on top."""
        base = Stack(run.tested.digest or THE_CELL, image=image)
        if image and not run.tested.added:
            return base
        held = self.executor.look(base, bare=True).packages
        return builder.layered(base, held).resolve(run.packages, {})


def _day(text: str) -> date:
    try:
        return date(*map(int, text.split("-")))
    except ValueError:
        raise UsageError(f"There is no day {text}. Write it as 2024-06-30, or as :{text} if it is a tag.") from None


def _version(text: str) -> Version:
    try:
        return Version(text)
    except InvalidVersion:
        raise UsageError(f"With --package, --good and --bad are versions like 1.26.4, and {text} is none.") from None


def _tag_of(image: str | None) -> str | None:
    """None for an image that is named by its digest or its id."""
    if not image or "sha256:" in image:
        return None
    return Reference.parse(image).version


def _tag(text: str) -> str:
    tag = text.rpartition(":")[2]
    if "@" in text or not _TAG.fullmatch(tag):
        raise UsageError(f"{text} is no date, run id or tag. {_FORMS}")
    return tag
