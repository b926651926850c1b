"""The ends that only a cell has: two runs in --results, or two tags of its image."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from dlmatrix.matrix.analysis.packages import with_companions
from dlmatrix.matrix.analysis.search.bisection import Question
from dlmatrix.matrix.analysis.search.culprits import Stacks
from dlmatrix.matrix.analysis.search.halving import Row
from dlmatrix.matrix.analysis.search.outcome import THE_CELL, Packages, Stack
from dlmatrix.matrix.analysis.search.past_runs import PastRuns, other_differences
from dlmatrix.matrix.analysis.search.tags import series
from dlmatrix.matrix.errors import UsageError, did_you_mean
from dlmatrix.matrix.model.image import series_of
from dlmatrix.matrix.model.image_uri import Reference, without_tag
from dlmatrix.matrix.results.result import CellResult
from dlmatrix.matrix.results.text import commit
from dlmatrix.runners.config.runner_table import RUNNERS
from dlmatrix.runners.search.cell_stacks import CellStacks
from dlmatrix.runners.search.cell_trials import CellTrials
from dlmatrix.runners.search.question import DATE, QuestionBuilder
from dlmatrix.runners.store.writer import now
from dlmatrix.runners.support.errors import NoVerdict

_TAG = re.compile(r"\w[\w.-]{0,127}")
_FORMS = (
    "Give two dates like 2024-06-01, two run ids in --results, two lock files, two commits, two tags of an image, "
    "or two versions of --package."
)


class CellQuestionBuilder(QuestionBuilder):
    """Works out the question for one check of a cell. With no ends, it takes them from the `past` runs."""

    forms = _FORMS
    builder: CellStacks

    def __init__(self, executor: CellTrials, builder: CellStacks, folder: Path, past: PastRuns, scratch: Path) -> None:
        super().__init__(executor, builder, folder)
        self.executor = executor
        self.past = past
        self.scratch = scratch

    def _of_any_kind(self, good: str | None, bad: str | None, given: Sequence[str]) -> Question:
        if all(end in self.past.ids for end in given):
            return self._of_runs(good, bad)
        if all(map(DATE.fullmatch, given)) or all(map(self._is_a_file, given)):
            return super()._of_any_kind(good, bad, given)
        if any(end in self.past.ids or DATE.fullmatch(end) for end in given):
            raise UsageError(f"--good {good} and --bad {bad} are not of one kind. {_FORMS}{self._like_a_run(given)}")
        if not all(map(self._checkout.commit_named, given)):
            return self._of_tags(self._image_named(given), good and _tag(good), bad and _tag(bad))
        # Images are often tagged by a commit's name. AWS's are not.
        if all(map(_TAG.fullmatch, given)) and (self._settings.image or not self.executor.job.image.registry):
            with suppress(UsageError, NoVerdict):
                return self._of_tags(self._image_named(given), good, bad)
        self.notes.clear()
        return self._of_commits(good, bad)

    def _require_days_to_differ(self) -> None:
        resolved = self.builder.resolved
        if not (resolved.wheels or resolved.resolver_input.lines or resolved.companions):
            raise UsageError(
                f"{self.builder.usual.tested.image or '--python'} is the same on every day, and nothing goes on top "
                "of it. Give two tags, or --package with two versions. For tags that are dates, write :2024-06-01."
            )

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
        base = replace(stack, chosen=frozenset(), packages={})
        return CellStacks(self.executor, self.scratch, False, self.executor.seen(base)).layered(stack, found)

    def _image_named(self, ends: Sequence[str]) -> str:
        """The image whose tags these are: one that they name in full, or else the cell's."""
        named = {without_tag(end) for end in ends if ":" in end} - {""}
        if len(named) > 1:
            raise UsageError(f"{' and '.join(ends)} are not of one repository. {_FORMS}")
        runner, settings, image = self.executor.runner, self.executor.context.settings, self.executor.job.image
        if uri := next(iter(named), None) or settings.image or runner.asked_for(replace(image, wheels=())).image:
            return uri
        raise UsageError(
            f"{ends[0]} is no date, file or commit, and no run in {settings.results}, and the cell has no image "
            f"that it could be a tag of. {_FORMS}{self._like_a_run(ends)}"
        )

    def _like_a_run(self, ends: Sequence[str]) -> str:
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
        question = self._of_what_they_held(good, bad)
        if not (good.git and bad.git and good.git.commit != bad.git.commit):
            if good.git and bad.git and good.git != bad.git:
                self.notes.append("One of the runs had uncommitted changes. Every trial had the files as they are now.")
            return question
        # What was not committed then can only be in the files as they are now.
        last = "" if bad.git.dirty else bad.git.commit
        try:
            if self._checkout.commit_named(good.git.commit) and self._checkout.commit_named(bad.git.commit):
                return self._after_commits(question, good.git.commit, last)
        except UsageError:
            pass
        self.notes.append(
            f"The commit went from {commit(good.git)} to {commit(bad.git)}, and this checkout has no history that "
            "leads from the one to the other. Every trial had the project's files as they are now."
        )
        return question

    def _of_what_they_held(self, good: CellResult, bad: CellResult) -> Question:
        builder = self.builder = CellStacks(self.executor, self.scratch, False, bad)
        self.notes += builder.caveats()
        if builder.is_built_from_wheels:
            resolved, stacks = builder.resolved, {}
            for run in (good, bad):
                on_its_python = replace(
                    resolved, python=series_of(run.python or run.tested.python or builder.index.python)
                )
                stacks[run.run_id] = on_its_python.holding(with_companions(run, [self.executor.check]))
            return Question(
                Row(list(stacks), stacks.get, "run {}".format), True, lambda end, _: resolved.like(end), "run"
            )
        images = [self._image_of(run) for run in (good, bad)]
        tags = list(map(_tag_of, images))
        is_one_repository = len({without_tag(image or "") for image in images}) == 1
        if all(tags) and tags[0] != tags[1] and is_one_repository and not bad.tested.added:
            return self._of_tags(str(images[0]), *tags)
        stacks = {run.run_id: self._as_in(run, image, builder) for run, image in zip((good, bad), images, strict=True)}
        return Question(Row(list(stacks), stacks.get, "run {}".format), True, builder.layered, "run")

    def _with_no_pass(self, bad: CellResult | None) -> Question:
        """Steps back from the failure, or from today, through the image's tags or else through the days."""
        self.executor.context.progress.say("No pass before a failure is known, so it steps back until it finds one.")
        run = bad or self.builder.usual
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

    def _as_in(self, run: CellResult, image: str | None, builder: CellStacks) -> Stack:
        """The run's image or environment, with the versions that it had on top."""
        base = Stack(run.tested.digest or THE_CELL, image=image)
        if image and not run.tested.added:
            return base
        held = self.executor.look(base, bare=True).packages
        return builder.layered(base, held).resolve(run.packages, {})


def _tag_of(image: str | None) -> str | None:
    """None for an image that is named by its digest or its id."""
    if not image or "sha256:" in image:
        return None
    return Reference.parse(image).version


def _tag(text: str) -> str:
    tag = text.rpartition(":")[2]
    if "@" in text or not _TAG.fullmatch(tag):
        raise UsageError(f"{text} is no date, run id, file, commit or tag. {_FORMS}")
    return tag
