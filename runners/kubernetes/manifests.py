"""The objects that make up one job: a Job, and the Secret and the Service that it owns."""

from __future__ import annotations

import base64
import os
import posixpath
import shlex

from dlmatrix.matrix.model.processor import PROCESSORS
from dlmatrix.matrix.planning.cost import PULL_SECONDS
from dlmatrix.runners.cluster.job import JobDescription
from dlmatrix.runners.cluster.names import origin_of
from dlmatrix.runners.cluster.node import main_script
from dlmatrix.runners.config.pod_template import CONTAINER
from dlmatrix.runners.config.settings import KubernetesSettings
from dlmatrix.runners.kubernetes import pod_security
from dlmatrix.runners.kubernetes.kubectl import Object
from dlmatrix.runners.kubernetes.merging import merged
from dlmatrix.runners.kubernetes.node_labels import names_accelerators, terms_for_model
from dlmatrix.runners.runtimes.base import MODEL_FOLDER

NODE_FOLDER = "/dlmatrix"
HEARTBEAT = f"{NODE_FOLDER}/heartbeat"
MAIN_SCRIPT = "/dlmatrix-main/node.sh"
SECRETS_SCRIPT = "/dlmatrix-secrets/variables.sh"
MANAGED_BY = "app.kubernetes.io/managed-by"
RUN_LABEL = "dlmatrix/run"
JOB_LABEL = "dlmatrix/job"
RUN_ID_ANNOTATION = "dlmatrix/run-id"
PEER_WAIT_SECONDS = 900  # for which a job's first pods hold their nodes while the others have none
# GKE mounts the driver here and does no more, while NVIDIA's base images since CUDA 12.8.1 no longer look here.
DRIVER_LIBRARIES = "/usr/local/nvidia/lib64"
FIND_DRIVER = f'[ ! -d {DRIVER_LIBRARIES} ] || export PATH="$PATH:/usr/local/nvidia/bin" ' + " ".join(
    f'{name}="${{{name}:+${name}:}}{DRIVER_LIBRARIES}"' for name in ("LD_LIBRARY_PATH", "LIBRARY_PATH")
)
# Triton 2.1 looks for the driver in ldconfig's cache alone. Only root can add it there.
_LIST_DRIVER = f"[ ! -d {DRIVER_LIBRARIES} ] || /sbin/ldconfig -X {DRIVER_LIBRARIES} 2>/dev/null"
# A user that the image does not know has no name and no home, and torch's compiler asks for both.
_SETTLE_USER = (
    'id -un >/dev/null 2>&1 || export USER="${USER:-dlmatrix}"',
    f'[ -w "$HOME" ] || {{ export HOME={NODE_FOLDER}/home; mkdir -p "$HOME"; }}',
)
_KUEUE_LABEL = "kueue.x-k8s.io/queue-name"
_SCRIPT_ANNOTATION = "dlmatrix/main"
_KEPT_SECONDS = 300  # after a Job's end, which leaves us time to read why
_STOP_SECONDS = 2
_HOSTNAME = "kubernetes.io/hostname"
_ARCHITECTURES = {"x86_64": "amd64", "arm64": "arm64"}
_LEAVE_IT_BE = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
    # A mesh's proxy would outlive the check, and stand between its ranks.
    "sidecar.istio.io/inject": "false",
    "linkerd.io/inject": "disabled",
}


def job_manifest(job: JobDescription, run_id: str, settings: KubernetesSettings) -> Object:
    """The Job. Its two deadlines and its TTL end it and all that it owns, whatever becomes of us."""
    nodes = job.request.nodes
    template = settings.pod_template
    labels = {**_users_labels(settings), **_labels(job)}
    annotations = {RUN_ID_ANNOTATION: run_id, "dlmatrix/title": job.title}
    first_lines = [FIND_DRIVER, _LIST_DRIVER] if job.request.chips else []
    if template.user is not None:
        first_lines += _SETTLE_USER
    script = main_script(NODE_FOLDER, HEARTBEAT, job.request, first_lines)
    pod_annotations = {**merged(_LEAVE_IT_BE, template.metadata.get("annotations", {})), **annotations}
    pod = _pod(job, settings)
    spec = {
        "backoffLimit": 0,
        "activeDeadlineSeconds": 60 * settings.queue_timeout + pod["activeDeadlineSeconds"],
        "ttlSecondsAfterFinished": _KEPT_SECONDS,
        "template": {
            "metadata": {"labels": labels, "annotations": {**pod_annotations, _SCRIPT_ANNOTATION: script}},
            "spec": pod,
        },
    }
    if nodes > 1:
        spec |= {"completionMode": "Indexed", "completions": nodes, "parallelism": nodes}
    metadata = {"name": job.name, "labels": labels, "annotations": annotations}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


