"""A machine made ready for checks: scripts sent, runtime in place and probed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from dlmatrix.container_tests.harness.driver import cuda_among, why_too_old
from dlmatrix.matrix.model.axis import LATEST
from dlmatrix.matrix.model.contents import OLDEST_PYTHON
from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.planning.plan import Job
from dlmatrix.matrix.results.result import CheckResult, Failure, ImageContents, Status
from dlmatrix.runners.hosts.inventory import Machine
from dlmatrix.runners.hosts.local import LocalHost
from dlmatrix.runners.hosts.workspace import Files, Workspace
from dlmatrix.runners.prepare.name_check import mismatches
from dlmatrix.runners.prepare.probe import ProbeResult, look_inside, must_hold_framework, require_framework
from dlmatrix.runners.runtimes.base import Runtime
from dlmatrix.runners.store.lease_log import LeaseLog
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import CannotExist, Incompatible, NoVerdict
from dlmatrix.runners.verdict.judge import Verdict, against_known_issues


@dataclass(frozen=True, eq=False)
class PreparedHost:
    """A machine, the runtime on it, and what the probe found in that."""

    machine: Machine
    runtime: Runtime
    probed: ProbeResult
    processor: str  # that its jobs use

    def result_without_running(self, job: Job) -> CheckResult | None:
        """The job's result, if what the probe found settles it. The job's facts must include those findings."""
        if verdict := verdict_from_contents(job, self.probed):
            return CheckResult(job.check.name, verdict.status, verdict.reason, failure=verdict.failure)
        return None


def verdict_from_contents(job: Job, probed: ProbeResult) -> Verdict | None:
    """The verdict on a job that does not apply to what was found, or that cannot run on it."""
    check, facts = job.check, job.facts
    if reason := job.skip_reason():
        return Verdict(Status.SKIPPED, reason)
    if probed.old_python and check.needs_python:
        return Verdict(Status.ERROR, f"It needs Python {OLDEST_PYTHON} or later, and found Python {probed.old_python}.")
    if missing := check.missing(facts, job.expected):
        source = "the image's declaration" if missing[0] in facts.ships else "--expect"
        return _missing(job, f"There is no {' and no '.join(missing)}, although {source} says that it must be there.")
    if check.launcher_for(facts) == "mpirun" and "mpirun" not in probed.programs:
        if facts.runtime == "wheels":
            return Verdict(Status.ERROR, "There is no mpirun on this machine. Install Open MPI.")
        return _missing(job, "There is no mpirun in the image to start its ranks. Add Open MPI to the image.")
    return None


def _missing(job: Job, reason: str) -> Verdict:
    return against_known_issues(job, Verdict(Status.FAILED, reason, Failure("missing")), [reason])


def open_with_files(
    image: Image,
    files: Files,
    open_runtime: Callable[[Machine, Workspace], Runtime],
    machine: Machine,
    workspace: Workspace,
    cancel: CancelToken,
) -> Runtime:
    """Opens the runtime while the files are being sent."""
    with ThreadPoolExecutor(1) as background:
        upload = background.submit(workspace.create, files, cancel)
        if image.is_wheels_only and not isinstance(machine.host, LocalHost):
            upload.result()  # uv runs there as a job
        runtime = open_runtime(machine, workspace)
        upload.result()
    return runtime


def examine_host(
    jobs: Sequence[Job],
    lease_log: LeaseLog,
    cancel: CancelToken,
    machine: Machine,
    runtime: Runtime,
    install: Callable[[Machine, Runtime, ProbeResult], bool],
) -> PreparedHost:
    """Looks inside the runtime, and again after `install` if that says that it has installed something."""
    image = jobs[0].image
    devices = () if image.processor == "cpu" else machine.devices

    def probe(configured: ImageContents | None = None) -> ProbeResult:
        programs = _programs_to_find(jobs)
        return look_inside(runtime, [image], cancel, programs, image.processor, devices, configured).seen_as(image)

    lease_log.hide(runtime.secrets)
    with lease_log.phase("probe", f"looking inside {runtime.name}"):
        for warning in runtime.prepare(image.processor, devices, cancel, [job.check for job in jobs]):
            lease_log.warn(warning)
        probed = probe(runtime.configured)
    _require_true_name(jobs[0], runtime, probed, lease_log)
    require_framework(probed, runtime.name, image)
    _require_axes(jobs[0], runtime, probed)
    if probed.python and not runtime.python:
        runtime.use(probed.python.executable)
    before = probed
    try:
        for warning in _warnings(jobs[0], runtime, probed):
            lease_log.warn(warning)
        _require_driver(machine, runtime, probed)
        _require_shipped(jobs[0], runtime, probed)
        if install(machine, runtime, probed):
            probed = probe()
            require_framework(probed, runtime.name, image)
            _require_axes(jobs[0], runtime, probed)
    finally:
        _record(runtime, before, probed, lease_log)
    return PreparedHost(machine, runtime, probed, image.processor)


def _programs_to_find(jobs: Sequence[Job]) -> set[str]:
    """Those that the jobs need, and all that the image ships, as that list does not tell programs from packages."""
    needed = {program for job in jobs for program in job.check.programs_on(job.cell.backend)}
    needed.update(name for job in jobs for name in job.facts.required)
    return {"mpirun", *needed, *jobs[0].image.ships}


def _record(runtime: Runtime, before: ProbeResult, probed: ProbeResult, lease_log: LeaseLog) -> None:
    """Names what is tested: the packages that were there `before` --with, at the versions that it has left."""
    held = {name: probed.packages.get(name, version) for name, version in before.packages.items()}
    tested = runtime.tested(probed.python_version, held)
    contents = before.contents and replace(before.contents, versions=before.versions)
    lease_log.found(
        tested, probed.version, probed.packages, probed.driver, probed.cuda, probed.python_version, contents
    )


def _warnings(job: Job, runtime: Runtime, probed: ProbeResult) -> Iterator[str]:
    """What the user should know of an image's contents, although no check fails for it."""
    image = job.image
    if job.facts.is_replaced and (image.is_moving or any(axis.value == LATEST for axis in image.axes)):
        yield f"{runtime.name} took the place of the cell's own wheels, so nothing confirms that it is up to date."
    if runtime.kind != "image":
        return
    if probed.python and probed.python_without:
        yield (
            f"In {runtime.name}, {probed.python_without} has no {image.framework}. "
            f"Checks ran on {probed.python.executable}."
        )
    if probed.python and probed.python.shadowed:
        yield (
            f"The working folder of {runtime.name} has its own {', '.join(probed.python.shadowed)}, "
            "which `python -c` imports there in place of the installed one. Checks ran elsewhere."
        )
    is_another_of_aws = job.facts.is_replaced and runtime.from_aws
    if not probed.python and must_hold_framework(image):
        found = f"only Python {probed.old_python}" if probed.old_python else "no Python that runs"
        yield f"{runtime.name} has {found}, so nothing confirms that it holds {image.framework} {image.series}."
    elif image.registry and is_another_of_aws and (absent := list(filter(probed.lacks, image.ships))):
        yield f"{runtime.name} has no {', '.join(absent)}, which this version has among {image.registry.name}."


