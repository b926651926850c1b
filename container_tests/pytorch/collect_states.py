"""Each rank's state dict arrives on rank 0, under its rank."""

from typing import Any, Dict, List

import torch.distributed as dist

from container_tests.common import job
from container_tests.pytorch.support import group, states


def collect(state: states.State) -> Dict[int, states.State]:
    # Not gather_object: NCCL has no gather before torch 1.11.
    gathered: List[Any] = [{} for _ in job.RANKS]
    dist.all_gather_object(gathered, state)
    return dict(enumerate(gathered))


def main() -> None:
    with group.joined():
        states.check_collection(collect)


if __name__ == "__main__":
    main()
