"""Reading a job's state from its pods, its Job and their events."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from dlmatrix.matrix.planning.cost import PULL_SECONDS
from dlmatrix.runners.cluster.job import JobDescription, JobState, Node, Stage
from dlmatrix.runners.config.pod_template import CONTAINER
from dlmatrix.runners.kubernetes import pod_security
from dlmatrix.runners.kubernetes.kubectl import Object, is_quota_in_use
from dlmatrix.runners.kubernetes.manifests import PEER_WAIT_SECONDS, peer_name

Events = Mapping[str, Sequence[Object]]  # by the name of what they are about, the oldest first

# How long each kind of trouble may last, in seconds.
NO_NODE_FITS = 60  # an autoscaler speaks up well within this
NODE_MAY_COME = 900
_REFUSED = 15
_FLAKY_REGISTRY = 120
_INDEX = "batch.kubernetes.io/job-completion-index"
_ON_ITS_WAY = ("", "ContainerCreating", "PodInitializing")
_SCALING_UP = ("TriggeredScaleUp", "Nominated")
_NOT_SCALING_UP = "NotTriggerScaleUp"
AUTOSCALER_EVENTS = (*_SCALING_UP, _NOT_SCALING_UP)
_NOT_FOR_NOW = re.compile(r"in backoff after|max node group size|max cluster .* reached|not ready for scale-up")
_UNMET_CUDA = re.compile(r"unsatisfied condition: cuda ?>= ?(\d+\.\d+)")
_NEVER_PULLS = re.compile(
    r"not found|NotFound|manifest unknown|unauthorized|denied|no basic auth|no match for platform|forbidden",
    re.IGNORECASE,
)
_PULL_ADVICE = "Check the image's name, and --pull-secret."
_SCRATCH_ADVICE = "If the check needs more room, ask for more ephemeral-storage in --pod-template."
_FIT_ADVICE = (
    "No node could take it even if idle: check what `plan` says it asks for, --node-selector and --toleration."
)


def state_from_pods(
    job: JobDescription, pods: Sequence[Object], events: Events, *, has_autoscaler: bool = False
) -> JobState:
    """The state of a job that has at least one pod."""
    states = [_pod_state(job, pod, events, has_autoscaler) for pod in sorted(pods, key=_index)]
    if ended := [state for state in states if state.stage is Stage.ENDED]:
        # When one pod ends, the Job deletes the others, and their end explains nothing.
        return max(ended, key=lambda state: (state.out_of_memory, not state.reason.endswith("was deleted.")))
    nodes = tuple(node for state in states for node in state.nodes)
    waiting = [state for state in states if state.stage is not Stage.RUNNING]
    if len(pods) < job.request.nodes:
        waiting.append(_without_pod(job.name, events))
    if not waiting:
        return JobState(Stage.RUNNING, nodes=nodes)
    worst = min(waiting, key=lambda state: PEER_WAIT_SECONDS if state.patience is None else state.patience)
    if nodes and worst.patience is None:
        reason = f"{len(nodes)} of its {job.request.nodes} pods run, and the next is waiting. {worst.reason}"
        return JobState(Stage.STARTING, reason, PEER_WAIT_SECONDS, nodes)
    return replace(worst, nodes=nodes)


def state_without_pods(name: str, manifest: Object, events: Events) -> JobState:
    """The state of a Job that has no pod."""
    if failed := _condition(manifest, "Failed") or _condition(manifest, "Complete"):
        return JobState(Stage.ENDED, _words(failed))
    if manifest["spec"].get("suspend"):
        return _suspended(name, events)
    return _without_pod(name, events)


def ended_by_its_node(explained: Object) -> JobState:
    """From a pod's status or event. The state has no exit code, as that would blame the image."""
    words = _words(explained)
    is_short_of_room = re.search(r"ephemeral.(local )?storage", words)
    return JobState(Stage.ENDED, f"{words} {_SCRATCH_ADVICE}" if is_short_of_room else words)


def has_finished(manifest: Object) -> bool:
    """Whether a Job has run to its end."""
    return bool(_condition(manifest, "Failed") or _condition(manifest, "Complete"))


