"""Each route to the device: its speed, its CPU cost and its distance from the native values.

Run: python benchmarks/gpu.py [SOURCE] [--features nemo] [--device cuda]
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import torch

import fastio
from fastio.bench.generated import write_corpus
from fastio.loading import devices

ROUNDS = 5


def measure(epoch: Callable[[], Iterable[dict]], device: torch.device) -> tuple[float, float]:
    """Median wall and CPU seconds of an epoch, after one that warms up."""
    times = []
    for _ in range(ROUNDS + 1):
        wall, cpu = time.perf_counter(), time.process_time()
        for batch in epoch():
            batch["features"].sum()  # Makes this stream wait for the batch, as a step would.
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        times.append((time.perf_counter() - wall, time.process_time() - cpu))
    walls, cpus = zip(*times[1:], strict=True)
    return statistics.median(walls), statistics.median(cpus)


def compare(source: str, features: fastio.Features, device: torch.device) -> None:
    dataset = fastio.SpeechDataset(source, features=features)
    audio_seconds = dataset.corpus.durations.sum()
    expected = next(iter(fastio.Loader(dataset, max_batch_seconds=200)))["features"]
    routes = {
        "native, moved by the loop": {},
        "native": {"device": device},
        "native, bfloat16": {"device": device, "feature_dtype": torch.bfloat16},
        "torch": {"device": device, "backend": "torch"},
        "dali": {"device": device, "backend": "dali"},
    }
    print(torch.cuda.get_device_name(device) if device.type == "cuda" else device)
    for name, options in routes.items():
        try:
            loader = fastio.Loader(dataset, max_batch_seconds=200, **options)
        except fastio.FastioError as error:
            print(f"{name:26} not run: {error}")
            continue

        def epoch(loader: fastio.Loader = loader) -> Iterable[dict]:
            for batch in loader:
                yield batch if loader.device else devices.map_movable(batch, lambda t: t.to(device))

        wall, cpu = measure(epoch, device)
        distance = (next(iter(loader))["features"].cpu() - expected).abs().max()
        loader.close()
        print(
            f"{name:26} {audio_seconds / wall:9,.0f} audio s/s "
            f"{audio_seconds / cpu:9,.0f} per CPU second   largest difference {distance:.1e}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", nargs="?", help="a corpus; by default a generated one")
    parser.add_argument("--features", default="nemo", type=fastio.Features.preset)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--clips", default=1000, type=int, help="in the generated corpus")
    arguments = parser.parse_args()
    try:
        device = devices.checked_device(arguments.device)
    except fastio.FastioError as error:
        parser.error(str(error))
    with tempfile.TemporaryDirectory() as folder:
        if arguments.source is None:
            write_corpus(Path(folder), arguments.clips, arguments.features.sample_rate)
        compare(arguments.source or folder, arguments.features, device)


if __name__ == "__main__":
    main()
