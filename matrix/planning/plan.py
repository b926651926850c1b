"""All that can be decided before a launch: what is skipped, and which jobs share which kind of host."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property

from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.axis import ACCELERATOR, value_on
from dlmatrix.matrix.model.cell import Cell
from dlmatrix.matrix.model.check import Check, KnownIssue
from dlmatrix.matrix.model.facts import Facts, RuntimeKind
from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.model.image_uri import published_by_aws, same_name
from dlmatrix.matrix.model.launcher import Capabilities
from dlmatrix.matrix.model.matrix import CellSpec
from dlmatrix.matrix.model.processor import MODELS, processor_of
from dlmatrix.matrix.planning.hardware import InstanceType, Needs, bundled_types, cuda_doubt, lacks_code_for, named_type

# Short of capacity we try dearer types, up to this many times the price of the cheapest.
FALLBACK_PRICE_RATIO = 2


@dataclass(frozen=True)
class PlanOptions:
    """The user's choices that bear on a plan."""

    runtime: RuntimeKind | None = "image"
    image: str | None = None
    checks: Sequence[str] = ()
    skip_checks: Sequence[str] = ()
    expected: Sequence[str] = ()
    inputs: frozenset[str] = frozenset()
    retries: int = 0
    instance_type: str | None = None
    runner: Capabilities = field(default_factory=Capabilities)
    has_with_packages: bool = False
    accelerators: Sequence[str] = ()  # each cell runs on every one of these models that is for its processor
    only_wheels: bool = False  # a cell's wheels run even where it has a container image

    def wants(self, check: Check) -> bool:
        chosen = not self.checks or any(fnmatchcase(check.name, glob) for glob in self.checks)
        return chosen and not any(fnmatchcase(check.name, glob) for glob in self.skip_checks)


@dataclass(frozen=True)
class Job:
    """One check in one cell."""

    image: Image
    check: Check
    facts: Facts
    attempts: int
    expected: tuple[str, ...] = ()  # from --expect
    unchecked: tuple[str, ...] = ()  # what its image ships, and no check of that image needs
    model: str | None = None  # as in its cell's plan
    has_only_own_tests: bool = False  # so the wheels that its image has for built-in checks are not needed

    @property
    def cell(self) -> Cell:
        return self.facts.cell

    @property
    def title(self) -> str:
        """That of its cell's plan, and so of the result that it belongs to."""
        return self.cell.on(self.model)

    @property
    def label(self) -> str:
        return f"{self.cell.name}/{self.check.name}"

    @property
    def name(self) -> str:
        """What tells it from every other job of its plan."""
        return f"{self.label} on {self.model}" if self.model else self.label

    @property
    def machines(self) -> int:
        """How many machines it takes. That is fewer than its hosts where the runner emulates those."""
        runner = self.facts.runner
        if self.check.uses_script_mode and runner and runner.emulates_script_mode:
            return 1
        return self.check.hosts

    @property
    def most_runs(self) -> int:
        """How often it may run. A metric that is off is measured again, in each of the attempts."""
        return self.attempts * (2 if self.check.metrics else 1)

    @property
    def known_issues(self) -> list[KnownIssue]:
        """Those of the check's known issues that hold here."""
        return [issue for issue in self.check.known_issues if issue.holds(self.facts)]

    def skip_reason(self) -> str | None:
        return self.check.skip_reason(self.facts, self.expected)

    @cached_property
    def needs(self) -> Needs:
        nodes = self.check.hosts // self.machines
        ranks = self.check.ranks_on(self.cell.backend) * nodes
        memory_gib = ranks * self.check.memory_gib
        # The declared CUDA picks the GPU even under --image, as our best guess at what that image holds.
        image, model = self.image, self.accelerator
        return Needs(
            self.cell.processor, ranks, memory_gib, image.arch, image.cuda, model, nodes, _architectures(self.facts)
        )

    @property
    def accelerator(self) -> str | None:
        """The one model that it has to run on, if there is one."""
        return self.check.accelerator or self.model or value_on(ACCELERATOR, self.cell.axes)


