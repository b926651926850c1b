"""A bare-bones user of the lab, for the tests of the lab itself and of the user-data."""

import io
from datetime import datetime, timedelta, timezone

import fabric
import paramiko

from dlmatrix.runners.ec2.userdata import KeyPair, user_data
from tests.lab.amis import ami_id
from tests.lab.host import USER
from tests.lab.lab import REGION
from tests.lab.sandbox import CONTROL
from tests.lab.shell import wait_for

SSH_FROM_CONTROL = {
    "IpProtocol": "tcp",
    "FromPort": 22,
    "ToPort": 22,
    "IpRanges": [{"CidrIp": f"{CONTROL}/32"}],
}


class Visitor:
    def __init__(self, lab):
        self.lab = lab
        self.ec2 = lab.client("ec2", as_product=True)
        self.host_key, self.login_key = KeyPair.generate(), KeyPair.generate()
        own = lab.client("ec2")
        self.group = own.create_security_group(GroupName="visitor", Description="SSH")["GroupId"]
        own.authorize_security_group_ingress(GroupId=self.group, IpPermissions=[SSH_FROM_CONTROL])

    def request(self, lifetime=3600, user=None, **changes):
        self.deadline = datetime.now(timezone.utc).replace(microsecond=0) + timedelta(seconds=lifetime)
        return {
            "ImageId": ami_id(REGION),
            "InstanceType": "c5.xlarge",
            "MinCount": 1,
            "MaxCount": 1,
            "NetworkInterfaces": [{"DeviceIndex": 0, "Groups": [self.group]}],
            "InstanceInitiatedShutdownBehavior": "terminate",
            "UserData": user_data(self.deadline, self.host_key, self.login_key.public, user),
        } | changes

    def launch(self, **options):
        self.ec2.run_instances(**self.request(**options))
        return self.lab.instances[-1]

    def describe(self, instance):
        return self.ec2.describe_instances(InstanceIds=[instance.id])["Reservations"][0]["Instances"][0]

    def reaches(self, instance):
        try:
            with self.lab.sandbox.dial(instance.address, 22, timeout=1) as connection:
                return connection.recv(4) == b"SSH-"
        except OSError:
            return False

    def connect(self, instance, user=USER):
        """Log in once SSH answers, trusting only the host key that went into the user-data."""
        wait_for(lambda: instance.state != "running" or self.reaches(instance))
        assert instance.state == "running", instance.host.console
        options = {
            "pkey": paramiko.Ed25519Key.from_private_key(io.StringIO(self.login_key.private)),
            "sock": self.lab.sandbox.dial(instance.address, 22),
            "allow_agent": False,
            "look_for_keys": False,
        }
        config = fabric.Config({"run": {"hide": True, "in_stream": False, "warn": True}}, lazy=True)
        connection = fabric.Connection(instance.address, user, config=config, connect_kwargs=options)
        pinned = paramiko.hostkeys.HostKeyEntry.from_line(f"{instance.address} {self.host_key.public}").key
        connection.client.get_host_keys().add(instance.address, pinned.get_name(), pinned)
        connection.client.set_missing_host_key_policy(paramiko.RejectPolicy())
        connection.open()
        return connection
