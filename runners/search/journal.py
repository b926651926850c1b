"""The outcomes of a search so far, kept so that the same command goes on where it was interrupted."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from contextlib import suppress

import cattrs
from cattrs.preconf.json import make_converter

from dlmatrix.matrix.analysis.search.outcome import Outcome
from dlmatrix.matrix.analysis.search.trials import Step
from dlmatrix.matrix.results.result import Status
from dlmatrix.runners.support.cache_dir import cache_folder
from dlmatrix.runners.support.files import write_atomically

_converter = make_converter()


class Journal:
    """One search's folder in the cache. It also holds the trials' results, which so stay out of every report."""

    def __init__(self, subject: object) -> None:
        """`subject` is all that an outcome rests on, apart from its stack."""
        self.folder = cache_folder(f"searches/{_digest(subject)}")
        self._path = self.folder / "journal.json"
        self._outcomes: dict[str, list[Outcome]] = {}
        self._asked: Counter[str] = Counter()
        with suppress(OSError, ValueError, cattrs.BaseValidationError):
            self._outcomes = _converter.loads(self._path.read_bytes(), dict[str, list[Outcome]])

    def recall(self, step: Step) -> Outcome | None:
        """The next outcome that an earlier command had of this step. Each is given once, so a repeat is a real one."""
        key = _key(step)
        known = self._outcomes.get(key, [])
        if self._asked[key] == len(known):
            return None
        self._asked[key] += 1
        return known[self._asked[key] - 1]

    def record(self, step: Step, outcome: Outcome) -> None:
        """Keeps an outcome, unless it is an error: that deserves another try."""
        if outcome.status is not Status.ERROR:
            self._outcomes.setdefault(_key(step), []).append(outcome)
            self._asked[_key(step)] += 1
            write_atomically(self._path, json.dumps(_converter.unstructure(self._outcomes)))

    def end(self) -> None:
        """Forgets the outcomes of a search that has come to its end. The logs stay."""
        self._path.unlink(missing_ok=True)


def _key(step: Step) -> str:
    return _digest([step.stack.base, sorted(step.stack.chosen), step.stack.commit, step.case])


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode(errors="replace")).hexdigest()[:16]
