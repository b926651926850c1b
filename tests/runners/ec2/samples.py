"""Launch candidates made to order."""

from dlmatrix.matrix.planning.hardware import bundled_types
from dlmatrix.runners.ec2.ami import Ami
from dlmatrix.runners.ec2.launch_request import Candidate
from dlmatrix.runners.ec2.network import Subnet

TYPES = {instance_type.name: instance_type for instance_type in bundled_types()}


def candidate(type_name="c5.xlarge", zone="us-west-2a", spot=False):
    subnet = Subnet(f"subnet-{zone}", zone, "vpc-1", "10.0.0.0/24", public=True)
    return Candidate(zone[:-1], subnet, TYPES[type_name], spot, Ami("ami-1", "/dev/sda1", 150, "ubuntu"))
