"""Over random histories of runs, the gate agrees with a simple model. `--examples N` sets how many are tried.

The model knows what really happened, in the order in which it happened. The gate gets only the result files, shuffled
and dated by clocks that may be wrong. The model uses nothing from `matrix`.
"""

import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cache

from dlmatrix.matrix.analysis.gate import Gate
from dlmatrix.matrix.model.check import Check
from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.model.matrix import Matrix
from dlmatrix.matrix.planning.plan import PlanOptions, make_plan
from dlmatrix.matrix.results.merged import ResultFile
from dlmatrix.matrix.results.result import CellResult, CheckResult, RanOn, Status, Tested
from dlmatrix.matrix.results.result_set import ResultSet
from dlmatrix.matrix.results.serialize import dumps, loads
from dlmatrix.matrix.results.skips import conditions_of, excuses_of
from tests.matrix.samples import TAG, minute, with_library

CELLS = ("toy-1.0-cpu-single", "toy-1.0-gpu-single")
CHECKS = ("a", "b", "limited")  # the last is skipped until someone lifts its limit on versions
MINUTES_APART = 10
YEARS = 10**6  # in minutes


@dataclass
class Run:
    number: int
    skew: int  # of its machine's clock, in minutes
    digest: str | None  # None if it was killed before it had the image
    revision: int | None  # of the library on top
    gpu: str
    applying: tuple[str, ...]
    outcomes: dict[str, dict[str, str]] = field(default_factory=dict)  # by cell and check; a filter drops checks

    @property
    def started(self):
        return self.number * MINUTES_APART + self.skew


@dataclass
class History:
    runs: list[Run]
    in_one_folder: bool  # or else each run is a shard that saw no other
    applying: tuple[str, ...]  # today
    now: int


def random_history(rng):
    in_one_folder = rng.random() < 0.5
    skews = rng.choice([[0], [0, 0, -125, -15, 14, 25, YEARS] if in_one_folder else [0, 0, 0, YEARS]])
    uses_library = rng.choice([[False], [False], [True], [True, False]])
    digest, revision, applying = 0, 0, CHECKS[:2]
    runs = []
    for number in range(rng.randint(1, 8)):
        digest += rng.random() < 0.08
        if rng.random() < 0.2:
            revision = rng.randrange(3)
        if rng.random() < 0.15:
            applying = CHECKS
        seen = None if rng.random() < 0.1 else f"sha256:{digest}"
        library = revision if rng.choice(uses_library) else None
        run = Run(number, rng.choice(skews), seen, library, rng.choice(["T4", "T4", "A100"]), applying)
        chosen = rng.choice([applying, applying, rng.sample(applying, rng.randint(1, len(applying)))])
        for cell in rng.choice([CELLS, CELLS, CELLS[:1], CELLS[1:]]):
            endings = rng.choices(["passed", "flaky", "xfailed", "failed", "killed"], [30, 2, 1, 3, 2], k=len(chosen))
            run.outcomes[cell] = dict(zip(chosen, endings if seen else ["killed"] * len(chosen), strict=True))
        runs.append(run)
    if rng.random() < 0.05:
        applying = CHECKS
    return History(runs, in_one_folder, applying, len(runs) * MINUTES_APART + rng.choice([0, 60]))


