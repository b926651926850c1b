"""Seeded histories in which the answer is known. `nox -s properties` tries 1,000 of each kind."""

import math
import random

import pytest
from packaging.specifiers import SpecifierSet

from dlmatrix.matrix.analysis.packages import changes_between
from dlmatrix.matrix.analysis.search.outcome import Fault, Outcome, Stack
from dlmatrix.matrix.analysis.search.supported import find_supported
from dlmatrix.matrix.analysis.search.trials import Trials
from dlmatrix.matrix.results.result import Status
from tests.matrix.analysis.search.histories import KINDS, History


@pytest.fixture
def seeds(request):
    return range(request.config.getoption("examples") or 150)


@pytest.mark.parametrize("kind", KINDS)
def test_no_answer_is_wrong(kind, seeds):
    for seed in seeds:
        history = History(seed, kind)
        answer = history.search()
        if answer.inconclusive:
            assert "flaky" in kind, seed
            assert not answer.culprits
            continue
        assert history.is_right(answer), seed
        if kind not in ("obstacles", "coupled"):
            assert all(int(change.after) - int(change.before) == 1 for change in answer.culprits), seed
            assert len(answer.culprits) == len(history.causes[0]), seed
        if kind != "obstacles":
            assert sum(history.tried.values()) - len(history.tried) == history.trials.repeats, seed


def test_one_culprit_takes_a_logarithm_of_the_days_and_one_of_the_changes(seeds):
    for seed in seeds:
        history = History(seed, "one")
        answer = history.search()
        [culprit] = answer.culprits
        before, after = (history.on(day).packages for day in (answer.last_good, answer.first_bad))
        releases = int(after[culprit.name]) - int(before[culprit.name])
        halvings = sum(
            math.ceil(math.log2(size)) for size in (history.days, len(changes_between(before, after)), releases)
        )
        # Both ends, the culprit alone on each of two days, the pin, and the command that reproduces it.
        assert len(history.tried) <= halvings + 6, seed


def test_a_second_cause_is_not_hidden_behind_the_pin(seeds):
    for seed in seeds:
        assert History(seed, "two causes").search().pin_was_enough is False, seed
        assert History(seed, "one").search().pin_was_enough is True, seed


def test_supported_finds_both_ends_and_contradicts_no_run(seeds):
    for seed in seeds:
        chance = random.Random(seed)
        releases = [
            f"1.{minor}.{patch}" for minor in range(chance.randint(1, 25)) for patch in range(chance.randint(1, 4))
        ]
        oldest, usual, newest = sorted(chance.randrange(len(releases)) for _ in range(3))
        working = releases[oldest : newest + 1]

        def run(step, working=working):
            if step.stack.packages["dep"] in working:
                return Outcome(Status.PASSED)
            return Outcome(Status.FAILED, faults=(Fault(None, "any"),))

        trials = Trials(run, 1)
        declared = chance.choice([None, SpecifierSet(f">={chance.choice(releases)}")])
        found = find_supported("dep", releases, lambda at: [Stack.of({"dep": at})], trials, releases[usual], declared)

        assert list(SpecifierSet(found.range).filter(releases)) == working, seed
        assert len(trials.history) <= 2 * math.log2(len(releases)) + 14, seed


def test_supported_reaches_the_oldest_release_that_can_be_installed(seeds):
    releases = [f"1.{minor}.{patch}" for minor in range(6) for patch in range(5)]
    for seed in seeds:
        installable = releases[random.Random(seed).randrange(len(releases) - 1) :]

        def run(step, oldest=installable[0]):
            if step.stack.packages["dep"] == oldest:
                return Outcome(Status.FAILED, faults=(Fault(None, "any"),))
            return Outcome(Status.PASSED)

        def ways(release, installable=installable):
            return [Stack.of({"dep": release})] if release in installable else []

        found = find_supported("dep", releases, ways, Trials(run, 1), releases[-1], SpecifierSet(">=1"))

        assert (found.working[0], found.failing[-1]) == (installable[1], installable[0]), seed
