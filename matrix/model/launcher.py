"""The ways that a check's ranks are started, and which of them a runner can do."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


class Launcher(NamedTuple):
    """One value of a check's `launcher`."""

    # Where the image runs the script itself, in script mode: the flavour of image that is made for that.
    flavour: str | None = None
    serves: bool = False  # it ends in a model server, on one host


LAUNCHERS = {
    "torchrun": Launcher(),
    "mpirun": Launcher(),
    "processes": Launcher(),
    "none": Launcher(),  # one process on each host, which starts its own ranks
    "train": Launcher("sagemaker"),
    "train-group": Launcher("sagemaker"),
    "serve": Launcher("sagemaker", serves=True),
    "endpoint": Launcher("sagemaker", serves=True),
}
DEFAULT_LAUNCHERS = {
    "gloo": "torchrun",
    "nccl": "torchrun",
    "xla": "torchrun",
    "hccl": "torchrun",
    "mpi": "mpirun",
    "horovod": "mpirun",
}


@dataclass(frozen=True)
class Capabilities:
    """What a runner can do. The planner asks this, and knows no runner by name."""

    refuses: Mapping[str, str] = field(default_factory=dict, hash=False)  # launchers, each with the reason
    flavour: str | None = None  # it runs this flavour of an image, and takes an --image to be of it
    # Whether script mode's hosts are containers on one machine, where each can have any name and port.
    emulates_script_mode: bool = True
    runs_wheels: bool = True  # and not only container images
    looks_inside: bool = True  # the runtime, before any check runs
    prefers_wheels: bool = False  # to pulling a cell's image
    quickest_first: bool = False  # somebody is waiting for each verdict, and no host is billed
    refuses_with_packages: str | None = None  # why it cannot install --with
