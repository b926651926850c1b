"""Reading the file of --pod-template: a part of a pod's specification, in YAML or JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from dlmatrix.matrix.model.processor import PROCESSORS

CONTAINER = "check"  # the name of the container in which a check runs
_MOST_BYTES = 2**18  # of the file, and of what its aliases expand to
_TEXT_TAG, _NULL_TAG, _MERGE_TAG = (f"tag:yaml.org,2002:{name}" for name in ("str", "null", "merge"))
_TYPED_TAGS = [f"tag:yaml.org,2002:{name}" for name in ("bool", "int", "float", "null")]
_MAPS_OF_TEXT = ("labels", "annotations", "nodeSelector")
_ENDS_ITSELF = "dlmatrix sets it, so that no pod is left running"
_BY_NAME = "the pods of a check find each other by the names that dlmatrix gives them"
_AS_THE_IMAGE_SAYS = "a pod starts as its image says"
_OURS_IN_THE_POD = {
    **dict.fromkeys(["restartPolicy", "activeDeadlineSeconds"], _ENDS_ITSELF),
    **dict.fromkeys(["hostname", "subdomain"], _BY_NAME),
}
_OURS_IN_THE_CONTAINER = {
    "image": "the image is the cell's, or that of --image",
    **dict.fromkeys(["command", "args", "workingDir"], _AS_THE_IMAGE_SAYS),
    "restartPolicy": _ENDS_ITSELF,
}
_OUR_RESOURCES = {
    "memory": "a check's memory_gib and --extra-memory decide that",
    **{kind.kubernetes_resource: "a check's ranks decide that" for kind in PROCESSORS.values()},
}
_CONTAINER_FIELDS = ("env", "envFrom", "volumeMounts", "resources", "image", "command", "args")


@dataclass(frozen=True)
class PodTemplate:
    """What the user adds to every pod. The file's one container, if it has one, is the check's."""

    metadata: Mapping[str, Any] = field(default_factory=dict)  # its labels and annotations
    spec: Mapping[str, Any] = field(default_factory=dict)  # without `containers`
    container: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def __bool__(self) -> bool:
        return bool(self.metadata or self.spec or self.container)

    @property
    def security_contexts(self) -> list[Mapping[str, Any]]:
        """That of the check's container, and then the pod's."""
        return [part.get("securityContext") or {} for part in (self.container, self.spec)]

    @property
    def user(self) -> int | None:
        """The user that the check runs as, if the template chooses one."""
        users = (context.get("runAsUser") for context in self.security_contexts)
        return next((user for user in users if user is not None), None)

    def find(self, key: str) -> Iterator[Mapping[str, Any]]:
        """Every mapping in it, at any depth, that has this key."""
        pending: list[Any] = [self.metadata, self.spec, self.container]
        while pending:
            part = pending.pop()
            if isinstance(part, list):
                pending += part
            elif isinstance(part, Mapping):
                pending += part.values()
                if part.get(key):
                    yield part


def read_pod_template(file: Path) -> PodTemplate:
    """Raises ValueError with what is wrong. No message quotes a value, which could be a secret."""
    if not file.is_file():
        raise ValueError(f"There is no file {file}.")
    if file.stat().st_size > _MOST_BYTES:
        raise ValueError(f"It has over {_MOST_BYTES // 1024} KiB, which is too large for a part of a pod.")
    try:
        metadata, spec = _metadata_and_spec(_parse(file.read_bytes()))
    except OSError as error:
        raise ValueError(f"It cannot be read: {error.strerror}.") from None
    container = _own_container(spec)
    _check_metadata(metadata)
    _check_spec(spec)
    _check_container(container)
    return PodTemplate(
        {key: metadata[key] for key in ("labels", "annotations") if metadata.get(key)},
        {key: value for key, value in spec.items() if key != "containers"},
        {key: value for key, value in container.items() if key != "name"},
    )


def _parse(data: bytes) -> Any:
    with suppress(ValueError, RecursionError):
        data = json.dumps(json.loads(data), ensure_ascii=False).encode()  # JSON may have tabs, which YAML forbids
    try:
        documents = [node for node in yaml.compose_all(data, yaml.SafeLoader) if node.tag != _NULL_TAG]
        if len(documents) != 1:
            raise ValueError(f"It has {len(documents)} documents. Write one, such as `runtimeClassName: nvidia`.")
        for count, _ in enumerate(_keep_text(documents[0])):
            if count > _MOST_BYTES // 8:
                raise RecursionError
        with suppress(ValueError):  # a number that JSON does not have, such as .inf
            return json.loads(json.dumps(yaml.SafeLoader("").construct_document(documents[0]), allow_nan=False))
        raise yaml.YAMLError
    except yaml.MarkedYAMLError as error:
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = re.sub(r"(alias|tag|handle) ['\"].*", r"\1, so put the value in quotes", str(error.problem))
        raise ValueError(f"It is neither YAML nor JSON{line}: {problem}.") from None
    except (yaml.YAMLError, TypeError):
        raise ValueError("It is neither YAML nor JSON. Save it as plain text, in UTF-8.") from None
    except RecursionError:
        raise ValueError("It is nested too deeply, or its aliases repeat too much. Write it out plainly.") from None


def _keep_text(node: Any, is_text: bool = False) -> Iterator[None]:
    """Keeps `value: 1.10` as it was typed, where Kubernetes takes only text. Yields for each node, to be counted."""
    yield
    if isinstance(node, yaml.ScalarNode):
        if node.tag.startswith("tag:") and node.tag != _NULL_TAG and (is_text or node.tag not in _TYPED_TAGS):
            node.tag = _TEXT_TAG
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from _keep_text(item, is_text)
    else:
        seen = set()
        for key, value in node.value:
            if key.value in seen:
                raise ValueError(f"It has {key.value} a second time at line {key.start_mark.line + 1}. Join the two.")
            seen.add(key.value)
            if key.tag != _MERGE_TAG:
                key.tag = _TEXT_TAG
            yield from _keep_text(value, is_text or key.value in ("value", "values", *_MAPS_OF_TEXT))


def _metadata_and_spec(document: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Takes a pod's specification by itself, or within a Pod or a PodTemplate."""
    if not isinstance(document, dict):
        raise ValueError("Write fields of a pod's specification, such as `runtimeClassName: nvidia`.")
    kind = document.get("kind", "Pod")
    if kind not in ("Pod", "PodTemplate"):
        raise ValueError(f"Its kind is {kind}. Give a Pod, or only the part below a pod's `spec`.")
    if kind == "PodTemplate" or "template" in document:
        document = _mapping(document, "template")
    rest = {key: value for key, value in document.items() if key not in ("apiVersion", "kind", "metadata", "status")}
    if "spec" in rest and len(rest) > 1:
        raise ValueError(f"It has {min(rest.keys() - {'spec'})} beside `spec`. Indent that, so that it is in `spec`.")
    return _mapping(document, "metadata"), _mapping(rest, "spec") if "spec" in rest else rest


