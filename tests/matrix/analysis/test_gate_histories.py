"""Over random histories of runs, the gate agrees with a model. `--examples N` sets how many are tried.

The model knows what really happened, in the order in which it happened. The gate gets only the result files, shuffled
and dated by clocks that may be wrong, with a checkout and a registry to ask.
"""

import random
from collections import Counter
from functools import cache
from pathlib import Path

from dlmatrix import Check, Image, Matrix, Metric
from dlmatrix.matrix.analysis.baseline import Baseline, Expectation, Key
from dlmatrix.matrix.analysis.gate import Gate
from dlmatrix.matrix.analysis.named_image import ImageNames
from dlmatrix.matrix.analysis.request import Request
from dlmatrix.matrix.model.image_uri import NamedImage, PlatformImage
from dlmatrix.matrix.results.merged import ResultFile
from dlmatrix.matrix.results.result import CellResult, CheckResult, Measurement, RanOn, Status, Tested
from dlmatrix.matrix.results.serialize import dumps, loads
from dlmatrix.matrix.results.subject import declaration_of
from dlmatrix.runners.cli.commands.report import in_scope
from dlmatrix.runners.cli.invocation import Invocation
from dlmatrix.runners.config.command_line import CommandLine
from dlmatrix.runners.config.settings import Settings
from dlmatrix.runners.store.reader import ResultFolder
from tests.matrix.analysis.gate_model import TOLERANCE, opens, random_history
from tests.matrix.samples import TAG, minute

ROOT, NOXFILE = Path(__file__).parent, "noxfile.py"
SPEED = Metric("speed", better="higher", tolerance=TOLERANCE)


@cache
def declared(timeout, applying):
    checks = [
        Check("plain", __file__),
        Check("timed", __file__, metrics=[SPEED], timeout=timeout),
        Check("limited", __file__, versions="" if "limited" in applying else ">=2"),
    ]
    return Matrix([Image("toy", "1.0.0", "cpu"), Image("toy", "1.0.0", "gpu")], checks).specs()


def label_of(added, world):
    return f"library ({world.library})" if added == "library" else f"{added} (0)"


def image_of(world, platforms):
    parts = [
        PlatformImage(one, f"sha256:{world.image}d{at}", f"sha256:{world.image}c{at}")
        for at, one in enumerate(platforms)
    ]
    return NamedImage(f"sha256:{world.image}", tuple(parts))


class Checkout:
    def __init__(self, world):
        self._names = {label_of("library", world), f"script {world.script}"}

    def has(self, file, label):
        return label.startswith("library")

    def change(self, file, name):
        return None if name in self._names else "a file has changed"

    def rebuilt(self, file, check):
        return None


def stored_check(run, cell, check, number):
    """A check's entry, as a run's writer leaves it."""
    ending, finished = run.endings[cell][check.name], minute(run.started + number)
    fields = {"declaration": declaration_of(check, (), ROOT), "finished": finished}
    if check.name == "plain":
        fields["scripts"] = f"script {run.world.script}"
    if ending == "killed":
        # SIGKILL leaves it no date.
        return CheckResult(check.name, Status.ERROR, **fields | {"finished": None if run.number % 2 else finished})
    if check.metrics and ending != "failed":
        fields |= {"measurements": (Measurement(SPEED, run.speed, run.baseline),), "measured_on": "a host"}
    ran_on = RanOn("gpu", run.gpu, 1) if "gpu" in cell else RanOn("cpu")
    return CheckResult(check.name, Status("failed" if ending == "slow" else ending), ran_on=ran_on, **fields)


def stored_tested(run, platforms):
    added = {"added": (label_of(run.added, run.world),), "added_from": (run.added,)} if run.added else {}
    if not run.saw_the_image:
        return Tested(TAG, **added)
    image = image_of(run.world, platforms)
    # Only an engine knows an image's id.
    image_id = image.platforms[platforms.index(run.platform)].id if run.number % 3 else None
    return Tested(TAG, image.digest, image_id=image_id, platform=run.platform, **added)


def stored(run, cell, platforms, follows):
    started, checks, left_out = minute(run.started), [], []
    for number, check in enumerate(declared(run.world.timeout, run.world.applying)[cell].checks, 1):
        if check.name in run.endings[cell]:
            checks.append(stored_check(run, cell, check, number))
        elif check.name in run.world.applying:
            left_out.append(check.name)
        else:
            skip = {"skipped_by": "plan", "declaration": declaration_of(check, (), ROOT)}
            checks.append(CheckResult(check.name, Status.SKIPPED, finished=started, **skip))
    fields = {"left_out": tuple(left_out), "follows": follows, "noxfile": NOXFILE}
    tested = stored_tested(run, platforms)
    result = CellResult(f"run-{run.number}", cell, tuple(checks), tested, started, run.runner, **fields)
    return ResultFile(loads(dumps(result)), f"{run.number}/{cell}")


def gate_opens(history, rng):
    files = []
    for run in history.runs:
        seen = files if history.in_one_folder else []
        follows = tuple({file.result.run_id: None for file in seen if file.last_active > minute(run.started)})
        files += [stored(run, cell, history.platforms, follows) for cell in run.endings]
    files += rng.sample(files, rng.randint(0, 1))
    rng.shuffle(files)

    today, told = history.today, history.told
    specs = declared(today.timeout, today.applying)
    figure = told.get("baseline")
    baseline = figure and Baseline({Key("*", "timed", "a host", "speed"): Expectation(figure)})
    request = Request(
        ImageNames(TAG if "image" in told else None, lambda name: image_of(today, history.platforms)),
        runner=told.get("runner"),
        added={told["added"]: label_of(told["added"], today)} if told.get("added") else None,
        baseline=baseline,
        noxfile=NOXFILE,
        root=ROOT,
        checkout=Checkout(today),
    )
    command = CommandLine("id", "id", noxfile=NOXFILE)
    invocation = Invocation(Settings(strict=True, baseline=baseline), command, ["*"], specs, ROOT, ROOT)
    return Gate.of(in_scope(ResultFolder(files, [], ROOT), invocation, request, minute(history.now))).passed


def test_the_gate_agrees_with_the_model(request):
    examples = request.config.getoption("examples", default=None) or 600
    answers = Counter()
    for seed in range(examples):
        rng = random.Random(seed)
        history = random_history(rng)
        expected = opens(history)
        assert gate_opens(history, rng) is expected, f"seed {seed}: {history}"
        answers[expected] += 1
    print(f"{examples:,} histories: the gate opened on {answers[True]:,} and closed on {answers[False]:,}")
    assert min(answers[True], answers[False]) >= examples // 10
