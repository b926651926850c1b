"""One job on SageMaker. Each attempt tries region after region until one has room, and leaves nothing in any."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial

from dlmatrix.matrix.errors import UsageError
from dlmatrix.matrix.model.image_uri import platform_of
from dlmatrix.matrix.planning.cost import usd
from dlmatrix.matrix.planning.hardware import InstanceType
from dlmatrix.matrix.planning.plan import Job
from dlmatrix.matrix.results.result import CheckResult, HostResult, RanOn, Status, Tested
from dlmatrix.runners.aws.budget import Budget
from dlmatrix.runners.aws.client import Aws, translate_errors
from dlmatrix.runners.aws.quota_wait import NoCapacity, OverQuota, QuotaWaiter
from dlmatrix.runners.aws.tags import Tags, tags_of
from dlmatrix.runners.aws.tracker import ResourceTracker
from dlmatrix.runners.config.command_line import CommandLine
from dlmatrix.runners.config.settings import SageMakerSettings
from dlmatrix.runners.executor.artifacts import AttemptArtifacts
from dlmatrix.runners.executor.jobs import JobExecutor
from dlmatrix.runners.executor.script_mode.source import source_archive
from dlmatrix.runners.images.names import required_uri
from dlmatrix.runners.sagemaker.api import PREFIX, Api
from dlmatrix.runners.sagemaker.endpoint import Endpoint
from dlmatrix.runners.sagemaker.plan import most_seconds
from dlmatrix.runners.sagemaker.prerequisites import PrerequisiteFinder, Prerequisites
from dlmatrix.runners.sagemaker.requests import SOURCE, JobRequests
from dlmatrix.runners.sagemaker.resources import NamedResource
from dlmatrix.runners.sagemaker.training import TrainingJob
from dlmatrix.runners.snapshot import Snapshot
from dlmatrix.runners.store.lease_log import LeaseLog
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import NoVerdict
from dlmatrix.runners.verdict.judge import against_script_mode_logs


@dataclass(frozen=True)
class SageMakerLease:
    """Runs one job on one instance type, as a training job and, if it asks for that, as an endpoint."""

    job: Job
    instance_type: InstanceType
    regions: Sequence[str]
    aws: Aws
    settings: SageMakerSettings
    command: CommandLine
    finder: PrerequisiteFinder
    budget: Budget
    quota_waiter: QuotaWaiter
    lease_log: LeaseLog

    def work(self, executor: JobExecutor, cancel: CancelToken) -> None:
        executor.run(self.job, None, partial(self._attempt, executor.snapshot, cancel), cancel)

    def _attempt(self, snapshot: Snapshot, cancel: CancelToken, artifacts: AttemptArtifacts) -> CheckResult:
        with translate_errors():
            self.finder.role()  # the same in every region, so worth saying only once
            in_any_region = partial(self._in_any_region, snapshot, artifacts, cancel)
            return self.quota_waiter.retry(in_any_region, self.lease_log.say, cancel)

    def _in_any_region(self, snapshot: Snapshot, artifacts: AttemptArtifacts, cancel: CancelToken) -> CheckResult:
        type_name = self.instance_type.name
        obstacles: dict[str, NoCapacity] = {}
        for region in self.regions:
            try:
                return self._in_region(self._prerequisites(region), snapshot, artifacts, cancel)
            except NoCapacity as obstacle:
                obstacles[region] = obstacle
                self.lease_log.say(f"no {type_name} in {region}: {obstacle}")
        each = " ".join(f"{region}: {obstacle}" for region, obstacle in obstacles.items())
        reason = f"No region ran it on {type_name}. {each} Try another --region or --instance-type."
        if any(isinstance(obstacle, OverQuota) for obstacle in obstacles.values()):
            raise OverQuota(reason)
        raise NoCapacity(reason)

    def _prerequisites(self, region: str) -> Prerequisites:
        try:
            return self.finder.prepare(region, required_uri(self.job.image, self.settings, region))
        except (NoVerdict, UsageError) as obstacle:
            if len(self.regions) == 1:
                raise
            raise NoCapacity(str(obstacle)) from None

    def _in_region(
        self, prerequisites: Prerequisites, snapshot: Snapshot, artifacts: AttemptArtifacts, cancel: CancelToken
    ) -> CheckResult:
        log, region = self.lease_log, prerequisites.region
        log.aiming_at(Tested(image=prerequisites.uri))
        api, requests = Api(self.aws, region), self._requests(prerequisites)
        tracker = ResourceTracker(self.aws, log, cancel)
        training = TrainingJob(api, requests, tracker, artifacts, log.say, cancel)
        endpoint = Endpoint(
            api,
            requests,
            tracker,
            artifacts,
            log.say,
            cancel,
            self.command.cleanup("sagemaker", [["--region", region]]),
        )
        files = {SOURCE: source_archive(self.job, snapshot), **requests.data(snapshot)}
        with self._accounted_for(requests, tracker, training, endpoint) as host_names:
            with log.phase("upload", f"uploading to {requests.folder.uri()}"):
                tracker.add(NamedResource(api, requests.folder.uri(), requests.folder.remove))
                requests.folder.put(files, requests.tags)
            with log.phase("training", f"training job {requests.name} in {region}"):
                verdict = training.run()
            if self.job.check.launcher == "endpoint" and verdict.status is Status.PASSED:
                with log.phase("hosting", f"endpoint {requests.name}, which has no timer of its own"):
                    verdict = endpoint.run()
        self._confirm_image(prerequisites)

        logs = [training.telling_log, *artifacts.logs]
        if endpoint.billed_seconds:
            logs = [endpoint.log]
        hardware = self.instance_type.hardware
        label = f"SageMaker in {region}: {self.job.check.hosts} x {self.instance_type.name} ({hardware})"
        ran_on = RanOn(self.job.cell.processor, architecture=hardware.arch, hosts=tuple(host_names))
        # A job on the CPU does not run on the accelerators that its instances may have.
        if self.job.cell.processor == hardware.processor:
            ran_on = replace(ran_on, model=hardware.accelerator, count=hardware.chips)
        return artifacts.result(against_script_mode_logs(self.job, verdict, logs), logs[0], label, ran_on)

    def _requests(self, prerequisites: Prerequisites) -> JobRequests:
        tags = Tags.for_new_lease(self.command.run_id, self.aws.caller.owner, [self.job.cell.name], self.settings.tag)
        deadline = self.aws.now() + timedelta(seconds=self.settings.boot_timeout + self._most_seconds)
        values = tags_of({"Tags": tags.until(deadline)})
        return JobRequests(PREFIX + tags.lease, self.job, self.instance_type, prerequisites, values, self.settings)

    @property
    def _most_seconds(self) -> int:
        return most_seconds(self.job, self.settings.boot_timeout)

    def _confirm_image(self, prerequisites: Prerequisites) -> None:
        """Records the image's digest. SageMaker pulls by name, so that holds only if the name has held still."""
        if self.finder.digest(prerequisites.region, prerequisites.uri) != prerequisites.digest:
            raise NoVerdict(f"{prerequisites.uri} changed while the job ran. Rerun, or name the image by its digest.")
        platform = platform_of(self.instance_type.hardware.arch)
        self.lease_log.found(Tested(prerequisites.uri, prerequisites.digest, platform=platform))

    @contextmanager
    def _accounted_for(
        self, requests: JobRequests, tracker: ResourceTracker, training: TrainingJob, endpoint: Endpoint
    ) -> Iterator[list[str]]:
        """Reserves the worst cost, and afterwards tears down and bills. The list then names the billed hosts."""
        hosts, price = self.job.check.hosts, self.instance_type.usd_per_hour
        self.budget.reserve(requests.name, hosts * usd(price, self._most_seconds))
        self.quota_waiter.holding(requests.name)
        had_hosts = True
        host_names: list[str] = []
        try:
            yield host_names
        except NoCapacity:
            had_hosts = False
            raise
        finally:
            try:
                with self.lease_log.phase("teardown", "tearing down"):
                    left = tracker.release()
            finally:
                self.quota_waiter.holding_none(requests.name, had_hosts=had_hosts)
            seconds = {f"algo-{number + 1}": training.billed_seconds for number in range(hosts)}
            seconds["endpoint"] = endpoint.billed_seconds
            costs = {f"{requests.name}/{host}": usd(price, billed) for host, billed in seconds.items() if billed}
            for name, cost in costs.items():
                self._record_host(name, requests.prerequisites.region, cost)
                host_names.append(name)
            if not left:  # or it keeps its whole reservation
                with suppress(OSError):
                    self.budget.settle(requests.name, sum(costs.values()))

    def _record_host(self, name: str, region: str, cost: float) -> None:
        hardware = str(self.instance_type.hardware)
        self.lease_log.host(HostResult(name, hardware, self.instance_type.name, region, cost_usd=cost))