def _own_container(spec: Mapping[str, Any]) -> dict[str, Any]:
    containers = _mappings(spec, "containers")
    if len(containers) > 1:
        raise ValueError(
            "It has several containers, and any but the check's would keep the pod running. "
            "Put the others in initContainers, with `restartPolicy: Always`."
        )
    return containers[0] if containers else {}


def _check_metadata(metadata: Mapping[str, Any]) -> None:
    for key in metadata.keys() - {"name", "labels", "annotations"}:
        if metadata[key]:
            remedy = "Give --namespace instead." if key == "namespace" else "Only labels and annotations are taken."
            raise ValueError(f"It sets metadata.{key}. {remedy}")
    for key in [*_mapping(metadata, "labels"), *_mapping(metadata, "annotations")]:
        if key.startswith("dlmatrix/") or key == "app.kubernetes.io/managed-by":
            raise _ours(key, "dlmatrix finds its pods by it")


def _check_spec(spec: Mapping[str, Any]) -> None:
    for key, reason in _OURS_IN_THE_POD.items():
        if key in spec and (key, spec[key]) != ("restartPolicy", "Never"):
            raise _ours(key, reason)
    for key in _CONTAINER_FIELDS:
        if key in spec:
            raise ValueError(f"It has {key} at the level of the pod. Put that under `containers: [{{name: check}}]`.")
    _mapping(spec, "nodeSelector")
    _check_user(spec)
    for key in ("tolerations", "imagePullSecrets", "initContainers"):
        _mappings(spec, key)
    for volume in _mappings(spec, "volumes"):
        if str(volume.get("name")).startswith("dlmatrix-"):
            raise _ours(f"the volume {volume['name']}", "such names are dlmatrix's own")
    affinity = _mapping(spec, "affinity")
    _mapping(affinity, "podAntiAffinity")
    required = _mapping(_mapping(affinity, "nodeAffinity"), "requiredDuringSchedulingIgnoredDuringExecution")
    for term in _mappings(required, "nodeSelectorTerms"):
        _mappings(term, "matchExpressions")


def _check_container(container: Mapping[str, Any]) -> None:
    for key, reason in _OURS_IN_THE_CONTAINER.items():
        if key in container:
            raise _ours(f"the container's {key}", reason)
    _check_user(container)
    for bound in ("requests", "limits"):
        for name in _mapping(_mapping(container, "resources"), bound).keys() & _OUR_RESOURCES.keys():
            raise _ours(f"resources.{bound}.{name}", _OUR_RESOURCES[name])
    for mount in _mappings(container, "volumeMounts"):
        if str(mount.get("mountPath")).startswith("/dlmatrix"):
            raise _ours(f"a mount at {mount['mountPath']}", "dlmatrix keeps its own files there")
    for variable in _mappings(container, "env"):
        if variable.get("name") == "NVIDIA_VISIBLE_DEVICES":
            raise _ours("NVIDIA_VISIBLE_DEVICES", "a check would then use the GPUs of other pods")


def _check_user(part: Mapping[str, Any]) -> None:
    if not isinstance(_mapping(part, "securityContext").get("runAsUser"), int | None):
        raise ValueError("Its runAsUser is not a number. Write it like `runAsUser: 1000`.")


def _ours(what: str, reason: str) -> ValueError:
    return ValueError(f"It sets {what}. Remove that: {reason}.")


def _mapping(parent: Mapping[str, Any], key: str) -> dict[str, Any]:
    value = parent.get(key)
    if not isinstance(value, dict | None):
        raise ValueError(f"Its {key} is not a mapping. Write `KEY: VALUE` lines below it, indented.")
    return value or {}


def _mappings(parent: Mapping[str, Any], key: str) -> list[dict[str, Any]]:
    value = parent.get(key)
    if not isinstance(value, list | None) or not all(isinstance(item, dict) for item in value or ()):
        raise ValueError(f"Its {key} is not a list of mappings. Begin each entry with `- KEY: VALUE`.")
    return value or []