def owned_manifests(job: JobDescription, uid: str) -> list[Object]:
    """What the Job with this uid needs beside itself. Kubernetes deletes these with it."""
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": job.name, "uid": uid}
    common = {"apiVersion": "v1", "metadata": {"name": job.name, "labels": _labels(job), "ownerReferences": [owner]}}
    manifests: list[Object] = []
    if job.secrets:
        script = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in job.secrets.items())
        data = {posixpath.basename(SECRETS_SCRIPT): base64.b64encode(os.fsencode(script)).decode()}
        manifests.append({**common, "kind": "Secret", "immutable": True, "data": data})
    if job.request.nodes > 1:
        spec = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {JOB_LABEL: job.name}}
        manifests.append({**common, "kind": "Service", "spec": spec})
    return manifests


def peer_name(job: str, index: int) -> str:
    """The name by which the pods of an Indexed Job reach one of their number."""
    return f"{job}-{index}.{job}"


def kueue_queue(settings: KubernetesSettings) -> str | None:
    return _users_labels(settings).get(_KUEUE_LABEL)


def _users_labels(settings: KubernetesSettings) -> dict[str, str]:
    return {**merged({}, settings.pod_template.metadata.get("labels", {})), **dict(settings.queue_label)}


def _labels(job: JobDescription) -> dict[str, str]:
    origin = origin_of(job.name)
    assert origin
    return {MANAGED_BY: "dlmatrix", RUN_LABEL: origin.run, JOB_LABEL: job.name}


def _pod(job: JobDescription, settings: KubernetesSettings) -> Object:
    """Ours, with the user's template merged into it, and then the user's options."""
    template = settings.pod_template
    pod = merged(_own_pod(job, settings), template.spec)
    pod["containers"] = [merged(_container(job, settings), template.container)]
    pod = merged(pod, _from_options(settings))
    if "serviceAccountName" not in pod:
        pod.setdefault("automountServiceAccountToken", False)
    if pod.get("hostNetwork"):  # which would otherwise lose the names of its peers
        pod.setdefault("dnsPolicy", "ClusterFirstWithHostNet")
    return pod


def _from_options(settings: KubernetesSettings) -> Object:
    tolerations: list[Object] = []
    for key, value, effect in settings.toleration:
        match = {"operator": "Exists"} if value is None else {"operator": "Equal", "value": value}
        tolerations.append({"key": key, **match, **({"effect": effect} if effect else {})})
    return {
        "nodeSelector": dict(settings.node_selector),
        "tolerations": tolerations,
        "imagePullSecrets": [{"name": name} for name in settings.pull_secret],
        **({"serviceAccountName": settings.service_account} if settings.service_account else {}),
    }


def _own_pod(job: JobDescription, settings: KubernetesSettings) -> Object:
    request = job.request
    selector = {"kubernetes.io/os": "linux"}
    if request.arch in _ARCHITECTURES:
        selector["kubernetes.io/arch"] = _ARCHITECTURES[request.arch]
    pod = {
        "restartPolicy": "Never",
        "activeDeadlineSeconds": PULL_SECONDS + (PEER_WAIT_SECONDS if request.nodes > 1 else 0) + job.seconds,
        "terminationGracePeriodSeconds": _STOP_SECONDS,
        "enableServiceLinks": False,
        "nodeSelector": selector,
        "affinity": _affinity(job, settings),
        "volumes": list(_volumes(job, settings).values()),
    }
    if request.chips:  # the taint with which clouds keep other pods off such nodes
        pod["tolerations"] = [{"key": PROCESSORS[request.processor].kubernetes_resource, "operator": "Exists"}]
    if job.is_restricted:
        pod["securityContext"] = pod_security.pod_security_context()
    if request.nodes > 1:
        pod["subdomain"] = job.name
    return pod


