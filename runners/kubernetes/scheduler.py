"""Kubernetes, as the queue sees it."""

from __future__ import annotations

import itertools
import math
import shlex
import threading
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace

from dlmatrix.runners.cluster.job import JobDescription, JobState, Node, Stage
from dlmatrix.runners.cluster.names import origin_of, run_key
from dlmatrix.runners.cluster.scheduler import FoundJob, Scheduler
from dlmatrix.runners.config.pod_template import CONTAINER
from dlmatrix.runners.config.settings import KubernetesSettings
from dlmatrix.runners.hosts.local import LocalHost
from dlmatrix.runners.kubernetes import manifests, states
from dlmatrix.runners.kubernetes.kubectl import AlreadyExists, Kubectl, NotAllowed, Object
from dlmatrix.runners.kubernetes.manifests import FIND_DRIVER, JOB_LABEL, NODE_FOLDER
from dlmatrix.runners.kubernetes.tools import TOOLS_FOLDER
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import NoVerdict

_AT_ONCE = 3  # kubectl processes that create or delete, each of which takes some 50 MB
_DELETED_TOGETHER = 10  # kubectl slows itself down after this many requests
_DETAILS_SECONDS = 10
_DULL_EVENTS = ("FailedScheduling", "SuccessfulCreate", "Scheduled", "Pulled", "Created", "Started", "Killing")


@dataclass
class _Details:
    """What only a job that does not run needs to have looked up, and that not at every poll."""

    read_at: float = -math.inf
    jobs_read_at: float = -math.inf
    jobs: Mapping[str, Object] = field(default_factory=dict)
    events: states.Events = field(default_factory=dict)
    has_autoscaler: bool = False  # one has spoken of some pod in the namespace, of this run or another


