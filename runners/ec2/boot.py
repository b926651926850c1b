"""From an accepted launch to a host that we are in, with its timer confirmed."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from botocore.exceptions import HTTPClientError

from dlmatrix.runners.aws.client import AWS_ERRORS, is_unreachable, through_outage
from dlmatrix.runners.config.settings import Ec2Settings
from dlmatrix.runners.ec2 import efa
from dlmatrix.runners.ec2.launch_request import Candidate
from dlmatrix.runners.ec2.resources import Instances
from dlmatrix.runners.ec2.userdata import WAIT_FOR_TIMER, Access
from dlmatrix.runners.hosts.fabric_ssh import CloudState, FabricHost, Login
from dlmatrix.runners.hosts.inventory import Machine
from dlmatrix.runners.support.cancellation import CancelToken
from dlmatrix.runners.support.errors import NoVerdict
from dlmatrix.runners.support.waiting import Stopwatch, polls

if TYPE_CHECKING:
    from types_boto3_ec2.type_defs import InstanceTypeDef

_STATE_EVERY_SECONDS = 5


class Died(Exception):
    """An instance ended without our asking."""

    def __init__(self, instance: InstanceTypeDef) -> None:
        reason = instance.get("StateReason", {})
        self.code = reason.get("Code", instance["State"]["Name"])
        super().__init__(f"{instance['InstanceId']} was ended by EC2 ({reason.get('Message', self.code)})")

    @property
    def powered_itself_off(self) -> bool:
        return self.code == "Client.InstanceInitiatedShutdown"

    @property
    def remedy(self) -> str:
        """What to look at, if this happened during the boot."""
        if self.powered_itself_off:
            return "It powered itself off as it booted, so its clock may be past its deadline. Check --ami."
        if self.code.startswith(("Client.InternalError", "Client.InvalidKMSKey")):
            return "If volumes use a KMS key, check that you may use it."
        return "Rerun to get another."


def living(instances: list[InstanceTypeDef]) -> list[InstanceTypeDef]:
    """The same instances, unless one has died, for which this raises Died."""
    for instance in instances:
        if instance["State"]["Name"] not in ("pending", "running"):
            raise Died(instance)
    return instances


class Boot:
    """Waits for the instances of one launch, all within one --boot-timeout."""

    def __init__(
        self, instances: Instances, candidate: Candidate, access: Access, settings: Ec2Settings, cancel: CancelToken
    ) -> None:
        self._instances = instances
        self._candidate = candidate
        self._access = access
        self._settings = settings
        self._cancel = cancel
        self._stopwatch = Stopwatch()

    def wait_for_addresses(self, launched: list[InstanceTypeDef], say: Callable[[str], None]) -> list[InstanceTypeDef]:
        """Describes the instances once each has its address. A public one is known only when the instance runs."""
        if all(map(self._address, launched)):
            return launched
        for _ in polls(cancel=self._cancel, first_pause=0.1, longest_pause=2):
            described = living(through_outage(self._instances.describe, "find the hosts", say, self._cancel))
            if len(described) == len(launched) and all(map(self._address, described)):
                return described
            if self._is_overdue():
                break
        raise NoVerdict(self._timed_out(str(self._candidate), "EC2 never started it"))

    def host(self, instance: InstanceTypeDef) -> FabricHost:
        """An instance's host, not yet connected."""
        return FabricHost(instance["InstanceId"], self._login(instance), self._ask_cloud)

    def enter(self, host: FabricHost, private_address: str) -> Machine:
        """Logs in once the host has booted, confirms its timer, and finds what it has."""
        self._connect(host)
        if host.run(WAIT_FOR_TIMER, cancel=self._cancel).code:
            raise NoVerdict(
                f"The timer that ends {host.name} by itself is not running, so nothing was run there. "
                f"The AMI ({self._candidate.ami.id}) needs systemd, and cloud-init with bootcmd enabled: check --ami."
            )
        # The accelerators are the type's: if the host lacks them, the engine has to say so.
        declared, found = self._candidate.type.hardware, Machine.discover(host, self._cancel)
        hardware = replace(
            declared,
            cores=min(declared.cores, found.hardware.cores),
            memory_gib=min(declared.memory_gib, found.hardware.memory_gib),
        )
        devices = tuple(map(str, range(declared.chips)))
        kind = self._candidate.type.name
        named = replace(found, label=f"{kind} ({declared})", kind=kind)
        if self._candidate.efa and (adapters := efa.devices_on(host, self._cancel)):
            named = replace(named, efa_devices=adapters, kind=f"{kind} with {len(adapters)} EFA")
        return replace(named, hardware=hardware, devices=devices, address=private_address, dedicated=True)

    def _connect(self, host: FabricHost) -> None:
        asked_at = 0.0
        for waited in polls(cancel=self._cancel, first_pause=0.02, longest_pause=0.5):
            if not (problem := host.try_connect()):
                return
            overdue = self._is_overdue()
            if overdue or waited > asked_at + _STATE_EVERY_SECONDS:
                asked_at = waited
                # Without the API we need to get in all the more, as SSH is then the only way to end the host.
                with suppress(*AWS_ERRORS):
                    living(self._instances.describe())
            if overdue:
                raise NoVerdict(self._timed_out(f"{host.name} at {host.login.address}", problem))

    def _is_overdue(self) -> bool:
        return self._stopwatch.read() > self._settings.boot_timeout

    def _ask_cloud(self) -> CloudState:
        try:
            living(self._instances.describe())
        except Died:
            return CloudState.ENDED
        except AWS_ERRORS as error:
            if is_unreachable(error) or isinstance(error, HTTPClientError):
                return CloudState.UNREACHABLE
        return CloudState.RUNNING

    def _timed_out(self, host: str, problem: str) -> str:
        return (
            f"{host} did not let us in within {self._settings.boot_timeout} s: {problem}. Check that port 22 is "
            "reachable from here (--ssh-cidr, --subnet, --security-group), that --ami runs cloud-init and "
            "--ssh-user is its user, or raise --boot-timeout."
        )

    def _address(self, instance: InstanceTypeDef) -> str | None:
        if not self._candidate.subnet.public or self._settings.ssh_proxy:
            return instance.get("PrivateIpAddress")
        if instance["State"]["Name"] == "running":
            return instance.get("PublicIpAddress") or instance.get("PrivateIpAddress")
        return instance.get("PublicIpAddress")

    def _login(self, instance: InstanceTypeDef) -> Login:
        address, user = self._address(instance) or "", self._candidate.ami.user
        tokens = {"h": address, "p": "22", "r": user, "i": instance["InstanceId"], "%": "%"}
        proxy = self._settings.ssh_proxy
        if proxy:
            proxy = re.sub(r"%([hpri%])", lambda match: shlex.quote(tokens[match[1]]), proxy)
        return Login(address, user, self._access.login_key, self._access.host_key.public, proxy)
