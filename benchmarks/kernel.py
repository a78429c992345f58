"""The feature kernel against torchaudio's MelSpectrogram plus log, on one core.

Run: python benchmarks/kernel.py
"""

import statistics
import time
from collections.abc import Callable

import torch
import torchaudio

import fastio
from fastio import _core

CLIP_SECONDS = 6.5
ROUNDS = 15
# (sample rate, n_fft, window, hop)
CASES = [(22050, 1024, 1024, 256), (16000, 512, 400, 160), (16000, 400, 400, 160)]


def audio_seconds_per_second(transform: Callable, clips: torch.Tensor) -> float:
    start = time.perf_counter()
    for clip in clips:
        transform(clip)
    return len(clips) * CLIP_SECONDS / (time.perf_counter() - start)


def compare(sample_rate: int, n_fft: int, win_length: int, hop_length: int) -> None:
    shape = {"n_fft": n_fft, "win_length": win_length, "hop_length": hop_length, "n_mels": 80}
    mel = torchaudio.transforms.MelSpectrogram(sample_rate, **shape)
    ours = fastio.Features.preset("torchaudio", sample_rate=sample_rate, log="ln", **shape)

    def theirs(clip: torch.Tensor) -> torch.Tensor:
        return mel(clip).clamp_(min=ours.log_floor).log_()

    clips = 0.1 * torch.randn(16, round(CLIP_SECONDS * sample_rate))
    rates: dict[str, list[float]] = {}
    for _ in range(ROUNDS):
        rates.setdefault("torchaudio", []).append(audio_seconds_per_second(theirs, clips))
        for level in _core.supported_simd_levels():
            _core.set_simd_level(level)
            torch.testing.assert_close(ours(clips[0]), theirs(clips[0]), atol=2e-3, rtol=0)
            rates.setdefault(level, []).append(audio_seconds_per_second(ours, clips))
    medians = {name: statistics.median(values) for name, values in rates.items()}
    peer = medians["torchaudio"]
    cells = [f"{name} {rate:,.0f} ({rate / peer:.1f}x)" for name, rate in medians.items()]
    print(f"n_fft {n_fft:4}: " + ", ".join(cells))


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    # Freeing one large block stops glibc from mapping fresh pages for each of torch's temporaries,
    # as in any process that has run for a while.
    torch.empty(30 << 20, dtype=torch.uint8)
    print("80 log-mel, audio seconds per second, median of", ROUNDS)
    with torch.inference_mode():
        for case in CASES:
            compare(*case)