def _suspended(job: str, events: Events) -> JobState:
    """Kueue says why a Job waits in the events of its Workload, which is named after it."""
    reason = "The Job is suspended until its queue admits it."
    of_workloads = [event for name in events if str(name).startswith(f"job-{job}-") for event in events[name]]
    causes = [event["message"] for event in of_workloads if event.get("reason") == "Pending"]
    if not causes:  # as when the queue does not exist
        return JobState(Stage.QUEUED, f"{reason} If that never happens, have `doctor` check --queue-label.")
    reason = f"{reason} {_sentence(causes[-1])}"
    if "unavailable in ClusterQueue" in causes[-1]:
        advice = "Name a queue that has that resource with --queue-label, or remove the request in --pod-template."
        return JobState(Stage.QUEUED, f"{reason} {advice}", NO_NODE_FITS)
    return JobState(Stage.QUEUED, reason)


def _without_pod(job: str, events: Events) -> JobState:
    refusals = [event["message"] for event in events.get(job, ()) if event.get("reason") == "FailedCreate"]
    if not refusals:
        return JobState(Stage.QUEUED)
    # Each try names another pod, which would make a new reason of the same one.
    reason = _sentence(re.sub(r'pods "[^"]*"', "the pod", refusals[-1]))
    if is_quota_in_use(reason):
        return JobState(Stage.QUEUED, reason)
    if pod_security.asks_for_restricted(reason):
        return JobState(Stage.QUEUED, reason, 0, must_be_restricted=True)
    return JobState(Stage.QUEUED, reason, _REFUSED)


def _pod_state(job: JobDescription, pod: Object, events: Events, has_autoscaler: bool) -> JobState:
    name, status = pod["metadata"]["name"], pod.get("status", {})
    container: Object = next((one for one in status.get("containerStatuses", ()) if one["name"] == CONTAINER), {})
    state = container.get("state", {})
    if ending := _ending(pod, state.get("terminated")):
        return ending
    if "running" in state:
        address = peer_name(job.name, _index(pod)) if job.request.nodes > 1 else ""
        digest = container.get("imageID", "").partition("@")[2]
        return JobState(Stage.RUNNING, nodes=(Node(pod["spec"]["nodeName"], name, address, digest),))
    if pod["spec"].get("nodeName"):
        # The check's own container says only that it waits for the init containers.
        waiting = [one.get("state", {}).get("waiting", {}) for one in status.get("initContainerStatuses", ())]
        stuck = (one for one in waiting if one.get("reason", "") not in _ON_ITS_WAY)
        return _starting(next(stuck, state.get("waiting", {})), events.get(name, ()))
    return _unscheduled(pod, events.get(name, ()), has_autoscaler)


def _ending(pod: Object, terminated: Object | None) -> JobState | None:
    status = pod.get("status", {})
    if status.get("reason") and status.get("phase") == "Failed":  # evicted, past its deadline, or refused by its node
        return ended_by_its_node(status)
    if disruption := _condition(pod, "DisruptionTarget"):
        return JobState(Stage.ENDED, _words(disruption))
    if terminated and terminated.get("reason") == "OOMKilled":
        return JobState(Stage.ENDED, "OOMKilled: it used more memory than it had asked for.", out_of_memory=True)
    if pod["metadata"].get("deletionTimestamp"):
        return JobState(Stage.ENDED, "Its pod was deleted.")
    if terminated:
        code, output = terminated["exitCode"], terminated.get("message", "")
        if terminated.get("reason") == "StartError" and "nvidia-container-cli" in output:
            return _refused_by_nvidia(Stage.ENDED, output)
        last_line = output.strip().rpartition("\n")[2]
        reason = _sentence(f"Its container exited with code {code}" + (f": {last_line}" if last_line else ""))
        return JobState(Stage.ENDED, reason, code=code, output=output)
    if status.get("phase") == "Failed":
        for init in status.get("initContainerStatuses", ()):
            if code := init.get("state", {}).get("terminated", {}).get("exitCode"):
                reason = f"The init container {init['name']} exited with code {code}. Correct it in --pod-template."
                return JobState(Stage.ENDED, reason)
        return JobState(Stage.ENDED, "Its pod failed before its container started.")
    return None