@dataclass(frozen=True)
class CellPlan:
    """What a run does about each check of one cell."""

    cell: Cell
    image: Image
    jobs: tuple[Job, ...]
    skipped: Mapping[str, str]  # check name: reason
    left_out: tuple[str, ...]  # checks that apply, but not under the user's filter
    declared: tuple[Check, ...] = ()  # every check that the cell lists, the skipped ones too
    model: str | None = None  # from --accelerator, which gives one cell a plan for each model
    impossible: str | None = None  # why the cell cannot exist, or cannot run on `model`
    ruled_out: tuple[str, ...] = ()  # the checks that are skipped for that reason alone
    warnings: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        return self.cell.on(self.model)


@dataclass(frozen=True)
class Allocation:
    """Like hosts, and the jobs that they serve, in the order to start them."""

    image: Image
    jobs: tuple[Job, ...]
    candidates: tuple[InstanceType, ...]  # cheapest first
    rejected: Mapping[str, str]  # type name: why it does not fit
    preempted: bool = False  # a spot host has been taken from it once, so it gets no other

    @property
    def count(self) -> int:
        return self.jobs[0].machines


@dataclass(frozen=True)
class Plan:
    """The same jobs twice: by cell, and by the hosts that run them."""

    cells: tuple[CellPlan, ...]
    allocations: tuple[Allocation, ...]

    @property
    def jobs(self) -> list[Job]:
        return [job for cell in self.cells for job in cell.jobs]

    def require_instance_types(self) -> None:
        for allocation in self.allocations:
            if not allocation.candidates:
                raise UsageError(_nothing_fits(allocation))


def make_plan(specs: Iterable[CellSpec], request: PlanOptions, types: Sequence[InstanceType]) -> Plan:
    """Plans these cells. With no instance `types`, the hosts are not rented and have no candidates."""
    if request.instance_type:
        types = [named_type(request.instance_type, types)]
    cells = tuple(_plan_cell(one, request) for spec in specs for one in _on_each_model(spec, request.accelerators))
    sharing: dict[tuple[Image, str | None, str | None, int], list[Job]] = {}
    for cell in cells:
        for job in cell.jobs:
            sharing.setdefault((job.image, job.model, job.accelerator, job.machines), []).append(job)
    return Plan(cells, tuple(allocate(jobs, types) for jobs in sharing.values()))


def _on_each_model(spec: CellSpec, models: Sequence[str]) -> list[CellSpec]:
    """The cell once for each of the models that is for its processor. A cell that names its own is never moved."""
    fitting = [model for model in dict.fromkeys(models) if processor_of(model) == spec.cell.processor]
    if not fitting:
        return [spec]
    if own := spec.model or value_on(ACCELERATOR, spec.cell.axes):
        return [spec] if own in fitting else []
    return [replace(spec, model=model) for model in fitting]


def _plan_cell(spec: CellSpec, request: PlanOptions) -> CellPlan:
    spec = _in_wanted_flavour(spec, request)
    if request.only_wheels:
        spec = replace(spec, image=spec.image.on_wheels())
    facts = _facts(spec, request)
    unchecked, has_only_own_tests = _unchecked(spec, request), _has_only_own_tests(spec)
    model = spec.model or value_on(ACCELERATOR, spec.cell.axes)
    jobs, skipped, left_out = [], {}, []
    for check in spec.checks:
        is_for_another_model = model and check.accelerator not in (None, model)
        if reason := check.skip_reason(facts, request.expected):
            skipped[check.name] = reason
        elif is_for_another_model and not spec.model:
            skipped[check.name] = f"is for {check.accelerator}, not {model}"
        elif request.wants(check) and not is_for_another_model:
            attempts = 1 + max(check.retries, request.retries)
            expected = tuple(request.expected)
            jobs.append(Job(spec.image, check, facts, attempts, expected, unchecked, spec.model, has_only_own_tests))
        else:
            left_out.append(check.name)
    jobs = _requiring(spec.required, jobs)
    plan = CellPlan(spec.cell, spec.image, tuple(jobs), skipped, tuple(left_out), spec.checks, spec.model)
    if impossible := _why_impossible(facts, model):
        ruled_out = (*(job.check.name for job in jobs), *left_out)
        skipped |= dict.fromkeys(ruled_out, impossible)
        return replace(plan, jobs=(), skipped=skipped, left_out=(), impossible=impossible, ruled_out=ruled_out)
    if spec.required and jobs and not request.runner.looks_inside:
        warning = f"This runner does not look inside the image, so nothing confirms --expect {','.join(spec.required)}."
        return replace(plan, warnings=(warning,))
    if not (model and _runs_as_declared(facts)) or spec.image.architectures:
        return plan
    if doubt := cuda_doubt(model, spec.image.cuda):
        return replace(plan, warnings=(f"The build may have no code for {doubt}.",))
    return plan


