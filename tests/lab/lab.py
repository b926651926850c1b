"""The lab: an AWS account whose instances are real hosts, on a network with no route out.

with Lab() as lab:
    lab.publish("busybox", "pytorch-training:2.0.1-gpu-py310-cu118-ubuntu20.04-ec2")
    lab.faults.error("InsufficientInstanceCapacity", zone="us-west-2a")
    lab.nox("-s", "pytorch-2.0-gpu-nccl", "--", "--on", "ec2")
    assert not lab.leftovers()
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tests.lab.api import PRODUCT_KEY, TESTER_KEY, Api
from tests.lab.faults import Faults
from tests.lab.images import IMAGES
from tests.lab.moto_server import make_client
from tests.lab.quick_host import Server
from tests.lab.registry import OPEN_REGISTRY, Registry
from tests.lab.sandbox import CONTROL, NETWORK, SYSTEM_PATH, Sandbox
from tests.project import REPOSITORY, coverage_variables

REGION = "us-west-2"
PROGRAMS = [
    *("busybox", "docker", "docker-registry", "dockerd", "ip", "mmdebstrap", "nft", "pgrep", "podman", "sshd"),
    *("systemd-nspawn", "systemd-socket-activate", "tini"),
]
OFFLINE = f"""
table ip offline {{
    chain out {{ type filter hook output priority -10; policy accept; ip daddr {NETWORK} drop; }}
}}
"""


def obstacle():
    """Why this machine cannot run a lab, or None if it can."""
    if sys.platform != "linux" or os.geteuid() != 0:
        return "the lab needs root on Linux"
    if missing := [name for name in PROGRAMS if not shutil.which(name, path=SYSTEM_PATH)]:
        return f"the lab needs {', '.join(missing)}: run .ci/install-lab"
    if subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode:
        return "the lab needs to make namespaces, which this machine does not allow"
    return None


class Lab:
    def __enter__(self):
        self.faults = Faults()
        self._servers = []
        self._processes = []
        with ExitStack() as stack:
            self.sandbox = Sandbox()
            stack.callback(self.sandbox.close)
            self._registry = Registry(self.sandbox, self.faults)
            stack.callback(self._registry.close)
            self._api = Api(self.sandbox, self._registry, self.faults)
            stack.callback(self._api.close)
            self._new_home()
            self._close = stack.pop_all().close
        return self

    def __exit__(self, *exception):
        self._close()

    def reset(self):
        """Back to a new account, an empty registry and an empty home, with nothing running."""
        while self._processes:
            _kill_group(self._processes.pop())
        _kill_descendants(self.home)
        while self._servers:
            self._servers.pop().power_off()
        self.faults.clear()
        self._api.reset()
        self._registry.reset()
        shutil.rmtree(self.home, ignore_errors=True)
        self._new_home()

    # Running the product

    def environment(self):
        """All that the product is told. None of the caller's AWS, Docker or SSH set-up gets through."""
        return {
            "PATH": os.environ["PATH"],
            "LANG": "C.UTF-8",
            "HOME": str(self.home),
            "TMPDIR": str(self.home / "tmp"),
            "XDG_CACHE_HOME": str(self.home / ".cache"),
            "DOCKER_HOST": f"unix://{self.home}/no-engine.sock",
            "AWS_ENDPOINT_URL": self._api.inside.url,
            "AWS_ACCESS_KEY_ID": PRODUCT_KEY,
            "AWS_SECRET_ACCESS_KEY": "lab-secret-key",
            "AWS_DEFAULT_REGION": REGION,
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_GCE_CHECK": "true",
            "DLMATRIX_SSH_CIDR": f"{CONTROL}/32",
            **coverage_variables(),
        }

    def spawn(self, *command, cwd=REPOSITORY, env=None, **options):
        """Start any command as the product, leading its own process group. A None in `env` unsets."""
        env = {name: str(value) for name, value in (self.environment() | (env or {})).items() if value is not None}
        defaults = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "errors": "replace"}
        process = self.sandbox.spawn(*command, cwd=Path(cwd).absolute(), env=env, **defaults | options)
        self._processes.append(process)
        return process

    def run(self, *command, timeout=600, **options):
        """Run any command as the product. Its `stdout` holds both streams, unless `stderr` is given."""
        with self.spawn(*command, **options) as process:
            try:
                stdout, stderr = process.communicate(timeout=timeout)
            finally:
                _kill_group(process)
        return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)

    def start(self, *args, **options):
        return self.spawn(sys.executable, "-m", "nox", *args, **options)

    def nox(self, *args, **options):
        return self.run(sys.executable, "-m", "nox", *args, **options)

    # Setting the scene

    @property
    def account(self):
        return self._api.account

    def client(self, service, region=REGION, as_product=False):
        """A boto3 client that never retries. Its calls are recorded and faulted only `as_product`."""
        return make_client(service, region, self._api.outside.url, PRODUCT_KEY if as_product else TESTER_KEY)

    def publish(self, image, name, ecr=True):
        """Publish an image, or one of `IMAGES`, as `repository:tag` everywhere. Return its ECR or open reference."""
        self._registry.publish(IMAGES[image]() if isinstance(image, str) else image, *name.split(":"))
        return f"763104351884.dkr.ecr.{REGION}.amazonaws.com/{name}" if ecr else f"{OPEN_REGISTRY}/{name}"

    def publish_index(self, images, name):
        """Publish images, by their architectures, under one name. Return its open reference by digest."""
        repository, tag = name.split(":")
        return f"{OPEN_REGISTRY}/{repository}@{self._registry.publish_index(images, repository, tag)}"

    def server(self, **options):
        """A host outside the API. It takes `disk` and `docker_disk` sizes, and `shared` folders."""
        self._servers.append(server := Server(self.sandbox, **options))
        return server

    def engine(self, *folders):
        """A server that sees the product's files, so that its `docker_host` serves as a local engine."""
        return self.server(shared=[self.home, REPOSITORY, *folders])

    @contextmanager
    def outage(self):
        """Within this block the product reaches neither the API nor any host, and nothing tells it so."""
        self._nft(OFFLINE)
        try:
            yield
        finally:
            self._nft("delete table ip offline")

    def _nft(self, rules):
        with self.sandbox.spawn("nft", "--file", "-", stdin=subprocess.PIPE, text=True) as process:
            process.communicate(rules)
        assert process.returncode == 0

    def private_subnet(self, zone=f"{REGION}a"):
        """The id of a subnet that gives no public address, in a new VPC."""
        ec2 = self.client("ec2", zone[:-1])
        vpc = ec2.create_vpc(CidrBlock="198.18.128.0/18")["Vpc"]["VpcId"]
        return ec2.create_subnet(VpcId=vpc, CidrBlock="198.18.128.0/18", AvailabilityZone=zone)["Subnet"]["SubnetId"]

    def delete_default_vpc(self, region=REGION):
        ec2 = self.client("ec2", region)
        (vpc,) = ec2.describe_vpcs(Filters=[{"Name": "is-default", "Values": ["true"]}])["Vpcs"]
        for subnet in ec2.describe_subnets(Filters=[{"Name": "vpc-id", "Values": [vpc["VpcId"]]}])["Subnets"]:
            ec2.delete_subnet(SubnetId=subnet["SubnetId"])
        ec2.delete_vpc(VpcId=vpc["VpcId"])

    # What happened

    @property
    def calls(self):
        return list(self._api.calls)

    def calls_to(self, action):
        return [call for call in self.calls if call.action == action]

    @property
    def instances(self):
        """Every instance ever launched, oldest first."""
        return list(self._api.ec2.instances.values())

    @property
    def sagemaker(self):
        return self._api.sagemaker

    @property
    def processes(self):
        """The command lines of all that the product has running on this machine."""
        return list(_processes_of(self.home).values())

    def leftovers(self, tag=None):
        """The ids of all that is live or stored in any region, or of those with a tag value."""
        found = {i.id: i.tags.values() for i in self.instances if i.state in ("running", "stopped")}
        for region in list(self._api.ec2.regions):
            ec2 = self.client("ec2", region)
            groups = [g for g in ec2.describe_security_groups()["SecurityGroups"] if g["GroupName"] != "default"]
            for item in [*groups, *ec2.describe_key_pairs()["KeyPairs"]]:
                found[item.get("GroupId") or item["KeyPairId"]] = [t["Value"] for t in item.get("Tags", [])]
        for (_, name), group in self._api.ec2.placement_groups.items():
            found[name] = [tag["Value"] for tag in group["Tags"]]
        found |= self.sagemaker.leftovers() | self._objects()
        return [name for name, values in found.items() if tag is None or tag in values]

    def _objects(self):
        if not any(call.service == "s3" and call.action == "PUT" for call in self.calls):
            return {}
        s3 = self.client("s3")
        return {
            f"s3://{bucket}/{item['Key']}": [
                t["Value"] for t in s3.get_object_tagging(Bucket=bucket, Key=item["Key"])["TagSet"]
            ]
            for bucket in (entry["Name"] for entry in s3.list_buckets()["Buckets"])
            for item in s3.list_objects_v2(Bucket=bucket).get("Contents", [])
        }

    def _new_home(self):
        self.home = Path(tempfile.mkdtemp(prefix="home-", dir=self.sandbox.folder))
        (self.home / "tmp").mkdir()


def _kill_group(process):
    if process.poll() is None:  # once it is reaped, its id may be another's
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _kill_descendants(home):
    """nox's -j children leave its process group, and would go on calling the API in the next test."""
    for pid in _processes_of(home):
        with suppress(OSError):
            os.kill(pid, signal.SIGKILL)


def _processes_of(home):
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if f"HOME={home}".encode() in (folder / "environ").read_bytes().split(b"\0"):
                found[int(folder.name)] = (folder / "cmdline").read_text(errors="replace").replace("\0", " ")
    return found
