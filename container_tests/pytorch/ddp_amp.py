"""A ResNet-50-like network trains under DDP and autocast together, and the ranks' weights stay equal."""

import torch
from torch import nn

from container_tests.common import job
from container_tests.common.verdict import require_learning
from container_tests.pytorch.support import devices, group, precision, resnet

STEPS = 30


def main() -> None:
    with group.joined() as device:
        torch.manual_seed(job.RANK)  # the ranks start apart, so DDP has to bring them together
        model = nn.parallel.DistributedDataParallel(resnet.like_resnet50().to(device))
        optimizer = torch.optim.Adam(model.parameters(), lr=0.002)
        scaler = precision.gradient_scaler(device)
        images, labels = resnet.batch(job.RANK, device)

        losses = []
        for _ in range(STEPS):
            scores = precision.predict_in_half(model, images)
            devices.require_on(device, scores)
            losses.append(precision.step(scaler, optimizer, nn.functional.cross_entropy(scores, labels)))
        require_learning(losses)
        group.require_same_weights(model, device)


if __name__ == "__main__":
    main()