def _starting(waiting: Object, events: Sequence[Object]) -> JobState:
    kind = waiting.get("reason", "")
    warnings = [event for event in events if event.get("type") == "Warning"]
    if kind in ("ErrImagePull", "ImagePullBackOff"):
        # While it backs off, an older kubelet says only that.
        causes = [event["message"] for event in warnings if event["message"].startswith("Failed to pull")]
        cause = causes[-1] if causes else waiting.get("message", "")
        patience = 0 if _NEVER_PULLS.search(cause) else _FLAKY_REGISTRY
        return JobState(Stage.STARTING, f"{_sentence(f'{kind}: {cause}')} {_PULL_ADVICE}", patience)
    if "nvidia-container-cli" in waiting.get("message", ""):  # which is where CRI-O says it
        return _refused_by_nvidia(Stage.STARTING, waiting["message"])
    if "runAsNonRoot" in waiting.get("message", ""):
        return JobState(Stage.STARTING, f"{_words(waiting)} {pod_security.USER_ADVICE}", 0)
    if kind not in _ON_ITS_WAY:
        return JobState(Stage.STARTING, _words(waiting), _REFUSED)
    if events and events[-1] in warnings:
        return JobState(Stage.STARTING, _words(events[-1]), PULL_SECONDS)
    return JobState(Stage.STARTING, "Its node is pulling the image, or creating the container.", PULL_SECONDS)


def _refused_by_nvidia(stage: Stage, message: str) -> JobState:
    """The state has no exit code, as nothing of the image's has run."""
    demand = _UNMET_CUDA.search(message)
    words = _sentence(message[message.rindex("nvidia-container-cli") :])
    reason = f"NVIDIA's container toolkit on the node refused it: {words}"
    return JobState(stage, reason, 0, unmet_cuda=demand[1] if demand else None)


def _unscheduled(pod: Object, events: Sequence[Object], has_autoscaler: bool) -> JobState:
    condition = _condition(pod, "PodScheduled", "False")
    if not condition:
        return JobState(Stage.QUEUED)
    message = condition.get("message", "")
    causes, _, preemption = message.partition(" preemption: ")
    reason = _sentence(causes.replace(" no new claims to deallocate,", "") or condition.get("reason", ""))
    last_word: Object = next((event for event in reversed(events) if event.get("reason") in AUTOSCALER_EVENTS), {})
    if last_word.get("reason") in _SCALING_UP:
        return JobState(Stage.QUEUED, f"{reason} A node is being added.")
    # The scheduler says of each node whether ending other pods could make room on it.
    verdicts = re.findall(r"\d+ ([A-Za-z][^,.]+)", preemption.partition(": ")[2])
    is_hopeless = bool(verdicts) and all(verdict.startswith("Preemption is not helpful") for verdict in verdicts)
    if not is_hopeless and not message.startswith("no nodes available"):
        return JobState(Stage.QUEUED, reason)
    if last_word:
        patience = NODE_MAY_COME if _NOT_FOR_NOW.search(last_word["message"]) else NO_NODE_FITS
        return JobState(
            Stage.QUEUED, f"{reason} The autoscaler: {_sentence(last_word['message'])} {_FIT_ADVICE}", patience
        )
    # An autoscaler says nothing of a pod that will fit a node which it is adding for another, and Karpenter drops
    # the events of a burst.
    if has_autoscaler:
        return JobState(Stage.QUEUED, f"{reason} The cluster's autoscaler may be adding a node.", NODE_MAY_COME)
    return JobState(Stage.QUEUED, f"{reason} {_FIT_ADVICE}", NO_NODE_FITS)


def _condition(manifest: Object, kind: str, status: str = "True") -> Object | None:
    conditions = manifest.get("status", {}).get("conditions", ())
    return next((one for one in conditions if (one["type"], one["status"]) == (kind, status)), None)


def _index(pod: Object) -> int:
    return int(pod["metadata"].get("annotations", {}).get(_INDEX, 0))


def _words(explained: Object) -> str:
    return _sentence(": ".join(filter(None, [explained.get("reason"), explained.get("message")])))


def _sentence(text: str) -> str:
    return " ".join(text.split()).rstrip(".") + "."