def _requiring(names: Sequence[str], jobs: list[Job]) -> list[Job]:
    """One cell's jobs, all of which fail for want of an expected package or program that none of them needs."""
    if not names:
        return jobs
    needed = {name for job in jobs for name in job.check.prerequisites(job.cell.backend)}
    required = tuple(name for name in names if name not in needed)
    return [replace(job, facts=replace(job.facts, required=required)) for job in jobs]


def _why_impossible(facts: Facts, model: str | None) -> str | None:
    """Why the declarations rule out the cell's axes, or this model."""
    architectures = _architectures(facts)
    if model and lacks_code_for(model, architectures):
        return (
            f"cannot exist: the build has no code for {model}, whose compute capability is "
            f"{MODELS[model].capability}; it has {', '.join(architectures)}"
        )
    if facts.image and not facts.is_replaced and (reason := facts.image.why_impossible()):
        return f"cannot exist: {reason}"
    return None


def _runs_as_declared(facts: Facts) -> bool:
    """Whether what will run is known to be the build that the declaration describes."""
    return facts.runtime is not None and not facts.is_replaced


def _architectures(facts: Facts) -> tuple[str, ...]:
    return tuple(facts.image.architectures) if facts.image and _runs_as_declared(facts) else ()


def _in_wanted_flavour(spec: CellSpec, request: PlanOptions) -> CellSpec:
    if request.image:
        return spec
    wanted = [request.runner.flavour, *request.expected]
    return replace(spec, image=next((image for image in spec.flavours if image.flavour in wanted), spec.image))


def _has_only_own_tests(spec: CellSpec) -> bool:
    """Whether the catalog's image serves nothing but the user's pytest checks, in this cell and in its others."""
    checks = (check for sibling in (spec, *spec.siblings) for check in sibling.checks)
    return spec.image.is_built_in and all(_is_a_plain_suite(check) for check in checks)


def _is_a_plain_suite(check: Check) -> bool:
    return bool(check.pytest) and not (check.is_built_in or check.package)


def _unchecked(spec: CellSpec, request: PlanOptions) -> tuple[str, ...]:
    """What the user's image ships and none of its checks needs, as the absence of that has to fail something too.

    All the image's cells count, so that a cell gets the same verdict whichever others run beside it.
    """
    if spec.image.is_built_in or not spec.image.ships:
        return ()
    needed = set()
    for declared in spec.siblings:
        sibling = _in_wanted_flavour(declared, request)
        if sibling.image != spec.image:
            continue
        facts = _facts(sibling, request)
        for check in sibling.checks:
            if not check.skip_reason(facts, request.expected):
                needed.update(check.prerequisites(sibling.cell.backend))
    return tuple(name for name in spec.image.ships if name not in needed)


def _is_replaced(image: Image, request: PlanOptions) -> bool:
    """Whether --python or --image names anything but the declared image."""
    if not request.image:
        return request.runtime == "wheels"
    if image.registry:
        return not (published_by_aws(request.image) and request.image.endswith(f"/{image.uri}"))
    return not same_name(request.image, image.uri or "")


