"""Ranks that mpirun started find one another over the cell's backend, and train together."""

import os

import torch
from torch import nn

from container_tests.common import job, ranks
from container_tests.common.verdict import require, require_learning
from container_tests.pytorch.support import group, training


def require_started_by_mpirun() -> None:
    require("OMPI_COMM_WORLD_RANK" in os.environ, "Open MPI's mpirun did not start this process")
    ranks.require_as_launched(int(os.environ["OMPI_COMM_WORLD_RANK"]), int(os.environ["OMPI_COMM_WORLD_SIZE"]))


def main() -> None:
    require_started_by_mpirun()
    with group.joined() as device:
        torch.manual_seed(job.RANK)  # the ranks start apart, so DDP has to bring them together
        model = nn.parallel.DistributedDataParallel(training.mlp().to(device))
        optimizer = torch.optim.SGD(model.parameters(), lr=training.LEARNING_RATE)
        inputs, targets = training.batch(device)
        require_learning(training.descend(optimizer, lambda: nn.functional.mse_loss(model(inputs), targets)))
        group.require_same_weights(model, device)


if __name__ == "__main__":
    main()
