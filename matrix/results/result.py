"""What happened in one cell of one run. `result.json` holds exactly these fields."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum
from typing import Literal, NamedTuple

from dlmatrix.matrix.model.cell import Cell
from dlmatrix.matrix.model.metric import Metric

FORMAT = 1
UNFINISHED = "did not finish"
# Two values of `skipped_by`: the cell cannot exist, or its build has no code for a model that --accelerator named.
BY_AXES = "axes"
BY_ACCELERATOR = "accelerator"


class Status(str, Enum):
    """What came of a check, the worst first. A cell takes the first of these that any of its checks has."""

    FAILED = "failed"
    ERROR = "error"
    XFAILED = "xfailed"
    FLAKY = "flaky"
    XPASSED = "xpassed"
    PASSED = "passed"
    NOT_RUN = "not run"  # only a report says this, of a check that has no result
    SKIPPED = "skipped"

    @classmethod
    def overall(cls, statuses: Iterable[Status]) -> Status:
        """The worst of these."""
        return min(statuses, key=_RANKS.__getitem__, default=cls.SKIPPED)

    @property
    def rank(self) -> int:
        """0 for the worst."""
        return _RANKS[self]

    @property
    def is_red(self) -> bool:
        return self in _RED

    @property
    def works(self) -> bool:
        return self in _WORKING

    @property
    def was_tried(self) -> bool:
        return self not in _UNTRIED

    @property
    def is_verdict(self) -> bool:
        """Whether it says something about what was tested, as an error does not."""
        return self in _VERDICTS


_RANKS = {status: rank for rank, status in enumerate(Status)}
_RED = (Status.FAILED, Status.ERROR)
_WORKING = (Status.PASSED, Status.FLAKY, Status.XPASSED)
_UNTRIED = (Status.SKIPPED, Status.NOT_RUN)
_VERDICTS = (*_WORKING, Status.FAILED, Status.XFAILED)


class Kind(NamedTuple):
    """What sort of thing was tested. Builds of one kind succeed each other, as last night's image and tonight's do."""

    is_image: bool
    has_with_packages: bool

    def __str__(self) -> str:
        runtime = "image" if self.is_image else "wheels"
        if self.has_with_packages:
            return f"{runtime} --with"
        return runtime


@dataclass(frozen=True, slots=True)
class Tested:
    """What ran. Until the runtime is probed, only what was asked for: `image`, or the pinned `wheels`."""

    __test__ = False  # pytest would collect it by its name

    image: str | None = None
    digest: str | None = None
    wheels: tuple[str, ...] = ()
    python: str | None = None  # the interpreter's version, for wheels
    added: tuple[str, ...] = ()  # each --with; a file or a folder has a hash of its contents
    # For each of `added`: the same for every revision of one file or folder, so that a newer one replaces an older.
    added_from: tuple[str, ...] = ()
    image_id: str | None = None  # the engine's, which a push leaves as it is
    platform: str | None = None  # of the image, such as linux/amd64
    declared: str | None = None  # a hash of the cell's image or wheels as declared, unless another stood in for them
    environment: str | None = None  # under --python PATH, a hash of its Python and its packages
    uv_settings: str | None = None  # a hash of the project's

    @property
    def confirmed(self) -> bool:
        """Whether the run got as far as its image or its wheels."""
        return bool(self.digest or self.python)

    @property
    def runtime(self) -> tuple[object, ...]:
        """Equal for results of the same image or wheels. One image has many names."""
        if self.digest:
            return self.image_id or self.digest, self.platform
        return self.image, self.wheels, self.python

    @property
    def kind(self) -> Kind:
        return Kind(bool(self.image or self.digest), bool(self.added))


# From the worst to the best. "stays up" is for a runner that cannot tell which of its two neighbours holds.
Start = Literal["fails", "does no work", "ends silently", "ends", "stays up on no exposed port", "stays up", "listens"]


@dataclass(frozen=True, slots=True)
class Versions:
    """What an image holds, of the things that its tag may name."""

    framework: str | None = None
    python: str | None = None
    cuda: str | None = None  # the framework's
    toolkit: str | None = None  # the CUDA that is installed
    built_without_cuda: bool = False


@dataclass(frozen=True, slots=True)
class ImageContents:
    """What an image is and holds, with nothing on top. None always means that the runner could not see it."""

    size: int | None = None  # in bytes
    # Only sizes of one kind can be compared: unpacked (by Docker or podman), containerd, compressed, or sif.
    size_kind: str | None = None
    user: str | None = None  # empty if the image names none
    is_root: bool | None = None
    entrypoint: tuple[str, ...] | None = None
    command: tuple[str, ...] | None = None
    start: Start | None = None  # with no arguments, variables or mounts
    open_ports: tuple[str, ...] | None = None  # those of `ports` on which it was then reached, if it stayed up
    ports: tuple[str, ...] | None = None
    labels: dict[str, str] | None = None
    variables: tuple[str, ...] | None = None  # their names alone
    system_packages: dict[str, dict[str, str] | None] | None = None  # for each package manager that it has
    libraries: tuple[str, ...] | None = None  # the shared ones in the system's folders
    has_ca_bundle: bool | None = None
    python_finds_ca_bundle: bool | None = None
    versions: Versions | None = None
    python_packages: dict[str, str] | None = None
    modules: dict[str, str] | None = None  # the Python package that each belongs to

    @property
    def names_root(self) -> bool:
        """Whether its USER is root by name or by number, or it has none."""
        name = (self.user or "").partition(":")[0]
        return name == "root" or not name.strip("0")


@dataclass(frozen=True, slots=True)
class OwnLine:
    """The last line of the user's own code in a traceback."""

    file: str  # counted from the project's folder
    line: int
    source: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.source}"


