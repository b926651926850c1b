"""The statuses here have the shape, and the words, that Kubernetes gives them."""

import pytest

from dlmatrix.runners.cluster.job import Node, Stage
from dlmatrix.runners.config.settings import KubernetesSettings
from dlmatrix.runners.kubernetes.manifests import JOB_LABEL
from dlmatrix.runners.kubernetes.scheduler import Kubernetes
from dlmatrix.runners.kubernetes.states import state_from_pods, state_without_pods
from tests.runners.cluster.schedulers import described

JOB, PAIR = described(), described(nodes=2)
TOO_LARGE = (
    "0/2 nodes are available: 2 Insufficient memory. no new claims to deallocate, "
    "preemption: 0/2 nodes are available: 2 Preemption is not helpful for scheduling."
)
BUSY = (
    "0/3 nodes are available: 1 node(s) had untolerated taint {dedicated: x}, 2 Insufficient nvidia.com/gpu. "
    "preemption: 0/3 nodes are available: 1 Preemption is not helpful for scheduling, "
    "2 No preemption victims found for incoming pod."
)


def pod(state=None, index=0, metadata=None, **status):
    annotations = {"batch.kubernetes.io/job-completion-index": str(index)}
    if state:
        proxy = {"name": "proxy", "state": {"running": {}}}
        status["containerStatuses"] = [proxy, {"name": "check", "state": state, "imageID": "a/b@sha256:00"}]
    return {
        "metadata": {"name": f"pod{index}", "annotations": annotations, **(metadata or {})},
        "spec": {"nodeName": f"node{index}"} if state else {},
        "status": status,
    }


def unscheduled(message, index=0):
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}
    return pod(index=index, conditions=[condition])


def waiting(reason, message=""):
    return pod({"waiting": {"reason": reason, "message": message}})


def terminated(code, reason="Error", message="", **more):
    return pod({"terminated": {"exitCode": code, "reason": reason, "message": message}}, **more)


PREEMPTED = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler", "message": "for a pod"}


@pytest.mark.parametrize(
    ("given", "stage", "patience", "words"),
    [
        (pod(), Stage.QUEUED, None, ""),
        (unscheduled(BUSY), Stage.QUEUED, None, "2 Insufficient nvidia.com/gpu."),
        (unscheduled(TOO_LARGE), Stage.QUEUED, 60, "2 Insufficient memory. No node could take it"),
        (unscheduled("no nodes available to schedule pods"), Stage.QUEUED, 60, "no nodes available"),
        (unscheduled("pod group is not ready, 2 Pending"), Stage.QUEUED, None, "pod group is not ready"),
        (waiting("ContainerCreating"), Stage.STARTING, 1800, "pulling"),
        (waiting("ErrImagePull", "a/b:1: not found"), Stage.STARTING, 0, "not found"),
        (waiting("ErrImagePull", "429 Too Many Requests"), Stage.STARTING, 120, "429"),
        (waiting("ErrImagePull", 'pulling "a/b@sha256:ab401 c": i/o timeout'), Stage.STARTING, 120, "i/o timeout"),
        (waiting("CreateContainerConfigError", "image will run as root"), Stage.STARTING, 15, "run as root"),
        (pod(phase="Failed", reason="Evicted", message="low on: ephemeral-storage"), Stage.ENDED, None, "Evicted: low"),
        (pod({"running": {}}, conditions=[PREEMPTED]), Stage.ENDED, None, "PreemptionByScheduler"),
        (pod({"running": {}}, metadata={"deletionTimestamp": "now"}), Stage.ENDED, None, "was deleted"),
        (terminated(128, "StartError", 'exec: "sh": not found'), Stage.ENDED, None, 'code 128: exec: "sh"'),
    ],
)
def test_one_pod(given, stage, patience, words):
    state = state_from_pods(JOB, [given], {})
    assert (state.stage, state.patience, state.out_of_memory) == (stage, patience, False)
    assert words in state.reason


def test_only_a_container_that_ended_by_itself_has_a_code():
    assert state_from_pods(JOB, [terminated(4)], {}).code == 4
    assert state_from_pods(JOB, [terminated(143, conditions=[PREEMPTED])], {}).code is None


def test_a_kill_for_memory_is_the_checks_own_unless_the_node_was_short():
    assert state_from_pods(JOB, [terminated(137, "OOMKilled")], {}).out_of_memory
    evicted = terminated(137, "OOMKilled", phase="Failed")
    evicted["status"]["reason"] = "Evicted"
    assert not state_from_pods(JOB, [evicted], {}).out_of_memory


@pytest.mark.parametrize(
    ("said", "patience"),
    [
        ([], 900),
        ([("TriggeredScaleUp", "")], None),
        ([("NotTriggerScaleUp", "1 Insufficient memory"), ("Nominated", "")], None),
        ([("NotTriggerScaleUp", "pod didn't trigger scale-up: 2 Insufficient memory")], 60),
        ([("TriggeredScaleUp", ""), ("NotTriggerScaleUp", "1 in backoff after failed scale-up")], 900),
        ([("NotTriggerScaleUp", "1 max node group size reached")], 900),
    ],
)
def test_an_autoscaler_gets_its_time_unless_it_has_turned_the_pod_down(said, patience):
    events = {"pod0": [{"reason": reason, "message": message} for reason, message in said]}
    assert state_from_pods(JOB, [unscheduled(TOO_LARGE)], events, has_autoscaler=True).patience == patience


