"""Times the cache beside its alternatives, on copies of a corpus of 16 kHz FLACs.

    python benchmarks/cache.py warm LibriSpeech/test-other     # needs spdl
    python benchmarks/cache.py precompute CORPUS               # FLAC or MP3
    python benchmarks/cache.py memory CORPUS
    python benchmarks/cache.py remote CORPUS                   # s3:// needs s3fs

Speeds are in audio seconds per second: the median of rounds that take turns.
"""

import argparse
import io
import itertools
import json
import multiprocessing
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import soundfile
import torch
from torch.utils.data import DataLoader

import fastio
from fastio.bench.baseline import StftDataset, choose_task, make_loader, pad_items

sys.path.insert(0, str(Path(__file__).parents[1]))

CORES = 2
TASK = choose_task("asr")
LATENCY_SECONDS = 0.02


def copies(source, folder, count, copy=shutil.copyfile):
    """A manifest of `count` files in `folder`."""
    corpus = fastio.Corpus(source)
    folder.mkdir(parents=True)
    with open(folder / "manifest.jsonl", "w") as manifest:
        for number in range(count):
            row = corpus[number % len(corpus)]
            name = f"{number}{Path(row.path).suffix}"
            copy(row.path, folder / name)
            line = {"audio_filepath": name, "duration": row.duration, "text": row.text}
            print(json.dumps(line), file=manifest)
    return folder / "manifest.jsonl"


def paths_of(corpus):
    return [row.path for row in corpus]


def drain(batches):
    for _ in batches:
        pass


def timed(run):
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def race(runs, rounds):
    """Each run's median seconds, after one that is not timed."""
    seconds = {name: [] for name in runs}
    for _ in range(rounds + 1):
        for name, run in runs.items():
            seconds[name].append(timed(run))
    return {name: statistics.median(values[1:]) for name, values in seconds.items()}


def plan(corpus):
    return list(fastio.BucketSampler(corpus.durations, batch_size=32))


def our_loader(dataset, batches):
    # With a batch sampler of the caller's, nothing is prefetched between the timed epochs.
    return fastio.Loader(dataset, batch_sampler=batches, num_workers=CORES)


class NpyFiles:
    def __init__(self, folder):
        self.folder = folder

    def __getitem__(self, index):
        return {"mel": torch.from_numpy(np.load(self.folder / f"{index}.npy"))}


def spdl_epoch(dataset, batches):
    from spdl.pipeline import PipelineBuilder

    pipeline = (
        PipelineBuilder()
        .add_source(batches)
        .pipe(lambda rows: pad_items([dataset[row] for row in rows]), concurrency=CORES)
        .add_sink(4)
        .build(num_threads=CORES)
    )
    with pipeline.auto_stop():
        drain(pipeline)


