"""The secrets that --pod-template gives a pod, so that they can be hidden. dlmatrix may read no Secret itself."""

from __future__ import annotations

from dlmatrix.container_tests.credentials.rules import in_variable
from dlmatrix.runners.config.pod_template import PodTemplate
from dlmatrix.runners.hosts.base import Host
from dlmatrix.runners.support.cancellation import CancelToken


def secrets_in_pod(template: PodTemplate, host: Host, cancel: CancelToken) -> list[str]:
    """The value of each `secretKeyRef`. Nothing says which variables `envFrom` gave, so those go by their looks."""
    names = {variable.get("name") for variable in template.find("valueFrom") if "secretKeyRef" in variable["valueFrom"]}
    if not (names or any(template.find("secretRef"))):
        return []
    printed = host.check_output("read the pod's variables", "cat /proc/self/environ", cancel=cancel)
    variables = [variable.partition("=") for variable in printed.split("\0")]
    return [value for name, _, value in variables if name in names or in_variable(name, value)]