def test_a_back_off_is_explained_by_the_pull_that_failed():
    events = {"pod0": [{"type": "Warning", "reason": "Failed", "message": "Failed to pull image: unauthorized"}]}
    state = state_from_pods(JOB, [waiting("ImagePullBackOff", "Back-off pulling image")], events)
    assert (state.patience, "unauthorized" in state.reason) == (0, True)


def test_pods_of_one_job_come_in_the_order_of_their_index():
    state = state_from_pods(PAIR, [pod({"running": {}}, 1), pod({"running": {}}, 0)], {})
    assert state.stage is Stage.RUNNING
    assert state.nodes[1] == Node("node1", "pod1", f"{PAIR.name}-1.{PAIR.name}", "sha256:00")


@pytest.mark.parametrize(
    ("others", "patience"), [([], 900), ([unscheduled(BUSY, 1)], 900), ([unscheduled(TOO_LARGE, 1)], 60)]
)
def test_half_a_job_does_not_hold_its_node_for_long(others, patience):
    state = state_from_pods(PAIR, [pod({"running": {}}), *others], {})
    assert (state.stage is Stage.RUNNING, state.patience, len(state.nodes)) == (False, patience, 1)


def test_the_pod_that_ended_first_speaks_for_the_job():
    deleted = pod({"running": {}}, 0, {"deletionTimestamp": "now"})
    assert state_from_pods(PAIR, [deleted, terminated(137, "OOMKilled", index=1)], {}).out_of_memory
    assert state_from_pods(PAIR, [deleted, terminated(3, index=1)], {}).code == 3


@pytest.mark.parametrize(
    ("refusal", "patience"),
    [
        ('violates PodSecurity "restricted:latest"', 0),
        ('violates PodSecurity "baseline:latest"', 15),
        (
            "exceeded quota: q, requested: requests.memory=4Gi, used: requests.memory=0, limited: requests.memory=1Gi",
            15,
        ),
        ("exceeded quota: q, requested: limits.cpu=2, used: limits.cpu=500m, limited: limits.cpu=2", None),
    ],
)
def test_a_job_whose_pods_are_refused(refusal, patience):
    events = {
        "job": [{"reason": "FailedCreate", "message": f'Error creating: pods "job-x7k2p" is forbidden: {refusal}'}]
    }
    state = state_without_pods("job", {"spec": {}}, events)
    assert state.must_be_restricted == ("restricted" in refusal)
    assert (state.patience, refusal in state.reason, "x7k2p" in state.reason) == (patience, True, False)


def test_a_job_that_is_suspended_waits_and_one_past_its_deadline_has_ended():
    assert state_without_pods("job", {"spec": {"suspend": True}}, {}).stage is Stage.QUEUED
    failed = {
        "spec": {},
        "status": {"conditions": [{"type": "Failed", "status": "True", "reason": "DeadlineExceeded"}]},
    }
    assert state_without_pods("job", failed, {}).reason == "DeadlineExceeded."


def test_a_suspended_job_has_the_reason_of_its_workload():
    def state(message):
        events = {"job-mine-3f2a1": [{"reason": "Pending", "message": message}]}
        events["job-mine2-77c01"] = [{"reason": "Pending", "message": "another's"}]
        return state_without_pods("mine", {"spec": {"suspend": True}}, events)

    busy, never = state("insufficient unused quota for cpu"), state("resource rdma/hca unavailable in ClusterQueue")
    assert (busy.patience, busy.reason.endswith("unused quota for cpu.")) == (None, True)
    assert (never.patience, "--pod-template" in never.reason) == (60, True)


@pytest.mark.parametrize("is_containerd", [True, False])
@pytest.mark.parametrize(("condition", "cuda"), [("cuda>=12.8, please update", "12.8"), ("arch>=7.0", None)])
def test_a_refusal_by_nvidias_hook_is_not_the_exit_of_the_entrypoint(is_containerd, condition, cuda):
    message = f"error running hook #0: nvidia-container-cli: requirement error: unsatisfied condition: {condition}"
    given = terminated(128, "StartError", message) if is_containerd else waiting("CreateContainerError", message)
    state = state_from_pods(JOB, [given], {})
    assert (state.code, state.unmet_cuda, state.patience, condition in state.reason) == (None, cuda, 0, True)


@pytest.mark.parametrize("is_evicted", [True, False])
def test_a_container_that_was_killed_for_its_pods_eviction_is_not_to_blame(is_evicted):
    metadata = {"labels": {JOB_LABEL: JOB.name}}
    eviction = {"reason": "Evicted", "message": "Pod ephemeral local storage usage exceeds the total limit."}

    class Kubectl:
        pods = [pod({"running": {}}, metadata=metadata)]  # noqa: RUF012

        def get(self, kind, selector):
            return self.pods if kind == "pods" else [eviction] * (is_evicted and "name=pod0," in selector)

    scheduler = Kubernetes(Kubectl(), "run", KubernetesSettings())
    scheduler.poll([JOB])
    Kubectl.pods = [terminated(137, metadata=metadata, phase="Running")]
    state = scheduler.explain_end(JOB.name, scheduler.poll([JOB])[JOB.name])

    assert (state.code, "ask for more ephemeral-storage" in state.reason) == (None if is_evicted else 137, is_evicted)
