"""Made-up histories of a package index, in which the true cause of a failure is known."""

import random
from collections import Counter
from functools import cache

from packaging.version import Version

from dlmatrix.matrix.analysis.search.bisection import Question, bisect
from dlmatrix.matrix.analysis.search.halving import Row
from dlmatrix.matrix.analysis.search.outcome import Fault, Outcome, Stack
from dlmatrix.matrix.analysis.search.trials import Trials
from dlmatrix.matrix.results.result import Status
from dlmatrix.runners.config.settings import SearchSettings

KINDS = (
    *("one", "together", "two causes", "obstacles", "coupled", "no pass known", "flaky", "flaky in turns"),
    *("misled", "no verdict at first", "one hides another"),
)


class History:
    """Packages that have releases 0, 1, 2... on random days. It resolves and runs as a real index and check would."""

    named = ()

    def __init__(self, seed, kind):
        self.random = chance = random.Random(f"{kind} {seed}")
        self.kind = kind
        self.days = chance.choice([2, 8, 30, 200, 1000])
        self.released = {
            f"p{number}": [0, *sorted(chance.randrange(1, self.days) for _ in range(chance.randint(1, 6)))]
            for number in range(chance.randint(4, 40))
        }
        first, second, third, _ = ((name, self._a_release(name)) for name in chance.sample(list(self.released), 4))
        # It fails where all the releases of any one cause are reached.
        self.causes = {"together": [[first, second]], "two causes": [[first], [second]]}.get(kind, [[first]])
        self.requires = (first, third) if kind == "coupled" else None  # from that release on, at least this one
        self.broken, self.erring, self.unresolvable = set(), set(), set()
        if kind == "obstacles":
            releases = [(name, at) for name, days in self.released.items() for at in range(1, len(days) - 1)]
            for releases_of_a_kind in (self.broken, self.erring, self.unresolvable):
                releases_of_a_kind.update(chance.sample(releases, min(2, len(releases))))
        self.flakiness = chance.choice([0.05, 0.2, 0.5, 0.8]) if kind == "flaky" else 0
        self.period = chance.randint(2, 5) if kind == "flaky in turns" else None
        if "flaky" in kind and chance.random() < 0.5:
            self.causes = []
        self.clues = tuple(chance.sample(list(self.released), 2)) if kind == "misled" else ()
        self.hidden = second if kind == "one hides another" else None  # from that release on, it fails otherwise
        self.tried = Counter()

    def search(self):
        names = list(map(str, range(self.days)))
        chances = [self.random.random() ** 8 + 1e-6 for _ in names] if self.kind == "misled" else [1] * self.days
        question = Question(
            Row(names, cache(self.on), chances=lambda _: chances), self.kind != "no pass known", lambda *_: self, "day"
        )
        self.trials = Trials(self.run, SearchSettings().confirm)
        return bisect(question, self.trials)

    def on(self, day):
        newest = {name: sum(released <= int(day) for released in days) - 1 for name, days in self.released.items()}
        if self.requires:
            (name, release), (other, least) = self.requires
            if newest[other] < least:
                newest[name] = min(newest[name], release - 1)
        return self.resolve({name: str(release) for name, release in newest.items()}, {})

    def releases(self, name):
        return [Version(str(release)) for release in range(len(self.released[name]))]

    def resolve(self, wanted, preferred):
        held = {name: int(version or preferred[name]) for name, version in wanted.items()}
        if self.requires:
            (name, release), (other, least) = self.requires
            if held[name] >= release and held[other] < least:
                if not wanted[other]:
                    held[other] = len(self.released[other]) - 1
                elif not wanted[name]:
                    held[name] = release - 1
                else:
                    return None
        if self.unresolvable & held.items():
            return None
        return Stack.of({name: str(release) for name, release in held.items()})

    def fails(self, packages):
        return any(all(int(packages[name]) >= release for name, release in cause) for cause in self.causes)

    def has_a_later_pass(self):
        stacks = {self.on(day) for day in range(self.days)} - {self.on(0)}
        return not all(self.fails(stack.packages) for stack in stacks)

    def run(self, step):
        self.tried[step.stack] += 1
        packages = dict(step.stack.packages)
        held = {(name, int(version)) for name, version in packages.items()}
        if self.kind == "no verdict at first" and step.stack == self.on(0):
            return Outcome(Status.ERROR, "it does not build")
        if self.hidden and int(packages[self.hidden[0]]) >= self.hidden[1] and not self.fails(packages):
            return Outcome(Status.FAILED, "another", faults=(Fault(None, "another"),), packages=packages)
        if self.erring & held:
            return Outcome(Status.ERROR, "the host was lost")
        if self.broken & held:
            return Outcome(Status.FAILED, faults=(Fault(None, "another"),), packages=packages)
        is_its_turn = self.period and self.tried.total() % self.period == 1
        if self.fails(packages) or is_its_turn or self.random.random() < self.flakiness:
            return Outcome(Status.FAILED, faults=(Fault(None, "this", clues=self.clues),), packages=packages)
        return Outcome(Status.PASSED, packages=packages)

    def is_right(self, answer):
        """Whether it names all of one true cause and nothing else, with the true release in each range it gives."""

        def names(finding, name, release):
            return any(
                change.name == name and int(change.before) < release <= int(change.after) for change in finding.changes
            )

        return any(
            all(any(names(finding, *part) for part in cause) for finding in answer.findings)
            and all(any(names(finding, *part) for finding in answer.findings) for part in cause)
            for cause in self.causes
        )

    def _a_release(self, name):
        return self.random.randrange(1, len(self.released[name]))
