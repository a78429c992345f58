"""Windows of 30 s from long recordings, beside the same audio as separate clips, and beside Lhotse.

    python benchmarks/windows.py

Each loads a shuffled epoch into 80 Kaldi filter banks at 16 kHz, from a local disk. Speeds are
audio seconds for each second of CPU, on one thread. The recordings last 20 minutes, and repeat the
packets of one clip, so the decoder has the same work either way. Each of fastio's epochs starts
without seek tables. Lhotse uses `cut_into_windows` and `OnTheFlyFeatures`, with its best decoder.
"""

import os
import shutil
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np
import sharded  # noqa: F401
import torch

import fastio
from tests.storage import recordings

FORMATS = {"webm": 112_000, "mp3": 128_000}
BACKENDS = {"webm": ["TorchcodecBackend"], "mp3": ["TorchcodecBackend", "LibsndfileBackend"]}
WINDOW_SECONDS, BATCH_SECONDS = 30, 300
RECORDINGS, WINDOWS_EACH, ROUNDS, PEER_BATCHES = 3, 40, 5, 2
MIN_SHARE_OF_CLIPS, MIN_TIMES_LHOTSE = 0.8, 3


def write(folder, kind, count, repeats):
    samples = recordings.sound(WINDOW_SECONDS, recordings.KINDS[kind][2])
    content = recordings.encode(kind, samples, FORMATS[kind], repeats=repeats)
    folder.mkdir(parents=True)
    paths = [folder / f"{number}.{kind}" for number in range(count)]
    for path in paths:
        path.write_bytes(content)
    return paths


def speed(seconds_of_batches):
    begun = time.process_time()
    return sum(seconds_of_batches) / (time.process_time() - begun)


def ours(corpus, cache):
    dataset = fastio.SpeechDataset(corpus, features="lhotse")
    options = {"max_batch_seconds": BATCH_SECONDS + 1, "shuffle": True, "num_workers": 0}
    loader = fastio.Loader(dataset, **options)
    for tables in cache.glob("seek-tables-*"):
        shutil.rmtree(tables)
    return speed(batch["features_lens"].sum().item() / 100 for batch in loader)


def lhotse(paths, rate, backend):
    from lhotse import AudioSource, CutSet, Fbank, FbankConfig, Recording, audio_backend
    from lhotse.dataset import DynamicBucketingSampler, OnTheFlyFeatures

    seconds = WINDOWS_EACH * WINDOW_SECONDS - 1
    sources = ([AudioSource("file", [0, 1], str(path))] for path in paths)
    cuts = CutSet.from_cuts(
        Recording(str(number), each, rate, seconds * rate, seconds).to_cut()
        for number, each in enumerate(sources)
    )
    cuts = cuts.cut_into_windows(WINDOW_SECONDS)
    # One channel costs Lhotse less than their mean.
    cuts = cuts.map(lambda cut: cut.to_mono()[0]).resample(16000).to_eager().shuffle()
    sampler = DynamicBucketingSampler(
        cuts, max_duration=BATCH_SECONDS, duration_bins=[15], num_buckets=2
    )
    features = OnTheFlyFeatures(Fbank(FbankConfig(num_mel_bins=80)))
    first, *batches = islice(sampler, 1 + PEER_BATCHES)
    with audio_backend(backend):
        features(first.subset(first=1))
        return speed(features(batch)[1].sum().item() / 100 for batch in batches)


def main():
    torch.set_num_threads(1)
    is_met = True
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["FASTIO_CACHE_DIR"] = str(cache := Path(temporary, "cache"))
        for kind in FORMATS:
            folder = Path(temporary, kind)
            long = write(folder / "long", kind, RECORDINGS, WINDOWS_EACH)
            short = write(folder / "short", kind, RECORDINGS * WINDOWS_EACH, 1)
            whole, clips = (
                fastio.Corpus.from_records([{"path": str(path)} for path in paths])
                for paths in (long, short)
            )
            corpora = whole.windows(WINDOW_SECONDS, at="grid"), clips
            rounds = [[ours(corpus, cache) for corpus in corpora] for _ in range(ROUNDS)]
            windows, separate = np.median(rounds, axis=0)
            rate = recordings.KINDS[kind][2]
            peer = max(lhotse(long, rate, backend) for backend in BACKENDS[kind])
            print(
                f"{kind}: windows {windows:,.0f}; separate clips {separate:,.0f} "
                f"({windows / separate:.0%}); Lhotse {peer:,.0f} ({windows / peer:.1f}x)"
            )
            is_met &= windows >= max(MIN_SHARE_OF_CLIPS * separate, MIN_TIMES_LHOTSE * peer)
    if not is_met:
        sys.exit(f"the targets are {MIN_SHARE_OF_CLIPS:.0%} and {MIN_TIMES_LHOTSE}x")


if __name__ == "__main__":
    main()
