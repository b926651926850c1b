"""Random histories of runs, and whether a person who had watched them all would release. Nothing here uses dlmatrix."""

from dataclasses import dataclass, field

CELLS = ("toy-1.0-cpu-single", "toy-1.0-gpu-single")
CHECKS = ("plain", "timed", "limited")  # the last is skipped until someone lifts its limit on versions
PLATFORMS = ("linux/amd64", "linux/arm64")
MINUTES_APART = 10
YEARS = 10**6  # in minutes
TOLERANCE = 0.1


@dataclass(frozen=True)
class World:
    """What names mean at one time."""

    image: int = 0  # that the tag holds
    library: int = 0  # the revision of the project's sources
    script: int = 0  # the revision of the script of `plain`
    timeout: int = 300  # in the declaration of `timed`
    applying: tuple[str, ...] = CHECKS[:2]

    def version_of(self, check):
        return {"plain": self.script, "timed": self.timeout, "limited": self.applying}[check]


@dataclass
class Run:
    number: int
    skew: int  # of its machine's clock, in minutes
    world: World
    saw_the_image: bool
    platform: str
    added: str | None  # the library, or one build of a wheel
    runner: str
    gpu: str
    baseline: int | None
    speed: int  # that `timed` measures
    endings: dict[str, dict[str, str]] = field(default_factory=dict)  # by cell and check; a filter drops checks

    @property
    def started(self):
        return self.number * MINUTES_APART + self.skew


@dataclass
class History:
    runs: list[Run]
    in_one_folder: bool  # or else each run is a shard that saw no other
    platforms: tuple[str, ...]  # of every image
    today: World
    now: int
    told: dict  # of image, added, runner and baseline


def is_slow(speed, baseline):
    return baseline is not None and speed < baseline * (1 - TOLERANCE)


def changed(world, rng, chance):
    choices = {"image": [0, 1], "library": [0, 1, 2], "script": [0, 1], "timeout": [200, 300], "applying": [CHECKS]}
    return World(
        **vars(world) | {name: rng.choice(values) for name, values in choices.items() if rng.random() < chance}
    )


def random_history(rng):
    in_one_folder = rng.random() < 0.5
    skews = rng.choice([[0], [0], [0, 0, -125, -15, 14, 25, YEARS] if in_one_folder else [0, 0, 0, YEARS]])
    additions = rng.choice([[None], [None], ["library"], ["library", None], ["ext+avx2", "ext+avx512"]])
    runners = rng.choice([["ec2"], ["ec2"], ["slurm", "kubernetes"]])
    baselines = rng.choice([[None], [None, 100], [100, 60]])
    platforms = rng.choice([PLATFORMS[:1], PLATFORMS[:1], PLATFORMS])
    world, runs = World(), []
    for number in range(rng.randint(1, 8)):
        world = changed(world, rng, 0.12)
        where = rng.choice(platforms), rng.choice(additions), rng.choice(runners), rng.choice(["T4", "T4", "A100"])
        figures = rng.choice(baselines), rng.choice([100, 100, 100, 60])
        run = Run(number, rng.choice(skews), world, rng.random() > 0.08, *where, *figures)
        applying = world.applying
        chosen = rng.choice([applying, applying, applying, rng.sample(applying, rng.randint(1, len(applying)))])
        for cell in rng.choice([CELLS, CELLS, CELLS, CELLS[:1], CELLS[1:]]):
            run.endings[cell] = {check: random_ending(rng, run, check) for check in chosen}
        runs.append(run)
    told = {"image": True, "added": rng.choice(additions), "runner": rng.choice(runners)}
    told = {name: value for name, value in (told | {"baseline": rng.choice(baselines)}).items() if rng.random() < 0.4}
    now = len(runs) * MINUTES_APART + rng.choice([0, 60])
    return History(runs, in_one_folder, platforms, changed(world, rng, 0.04), now, told)


def random_ending(rng, run, check):
    [ending] = rng.choices(["passed", "flaky", "failed", "killed"], [40, 2, 2, 2])
    if not run.saw_the_image:
        return "killed"
    return "slow" if check == "timed" and ending in ("passed", "flaky") and is_slow(run.speed, run.baseline) else ending


