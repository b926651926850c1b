"""The `train` and `test` channels of every training job: digits, in MNIST's own files."""

from __future__ import annotations

import random
import struct
from collections.abc import Mapping
from functools import cache

from dlmatrix.container_tests.common import font
from dlmatrix.matrix.errors import UsageError
from dlmatrix.runners.support.files import StoredFile

_SIDE = 28
_CHANNELS = {"train": ("train", 4096), "test": ("t10k", 1024)}  # the files' prefix, and how many digits we draw
_SPECKLE = bytes(value * 3 // 10 for value in range(256))


CHANNEL_NAMES = tuple(_CHANNELS)


def channels(mnist: Mapping[str, StoredFile] | None) -> dict[str, dict[str, bytes]]:
    """For each channel, its files by name: from those of --mnist, or else drawn."""
    if mnist is None:
        return {channel: _drawn(prefix, count) for channel, (prefix, count) in _CHANNELS.items()}
    return {channel: _copied(mnist, prefix) for channel, (prefix, _) in _CHANNELS.items()}


def _names(prefix: str) -> tuple[str, str]:
    return f"{prefix}-images-idx3-ubyte", f"{prefix}-labels-idx1-ubyte"


def _copied(mnist: Mapping[str, StoredFile], prefix: str) -> dict[str, bytes]:
    files = {}
    for name in _names(prefix):
        found = f"{name}.gz" if f"{name}.gz" in mnist else name
        if found not in mnist:
            raise UsageError(f"--mnist holds neither {name} nor {name}.gz. Name a folder of MNIST's files.")
        files[found] = b"".join(mnist[found].blocks())
    return files


@cache
def _drawn(prefix: str, count: int) -> dict[str, bytes]:
    """Draws digits, as `digits.draw` does inside an image. This machine need not have NumPy."""
    chance = random.Random(prefix)
    dots = [_dots(glyph) for glyph in font.glyphs()]
    labels = bytes(chance.randrange(10) for _ in range(count))
    pixels = bytearray(chance.randbytes(count * _SIDE**2).translate(_SPECKLE))
    for index, label in enumerate(labels):
        corner = index * _SIDE**2 + chance.randrange(1, 7) * _SIDE + chance.randrange(3, 11)
        ink = chance.randrange(102, 179)
        for dot in dots[label]:
            pixels[corner + dot] += ink
    images_name, labels_name = _names(prefix)
    return {images_name: _idx(pixels, count, _SIDE, _SIDE), labels_name: _idx(labels, count)}


def _dots(glyph: list[list[bool]]) -> list[int]:
    return [y * _SIDE + x for y, row in enumerate(glyph) for x, inked in enumerate(row) if inked]


def _idx(values: bytes | bytearray, *shape: int) -> bytes:
    return struct.pack(f">4B{len(shape)}I", 0, 0, 8, len(shape), *shape) + values
