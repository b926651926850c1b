"""Gradient descent on a linear model recovers the coefficients that made its data."""

import torch
from torch import nn

from container_tests.common import regression, tolerances
from container_tests.common.verdict import require_close
from container_tests.pytorch.support import devices, training


def main() -> None:
    device = devices.acquire()
    inputs, targets = training.batch(device)
    model = nn.Linear(regression.FEATURES, 1).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    training.descend(optimizer, lambda: nn.functional.mse_loss(model(inputs), targets), steps=100)

    devices.require_on(device, model.weight)
    require_close("the coefficients", model.weight[0], regression.COEFFICIENTS, tolerances.FITTED)
    require_close("the intercept", model.bias[0], regression.INTERCEPT, tolerances.FITTED)


if __name__ == "__main__":
    main()