def opens(history):
    runs = history.runs
    if not history.in_one_folder:
        # Nobody can tell when a shard from the future really ran.
        runs = sorted(runs, key=lambda run: is_ahead(run, history))
    return all(cell_passes(cell, [run for run in runs if cell in run.endings], history) for cell in CELLS)


def is_ahead(run, history):
    return run.started > history.now


def can_follow(later, earlier, history):
    return is_ahead(earlier, history) or not is_ahead(later, history)


def cell_passes(cell, runs, history):
    told, today = history.told, history.today
    for name in ("added", "runner"):
        runs = [run for run in runs if told.get(name) in (None, getattr(run, name))]
    if "image" in told:
        runs = [run for run in runs if run.world.image == today.image or not run.saw_the_image]
    counted = [run for run in runs if run.added != "library" or run.world.library == today.library]
    if not counted or {run.added for run in counted} != {run.added for run in runs}:
        return False
    seen = [run for run in counted if run.saw_the_image]
    if "image" in told and {run.platform for run in seen} != set(history.platforms):
        return False
    for place, lost in enumerate(counted):
        retries = [run for run in counted[place + 1 :] if run.saw_the_image and can_follow(run, lost, history)]
        if not lost.saw_the_image and (lost.runner, lost.added) not in {(run.runner, run.added) for run in retries}:
            return False

    def build_of(run):
        return run.world.image, run.platform, run.added

    newest = set()
    for among in (seen, [run for run in seen if not is_ahead(run, history)]):
        newest.update({(run.runner, run.platform, run.added): build_of(run) for run in among}.values())
    return all(
        check_passes(cell, check, [run for run in seen if build_of(run) == build], build in newest, history)
        for build in set(map(build_of, seen))
        for check in today.applying
    )


def check_passes(cell, check, runs, has_to_be_whole, history):
    """Whether the check has a pass on one build, and nothing there that went wrong and was not put right."""
    told_baseline = history.told.get("baseline")

    def ending(run):
        return run.endings[cell][check]

    def is_current(run):
        is_excused = ending(run) == "slow" and told_baseline and not is_slow(run.speed, told_baseline)
        return run.world.version_of(check) == history.today.version_of(check) and not is_excused

    def is_there(later, earlier):
        on_the_model = ending(earlier) == "killed" or "gpu" not in cell
        on_the_model = on_the_model or (later.gpu == earlier.gpu and ending(later) != "killed")
        return later.runner == earlier.runner and on_the_model

    def is_fast_enough(later, earlier):
        missed = told_baseline or earlier.baseline
        if ending(earlier) != "slow" or not is_slow(earlier.speed, missed):
            return True
        if ending(later) in ("failed", "killed"):
            return later.world.timeout != earlier.world.timeout
        return (told_baseline or later.baseline) == missed or not is_slow(later.speed, missed)

    def is_wrong(run):
        return ending(run) in ("failed", "killed", "slow")

    def standing(tries):
        def settles(later, earlier):
            is_credible = not is_wrong(earlier) or can_follow(later, earlier, history)
            is_enough = ending(earlier) == "killed" or (ending(later) != "killed" and is_fast_enough(later, earlier))
            return is_credible and is_enough and is_there(later, earlier)

        return [run for at, run in enumerate(tries) if not any(settles(later, run) for later in tries[at + 1 :])]

    tries = [run for run in runs if check in run.endings[cell]]
    if not has_to_be_whole:
        tries = [run for run in tries if is_current(run) and ending(run) != "killed"]
    current = list(filter(is_current, tries))
    for run in standing(current):
        if is_wrong(run) or (check == "timed" and is_slow(run.speed, told_baseline)):
            return False
    for old in filter(is_wrong, standing([run for run in tries if not is_current(run)])):
        if not any(is_there(new, old) and (is_wrong(new) or is_fast_enough(new, old)) for new in current):
            return False
    return bool(current) or not has_to_be_whole