def warm(source, scratch, options):
    corpus = fastio.Corpus(copies(source, scratch / "clips", options.clips))
    batches, audio_seconds = plan(corpus), corpus.durations.sum()
    size = fastio.precompute(corpus, scratch / "cache", features=TASK.mel)["size_bytes"]
    fastio.precompute(corpus, scratch / "half", features=TASK.mel, float16=True)
    for index, item in enumerate(fastio.SpeechDataset(scratch / "cache")):
        np.save(scratch / f"{index}.npy", item["features"].numpy())
    halves = [(np.ones(size // CORES, "u1"), np.ones(size // CORES, "u1")) for _ in range(CORES)]
    pool, stft, repeats = ThreadPoolExecutor(CORES), StftDataset(paths_of(corpus), TASK), 8

    ours = {
        "fastio, cache on disk": fastio.SpeechDataset(scratch / "cache"),
        "fastio, float16 on disk": fastio.SpeechDataset(scratch / "half"),
        "fastio, cache in memory": fastio.SpeechDataset(corpus, features=TASK.mel, cache="memory"),
    }
    loaders = {name: our_loader(dataset, batches * repeats) for name, dataset in ours.items()}
    loaders["fastio, from FLAC"] = our_loader(
        fastio.SpeechDataset(corpus, features=TASK.mel), batches
    )
    loaders["DataLoader, from FLAC"] = make_loader(stft, batches, CORES)
    for workers in (0, CORES):
        loaders[f"DataLoader, .npy, {workers} workers"] = make_loader(
            NpyFiles(scratch), batches, workers
        )
    runs = {name: lambda loader=loader: drain(loader) for name, loader in loaders.items()}
    runs["SPDL, from FLAC"] = lambda: spdl_epoch(stft, batches)
    runs["memcpy"] = lambda: drain(pool.map(lambda pair: np.copyto(*pair), halves))
    seconds = race(runs, options.rounds)
    speeds = {
        name: audio_seconds * (repeats if name in ours else 1) / seconds[name] for name in runs
    }
    cached = speeds["fastio, cache on disk"]
    memcpy_speed = size / seconds["memcpy"] / 1e9
    print(f"{len(corpus)} clips, {size / 1e6:.0f} MB; memcpy {memcpy_speed:.1f} GB/s")
    for name, speed in speeds.items():
        print(f"{name:32}{speed:10,.0f}   the cache on disk is {cached / speed:6.2f}x")


def write_and_flush(path, size):
    block = os.urandom(1 << 18)
    with open(path, "wb", buffering=0) as file:
        for _ in range(size // len(block)):
            file.write(block)
        os.fsync(file.fileno())


def precompute(source, scratch, options):
    corpus = fastio.Corpus(copies(source, scratch / "clips", options.clips))
    loader = our_loader(fastio.SpeechDataset(corpus, features=TASK.mel), plan(corpus))
    folders = (scratch / f"cache{number}" for number in itertools.count())
    runs = {
        "on the fly": lambda: drain(loader),
        "precompute": lambda: fastio.precompute(
            corpus, next(folders), features=TASK.mel, jobs=CORES, progress=False
        ),
    }
    size = fastio.precompute(corpus, scratch / "sized", features=TASK.mel)["size_bytes"]
    runs["disk alone"] = lambda: write_and_flush(next(folders), size)
    seconds = race(runs, options.rounds)
    for name, value in seconds.items():
        share = seconds["on the fly"] / value
        print(f"{name:12}{corpus.durations.sum() / value:10,.0f}{share:6.0%}")


def memory(source, scratch, options):
    for count in (options.clips, 10 * options.clips):
        manifest = copies(source, scratch / f"clips{count}", count, os.symlink)
        code = (
            "import re, sys, fastio; fastio.precompute(*sys.argv[1:], features='nemo', jobs=2, "
            "progress=False); print(re.search(r'VmHWM:(.*)', open('/proc/self/status').read())[1])"
        )
        command = [sys.executable, "-c", code, manifest, scratch / f"cache{count}"]
        print(f"{count} clips: peak {subprocess.check_output(command, text=True).strip()}")


class Downloads(StftDataset):
    def read(self, index):
        import fsspec

        url = self.clips[index].source.path
        # By default s3fs makes two requests for each object, which would flatter fastio.
        options = {"max_concurrency": 1} if url.startswith("s3") else {}
        data = fsspec.filesystem(url.partition(":")[0], **options).cat_file(url)
        return soundfile.read(io.BytesIO(data), dtype="float32")[0]


def serve(root, pipe):
    from tests.storage.object_server import ObjectServer

    with ObjectServer(root, LATENCY_SECONDS).running() as server:
        pipe.send(server.url)
        while pipe.recv():
            pipe.send(server.requests.total())


def remote(source, scratch, options):
    manifest = copies(source, scratch / "bucket" / "clips", options.clips)
    pipe, their_end = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=(scratch, their_end), daemon=True).start()
    endpoint = pipe.recv()
    os.environ.update(
        AWS_ENDPOINT_URL=endpoint,
        AWS_ACCESS_KEY_ID="dummy",
        AWS_SECRET_ACCESS_KEY="dummy",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
    )

    def requests():
        pipe.send(True)
        return pipe.recv()

    root = f"{'s3:/' if options.scheme == 's3' else endpoint}/bucket/clips"
    corpus = fastio.Corpus(f"{root}/{manifest.name}")
    batches = plan(corpus)
    peer = DataLoader(
        Downloads(paths_of(corpus), TASK),
        batch_sampler=batches,
        collate_fn=pad_items,
        num_workers=CORES,
        persistent_workers=True,
    )
    # Its workers have started and connected by their second batch.
    arrivals = iter(peer)
    first_rows = sum(len(next(arrivals)["mel"]) for _ in range(CORES))
    peer_speed = (len(corpus) - first_rows) / timed(lambda: drain(arrivals))
    print(f"DataLoader: {peer_speed:.0f} clips a second")
    for number in range(options.rounds):
        start = time.perf_counter()
        dataset = fastio.SpeechDataset(corpus, features=TASK.mel, cache=scratch / f"cache{number}")
        opening, loader = time.perf_counter() - start, our_loader(dataset, batches)
        speed = len(corpus) / timed(lambda loader=loader: drain(loader))
        before = requests()
        drain(loader)
        print(
            f"fastio: opens in {opening:.2f} s; first epoch {speed:.0f} clips a second, "
            f"{speed / peer_speed:.1f}x; second epoch {requests() - before} requests"
        )


def main():
    parts = {part.__name__: part for part in (warm, precompute, memory, remote)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("source")
    parser.add_argument("--clips", type=int, default=1024)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scheme", choices=["s3", "http"], default="s3")
    options = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory(prefix="fastio-cache-") as scratch:
        parts[options.part](options.source, Path(scratch), options)


if __name__ == "__main__":
    main()
