"""What the runners for Kubernetes and Slurm share: one queue for the whole run, and a lease on it for each image."""

from __future__ import annotations

import resource
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial

from dlmatrix.matrix.model.check import BUILT_IN_SCRIPTS, Check
from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.model.matrix import Matrix
from dlmatrix.matrix.planning.plan import Allocation, Plan, PlanOptions, make_plan
from dlmatrix.matrix.planning.request import request_for
from dlmatrix.matrix.report.plan import PlanReport
from dlmatrix.runners.cluster import owners
from dlmatrix.runners.cluster.cleanup import clean_cluster
from dlmatrix.runners.cluster.lease import ClusterLease, LeaseTerms
from dlmatrix.runners.cluster.names import new_lease_id
from dlmatrix.runners.cluster.queue import JobQueue, Timing
from dlmatrix.runners.cluster.scheduler import Scheduler
from dlmatrix.runners.config.context import Context
from dlmatrix.runners.executor.runner import DoctorCheck, Runner
from dlmatrix.runners.prepare.probe import Contents
from dlmatrix.runners.store.lease_log import LeaseLog
from dlmatrix.runners.support.errors import NoVerdict

_OPEN_FILES = 8192  # following one check takes several pipes, and hundreds may run at once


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
        return replace(super().estimate(plan), request=partial(request_for, extra_gib=self._settings.extra_memory))

    def _clean(self, scheduler: Scheduler) -> list[str]:
        return clean_cluster(scheduler, self._settings, self._context.progress.say, self._context.cancel)

    def _image_checks(self, plan: Plan, every_cell: bool) -> Iterator[DoctorCheck]:
        def look_up(image: Image) -> str:
            if not (uri := self._uri_of(image)):
                return "runs on wheels"
            return self._resolver.published_digest(uri) or f"this machine cannot ask its registry about {uri}"

        images = list(dict.fromkeys(allocation.image for allocation in plan.allocations))
        for image in images if every_cell else images[:1]:
            yield DoctorCheck(str(image), partial(look_up, image), required=every_cell)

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
