"""What each step of docs/switching.md gains on an ordinary torchaudio Dataset.

Run: python benchmarks/switching.py [--data LJSPEECH] [--formats wav flac mp3] [--workers N]

The baseline reads with soundfile, and uses torchaudio's transforms and a DataLoader with persistent
workers. CPU time is that of all processes, in the median of alternating epochs after the first.
"""

import argparse
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import soundfile
import torch
import torchaudio
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

import fastio
from fastio import compat
from fastio.bench.generated import write_corpus

BATCH_ROWS = 16
RATES = {"mel": 24000, "fbank": 16000}
PRESETS = {"mel": "f5", "fbank": "kaldi"}
TARGETS = {"wav": 1 / 4, "flac": 1 / 4, "mp3": 1 / 3}


def load_with_soundfile(path: str) -> tuple[torch.Tensor, int]:
    samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
    return torch.from_numpy(samples.T), rate


class Clips:
    """A user's Dataset. It makes its transforms once, which is torchaudio's fastest way."""

    def __init__(self, paths: list[str], task: str, library: Any, load: Callable) -> None:
        self.paths, self.task, self.library, self.load = paths, task, library, load
        self.resample = library.transforms.Resample(
            soundfile.info(paths[0]).samplerate, RATES[task]
        )
        self.mel = library.transforms.MelSpectrogram(24000, 1024, 1024, 256, n_mels=100, power=1)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        audio = self.resample(self.load(self.paths[index])[0])
        if self.task == "fbank":
            return self.library.compliance.kaldi.fbank(audio, num_mel_bins=80)
        return self.mel(audio)[0].clamp(min=1e-5).log().T


def pad(items: list[torch.Tensor]) -> dict[str, torch.Tensor]:
    lengths = torch.tensor([len(item) for item in items])
    return {"features": pad_sequence(items, batch_first=True), "features_lens": lengths}


def ladder(paths: list[str], task: str, workers: int) -> dict[str, DataLoader]:
    options = {"batch_size": BATCH_ROWS, "shuffle": True, "num_workers": workers}
    own = {**options, "collate_fn": pad, "persistent_workers": workers > 0}
    theirs = Clips(paths, task, torchaudio, load_with_soundfile)
    ours = Clips(paths, task, compat, compat.load)
    corpus = fastio.Corpus.from_records([{"audio": path} for path in paths])
    features = fastio.Features.preset(PRESETS[task], time_major=True)
    return {
        "torchaudio": DataLoader(theirs, **own),
        "1. two lines": fastio.Loader(ours, **own),
        "2. lengths, threads": fastio.Loader(
            ours, **own, threads=True, lengths=fastio.durations(paths)
        ),
        "3. SpeechDataset": fastio.Loader(
            fastio.SpeechDataset(corpus, features=features), **options
        ),
    }


def cpu_seconds() -> float:
    # Linux numbers another process's CPU clock so.
    clocks = (~child.pid << 3 | 2 for child in multiprocessing.active_children())
    return time.process_time() + sum(map(time.clock_gettime, clocks))


def epoch(loader: DataLoader) -> tuple[float, float]:
    """CPU seconds, and the share of the frames that is padding."""
    start, frames, padded = cpu_seconds(), 0, 0
    for batch in loader:
        frames += int(batch["features_lens"].sum())
        padded += batch["features"].shape[:2].numel()
    return cpu_seconds() - start, 1 - frames / padded


def difference(theirs: Clips, ours: Clips, clips: int) -> tuple[float, float]:
    """The mean and the largest, in the logarithms."""
    gaps = torch.cat([(ours[index] - theirs[index]).abs() for index in range(clips)])
    assert gaps.mean() < 1e-2, "the numbers differ"
    return float(gaps.mean()), float(gaps.max())


def compare(clips: list[str], suffix: str, task: str, arguments: argparse.Namespace) -> None:
    paths = [clips[row % len(clips)] for row in range(arguments.rows)]
    loaders = ladder(paths, task, arguments.workers)
    rounds = [{name: epoch(each) for name, each in loaders.items()} for _ in range(4)][1:]
    mean, largest = difference(*(each.dataset for each in [*loaders.values()][:2]), len(clips))
    print(f"\n{suffix} to {task}: differs by {mean:.0e} on average and {largest:.0e} at most")
    for name in loaders:
        seconds = statistics.median(each[name][0] for each in rounds)
        share = statistics.median(each[name][0] / each["torchaudio"][0] for each in rounds)
        line = f"  {name:<19} {seconds:6.2f} CPU s {share:6.1%}  padding {rounds[0][name][1]:4.0%}"
        if name == "1. two lines":
            line += (
                f"  target {TARGETS[suffix]:.0%} {'met' if share <= TARGETS[suffix] else 'MISSED'}"
            )
        print(line, flush=True)


def main(folder: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="mono WAV clips; by default, generated ones")
    parser.add_argument("--rows", type=int, default=256, help="of an epoch, which repeats clips")
    parser.add_argument("--formats", nargs="+", choices=TARGETS, default=TARGETS)
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    if not arguments.data:
        write_corpus(folder / "generated", 32, 22050)
    originals = sorted((arguments.data or folder).rglob("*.wav"))[:32]
    for suffix in arguments.formats:
        clips = [str(folder / f"{number}.{suffix}") for number in range(len(originals))]
        for original, clip in zip(originals, clips, strict=True):
            soundfile.write(clip, *soundfile.read(original))
        for task in RATES:
            compare(clips, suffix, task, arguments)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
