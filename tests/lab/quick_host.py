"""Hosts with a real sshd and Docker engine, which imitate what cloud-init makes of user-data."""

import json
import shlex

import yaml

from dlmatrix.runners.ec2.userdata import KeyPair
from tests.lab import firewall
from tests.lab.host import USER, Host, descendant
from tests.lab.registry import ECR_HOSTS
from tests.lab.sandbox import CONTROL, NETWORK

ROOMY = "200g"  # a limit on memory that is never reached, and what `df` reports

SSHD_CONFIG = """
HostKey /etc/ssh/host_key
AuthorizedKeysFile /etc/ssh/users/%u
PasswordAuthentication no
Subsystem sftp internal-sftp
"""

# The firewall does the one thing that Docker would need iptables for, and much faster.
DOCKER_CONFIG = {
    "insecure-registries": [NETWORK],
    "iptables": False,
    "storage-driver": "overlay2",
    "exec-opts": ["native.cgroupdriver=cgroupfs"],
    "log-level": "warn",
}


class QuickHost(Host):
    def boot(self, config, rules, disk=ROOMY, docker_disk=ROOMY, shared=(), efa=0):
        """`config` is a parsed cloud-config."""
        host_key = config.get("ssh_keys", {}).get("ed25519_private") or KeyPair.generate().private
        self._write(
            {
                "bootcmd": "\n".join(map(_command_line, config.get("bootcmd", []))),
                "etc/docker/daemon.json": json.dumps(DOCKER_CONFIG),
                "etc/hostname": self.name,
                "etc/hosts": f"127.0.0.1 localhost\n{self.addresses[0]} {self.name}\n"
                + "".join(f"{CONTROL} {name}\n" for name in ECR_HOSTS),
                "etc/nsswitch.conf": "hosts: files\n",
                "etc/resolv.conf": f"nameserver {CONTROL}\n",  # nothing listens: look-ups fail at once
                "etc/ssh/host_key": host_key,
                "etc/ssh/sshd_config": SSHD_CONFIG,
                **_accounts(_login_keys(config)),
            }
        )
        (self.folder / "etc/ssh/host_key").chmod(0o600)
        self._boot("quick.sh", self.sandbox.cgroup, disk, docker_disk, str(efa), *shared, firewall=rules)

    @property
    def docker_host(self):
        """A value for DOCKER_HOST."""
        return f"unix://{self.folder}/docker.sock"

    def _first_process(self):
        return descendant(self._process.pid, 1) if "Server listening" in self.console else None


class Server(QuickHost):
    """Somebody's own machine: no API knows of it, no timer ends it, and it is ready once made."""

    user = USER

    def __init__(self, sandbox, **options):
        *_, self.address = sandbox.addresses()
        super().__init__(sandbox, [self.address])
        host_key, login_key = KeyPair.generate(), KeyPair.generate()
        self.known_hosts_line = f"{self.address} {host_key.public}\n"
        self.identity_file = self.folder / "identity"
        self.identity_file.touch(0o600)
        self.identity_file.write_text(login_key.private)
        config = {
            "ssh_keys": {"ed25519_private": host_key.private},
            "ssh_authorized_keys": [login_key.public],
        }
        self.boot(config, firewall.OPEN, **options)
        self.wait_until_up()


def cloud_config(user_data):
    return (user_data.startswith("#cloud-config") and yaml.safe_load(user_data)) or {}


def _command_line(command):
    return command if isinstance(command, str) else shlex.join(command)


def _login_keys(config):
    keys = {}
    for user in config.get("users", ["default"]):
        if user == "default":
            keys.setdefault(USER, []).extend(config.get("ssh_authorized_keys", []))
        else:
            keys.setdefault(user["name"], []).extend(user.get("ssh_authorized_keys", []))
    return keys


def _accounts(keys):
    passwd = ["root:*:0:0::/root:/bin/sh", "sshd:*:100:65534::/run/sshd:/usr/sbin/nologin"]
    group = ["root:*:0:", "tty:*:5:", f"docker:*:999:{','.join(keys)}"]
    for number, name in enumerate(keys, 1000):
        passwd.append(f"{name}:*:{number}:{number}::/home/{name}:/bin/bash")
        group.append(f"{name}:*:{number}:")
    files = {"etc/passwd": passwd, "etc/group": group} | {f"etc/ssh/users/{name}": keys[name] for name in keys}
    return {name: "".join(f"{line}\n" for line in lines) for name, lines in files.items()}
