"""What the torch back end costs a GPU for 600 s of audio, beside `torch.stft` and a mel matrix.

The peer has no edges or statistics for each row, so it does less. `fastio bench --device cuda`
times the whole way to the GPU.

Run: python benchmarks/gpu.py
"""

import statistics
from collections.abc import Callable

import torch

import fastio
from fastio.features import tables
from fastio.features.torch_batch import BatchFeatures

ROWS, SECONDS, ROUNDS = 40, 15, 30


def cost(work: Callable[[], object]) -> str:
    times = []
    work()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    for _ in range(ROUNDS):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in "se")
        torch.cuda._sleep(10_000_000)  # So that the host has queued all the work by its start.
        start.record()
        work()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end))
    megabytes = (torch.cuda.max_memory_allocated() - before) >> 20
    return f"{statistics.median(times):.2f} ms, {megabytes} MiB"


def compare(name: str) -> None:
    features = fastio.Features.preset(name)
    waveforms = torch.randn(ROWS, SECONDS * features.sample_rate, device="cuda") / 10
    lengths = torch.full((ROWS,), waveforms.shape[1], device="cuda")
    window, mel = (
        torch.from_numpy(table(features)).float().cuda()
        for table in (tables.window, tables.mel_filters)
    )
    module = BatchFeatures(features)

    def with_stft() -> torch.Tensor:
        added = (features.fixed_length or waveforms.shape[1]) - waveforms.shape[1]
        signal = torch.nn.functional.pad(waveforms, (0, added)) if added else waveforms
        sizes = features.n_fft, features.frame_hop, len(window)
        spectrum = torch.stft(signal, *sizes, window, return_complex=True).abs()
        return (mel @ (spectrum if features.power == 1 else spectrum**2)).clamp(min=1e-10).log()

    print(f"{name}: {cost(lambda: module(waveforms, lengths))}; torch.stft {cost(with_stft)}")


if __name__ == "__main__":
    print(torch.cuda.get_device_name(), "and torch", torch.__version__)
    for preset in ("nemo", "whisper", "vits-mel", "kaldi"):
        compare(preset)
