"""One RunInstances request."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any

from dlmatrix.matrix.planning.hardware import InstanceType
from dlmatrix.runners.aws.tags import Tags
from dlmatrix.runners.config.settings import Ec2Settings
from dlmatrix.runners.ec2.ami import Ami
from dlmatrix.runners.ec2.network import Subnet

if TYPE_CHECKING:
    from types_boto3_ec2.type_defs import EbsBlockDeviceTypeDef

# gp3's default of 125 MiB/s would hold up the unpacking of an image. This costs under 3 cents an hour more.
_VOLUME_SPEED: EbsBlockDeviceTypeDef = {"Throughput": 500, "Iops": 3000}


@dataclass(frozen=True)
class Candidate:
    """One thing to try launching: a type, in a subnet, on the spot market or on demand."""

    region: str
    subnet: Subnet
    type: InstanceType
    spot: bool
    ami: Ami
    efa: int = 0  # the adapters to ask for
    placement_group: str | None = None

    def __str__(self) -> str:
        market = "spot " if self.spot else ""
        return f"{market}{self.type.name} in {self.subnet.zone}"


def launch_request(
    candidate: Candidate,
    count: int,
    groups: Sequence[str],
    user_data: str,
    tags: Tags,
    deadline: datetime,
    settings: Ec2Settings,
) -> dict[str, Any]:
    """The arguments of RunInstances. They are resent unchanged, so that their token lets them launch only once."""
    volume = {
        "VolumeSize": candidate.ami.volume_gib,
        "VolumeType": "gp3",
        "Encrypted": True,
        "DeleteOnTermination": True,
        **_VOLUME_SPEED,
    }
    if settings.kms_key:
        volume["KmsKeyId"] = settings.kms_key
    tagged = ["instance", "volume", "network-interface"]
    if candidate.spot:
        tagged.append("spot-instances-request")
    request: dict[str, Any] = {
        "ClientToken": os.urandom(16).hex(),
        "ImageId": candidate.ami.id,
        "InstanceType": candidate.type.name,
        "MinCount": count,
        "MaxCount": count,
        "UserData": user_data,
        "InstanceInitiatedShutdownBehavior": "terminate",
        # A container is a hop away. Only with a profile to use does it get at the metadata, and so the host key.
        "MetadataOptions": {"HttpTokens": "required", "HttpPutResponseHopLimit": 2 if settings.instance_profile else 1},
        "BlockDeviceMappings": [{"DeviceName": candidate.ami.root_device, "Ebs": volume}],
        "NetworkInterfaces": _interfaces(candidate, groups),
        "TagSpecifications": [{"ResourceType": kind, "Tags": tags.until(deadline)} for kind in tagged],
    }
    if candidate.spot:
        options = {"SpotInstanceType": "one-time", "InstanceInterruptionBehavior": "terminate"}
        request["InstanceMarketOptions"] = {"MarketType": "spot", "SpotOptions": options}
    if candidate.placement_group:
        request["Placement"] = {"GroupName": candidate.placement_group}
    if settings.key_name:
        request["KeyName"] = settings.key_name
    if profile := settings.instance_profile:
        request["IamInstanceProfile"] = {"Arn" if profile.startswith("arn:") else "Name": profile}
    return request


def _interfaces(candidate: Candidate, groups: Sequence[str]) -> list[dict[str, Any]]:
    """With EFA, the layout that AWS recommends: only the first network card also carries IP."""
    first = {"DeviceIndex": 0, "SubnetId": candidate.subnet.id, "Groups": list(groups), "DeleteOnTermination": True}
    if not candidate.efa:
        return [first]
    if start := candidate.type.first_efa_card:
        cards = range(start, start + candidate.efa)
        return [
            {**first, "NetworkCardIndex": 0, "InterfaceType": "interface"},
            *({**first, "NetworkCardIndex": card, "InterfaceType": "efa-only"} for card in cards),
        ]
    further = {**first, "DeviceIndex": 1, "InterfaceType": "efa-only"}
    return [
        {**first, "NetworkCardIndex": 0, "InterfaceType": "efa"},
        *({**further, "NetworkCardIndex": card} for card in range(1, candidate.efa)),
    ]
