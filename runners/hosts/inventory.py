"""A host together with what it has."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dlmatrix.matrix.model.processor import PROCESSORS, Chips
from dlmatrix.matrix.planning.hardware import Hardware
from dlmatrix.runners.hosts.base import Host
from dlmatrix.runners.support.cancellation import CancelToken

# On the root volume. On Amazon Linux 2023 and others, /tmp is a tmpfs of half the memory.
TEMP_FOLDER = "/var/tmp"
INVENTORY = Path(__file__).with_name("inventory.sh").read_text(encoding="utf-8")


@dataclass(frozen=True)
class Machine:
    """A host, with its cores, its memory and its accelerators."""

    host: Host
    hardware: Hardware
    devices: tuple[str, ...] = ()  # each accelerator's number, as its driver counts
    cores: tuple[int, ...] = ()  # each core's number, on Linux
    address: str = "127.0.0.1"  # where its peers reach it
    label: str = ""  # what results call it
    dedicated: bool = False  # nothing else runs here, and it ends with the run
    temp_folder: str = TEMP_FOLDER  # unless it has a TMPDIR
    kind: str = ""  # what a baseline calls it: the same for every machine that is built alike
    efa_devices: tuple[str, ...] = ()  # only where we have seen to it that its peers can be reached through them

    @classmethod
    def discover(cls, host: Host, cancel: CancelToken) -> Machine:
        return cls.from_inventory(host, host.check_output("list the hardware", INVENTORY, cancel=cancel))

    @classmethod
    def from_inventory(cls, host: Host, inventory: str) -> Machine:
        facts = dict(re.findall(r"^(arch|cores|allowed|kib|address|temp|cpu) (.+)$", inventory, re.MULTILINE))
        processor, (model, devices, mig) = _accelerators(inventory)
        arch = facts["arch"].replace("aarch64", "arm64")
        hardware = Hardware(int(facts["cores"]), int(facts["kib"]) / 2**20, arch, processor, model, len(devices), mig)
        cores, address = _numbers(facts.get("allowed", "")), facts.get("address", cls.address)
        label, temp_folder = f"{host.name} ({hardware})", facts.get("temp", TEMP_FOLDER).rstrip("/")
        kind = f"{hardware.cores} cores of {' '.join(facts.get('cpu', '').split()) or arch}"
        if devices:
            kind = f"{hardware}, {kind}"
        return cls(host, hardware, tuple(devices), cores, address, label, temp_folder=temp_folder, kind=kind)

    def cores_to_pin(self, positions: Sequence[int]) -> list[int]:
        """The numbers of the cores at these positions, or none where a second run could choose the same ones."""
        if not self.dedicated:
            return []
        return [self.cores[position] for position in positions]


def common_temp_folder(machines: Sequence[Machine]) -> str:
    """Where a lease's workspaces go: its machines' TMPDIR, if they agree on one."""
    first, *others = {machine.temp_folder for machine in machines}
    return TEMP_FOLDER if others else first


def _numbers(ranges: str) -> tuple[int, ...]:
    """The numbers in a list of ranges in the kernel's notation, as in 0-3,8."""
    spans = re.findall(r"(\d+)(?:-(\d+))?", ranges)
    return tuple(number for first, last in spans for number in range(int(first), int(last or first) + 1))


def _accelerators(inventory: str) -> tuple[str, Chips]:
    for name, processor in PROCESSORS.items():
        if processor.detect and (chips := processor.detect(inventory)):
            return name, chips
    return "cpu", Chips(None, [])