def _require_axes(job: Job, runtime: Runtime, probed: ProbeResult) -> None:
    """Ends every check unless the runtime holds the Python and the packages that the cell's name says."""
    if not (axis := probed.unmet_axis(job.image)):
        return
    found = probed.version_on(axis)
    held = axis._replace(value=found) if found else f"no {axis.name}"
    if job.facts.is_replaced or runtime.kind != "image":
        raise NoVerdict(f"{runtime.name} holds {held}, and this cell is for {axis}. Run the cell that fits it.")
    if job.image.wheels:
        raise NoVerdict(f"{runtime.name} holds {held}, although it is declared to hold {axis}.")
    raise CannotExist(f"cannot exist: {runtime.name} holds {held}, and there are no wheels to build {axis} from")


def _require_driver(machine: Machine, runtime: Runtime, probed: ProbeResult) -> None:
    """For wheels that were not installed on this host, or not by us. An image's demand is its engine's to enforce."""
    if runtime.kind != "wheels" or not probed.python:
        return
    # Not the probe's `cuda`, which can be that of a toolkit on the host.
    needed = next(filter(None, probed.python.built_with.values()), None) or cuda_among(probed.packages)
    if refusal := why_too_old(probed.offered_cuda, needed):
        raise NoVerdict(f"No check can use the GPUs of {machine.host.name}. {refusal}")


def _require_true_name(job: Job, runtime: Runtime, probed: ProbeResult, lease_log: LeaseLog) -> None:
    """Fails every check if the image is not what its name plainly says, and warns of a doubtful name."""
    if runtime.kind != "image":
        return
    # The user cannot rename a published image, and what it holds is still worth testing.
    is_published = job.image.registry is not None and not job.facts.is_replaced
    untruths = []
    for mismatch in mismatches(runtime.name, job.image, probed.versions, probed.packages):
        if mismatch.is_certain and not is_published:
            untruths.append(mismatch.sentence)
        else:
            lease_log.warn(mismatch.sentence)
    if untruths:
        _record(runtime, probed, probed, lease_log)
        raise Incompatible(f"{' '.join(untruths)} Correct the tag, or the build.", "mismatch")


def _require_shipped(job: Job, runtime: Runtime, probed: ProbeResult) -> None:
    """Fails every check if the runtime lacks something that it must ship, and that no check would miss."""
    ships = probed.refine(job.facts, runtime).ships
    if absent := [name for name in job.unchecked if name in ships and probed.lacks(name)]:
        reason = (
            f"{runtime.name} has no {' and no '.join(absent)}, although its declaration lists that in `ships`, "
            "which takes programs, and packages as pip names them."
        )
        raise Incompatible(reason, "missing")
