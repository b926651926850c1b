"""What the runners for Kubernetes and Slurm share: one queue for the whole run, and a lease on it for each image."""

from __future__ import annotations

import resource
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from dlmatrix.matrix.model.check import BUILT_IN_SCRIPTS, Check
from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.model.matrix import Matrix
from dlmatrix.matrix.planning.plan import Allocation, Job, Plan, PlanOptions, make_plan
from dlmatrix.matrix.planning.request import Request, request_for
from dlmatrix.matrix.report.plan import PlanReport
from dlmatrix.runners.cluster import owners
from dlmatrix.runners.cluster.cleanup import clean_cluster
from dlmatrix.runners.cluster.job import JobDescription
from dlmatrix.runners.cluster.lease import ClusterLease, LeaseTerms, describe_check, describe_first
from dlmatrix.runners.cluster.names import job_name, new_lease_id
from dlmatrix.runners.cluster.queue import JobQueue, Timing
from dlmatrix.runners.cluster.scheduler import Scheduler
from dlmatrix.runners.config.context import Context
from dlmatrix.runners.executor.runner import DoctorCheck, Runner
from dlmatrix.runners.prepare.probe import Contents
from dlmatrix.runners.store.lease_log import LeaseLog
from dlmatrix.runners.support.errors import NoVerdict

_OPEN_FILES = 8192  # following one check takes several pipes, and hundreds may run at once


class KindOfJob(NamedTuple):
    """A job that `doctor` asks about, and whether it is a problem if the job cannot run."""

    job: JobDescription
    is_required: bool