def model_opens(history):
    """Whether a person who had watched every run would release."""

    def is_ahead(run):
        return run.started > history.now

    runs = history.runs
    if not history.in_one_folder:
        # Nobody can tell when a shard from the future really ran.
        runs = sorted(runs, key=is_ahead)

    tried = defaultdict(set)  # for each cell, digest and revision: the checks that were tried there
    grievances = []  # what has gone wrong and is not yet settled: (run, cell, check, GPU or None, how)
    for run in runs:
        for cell, outcomes in run.outcomes.items():
            for check, ending in outcomes.items():
                tried[cell, run.digest, run.revision].add(check)
                for grievance in list(grievances):
                    earlier, *place, gpu, how = grievance
                    if place != [cell, check] or (is_ahead(run) and not is_ahead(earlier)):
                        continue
                    if earlier.digest is None:
                        settled = run.digest and (run.revision is None) == (earlier.revision is None)
                    elif (earlier.digest, earlier.revision) != (run.digest, run.revision):
                        settled = False
                    else:
                        settled = how == "killed" or (ending != "killed" and gpu in (None, run.gpu))
                    if settled:
                        grievances.remove(grievance)
                if ending in ("failed", "killed"):
                    grievances.append((run, cell, check, run.gpu if "gpu" in cell else None, ending))

    with_revision = [run for run in runs if run.revision is not None]
    credible = [run for run in with_revision if not is_ahead(run)]
    current = {None, *(run.revision for run in with_revision[-1:] + credible[-1:])}
    if any(run.revision in current for run, *_ in grievances):
        return False
    needed = {(cell, revision is None) for cell, _, revision in tried}
    counted = {key: checks for key, checks in tried.items() if key[1] and key[2] in current}
    if needed != {(cell, revision is None) for cell, _, revision in counted}:
        return False
    is_complete = all(checks >= set(history.applying) for checks in counted.values())
    return is_complete and {cell for cell, _ in needed} == set(CELLS)


@cache
def declared(applying):
    checks = [Check(name, __file__, versions="" if name in applying else ">=2") for name in CHECKS]
    specs = Matrix([Image("toy", "1.0.0", "cpu"), Image("toy", "1.0.0", "gpu")], checks).specs()
    return {check.name: check for check in checks}, specs, make_plan(specs.values(), PlanOptions(), ()).cells


def stored(run, cell, follows):
    """The result as a run's writer leaves it."""
    started = minute(run.started)
    ran_on = RanOn("gpu", run.gpu, 1) if "gpu" in cell else RanOn("cpu")
    checks = []
    for number, (name, ending) in enumerate(run.outcomes[cell].items(), 1):
        if ending == "killed" and run.number % 2:
            checks.append(CheckResult(name, Status.ERROR, "did not finish"))  # SIGKILL leaves it no date
        elif ending == "killed":
            checks.append(CheckResult(name, Status.ERROR, "interrupted", finished=minute(run.started + number)))
        else:
            excuses = excuses_of(declared(run.applying)[0][name]) if ending == "xfailed" else None
            finished = minute(run.started + number)
            checks.append(CheckResult(name, Status(ending), finished=finished, ran_on=ran_on, conditions=excuses))
    for name, check in declared(run.applying)[0].items():
        if name not in run.applying:
            skip = {"skipped_by": "plan", "conditions": conditions_of(check)}
            checks.append(CheckResult(name, Status.SKIPPED, finished=started, **skip))
    tested = Tested(TAG, run.digest)
    if run.revision is not None:
        tested = with_library(run.revision, tested)
    left_out = tuple(name for name in run.applying if name not in run.outcomes[cell])
    result = CellResult(f"run-{run.number}", cell, tuple(checks), tested, started, left_out=left_out, follows=follows)
    return ResultFile(loads(dumps(result)), f"{run.number}/{cell}")


def gate_opens(history, rng):
    files = []
    for run in history.runs:
        seen = files if history.in_one_folder else []
        follows = tuple({file.result.run_id: None for file in seen if file.last_active > minute(run.started)})
        files += [stored(run, cell, follows) for cell in run.outcomes]
    files += rng.sample(files, rng.randint(0, 1))
    rng.shuffle(files)
    results = ResultSet.of(files, now=minute(history.now))
    _, specs, plans = declared(history.applying)
    in_doubt = [plan for plan in plans if not results.accounts_for(specs[plan.cell.name])]
    return Gate.of(results.expecting(in_doubt)).passed


def test_the_gate_agrees_with_the_model(request):
    examples = request.config.getoption("examples", default=None) or 400
    answers = Counter()
    for seed in range(examples):
        rng = random.Random(seed)
        history = random_history(rng)
        expected = model_opens(history)
        assert gate_opens(history, rng) is expected, f"seed {seed}: {history}"
        answers[expected] += 1
    print(f"{examples:,} histories: the gate opened on {answers[True]:,} and closed on {answers[False]:,}")
    assert min(answers[True], answers[False]) >= examples // 10