def _container(job: JobDescription, settings: KubernetesSettings) -> Object:
    request = job.request
    fixed = {"memory": f"{request.memory_mib}Mi"}
    # Kubernetes would expand $(NAME).
    variables = [{"name": name, "value": value.replace("$", "$$")} for name, value in job.variables.items()]
    if request.chips:
        fixed[PROCESSORS[request.processor].kubernetes_resource] = str(request.chips)
    elif "NVIDIA_VISIBLE_DEVICES" not in job.variables:
        # A CUDA image sets this to `all`, which would show it the GPUs of other people's pods.
        variables.append({"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"})
    requests = {**fixed, "cpu": str(request.ranks)}
    if not kueue_queue(settings):  # Kueue never admits a Job that asks for a resource which its queue does not list
        requests["ephemeral-storage"] = f"{job.scratch_gib}Gi"
    volumes = _volumes(job, settings)
    container: Object = {
        "name": CONTAINER,
        "image": job.image,
        "imagePullPolicy": "IfNotPresent" if "@" in job.image else "Always",
        "env": variables,
        # A quota on limits refuses a container that has none.
        "resources": {"requests": requests, "limits": {**fixed, "cpu": str(request.cores)}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": volume["name"], "mountPath": path} for path, volume in volumes.items()],
    }
    if job.is_restricted:
        container["securityContext"] = pod_security.security_context(job)
    if job.arguments is None:
        container["command"] = ["sh", MAIN_SCRIPT]
    elif job.arguments:
        container["args"] = list(job.arguments)
    return container


def _volumes(job: JobDescription, settings: KubernetesSettings) -> dict[str, Object]:
    """Each volume, by where it is mounted."""
    field = {"fieldPath": f"metadata.annotations['{_SCRIPT_ANNOTATION}']"}
    script = {"path": posixpath.basename(MAIN_SCRIPT), "mode": 0o555, "fieldRef": field}
    volumes: dict[str, Object] = {
        NODE_FOLDER: {"name": "dlmatrix-work", "emptyDir": {}},
        MODEL_FOLDER: {"name": "dlmatrix-model", "emptyDir": {}},
        "/dev/shm": {
            "name": "dlmatrix-shm",
            "emptyDir": {"medium": "Memory", "sizeLimit": f"{job.request.memory_mib}Mi"},
        },
        posixpath.dirname(MAIN_SCRIPT): {"name": "dlmatrix-main", "downwardAPI": {"items": [script]}},
    }
    if (settings.pod_template.container.get("securityContext") or {}).get("readOnlyRootFilesystem"):
        volumes["/tmp"] = {"name": "dlmatrix-tmp", "emptyDir": {}}
    if job.secrets:
        volumes[posixpath.dirname(SECRETS_SCRIPT)] = {"name": "dlmatrix-secrets", "secret": {"secretName": job.name}}
    return volumes


def _affinity(job: JobDescription, settings: KubernetesSettings) -> Object:
    request = job.request
    affinity: Object = {}
    template = settings.pod_template.spec
    selected = [*dict(settings.node_selector), *(template.get("nodeSelector") or ())]
    if request.accelerator and not names_accelerators(selected):
        terms = {"nodeSelectorTerms": terms_for_model(request.accelerator)}
        affinity["nodeAffinity"] = {"requiredDuringSchedulingIgnoredDuringExecution": terms}
    apart: Object = {}
    if request.nodes > 1:
        own_pods = {"labelSelector": {"matchLabels": {JOB_LABEL: job.name}}, "topologyKey": _HOSTNAME}
        apart["preferredDuringSchedulingIgnoredDuringExecution"] = [{"weight": 100, "podAffinityTerm": own_pods}]
    # On the node's own network, two checks would take each other's ports.
    if request.exclusive or template.get("hostNetwork"):
        other_jobs = {
            "matchLabels": {MANAGED_BY: "dlmatrix"},
            "matchExpressions": [{"key": JOB_LABEL, "operator": "NotIn", "values": [job.name]}],
        }
        apart["requiredDuringSchedulingIgnoredDuringExecution"] = [
            {"labelSelector": other_jobs, "topologyKey": _HOSTNAME}
        ]
    if apart:
        affinity["podAntiAffinity"] = apart
    return affinity
