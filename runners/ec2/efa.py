"""EFA, the fast network between some types' instances: which adapters a launch asks for, and what the host shows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from dlmatrix.runners.ec2.launch_request import Candidate
from dlmatrix.runners.hosts.base import Host
from dlmatrix.runners.hosts.inventory import Machine
from dlmatrix.runners.support.cancellation import CancelToken

_UNTESTED = "Checks between the hosts use TCP, and say nothing about EFA."


def with_efa(candidate: Candidate) -> Candidate:
    """The candidate for a launch of several hosts, with as many of its type's adapters as its subnet allows."""
    if not candidate.subnet.admits_efa:
        return candidate
    if not candidate.subnet.public:
        return replace(candidate, efa=candidate.type.efa)
    # EC2 gives no public address to an instance that is launched with several interfaces, so only card 0 is used.
    return replace(candidate, efa=0 if candidate.type.first_efa_card else min(1, candidate.type.efa))


def denied_warning(explanation: str) -> str:
    return f"The hosts were launched without EFA. {explanation} {_UNTESTED}"


def warnings_about(candidate: Candidate, machines: Sequence[Machine]) -> list[str]:
    """Where several hosts have less of EFA than their type offers."""
    name, offered = candidate.type.name, candidate.type.efa
    if offered and not candidate.subnet.admits_efa:
        remedy = "To use it, let one --security-group admit all traffic from itself, and send all traffic to itself."
        return [f"{name} has EFA, which your security groups would block. {remedy} {_UNTESTED}"]
    if candidate.type.first_efa_card and candidate.subnet.public:
        return [
            f"{name} has no EFA on its first network card, and a host with several interfaces gets no public address. "
            f"To use EFA, name a private --subnet. {_UNTESTED}"
        ]
    if candidate.efa and not all(machine.efa_devices for machine in machines):
        return [f"{name} was launched with EFA, but shows no device: --ami needs EFA's driver. {_UNTESTED}"]
    if 0 < candidate.efa < offered:
        return [
            f"{name} was launched with {candidate.efa} of its {offered} EFA adapters, as a host with several gets no "
            "public address. For its full bandwidth, name a private --subnet."
        ]
    return []


def devices_on(host: Host, cancel: CancelToken) -> tuple[str, ...]:
    return tuple(host.run("ls -d /dev/infiniband/uverbs*", cancel=cancel).output.split())
