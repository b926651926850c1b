"""Tensors whose size differs by rank are gathered whole: sizes first, then padded values."""

from typing import List

import torch

from container_tests.pytorch.support import group, uneven


def gather_uneven(tensor: torch.Tensor) -> List[torch.Tensor]:
    shapes = group.all_gather(torch.tensor(tensor.shape, device=tensor.device))
    padded = tensor.new_zeros(torch.stack(shapes).max(dim=0).values.tolist())
    padded[tuple(map(slice, tensor.shape))] = tensor
    return [part[tuple(map(slice, shape.tolist()))] for part, shape in zip(group.all_gather(padded), shapes)]


def main() -> None:
    with group.joined() as device:
        uneven.check_gather(gather_uneven, device)


if __name__ == "__main__":
    main()