@dataclass(frozen=True, slots=True)
class Case:
    """One test of a check that is a pytest file or folder."""

    name: str
    status: Status
    reason: str | None = None
    seconds: float = 0
    traceback: str | None = None  # of a failed case, as pytest prints it
    own_line: OwnLine | None = None


@dataclass(frozen=True, slots=True)
class Deprecation:
    """A deprecation warning, at the line of the project's own code that led to it."""

    file: str
    line: int
    category: str
    message: str

    @property
    def place(self) -> tuple[str, int, str]:
        """The same in every release of the library, however that words its message."""
        return self.file, self.line, self.category

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.category}: {self.message}"


@dataclass(frozen=True, slots=True)
class RanOn:
    """The hardware that a check ran on. `CheckResult.hardware` says the same for people."""

    kind: str  # the processor: cpu, gpu, neuronx or hpu
    model: str | None = None  # of the accelerator, such as T4
    count: int = 0  # accelerators on each host
    architecture: str | None = None  # of the CPU
    driver: str | None = None
    hosts: tuple[str, ...] = ()  # names among the result's `hosts`


@dataclass(frozen=True, slots=True)
class Failure:
    """How a failed check ended. `CheckResult.reason` says the same for people."""

    # exit, signal, timeout, memory, disk, cases (pytest's), install, missing (a package or a program), mismatch,
    # metric, or server (which never got ready, or is unreachable or unhealthy)
    kind: str
    exit_code: int | None = None
    error: str | None = None  # the error that ended it, if it printed one
    own_line: OwnLine | None = None


@dataclass(frozen=True, slots=True)
class Measurement:
    """What a declared metric came to, with the declaration and the baseline that it was held against."""

    metric: Metric
    value: float
    expected: float | None = None

    @property
    def is_off(self) -> bool:
        """Whether it is past its limit, or further from its baseline than it may be."""
        if self.expected is not None and self.metric.is_past_tolerance(self.value, self.expected):
            return True
        return self.metric.is_past_limit(self.value)


@dataclass(frozen=True, slots=True)
class Source:
    """The git checkout that a run's scripts were taken from."""

    commit: str
    dirty: bool


