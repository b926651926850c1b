"""torchaudio resamples a known tone, finds its pitch, and keeps it intact through a file."""

import math

import torch
import torchaudio

from container_tests.common import job
from container_tests.common.verdict import require_close, require_equal
from container_tests.pytorch.support import devices

PITCH = 1000
RATE = 16_000
WINDOW = 400


def tone(rate: int) -> torch.Tensor:
    """One second, on one channel."""
    seconds = torch.arange(rate, dtype=torch.float64) / rate
    return (0.5 * torch.sin(2 * math.pi * PITCH * seconds)).float().unsqueeze(0)


def check_resampling(device: torch.device) -> None:
    halved = torchaudio.functional.resample(tone(RATE).to(device), RATE, RATE // 2)
    devices.require_on(device, halved)
    middle = slice(100, -100)  # the filter rings at both ends
    require_close("the resampled tone", halved[:, middle], tone(RATE // 2)[:, middle], tolerance=0.01)


def check_spectrogram(device: torch.device) -> None:
    power = torchaudio.transforms.Spectrogram(n_fft=WINDOW).to(device)(tone(RATE).to(device))
    loudest_bin = power[0].mean(dim=1).argmax().item()
    require_equal("the spectrogram's loudest frequency", loudest_bin * RATE / WINDOW, PITCH)


def check_file_round_trip() -> None:
    torchaudio.save("tone.wav", tone(RATE), RATE)
    loaded, rate = torchaudio.load("tone.wav")
    require_equal("the file's sample rate", rate, RATE)
    require_close("the tone read from the file", loaded, tone(RATE), tolerance=1e-3)


def main() -> None:
    device = devices.acquire()
    check_resampling(device)
    check_spectrogram(device)
    has_io = not job.version_at_least(2, 9)  # from then on, files are TorchCodec's job
    job.record(torchaudio=torchaudio.__version__, file_round_trip="checked" if has_io else "not in this version")
    if has_io:
        check_file_round_trip()


if __name__ == "__main__":
    main()
