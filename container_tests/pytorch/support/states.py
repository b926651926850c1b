"""What any collection of per-rank state must return, be it ours or Lightning's."""

from typing import Any, Callable, Dict, Optional

import torch

from container_tests.common import job
from container_tests.common.verdict import require_equal

State = Dict[str, Any]


def state_of(rank: int) -> State:
    """Of a different size on each rank, as the position of a data loader would be."""
    return {"name": f"rank {rank}", "seen": torch.arange(rank + 2) + 10 * rank}


def check_collection(collect: Callable[[State], Optional[Dict[int, State]]]) -> None:
    collected = collect(state_of(job.RANK)) or {}
    if job.RANK != 0:
        return
    require_equal("the ranks whose state arrived", sorted(collected), job.RANKS)
    for rank in job.RANKS:
        for key, expected in state_of(rank).items():
            require_equal(f"{key!r} in the state of rank {rank}", collected[rank].get(key), expected)
