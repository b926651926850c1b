"""A small CNN learns to read digits, and a checkpoint of it reads them the same."""

from typing import Any

import torch
from torch import nn

from container_tests.common import digits
from container_tests.common.verdict import require_close
from container_tests.pytorch.support import devices

EPOCHS = 3
BATCH_SIZE = 64


def small_cnn() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 8, 5, stride=2),
        nn.ReLU(),
        nn.Conv2d(8, 16, 5, stride=2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(16 * 4 * 4, 10),
    )


def train(model: nn.Module, training: digits.Digits, device: torch.device) -> None:
    dataset = torch.utils.data.TensorDataset(
        torch.from_numpy(training.images).unsqueeze(1), torch.from_numpy(training.labels)
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(EPOCHS):
        for images, labels in torch.utils.data.DataLoader(dataset, BATCH_SIZE, shuffle=True):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images.to(device)), labels.to(device)).backward()
            devices.flush()
            optimizer.step()
            devices.flush()


def predict(model: nn.Module, images: Any, device: torch.device) -> Any:
    with torch.no_grad():
        scores = model(torch.from_numpy(images).unsqueeze(1).to(device))
    devices.require_on(device, scores)
    return scores.cpu().numpy()


def through_checkpoint(model: nn.Module) -> nn.Module:
    torch.save({name: value.cpu() for name, value in model.state_dict().items()}, "checkpoint.pt")
    restored = small_cnn()
    restored.load_state_dict(torch.load("checkpoint.pt"))
    return restored


def main() -> None:
    device = devices.acquire()
    training, held_out = digits.load()
    model = small_cnn().to(device)
    train(model, training, device)
    scores = predict(model, held_out.images, device)
    digits.require_accuracy(scores, held_out.labels)

    restored = through_checkpoint(model).to(device)
    require_close("the restored checkpoint's scores", predict(restored, held_out.images, device), scores)


if __name__ == "__main__":
    main()
