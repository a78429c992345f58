"""What each transform costs a loader, and pitch against librosa.

Run: python benchmarks/augment.py transforms LIBRISPEECH
     python benchmarks/augment.py pitch LJSPEECH
     python benchmarks/augment.py accuracy LJSPEECH
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import librosa
import numpy as np
import soundfile

import fastio
from fastio import augment

ROUNDS = 7
SEARCH = {"fmin": 65, "fmax": 800, "sr": 22050, "frame_length": 1024, "hop_length": 256}


def seconds_side_by_side(jobs: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Medians of CPU time, after a round that compiles and warms the page cache."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds + 1):
        for name, job in jobs.items():
            start = time.process_time()
            job()
            times[name].append(time.process_time() - start)
    return {name: statistics.median(seconds[1:]) for name, seconds in times.items()}


def epoch_of(corpus: fastio.Corpus, **options: object) -> Callable[[], None]:
    dataset = fastio.SpeechDataset(corpus, **{"features": "nemo", **options})
    loader = fastio.Loader(dataset, max_batch_seconds=200, shuffle=True, num_workers=0)

    def epoch() -> None:
        for _ in loader:
            pass

    return epoch


def transforms(corpus: fastio.Corpus) -> None:
    repeats = max(round(1000 / corpus.durations.sum()), 1)
    rows = corpus.select(np.tile(np.arange(len(corpus)), repeats))
    with tempfile.TemporaryDirectory() as rooms:
        response = np.random.default_rng(0).normal(0, 0.1, 8000) * np.geomspace(1, 1e-3, 8000)
        soundfile.write(Path(rooms) / "room.wav", response, 16000)
        masks = {
            "no transform": {},
            "SpecAugment, nemo": {"augment": augment.SpecAugment.preset("nemo")},
            "SpecAugment, lhotse": {"augment": augment.SpecAugment.preset("lhotse")},
            "no transform, lhotse features": {"features": "lhotse"},
            "SpecAugment, lhotse, on those": {
                "features": "lhotse",
                "augment": augment.SpecAugment.preset("lhotse"),
            },
        }
        others = {
            "no transform": {},
            "Gain": {"augment": augment.Gain()},
            "Dither": {"augment": augment.Dither()},
            "Speed": {"augment": augment.Speed()},
            "Noise": {"augment": augment.Noise(corpus)},
            "Reverb, 0.5 s": {"augment": augment.Reverb(rooms)},
            "pitch and energy": {"pitch": True, "energy": True},
        }
        for cases, rounds in ((masks, ROUNDS), (others, 5)):
            jobs = {name: epoch_of(rows, **options) for name, options in cases.items()}
            times = seconds_side_by_side(jobs, rounds)
            for name, seconds in times.items():
                if name.startswith("no transform"):
                    plain = seconds
                speed = rows.durations.sum() / seconds
                print(f"{name:32} {speed:8,.0f} audio s/s  {plain / seconds:5.0%}")


def clips_of(corpus: fastio.Corpus) -> list[np.ndarray]:
    return [fastio.load(row.path, sample_rate=22050)[0].numpy() for row in corpus]


def pitch(corpus: fastio.Corpus) -> None:
    clips, like = clips_of(corpus), fastio.Features.preset("tacotron2")
    jobs = {
        "fastio.Pitch": lambda: [fastio.Pitch()(clip, like) for clip in clips],
        "librosa.yin": lambda: [librosa.yin(clip, **SEARCH) for clip in clips],
    }
    for name, seconds in seconds_side_by_side(jobs, 3).items():
        print(f"{name:14} {sum(map(len, clips)) / 22050 / seconds:8,.0f} audio s/s on one core")


def accuracy(corpus: fastio.Corpus) -> None:
    clips = clips_of(corpus)
    ours = np.concatenate([fastio.Pitch()(clip, "tacotron2").numpy() for clip in clips])
    theirs = np.concatenate([librosa.pyin(clip, fill_na=0, **SEARCH)[0] for clip in clips])
    both = (ours > 0) & (theirs > 0)
    close = abs(1200 * np.log2(ours[both] / theirs[both])) < 50
    print(f"within 50 cents of librosa.pyin: {close.mean():.1%} of {both.sum():,} voiced frames")
    print(f"the same voicing: {np.mean((ours > 0) == (theirs > 0)):.1%} of {len(ours):,} frames")


if __name__ == "__main__":
    measures = {measure.__name__: measure for measure in (transforms, pitch, accuracy)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("measure", choices=measures)
    parser.add_argument("source", help="anything that fastio.Corpus opens")
    arguments = parser.parse_args()
    measures[arguments.measure](fastio.Corpus(arguments.source))
