"""A torchvision model builds and runs, and its compiled operators give known values."""

import torch
import torchvision

from container_tests.common import job
from container_tests.common.verdict import require, require_close, require_equal
from container_tests.pytorch.support import devices


def check_model(device: torch.device) -> None:
    model = torchvision.models.resnet18(num_classes=10).to(device)
    scores = model(torch.rand(2, 3, 64, 64, device=device))
    devices.require_on(device, scores)
    require_equal("the shape of ResNet-18's scores", list(scores.shape), [2, 10])
    require(scores.isfinite().all(), "ResNet-18's scores are not all finite")


def check_non_maximum_suppression(device: torch.device) -> None:
    """The first box overlaps the second, which scores higher. The third stands apart."""
    boxes = torch.tensor([[0.0, 0, 10, 10], [1, 1, 11, 11], [20, 20, 30, 30]], device=device)
    kept = torchvision.ops.nms(boxes, torch.tensor([0.8, 0.9, 0.7], device=device), iou_threshold=0.5)
    devices.require_on(device, kept)
    require_equal("the boxes that nms keeps", kept, [1, 2])


def check_roi_align(device: torch.device) -> None:
    """Pooling a whole 4x4 image to 2x2 gives the mean of each quarter."""
    image = torch.arange(16.0, device=device).reshape(1, 1, 4, 4)
    whole = torch.tensor([[0.0, 0, 4, 4]], device=device)
    pooled = torchvision.ops.roi_align(image, [whole], output_size=2, aligned=True)
    require_close("roi_align", pooled[0, 0], [[2.5, 4.5], [10.5, 12.5]])


def main() -> None:
    device = devices.acquire()
    job.record(torchvision=torchvision.__version__)
    check_model(device)
    check_non_maximum_suppression(device)
    check_roi_align(device)


if __name__ == "__main__":
    main()
