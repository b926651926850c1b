"""torchaudio resamples a known tone, finds its pitch, filters, and keeps the tone intact through a file."""

import importlib.util
import math

import torch

from container_tests.common import job, tolerances
from container_tests.common.verdict import require, require_close, require_equal
from container_tests.pytorch.support import devices, extensions

with extensions.loading("torchaudio"):
    import torchaudio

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
    require_close("the resampled tone", halved[:, middle], tone(RATE // 2)[:, middle], tolerances.RESAMPLED)


def check_spectrogram(device: torch.device) -> None:
    power = torchaudio.transforms.Spectrogram(n_fft=WINDOW).to(device)(tone(RATE).to(device))
    loudest_bin = power[0].mean(dim=1).argmax().item()
    require_equal("the spectrogram's loudest frequency", loudest_bin * RATE / WINDOW, PITCH)


def check_filter(device: torch.device) -> None:
    """On the CPU, this recursive filter runs in torchaudio's compiled library."""
    impulse, feedback, forward = (torch.tensor(row, device=device) for row in ([1.0, 0, 0, 0], [1, -0.5], [1.0, 0]))
    response = torchaudio.functional.lfilter(impulse, feedback, forward)
    require_close("the filter's response to an impulse", response, [1, 0.5, 0.25, 0.125])


def has_file_backend() -> bool:
    """Whether anything is installed through which torchaudio reads files. It brings nothing itself since 2.1."""
    if job.version_at_least(2, 9):
        backend = "torchcodec"
        found = importlib.util.find_spec(backend) is not None
    else:
        backend = "soundfile"
        found = bool(torchaudio.list_audio_backends())
        require(
            found or importlib.util.find_spec(backend) is None,
            "soundfile is installed, but torchaudio cannot use it. Install libsndfile, or soundfile's own wheel",
        )
    if not found:
        job.warn(f"torchaudio cannot load or save files here. Install {backend} if you need that.")
    return found


def check_file_round_trip() -> None:
    torchaudio.save("tone.wav", tone(RATE), RATE)
    loaded, rate = torchaudio.load("tone.wav")
    require_equal("the file's sample rate", rate, RATE)
    require_close("the tone read from the file", loaded, tone(RATE), tolerances.PCM)


def main() -> None:
    device = devices.acquire()
    job.record(torchaudio=torchaudio.__version__)
    check_resampling(device)
    check_spectrogram(device)
    check_filter(device)
    if has_file_backend():
        check_file_round_trip()
        job.record(file_round_trip="checked")
    else:
        job.record(file_round_trip="no backend")


if __name__ == "__main__":
    main()
