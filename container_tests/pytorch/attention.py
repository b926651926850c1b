"""torch's fused attention, and flash-attention where it is installed, agree with attention written out in full."""

import importlib.util
from typing import Any, Callable, List

import torch

from container_tests.common import job, tolerances
from container_tests.common.verdict import require_close
from container_tests.pytorch.support import devices, extensions

# The length is no multiple of a kernel's block, so that the last block is a ragged one.
BATCH, HEADS, LENGTH, WIDTH = SHAPE = (2, 2, 150, 64)
TOLERANCES = {torch.float32: tolerances.SINGLE, torch.float16: tolerances.HALF}
AMPERE = (8, 0)

Attention = Callable[[torch.Tensor, torch.Tensor, torch.Tensor, bool], torch.Tensor]


def written_out(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, causal: bool) -> torch.Tensor:
    scores = query @ key.transpose(-1, -2) / WIDTH**0.5
    if causal:
        scores = scores.masked_fill(torch.ones(LENGTH, LENGTH).triu(1).bool(), float("-inf"))
    return scores.softmax(dim=-1) @ value


def fused(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, causal: bool) -> torch.Tensor:
    return torch.nn.functional.scaled_dot_product_attention(query, key, value, is_causal=causal)


def flash(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, causal: bool) -> torch.Tensor:
    """Takes and gives torch's layout. flash-attention has the positions before the heads, and batches end to end."""
    with extensions.loading("flash-attn"):
        from flash_attn import flash_attn_interface as interface

    attend = getattr(interface, "flash_attn_varlen_qkvpacked_func", None)
    attend = attend or interface.flash_attn_unpadded_qkvpacked_func  # its name before version 2
    packed = torch.stack([part.transpose(1, 2).flatten(0, 1) for part in (query, key, value)], dim=1)
    starts = torch.arange(BATCH + 1, dtype=torch.int32, device=query.device) * LENGTH
    return attend(packed, starts, LENGTH, 0.0, causal=causal).reshape(BATCH, LENGTH, HEADS, WIDTH).transpose(1, 2)


def forward_and_backward(attend: Attention, causal: bool, device: torch.device, dtype: Any) -> List[torch.Tensor]:
    """The output, and the gradients of the query, the key and the value. Every type holds the inputs exactly."""
    generator = torch.Generator().manual_seed(0)
    *inputs, upstream = (torch.randn(SHAPE, generator=generator).half().to(device, dtype) for _ in range(4))
    query, key, value = (tensor.requires_grad_() for tensor in inputs)
    output = attend(query, key, value, causal)
    devices.require_on(device, output)
    output.backward(upstream)
    return [output, query.grad, key.grad, value.grad]


def check_against_reference(name: str, attend: Attention, device: torch.device, dtype: Any) -> None:
    parts = ["output", "gradient of the query", "gradient of the key", "gradient of the value"]
    for causal in (False, True):
        found = forward_and_backward(attend, causal, device, dtype)
        reference = forward_and_backward(written_out, causal, torch.device("cpu"), torch.float64)
        for part, actual, expected in zip(parts, found, reference):
            require_close(f"the {part} of {name} ({dtype}, causal={causal})", actual, expected, TOLERANCES[dtype])


def check_flash_attention(device: torch.device) -> None:
    with extensions.loading("flash-attn"):  # looking for a submodule imports its package
        has_interface = importlib.util.find_spec("flash_attn.flash_attn_interface")
    if not has_interface:
        job.warn("flash-attn was not tested: this one has no flash_attn_interface, as flash-attn-4 has none.")
        return
    if torch.cuda.get_device_capability(device) < AMPERE:
        model = torch.cuda.get_device_name(device)
        job.warn(f"flash-attn was not tested: it needs an Ampere GPU or a later one, and this is a {model}.")
        return
    check_against_reference("flash-attention", flash, device, torch.float16)
    job.record(flash_attention="checked")


def main() -> None:
    device = devices.acquire()
    check_against_reference("scaled dot-product attention", fused, device, torch.float32)
    if job.PROCESSOR == "gpu":
        # Half precision has kernels of its own, and those are what training uses.
        check_against_reference("scaled dot-product attention", fused, device, torch.float16)
        if importlib.util.find_spec("flash_attn"):
            check_flash_attention(device)


if __name__ == "__main__":
    main()