class Kubernetes(Scheduler):
    """One namespace, with the Jobs of one run."""

    name = "Kubernetes"
    hardware_advice = (
        "If the pod sees no GPU, as on k3s, it may need `runtimeClassName: nvidia` in --pod-template. "
        "Otherwise check the node's device plugin and its labels, or choose nodes with --node-selector."
    )

    def __init__(self, kubectl: Kubectl, run_id: str, settings: KubernetesSettings) -> None:
        self.place = str(kubectl)
        self.gateway = LocalHost()
        # Two jobs that each hold some of the nodes that both need would wait for each other.
        self.turn_for_several_nodes = threading.Lock()
        self.is_restricted = False  # once the namespace has refused a pod that was not
        self._kubectl = kubectl
        self._run_id = run_id
        self._settings = settings
        self._selector = f"--selector={manifests.RUN_LABEL}={run_key(run_id)}"
        self._requests = threading.Semaphore(_AT_ONCE)
        self._beats = itertools.count()
        self._details = _Details()
        self._submitted_at: dict[str, float] = {}
        self._pods_that_ran: dict[str, set[str]] = defaultdict(set)
        self._deleted: set[str] = set()

    def submit(self, job: JobDescription, cancel: CancelToken) -> None:
        with self._requests:
            cancel.check()
            manifest = manifests.job_manifest(job, self._run_id, self._settings)
            try:
                uid = self._kubectl.create(manifest, is_strict=bool(self._settings.pod_template))
            except AlreadyExists:
                uid = self._kubectl.run("get", "job", job.name, "--output=jsonpath={.metadata.uid}")
            self._submitted_at[job.name] = time.monotonic()
            for manifest in manifests.owned_manifests(job, uid):
                with suppress(AlreadyExists):
                    self._kubectl.create(manifest)

    def poll(self, jobs: Sequence[JobDescription]) -> dict[str, JobState]:
        pods = defaultdict(list)
        for pod in self._kubectl.get("pods", self._selector):
            pods[pod["metadata"]["labels"].get(JOB_LABEL)].append(pod)
        found = {job.name: self._state(job, pods[job.name]) for job in jobs}
        long_ago = time.monotonic() - _DETAILS_SECONDS
        slow = [
            name
            for name, state in found.items()
            if state.stage in (Stage.QUEUED, Stage.STARTING) and self._submitted_at.get(name, math.inf) < long_ago
        ]
        if slow and self._details.read_at < long_ago:
            self._read_details(with_jobs=not all(pods[name] for name in slow))
        return found

    def cancel(self, names: Sequence[str]) -> None:
        def delete(start: int) -> None:
            batch = names[start : start + _DELETED_TOGETHER]
            self._kubectl.run("delete", "jobs", *batch, "--wait=false", "--ignore-not-found")
            self._deleted.update(batch)

        with ThreadPoolExecutor(_AT_ONCE) as pool:
            list(pool.map(delete, range(0, len(names), _DELETED_TOGETHER)))

    def renew(self, nodes: Mapping[str, Sequence[Node]]) -> None:
        script = f"echo {next(self._beats)} >{manifests.HEARTBEAT}"

        def renew(node: Node) -> None:
            with suppress(NoVerdict):
                self._kubectl.run("exec", node.handle, f"--container={CONTAINER}", "--", "sh", "-c", script)

        with ThreadPoolExecutor(4 * _AT_ONCE) as pool:
            list(pool.map(renew, itertools.chain(*nodes.values())))

    def script_on(self, job: str, node: Node, script: str, *, terminal: bool = False) -> str:
        flags = [f"--container={CONTAINER}", "--stdin", *(["--tty"] if terminal else [])]
        # The entrypoint may have made the main process another user's, who has to be able to use what we send.
        script = f"umask 0; PATH=$PATH:{TOOLS_FOLDER}; {FIND_DRIVER}; {script}"
        return shlex.join(["exec", *self._kubectl.command("exec", node.handle, *flags, "--", "sh", "-c", script)])

    def output_of(self, node: Node) -> str:
        """The last lines of a pod that is still running. A role that may not read logs gets none."""
        try:
            return self._kubectl.run("logs", node.handle, f"--container={CONTAINER}", "--tail=1000")
        except NotAllowed:
            return ""

    def node_folder(self, job: str) -> str:
        return NODE_FOLDER

    def explain_end(self, job: str, state: JobState) -> JobState:
        # A node kills the container of a pod that it evicts, and says why in the pod's status only after that.
        if state.code is not None:
            for pod in sorted(self._pods_that_ran[job]):
                if event := self._last_event(pod, "Evicted"):
                    return states.ended_by_its_node(event)
        # Kueue takes a pod away by suspending its Job.
        elif not state.out_of_memory and (event := self._last_event(job, "Stopped")):
            return replace(state, reason=f"{state.reason} Its queue stopped it: {event.get('message', '')}")
        return state

    def _last_event(self, name: str, reason: str) -> Object | None:
        try:
            events = self._kubectl.get("events", f"--field-selector=involvedObject.name={name},reason={reason}")
        except NoVerdict:
            return None
        return events[-1] if events else None

    def find_jobs(self) -> list[FoundJob]:
        selector = f"--selector={manifests.MANAGED_BY}=dlmatrix"
        found = {}
        # A pod whose Job is gone is on its way out.
        for manifest in [*self._kubectl.get("pods", selector), *self._kubectl.get("jobs", selector)]:
            metadata = manifest["metadata"]
            name = metadata["labels"].get(JOB_LABEL, "")
            if origin_of(name):
                run_id = metadata.get("annotations", {}).get(manifests.RUN_ID_ANNOTATION, "")
                found[name] = FoundJob(name, run_id, manifest["kind"] == "Pod" or states.has_finished(manifest))
        return list(found.values())

    def _state(self, job: JobDescription, pods: Sequence[Object]) -> JobState:
        name, details = job.name, self._details
        if pods:
            state = states.state_from_pods(job, pods, details.events, has_autoscaler=details.has_autoscaler)
            self._pods_that_ran[name].update(node.handle for node in state.nodes)
            if state.is_over or self._pods_that_ran[name] <= {pod["metadata"]["name"] for pod in pods}:
                return state
        elif name in self._deleted:
            return JobState(Stage.GONE)
        if self._pods_that_ran[name]:
            return JobState(Stage.ENDED, "Its pod was deleted.")
        if name in details.jobs:
            return states.state_without_pods(name, details.jobs[name], details.events)
        if details.jobs_read_at > self._submitted_at.get(name, math.inf):
            return JobState(Stage.GONE, "Its Job was deleted.")
        return JobState(Stage.QUEUED)

    def _read_details(self, *, with_jobs: bool) -> None:
        details = self._details
        details.read_at = time.monotonic()
        if with_jobs:
            details.jobs = {job["metadata"]["name"]: job for job in self._kubectl.get("jobs", self._selector)}
            details.jobs_read_at = details.read_at
        events = self._kubectl.get("events", "--field-selector=" + ",".join(f"reason!={one}" for one in _DULL_EVENTS))
        by_name = defaultdict(list)
        for event in sorted(events, key=lambda event: event.get("lastTimestamp") or event.get("eventTime") or ""):
            by_name[event["involvedObject"].get("name")].append({"message": "", **event})
        details.events = by_name
        details.has_autoscaler = any(event.get("reason") in states.AUTOSCALER_EVENTS for event in events)