def _facts(spec: CellSpec, request: PlanOptions) -> Facts:
    facts = replace(
        spec.facts,
        runtime=request.runtime,
        inputs=request.inputs,
        flavour=_flavour(spec, request),
        runner=request.runner,
        has_with_packages=request.has_with_packages,
        is_replaced=_is_replaced(spec.image, request),
    )
    if spec.image.is_wheels_only and not request.image:
        return replace(facts, runtime="wheels", version=None, cuda=None, from_aws=False)
    if request.runtime == "image" and not request.image:
        image = spec.image
        return replace(facts, from_aws=image.registry is not None or published_by_aws(image.uri or ""))
    # Something else stands in for the declared image, so its patch and CUDA are not known until it is probed.
    from_aws = None if request.runtime is None else published_by_aws(request.image or "")
    return replace(facts, version=None, cuda=None, from_aws=from_aws)


def _flavour(spec: CellSpec, request: PlanOptions) -> str:
    """The flavour of the image that will run. That of an --image is the runner's own, or one that its name has."""
    if not request.image:
        return spec.image.flavour
    named = [check.flavour for check in spec.checks if check.flavour and check.flavour in request.image]
    return request.runner.flavour or next(iter(named), spec.image.flavour)


def allocate(jobs: Sequence[Job], types: Sequence[InstanceType]) -> Allocation:
    """Puts jobs on one kind of host, and finds the types that fit them all."""
    needs = sorted(dict.fromkeys(job.needs for job in jobs), key=lambda need: (-need.ranks, -need.memory_gib))
    fitting, rejected = [], {}
    for candidate in sorted(types, key=lambda kind: kind.usd_per_hour):
        if reason := next(filter(None, map(candidate.rejection_reason, needs)), None):
            rejected[candidate.name] = reason
        else:
            fitting.append(candidate)
    if too_old := _too_old(jobs, fitting):
        fitting = [candidate for candidate in fitting if candidate.name not in too_old]
        rejected |= too_old
    return Allocation(
        jobs[0].image,
        tuple(sorted(jobs, key=_starting_order)),
        tuple(kind for kind in fitting if kind.usd_per_hour <= FALLBACK_PRICE_RATIO * fitting[0].usd_per_hour),
        rejected,
    )


def _too_old(jobs: Sequence[Job], fitting: Sequence[InstanceType]) -> dict[str, str]:
    """The types whose GPU a package of the image cannot use, each with the reason. None, if that would be all."""
    image = jobs[0].image
    packages = [name for job in jobs for name in job.check.ampere_for if name in image.ships]
    older = [kind for kind in fitting if kind.hardware.is_before_ampere]
    if not packages or image.processor != "gpu" or len(older) == len(fitting):
        return {}
    return {kind.name: f"has {kind.hardware.accelerator}, and {packages[0]} needs Ampere or later" for kind in older}


def _starting_order(job: Job) -> tuple[bool, int]:
    """The longest first, which frees a host soonest, unless the runner would rather show verdicts early."""
    runner = job.facts.runner
    if runner and runner.quickest_first:
        return not job.check.first, job.check.timeout
    return not job.check.first, -job.check.timeout


def _nothing_fits(allocation: Allocation) -> str:
    hungriest = max(allocation.jobs, key=lambda job: (job.needs.ranks, job.needs.memory_gib))
    if len(allocation.rejected) == 1:
        [(name, reason)] = allocation.rejected.items()
        return f"{name} does not fit {hungriest.name}: it {reason}. Drop --instance-type to let the plan choose."
    needs = hungriest.needs
    if needs.accelerator and not allocation.rejected.keys() & _types_with(needs.accelerator):
        return (
            f"dlmatrix knows no instance type that has {needs.accelerator} and is still offered, for "
            f"{hungriest.name}. Name one with --instance-type, or use a server of your own with --host."
        )
    return (
        f"No instance type fits {hungriest.name}, which needs {needs.ranks} ranks on "
        f"{needs.accelerator or needs.processor} ({needs.arch}) and {needs.memory_gib:g} GiB of memory. "
        "Lower its ranks or memory_gib, or name a type with --instance-type."
    )


def _types_with(model: str) -> set[str]:
    return {kind.name for kind in bundled_types() if kind.hardware.accelerator == model and not kind.retired_for}
