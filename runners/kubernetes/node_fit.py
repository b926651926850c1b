"""Whether any of a cluster's present nodes could take a pod, were it idle. Kubernetes has no dry run of its scheduler.

Only `doctor` asks. What is not looked at here, such as volumes and other pods, counts as fitting.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from dlmatrix.runners.kubernetes.kubectl import Object

_SUFFIXES = {
    **{f"{letter}i": 1024.0**power for power, letter in enumerate("KMGTPE", 1)},
    **{letter: 1000.0**power for power, letter in enumerate("kMGTPE", 1)},
    "": 1.0,
    "m": 1e-3,
}


def why_no_node_fits(pod: Object, nodes: Sequence[Object], *, may_gain_tolerations: bool = False) -> str | None:
    """The first of the pod's demands that leaves no node, as a sentence. `pod` is its specification."""
    left = list(nodes)
    if not left:
        return "The cluster has no node."
    if name := pod.get("nodeName"):
        left = [node for node in left if node["metadata"]["name"] == name]
        if not left:
            return f"There is no node {name}. Correct nodeName in --pod-template."
    for key, value in pod.get("nodeSelector", {}).items():
        if not any(_labels(node).get(key) == value for node in nodes):
            return f"No node has the label {key}={value}. Check --node-selector."
        left = [node for node in left if _labels(node).get(key) == value]
    if not left:
        return "No one node has all the labels that the pod selects. Check --node-selector."
    left = [node for node in left if _has_affinity(pod, node)]
    if not left:
        return "No node has the labels of the pod's node affinity. Check --accelerator, or give --node-selector."
    requests = _requests_of(pod)
    for name in sorted(requests, key=lambda name: "/" not in name):  # a device that is missing explains the most
        amounts = [node["status"].get("allocatable", {}).get(name, "0") for node in left]
        most = max(amounts, key=_quantity)
        if not _quantity(most):
            return f"No node that the pod may use has any {name}. Check its device plugin, and --node-selector."
        if _quantity(most) < _quantity(requests[name]):
            return f"It asks for {requests[name]} of {name}, and no node that it may use has more than {most}."
        left = [node for node, has in zip(left, amounts, strict=True) if _quantity(has) >= _quantity(requests[name])]
    taints = [_first_untolerated(pod, node) for node in left]
    if all(taints) and not may_gain_tolerations:
        return f"Each node that could take the pod has a taint, such as {taints[0]}. Give it with --toleration."
    return None


def _requests_of(pod: Object) -> dict[str, object]:
    """What the check's container asks for, with what its sidecars do."""
    sidecars = [one for one in pod.get("initContainers") or () if one.get("restartPolicy") == "Always"]
    total: dict[str, object] = {}
    for container in [*pod["containers"], *sidecars]:
        resources = container.get("resources") or {}
        # A limit alone is a request too.
        for name, amount in {**(resources.get("limits") or {}), **(resources.get("requests") or {})}.items():
            total[name] = f"{_quantity(total[name]) + _quantity(amount):.12g}" if name in total else amount
    return total


def _labels(node: Object) -> Mapping[str, str]:
    return dict(node["metadata"].get("labels", {}))


def _has_affinity(pod: Object, node: Object) -> bool:
    required = pod.get("affinity", {}).get("nodeAffinity", {}).get("requiredDuringSchedulingIgnoredDuringExecution")
    for term in (required or {}).get("nodeSelectorTerms") or [{}]:
        if all(_holds(expression, _labels(node)) for expression in term.get("matchExpressions") or ()):
            return True
    return False


def _holds(expression: Object, labels: Mapping[str, str]) -> bool:
    value, values = labels.get(expression.get("key", "")), expression.get("values") or ()
    outcomes = {"In": value in values, "NotIn": value not in values}
    outcomes |= {"Exists": value is not None, "DoesNotExist": value is None}
    return outcomes.get(expression.get("operator", ""), True)


def _first_untolerated(pod: Object, node: Object) -> str | None:
    for taint in node["spec"].get("taints", ()):
        if taint["effect"] == "PreferNoSchedule":
            continue
        if not any(_tolerates(toleration, taint) for toleration in pod.get("tolerations", ())):
            value = f"={taint['value']}" if taint.get("value") else ""
            return f"{taint['key']}{value}:{taint['effect']}"
    return None


def _tolerates(toleration: Object, taint: Object) -> bool:
    if any(toleration.get(field) not in (None, "", taint[field]) for field in ("key", "effect")):
        return False
    return toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.get("value", "")


def _quantity(text: object) -> float:
    """0 for what is no quantity, of which the cluster's own dry run complains."""
    match = re.fullmatch(r"\+?((?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)([A-Za-z]*)", str(text))
    return float(match[1]) * _SUFFIXES.get(match[2], 0) if match else 0
