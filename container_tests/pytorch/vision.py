"""torchvision reads and transforms images, builds and runs a model, and its compiled operators give known values."""

from pathlib import Path

import torch

from container_tests.common import job, tolerances
from container_tests.common.verdict import require, require_close, require_equal
from container_tests.pytorch.support import devices, extensions

with extensions.loading("torchvision"):
    import torchvision

COLOURS = {"blue": [20, 60, 220], "red": [220, 60, 20]}


def plain_image(colour: str) -> torch.Tensor:
    return torch.tensor(COLOURS[colour], dtype=torch.uint8).reshape(3, 1, 1).repeat(1, 16, 16)


def check_codecs() -> None:
    """They are in a library of their own, and torchvision imports with no more than a warning if that does not load."""
    image, io = plain_image("red"), torchvision.io
    require_equal("the decoded PNG", io.decode_image(io.encode_png(image)), image)
    require_close("the decoded JPEG", io.decode_image(io.encode_jpeg(image, quality=95)), image, tolerances.JPEG)


def check_dataset() -> None:
    """A folder for each class, read through Pillow and a pipeline of transforms."""
    transforms = torchvision.transforms
    for colour in COLOURS:
        Path("images", colour).mkdir(parents=True)
        transforms.ToPILImage()(plain_image(colour)).save(f"images/{colour}/only.png")
    steps = [transforms.Resize(8), transforms.CenterCrop(4), transforms.ToTensor(), transforms.Normalize(0.5, 0.5)]
    dataset = torchvision.datasets.ImageFolder("images", transforms.Compose(steps))

    require_equal("the dataset's labels", [label for _, label in dataset], [0, 1])
    for (image, _), colour in zip(dataset, COLOURS):
        require_close(f"the transformed {colour} image", image, plain_image(colour)[:, :4, :4] / 127.5 - 1)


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
    check_dataset()
    check_codecs()


if __name__ == "__main__":
    main()