@dataclass(frozen=True, slots=True)
class CheckResult:
    """What came of one check."""

    name: str
    status: Status
    reason: str | None = None
    seconds: float = 0
    finished: datetime | None = None
    hardware: str | None = None
    attempts: int = 0
    log: str | None = None  # relative to result.json
    metrics: dict[str, float | str] = field(default_factory=dict)
    rerun: str | None = None  # the command that runs this check alone
    cases: tuple[Case, ...] = ()
    recipe: str | None = None  # a hash of the check's scripts, files and options
    reused_from: str | None = None  # the run in which it really ran, under --reuse
    ran_on: RanOn | None = None
    failure: Failure | None = None
    warnings: tuple[str, ...] = ()  # sentences; they never change a status
    partial: bool = False  # it ran with --pytest-args or the like, so maybe only some of its cases did
    companions: dict[str, str] = field(default_factory=dict)  # the packages installed for it alone, with versions
    scripts: str | None = None  # a hash of its script and its files, which is the same in every cell
    skipped_by: str | None = None  # plan, probe if it took a look inside the runtime to know, axes or accelerator
    conditions: str | None = None  # what earlier releases stored in place of `declaration`
    measurements: tuple[Measurement, ...] = ()  # of its declared metrics
    measured_on: str | None = None  # the kind of hardware: the same wherever its metrics can be compared
    declaration: str | None = None  # a hash of the check as the noxfile declared it
    ran_at: datetime | None = None  # when a reused check really ended
    deprecations: tuple[Deprecation, ...] | None = None  # None unless pytest was watched for them
    found: tuple[str, ...] = ()  # what --expect named and the runtime held, besides what the cell's checks need
    imports: dict[str, bool] | None = None  # of `health`: each module that it tried, and whether that imported
    deleted: dict[str, tuple[str, ...]] | None = None  # of `health`: the paths that each package lists, and has lost
    other_packages: dict[str, str] | None = None  # of `health`: the versions in other environments, by FOLDER:NAME

    @property
    def is_ruled_out(self) -> bool:
        """Whether it was skipped only because there can be nothing to run it on."""
        return self.skipped_by in (BY_AXES, BY_ACCELERATOR)


@dataclass(frozen=True, slots=True)
class Phase:
    """One step of a host's life around its checks: launch, boot, pull, probe or teardown."""

    name: str
    started: datetime
    seconds: float


@dataclass(frozen=True, slots=True)
class HostResult:
    """One machine that the cell used."""

    name: str
    hardware: str
    instance_type: str | None = None
    region: str | None = None
    ami: str | None = None
    spot: bool = False
    cost_usd: float = 0  # an estimate: this cell's share of a host that several used


@dataclass(frozen=True, slots=True)
class CellResult:
    """What came of one cell in one run."""

    run_id: str
    cell: str
    checks: tuple[CheckResult, ...]
    tested: Tested = Tested()
    started: datetime | None = None
    runner: str | None = None
    left_out: tuple[str, ...] = ()  # checks that apply, but that a filter kept from running
    version: str | None = None  # of the framework, as found
    packages: dict[str, str] = field(default_factory=dict)
    driver: str | None = None  # the GPU's
    cuda: str | None = None
    hosts: tuple[HostResult, ...] = ()
    phases: tuple[Phase, ...] = ()
    leftovers: tuple[str, ...] = ()  # what a failed teardown left behind
    warnings: tuple[str, ...] = ()  # sentences; they never change a status
    git: Source | None = None
    python: str | None = None  # the version found, in an image too
    follows: tuple[str, ...] = ()  # runs whose results were there before this began, although they are dated later
    cell_parts: Cell | None = field(default=None, compare=False)  # `cell` as fields; storing a result fills it
    accelerator: str | None = None  # the model that --accelerator asked for
    lock: str | None = None  # a hash of the files that dlmatrix installed, which pylock.toml lists
    noxfile: str | None = None  # the name of the one that declared the cell, or "" for the built-in matrix
    cleanup: str | None = None  # the command that ends what the run has left
    # At the lowest resolution, each direct dependency's declared range. It is empty if there was no floor to go to.
    floors: dict[str, str] = field(default_factory=dict)
    contents: ImageContents | None = None
    projects: dict[str, str] = field(default_factory=dict)  # the name and version of each folder in `tested.added`

    @property
    def status(self) -> Status:
        return Status.overall(check.status for check in self.checks)

    @property
    def reason(self) -> str | None:
        status = self.status
        if status is Status.SKIPPED:
            return self.impossible or "no check ran"
        return next(check.reason for check in self.checks if check.status is status)

    @property
    def impossible(self) -> str | None:
        """Why the cell cannot exist, if that is what came of it."""
        return next((check.reason for check in self.checks if check.is_ruled_out), None)

    @property
    def partial(self) -> bool:
        return bool(self.left_out) or any(check.partial for check in self.checks)

    @property
    def cost_usd(self) -> float:
        return sum(host.cost_usd for host in self.hosts)
