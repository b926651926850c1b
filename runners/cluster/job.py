"""What a cluster's scheduler is asked for, and what it says of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from dlmatrix.matrix.planning.request import Request

SCRATCH_GIB = 2
INSTALL_SCRATCH_GIB = 10  # the most that GKE Autopilot gives an ordinary pod


@dataclass(frozen=True)
class JobDescription:
    """One job: nodes for one attempt at a check, or for a first look at an image."""

    name: str  # unique on the cluster
    title: str  # for whoever looks at the queue
    request: Request
    seconds: int  # the most that it can need, once it has started
    # The rest are for a scheduler that starts containers itself.
    image: str = ""
    arguments: Sequence[str] | None = None  # for the image's entrypoint. None bypasses that
    variables: Mapping[str, str] = field(default_factory=dict)  # for the entrypoint too
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    scratch_gib: int = SCRATCH_GIB  # on its node's disk
    is_restricted: bool = False  # it gives up root and all privileges
    user: tuple[int, int] | None = None  # with its group, where the image's own has to be given as numbers


class Stage(Enum):
    QUEUED = auto()
    STARTING = auto()  # it has a node, and is pulling its image or waiting for its other nodes
    RUNNING = auto()
    ENDED = auto()  # the scheduler may still hold something for it
    GONE = auto()


@dataclass(frozen=True)
class Node:
    """One of the places where a job runs."""

    name: str  # of the cluster's machine
    handle: str  # what the scheduler's commands call this part of the job
    address: str = ""  # where its peers reach it, if not by its name
    digest: str = ""  # of the image that was pulled


@dataclass(frozen=True)
class JobState:
    """Where a job stands."""

    stage: Stage
    reason: str = ""  # why it waits or why it ended, in the scheduler's words
    patience: float | None = None  # seconds after which to give up, where waiting is not expected to help
    nodes: tuple[Node, ...] = ()  # those that run already
    out_of_memory: bool = False
    code: int | None = None  # if its main process has ended by itself
    output: str = ""  # the last of what that printed
    # Refusals that another job could get past.
    must_be_restricted: bool = False
    unmet_cuda: str | None = None  # the version that the image demands of the node's driver

    @property
    def is_over(self) -> bool:
        return self.stage in (Stage.ENDED, Stage.GONE)
