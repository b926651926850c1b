"""Which machine image a host boots."""

from __future__ import annotations

from dataclasses import dataclass

from botocore.exceptions import ClientError

from dlmatrix.matrix.model.image import Image
from dlmatrix.matrix.model.processor import PROCESSORS
from dlmatrix.runners.aws.client import Aws, error_code
from dlmatrix.runners.config.settings import Ec2Settings
from dlmatrix.runners.support.errors import NoVerdict


@dataclass(frozen=True)
class Ami:
    """A machine image, with the volume that it gets and the user to log in as."""

    id: str
    root_device: str
    volume_gib: int
    user: str


def find_ami(aws: Aws, region: str, image: Image, settings: Ec2Settings) -> Ami:
    """The AMI that --ami names, or else the one that AWS publishes for the image's processor."""
    ami_id = settings.ami or _published(aws, region, image)
    try:
        found = aws.with_retries(lambda: aws.ec2(region).describe_images(ImageIds=[ami_id]))["Images"]
    except ClientError as error:
        if not error_code(error).startswith("InvalidAMIID"):
            raise
        found = []
    if not found:
        raise NoVerdict(f"There is no AMI {ami_id} in {region}. An AMI's id holds in one region: check --ami.")
    ami = found[0]
    if (arch := ami.get("Architecture", image.arch)) != image.arch:
        raise NoVerdict(f"{ami_id} is for {arch}, and the image is for {image.arch}. Choose another --ami.")
    root = ami["RootDeviceName"]
    size = settings.volume_size or PROCESSORS[image.processor].volume_gib
    for mapping in ami.get("BlockDeviceMappings", []):
        if mapping["DeviceName"] == root and "Ebs" in mapping:
            # A volume cannot be smaller than the snapshot that it is made from.
            size = max(size, mapping["Ebs"].get("VolumeSize", 0))
    usual_user = "ubuntu" if "ubuntu" in f"{ami.get('Name')} {ami.get('Description')}".lower() else "ec2-user"
    return Ami(ami_id, root, size, settings.ssh_user or usual_user)


def _published(aws: Aws, region: str, image: Image) -> str:
    processor = PROCESSORS[image.processor]
    if not processor.ami_parameter:
        raise NoVerdict(
            f"AWS publishes no AMI for {processor.noun}. Give one that has its driver and runtime with --ami."
        )
    name = processor.ami_parameter.format(arch=image.arch)
    try:
        return str(aws.with_retries(lambda: aws.client("ssm", region).get_parameter(Name=name))["Parameter"]["Value"])
    except ClientError as error:
        if error_code(error) != "ParameterNotFound":
            raise
        raise NoVerdict(f"AWS publishes no {name} in {region}. Give an AMI that has Docker with --ami.") from None
