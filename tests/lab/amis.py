"""The machine images that AWS publishes under SSM parameters. As on AWS, each region has its own ids."""

import hashlib

from tests.lab.registry import REGIONS

_GPU = "/aws/service/deeplearning/ami/{}/base-oss-nvidia-driver-gpu-amazon-linux-2023/latest/ami-id"
X86 = _GPU.format("x86_64")
ARCHITECTURES = {
    X86: "x86_64",
    _GPU.format("arm64"): "arm64",
    "/aws/service/neuron/dlami/base/amazon-linux-2023/latest/image_id": "x86_64",
}


def ami_id(region, parameter=X86):
    return "ami-" + hashlib.sha256(f"{region}{parameter}".encode()).hexdigest()[:17]


def in_region(region):
    return {ami_id(region, parameter) for parameter in ARCHITECTURES}


def for_moto():
    return [
        {
            "ami_id": ami_id(region, parameter),
            "name": parameter,
            "architecture": architecture,
            "owner_id": "898082745236",
            "public": True,
            "root_device_name": "/dev/xvda",
            "root_device_type": "ebs",
            "virtualization_type": "hvm",
        }
        for region in REGIONS
        for parameter, architecture in ARCHITECTURES.items()
    ]
