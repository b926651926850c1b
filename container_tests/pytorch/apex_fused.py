"""Apex's fused Adam and fused layer norm agree with torch's own."""

import copy

import torch
from torch import nn

from container_tests.common import tolerances
from container_tests.common.verdict import require_close, require_learning
from container_tests.pytorch.support import devices, extensions, training

with extensions.loading("apex"):
    from apex.normalization import FusedLayerNorm
    from apex.optimizers import FusedAdam

WIDTH = 64


def check_adam(device: torch.device) -> None:
    inputs, targets = training.batch(device)
    plain = training.mlp().to(device)
    fused = copy.deepcopy(plain)
    adam = torch.optim.Adam(plain.parameters(), lr=training.LEARNING_RATE)
    fused_adam = FusedAdam(fused.parameters(), lr=training.LEARNING_RATE)

    require_learning(training.descend(adam, lambda: nn.functional.mse_loss(plain(inputs), targets)))
    training.descend(fused_adam, lambda: nn.functional.mse_loss(fused(inputs), targets))
    for actual, expected in zip(fused.parameters(), plain.parameters()):
        require_close("FusedAdam's weights, against Adam's", actual, expected, tolerances.TRAINED)


def check_layer_norm(device: torch.device) -> None:
    inputs = (3 * torch.randn(8, WIDTH, device=device) + 1).requires_grad_()
    upstream = torch.randn(8, WIDTH, device=device)
    actual, expected = FusedLayerNorm(WIDTH).to(device)(inputs), nn.LayerNorm(WIDTH).to(device)(inputs)
    devices.require_on(device, actual)
    require_close("FusedLayerNorm's output, against LayerNorm's", actual, expected)
    require_close(
        "FusedLayerNorm's gradient, against LayerNorm's",
        torch.autograd.grad(actual, inputs, upstream)[0],
        torch.autograd.grad(expected, inputs, upstream)[0],
    )


def main() -> None:
    device = devices.acquire()
    check_adam(device)
    check_layer_norm(device)


if __name__ == "__main__":
    main()
