"""Where in a region a host may go, and who may reach it there."""

from __future__ import annotations

import ipaddress
import socket
import urllib.request
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING

from dlmatrix.runners.aws.client import Aws
from dlmatrix.runners.config.settings import Ec2Settings
from dlmatrix.runners.support.errors import NoVerdict

if TYPE_CHECKING:
    from types_boto3_ec2.type_defs import FilterTypeDef, IpPermissionOutputTypeDef, SecurityGroupTypeDef

_WHAT_IS_MY_ADDRESS = "https://checkip.amazonaws.com"


@dataclass(frozen=True)
class Subnet:
    """A subnet, with what the user's own security groups allow in it."""

    id: str
    zone: str
    vpc: str
    cidr: str
    public: bool  # it gives its hosts a public address
    groups: tuple[str, ...] = ()  # those of the user's own that are in this VPC
    admits_peers: bool = True  # whether hosts here can reach one another
    admits_efa: bool = True


def find_subnets(aws: Aws, region: str, settings: Ec2Settings) -> list[Subnet]:
    """The subnets that --subnet names, or else the default VPC's, in the order to try them."""
    wanted: FilterTypeDef = {"Name": "default-for-az", "Values": ["true"]}
    if settings.subnet:
        wanted = {"Name": "subnet-id", "Values": settings.subnet}
    pages = aws.ec2(region).get_paginator("describe_subnets").paginate(Filters=[wanted])
    fields = "Subnets[].[SubnetId, AvailabilityZone, VpcId, CidrBlock, MapPublicIpOnLaunch]"
    subnets = aws.with_retries(lambda: [Subnet(*values) for values in pages.search(fields)])
    if settings.subnet:
        _require_found("--subnet", settings.subnet, [subnet.id for subnet in subnets], region, settings)
        subnets.sort(key=lambda subnet: settings.subnet.index(subnet.id))
    elif subnets:
        subnets.sort(key=lambda subnet: subnet.zone)
    else:
        raise NoVerdict(f"{region} has no default VPC. Name a subnet with --subnet, or choose another --region.")
    if settings.security_group:
        return _with_own_groups(aws, region, settings, subnets)
    return subnets


def _with_own_groups(aws: Aws, region: str, settings: Ec2Settings, subnets: Sequence[Subnet]) -> list[Subnet]:
    wanted: FilterTypeDef = {"Name": "group-id", "Values": settings.security_group}
    groups = aws.with_retries(lambda: aws.ec2(region).describe_security_groups(Filters=[wanted]))["SecurityGroups"]
    found = [group["GroupId"] for group in groups]
    _require_found("--security-group", settings.security_group, found, region, settings)
    guarded = [_guarded(subnet, groups) for subnet in subnets]
    if usable := [subnet for subnet in guarded if subnet.groups]:
        return usable
    raise NoVerdict(f"--security-group is in {groups[0]['VpcId']}. Name a subnet of that VPC with --subnet.")


def _guarded(subnet: Subnet, groups: Sequence[SecurityGroupTypeDef]) -> Subnet:
    groups = [group for group in groups if group["VpcId"] == subnet.vpc]
    subnet = replace(subnet, groups=tuple(group["GroupId"] for group in groups))
    rules = (rule for group in groups for rule in group["IpPermissions"])
    admits_peers = any(_admits_peers(rule, subnet) for rule in rules)
    return replace(subnet, admits_peers=admits_peers, admits_efa=any(map(_admits_efa, groups)))


def _admits_efa(group: SecurityGroupTypeDef) -> bool:
    """Whether the group names itself for all traffic, both ways. EFA's is not IP, so no range of addresses will do."""

    def names_itself(rules: Sequence[IpPermissionOutputTypeDef]) -> bool:
        pairs = (pair for rule in rules if rule["IpProtocol"] == "-1" for pair in rule.get("UserIdGroupPairs", []))
        return any(pair.get("GroupId") == group["GroupId"] for pair in pairs)

    return names_itself(group["IpPermissions"]) and names_itself(group.get("IpPermissionsEgress", []))


def _admits_peers(rule: IpPermissionOutputTypeDef, subnet: Subnet) -> bool:
    """Whether a rule lets hosts reach one another on every unprivileged port, as gloo, NCCL and MPI need.

    A prefix list gets the benefit of the doubt.
    """
    every_port = rule["IpProtocol"] == "-1" or (
        rule["IpProtocol"] in ("tcp", "6") and rule["FromPort"] <= 1024 and rule["ToPort"] == 65535
    )
    network = ipaddress.IPv4Network(subnet.cidr)
    return every_port and (
        any(pair.get("GroupId") in subnet.groups for pair in rule.get("UserIdGroupPairs", []))
        or any(network.subnet_of(ipaddress.IPv4Network(block["CidrIp"])) for block in rule.get("IpRanges", []))
        or bool(rule.get("PrefixListIds"))
    )


def for_several_hosts(subnets: Sequence[Subnet]) -> list[Subnet]:
    """Those of the subnets in which hosts can reach one another."""
    if usable := [subnet for subnet in subnets if subnet.admits_peers]:
        return usable
    raise NoVerdict(
        f"This check's hosts could not reach one another in {' and '.join(subnets[0].groups)}. "
        "Add a rule that admits all TCP from the group itself, or drop --security-group."
    )


def _require_found(flag: str, wanted: Sequence[str], found: Sequence[str], region: str, settings: Ec2Settings) -> None:
    missing = [name for name in wanted if name not in found]
    # With several regions, each has only its own.
    if missing and not (found and len(settings.region) > 1):
        raise NoVerdict(f"There is no {' or '.join(missing)} in {region}. Check {flag} and --region.")


def ssh_source(subnet: Subnet, settings: Ec2Settings) -> str | None:
    """The range that SSH is opened to. A proxy needs none, or comes from where only the user knows."""
    if settings.ssh_cidr or settings.ssh_proxy:
        return settings.ssh_cidr
    try:
        if subnet.public:
            return f"{_public_address()}/32"
        return f"{_address_towards(subnet.cidr)}/32"
    except (OSError, ValueError) as error:
        raise NoVerdict(
            f"Could not find this machine's address, to open SSH to it alone ({error}). Give it with --ssh-cidr."
        ) from None


@cache
def _public_address() -> ipaddress.IPv4Address:
    # Not through a web proxy, which SSH will not use either.
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(_WHAT_IS_MY_ADDRESS, timeout=10) as reply:
        return ipaddress.IPv4Address(reply.read(64).decode().strip())


def _address_towards(cidr: str) -> str:
    # Connecting a datagram socket only picks the route; nothing is sent.
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as route:
        route.connect((str(ipaddress.IPv4Network(cidr)[1]), 22))
        return str(route.getsockname()[0])
