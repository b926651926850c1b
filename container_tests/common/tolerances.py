"""How far a result may be from its reference, and why. docs/checks.md shows this table.

Each is a share of the reference's 2-norm. The frameworks' own tests compare element by element, which is stricter at
the same figure. "Here" is torch 2.13 on a CPU, against double precision: no figure was measured on a GPU.
"""

import os
from typing import NamedTuple


class Tolerance(NamedTuple):
    """A bound on the relative error, what it is for, and its ground."""

    share: float
    used_for: str
    ground: str


SINGLE = Tolerance(
    1e-4,
    "A few operations in float32: known values, attention, a restored model's scores, JAX's gradients",
    "The tests of torch, TensorFlow and JAX allow about 1e-6 for one operation, and torch 1e-4 for a whole model. "
    "Attention is off by 4e-7 here. One product in TF32 would be off by 3e-4.",
)
HALF = Tolerance(
    1e-2,
    "Attention in float16, forward and backward",
    "torch's tests allow a fused kernel 5 times the error of plain float16 attention by default, and flash-attention's "
    "2 or 3 times. That error is 6e-4 here.",
)
TRAINED = Tolerance(
    1e-3,
    "Gradients and trained weights in float32, against one process's, eager mode's or torch's own optimizer's",
    "torch's benchmarks of its compiler allow 1e-3 for training on CUDA, and Apex's tests as much for FusedAdam. "
    "ResNet's gradients are off by 6e-6 here, and the weights after 30 steps by 3e-7.",
)
COMPILED_CONVOLUTIONS = Tolerance(
    5e-2,
    "The gradients of a compiled convolutional network",
    "Fused kernels round differently, which tips the odd ReLU over. torch's benchmarks allow 1e-2 to 4e-2 for "
    "training image models. Gradients that the ranks have not shared are off by half.",
)
AVERAGED = Tolerance(
    1e-6,
    "Horovod's mean of small whole numbers",
    "The sum is exact, and the division rounds once, by 6e-8 at most. TensorFlow's tests allow 1e-6.",
)
FITTED = Tolerance(
    1e-2,
    "The coefficients that a regression recovers",
    "The data sets this, and not the device: noise of 0.01 on 128 points moves each by about 1e-3.",
)
RESAMPLED = Tolerance(
    1e-2,
    "A resampled tone",
    "The filter sets this, and not the device: its gain is not quite 1, even far below its cut-off.",
)
PCM = Tolerance(
    1e-3,
    "A tone that has been through a WAV file",
    "A backend may store 16 bits, whose step of 3e-5 is 1e-4 of this tone.",
)
JPEG = Tolerance(
    2e-2,
    "A plain colour that has been through JPEG",
    "Converting to YCbCr and quantizing can each move a channel by a level or so. This allows about 3 of 255.",
)
VIDEO = Tolerance(
    5e-2,
    "A plain colour that has been through Motion JPEG",
    "As for JPEG, but a video encoder quantizes more coarsely, and may narrow the range. This allows about 7 of 255.",
)


def turn_off_tf32() -> None:
    """Has cuBLAS and cuDNN keep float32's 23 bits on an A100 or a later GPU, whatever the framework asks of them.

    A framework's own switch is not always enough. TensorFlow has none before 2.4, and torch 1.13 ignores its own
    under TORCH_ALLOW_TF32_CUBLAS_OVERRIDE, which NVIDIA's images set.
    """
    os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
