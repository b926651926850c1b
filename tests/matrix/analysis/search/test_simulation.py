"""Seeded histories in which the answer is known. `nox -s properties` tries 1,000 of each kind."""

import math
import random

import pytest
from packaging.specifiers import SpecifierSet

from dlmatrix.matrix.analysis.packages import changes_between
from dlmatrix.matrix.analysis.search.floors import find_floors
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
            assert "flaky" in kind or (kind == "no verdict at first" and not history.has_a_later_pass()), seed
            assert not answer.culprits
            continue
        assert history.is_right(answer), seed
        if kind not in ("obstacles", "coupled", "no verdict at first", "one hides another"):
            assert all(int(change.after) - int(change.before) == 1 for change in answer.culprits), seed
            assert len(answer.culprits) == len(history.causes[0]), seed
        if kind not in ("obstacles", "no verdict at first"):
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
        # Both ends, the culprit alone on each of two days, and the pin.
        assert len(history.tried) <= halvings + 5, seed


def test_a_second_cause_is_not_hidden_behind_the_pin(seeds):
    for seed in seeds:
        assert History(seed, "two causes").search().pin_was_enough is False, seed
        assert History(seed, "one").search().pin_was_enough is True, seed


def test_a_fault_that_hides_behind_the_first_is_told_of(seeds):
    for seed in seeds:
        assert "The pin alone does not make it pass" in History(seed, "one hides another").search().second_fault, seed


def test_what_the_failure_names_is_tried_first(seeds):
    runs = {True: 0, False: 0}
    for seed in seeds:
        for is_named in runs:
            history = History(seed, "one")
            history.clues = (history.causes[0][0][0],) * is_named
            assert history.is_right(history.search()), seed
            runs[is_named] += len(history.tried)

    assert runs[True] < runs[False]


def test_strict_misses_no_broken_minor_in_the_declared_range(seeds):
    releases = [f"1.{minor}.{patch}" for minor in range(12) for patch in range(3)]
    for seed in seeds:
        chance = random.Random(seed)
        floor = chance.choice(releases[:-3])
        declared = SpecifierSet(f">={floor}")
        minor = chance.choice(list(declared.filter(releases[:-3])))[:-1]
        broken = chance.choice([[floor], [release for release in releases if release.startswith(minor)]])

        def run(step, broken=broken):
            is_broken = step.stack.packages["dep"] in broken
            return Outcome(Status.FAILED, faults=(Fault(None, "any"),)) if is_broken else Outcome(Status.PASSED)

        def ways(release):
            return [Stack.of({"dep": release})]

        found = find_supported("dep", releases, ways, Trials(run, 1), releases[-1], declared, is_strict=True)

        assert found.failing_within(declared), seed
        assert not found.untried_within(declared), seed


def test_floors_are_ones_that_have_passed_together(seeds):
    for seed in seeds:
        chance = random.Random(seed)
        working = {name: list(map(str, range(chance.randint(0, 4), 9))) for name in "abc"}
        least_sum = chance.randint(0, 14)

        def run(step, least_sum=least_sum):
            if sum(int(step.stack.packages[name]) for name in "ab") >= least_sum:
                return Outcome(Status.PASSED)
            return Outcome(Status.FAILED, faults=(Fault(None, "any"),))

        trials = Trials(run, 2)
        floors = find_floors(working, lambda pins: [Stack.of(dict.fromkeys("abc", "8") | pins)], trials).versions

        assert int(floors["a"]) + int(floors["b"]) == max(least_sum, int(working["a"][0]) + int(working["b"][0])), seed
        assert (floors["c"], trials.repeats) == (working["c"][0], 2), seed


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
