"""A recipe that band-limits, clips and compresses half its rows each, beside Lhotse's.

    python benchmarks/degrading.py LIBRISPEECH

Both go from files to padded waveforms on one thread. Lhotse clips without oversampling, and
resamples with libsox (`apt install libsox-dev`), since its default is far slower at odd rates. The
target is a third of its CPU time.
"""

import argparse
import time
from collections.abc import Callable

import lhotse
import torch
from lhotse.audio.resampling_backend import resampling_backend
from lhotse.dataset import ClippingTransform, Compress, LowpassUsingResampling
from lhotse.dataset.collation import collate_audio

import fastio
from fastio.augment import Clip, Codec, LowPass

ROWS, BATCH_SIZE, ROUNDS = 48, 16, 2
HZ, DB = (3500, 8000), (0, 24)
# Bit rates, and the compression levels that libsndfile maps to them at 16 kHz.
CODECS = {"opus": ((8.5, 56), (0.8, 0.99)), "mp3": ((16, 64), (0.63, 0.95))}


def with_fastio(corpus: fastio.Corpus, codec: str) -> Callable[[], object]:
    transforms = [LowPass(HZ, p=0.5), Clip(DB, p=0.5), Codec(codec, CODECS[codec][0], p=0.5)]
    dataset = fastio.SpeechDataset(corpus, sample_rate=16000, augment=transforms)
    loader = fastio.Loader(dataset, BATCH_SIZE, num_workers=0, seed=0)
    return lambda: list(loader)


def with_lhotse(corpus: fastio.Corpus, codec: str) -> Callable[[], None]:
    cuts = [lhotse.Recording.from_file(row.path).to_cut() for row in corpus]
    transforms = [
        LowpassUsingResampling(p=0.5, frequencies_interval=HZ),
        ClippingTransform(DB, p=0.5, p_hard=1, oversampling=None, seed=1),
        Compress([codec], CODECS[codec][1], p=0.5, seed=2),
    ]

    def epoch() -> None:
        with resampling_backend("sox"):
            for first in range(0, len(cuts), BATCH_SIZE):
                batch = lhotse.CutSet.from_cuts(cuts[first : first + BATCH_SIZE])
                for transform in transforms:
                    batch = transform(batch)
                collate_audio(batch)

    return epoch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", help="files at 16 kHz, as anything that fastio.Corpus opens")
    corpus = fastio.Corpus(parser.parse_args().source)[:ROWS]
    torch.set_num_threads(1)
    print("| audio seconds per CPU second | fastio | Lhotse | ratio |\n|---|---|---|---|")
    for codec in CODECS:
        jobs, seconds = (with_fastio(corpus, codec), with_lhotse(corpus, codec)), [0.0, 0.0]
        for side in [0, 1] * ROUNDS:  # Each round draws anew, so they are summed.
            start = time.process_time()
            jobs[side]()
            seconds[side] += time.process_time() - start
        ours, theirs = (ROUNDS * corpus.durations.sum() / each for each in seconds)
        print(f"| {codec} | {ours:,.0f} | {theirs:,.0f} | {ours / theirs:.1f} |", flush=True)


if __name__ == "__main__":
    main()
