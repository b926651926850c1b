"""Each rank learns from its own share of the digits, and all end with the same weights."""

import torch
from torch import nn

from container_tests.common import digits, job
from container_tests.common.verdict import require_version
from container_tests.pytorch import mnist
from container_tests.pytorch.support import group


def main() -> None:
    require_version(torch.__version__)
    with group.joined() as device:
        training, held_out = digits.load()
        torch.manual_seed(job.RANK)  # the ranks start apart, so DDP has to bring them together
        model = nn.parallel.DistributedDataParallel(mnist.small_cnn().to(device))
        mnist.train(model, digits.own_share(training), device)
        group.require_same_weights(model, device)
        digits.require_accuracy(mnist.predict(model.module, held_out.images, device), held_out.labels)


if __name__ == "__main__":
    main()
