"""The lab's Kubernetes does what the tests of the product rely on."""

import hashlib
import json
import time

import pytest

from tests.clusters.sites import only_on
from tests.lab import images
from tests.lab.registry import PASSWORD
from tests.lab.shell import LabError, wait_for

pytestmark = only_on("kubernetes")


@pytest.fixture
def image(lab):
    return lab.publish("busybox", "toy:1", ecr=False)


def pod_spec(image, script, container=None, **spec):
    container = {"name": "main", "image": image, "command": ["sh", "-ec", script], **(container or {})}
    return {"restartPolicy": "Never", "containers": [container], **spec}


def create(cluster, kind, name, spec):
    version = "batch/v1" if kind == "Job" else "v1"
    manifest = {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}
    cluster.kubectl("create", "--filename=-", input=json.dumps(manifest))


def wait_until(cluster, pod, field, value):
    cluster.kubectl("wait", f"pod/{pod}", f"--for=jsonpath={{.status.{field}}}={value}", "--timeout=120s")


def test_pods_on_two_nodes_meet_by_name(cluster, image):
    script = """
    if [ $JOB_COMPLETION_INDEX = 0 ]; then echo hello | nc -l -p 29500; exit; fi
    until nc pair-0.ranks 29500 < /dev/null; do sleep 1; done
    """
    pod = pod_spec(image, script, {"resources": {"limits": {"nvidia.com/gpu": 2}}}, subdomain="ranks")
    service = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {"job-name": "pair"}}
    job = {"completionMode": "Indexed", "completions": 2, "parallelism": 2, "template": {"spec": pod}}
    create(cluster, "Service", "ranks", service)
    create(cluster, "Job", "pair", job)

    cluster.kubectl("wait", "job/pair", "--for=condition=Complete", "--timeout=120s")

    assert {pod["spec"]["nodeName"] for pod in cluster.get("pods")} == {"node1", "node2"}
    assert "hello" in cluster.kubectl("logs", "--selector=batch.kubernetes.io/job-completion-index=1")


def test_a_pod_gets_its_node_its_volumes_and_its_input(cluster, image):
    digest = hashlib.sha256(images.busybox().manifest).hexdigest()
    volumes = [
        {"name": "secret", "secret": {"secretName": "word"}},
        {"name": "facts", "downwardAPI": {"items": [{"path": "name", "fieldRef": {"fieldPath": "metadata.name"}}]}},
        {"name": "disk", "emptyDir": {}},
        {"name": "memory", "emptyDir": {"medium": "Memory"}},
    ]
    mounts = {"volumeMounts": [{"name": volume["name"], "mountPath": f"/{volume['name']}"} for volume in volumes]}
    by_digest = f"{image.removesuffix(':1')}@sha256:{digest}"
    selector = {"nvidia.com/gpu.product": "NVIDIA-A100-SXM4-40GB"}
    cluster.kubectl("create", "secret", "generic", "word", "--from-literal=word=hush")
    create(cluster, "Pod", "idle", pod_spec(by_digest, "sleep 600", mounts, volumes=volumes, nodeSelector=selector))
    wait_until(cluster, "idle", "phase", "Running")

    script = "tee /disk/in > /memory/in; cat /disk/in /memory/in /secret/word /facts/name"
    assert cluster.kubectl("exec", "-i", "idle", "--", "sh", "-ec", script, input="in ") == "in in hushidle"
    assert cluster.get("pods")[0]["spec"]["nodeName"] == "node2"
    assert cluster.leftovers() == ["pod/idle", "secret/word"]
    cluster.reset()
    assert not cluster.leftovers()


def test_a_memory_limit_kills(cluster, image):
    limit = {"resources": {"limits": {"memory": "32Mi"}}}
    create(
        cluster, "Pod", "greedy", pod_spec(image, "sleep 1; exec dd if=/dev/zero of=/dev/null bs=99M count=1", limit)
    )

    wait_until(cluster, "greedy", "containerStatuses[0].state.terminated.reason", "OOMKilled")


def test_a_finished_job_expires_with_its_pod(cluster, image):
    create(cluster, "Job", "brief", {"ttlSecondsAfterFinished": 1, "template": {"spec": pod_spec(image, "true")}})

    wait_for(lambda: not cluster.leftovers())


def test_ecr_needs_a_pull_secret(lab, cluster):
    image = lab.publish("busybox", "private:1")
    login = [f"--docker-server={image.split('/')[0]}", "--docker-username=AWS", f"--docker-password={PASSWORD}"]
    cluster.kubectl("create", "secret", "docker-registry", "ecr", *login)
    create(cluster, "Pod", "member", pod_spec(image, "true", nodeName="node1", imagePullSecrets=[{"name": "ecr"}]))
    wait_until(cluster, "member", "phase", "Succeeded")

    cluster.forget_images()
    create(cluster, "Pod", "stranger", pod_spec(image, "true", nodeName="node1"))

    wait_until(cluster, "stranger", "containerStatuses[0].state.waiting.reason", "ErrImagePull")


def test_the_user_has_only_the_rights_that_it_is_given_and_is_audited(lab, cluster):
    def list_pods():
        return lab.run("kubectl", "get", "pods", env=cluster.environment)

    start = time.time()
    assert "Forbidden" in list_pods().stdout
    (request,) = [entry for entry in cluster.requests() if entry["verb"] == "list"]
    assert request["requestURI"].startswith("/api/v1/namespaces/checks/pods")
    assert start < request["time"] < time.time()

    cluster.kubectl("create", "rolebinding", "viewer", "--clusterrole=view", "--user=tester")
    try:
        wait_for(lambda: list_pods().returncode == 0)
    finally:
        cluster.kubectl("delete", "rolebinding", "viewer")


def test_a_failed_command_says_why(cluster):
    with pytest.raises(LabError, match="NotFound"):
        cluster.kubectl("get", "pod", "absent")
