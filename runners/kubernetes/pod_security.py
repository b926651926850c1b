"""Running in a namespace that enforces Pod Security's `restricted` level.

That level forbids things which an image may rely on, such as root and sudo. So a pod gives those up only once the
namespace has refused it, and anywhere else it starts as under `docker run`.
"""

from __future__ import annotations

import re
import shlex

from dlmatrix.runners.cluster.job import JobDescription
from dlmatrix.runners.hosts.base import Host
from dlmatrix.runners.kubernetes.kubectl import Object
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import NoVerdict

NOBODY = (65534, 65534)
WARNING = (
    "The namespace enforces restricted Pod Security, so the image ran with no capabilities and could not gain "
    "privileges, as by sudo. What needs those may go otherwise under Docker."
)
USER_ADVICE = (
    "Give the image a USER that is a number other than 0, or choose one with `securityContext: {runAsUser: 1000}` in "
    "--pod-template."
)


def asks_for_restricted(refusal: str) -> bool:
    return bool(re.search(r'violates? PodSecurity "restricted', refusal))


def security_context(job: JobDescription) -> Object:
    """The container's own part of what `restricted` asks for."""
    context: Object = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    if job.user:
        context["runAsUser"], context["runAsGroup"] = job.user
    return context


def pod_security_context() -> Object:
    return {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}


def require_other_than_root(uri: str, user: str) -> None:
    """`user` is an image's USER."""
    name = user.partition(":")[0]
    if name == "root" or not name.strip("0"):
        raise NoVerdict(f"{uri} runs as root, which restricted Pod Security and runAsNonRoot forbid. {USER_ADVICE}")


def is_named(user: str) -> bool:
    """Whether a kubelet would refuse the user, as it cannot tell from a name that it is not root."""
    return not user.partition(":")[0].isdigit()


def numbers_of(uri: str, user: str, pod: Host, cancel: CancelToken) -> tuple[int, int]:
    """The numbers of an image's USER and of its group, from a pod of that image."""
    name, _, group = user.partition(":")
    script = f"id -u {shlex.quote(name)} && id -g {shlex.quote(name)}"
    if group:
        lookup = f"awk -F: -v name={shlex.quote(group)} '$1 == name {{ print $3 }}' /etc/group"
        script = f"id -u {shlex.quote(name)} && {f'echo {group}' if group.isdigit() else lookup}"
    if not (numbers := re.fullmatch(r"(\d+)\n(\d+)\n", pod.run(script, cancel=cancel).output)):
        raise NoVerdict(f"Could not find the number of {user}, the user of {uri}, in that image. {USER_ADVICE}")
    require_other_than_root(uri, numbers[1])
    return int(numbers[1]), int(numbers[2])