class ClusterRunner(Runner):
    """Leaves it to a cluster's scheduler where and when each check runs."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._queue = _SharedQueue(self._new_queue)

    @abstractmethod
    def _connect(self) -> Scheduler:
        """Raises NoVerdict, with the remedy, if there is no cluster to be had."""

    @abstractmethod
    def _new_lease(self, terms: LeaseTerms) -> ClusterLease: ...

    @abstractmethod
    def _uri_of(self, image: Image) -> str | None:
        """None where the image's wheels are run. Raises NoVerdict if this cluster can run neither."""

    @abstractmethod
    def _check_image(self, uri: str) -> str:
        """What `doctor` says of an image."""

    @abstractmethod
    def _manifest(self, job: Job) -> str:
        """What the cluster would be sent for the job, as far as that is known without contacting anything."""

    @contextmanager
    def lease(self, allocation: Allocation, lease_log: LeaseLog) -> Iterator[ClusterLease]:
        lease_id = new_lease_id()
        with self._queue.use() as queue:
            terms = LeaseTerms(lease_id, self._context.command.run_id, allocation, queue, self._settings, lease_log)
            lease = self._new_lease(terms)
            with owners.owning(lease_id):
                try:
                    yield lease
                finally:
                    self._end(lease, lease_id, queue, lease_log)

    def contents_of(self, uri: str, images: Sequence[Image]) -> Contents:
        """Looks for these images' frameworks in an image whose cells are not known yet, with one job on the CPU."""
        # A lease is for planned jobs, so the look is planned as one.
        unknown = Image("image", "1.0.0", "cpu", uri=uri)
        matrix = Matrix([unknown], [Check("contents", BUILT_IN_SCRIPTS / "harness/probe.sh")])
        [allocation] = make_plan(matrix.specs().values(), PlanOptions(image=uri), ()).allocations
        with self.lease(allocation, LeaseLog(None, self._context.progress, allocation.jobs, uri)) as lease:
            return lease.contents(images, self._context.cancel)

    def clean_up(self) -> list[str]:
        try:
            owners.forget_old()
            with closing(self._connect()) as scheduler:
                return self._clean(scheduler)
        except NoVerdict as problem:
            return [str(problem)]

    def estimate(self, plan: Plan) -> PlanReport:
        request = partial(request_for, extra_gib=self._settings.extra_memory)
        return replace(super().estimate(plan), request=request, manifest=self._manifest)

    def _clean(self, scheduler: Scheduler) -> list[str]:
        return clean_cluster(scheduler, self._settings, self._context.progress.say, self._context.cancel)

    def _images_to_check(self, plan: Plan, every_cell: bool) -> dict[Image, bool]:
        """Those that the user has chosen, which are required. Failing any, a built-in one stands for the rest."""
        images = [allocation.image for allocation in plan.allocations]
        chosen = [image for image in images if every_cell or self._settings.image or not image.is_built_in]
        by_name = {self._describe(image): image for image in chosen or images[:1]}
        return dict.fromkeys(by_name.values(), bool(chosen))

    def _image_checks(self, plan: Plan, every_cell: bool) -> Iterator[DoctorCheck]:
        def look_up(image: Image) -> str:
            uri = self._uri_of(image)
            return self._check_image(uri) if uri else "runs on wheels"

        for image, is_required in self._images_to_check(plan, every_cell).items():
            yield DoctorCheck(self._settings.image or str(image), partial(look_up, image), is_required)

    def _kinds_of_job(self, plan: Plan, every_cell: bool) -> list[KindOfJob]:
        """The longest job of each size, for the cells that the user has chosen.

        Failing any, the smallest on a CPU and on a GPU stand for the built-in cells, and only the first is required.
        """
        chosen = [one for one in plan.allocations if every_cell or not one.image.is_built_in]
        longest: dict[Request, JobDescription] = {}
        for allocation in chosen or plan.allocations:
            image = self.asked_for(allocation.image).image or ""
            jobs = [describe_first(self._example_name, allocation.jobs, self._settings)]
            jobs += [describe_check(self._example_name, job, self._settings) for job in allocation.jobs]
            for job in jobs:
                size = replace(job.request, exclusive=False, arch=job.request.arch if chosen else None)
                known = longest.get(size) or replace(job, request=size, image=image)
                scratch_gib = max(known.scratch_gib, job.scratch_gib)
                longest[size] = replace(known, seconds=max(known.seconds, job.seconds), scratch_gib=scratch_gib)
        if chosen:
            return [KindOfJob(job, True) for job in longest.values()]
        kinds: list[KindOfJob] = []
        for processor in ("cpu", "gpu"):
            if sizes := [size for size in longest if size.processor == processor]:
                smallest = min(sizes, key=lambda size: (size.nodes, size.chips, size.cores, size.memory_gib))
                kinds.append(KindOfJob(longest[smallest], not kinds))
        return kinds

    @property
    def _example_name(self) -> str:
        """For a job that is only shown, or tried in a dry run."""
        return job_name(self._context.command.run_id, "0" * 10, 1)

    def _new_queue(self) -> JobQueue:
        allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(allowed, min(most, _OPEN_FILES)), most))
        scheduler = self._connect()
        timing = Timing(queue_timeout=60 * self._settings.queue_timeout, poll=scheduler.poll_seconds)
        return JobQueue(scheduler, self._settings.most_hosts, timing, self._context.progress.say)

    def _end(self, lease: ClusterLease, lease_id: str, queue: JobQueue, lease_log: LeaseLog) -> None:
        remedy = f"Run `{self.cleanup_command}`."
        left = queue.still_there(lease.submitted)
        if left:
            lease_log.left_behind(f"{queue.scheduler.place} may still have {', '.join(left)}. {remedy}")
        try:
            lease.close()
        except NoVerdict as problem:
            lease_log.left_behind(f"{problem} {remedy}")
        else:
            if not left:
                owners.forget(lease_id)


class _SharedQueue:
    """The queue, with its connection, for as long as any lease uses it."""

    def __init__(self, make: Callable[[], JobQueue]) -> None:
        self._make = make
        self._lock = threading.Lock()
        self._queue: JobQueue | None = None
        self._failure: str | None = None
        self._users = 0

    @contextmanager
    def use(self) -> Iterator[JobQueue]:
        with self._lock:
            # Hundreds of leases are not to wait for the same refusal, one after another.
            if self._failure:
                raise NoVerdict(self._failure)
            try:
                queue = self._queue = self._queue or self._make()
            except NoVerdict as problem:
                self._failure = str(problem)
                raise
            self._users += 1
        try:
            yield queue
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._queue = None
                    queue.close()
